# Formatting and static checks. `make tidy` remembers the files that passed, until they or a header change.

CODE_FOLDERS := include $(LAYERS) minimal examples bench tests tools
C_FILES = $(shell find $(CODE_FOLDERS) -name '*.[ch]' -o -name '*.inc' -o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp')
# Files that need an optional toolkit's headers add its flags to TIDY_FLAGS, or leave this list when it is missing.
TIDY_FILES = $(filter-out $(TIDY_SKIPPED),$(filter %.c,$(C_FILES)))

.PHONY: format lint tidy lint-python
format: ## format the C and CUDA sources
	$(Q)clang-format -i $(C_FILES)

lint: ## check formatting and the order of includes
	$(Q)clang-format --dry-run -Werror $(C_FILES)
	$(Q)tools/check-includes

tidy: generated ## run clang-tidy
	$(Q)$(MAKE) $(TIDY_FILES:%=$(BUILD)/tidy/%.passed)

$(BUILD)/tidy/minimal/%: TIDY_FLAGS += -Wno-unused-parameter
TIDY_HEADERS := $(wildcard include/skiff/*.h $(FOLDERS:%=%/*.h) $(FOLDERS:%=%/*.inc))
$(BUILD)/tidy/%.passed: % .clang-tidy $(TIDY_HEADERS)
	@mkdir -p $(@D)
	$(Q)clang-tidy --quiet $< -- $(LIBRARY_CFLAGS) $(TIDY_FLAGS) >$@ 2>&1 || { cat $@; exit 1; }

lint-python: $(VENV_READY) ## run ruff on all Python, and mypy on the tools and the comparisons
	$(Q)$(PYTHON) -m ruff check -q --no-cache .
	$(Q)$(PYTHON) -m ruff format -q --no-cache --check .
	$(Q)for folder in $$(find $(filter-out tests,$(CODE_FOLDERS)) tests/conformance -name '*.py' -printf '%h\n' | sort -u); do \
		$(PYTHON) -m mypy --cache-dir $(BUILD)/mypy/$$folder $$folder/*.py || exit 1; \
	done
