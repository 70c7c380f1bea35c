/* Puts one instruction set's kernels into the backend's table. */
#include "device/cpu/arch/simd.h"

void SKF__SIMD(add_kernels)(skf__backend *table)
{
#define ADD_KERNEL(name) table->name = SKF__SIMD(name);
    SKF__KERNELS(ADD_KERNEL)
    ADD_KERNEL(program)
#undef ADD_KERNEL
    table->int8 = skf__cpu_int8;
    table->quantize = skf__cpu_quantize;
    table->dequantize = skf__cpu_dequantize;
}
