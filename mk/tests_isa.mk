# The kernels' tests for instruction sets that this machine may lack: Arm's under qemu, and AVX-512 through SIMDe.

KERNEL_TESTS := $(addprefix device/,isa cpu conv_kernel matmul_kernel) $(addprefix fusion/,chain kernels patterns) \
	$(addprefix ops/,attention generate index loss maths norm norm_accuracy pool range reduce) \
	$(addprefix quantize/,compress int8) train/optimizer
KERNEL_TEST_OBJECTS := $(KERNEL_TESTS:%=$(BUILD)/obj/tests/%_test.o) $(BUILD)/obj/tests/train/training.o $(TEST_SUPPORT)

# Emulation is slow. So it runs only the tests in a list, on kernels that are quick to compile, unless THOROUGH=1.
QUICK_TESTS = $(if $(THOROUGH),,CK_INCLUDE_TAGS="$$(grep -v '^\#' tests/device/quick_kernel_tests.txt | xargs)")

SIMULATED := $(BUILD)/obj/simulated
SIMULATED_OBJECTS := $(SIMD_SOURCES:%.c=$(SIMULATED)/%.o) $(SIMULATED)/device/cpu/arch/isa.o
$(BUILD)/tests/kernels: $(KERNEL_TEST_OBJECTS) $(OBJECTS)
$(BUILD)/tests/simulated-kernels: $(KERNEL_TEST_OBJECTS) $(SIMULATED_OBJECTS) $(filter-out %.avx512.o %/arch/isa.o,$(OBJECTS))
$(BUILD)/tests/kernels $(BUILD)/tests/simulated-kernels:
	$(call say,LINK,$@)
	@mkdir -p $(@D)
	$(Q)$(CC) $(SANITIZER) $(LDFLAGS) $(filter %.o,$^) $(LIBRARY_LIBS) $(TEST_LIBS) -o $@

$(SIMULATED)/%.o: %.c
	$(call say,CC,"$< (SIMDe)")
	@mkdir -p $(@D)
	$(Q)$(CC) $(LIBRARY_CFLAGS) $(CPPFLAGS) -Og -Wno-psabi $(if $(filter baseline,$(HOST_ISA)),,$(ISA_FLAGS_avx2)) \
		-DSKF__FOR_avx512 -DSKF__SIMULATED_AVX512 -MMD -MP -c $< -o $@

.PHONY: check-avx512 check-arm check-arm-loops arm-kernels
AVX512_PROGRAM := $(BUILD)/tests/$(if $(SIMDE)$(filter-out avx512,$(HOST_ISA)),simulated-)kernels
check-avx512: $(AVX512_PROGRAM) ## test the AVX-512 kernels, through SIMDe if the processor lacks them or SIMDE=1
ifeq ($(AVX512_PROGRAM),$(BUILD)/tests/kernels)
	$(Q)SKIFF_ISA=avx512 EXPECTED_ISA=avx512 tools/run-tests $<
else
	@# An instruction of AVX-512 has the prefix 62, or names a mask register.
	$(Q)objdump -d --insn-width=16 $(SIMULATED_OBJECTS) >$(SIMULATED)/listing
	$(Q)! grep -m5 -P ':\t(6[4-7] )?62 |%k[0-7]' $(SIMULATED)/listing
	$(Q)SKIFF_ISA=avx512 EXPECTED_ISA=avx512 $(QUICK_TESTS) tools/run-tests $<
endif

ARM_CC ?= aarch64-linux-gnu-gcc
ARM_BUILD := $(BUILD)/arm
ARM_CHECK ?= $(ARM_BUILD)/check/usr
$(ARM_BUILD)/check/usr:
	$(Q)tools/fetch-arm-check $(ARM_BUILD)/check

# The products and the maths are always optimized as for users, since they have the most code that is NEON's own.
TILED := $(addprefix device/cpu/,product/block product/streamed int8/sums)
ifdef QUICK_KERNELS
SIMD_CFLAGS := -O1 -fexpensive-optimizations -ffp-contract=fast
$(patsubst %,$(BUILD)/obj/%.simd.baseline.o,$(TILED) device/cpu/map/formula): SIMD_CFLAGS += -O3
$(BUILD)/obj/tests/device/%: private override CFLAGS += -O1
endif
ARM_MAKE = $(MAKE) MINIMAL=1 WITH= CC='$(ARM_CC)' BUILD=$(ARM_BUILD) $(if $(THOROUGH),CFLAGS=-O2,CFLAGS=-O0 QUICK_KERNELS=1) \
	CPPFLAGS='-isystem $(ARM_CHECK)/include' LDFLAGS=-static \
	TEST_LIBS='-L$(ARM_CHECK)/lib/aarch64-linux-gnu -lcheck -lsubunit -lm'
arm-kernels: | $(ARM_CHECK)
	+$(Q)$(ARM_MAKE) $(ARM_BUILD)/lib/libskiff.a $(ARM_BUILD)/tests/kernels

CHOICE_TEST := the_kernels_are_those_of_the_chosen_instruction_set
DOTPROD_TESTS := $(CHOICE_TEST) int8_sums_are_exact_in_any_geometry the_largest_products_do_not_saturate \
	nans_and_infinities_pass_through_a_chain $(if $(THOROUGH),int8_sums_cross_group_and_thread_boundaries \
	integer_convolutions_match_the_simulation_in_any_geometry a_chain_changes_no_bit)
# These save files, which the minimal library cannot, or would take minutes.
NOT_ON_ARM := gpt2_stays_near_its_logits_and_survives_a_file what_would_go_wrong_is_refused_by_name \
	residual_inputs_are_quantized_and_a_saved_model_loads huge_products_are_right
# $(call on_arm,CORE,SKIFF_ISA,EXPECTED_ISA). The Cortex-A53 has plain Armv8, and the Neoverse N1 adds the dot products.
on_arm = SKIFF_ISA=$(2) EXPECTED_ISA=$(3) qemu-aarch64 -cpu $(1) $(ARM_BUILD)/tests/kernels
check-arm: arm-kernels ## cross-build the minimal library for 64-bit Arm, and test its kernels under qemu
	$(Q)$(QUICK_TESTS) CK_EXCLUDE_TAGS='$(NOT_ON_ARM)' $(call on_arm,cortex-a53,,neon)
	$(Q)CK_INCLUDE_TAGS='$(DOTPROD_TESTS)' $(call on_arm,neoverse-n1,,dotprod)
	$(Q)CK_INCLUDE_TAGS=$(CHOICE_TEST) $(call on_arm,neoverse-n1,neon,neon)

LLVM_MCA ?= llvm-mca-19
check-arm-loops: arm-kernels ## check the inner loops of NEON's products with llvm-mca
	$(Q)python3 tools/check_arm_loops.py --mca $(LLVM_MCA) $(TILED:%=$(ARM_BUILD)/obj/%.simd.baseline.o)
