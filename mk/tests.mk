# The tests. Each folder under tests/ with *_test.c files is one program, linked with the library's objects so that it
# can reach internals. `make test-ops` runs one; CK_RUN_SUITE=file or CK_RUN_CASE=name narrows it further.

TEST_FOLDERS := $(sort $(patsubst tests/%/,%,$(dir $(wildcard tests/*/*_test.c))))
TEST_PROGRAMS := $(patsubst %,$(BUILD)/tests/%,$(filter-out stress,$(TEST_FOLDERS)))
TEST_SUPPORT := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/*.c))
TEST_LIBS = -Wl,--as-needed $(shell $(PKG_CONFIG) --libs check $(if $(MINIMAL),,zlib libjpeg libpng))
# A minimal build runs the tests that need no sample files, such as `make MINIMAL=1 test-device`.
ifneq ($(MINIMAL),)
TEST_SUPPORT := $(patsubst %,$(BUILD)/obj/tests/%.o,runner assertions numbers scarce)
$(BUILD)/obj/tests/%: LIBRARY_CFLAGS += $(if $(filter onednn,$(LEFT_OUT)),-DSKF__WITHOUT_onednn)
$(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/*.c tests/*/*.c)): $(BUILD)/compiler_choice $(BUILD)/library_choice
endif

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
