# The loader's benchmark. LOADER_ARGS goes to bench/loader/compare.py.

all: $(BUILD)/bin/bench_loader

$(BUILD)/bin/bench_loader: bench/loader/loader.c $(wildcard include/skiff/*.h) | $(SHARED)
	$(call say,CC,$<)
	@mkdir -p $(@D)
	$(Q)$(LINK_PROGRAM)

.PHONY: bench-loader
bench-loader: $(BUILD)/bin/bench_loader $(VENV_READY) ## time the image loader beside torchvision's
	$(Q)$(PYTHON) bench/loader/compare.py $< $(BUILD)/photos $(LOADER_ARGS)
