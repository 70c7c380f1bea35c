# Builds skiff under build/. `make help` lists the targets; each file in mk/ adds an area's rules.

VERSION := $(shell sed -n 's/^\#define SKF_VERSION "\(.*\)"/\1/p' include/skiff/base.h)
SOVERSION := 1
BUILD ?= build
PREFIX ?= /usr/local

MAKEFLAGS += --no-builtin-rules --no-print-directory
# Every core, unless clean would then run beside the other goals.
ifeq ($(MAKELEVEL)$(filter clean,$(MAKECMDGOALS)),0)
MAKEFLAGS += -j$(shell nproc)
endif
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:

ifneq ($(filter deps,$(MAKECMDGOALS)),)
# The rules below look for libraries as they are read, so the other goals go to a second make, after deps.
LATER := $(filter-out deps,$(MAKECMDGOALS))
.PHONY: deps after-deps $(LATER)
deps:
	@tools/install-deps
	@$(MAKE) cuda-deps
after-deps: deps
	@$(MAKE) $(LATER)
$(LATER): after-deps ; @:
else

# help and clean work before anything is installed. Any other goal stops at once if something is missing.
ifneq ($(filter-out help clean,$(or $(MAKECMDGOALS),all)),)
refuse_without = $(if $(strip $(1)),$(error found no $(strip $(1)); run `make deps` first))
$(call refuse_without,$(shell for tool in $(firstword $(CC)) pkg-config protoc-c; do \
	command -v $$tool >/dev/null || echo $$tool; done))
include mk/library.mk mk/python.mk
include $(filter-out mk/library.mk mk/python.mk,$(sort $(wildcard mk/*.mk)))
$(call refuse_without,$(shell for name in $(PACKAGES); do pkg-config --exists $$name || echo $$name; done) \
	$(if $(wildcard $(ONNX_SCHEMA)),,$(ONNX_SCHEMA)))
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
endif

.PHONY: all clean help
all: ## build the libraries, examples and benchmarks
clean: ## remove everything that was built
	rm -rf $(BUILD)
help: ## list the targets
	@{ echo 'deps: ## install the Debian packages that the build needs, and cudnn-frontend for CUDA'; cat Makefile mk/*.mk; } | \
		sed -n 's/^\([a-z-]*\):.* \#\# /\1\t/p' | sort | expand -t 16
endif
