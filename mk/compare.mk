# The comparison with PyTorch. ARGS goes to bench/compare.py: `make compare ARGS="convnet resnet50 --rounds 5"`.

.PHONY: compare
compare: $(BUILD)/bin/bench $(VENV_READY) ## time the workloads here and in PyTorch; ARGS=--help for options
	@tools/install-deps libtcmalloc-minimal4
	@$(PYTHON) bench/compare.py --bench $< --json $(BUILD)/compare.json --cache $(BUILD)/torch-cache $(ARGS)
