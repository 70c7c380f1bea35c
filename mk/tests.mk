# The tests. Each folder under tests/ with *_test.c files is one program, linked with the library's objects so that it
# can reach internals. `make test-ops` runs one; CK_RUN_SUITE=file or CK_RUN_CASE=name narrows it further.

TEST_FOLDERS := $(sort $(patsubst tests/%/,%,$(dir $(wildcard tests/*/*_test.c))))
TEST_PROGRAMS := $(patsubst %,$(BUILD)/tests/%,$(filter-out stress,$(TEST_FOLDERS)))
TEST_SUPPORT := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/*.c))
TEST_LIBS = $(shell pkg-config --libs check)

define test_rule
$$(BUILD)/tests/$(1): $$(patsubst %.c,$$(BUILD)/obj/%.o,$$(wildcard tests/$(1)/*.c)) $$(TEST_SUPPORT) $$(OBJECTS)
	$$(call say,LINK,$$@)
	@mkdir -p $$(@D)
	$$(Q)$$(CC) $$(SANITIZER) $$(LDFLAGS) -Wl,-rpath,'$$$$ORIGIN/../lib' $$(filter %.o,$$^) $$(LIBRARY_LIBS) \
		$$(TEST_LIBS) -o $$@
.PHONY: test-$(1)
test-$(1): $$(BUILD)/tests/$(1)
	@tools/run-tests $$<
endef
$(foreach folder,$(TEST_FOLDERS),$(eval $(call test_rule,$(folder))))

.PHONY: tests test
tests: $(TEST_PROGRAMS) ## build the tests
test: all tests ## run the tests
	@tools/run-tests $(TEST_PROGRAMS)
