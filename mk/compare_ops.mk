# Single ops beside PyTorch's. ARGS goes to bench/ops/compare.py: `make compare-ops ARGS="solve nms"`.

$(BUILD)/bin/bench_ops: $(wildcard bench/ops/*.[ch] include/skiff/*.h) | $(SHARED)
	$(call say,CC,bench/ops)
	@mkdir -p $(@D)
	$(Q)$(LINK_PROGRAM)

all: $(BUILD)/bin/bench_ops

.PHONY: compare-ops
compare-ops: $(BUILD)/bin/bench_ops $(VENV_READY) ## time single ops here and in PyTorch; ARGS picks some by name
	@tools/install-deps libtcmalloc-minimal4
	@$(PYTHON) bench/ops/compare.py $< $(ARGS)
