# libskiff, shared and static. V=1 shows commands, WERROR=1 makes warnings errors, SANITIZE=address,undefined sanitizes.

CFLAGS ?= -O2 $(if $(MINIMAL),,-g1)
Q := $(if $(V),,@)
say = $(if $(V),,@printf '  %-5s %s\n' $(1) $(2))

# A cross-compiler knows where its own binutils are.
PKG_CONFIG ?= pkg-config
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)
ifeq ($(origin AR),default)
AR = $(shell $(CC) -print-prog-name=ar)
endif

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wvla $(if $(WERROR),-Werror)
# Unlike gcc, clang objects to fields that are left zero, to conditions without branches, and to a NaN test in a
# template's copy for integers.
ifneq ($(findstring clang,$(shell $(CC) --version)),)
WARNINGS += -Wno-missing-field-initializers -Wno-bitwise-conditional-parentheses -Wno-tautological-compare
endif
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
PUBLIC_CFLAGS := -std=c11 -D_GNU_SOURCE -Iinclude $(WARNINGS) $(SANITIZER)
LIBRARY_CFLAGS := $(PUBLIC_CFLAGS) -I. -I$(BUILD)/generated -fPIC -fvisibility=hidden -fno-semantic-interposition \
	-fno-math-errno -fno-trapping-math

# Debian's alternatives prefer OpenBLAS's pthread build, which fights OpenMP for the cores.
OPENBLAS_DIR ?= $(or $(wildcard /usr/lib/$(shell $(CC) -print-multiarch)/openblas-openmp),$(shell $(PKG_CONFIG) --variable=libdir openblas 2>/dev/null))

ifeq ($(MINIMAL),)
LINKED_PACKAGES := libuv jansson
PACKAGES := $(LINKED_PACKAGES) zlib libjpeg libpng libprotobuf-c
LIBRARY_CFLAGS += -fopenmp $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags openblas $(PACKAGES)))
LIBRARY_LIBS := $(shell $(PKG_CONFIG) --libs $(LINKED_PACKAGES)) -fopenmp -ldl -lpthread -lm
STATIC_LIBS := $(LIBRARY_LIBS)
else
include mk/optional.mk
# A section for each function and variable lets --gc-sections drop all that a program does not reach. Tables for
# unwinding would be a tenth of the rest, and -g gives a debugger its own.
LIBRARY_CFLAGS += -DSKF__MINIMAL -ffunction-sections -fdata-sections -fno-asynchronous-unwind-tables -fno-unwind-tables \
	$(if $(filter openmp,$(INCLUDED)),-fopenmp,-fopenmp-simd) \
	$(addprefix -I,$(wildcard $(LEFT_OUT:%=minimal/without_%))) $(uv_CFLAGS) $(if $(filter mvec,$(LEFT_OUT)),-DSKF__WITHOUT_mvec)
LIBRARY_LIBS := $(OPTIONAL_LIBS) -lpthread -lm
STATIC_LIBS := $(OPTIONAL_STATIC_LIBS) -lpthread -lm
endif
# Prints the paths of the libraries that are loaded on first use.
LIST_LOADED = tools/loaded-libraries $(SHARED) $(OPENBLAS_DIR) /usr/lib/$(shell $(CC) -print-multiarch) /usr/lib64 /usr/lib
%/blas.o %/blas.c.passed: LIBRARY_CFLAGS += -DSKF__OPENBLAS_DIR='"$(OPENBLAS_DIR)"'

# Files named *.simd.c are compiled once for each instruction set. ISAS=baseline leaves out the others.
ALL_ISAS := baseline
ifneq ($(filter x86_64%,$(shell $(CC) -dumpmachine)),)
ALL_ISAS += avx2 avx512
endif
ISAS := $(filter-out $(LEFT_OUT),$(ALL_ISAS))
LIBRARY_CFLAGS += $(patsubst %,-DSKF__WITHOUT_%,$(filter-out $(ISAS),$(ALL_ISAS)))
ISA_FLAGS_avx2 := -mavx2 -mfma -mf16c
ISA_FLAGS_avx512 := $(ISA_FLAGS_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512
# Where a minimal build has AVX2 kernels, few processors run the baseline's, which may then be small in place of fast.
ISA_FLAGS_baseline := $(if $(MINIMAL),$(if $(filter avx2,$(ISAS)),-Os))
SIMD_CFLAGS := $(if $(SANITIZE),,-O3) -ffp-contract=fast
HOST_ISA = $(if $(shell grep -m1 -w avx512vl /proc/cpuinfo),avx512,$(if $(shell grep -m1 -w avx2 /proc/cpuinfo),avx2,baseline))
# Instrumented kernels are slow to compile, so only the set that this machine runs is, unless SANITIZED_ISAS says more.
ifneq ($(SANITIZE),)
SANITIZED_ISAS ?= $(HOST_ISA)
$(foreach isa,$(filter-out $(SANITIZED_ISAS),$(ISAS)),$(eval ISA_FLAGS_$(isa) += -O0 -fno-sanitize=all))
endif

LAYERS := core device autograd amp layout fusion ops formats nn data train quantize pretrained onnx dist
FOLDERS := $(filter-out device/cuda% dist/plugin,$(sort $(shell find $(LAYERS) -type d)))
FILES := $(wildcard $(FOLDERS:%=%/*.c) $(FOLDERS:%=%/*.proto)) onnx/onnx.proto
ifneq ($(MINIMAL),)
FILES := $(filter-out device/cpu/arch/table.simd.c $(LEFT_OUT_SOURCES),$(FILES)) minimal/kernels.c minimal/table.simd.c \
	$(wildcard $(LEFT_OUT:%=minimal/without_%.c))
endif
SIMD_SOURCES := $(filter %.simd.c,$(FILES))
SOURCES := $(filter-out $(SIMD_SOURCES),$(filter %.c,$(FILES)))
PROTOS := $(filter %.proto,$(FILES))
OBJECTS := $(SOURCES:%.c=$(BUILD)/obj/%.o) $(foreach isa,$(ISAS),$(SIMD_SOURCES:%.c=$(BUILD)/obj/%.$(isa).o))
OBJECTS += $(PROTOS:%.proto=$(BUILD)/obj/%.pb-c.o)

SHARED := $(BUILD)/lib/libskiff.so
STATIC := $(BUILD)/lib/libskiff.a
all: $(SHARED) $(STATIC)

# One folder may see minimal builds with several compilers and choices of WITH. These files change when those do.
ifneq ($(MINIMAL),)
compiler_choice := $(CC) $(filter-out -Werror,$(LIBRARY_CFLAGS)) $(CPPFLAGS) $(CFLAGS)
library_choice := $(INCLUDED)
.PHONY: check-choices
$(BUILD)/%_choice: check-choices
	@mkdir -p $(@D)
	@choice='$(subst ','\'',$($(@F)))'; [ -e $@ ] && [ "$$(cat $@)" = "$$choice" ] || printf '%s\n' "$$choice" >$@
$(OBJECTS): $(BUILD)/compiler_choice
$(SHARED).$(SOVERSION) $(STATIC): $(BUILD)/library_choice
endif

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
		$(if $(SANITIZE),,-z defs) $(SANITIZER) $(LDFLAGS) $(OBJECTS) $(LIBRARY_LIBS) -o $@

$(SHARED): $(SHARED).$(SOVERSION)
	$(Q)ln -sf $(<F) $@

# One object, in which only the public names are global: nothing inside can clash with a program's own symbols. --unique
# keeps the sections of static functions with one name apart.
$(STATIC): $(OBJECTS)
	$(call say,AR,$@)
	@mkdir -p $(@D)
	$(Q)$(CC) -r -nostdlib $(if $(MINIMAL),-Xlinker --unique) $(OBJECTS) -o $(BUILD)/obj/skiff.o
	$(Q)$(OBJCOPY) --localize-hidden $(BUILD)/obj/skiff.o
	$(Q)rm -f $@ && $(AR) qcs $@ $(BUILD)/obj/skiff.o
