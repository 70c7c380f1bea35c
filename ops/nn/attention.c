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

int64_t skf__head_group(const skf_dims *q, const skf_dims *k, const skf_dims *v)
{
    if (q->rank < 4 || k->rank < 4 || v->rank < 4)
        return 1;
    const int64_t heads = q->dim[q->rank - 3], key_heads = k->dim[k->rank - 3];
    const bool divides = key_heads > 1 && heads > key_heads && heads % key_heads == 0;
    return divides && v->dim[v->rank - 3] == key_heads ? heads / key_heads : 1;
}

static int64_t group_of(const skf__tensor *const *inputs)
{
    return skf__head_group(&inputs[Q]->shape, &inputs[K]->shape, &inputs[V]->shape);
}

static bool find_output_shape(const skf__tensor *const *inputs, skf_dims *out)
{
    const skf__tensor *q = inputs[Q], *k = inputs[K], *v = inputs[V];
    const int64_t group = group_of(inputs);
    const char *problem = NULL;
    skf_dims shape = {{1, 1}, 2};
    for (int32_t i = Q; i <= V && !problem; i++) {
        const skf_dims *own = &inputs[i]->shape;
        skf_dims leading = own->rank < 2 ? *own : with_matrix(*own, 1, 1);
        if (i != Q && group > 1)
            leading.dim[leading.rank - 3] = 1;
        if (own->rank < 2 || !skf__broadcast(&shape, &leading))
            problem = own->rank < 2 ? "each must be [..., length, width]"
                      : own->rank < 4
                          ? "their leading axes do not broadcast"
                          : "their leading axes do not broadcast, and the heads of k and v do not divide q's";
    }
    if (!problem && (from_end(q, 1) != from_end(k, 1) || from_end(k, 2) != from_end(v, 2)))
        problem = from_end(q, 1) != from_end(k, 1) ? "q and k must have one width" : "k and v must have one length";
    if (!problem && from_end(q, 1) == 0)
        problem = "the width of q and k cannot be zero";
    if (problem)
        return skf__fail(SKF_ESHAPE, "attention", "q is %s, k is %s and v is %s, but %s", SKF__DIMS_TEXT(&q->shape),
                         SKF__DIMS_TEXT(&k->shape), SKF__DIMS_TEXT(&v->shape), problem);
    const skf_dims scores = with_matrix(shape, from_end(q, 2), from_end(k, 2));
    *out = with_matrix(shape, from_end(q, 2), from_end(v, 1));
    return !inputs[MASK] || check_mask(inputs[MASK], &scores, q->dtype);
}

bool skf__check_attention(const skf__tensor *const inputs[4])
{
    return find_output_shape(inputs, &(skf_dims){0});
}

static bool infer(skf__call *call)
{
    const skf__tensor *q = call->inputs[Q];
    skf_dims out;
    if (!skf__check_float(call, Q, "q") || !skf__check_same_dtype(call, (const char *const[]){"q", "k", "v"}, 3) ||
        !find_output_shape((const skf__tensor *const *)call->inputs, &out) || !set_heads_output(call, 0, &out))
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
    skf_dims shape = with_matrix(out->shape, from_end(t, 2), from_end(t, 1));
    if (t->shape.rank > 2 && from_end(t, 3) > 1) /* fewer, if they are grouped */
        shape.dim[shape.rank - 3] = from_end(t, 3);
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
                                  .statistics = skf__access(statistics),
                                  .forward_only = !call->recorded,
                                  .group = group_of((const skf__tensor *const *)call->inputs),
                                  .offset = attrs->offset,
                                  .window = attrs->window};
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

skf_tensor skf__causal_mask(skf_tensor q, skf_tensor k, const skf__attention_attrs *attrs)
{
    const skf_dims square = SKF_DIMS(skf_size(q, -2), skf_size(k, -2));
    const skf_tensor earlier = skf_tril(skf_ones(square, .dtype = SKF_BOOL, .device = skf_device_of(q)), attrs->offset);
    return attrs->window > 0 ? skf_triu(earlier, attrs->offset + 1 - attrs->window) : earlier;
}

skf_tensor skf__split_heads(skf_tensor t, int64_t group)
{
    skf_dims shape = skf_shape(skf_unsqueeze(t, -3));
    if (shape.rank < 4)
        return SKF__POISON;
    shape.dim[shape.rank - 4] /= group;
    shape.dim[shape.rank - 3] = group;
    return skf_reshape(t, shape);
}

static int64_t saved_group(const skf__backward *pass)
{
    const skf_dims q = skf_shape(skf__saved(pass, Q)), k = skf_shape(skf__saved(pass, K));
    const skf_dims v = skf_shape(skf__saved(pass, V));
    return skf__head_group(&q, &k, &v);
}

/* The saved keys or values, with a head for each of q's. */
static skf_tensor saved_for_each_head(const skf__backward *pass, int32_t input, skf_dtype dtype)
{
    const skf_tensor t = skf__cast(skf__saved(pass, input), dtype);
    if (saved_group(pass) == 1)
        return t;
    const skf_tensor apart = skf_unsqueeze(t, -3);
    skf_dims shape = skf_shape(apart);
    if (shape.rank < 4)
        return SKF__POISON;
    shape.dim[shape.rank - 3] = saved_group(pass);
    return skf_flatten(skf_expand(apart, shape), -4, -3);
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
    if (attrs->causal)
        scores = skf_where(skf__causal_mask(q, k, attrs), scores, skf_scalar(-INFINITY));
    return skf_where(blind, skf_scalar(0), skf_softmax(skf_where(blind, skf_scalar(0), scores), -1));
}

static void composite_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf__attention_attrs *attrs = skf__attrs(pass);
    const skf_dtype dtype = skf__compute_dtype(pass->node->ports[0].dtype);
    const skf_tensor q = skf__cast(skf__saved(pass, Q), dtype), k = saved_for_each_head(pass, K, dtype);
    const skf_tensor v = saved_for_each_head(pass, V, dtype), weights = weights_of(pass, q, k);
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

static void fused_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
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

static void backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    (pass->create_graph || skf__wants(pass, MASK) ? composite_backward : fused_backward)(pass, grad, input_grads);
    const int64_t group = saved_group(pass);
    for (int32_t i = K; i <= V && group > 1; i++)
        if (skf__wants(pass, i))
            input_grads[i] = skf_sum(skf__split_heads(input_grads[i], group), .axes = SKF_DIMS(-3));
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

skf_tensor skf__attend(skf_tensor q, skf_tensor k, skf_tensor v, skf_tensor mask, skf__attention_attrs attrs)
{
    skf_tensor outputs[2];
    skf__dispatch(&attention_op, (const skf_tensor[]){q, k, v, mask}, MASK + 1, &attrs, outputs, 2);
    return outputs[0];
}

const skf__op *const skf__ops_attention[] = {&attention_op, &backward_op, &skf__rotary_op, NULL};
