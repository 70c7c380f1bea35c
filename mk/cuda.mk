# libskiff-cuda.so, built if nvcc, cuDNN, cuBLASLt and nvrtc.h are found. CUDA=0 leaves it out; CUDA=1 insists on it.
# CUDA_ARCHS lists the architectures that get machine code; the last also gets PTX, for newer ones.

NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard $(CUDA_HOME)/bin/nvcc /usr/local/cuda/bin/nvcc))
NVCC := $(NVCC)
CUDA_HOME ?= $(patsubst %/bin/nvcc,%,$(realpath $(NVCC)))
CUDA_HOME := $(CUDA_HOME)
CUDA_ARCHS ?= 75 80 90
CUDA_LIBRARY := $(BUILD)/lib/libskiff-cuda.so

cuda_roots = $(CUDNN_HOME) $(CUDA_HOME) /usr
cuda_folder_of = $(patsubst %/$(2),%,$(firstword $(wildcard $(foreach root,$(cuda_roots),$(foreach folder,$(1), \
	$(root)/$(folder)/$(2))))))
cuda_headers = $(call cuda_folder_of,include include/*-linux-gnu,$(1))
cuda_libraries = $(call cuda_folder_of,lib64 lib lib/*-linux-gnu,$(1))
CUDA_MISSING := $(strip $(if $(NVCC),,nvcc) $(if $(call cuda_headers,cudnn.h),,cuDNN) \
	$(if $(call cuda_headers,cublasLt.h),,cuBLASLt) $(if $(call cuda_headers,nvrtc.h),,nvrtc.h))
HAVE_CUDA := $(if $(filter 0,$(CUDA))$(CUDA_MISSING),,1)

# Flash attention needs NVIDIA's cudnn-frontend headers: in CUDNN_FRONTEND, beside cuDNN's, or fetched by `make deps`.
# The wheel is only unpacked, so it need not match this machine's Python. Without a network, the rest still builds.
FRONTEND_WHEEL := nvidia-cudnn-frontend==1.18.0
CUDNN_FRONTEND ?= $(or $(call cuda_headers,cudnn_frontend.h),$(firstword \
	$(wildcard $(BUILD)/cudnn-frontend/include build/cudnn-frontend/include)))
.PHONY: cuda-deps cudnn-frontend
cuda-deps:
	@$(if $(HAVE_CUDA),$(if $(CUDNN_FRONTEND),,$(MAKE) cudnn-frontend || { \
		echo 'deps: could not fetch cudnn-frontend; attention on a GPU will be slow without it' >&2; \
		test '$(CUDA)' != 1; }))
cudnn-frontend: ## fetch the headers that flash attention on CUDA needs, as deps does where there is a toolkit
	$(call say,PIP,$(FRONTEND_WHEEL))
	$(Q)python3 -m pip --version >/dev/null 2>&1 || tools/install-deps python3-pip
	$(Q)python3 -m pip install -q --no-deps --no-compile --upgrade --only-binary :all: --python-version 3.12 \
		--target $(BUILD)/cudnn-frontend $(FRONTEND_WHEEL)

# The caches on disk are plain C, so they are tested with or without a toolkit.
$(BUILD)/tests/cuda: $(patsubst %,$(BUILD)/obj/device/cuda/%.o,runtime/plans program/saved) $(BUILD)/obj/bench/formulas.o
$(BUILD)/fuzz/plans: $(BUILD)/obj/fuzz/device/cuda/runtime/plans.o

.PHONY: check-cudnn check-nvrtc cuda-notice
check-cudnn: ## ask the real cuDNN, without a GPU, for the backend's plans, after check-nvrtc; COMPILE=1 compiles them too
check-nvrtc: ## compile fused kernels with the real NVRTC, without a GPU, and check that none spills registers

ifneq ($(HAVE_CUDA),1)
TIDY_SKIPPED += $(filter-out %/plans.c %/saved.c,$(wildcard device/cuda/*/*.c tests/cuda/*/*.c))
check-cudnn check-nvrtc:
	@echo 'skipped $@: the CUDA backend is not built'
ifneq ($(CUDA),0)
all: cuda-notice
cuda-notice:
	@echo '  libskiff-cuda.so is left out: found no $(CUDA_MISSING)'$(if $(filter 1,$(CUDA)),; exit 1)
endif
else
all: $(CUDA_LIBRARY)

CUDA_INCLUDES := $(addprefix -isystem ,$(filter-out /usr/include%, \
	$(sort $(foreach header,cudnn.h cublasLt.h nvrtc.h cuda_runtime_api.h,$(call cuda_headers,$(header))))))
CUDA_FOLDERS := $(sort $(foreach library,libcudnn.so libcublasLt.so libcudart_static.a,$(call cuda_libraries,$(library))))
CUDA_PATHS := $(foreach folder,$(CUDA_FOLDERS),-L$(folder) -Wl,-rpath,$(folder))
TIDY_FLAGS += $(CUDA_INCLUDES)
CUDA_CXXFLAGS := -std=c++17 -D_GNU_SOURCE -I. -Iinclude
CUDA_HOST_FLAGS := -fPIC -fvisibility=hidden $(filter-out -Wstrict-prototypes,$(WARNINGS))
NVCC_FLAGS := -O2 $(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
	-gencode arch=compute_$(lastword $(CUDA_ARCHS)),code=compute_$(lastword $(CUDA_ARCHS)) \
	$(addprefix -Xcompiler ,$(CUDA_HOST_FLAGS)) $(if $(WERROR),-Werror all-warnings)

CUDA_KERNELS := $(wildcard device/cuda/*/*.cu)
CUDA_HOST_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard device/cuda/*/*.c))
CUDA_SHARED := $(BUILD)/obj/core/cache.o $(BUILD)/obj/core/dtype.o
CUDA_ATTENTION := $(BUILD)/obj/device/cuda/product/cudnn_attention$(if $(CUDNN_FRONTEND),,.absent).o
CUDA_OBJECTS := $(CUDA_ATTENTION) $(CUDA_KERNELS:%=$(BUILD)/obj/%.o) $(CUDA_HOST_OBJECTS) $(CUDA_SHARED) \
	$(BUILD)/obj/core/library.o
$(CUDA_HOST_OBJECTS): LIBRARY_CFLAGS += $(CUDA_INCLUDES)
$(BUILD)/obj/device/cuda/program/source.o: device/cuda/program/prelude.cuh
# A formula must round here just as it does in a program, where no product and sum are contracted.
$(BUILD)/obj/device/cuda/map/map.cu.o: NVCC_FLAGS += -fmad=false
$(BUILD)/obj/device/cuda/map/map.cu.o: mk/cuda.mk

# The kernels are compiled again when the list of architectures changes.
ARCHS_RECORD := $(BUILD)/obj/cuda-archs
.PHONY: archs-changed
$(ARCHS_RECORD): $(if $(shell [ "$$(cat $(ARCHS_RECORD) 2>/dev/null)" = '$(CUDA_ARCHS)' ] || echo 1),archs-changed)
	@mkdir -p $(@D) && echo '$(CUDA_ARCHS)' >$@

$(BUILD)/obj/%.cu.o: %.cu $(ARCHS_RECORD)
	$(call say,NVCC,$<)
	@mkdir -p $(@D)
	$(Q)$(NVCC) $(CUDA_CXXFLAGS) $(CUDA_INCLUDES) $(NVCC_FLAGS) $(NVCCFLAGS) -MMD -MP -c $< -o $@

# The frontend is large, and runs mostly when a plan is built, so it is not optimized.
$(BUILD)/obj/device/cuda/product/cudnn_attention.o: FRONTEND_FLAGS := -isystem $(CUDNN_FRONTEND) -DSKF__HAVE_CUDNN_FRONTEND \
	-DCUDNN_FRONTEND_SKIP_JSON_LIB
# Only one of these two objects exists at a time. make would not miss the other when the headers come or go.
.PHONY: frontend-changed
$(CUDA_ATTENTION): $(if $(wildcard $(CUDA_ATTENTION)),,frontend-changed)
$(addprefix $(BUILD)/obj/device/cuda/product/cudnn_attention,.o .absent.o): device/cuda/product/cudnn_attention.cpp
	$(call say,CXX,"$<$(if $(CUDNN_FRONTEND),, (no flash attention: see make deps))")
	@mkdir -p $(@D) && rm -f $(@D)/cudnn_attention.o $(@D)/cudnn_attention.absent.o
	$(Q)$(CXX) $(CUDA_CXXFLAGS) $(CUDA_INCLUDES) $(CUDA_HOST_FLAGS) $(FRONTEND_FLAGS) -MMD -MP -c $< -o $@

LINK_PLUGIN = $(CXX) -shared -Wl,--version-script=device/cuda/exports.map,-z,nodelete,--as-needed \
	$(if $(SANITIZE),,-z defs) $(SANITIZER) $(LDFLAGS) $(filter %.o,$^) -o $@
$(CUDA_LIBRARY): $(CUDA_OBJECTS) device/cuda/exports.map
	$(call say,LINK,$@)
	@mkdir -p $(@D)
	$(Q)$(LINK_PLUGIN) $(CUDA_PATHS) -lcudnn -lcublasLt -lcudart_static $(if $(CUDNN_FRONTEND),-lnvrtc) -ldl -lrt -lpthread

# The same backend for the tests, on the stand-in for a GPU in tests/cuda/emulator/. A misaligned access traps.
EMULATOR := $(BUILD)/tests/libskiff-cuda-emulated.so
EMULATOR_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/cuda/emulator/*.c))
$(EMULATOR_OBJECTS): LIBRARY_CFLAGS += $(CUDA_INCLUDES)
$(BUILD)/obj/tests/cuda/emulator/threads.o: LIBRARY_CFLAGS += -fno-sanitize=all
$(BUILD)/obj/tests/cuda/emulator/nvrtc.o: tests/cuda/emulator/program.h
$(BUILD)/obj/%.emulated.o: %.cu
	$(call say,CXX,"$< (emulated)")
	@mkdir -p $(@D)
	$(Q)$(CXX) -x c++ -Itests/cuda/emulator $(CUDA_CXXFLAGS) $(CUDA_INCLUDES) $(CUDA_HOST_FLAGS) -Wno-unknown-pragmas \
		-Og -g1 -fno-strict-aliasing -fsanitize=alignment -fsanitize-undefined-trap-on-error -MMD -MP -c $< -o $@
$(EMULATOR): $(CUDA_KERNELS:%.cu=$(BUILD)/obj/%.emulated.o) $(CUDA_HOST_OBJECTS) $(EMULATOR_OBJECTS) $(CUDA_SHARED)
	$(call say,LINK,$@)
	@mkdir -p $(@D)
	$(Q)$(LINK_PLUGIN) -ldl -lpthread
$(BUILD)/tests/cuda: | $(EMULATOR)

# The backend's graphs against the real cuDNN, for GPUs that are only described to it. It wants a driver's library to
# be there, and the toolkit's stub will do.
DEVICELESS := $(BUILD)/tests/deviceless/cudnn
DEVICELESS_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/cuda/deviceless/*.c))
$(DEVICELESS_OBJECTS): LIBRARY_CFLAGS += $(CUDA_INCLUDES)
$(DEVICELESS): $(DEVICELESS_OBJECTS) $(CUDA_ATTENTION) $(patsubst %,$(BUILD)/obj/device/cuda/%.o,conv/cudnn_conv conv/conv_graph runtime/plans)
	$(call say,LINK,$@)
	@mkdir -p $(@D)
	$(Q)$(CXX) $(SANITIZER) $(LDFLAGS) $^ -o $@ $(CUDA_PATHS) -lcudnn -lcudart $(if $(CUDNN_FRONTEND),-lnvrtc) \
		$(addprefix -Xlinker --wrap=cudnnBackend,CreateDescriptor SetAttribute GetAttribute Finalize Execute)
	$(Q)ln -sf $(call cuda_folder_of,lib64/stubs lib/stubs lib/*-linux-gnu/stubs,libcuda.so)/libcuda.so $(@D)/libcuda.so.1
check-cudnn: $(DEVICELESS) check-nvrtc
	@LD_LIBRARY_PATH=$(<D):$$LD_LIBRARY_PATH $< $(if $(COMPILE),compile)

# The programs that fusion makes of the tests' formulas, against the real NVRTC. Their sources stay beside it.
PTXAS ?= $(firstword $(wildcard $(CUDA_HOME)/bin/ptxas) ptxas)
NVRTC_CHECK := $(BUILD)/tests/deviceless/nvrtc
$(NVRTC_CHECK): $(patsubst %,$(BUILD)/obj/%.o,tests/cuda/nvrtc/main tests/cuda/formulas bench/formulas) \
		$(patsubst %,$(BUILD)/obj/device/cuda/program/%.o,compiler layout source) $(OBJECTS)
	$(call say,LINK,$@)
	@mkdir -p $(@D)
	$(Q)$(CC) $(SANITIZER) $(LDFLAGS) $^ -o $@ $(CUDA_PATHS) $(LIBRARY_LIBS)
check-nvrtc: $(NVRTC_CHECK)
	@rm -rf $<-programs && mkdir $<-programs && $< $<-programs
	@for file in $<-programs/*.ptx; do name=$${file%.ptx}; \
		$(PTXAS) -arch $${name##*.} --fmad false --warn-on-spills --warning-as-error $$file -o $$name.cubin || exit 1; \
	done
endif
