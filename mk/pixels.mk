# The pixel loops in data/ give the same bits on every processor, so no copy of them may fuse a multiply with an add.

$(BUILD)/obj/data/%: SIMD_CFLAGS := -ffp-contract=off
$(BUILD)/obj/data/%: ISA_FLAGS_avx2 := -mavx2
$(BUILD)/obj/data/%: ISA_FLAGS_avx512 := -mavx2
