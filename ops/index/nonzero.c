/* The positions of a mask's true elements, whose number has to be read before they can be listed. */
#include "core/tracer.h"
#include "ops/dispatch/table.h"
#include "ops/index/indexed.h"

typedef struct {
    int64_t count;
    bool flat; /* a vector of row-major numbers, in place of coordinates */
} nonzero_attrs;

bool skf__may_read(const skf__tensor *t, const char *who)
{
    if (!t->device->is_host && skf__is_recording())
        return skf__fail(SKF_EUNSUPPORTED, who,
                         "the shape of its result depends on values, but a recorded step must have the same shapes "
                         "every time; use ops such as skf_where(), or call it outside the step");
    return skf__note_host_read(t, who);
}

static bool infer_nonzero(skf__call *call)
{
    const nonzero_attrs *attrs = call->attrs;
    const skf_dims shape = attrs->flat ? SKF_DIMS(attrs->count) : SKF_DIMS(attrs->count, call->inputs[0]->shape.rank);
    return skf__set_output(call, 0, &shape, SKF_I64) && skf__set_order(call, 0, skf__row_major());
}

static bool nonzero_kernel(skf__call *call)
{
    const nonzero_attrs *attrs = call->attrs;
    SKF__OWNED skf__tensor *mask = skf__in_order(call->inputs[0], skf__row_major());
    if (!mask)
        return false;
    const skf__nonzero_args args = {attrs->flat ? SKF_DIMS(mask->numel) : mask->shape, skf__access(mask), attrs->count,
                                    skf__access(call->outputs[0])};
    return SKF__RUN(call->device, nonzero, &args);
}

static const skf__op op_nonzero = {
    .name = "nonzero",
    .attrs_size = sizeof(nonzero_attrs),
    .amp = SKF__AMP_NONE,
    .infer = infer_nonzero,
    .kernel = nonzero_kernel,
};

static skf_tensor find(skf_tensor x, bool flat, const char *who)
{
    const skf__tensor *t = skf__resolve(x, who);
    if (!t || !skf__may_read(t, who))
        return SKF__POISON;
    const skf_tensor mask = t->dtype == SKF_BOOL ? x : skf_ne(x, skf_scalar(0));
    const int64_t count = skf__to_integer(skf_item(skf_sum(mask)));
    return count >= 0 ? SKF__APPLY(&op_nonzero, (&(nonzero_attrs){count, flat}), mask) : SKF__POISON;
}

skf_tensor skf__true_positions(skf_tensor mask, const char *who)
{
    return find(mask, true, who);
}

skf_tensor skf_nonzero(skf_tensor x)
{
    SKF__BLAME("nonzero");
    const skf_scope scope = skf_scope_begin();
    return skf__scope_return(scope, find(x, false, "nonzero"));
}

const skf__op *const skf__ops_nonzero[] = {&op_nonzero, NULL};
