# libskiff-dist.so, built if Open MPI is found, and with NCCL if that is found too. MPI=0 and NCCL=0 leave them out.

DIST_LIBRARY := $(BUILD)/lib/libskiff-dist.so
HAVE_MPI := $(if $(filter 0,$(MPI)),,$(shell pkg-config --exists ompi-c && echo 1))

ifneq ($(HAVE_MPI),1)
TIDY_SKIPPED += $(wildcard dist/plugin/*.c)
ifneq ($(MPI),0)
.PHONY: dist-notice
all: dist-notice
dist-notice:
	@echo '  libskiff-dist.so is left out: found no Open MPI'
endif
else
all: $(DIST_LIBRARY)
test-dist: $(DIST_LIBRARY)

nccl_folder_of = $(patsubst %/$(2),%,$(firstword $(wildcard $(foreach root,$(NCCL_HOME) $(CUDA_HOME) /usr/local/cuda /usr, \
	$(foreach folder,$(1),$(root)/$(folder)/$(2))))))
NCCL_INCLUDES := $(foreach header,nccl.h cuda_runtime_api.h,$(call nccl_folder_of,include,$(header)))
NCCL_FOLDERS := $(foreach library,libnccl.so libcudart_static.a,$(call nccl_folder_of,lib64 lib lib/*-linux-gnu,$(library)))
HAVE_NCCL := $(if $(filter 0,$(NCCL) $(CUDA)),,$(if $(word 4,$(NCCL_INCLUDES) $(NCCL_FOLDERS)),1))

DIST_CFLAGS := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags ompi-c))
MPI_LIBS := $(shell pkg-config --libs ompi-c)
DIST_LIBS := $(MPI_LIBS)
DIST_OBJECTS := $(BUILD)/obj/dist/plugin/mpi.o
ifeq ($(HAVE_NCCL),1)
DIST_CFLAGS += $(addprefix -isystem ,$(filter-out /usr/include,$(sort $(NCCL_INCLUDES))))
DIST_LIBS += $(foreach folder,$(sort $(NCCL_FOLDERS)),-L$(folder) -Wl,-rpath,$(folder)) -lnccl -lcudart_static \
	-ldl -lrt -lpthread -lstdc++
DIST_OBJECTS += $(BUILD)/obj/dist/plugin/nccl.o
else
TIDY_SKIPPED += dist/plugin/nccl.c
endif
$(BUILD)/tidy/dist/plugin/%.passed: TIDY_FLAGS += $(DIST_CFLAGS)
$(DIST_OBJECTS): LIBRARY_CFLAGS += $(DIST_CFLAGS)

# NCCL may have been installed since the last build.
.PHONY: dist-relink
$(DIST_LIBRARY): $(DIST_OBJECTS) dist/plugin/exports.map \
		$(if $(filter-out $(wildcard $(DIST_OBJECTS)),$(DIST_OBJECTS)),dist-relink)
	$(call say,LINK,"$@$(if $(HAVE_NCCL),, (no NCCL: GPUs go through the host))")
	@mkdir -p $(@D)
	$(Q)$(CC) -shared -Wl,--version-script=dist/plugin/exports.map,-z,nodelete,--as-needed $(if $(SANITIZE),,-z defs) \
		$(SANITIZER) $(LDFLAGS) $(DIST_OBJECTS) $(DIST_LIBS) -o $@

# The same transports for the tests, on a mock NCCL and the emulated GPU.
ifeq ($(HAVE_NCCL)$(HAVE_CUDA),11)
MOCK_NCCL := $(BUILD)/tests/libskiff-cuda-mock-nccl.so
MOCK_NCCL_OBJECTS := $(patsubst %,$(BUILD)/obj/tests/dist/mock/%.o,nccl messages mpi)
$(BUILD)/tidy/tests/dist/mock/%.passed: TIDY_FLAGS += $(DIST_CFLAGS)
$(MOCK_NCCL_OBJECTS): LIBRARY_CFLAGS += $(DIST_CFLAGS) $(CUDA_INCLUDES)
$(BUILD)/obj/tests/dist/mock/mpi.o: $(BUILD)/obj/dist/plugin/mpi.o
	@mkdir -p $(@D)
	$(Q)objcopy --redefine-sym skf__plugin=skf__mock_dist_plugin $< $@
$(MOCK_NCCL): $(MOCK_NCCL_OBJECTS) $(BUILD)/obj/dist/plugin/nccl.o $(CUDA_KERNELS:%.cu=$(BUILD)/obj/%.emulated.o) \
		$(CUDA_HOST_OBJECTS) $(EMULATOR_OBJECTS) $(CUDA_SHARED)
	$(call say,LINK,$@)
	@mkdir -p $(@D)
	$(Q)$(CXX) -shared -Wl,--version-script=tests/dist/mock/exports.map,-z,nodelete,-soname,$(@F) $(SANITIZER) \
		$(LDFLAGS) $^ $(MPI_LIBS) -lpthread -o $@
$(BUILD)/tests/libskiff-dist-mock-nccl.so: $(BUILD)/obj/tests/dist/mock/entry.o $(MOCK_NCCL)
	$(call say,LINK,$@)
	$(Q)$(CC) -shared -Wl,-rpath,'$$ORIGIN' $(SANITIZER) $(LDFLAGS) $^ -o $@
$(BUILD)/tests/dist: | $(BUILD)/tests/libskiff-dist-mock-nccl.so
endif
endif
TIDY_SKIPPED += $(if $(MOCK_NCCL),,$(wildcard tests/dist/mock/*.c))

all: $(BUILD)/bin/bench_scaling

$(BUILD)/bin/bench_scaling: bench/scaling/scaling.c $(wildcard include/skiff/*.h) | $(SHARED)
	$(call say,CC,$<)
	@mkdir -p $(@D)
	$(Q)$(LINK_PROGRAM)

.PHONY: bench-scaling check-failover
bench-scaling: $(BUILD)/bin/bench_scaling $(DIST_LIBRARY) $(VENV_READY) ## time 1 and 2 ranks beside PyTorch's DDP; ARGS=--help
	$(Q)$(PYTHON) bench/scaling/compare.py $< $(ARGS)

check-failover: $(BUILD)/bin/fashion_mnist $(DIST_LIBRARY) ## train across two network namespaces, kill a rank, and resume
	@tests/dist/failover $< $(ARGS)
