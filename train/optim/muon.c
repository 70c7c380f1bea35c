/* Muon's direction: each matrix's momentum, orthogonalized by a Newton-Schulz iteration in bf16. */
#include "core/memory.h"
#include "ops/dispatch/dispatch.h"
#include "train/optim/optimizer.h"

/* Values are rounded to bf16 where PyTorch rounds them, and held in f32. A device that multiplies in bf16 rounds each
 * product as well. */
static skf_tensor rounded(skf_tensor t)
{
    return skf__cast(skf__cast(t, SKF_BF16), SKF_F32);
}

static skf_tensor product(skf_tensor a, skf_tensor b, skf_dtype dtype)
{
    return skf__cast(skf_matmul(skf__cast(a, dtype), skf__cast(b, dtype)), SKF_F32);
}

static skf_tensor times(skf_tensor t, double factor)
{
    return skf_mul(t, skf_scalar(factor));
}

/* Maps each singular value s of a wide matrix to a s + b s^3 + c s^5, whose slope at zero is as steep as can be. */
static skf_tensor iterate(skf_tensor x, skf_dtype dtype)
{
    const double a = 3.4445, b = -4.7750, c = 2.0315;
    const skf_scope scope = skf_scope_begin();
    const skf_tensor gram = rounded(product(x, skf_transpose(x, 0, 1), dtype));
    const skf_tensor polynomial = rounded(skf_add(times(gram, b), times(product(gram, gram, dtype), c)));
    return skf__scope_return(scope, rounded(skf_add(times(x, a), product(polynomial, x, dtype))));
}

static skf_tensor orthogonalize(skf_tensor momentum, int64_t rows, int64_t columns, int32_t iterations, skf_dtype dtype)
{
    const skf_scope scope = skf_scope_begin();
    /* The direction does not depend on the size, so a momentum whose squares could overflow is made smaller first. */
    const skf_tensor excess = skf_clamp(times(skf_amax(skf_abs(momentum)), 0x1p-30), 1, INFINITY);
    skf_tensor x = rounded(skf_reshape(skf_div(momentum, excess), SKF_DIMS(rows, columns)));
    x = rows > columns ? skf_transpose(x, 0, 1) : x;
    x = rounded(skf_div(x, skf_clamp(rounded(skf_sqrt(skf_sum(skf_square(x)))), 1e-7, INFINITY)));
    for (int32_t i = 0; i < iterations; i++)
        x = iterate(x, dtype);
    x = rows > columns ? skf_transpose(x, 0, 1) : x;
    return skf__scope_return(scope, skf_reshape(x, skf_shape(momentum)));
}

/* Has the kernel write the momentum that the step is about to store, with Nesterov's look ahead, to new tensors. */
static bool preview(skf_optimizer *o, skf__device *device, const skf__optimizer_args *args, skf_tensor *directions)
{
    skf__update_tensor *entries = skf__calloc((size_t)args->count, sizeof *entries);
    skf__optimizer_args matrices = *args;
    matrices.tensors = entries;
    matrices.count = 0;
    matrices.phase = SKF__PHASE_PREVIEW;
    int64_t first = 0;
    for (int32_t i = 0; i < args->count && entries && skf_error() == SKF_OK; i++) {
        if (args->tensors[i].rule != SKF__RULE_MUON)
            continue;
        const skf__tensor *like = o->slots[args->tensors[i].slot].state[0];
        skf__tensor *direction = skf__empty(&like->shape, like->dtype, device, skf__order_of(like));
        skf__update_tensor *entry = &entries[matrices.count++];
        *entry = args->tensors[i];
        entry->rule = SKF__RULE_MUON_DIRECTION;
        entry->value = skf__access(direction);
        entry->low = NULL;
        entry->is_master = false;
        entry->first = first;
        first += entry->count;
        directions[i] = skf__handle(direction);
    }
    const bool ok = skf_error() == SKF_OK && SKF__RUN(device, optimizer, &matrices);
    skf__free(entries);
    return ok;
}

static bool finish(const skf_optimizer *o, skf__update_tensor *entry, skf_tensor momentum)
{
    const skf__tensor *direction = skf__resolve(momentum, "optimizer_step");
    if (!direction)
        return false;
    skf__device *device = direction->device;
    const int64_t rows = direction->shape.dim[0], columns = direction->numel / rows;
    const skf_dtype dtype = device->backend->accelerates(device, SKF_BF16) ? SKF_BF16 : SKF_F32;
    const skf_scope scope = skf_scope_begin();
    const bool ok = skf_copy_(momentum, orthogonalize(momentum, rows, columns, o->iterations, dtype)) == SKF_OK &&
                    skf__force(direction);
    skf_scope_end(scope);
    entry->state[1] = ok ? skf__access(direction) : NULL;
    entry->rate_factor = (float)(o->match_adamw ? 0.2 * sqrt((double)skf__max(rows, columns))
                                                : sqrt(fmax(1, (double)rows / (double)columns)));
    return ok && skf_error() == SKF_OK;
}

bool skf__muon_directions(skf_optimizer *o, skf__device *device, const skf__optimizer_args *args)
{
    if (args->count == 0)
        return true;
    /* Overflowed gradients pass through here before the step is skipped. */
    skf__set_mode(SKF__MODE_GRAD | SKF__MODE_AUTOCAST | SKF__MODE_CHECK_FINITE | SKF__MODE_TRACE, false);
    skf_tensor *directions = skf__calloc((size_t)args->count, sizeof *directions);
    bool ok = directions && preview(o, device, args, directions);
    for (int32_t i = 0; ok && i < args->count; i++)
        ok = o->entries[i].rule != SKF__RULE_MUON || finish(o, &o->entries[i], directions[i]);
    skf__free(directions);
    return ok;
}
