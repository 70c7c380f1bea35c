/* Scaled dot-product attention: fused kernels for the first order, and a composite form of the gradient beyond it. */
#include "ops/nn/attention.h"

#include "device/kernels/attention.h"
#include "device/kernels/random.h"
#include "ops/dispatch/table.h"
#include "ops/linalg/product.h"
#include "ops/shape/adjacent.h"

#include <inttypes.h>
#include <math.h>

/* The inputs. The backward op has them all, and the forward op's outputs are its OUT and STATISTICS. */
enum { Q, K, V, MASK, OUT, STATISTICS, GRAD, OPERANDS };

static int64_t from_end(const skf__tensor *t, int32_t back)
{
    return t->shape.dim[t->shape.rank - back];
}

static skf_dims with_matrix(skf_dims shape, int64_t rows, int64_t columns)
{
    shape.dim[shape.rank - 2] = rows;
    shape.dim[shape.rank - 1] = columns;
    return shape;
}

/* [..., heads, length, width] lies in memory as [..., length, heads, width]. */
static bool set_heads_output(skf__call *call, int32_t output, const skf_dims *shape)
{
    skf__order order = skf__row_major();
    if (shape->rank == 4) {
        order.axis[1] = 2;
        order.axis[2] = 1;
    }
    return skf__set_output(call, output, shape, call->inputs[Q]->dtype) && skf__set_order(call, output, order);
}

static bool check_mask(const skf__tensor *mask, const skf_dims *scores, skf_dtype dtype)
{
    const bool adds = skf__is_float(mask->dtype) && (mask->dtype != SKF_F64 || dtype == SKF_F64);
    if (mask->dtype != SKF_BOOL && !adds)
        return skf__fail(SKF_EDTYPE, "attention", "mask is %s, but must be bool, or floating-point like q, which is %s",
                         skf__dtype_name(mask->dtype), skf__dtype_name(dtype));
    skf_dims both = *scores;
    return (skf__broadcast(&both, &mask->shape) && skf__same_dims(&both, scores)) ||
           skf__fail(SKF_ESHAPE, "attention", "mask %s does not broadcast to the scores, %s",
                     SKF__DIMS_TEXT(&mask->shape), SKF__DIMS_TEXT(scores));
}

static bool infer(skf__call *call)
{
    const skf__tensor *q = call->inputs[Q], *k = call->inputs[K], *v = call->inputs[V], *mask = call->inputs[MASK];
    if (!skf__check_float(call, Q, "q") || !skf__check_same_dtype(call, (const char *const[]){"q", "k", "v"}, 3))
        return false;
    const char *problem = NULL;
    skf_dims shape = {{1, 1}, 2};
    for (int32_t i = Q; i <= V && !problem; i++) {
        const skf_dims *own = &call->inputs[i]->shape;
        const skf_dims leading = own->rank < 2 ? *own : with_matrix(*own, 1, 1);
        if (own->rank < 2 || !skf__broadcast(&shape, &leading))
            problem = own->rank < 2 ? "each must be [..., length, width]" : "their leading axes do not broadcast";
    }
    if (!problem && (from_end(q, 1) != from_end(k, 1) || from_end(k, 2) != from_end(v, 2)))
        problem = from_end(q, 1) != from_end(k, 1) ? "q and k must have one width" : "k and v must have one length";
    if (!problem && from_end(q, 1) == 0)
        problem = "the width of q and k cannot be zero";
    if (problem)
        return skf__fail(SKF_ESHAPE, "attention", "q is %s, k is %s and v is %s, but %s", SKF__DIMS_TEXT(&q->shape),
                         SKF__DIMS_TEXT(&k->shape), SKF__DIMS_TEXT(&v->shape), problem);
    const skf_dims scores = with_matrix(shape, from_end(q, 2), from_end(k, 2));
    const skf_dims out = with_matrix(shape, from_end(q, 2), from_end(v, 1));
    if ((mask && !check_mask(mask, &scores, q->dtype)) || !set_heads_output(call, 0, &out))
        return false;
    const skf_dims statistics = SKF_DIMS(SKF__ATTENTION_STATISTICS, skf__product(&out, 0, out.rank - 1));
    return skf__set_output(call, 1, &statistics, skf__compute_dtype(q->dtype)) &&
           skf__set_order(call, 1, skf__row_major());
}

/* The strides of t, broadcast to `shape`, along [batch, heads, rows, columns]. False if its batch axes do not merge. */
static bool four_strides(const skf__tensor *t, const skf_dims *shape, int64_t strides[4])
{
    int64_t merged = 1;
    memset(strides, 0, 4 * sizeof *strides);
    for (int32_t back = 1; back <= shape->rank; back++) {
        const int64_t length = shape->dim[shape->rank - back];
        const int64_t stride = back > t->shape.rank || from_end(t, back) == 1 ? 0 : t->strides[t->shape.rank - back];
        if (back < 4 || merged == 1)
            strides[back < 4 ? 4 - back : 0] = stride;
        else if (length != 1 && stride != strides[0] * merged)
            return false;
        merged *= back < 4 ? 1 : length;
    }
    return true;
}

/* The copies that a kernel reads in place of inputs whose strides it cannot take. */
typedef struct {
    skf__tensor *of[OPERANDS];
} copies;

static void release_copies(copies *c)
{
    for (int32_t i = 0; i < OPERANDS; i++)
        skf__release(c->of[i]);
}

/* The address of t or of a copy in `*copy`, with the leading axes of `out`; NULL after an error. */
static void *readable(const skf__tensor *t, const skf_dims *shape, bool dense_rows, int64_t strides[4],
                      skf__tensor **copy)
{
    if (four_strides(t, shape, strides) && (!dense_rows || strides[3] == 1 || from_end(t, 1) == 1))
        return skf__access(t);
    *copy = skf__empty(shape, t->dtype, t->device, skf__row_major());
    return *copy && skf__copy(*copy, t) && four_strides(*copy, shape, strides) ? skf__access(*copy) : NULL;
}

static bool describe_heads(const skf__tensor *t, const skf__tensor *out, skf__heads *heads, skf__tensor **copy)
{
    const skf_dims shape = with_matrix(out->shape, from_end(t, 2), from_end(t, 1));
    int64_t strides[4];
    void *data = readable(t, &shape, true, strides, copy);
    *heads = (skf__heads){data, strides[0], strides[1], from_end(t, 2) == 1 ? from_end(t, 1) : strides[2]};
    return data != NULL;
}

static bool describe(const skf__call *call, const skf__tensor *out, const skf__tensor *statistics,
                     skf__attention_args *args, copies *c)
{
    const skf__attention_attrs *attrs = call->attrs;
    const skf__tensor *q = call->inputs[Q], *k = call->inputs[K], *mask = call->inputs[MASK];
    *args = (skf__attention_args){.dtype = q->dtype,
                                  .flags = call->flags,
                                  .batch = skf__product(&out->shape, 0, out->shape.rank - 3),
                                  .heads = out->shape.rank > 2 ? from_end(out, 3) : 1,
                                  .queries = from_end(q, 2),
                                  .keys = from_end(k, 2),
                                  .width = from_end(q, 1),
                                  .value_width = from_end(out, 1),
                                  .scale = attrs->scale,
                                  .causal = attrs->causal,
                                  .dropout = attrs->dropout,
                                  .draw = attrs->draw,
                                  .statistics = skf__access(statistics)};
    if (mask) {
        const skf_dims scores = with_matrix(out->shape, args->queries, args->keys);
        args->mask = readable(mask, &scores, false, args->mask_strides, &c->of[MASK]);
        args->mask_dtype = mask->dtype;
    }
    return (!mask || args->mask) && describe_heads(q, out, &args->q, &c->of[Q]) &&
           describe_heads(k, out, &args->k, &c->of[K]) && describe_heads(call->inputs[V], out, &args->v, &c->of[V]) &&
           describe_heads(out, out, &args->out, &c->of[OUT]);
}

static bool kernel(skf__call *call)
{
    const skf__tensor *out = call->outputs[0], *statistics = call->outputs[1];
    if (call->inputs[V]->numel == 0)
        return skf__fill(out, 0) && skf__fill(statistics, 0);
    __attribute__((cleanup(release_copies))) copies c = {0};
    skf__attention_args args;
    return describe(call, out, statistics, &args, &c) && SKF__RUN(call->device, attention, &args);
}

static bool infer_backward(skf__call *call)
{
    for (int32_t i = Q; i <= V; i++) {
        const skf__tensor *t = call->inputs[i];
        const skf_dims shape = with_matrix(call->inputs[OUT]->shape, from_end(t, 2), from_end(t, 1));
        set_heads_output(call, i, &shape);
    }
    return true;
}

/* Whether the kernel could write gradients that have the strides of q, k and v. */
static bool have_dense_rows(const skf__call *call)
{
    int64_t strides[4];
    for (int32_t i = Q; i <= V; i++)
        if (!four_strides(call->inputs[i], &call->inputs[i]->shape, strides) || strides[3] != 1)
            return false;
    return true;
}

static bool backward_kernel(skf__call *call)
{
    skf__tensor *const *grads = call->outputs;
    const skf__tensor *out = call->inputs[OUT];
    if (out->numel == 0 || call->inputs[V]->numel == 0)
        return skf__fill(grads[Q], 0) && skf__fill(grads[K], 0) && skf__fill(grads[V], 0);
    /* Where q, k and v are parts of one projection, their gradients are then its gradient, with no copy. */
    if (have_dense_rows(call) && !skf__lay_out_like_views(call->inputs, call->outputs, V + 1))
        return false;
    __attribute__((cleanup(release_copies))) copies c = {0};
    skf__attention_backward_args args;
    /* Outputs always have strides that the kernel takes, so they are never copied. */
    return describe(call, out, call->inputs[STATISTICS], &args.forward, &c) &&
           describe_heads(call->inputs[GRAD], out, &args.grad_out, &c.of[GRAD]) &&
           describe_heads(grads[Q], out, &args.grad_q, &c.of[STATISTICS]) &&
           describe_heads(grads[K], out, &args.grad_k, &c.of[STATISTICS]) &&
           describe_heads(grads[V], out, &args.grad_v, &c.of[STATISTICS]) &&
           SKF__RUN(call->device, attention_backward, &args);
}

static const skf__op backward_op = {
    .name = "attention_backward",
    .attrs_size = sizeof(skf__attention_attrs),
    .amp = SKF__AMP_NONE,
    .optional = SKF__IN(MASK),
    .infer = infer_backward,
    .kernel = backward_kernel,
};

static bool factors_infer(skf__call *call)
{
    return skf__set_output(call, 0, &call->inputs[0]->shape, call->inputs[0]->dtype) &&
           skf__set_order(call, 0, skf__row_major());
}

static bool factors_kernel(skf__call *call)
{
    const skf__attention_attrs *attrs = call->attrs;
    const skf__tensor *factors = call->outputs[0];
    SKF__OWNED skf__tensor *ones = skf__empty(&factors->shape, factors->dtype, call->device, skf__row_major());
    if (!ones || !skf__fill(ones, 1))
        return false;
    const skf__dropout_args args = {.draw = attrs->draw,
                                    .threshold = skf__drop_threshold(attrs->dropout),
                                    .scale = skf__attention_dropout_scale(attrs->dropout),
                                    .dtype = factors->dtype,
                                    .x = skf__access(ones),
                                    .y = skf__access(factors),
                                    .count = factors->numel,
                                    .positions = factors->numel,
                                    .rank = 1,
                                    .shape = {factors->numel},
                                    .steps = {1}};
    return SKF__RUN(call->device, dropout, &args);
}

/* The factors that dropout gave the weights, which come in only for their shape. They are a constant. */
static const skf__op factors_op = {.name = "attention_dropout",
                                   .attrs_size = sizeof(skf__attention_attrs),
                                   .amp = SKF__AMP_NONE,
                                   .infer = factors_infer,
                                   .kernel = factors_kernel};

/* One of the saved statistics, as [..., queries, 1]. */
static skf_tensor statistic(const skf__backward *pass, skf__attention_statistic which)
{
    skf_dims shape = skf_shape(skf__saved_output(pass, 0));
    if (shape.rank < 2)
        return SKF__POISON;
    shape.dim[shape.rank - 1] = 1;
    return skf_reshape(skf_select(skf__saved_output(pass, 1), 0, which), shape);
}

/* The softmax of the masked scores, with zeros for a query that sees no key. */
static skf_tensor weights_of(const skf__backward *pass, skf_tensor q, skf_tensor k)
{
    const skf__attention_attrs *attrs = skf__attrs(pass);
    const skf_tensor mask = skf__saved(pass, MASK), blind = skf_isinf(statistic(pass, SKF__LOG_SUM_EXP));
    skf_tensor scores = skf_mul(skf_matmul(q, skf_transpose(k, -1, -2)), skf_scalar(attrs->scale));
    if (!skf_is_none(mask))
        scores = skf_dtype_of(mask) == SKF_BOOL ? skf_where(mask, scores, skf_scalar(-INFINITY))
                                                : skf_add(scores, skf_sub(mask, statistic(pass, SKF__MASK_LEVEL)));
    if (attrs->causal) {
        const skf_dims square = SKF_DIMS(skf_size(q, -2), skf_size(k, -2));
        const skf_tensor all = skf_ones(square, .dtype = SKF_BOOL, .device = skf_device_of(q));
        scores = skf_where(skf_tril(all, 0), scores, skf_scalar(-INFINITY));
    }
    return skf_where(blind, skf_scalar(0), skf_softmax(skf_where(blind, skf_scalar(0), scores), -1));
}

static void composite_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf__attention_attrs *attrs = skf__attrs(pass);
    const skf_dtype dtype = skf__compute_dtype(pass->node->ports[0].dtype);
    const skf_tensor q = skf__cast(skf__saved(pass, Q), dtype), k = skf__cast(skf__saved(pass, K), dtype);
    const skf_tensor v = skf__cast(skf__saved(pass, V), dtype), weights = weights_of(pass, q, k);
    grad = skf__cast(grad, dtype);
    skf_tensor kept = weights;
    if (attrs->dropout > 0)
        kept = skf_mul(weights, SKF__APPLY(&factors_op, (skf__attention_attrs[]){*attrs}, weights));
    if (skf__wants(pass, V))
        input_grads[V] = skf_matmul(skf_transpose(kept, -1, -2), grad);
    const skf_tensor pull = skf_mul(kept, skf_matmul(grad, skf_transpose(v, -1, -2)));
    const skf_tensor slopes = skf_sub(pull, skf_mul(weights, skf_sum(pull, .axes = SKF_DIMS(-1), .keepdim = true)));
    if (skf__wants(pass, MASK))
        input_grads[MASK] = slopes;
    if (skf__wants(pass, Q))
        input_grads[Q] = skf_mul(skf_matmul(slopes, k), skf_scalar(attrs->scale));
    if (skf__wants(pass, K))
        input_grads[K] = skf_mul(skf_matmul(skf_transpose(slopes, -1, -2), q), skf_scalar(attrs->scale));
}

static void backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    if (pass->create_graph || skf__wants(pass, MASK)) {
        composite_backward(pass, grad, input_grads);
        return;
    }
    skf__attention_attrs attrs = *(const skf__attention_attrs *)skf__attrs(pass);
    const skf_tensor inputs[OPERANDS] = {skf__saved(pass, Q),
                                         skf__saved(pass, K),
                                         skf__saved(pass, V),
                                         skf__saved(pass, MASK),
                                         skf__saved_output(pass, 0),
                                         skf__saved_output(pass, 1),
                                         grad};
    skf_tensor grads[V + 1];
    skf__dispatch(&backward_op, inputs, OPERANDS, &attrs, grads, V + 1);
    for (int32_t i = Q; i <= V; i++)
        if (skf__wants(pass, i))
            input_grads[i] = grads[i];
}

#define EVERYTHING (SKF__IN(Q) | SKF__IN(K) | SKF__IN(V) | SKF__IN(MASK) | SKF__OUT(0) | SKF__OUT(1))

static const skf__op attention_op = {
    .name = "attention",
    .attrs_size = sizeof(skf__attention_attrs),
    .amp = SKF__AMP_ALLOW,
    .optional = SKF__IN(MASK),
    .uncast = SKF__IN(MASK), /* 16 bits would turn -1e9, or f32's lowest number, into -infinity */
    .auxiliary = SKF__OUT(1),
    .needs = {EVERYTHING, EVERYTHING, EVERYTHING, EVERYTHING},
    .infer = infer,
    .kernel = kernel,
    .backward = backward,
};

skf_tensor skf_attention_with(skf_tensor q, skf_tensor k, skf_tensor v, const skf_attention_options *options)
{
    SKF__BLAME("attention");
    options = SKF__READ_OPTIONS(options, "attention");
    const skf__tensor *queries = options ? skf__resolve(q, "attention") : NULL;
    if (!queries)
        return SKF__POISON;
    if (!(options->dropout >= 0 && options->dropout <= 1) || !isfinite(options->scale)) {
        skf__raise(SKF_EINVAL, "attention", "dropout is %g and scale is %g, but they must be in 0..1 and finite",
                   options->dropout, options->scale);
        return SKF__POISON;
    }
    const double width = queries->shape.rank > 0 ? (double)from_end(queries, 1) : 1;
    skf__attention_attrs attrs = {.scale = skf__or_default(options->scale, 1 / sqrt(width)),
                                  .dropout = skf__or_default(options->dropout, 0),
                                  .causal = options->causal};
    if (attrs.dropout > 0)
        attrs.draw = skf__next_draw();
    const skf_scope scope = skf_scope_begin();
    skf_tensor outputs[2];
    skf__dispatch(&attention_op, (const skf_tensor[]){q, k, v, options->mask}, MASK + 1, &attrs, outputs, 2);
    return skf__scope_return(scope, outputs[0]);
}

const skf__op *const skf__ops_attention[] = {&attention_op, &backward_op, NULL};
