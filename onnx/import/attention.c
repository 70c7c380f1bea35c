/* ONNX's Attention and RotaryEmbedding, and attention that a graph spells out as products and a softmax. */
#include "core/thread.h"
#include "onnx/import/graph.h"
#include "ops/elementwise/elementwise.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

enum { Q, K, V, MASK, PAST_KEY, PAST_VALUE, LENGTHS };
enum { SCORES_OUTPUT = 3 };
enum { SCALED, CAPPED, MASKED, WEIGHTS }; /* the stages at which that output can be taken */

static skf_tensor row_peaks(skf_tensor x)
{
    return skf_amax(skf_detach(x), .axes = SKF_DIMS(-1), .keepdim = true);
}

/* In ONNX, a row of a mask that holds nothing but numbers such as -1e9 rounds its scores away, and so weighs its keys
 * equally. skf_attention() would keep the scores, so such a row's query becomes zero. */
static skf_tensor without_drowned_rows(skf_tensor q, skf_tensor mask)
{
    if (skf_is_none(mask) || !skf__is_float(skf_dtype_of(mask)) || skf_shape(mask).rank == 0 || skf_numel(mask) <= 0)
        return q;
    const skf_dtype dtype = skf_dtype_of(mask);
    const double epsilon = dtype == SKF_F64   ? DBL_EPSILON
                           : dtype == SKF_F32 ? FLT_EPSILON
                           : dtype == SKF_F16 ? 0x1p-10
                                              : 0x1p-7;
    return skf_where(skf_lt(row_peaks(mask), skf_scalar(-32 / epsilon)), skf_scalar(0), q);
}

/* Whether `part` broadcasts to `whole` without adding to it. */
static bool fits_in(skf_dims part, const skf_dims *whole)
{
    return skf__broadcast(&part, whole) && skf__same_dims(&part, whole);
}

/* Of a node whose other operand is the one before it in the idiom. */
static skf_tensor outer_operand(const skf__onnx_node *node, size_t first)
{
    return skf_is_none(INPUT(first)) ? INPUT(first + 1) : INPUT(first);
}

/* The scores so far are q k^T + mask. */
typedef struct {
    skf_tensor q, mask;
    skf_dims shape;
    double dropout;
} spelled_scores;

/* False if the node does something that attention cannot. */
static bool take_in(spelled_scores *s, const skf__onnx_node *node)
{
    const int32_t rank = s->shape.rank;
    if (skf__onnx_is(node, "Softmax")) {
        const int64_t axis = skf__onnx_int(node, "axis", node->opset < 13 ? 1 : -1);
        return axis == -1 || axis == rank - 1;
    }
    if (skf__onnx_is(node, "Dropout")) {
        s->dropout = node->training && skf__onnx_number(node, 2, 0) != 0 ? skf__onnx_number(node, 1, 0.5) : 0;
        return true;
    }
    if (skf__onnx_is(node, "Where") && !skf_is_none(X)) {
        const skf_tensor fill = outer_operand(node, 1), mask = skf_is_none(s->mask) ? skf_scalar(0) : s->mask;
        if (!fits_in(skf_shape(X), &s->shape) || !fits_in(skf_shape(fill), &s->shape))
            return false;
        const char *device = skf_device_of(s->q);
        const skf_tensor condition = skf_to(X, .device = device), hidden = skf_to(fill, .device = device);
        s->mask = skf_is_none(INPUT(1)) ? skf_where(condition, mask, hidden) : skf_where(condition, hidden, mask);
        return true;
    }
    if (!skf__onnx_is(node, "Add") && !skf__onnx_is(node, "Mul") && !skf__onnx_is(node, "Div"))
        return true;
    const skf_tensor operand = outer_operand(node, 0);
    const skf_dtype dtype = skf_dtype_of(operand);
    const bool adds = skf__onnx_is(node, "Add");
    skf_dims reach = s->shape;
    reach.dim[rank - 1] = adds ? reach.dim[rank - 1] : 1;
    if (!fits_in(skf_shape(operand), &reach) || !skf__is_float(dtype) ||
        (dtype == SKF_F64 && skf_dtype_of(s->q) != dtype))
        return false;
    const skf_tensor beside = skf_to(operand, .device = skf_device_of(s->q));
    if (adds)
        s->mask = skf_is_none(s->mask) ? beside : skf_add(s->mask, beside);
    else if (skf_is_none(s->mask))
        s->q = skf_to(node->op->binary(s->q, beside), .dtype = skf_dtype_of(s->q));
    return adds || skf_is_none(s->mask);
}

static bool share_float_dtype(skf_tensor a, skf_tensor b)
{
    return skf__is_float(skf_dtype_of(a)) && skf__is_float(skf_dtype_of(b)) &&
           (skf_dtype_of(a) == skf_dtype_of(b) || skf__mode(SKF__MODE_AUTOCAST));
}

skf_tensor skf__onnx_spelled_attention(const skf__onnx_node *nodes, size_t count)
{
    const skf_tensor q = nodes[0].inputs[0], keys = nodes[0].inputs[1], v = nodes[count - 1].inputs[1];
    const skf_dims a = skf_shape(q), b = skf_shape(keys), c = skf_shape(v);
    const int32_t rank = a.rank;
    /* An export writes the nodes as the file has them. */
    if (skf__mode(SKF__MODE_TRACE) || rank < 2 || b.rank != rank || c.rank != rank || skf_numel(q) <= 0 ||
        skf_numel(v) <= 0 || !share_float_dtype(q, keys) || !share_float_dtype(q, v))
        return SKF_NONE;
    spelled_scores s = {.q = q, .shape = a};
    s.shape.dim[rank - 1] = b.dim[rank - 1];
    bool fits = a.dim[rank - 1] == b.dim[rank - 2] && b.dim[rank - 1] == c.dim[rank - 2];
    for (int32_t axis = 0; axis < rank - 2; axis++)
        fits &= (b.dim[axis] == a.dim[axis] || b.dim[axis] == 1) && (c.dim[axis] == a.dim[axis] || c.dim[axis] == 1);
    for (size_t i = 1; i + 1 < count; i++)
        fits = fits && take_in(&s, &nodes[i]);
    if (!fits || skf_device_of(q) != skf_device_of(v))
        return SKF_NONE;
    return skf_attention(without_drowned_rows(s.q, s.mask), skf_transpose(keys, -2, -1), v, .mask = s.mask, .scale = 1,
                         .dropout = s.dropout);
}

/* [batch, heads, length, width], from that or from [batch, length, heads * width]. */
static skf_tensor with_heads(const skf__onnx_node *node, size_t input, const char *attribute)
{
    const skf_dims shape = skf_shape(INPUT(input));
    const int64_t heads = skf__onnx_int(node, attribute, 0);
    if (shape.rank == 4)
        return INPUT(input);
    if (shape.rank != 3 || heads < 1 || shape.dim[2] % heads != 0)
        return skf__onnx_refuse(node, SKF_ESHAPE, "input %s needs four axes, or three and a %s that divides the last",
                                SKF__DIMS_TEXT(&shape), attribute);
    return skf_transpose(skf_reshape(INPUT(input), SKF_DIMS(shape.dim[0], shape.dim[1], heads, shape.dim[2] / heads)),
                         1, 2);
}

/* The reverse of that, if the node's first input has three axes. */
static skf_tensor in_rank_of_input(const skf__onnx_node *node, skf_tensor y)
{
    return skf_shape(X).rank == 3 ? skf_flatten(skf_transpose(y, 1, 2), 2, 3) : y;
}

/* The two masks, of which the first may be absent or added, as one. */
static skf_tensor restricted(skf_tensor mask, skf_tensor visible)
{
    if (skf_is_none(mask))
        return visible;
    return skf_dtype_of(mask) == SKF_BOOL ? skf_logical_and(mask, visible)
                                          : skf_where(visible, mask, skf_scalar(-INFINITY));
}

/* The node's mask, which hides the keys that it is too short for. */
static skf_tensor given_mask(const skf__onnx_node *node, int64_t keys)
{
    skf_tensor mask = INPUT(MASK);
    if (skf_is_none(mask))
        return mask;
    const bool is_boolean = skf_dtype_of(mask) == SKF_BOOL;
    if (!is_boolean && !skf__is_float(skf_dtype_of(mask)))
        mask = skf_to(mask, .dtype = skf_dtype_of(X));
    const int64_t lacking = skf_shape(mask).rank > 0 ? keys - skf_size(mask, -1) : 0;
    return lacking > 0 ? skf_pad(mask, SKF_DIMS(0), SKF_DIMS(lacking), .value = is_boolean ? 0 : -INFINITY) : mask;
}

/* Which keys a query sees by position: those from `left` before its own to `right` after, where -1 is no bound. */
typedef struct {
    int64_t queries, keys, earlier, left, right;
} window;

static skf_tensor with_window(const skf__onnx_node *node, skf_tensor mask, const window *w)
{
    const skf_tensor keys = skf__onnx_count(w->keys, SKF_I64, X);
    skf_tensor offset = skf_scalar(w->earlier);
    if (!skf_is_none(INPUT(LENGTHS))) {
        const skf_tensor lengths = skf__onnx_along(INPUT(LENGTHS), 0, 4);
        offset = skf_sub(lengths, skf_scalar(w->queries));
        mask = restricted(mask, skf_lt(keys, lengths));
    }
    if (w->left < 0 && w->right < 0)
        return mask;
    const skf_tensor ahead = skf_sub(keys, skf_add(skf_unsqueeze(skf__onnx_count(w->queries, SKF_I64, X), 1), offset));
    mask = w->left >= 0 ? restricted(mask, skf_ge(ahead, skf_scalar(-w->left))) : mask;
    return w->right >= 0 ? restricted(mask, skf_le(ahead, skf_scalar(w->right))) : mask;
}

/* k or v, with each head repeated for the queries that share it. */
static skf_tensor for_each_head(skf_tensor t, int64_t heads)
{
    const skf_dims s = skf_shape(t);
    if (s.dim[1] <= 0 || s.dim[1] == heads)
        return t;
    return skf_flatten(
        skf_expand(skf_unsqueeze(t, 2), SKF_DIMS(s.dim[0], s.dim[1], heads / s.dim[1], s.dim[2], s.dim[3])), 1, 2);
}

/* For a soft cap, and for the scores as an output, which the fused op never holds. */
static skf_tensor attend_in_stages(const skf__onnx_node *node, const skf_tensor qkv[3], skf_tensor mask, double scale)
{
    const skf_dtype dtype = skf_dtype_of(qkv[Q]), wide = skf__compute_dtype(dtype);
    const int64_t heads = skf_size(qkv[Q], 1), shown = skf__onnx_int(node, "qk_matmul_output_mode", SCALED);
    const double cap = skf__onnx_float(node, "softcap", 0);
    if (shown < SCALED || shown > WEIGHTS)
        return skf__onnx_refuse(node, SKF_EINVAL, "qk_matmul_output_mode is %" PRId64 ", but must be 0 to 3", shown);
    const skf_tensor keys = skf_transpose(for_each_head(skf_to(qkv[K], .dtype = wide), heads), 2, 3);
    skf_tensor stages[WEIGHTS + 1];
    stages[SCALED] = skf__times(skf_matmul(skf_to(qkv[Q], .dtype = wide), keys), scale);
    stages[CAPPED] = cap > 0 ? skf__times(skf_tanh(skf__times(stages[SCALED], 1 / cap)), cap) : stages[SCALED];
    stages[MASKED] = skf_is_none(mask)                ? stages[CAPPED]
                     : skf_dtype_of(mask) == SKF_BOOL ? skf_where(mask, stages[CAPPED], skf_scalar(-INFINITY))
                                                      : skf_add(stages[CAPPED], mask);
    const skf_tensor blind = skf_eq(row_peaks(stages[MASKED]), skf_scalar(-INFINITY));
    stages[WEIGHTS] = skf_masked_fill(skf_softmax(skf_masked_fill(stages[MASKED], blind, 0), -1), blind, 0);
    if (skf__onnx_wants(node, SCORES_OUTPUT))
        node->outputs[SCORES_OUTPUT] = skf_to(stages[shown], .dtype = dtype);
    return skf_to(skf_matmul(stages[WEIGHTS], for_each_head(skf_to(qkv[V], .dtype = wide), heads)), .dtype = dtype);
}

static bool check_attention(const skf__onnx_node *node, const skf_tensor qkv[3], const window *w)
{
    const skf_dims q = skf_shape(qkv[Q]), k = skf_shape(qkv[K]), v = skf_shape(qkv[V]);
    if (k.dim[1] < 1 || k.dim[1] != v.dim[1] || q.dim[1] % k.dim[1] != 0)
        skf__onnx_refuse(node, SKF_ESHAPE, "the heads of K %s and V %s do not divide those of Q %s", SKF__DIMS_TEXT(&k),
                         SKF__DIMS_TEXT(&v), SKF__DIMS_TEXT(&q));
    if (w->left < -1 || w->right < -1)
        skf__onnx_refuse(node, SKF_EINVAL, "a window's size must be -1 or more");
    if (skf_is_none(INPUT(PAST_KEY)) != skf_is_none(INPUT(PAST_VALUE)) ||
        (!skf_is_none(INPUT(PAST_KEY)) && !skf_is_none(INPUT(LENGTHS))))
        skf__onnx_refuse(node, SKF_EINVAL, "past_key needs past_value, and neither goes with nonpad_kv_seqlen");
    return skf_error() == SKF_OK;
}

static skf_tensor attention(const skf__onnx_node *node)
{
    skf_tensor qkv[] = {with_heads(node, Q, "q_num_heads"), with_heads(node, K, "kv_num_heads"),
                        with_heads(node, V, "kv_num_heads")};
    for (size_t i = K; i <= V; i++) {
        const skf_tensor past = INPUT(PAST_KEY + i - K);
        qkv[i] = skf_is_none(past) ? qkv[i] : skf_cat((const skf_tensor[]){past, qkv[i]}, 2, 2);
        if (skf__onnx_wants(node, i))
            node->outputs[i] = qkv[i];
    }
    window w = {skf_size(qkv[Q], 2), skf_size(qkv[K], 2),
                skf_is_none(INPUT(PAST_KEY)) ? 0 : skf_size(INPUT(PAST_KEY), 2),
                skf__onnx_int(node, "left_window_size", -1), skf__onnx_int(node, "right_window_size", -1)};
    if (!check_attention(node, qkv, &w))
        return SKF__POISON;
    w.right = skf__onnx_int(node, "is_causal", 0) ? 0 : w.right;
    const double scale = skf__onnx_float(node, "scale", 1 / sqrt((double)skf_size(qkv[Q], 3)));
    skf_tensor mask = given_mask(node, w.keys);
    if (skf__onnx_wants(node, SCORES_OUTPUT) || skf__onnx_float(node, "softcap", 0) > 0)
        return in_rank_of_input(node, attend_in_stages(node, qkv, with_window(node, mask, &w), scale));
    /* An added mask takes the window in, so that its rows show what each query sees. */
    const bool causal = w.right == 0 && w.left < INT32_MAX && skf_is_none(INPUT(LENGTHS)) &&
                        (skf_is_none(mask) || skf_dtype_of(mask) == SKF_BOOL);
    mask = causal ? mask : with_window(node, mask, &w);
    const skf_tensor y = skf_attention(
        without_drowned_rows(qkv[Q], mask), qkv[K],
        skf__mode(SKF__MODE_AUTOCAST) ? qkv[V] : skf_to(qkv[V], .dtype = skf_dtype_of(qkv[Q])), .mask = mask,
        .scale = scale, .causal = causal, .offset = causal ? w.earlier : 0, .window = causal ? w.left + 1 : 0);
    return in_rank_of_input(node, y);
}

/* The first `count` elements of the last axis, read as a matrix of this many rows, in the order of its columns. */
static skf_tensor shuffled(skf_tensor x, int64_t count, int64_t rows)
{
    const skf_dims s = skf_shape(x);
    const skf_tensor matrix =
        skf_reshape(skf_narrow(x, 3, 0, count), SKF_DIMS(s.dim[0], s.dim[1], s.dim[2], rows, count / rows));
    const skf_tensor parts[] = {skf_flatten(skf_transpose(matrix, 3, 4), 3, 4), skf_slice(x, 3, count, INT64_MAX, 1)};
    return count < s.dim[3] ? skf_cat(parts, 2, 3) : parts[0];
}

static skf_tensor rotary_embedding(const skf__onnx_node *node)
{
    const skf_tensor x = with_heads(node, 0, "num_heads"), positions = INPUT(3);
    const int64_t asked = skf__onnx_int(node, "rotary_embedding_dim", 0), width = asked ? asked : skf_size(x, 3);
    skf_tensor tables[2];
    for (size_t i = 0; i < 2; i++)
        tables[i] = skf_unsqueeze(skf_is_none(positions) ? INPUT(1 + i) : skf_embedding(positions, INPUT(1 + i)), -3);
    const int64_t pairs = skf_size(tables[0], -1);
    if (pairs < 1 || width != 2 * pairs)
        return skf__onnx_refuse(node, SKF_ESHAPE, "%" PRId64 " angles cannot turn %" PRId64 " elements", pairs, width);
    if (!skf__onnx_int(node, "interleaved", 0))
        return in_rank_of_input(node, skf_rotary(x, tables[0], tables[1]));
    return in_rank_of_input(node, shuffled(skf_rotary(shuffled(x, width, pairs), tables[0], tables[1]), width, 2));
}

const skf__onnx_operator skf__onnx_attentions[] = {
    {"Attention", .run = attention},
    {"RotaryEmbedding", rotary_embedding, .statistics = 6},
    {.name = NULL},
};
