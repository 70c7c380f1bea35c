# libFuzzer targets, tests/fuzz/NAME_fuzz.c, over a sanitized build by clang. FUZZERS="NAME ..." picks some. Corpora and
# the inputs that failed stay under $(BUILD)/fuzz.

FUZZERS ?= $(patsubst tests/fuzz/%_fuzz.c,%,$(sort $(wildcard tests/fuzz/*_fuzz.c)))
FUZZ_SECONDS ?= 10
FUZZ_CC ?= clang
FUZZ_CFLAGS ?= -O1 -g1

# Kernels and pixel loops, which read no files, keep the usual compiler and its OpenMP runtime. So does generated code.
FUZZ_SOURCES := $(filter-out device/cpu/%,$(SOURCES)) tests/fuzz/harness.c
FUZZ_OBJECTS := $(FUZZ_SOURCES:%.c=$(BUILD)/obj/fuzz/%.o) $(filter-out $(FUZZ_SOURCES:%.c=$(BUILD)/obj/%.o),$(OBJECTS))
FUZZ_SANITIZER := -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all

$(BUILD)/obj/fuzz/%.o: %.c | generated
	$(call say,CC,"$< (fuzz)")
	@mkdir -p $(@D)
	$(Q)$(FUZZ_CC) $(filter-out -fopenmp,$(LIBRARY_CFLAGS)) $(CPPFLAGS) $(FUZZ_SANITIZER) $(FUZZ_CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/fuzz/%: $(BUILD)/obj/fuzz/tests/fuzz/%_fuzz.o $(FUZZ_OBJECTS)
	$(call say,LINK,$@)
	@mkdir -p $(@D)
	$(Q)$(FUZZ_CC) $(FUZZ_SANITIZER) $(LDFLAGS) $^ $(LIBRARY_LIBS:-fopenmp=-lgomp) $(shell $(PKG_CONFIG) --libs zlib libjpeg) -o $@

.PHONY: fuzz
fuzz: $(FUZZERS:%=$(BUILD)/fuzz/%) ## fuzz each file reader for FUZZ_SECONDS; needs clang and libclang-rt-dev
	$(Q)for target in $^; do \
		mkdir -p $$target-corpus; \
		OMP_NUM_THREADS=1 $$target -max_total_time=$(FUZZ_SECONDS) -timeout=20 -malloc_limit_mb=512 -max_len=8192 \
			-artifact_prefix=$$target- $$target-corpus 2>$$target.log || { tail -n 60 $$target.log; exit 1; }; \
		echo "$${target##*/}: $$(tail -n 1 $$target.log)"; \
	done
