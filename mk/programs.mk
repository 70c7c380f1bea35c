# The examples and the benchmark, which see only the public headers and the shared library.

EXAMPLES := $(patsubst examples/%.c,$(BUILD)/bin/%,$(wildcard examples/*.c))
BENCH_SOURCES := $(wildcard bench/*.c)
LINK_PROGRAM = $(CC) $(PUBLIC_CFLAGS) $(CPPFLAGS) $(CFLAGS) $(filter %.c,$^) $(LDFLAGS) -L$(BUILD)/lib \
	-Wl,-rpath,'$$ORIGIN/../lib' -lskiff -lm -o $@
PUBLIC_HEADERS := include/skiff.h $(wildcard include/skiff/*.h)

all: $(if $(MINIMAL),,$(EXAMPLES) $(if $(BENCH_SOURCES),$(BUILD)/bin/bench))

$(BUILD)/bin/%: examples/%.c $(wildcard examples/*.h) $(PUBLIC_HEADERS) | $(SHARED)
	$(call say,CC,$<)
	@mkdir -p $(@D)
	$(Q)$(LINK_PROGRAM)

$(BUILD)/bin/bench: $(BENCH_SOURCES) $(wildcard bench/*.h) $(PUBLIC_HEADERS) | $(SHARED)
	$(call say,CC,bench)
	@mkdir -p $(@D)
	$(Q)$(LINK_PROGRAM)

.PHONY: demo
demo: all ## train a convnet on Fashion-MNIST
	@cd $(BUILD) && bin/fashion_mnist

$(BUILD)/tests/draw_weights: tests/examples/draw_weights.c $(PUBLIC_HEADERS) | $(SHARED)
	$(call say,CC,$<)
	@mkdir -p $(@D)
	$(Q)$(LINK_PROGRAM)

$(BUILD)/tests/ppo_allocations: tests/examples/ppo_allocations.c $(BUILD)/bin/ppo_cartpole
	$(call say,CC,$<)
	@mkdir -p $(@D)
	$(Q)$(LINK_PROGRAM)

.PHONY: check-examples
check-examples: all $(BUILD)/tests/draw_weights $(BUILD)/tests/ppo_allocations ## run every example and the benchmark briefly
	@tests/examples/check $(BUILD)
