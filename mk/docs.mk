# The API reference, and the checks of the manual.

.PHONY: docs check-docs
docs: ## build the API reference, as build/reference/index.html; needs doxygen
	@command -v doxygen >/dev/null || { echo 'docs: no doxygen; run tools/install-deps doxygen python3' >&2; exit 1; }
	$(call say,DOC,$(BUILD)/reference/index.html)
	$(Q)rm -rf $(BUILD)/reference && mkdir -p $(BUILD)/reference
	$(Q)SKIFF_VERSION=$(VERSION) REFERENCE_FOLDER=$(BUILD)/reference doxygen tools/reference/Doxyfile

check-docs: $(SHARED) ## compile the code in the manual, run the tutorial, and check the links and names
	@CC='$(CC)' MAKE='$(MAKE)' python3 -B tools/check_docs.py $(BUILD)
