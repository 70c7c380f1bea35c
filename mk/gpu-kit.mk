# The kit that checks and times skiff on a machine with a GPU. tools/gpu-kit/ holds its scripts.

GPU_KIT := $(BUILD)/gpu-kit.tgz
GPU_KIT_MOST_BYTES := 50000000
FASHION_MNIST ?= /usr/share/datasets/fashion-mnist

.PHONY: gpu-kit check-gpu-kit
gpu-kit: ## pack the tests, the demo and the benchmark for a machine with a GPU; needs patchelf and zstd
check-gpu-kit: ## rehearse that kit on the CPU and the emulator, with the checkout and the system's libraries hidden

ifneq ($(HAVE_CUDA),1)
gpu-kit:
	@echo 'gpu-kit: the CUDA backend is not built$(if $(CUDA_MISSING),: found no $(CUDA_MISSING))' >&2; exit 1
check-gpu-kit:
	@echo 'skipped check-gpu-kit: the CUDA backend is not built'
else
# The names that SKIFF_CUDA_DISABLE takes, and the workloads that are formulas.
kit_paths = $(shell echo 'SKF__CUDA_PATHS(TEXT)' | $(CC) -E -P -D'TEXT(name,text)=text' $(LIBRARY_CFLAGS) $(CUDA_INCLUDES) \
	-imacros device/cuda/runtime/gpu.h - | tail -n 1 | tr -d '"')
kit_formulas = $(shell grep -oP '^ +FORMULA\W\K\w+' bench/workloads.c)

KIT_PROGRAMS := $(BUILD)/bin/bench $(BUILD)/bin/fashion_mnist

gpu-kit: $(SHARED) $(CUDA_LIBRARY) $(EMULATOR) $(KIT_PROGRAMS) tests
	$(call say,PACK,$(GPU_KIT))
	$(Q)opened=$$($(LIST_LOADED)) && OPENED=$$opened \
		ARCHS='$(CUDA_ARCHS)' PATHS='$(kit_paths)' NVIDIA_FOLDERS='$(CUDA_FOLDERS)' DATA='$(FASHION_MNIST)' \
		BINARIES='$(SHARED).$(SOVERSION) $(CUDA_LIBRARY) $(EMULATOR) $(KIT_PROGRAMS)' \
		FORMULAS='$(kit_formulas)' MOST_BYTES=$(GPU_KIT_MOST_BYTES) \
		tools/gpu-kit/pack $(BUILD) $(notdir $(TEST_PROGRAMS))

check-gpu-kit: gpu-kit
	@tools/gpu-kit/isolate $(GPU_KIT) $(wildcard $(VENV))
endif
