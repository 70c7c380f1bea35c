/* The public collectives. Tensors travel in row-major order, since ranks may have chosen different layouts. */
#include "dist/collectives.h"

#include "core/blame.h"
#include "device/kernels/formulas.h"
#include "ops/dispatch/dispatch.h"

static bool check_target(const skf__tensor *t, const char *who)
{
    if (t->requires_grad && skf__mode(SKF__MODE_GRAD))
        return skf__fail(SKF_EGRAD, who, "it is not recorded; pass skf_detach(t), or use skf_set_grad(false)");
    return !skf__overlaps_itself(t) || skf__fail(SKF_EINVAL, who, "the target overlaps itself; write to a clone");
}

/* A copy travels, so that a failure leaves the tensor as it was. */
static skf__tensor *exchanged(skf__world *world, const skf__tensor *t, skf_dtype dtype, skf__collective collective,
                              const char *what, const char *who)
{
    skf__tensor *copy = skf__empty(&t->shape, dtype, t->device, skf__row_major());
    const skf__transfer_request request = {collective, copy,
                                           skf__label_of("%s %s%s on its %s", what, skf__dtype_name(t->dtype),
                                                         SKF__DIMS_TEXT(&t->shape), t->device->is_host ? "CPU" : "GPU"),
                                           .who = who};
    if (copy && skf__copy(copy, t) && skf__transfer_run(world, &request))
        return copy;
    skf__release(copy);
    return NULL;
}

static bool all_reduce(skf__world *world, skf__tensor *t, skf_rank_reduction reduction, const char *who)
{
    static const char *const verbs[] = {"sums", "averages", "takes the minimum of", "takes the maximum of"};
    if ((uint32_t)reduction > SKF_RANKS_MAX)
        return skf__fail(SKF_EINVAL, who, "%d is not a skf_rank_reduction", (int)reduction);
    if (reduction == SKF_RANKS_MEAN && !skf__is_float(t->dtype))
        return skf__fail(SKF_EDTYPE, who, "the mean needs floating point, not %s", skf__dtype_name(t->dtype));
    if (!check_target(t, who) || !world->transport)
        return skf_error() == SKF_OK;
    const skf__collective collective = {SKF__ALL_REDUCE, .reduction = reduction};
    SKF__OWNED skf__tensor *total =
        exchanged(world, t, skf__compute_dtype(t->dtype), collective, verbs[reduction], who);
    if (total && reduction == SKF_RANKS_MEAN) {
        SKF_SCOPED;
        const skf__tensor *inputs[] = {total, skf__resolve(skf_scalar(world->place.size), who), NULL};
        if (!inputs[1] || !skf__map(SKF__FORMULA_DIV, total->dtype, total, inputs, NULL))
            return false;
    }
    return total && skf__begin_write(t, who) && skf__copy(t, total);
}

skf_status skf_all_reduce_(skf_tensor t, skf_rank_reduction reduction)
{
    const char *who = "all_reduce_";
    SKF__BLAME(who);
    skf__tensor *tensor = skf__resolve(t, who);
    skf__world *world = skf__enter_collective(who);
    if (!world || !tensor)
        return skf__status(skf__leave_collective(false));
    const skf__write_state before = skf__write_state_of(tensor->storage);
    const bool ok = all_reduce(world, tensor, reduction, who);
    skf__await_read(tensor->storage, before, ok && world->transport && tensor->numel > 0);
    return skf__status(skf__leave_collective(ok));
}

bool skf__broadcast_tensor(skf__world *world, skf__tensor *t, int32_t root, const char *who)
{
    const skf__label what = skf__label_of("broadcasts rank %d's", root);
    SKF__OWNED skf__tensor *value =
        exchanged(world, t, t->dtype, (skf__collective){SKF__BROADCAST, .root = root}, what.text, who);
    return value && skf__begin_write(t, who) && skf__copy(t, value);
}

skf_status skf_broadcast_(skf_tensor t, int32_t root)
{
    const char *who = "broadcast_";
    SKF__BLAME(who);
    skf__tensor *tensor = skf__resolve(t, who);
    skf__world *world = skf__enter_collective(who);
    const bool valid = world && tensor && check_target(tensor, who) &&
                       ((root >= 0 && root < world->place.size) ||
                        skf__fail(SKF_EINVAL, who, "there is no rank %d among %d", root, world->place.size));
    if (!valid || !world->transport)
        return skf__status(skf__leave_collective(valid));
    const skf__write_state before = skf__write_state_of(tensor->storage);
    const bool ok = skf__broadcast_tensor(world, tensor, root, who);
    if (world->place.rank != root)
        skf__await_read(tensor->storage, before, ok && tensor->numel > 0);
    return skf__status(skf__leave_collective(ok));
}

static bool gather_infer(skf__call *call)
{
    const skf__tensor *t = call->inputs[0];
    if (t->shape.rank == SKF_MAX_RANK || skf__bytes(t) > INT32_MAX)
        return skf__fail(SKF_ELIMIT, call->op->name, "it takes up to %d axes and under 2 GiB, not %s", SKF_MAX_RANK - 1,
                         SKF__DIMS_TEXT(&t->shape));
    skf_dims shape = {{skf_world_size()}, t->shape.rank + 1};
    memcpy(shape.dim + 1, t->shape.dim, (size_t)t->shape.rank * sizeof *shape.dim);
    return skf__set_output(call, 0, &shape, t->dtype);
}

/* Makes its own output, so that it runs for an empty tensor too. Every share starts as this rank's. */
static bool gather_kernel(skf__call *call)
{
    const skf__tensor *t = call->inputs[0];
    skf__world *world = skf__join(call->op->name);
    call->outputs[0] = skf__empty(&call->specs[0].shape, t->dtype, t->device, skf__row_major());
    const skf__transfer_request request = {{.kind = SKF__ALL_GATHER},
                                           call->outputs[0],
                                           skf__label_of("gathers %s%s on its %s", skf__dtype_name(t->dtype),
                                                         SKF__DIMS_TEXT(&t->shape), t->device->is_host ? "CPU" : "GPU"),
                                           .who = call->op->name};
    return call->outputs[0] && skf__copy(call->outputs[0], t) &&
           (!world->transport || skf__transfer_run(world, &request));
}

/* Every rank's loss may depend on this rank's share. */
static void gather_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    if (pass->create_graph) {
        input_grads[0] = skf_sum(skf_select(skf_all_gather(grad), 1, skf_rank()), .axes = SKF_DIMS(0));
        return;
    }
    const skf_tensor total = skf_clone(grad);
    skf_all_reduce_(total, SKF_RANKS_SUM);
    input_grads[0] = skf_select(total, 0, skf_rank());
}

static const skf__op gather_op = {
    .name = "all_gather",
    .amp = SKF__AMP_NONE,
    .layout = SKF__LAYOUT_VIEW,
    .infer = gather_infer,
    .kernel = gather_kernel,
    .backward = gather_backward,
};

skf_tensor skf_all_gather(skf_tensor t)
{
    SKF__BLAME("all_gather");
    const skf_tensor all = skf__enter_collective(gather_op.name) ? skf__apply(&gather_op, &t, 1, NULL) : SKF__POISON;
    skf__leave_collective(!skf__is_poison(all));
    return all;
}

skf_status skf_barrier(void)
{
    const skf__transfer_request request = {.label = {"waits at a barrier"}, .who = "barrier"};
    skf__world *world = skf__enter_collective(request.who);
    return skf__status(skf__leave_collective(world && (!world->transport || skf__transfer_run(world, &request))));
}
