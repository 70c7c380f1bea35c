/* The loss of connectionist temporal classification. */
#include "core/memory.h"
#include "device/kernels/ctc.h"
#include "ops/dispatch/staging.h"
#include "ops/dispatch/table.h"
#include "ops/elementwise/elementwise.h"
#include "ops/nn/loss.h"

#include <math.h>

enum { INPUT, TARGETS, INPUT_LENGTHS, TARGET_LENGTHS, ALPHAS, GRAD };

typedef struct {
    int64_t blank;
    skf__loss_attrs loss; /* its reduction alone */
    bool zero_infinity;
} ctc_attrs;

static const skf__op paths_backward_op;

/* A batch-first tensor that was transposed needs no copy. */
static skf__order order_of(const skf__tensor *x)
{
    const skf__order order = skf__order_of(x);
    return order.axis[2] == 2 ? order : skf__row_major();
}

static bool infer_paths(skf__call *call)
{
    const skf__tensor *x = call->inputs[INPUT];
    const skf_dims alphas = SKF_DIMS(x->shape.dim[1], x->shape.dim[0], 2 * call->inputs[TARGETS]->shape.dim[1] + 1);
    return skf__check_shape(&alphas, call->op->name) &&
           skf__set_output(call, 0, &SKF_DIMS(x->shape.dim[1]), x->dtype) &&
           skf__set_output(call, 1, &alphas, SKF_F64) && skf__set_order(call, 1, skf__row_major());
}

static bool infer_paths_backward(skf__call *call)
{
    const skf__tensor *x = call->inputs[INPUT];
    return skf__set_output(call, 0, &x->shape, x->dtype) && skf__set_order(call, 0, order_of(x));
}

static bool paths_kernel(skf__call *call)
{
    skf__tensor *const *inputs = call->inputs;
    const bool backward = call->op == &paths_backward_op;
    const skf_dtype dtype = inputs[INPUT]->dtype;
    SKF__OWNED skf__tensor *x = skf__in_order(inputs[INPUT], order_of(inputs[INPUT]));
    SKF__OWNED skf__tensor *targets = skf__dense_as(inputs[TARGETS], SKF_I64, skf__row_major());
    SKF__OWNED skf__tensor *steps = skf__dense_as(inputs[INPUT_LENGTHS], SKF_I64, skf__row_major());
    SKF__OWNED skf__tensor *lengths = skf__dense_as(inputs[TARGET_LENGTHS], SKF_I64, skf__row_major());
    SKF__OWNED skf__tensor *grad = backward ? skf__dense_as(inputs[GRAD], dtype, skf__row_major()) : NULL;
    SKF__OWNED skf__tensor *result =
        skf__room_as(call->outputs[0], dtype, backward ? order_of(inputs[INPUT]) : skf__row_major());
    if (!x || !targets || !steps || !lengths || (backward && !grad) || !result)
        return false;
    const skf__ctc_args args = {.dtype = dtype,
                                .steps = x->shape.dim[0],
                                .batch = x->shape.dim[1],
                                .classes = x->shape.dim[2],
                                .labels = targets->shape.dim[1],
                                .blank = *(const int64_t *)call->attrs,
                                .step_stride = x->strides[0],
                                .batch_stride = x->strides[1],
                                .log_probabilities = skf__access(x),
                                .targets = skf__access(targets),
                                .input_lengths = skf__access(steps),
                                .target_lengths = skf__access(lengths),
                                .alphas = skf__access(backward ? inputs[ALPHAS] : call->outputs[1]),
                                .losses = backward ? NULL : skf__access(result),
                                .grad = skf__access(grad),
                                .gradient = backward ? skf__access(result) : NULL};
    return SKF__RUN(call->device, ctc, &args) && skf__deliver(call->outputs[0], result);
}

/* Stands for the logarithm of zero where an infinity would give NaN gradients. */
static const double IMPOSSIBLE = -1e200;

/* The class of each state, [N, 2 S + 1]. */
static skf_tensor symbols_of(skf_tensor targets, skf_tensor lengths, int64_t blank)
{
    const skf_tensor used = skf_lt(skf__positions(SKF_DIMS(skf_size(targets, 1)), targets), lengths);
    const skf_tensor labels = skf_where(used, skf__cast(targets, SKF_I64), skf_scalar(blank));
    const skf_tensor pairs = skf_pad(skf_unsqueeze(labels, 2), SKF_DIMS(1), SKF_DIMS(0), .value = (double)blank);
    return skf_pad(skf_flatten(pairs, 1, 2), SKF_DIMS(0), SKF_DIMS(1), .value = (double)blank);
}

static skf_tensor log_of_sum(const skf_tensor *terms, size_t count)
{
    return skf_logsumexp(skf_stack(terms, count, 0), .axes = SKF_DIMS(0));
}

/* The forward kernel's recursion over x in f64, in ops that have gradients. */
static skf_tensor composite_losses(const skf__backward *pass, skf_tensor x)
{
    const skf_tensor steps = skf_unsqueeze(skf__saved(pass, INPUT_LENGTHS), 1);
    const skf_tensor lengths = skf_unsqueeze(skf__cast(skf__saved(pass, TARGET_LENGTHS), SKF_I64), 1);
    const skf_tensor symbols = symbols_of(skf__saved(pass, TARGETS), lengths, *(const int64_t *)skf__attrs(pass));
    const int64_t count = skf_size(x, 0), states = skf_size(symbols, 1);
    const skf_tensor indices = skf_expand(symbols, SKF_DIMS(count, skf_size(x, 1), states));
    const skf_tensor live = skf_lt(skf__positions(SKF_DIMS(count, 1, 1), x), steps);
    const skf_tensor emitted =
        skf_clamp(skf_where(live, skf_gather(x, 2, indices), skf_scalar(0)), IMPOSSIBLE, INFINITY);
    const skf_tensor no_skip = skf_eq(symbols, skf_narrow(skf_pad(symbols, SKF_DIMS(2), SKF_DIMS(0)), 1, 0, states));
    skf_tensor *rows = count > 0 ? skf__calloc((size_t)count, sizeof *rows) : NULL;
    if (!rows)
        return SKF__POISON;
    skf_unbind(emitted, 0, rows, (size_t)count);
    skf_tensor alphas = skf_pad(skf_zeros(SKF_DIMS(skf_size(x, 1), 1), .dtype = SKF_F64, .device = skf_device_of(x)),
                                SKF_DIMS(0), SKF_DIMS(states - 1), .value = IMPOSSIBLE);
    for (int64_t step = 0; step < count; step++) {
        SKF_SCOPED;
        const skf_tensor padded = skf_pad(alphas, SKF_DIMS(2), SKF_DIMS(0), .value = IMPOSSIBLE);
        const skf_tensor ways[] = {alphas, skf_narrow(padded, 1, 1, states),
                                   skf_masked_fill(skf_narrow(padded, 1, 0, states), no_skip, IMPOSSIBLE)};
        alphas = skf_escape(skf_where(skf_select(live, 0, step), skf_add(log_of_sum(ways, 3), rows[step]), alphas));
    }
    skf__free(rows);
    const skf_tensor last = skf__times(lengths, 2);
    const skf_tensor before = skf_pad(alphas, SKF_DIMS(1), SKF_DIMS(0), .value = IMPOSSIBLE);
    const skf_tensor ends[] = {skf_gather(alphas, 1, last), skf_gather(before, 1, last)};
    return skf_neg(skf_squeeze(log_of_sum(ends, 2), 1));
}

static skf_tensor composite_gradient(const skf__backward *pass, skf_tensor grad)
{
    /* A copy, so that this inner pass runs none of the input's hooks. */
    const skf_tensor x = skf_clone(skf__cast(skf__saved(pass, INPUT), SKF_F64));
    if (skf_numel(x) == 0)
        return x;
    const skf_tensor losses = composite_losses(pass, x);
    const skf_tensor hopeless =
        skf_logical_and(skf_ge(losses, skf_scalar(-IMPOSSIBLE / 2)), skf_ne(grad, skf_scalar(0)));
    return skf_gradient(losses, x, .grad = skf_masked_fill(skf__cast(grad, SKF_F64), hopeless, NAN),
                        .create_graph = true);
}

static void paths_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    int64_t blank = *(const int64_t *)skf__attrs(pass);
    if (pass->create_graph)
        input_grads[INPUT] = composite_gradient(pass, grad);
    else
        input_grads[INPUT] = SKF__APPLY(&paths_backward_op, &blank, skf__saved(pass, INPUT), skf__saved(pass, TARGETS),
                                        skf__saved(pass, INPUT_LENGTHS), skf__saved(pass, TARGET_LENGTHS),
                                        skf__saved_output(pass, 1), grad);
}

/* Each sequence's loss, from inputs that are checked, batched and padded, in f32 or f64. Its attrs are the blank. */
static const skf__op paths_op = {
    .name = "ctc_loss",
    .attrs_size = sizeof(int64_t),
    .amp = SKF__AMP_NONE,
    .auxiliary = SKF__OUT(1),
    .needs = {SKF__IN(INPUT) | SKF__IN(TARGETS) | SKF__IN(INPUT_LENGTHS) | SKF__IN(TARGET_LENGTHS) | SKF__OUT(1)},
    .infer = infer_paths,
    .kernel = paths_kernel,
    .backward = paths_backward,
};

static const skf__op paths_backward_op = {
    .name = "ctc_loss_backward",
    .attrs_size = sizeof(int64_t),
    .amp = SKF__AMP_NONE,
    .infer = infer_paths_backward,
    .kernel = paths_kernel,
};

static bool infer_ctc(skf__call *call)
{
    static const char *const names[] = {"the input", "the targets", "input_lengths", "target_lengths"};
    const ctc_attrs *attrs = call->attrs;
    const char *who = call->op->name;
    const skf_dims *shape = &call->inputs[INPUT]->shape, *targets = &call->inputs[TARGETS]->shape;
    if (shape->rank != 2 && shape->rank != 3)
        return skf__fail(SKF_ESHAPE, who, "input is %s, but must be [T, N, C] or [T, C]", SKF__DIMS_TEXT(shape));
    const int64_t batch = shape->rank == 3 ? shape->dim[1] : 1, classes = shape->dim[shape->rank - 1];
    if (attrs->blank < 0 || attrs->blank >= classes)
        return skf__fail(SKF_EINVAL, who, "blank is %lld, but input %s has %lld classes", (long long)attrs->blank,
                         SKF__DIMS_TEXT(shape), (long long)classes);
    const bool joined = targets->rank == 1 && (shape->rank == 2 || call->inputs[TARGET_LENGTHS]);
    if (!joined && (targets->rank != 2 || targets->dim[0] != batch))
        return skf__fail(SKF_ESHAPE, who, "targets are %s, but must be [%lld, S], or one vector with target_lengths",
                         SKF__DIMS_TEXT(targets), (long long)batch);
    for (int32_t i = TARGETS; i <= TARGET_LENGTHS; i++) {
        const skf__tensor *t = call->inputs[i];
        if (t && !skf__check_integers(t, who, names[i]))
            return false;
        if (t && i != TARGETS && (t->shape.rank > 1 || t->numel != batch))
            return skf__fail(SKF_ESHAPE, who, "%s is %s, but input %s has %lld sequences", names[i],
                             SKF__DIMS_TEXT(&t->shape), SKF__DIMS_TEXT(shape), (long long)batch);
    }
    return skf__check_float(call, INPUT, names[INPUT]) && skf__check_reduction(&attrs->loss, who);
}

/* Targets that lie end to end, as rows [N, S] with any labels for padding. */
static skf_tensor in_rows(skf_tensor joined, skf_tensor lengths)
{
    if (skf_numel(lengths) == 0)
        return skf_reshape(skf_narrow(joined, 0, 0, 0), SKF_DIMS(0, 0));
    const int64_t total = skf_numel(joined);
    const double longest = skf_item(skf_max(lengths)), shortest = skf_item(skf_min(lengths));
    if (!(shortest >= 0 && longest <= (double)total && skf_item(skf_sum(lengths)) == (double)total)) {
        skf__raise(SKF_EINVAL, "ctc_loss", "target_lengths must not be negative, and must add up to the %lld labels",
                   (long long)total);
        return SKF__POISON;
    }
    const skf_tensor starts = skf_unsqueeze(skf_sub(skf_cumsum(lengths, 0), lengths), 1);
    const skf_tensor places = skf_add(starts, skf__positions(SKF_DIMS((int64_t)longest), joined));
    const skf_tensor inside = skf_minimum(skf_flatten(places, 0, 1), skf_scalar(total - 1));
    return skf_reshape(skf_index_select(joined, 0, inside), skf_shape(places));
}

static skf_tensor compose_ctc(const skf_tensor *inputs, const void *op_attrs)
{
    const ctc_attrs *attrs = op_attrs;
    const bool batched = skf_shape(inputs[INPUT]).rank == 3;
    const skf_tensor x = skf__widened(batched ? inputs[INPUT] : skf_unsqueeze(inputs[INPUT], 1));
    const skf_dims batch = SKF_DIMS(skf_size(x, 1));
    skf_tensor targets = inputs[TARGETS], steps = inputs[INPUT_LENGTHS], lengths = inputs[TARGET_LENGTHS];
    steps = skf_is_none(steps) ? skf_full(batch, (double)skf_size(x, 0), .dtype = SKF_I64, .device = skf_device_of(x))
                               : skf_reshape(steps, batch);
    if (skf_is_none(lengths))
        lengths = skf_sum(skf_ne(skf__cast(targets, SKF_I64), skf_scalar(SKF_IGNORE)), .axes = SKF_DIMS(-1));
    lengths = skf_reshape(skf__cast(lengths, SKF_I64), batch);
    if (skf_shape(targets).rank == 1)
        targets = batched ? in_rows(targets, lengths) : skf_unsqueeze(targets, 0);

    skf_tensor outputs[2];
    int64_t blank = attrs->blank;
    skf__dispatch(&paths_op, (const skf_tensor[]){x, targets, steps, lengths}, 4, &blank, outputs, 2);
    skf_tensor losses =
        attrs->zero_infinity ? skf__zero_where(outputs[0], skf__equals(outputs[0], INFINITY)) : outputs[0];
    skf_reduction reduction = attrs->loss.reduction;
    if (reduction == SKF_REDUCE_MEAN)
        losses = skf_div(losses, skf_maximum(lengths, skf_scalar(1)));
    if (!batched || (reduction == SKF_REDUCE_MEAN && batch.dim[0] == 0))
        reduction = SKF_REDUCE_SUM;
    return skf__reduce_losses(losses, reduction, skf_dtype_of(inputs[INPUT]));
}

static const skf__op ctc_op = {
    .name = "ctc_loss",
    .attrs_size = sizeof(ctc_attrs),
    .amp = SKF__AMP_BLOCK,
    .optional = SKF__IN(INPUT_LENGTHS) | SKF__IN(TARGET_LENGTHS),
    .infer = infer_ctc,
    .compose = compose_ctc,
};

skf_tensor skf_ctc_loss_with(skf_tensor log_probabilities, skf_tensor targets, const skf_ctc_options *options)
{
    if (!(options = SKF__READ_OPTIONS(options, ctc_op.name)))
        return SKF__POISON;
    ctc_attrs attrs = {options->blank, {.reduction = options->reduction}, options->zero_infinity};
    return SKF__APPLY(&ctc_op, &attrs, log_probabilities, targets, options->input_lengths, options->target_lengths);
}

const skf__op *const skf__ops_ctc_loss[] = {&ctc_op, &paths_op, &paths_backward_op, NULL};
