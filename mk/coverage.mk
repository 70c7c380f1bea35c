# Line coverage of the library by `make test`, through gcov and gcovr. device/cuda/ needs a GPU, and is left out.

COVERAGE_FLOOR := 90
COVERED := $(BUILD)/coverage

# Only the kernels that this machine runs need to be fast.
ifdef COVERAGE
SIMD_CFLAGS := -ffp-contract=fast
$(foreach isa,$(filter-out $(HOST_ISA),$(ISAS)),$(eval ISA_FLAGS_$(isa) += -O0))
endif

.PHONY: coverage
coverage: ## run the tests, and fail if they reach under 90% of the library's lines; needs gcovr
	$(Q)mkdir -p $(COVERED)/report && find $(COVERED) -name '*.gcda' -delete
	$(Q)OMP_NUM_THREADS=1 $(MAKE) test BUILD=$(COVERED) COVERAGE=1 CUDA=0 CFLAGS='-O1 --coverage' LDFLAGS=--coverage
	$(Q)gcovr -j $(shell nproc) --root . $(LAYERS:%=--filter %/) --exclude device/cuda/ --print-summary \
		--fail-under-line $(COVERAGE_FLOOR) --txt $(COVERED)/report/lines.txt \
		--html-details $(COVERED)/report/index.html $(COVERED)/obj
	@echo 'see $(COVERED)/report/index.html'
