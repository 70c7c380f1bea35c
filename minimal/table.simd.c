/* Puts into the backend's table only the kernels that are called through it without SKF__RUN. */
#include "device/cpu/arch/simd.h"

void SKF__SIMD(add_kernels)(skf__backend *table)
{
    table->map = SKF__SIMD(map);
    table->program = SKF__SIMD(program);
    table->reduce = SKF__SIMD(reduce);
    table->grad_norm = SKF__SIMD(grad_norm);
    table->loss_scale = SKF__SIMD(loss_scale);
    table->optimizer = SKF__SIMD(optimizer);
}
