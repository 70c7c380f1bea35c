# Builds skiff under build/. `make help` lists the targets; each file in mk/ adds an area's rules.

VERSION := $(shell sed -n 's/^\#define SKF_VERSION "\(.*\)"/\1/p' include/skiff/base.h)
SOVERSION := 1
# MINIMAL=1 needs only a C compiler, and WITH="NAME ..." adds the libraries of mk/optional.mk to it.
override MINIMAL := $(filter-out 0,$(MINIMAL))
BUILD ?= build$(if $(MINIMAL),/minimal)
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
NEEDS_PROTOC := $(if $(MINIMAL),$(filter protobuf,$(WITH)),1)
$(call refuse_without,$(shell for tool in $(firstword $(CC)) $(if $(MINIMAL),,pkg-config) $(if $(NEEDS_PROTOC),protoc-c); do \
	command -v $$tool >/dev/null || echo $$tool; done))
include mk/library.mk mk/python.mk
NOT_MINIMAL := loader onnx_cases gpu-kit $(filter cuda,$(LEFT_OUT)) $(if $(filter mpi,$(LEFT_OUT)),dist)
include $(filter-out $(patsubst %,mk/%.mk,library optional python $(if $(MINIMAL),$(NOT_MINIMAL))),$(sort $(wildcard mk/*.mk)))
$(call refuse_without,$(shell for name in $(PACKAGES); do $(PKG_CONFIG) --exists $$name || echo $$name; done) \
	$(if $(NEEDS_PROTOC),$(if $(wildcard $(ONNX_SCHEMA)),,$(ONNX_SCHEMA))))
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
endif

.PHONY: all clean help
all: ## build the libraries, examples and benchmarks; MINIMAL=1 builds small libraries with no dependency
clean: ## remove everything that was built
	rm -rf $(BUILD)
help: ## list the targets
	@{ echo 'deps: ## install the Debian packages that the build needs, and cudnn-frontend for CUDA'; cat Makefile mk/*.mk; } | \
		sed -n 's/^\([a-z-]*\):.* \#\# /\1\t/p' | sort | expand -t 16
endif
