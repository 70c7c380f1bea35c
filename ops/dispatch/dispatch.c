/* The dispatcher: check, AMP, layout, fusion, kernel, record. */
#include "ops/dispatch/dispatch.h"

#include "amp/amp.h"
#include "autograd/segment.h"
#include "core/free_list.h"
#include "core/observe/op_log.h"
#include "device/fallback.h"
#include "fusion/due.h"
#include "fusion/stage.h"
#include "layout/layout.h"

/* A stage is compiled into both paths, and the fast one has no trace of the watchers. */
#define STAGE static inline __attribute__((always_inline))

enum { FEW_INPUTS = 8, FEW_OUTPUTS = 4 };

/* Gives each skf_scalar() the device and dtype of the other operands. */
static bool realize_scalars(skf__dispatching *d)
{
    const skf__call *call = &d->call;
    skf_dtype others = SKF_DEFAULT_DTYPE;
    for (int32_t i = 0; i < call->input_count; i++)
        if (call->inputs[i] && !call->inputs[i]->is_scalar)
            others = skf__promote(others, call->inputs[i]->dtype);
    for (int32_t i = 0; i < call->input_count; i++)
        if (call->inputs[i] && call->inputs[i]->is_scalar &&
            !skf__replace_with_copy(d, i, skf__promote_scalar(others, call->inputs[i]->is_integer), skf__row_major()))
            return false;
    return true;
}

STAGE bool check_stage(skf__dispatching *d, const skf_tensor *handles)
{
    skf__call *call = &d->call;
    const skf__op *op = call->op;
    bool scalars = false, tracked = false;
    for (int32_t i = 0; i < call->input_count; i++) {
        d->handles[i] = handles[i];
        if (handles[i].id == 0 && i < SKF__MAX_SAVED_INPUTS && op->optional & SKF__IN(i)) {
            call->inputs[i] = NULL;
            continue;
        }
        const skf__tensor *t = call->inputs[i] = skf__resolve(handles[i], op->name);
        if (!t)
            return false;
        tracked |= t->requires_grad;
        scalars |= t->is_scalar;
        if (t->is_scalar)
            continue;
        if (call->device && call->device != t->device)
            return skf__fail(SKF_EDEVICE, op->name, "operands are on %s and on %s; move one with skf_to",
                             call->device->name, t->device->name);
        call->device = t->device;
    }
    if (!call->device)
        call->device = skf__find_device(NULL, op->name);
    if (SKF__UNLIKELY(call->device->never_defers))
        call->flags &= ~(uint32_t)SKF__MODE_FUSION;
    call->recorded = tracked && call->flags & SKF__MODE_GRAD && op->backward && !d->in_place;
    return !scalars || op->takes_scalars || realize_scalars(d);
}

STAGE bool infer_stage(skf__dispatching *d)
{
    skf__call *call = &d->call;
    for (int32_t i = 0; i < call->output_count; i++) {
        call->specs[i].dtype = SKF_DEFAULT_DTYPE;
        call->specs[i].ordered = false;
    }
    if (call->op->infer && !call->op->infer(call))
        return false;
    for (int32_t i = 0; d->widens && i < call->output_count; i++)
        if (skf__is_low(call->specs[i].dtype))
            call->specs[i].dtype = SKF_F32;
    return true;
}

STAGE bool kernel_stage(skf__dispatching *d)
{
    return skf__may_defer(&d->call, d->thread) ? skf__defer_or_run(&d->call) : skf__run_now(&d->call);
}

/* Whether reading `source` while `target` is written could see a mixture. */
static bool overlaps_unevenly(const skf__tensor *target, const skf__tensor *source)
{
    const skf__tensor *both[] = {target, source};
    uintptr_t first[2], last[2];
    for (int i = 0; i < 2; i++) {
        int64_t reach = 1;
        for (int32_t axis = 0; axis < both[i]->shape.rank; axis++)
            reach += (both[i]->shape.dim[axis] - 1) * both[i]->strides[axis];
        first[i] = (uintptr_t)skf__address(both[i]);
        last[i] = first[i] + (size_t)reach * skf__dtype_size(both[i]->dtype);
    }
    const bool same = first[0] == first[1] && target->dtype == source->dtype && skf__same_layout(target, source);
    return !same && first[0] < last[1] && first[1] < last[0];
}

static bool in_place_stage(skf__dispatching *d)
{
    skf__call *call = &d->call;
    if (call->input_count < 1 || !call->inputs[0])
        return skf__fail(SKF_EINVAL, call->op->name, "it has no target");
    skf__tensor *target = call->inputs[0];
    if (!skf__check_fits(target, &call->specs[0].shape, call->specs[0].dtype, call->op->name))
        return false;
    if (target->numel >= SKF__FUSION_ELEMENTS && skf__can_defer_write(call))
        return skf__defer_write(call);
    if (!skf__force_inputs(call) || !skf__begin_write(target, call->op->name))
        return false;
    call->outputs[0] = skf__retain(target);
    for (int32_t i = 1; i < call->input_count && target->numel > 0; i++) {
        const skf__tensor *t = call->inputs[i];
        if (t && overlaps_unevenly(target, t) && !skf__replace_with_copy(d, i, t->dtype, skf__order_of(t)))
            return false;
    }
    return target->numel == 0 || call->op->kernel(call);
}

static bool compose_stage(skf__dispatching *d)
{
    skf__call *call = &d->call;
    if (!skf__open_call_scope(d))
        return false;
    skf__set_mode(SKF__MODE_AUTOCAST, false);
    const skf_status before = d->thread->error; /* a part that fails need not poison the result */
    const skf_tensor built = call->op->compose(d->handles, call->attrs);
    skf__tensor *result =
        skf__resolve(call->op->kernel ? skf__cast(built, call->specs[0].dtype) : built, call->op->name);
    call->outputs[0] = result ? skf__retain(result) : NULL;
    if (result && skf__write_state_of(result->storage) != SKF__ORDINARY) /* a reshape among the parts */
        skf__set_write_state(result->storage, SKF__ORDINARY);
    return result && d->thread->error == before;
}

/* After a kernel has failed: if the backend only declined, the composed form runs, or else the host does. */
static __attribute__((cold, noinline)) bool fall_back(skf__dispatching *d)
{
    skf__call *call = &d->call;
    const char *kernel = skf__take_declined();
    if (!kernel || !call->op->compose || d->in_place)
        return kernel && skf__run_on_host(call, kernel);
    for (int32_t i = 0; i < call->output_count; i++) {
        skf__release(call->outputs[i]);
        call->outputs[i] = NULL;
    }
    call->recorded = false; /* its parts are */
    return compose_stage(d);
}

/* Evaluates a stage inside a span of its own, if `timed`. */
#define PART(timed, name, stage)          \
    (!(timed) ? (stage) : __extension__({ \
        SKF__SPAN("part", name, NULL);    \
        stage;                            \
    }))

STAGE bool run_stages(skf__dispatching *d, bool timed)
{
    skf__call *call = &d->call;
    const skf__op *op = call->op;
    if (SKF__UNLIKELY(d->thread->fusion.writes > 0) && op->fusion != SKF__FUSE_FORMULA && op->kernel &&
        !skf__finish_writes(d->thread))
        return false;
    if ((call->flags & SKF__MODE_AUTOCAST && !d->in_place && !PART(timed, "amp", skf__amp_stage(d))) || !infer_stage(d))
        return false;
    if (d->in_place)
        return PART(timed, "kernel", in_place_stage(d) || fall_back(d));
    const bool ran = !op->kernel ? compose_stage(d)
                     : op->layout == SKF__LAYOUT_VIEW
                         ? op->kernel(call)
                         : PART(timed && op->layout == SKF__LAYOUT_HEAVY, "layout", skf__layout_stage(d)) &&
                               PART(timed, "kernel", kernel_stage(d) || fall_back(d));
    if (!ran || (call->recorded && !skf__record(call)))
        return false;
    skf__tracer *tracer = d->thread->modes.tracer;
    return !(call->flags & SKF__MODE_TRACE) || tracer->op(tracer, call);
}

static __attribute__((noinline)) bool run_watched(skf__dispatching *d, const skf_tensor *handles)
{
    skf__call *call = &d->call;
    const bool in_segment = call->flags & SKF__MODE_SEGMENT;
    size_t step = 0;
    for (int32_t i = 0; i < call->input_count; i++)
        d->handles[i] = handles[i];
    if ((in_segment && !(skf__open_call_scope(d) && skf__segment_step(call, d->in_place, d->handles, &step))) ||
        !check_stage(d, d->handles))
        return false;
    skf__observation observation;
    const bool ok = skf__observe_op_begin(&observation, call, d->in_place) && run_stages(d, true) &&
                    (!in_segment || !call->node || skf__segment_recorded(step, call->node));
    return skf__observe_op_end(&observation, call, ok);
}

static bool dispatch_call(const skf__op *op, const skf_tensor *inputs, int32_t input_count, void *attrs,
                          skf_tensor *outputs, int32_t output_count, bool in_place)
{
    SKF__BLAME(op->name);
    struct {
        skf__spec specs[FEW_OUTPUTS];
        skf__tensor *outputs[FEW_OUTPUTS], *inputs[FEW_INPUTS];
        skf_tensor handles[FEW_INPUTS];
    } few;
    skf__thread *thread = skf__self();
    skf__dispatching d; /* one initializer for all of it would compile to a slow string instruction */
    d.call = (skf__call){.op = op,
                         .attrs = attrs,
                         .flags = thread->modes.flags,
                         .input_count = input_count,
                         .output_count = output_count,
                         .inputs = few.inputs,
                         .specs = few.specs,
                         .outputs = few.outputs};
    d.thread = thread;
    d.handles = few.handles;
    d.scope.id = 0;
    d.in_place = in_place;
    d.widens = false;
    void *many = NULL;
    if (SKF__UNLIKELY(input_count > FEW_INPUTS || output_count > FEW_OUTPUTS)) {
        many = skf__malloc((size_t)output_count * (sizeof(skf__spec) + sizeof(skf__tensor *)) +
                           (size_t)input_count * (sizeof(skf__tensor *) + sizeof(skf_tensor)));
        if (!many) {
            for (int32_t i = 0; i < output_count; i++)
                outputs[i] = SKF__POISON;
            return false;
        }
        d.call.specs = many;
        d.call.outputs = (skf__tensor **)(d.call.specs + output_count);
        d.call.inputs = d.call.outputs + output_count;
        d.handles = (skf_tensor *)(d.call.inputs + input_count);
    }
    skf__tensor **results = d.call.outputs;
    for (int32_t i = 0; i < output_count; i++)
        results[i] = NULL;
    bool ok = skf__is_watched(thread) ? run_watched(&d, inputs) : check_stage(&d, inputs) && run_stages(&d, false);
    if (d.scope.id != 0)
        skf_scope_end(d.scope);
    for (int32_t i = 0; i < output_count; i++) {
        if (ok && !in_place) {
            outputs[i] = results[i] ? skf__handle(results[i]) : SKF_NONE;
            ok = !skf__is_poison(outputs[i]);
        } else {
            skf__release(results[i]);
        }
    }
    for (int32_t i = 0; !ok && i < output_count; i++)
        outputs[i] = SKF__POISON;
    if (many)
        skf__free(many);
    return ok;
}

bool skf__dispatch(const skf__op *op, const skf_tensor *inputs, int32_t input_count, void *attrs, skf_tensor *outputs,
                   int32_t output_count)
{
    return dispatch_call(op, inputs, input_count, attrs, outputs, output_count, false);
}

skf_tensor skf__apply(const skf__op *op, const skf_tensor *inputs, int32_t input_count, void *attrs)
{
    skf_tensor output;
    dispatch_call(op, inputs, input_count, attrs, &output, 1, false);
    return output;
}

skf_tensor skf__apply_traceable(const skf__op *op, const skf_tensor *inputs, int32_t input_count, void *attrs)
{
    if (!op->compose || !skf__mode(SKF__MODE_TRACE))
        return skf__apply(op, inputs, input_count, attrs);
    skf__op composite = *op;
    composite.kernel = NULL;
    composite.backward = NULL;
    return skf__apply(&composite, inputs, input_count, attrs);
}

bool skf__dispatch_in_place(const skf__op *op, const skf_tensor *inputs, int32_t input_count, void *attrs)
{
    skf_tensor unused;
    return dispatch_call(op, inputs, input_count, attrs, &unused, 1, true);
}

bool skf__check_float(const skf__call *call, int32_t input, const char *what)
{
    const skf__tensor *t = call->inputs[input];
    return !t || skf__is_float(t->dtype) ||
           skf__fail(SKF_EDTYPE, call->op->name, "%s is %s, but must be floating-point", what,
                     skf__dtype_name(t->dtype));
}

bool skf__check_fits(const skf__tensor *target, const skf_dims *shape, skf_dtype dtype, const char *who)
{
    if (!skf__same_dims(shape, &target->shape))
        return skf__fail(SKF_ESHAPE, who, "the result has shape %s, but the target has shape %s", SKF__DIMS_TEXT(shape),
                         SKF__DIMS_TEXT(&target->shape));
    if (skf__dtype_kind(dtype) > skf__dtype_kind(target->dtype))
        return skf__fail(SKF_EDTYPE, who, "the result is %s, which a target of %s cannot hold", skf__dtype_name(dtype),
                         skf__dtype_name(target->dtype));
    return true;
}
