# libskiff, shared and static. V=1 shows commands, WERROR=1 makes warnings errors, SANITIZE=address,undefined sanitizes.

CFLAGS ?= -O2 -g1
Q := $(if $(V),,@)
say = $(if $(V),,@printf '  %-5s %s\n' $(1) $(2))

PACKAGES := libuv zlib jansson libjpeg libpng libprotobuf-c
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wvla $(if $(WERROR),-Werror)
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
PUBLIC_CFLAGS := -std=c11 -D_GNU_SOURCE -Iinclude $(WARNINGS) $(SANITIZER)
LIBRARY_CFLAGS := $(PUBLIC_CFLAGS) -I. -I$(BUILD)/generated -fPIC -fvisibility=hidden -fno-semantic-interposition \
	-fno-math-errno -fno-trapping-math -fopenmp $(patsubst -I%,-isystem %,$(shell pkg-config --cflags openblas $(PACKAGES)))
# Debian's alternatives prefer OpenBLAS's pthread build, which fights OpenMP for the cores. It is loaded on first use.
OPENBLAS_DIR ?= $(or $(wildcard /usr/lib/$(shell $(CC) -print-multiarch)/openblas-openmp),$(shell pkg-config --variable=libdir openblas))
%/blas.o %/blas.c.passed: LIBRARY_CFLAGS += -DSKF__OPENBLAS_DIR='"$(OPENBLAS_DIR)"'
LIBRARY_LIBS := -ldnnl $(shell pkg-config --libs $(PACKAGES)) -fopenmp -ldl -lpthread

# Files named *.simd.c are compiled once for each instruction set.
ISAS := baseline
ifneq ($(filter x86_64%,$(shell $(CC) -dumpmachine)),)
ISAS += avx2 avx512
endif
LIBRARY_LIBS += -lm
ISA_FLAGS_avx2 := -mavx2 -mfma -mf16c
ISA_FLAGS_avx512 := $(ISA_FLAGS_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512
SIMD_CFLAGS := $(if $(SANITIZE),,-O3) -ffp-contract=fast
HOST_ISA = $(if $(shell grep -m1 -w avx512vl /proc/cpuinfo),avx512,$(if $(shell grep -m1 -w avx2 /proc/cpuinfo),avx2,baseline))
# Instrumented kernels are slow to compile, so only the set that this machine runs is, unless SANITIZED_ISAS says more.
ifneq ($(SANITIZE),)
SANITIZED_ISAS ?= $(HOST_ISA)
$(foreach isa,$(filter-out $(SANITIZED_ISAS),$(ISAS)),$(eval ISA_FLAGS_$(isa) += -O0 -fno-sanitize=all))
endif

LAYERS := core device autograd amp layout fusion ops formats nn data train quantize pretrained onnx dist
FOLDERS := $(filter-out device/cuda% dist/plugin,$(sort $(shell find $(LAYERS) -type d)))
SIMD_SOURCES := $(wildcard $(FOLDERS:%=%/*.simd.c))
SOURCES := $(filter-out $(SIMD_SOURCES),$(wildcard $(FOLDERS:%=%/*.c)))
PROTOS := $(wildcard $(FOLDERS:%=%/*.proto)) onnx/onnx.proto
OBJECTS := $(SOURCES:%.c=$(BUILD)/obj/%.o) $(foreach isa,$(ISAS),$(SIMD_SOURCES:%.c=$(BUILD)/obj/%.$(isa).o))
OBJECTS += $(PROTOS:%.proto=$(BUILD)/obj/%.pb-c.o)

SHARED := $(BUILD)/lib/libskiff.so
STATIC := $(BUILD)/lib/libskiff.a
all: $(SHARED) $(STATIC)

$(BUILD)/obj/%.o: %.c
	$(call say,CC,$<)
	@mkdir -p $(@D)
	$(Q)$(CC) $(LIBRARY_CFLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

define simd_rule
$$(BUILD)/obj/%.$(1).o: %.c
	$$(call say,CC,"$$< ($(1))")
	@mkdir -p $$(@D)
	$$(Q)$$(CC) $$(LIBRARY_CFLAGS) $$(CPPFLAGS) $$(CFLAGS) $$(SIMD_CFLAGS) $$(ISA_FLAGS_$(1)) -DSKF__FOR_$(1) \
		-MMD -MP -c $$< -o $$@
endef
$(foreach isa,$(ISAS),$(eval $(call simd_rule,$(isa))))

# nodelete: threads that used the library run its destructors when they exit.
$(SHARED).$(SOVERSION): $(OBJECTS)
	$(call say,LINK,$@)
	@mkdir -p $(@D)
	$(Q)$(CC) -shared -Wl,-soname,libskiff.so.$(SOVERSION) -Wl,-Bsymbolic-functions,-z,nodelete,--as-needed \
		$(if $(SANITIZE),,-z defs) $(SANITIZER) $(LDFLAGS) $^ $(LIBRARY_LIBS) -o $@

$(SHARED): $(SHARED).$(SOVERSION)
	$(Q)ln -sf $(<F) $@

# One object, in which only the public names are global: nothing inside can clash with a program's own symbols.
$(STATIC): $(OBJECTS)
	$(call say,AR,$@)
	@mkdir -p $(@D)
	$(Q)$(LD) -r $^ -o $(BUILD)/obj/skiff.o && objcopy --localize-hidden $(BUILD)/obj/skiff.o
	$(Q)rm -f $@ && $(AR) qcs $@ $(BUILD)/obj/skiff.o
