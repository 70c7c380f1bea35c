/* Random graphs of views, shared operands, writes in place and checkpointed parts, against finite differences. */
#include "tests/numbers.h"

#include <stdlib.h>
#include <string.h>

enum { INPUTS = 2, STEPS = 9, MOST_VALUES = 32, MOST_ELEMENTS = 200 };

typedef struct {
    uint64_t state;
    skf_tensor values[MOST_VALUES];
    int count;
    bool nested;
} graph;

static int below(graph *g, int64_t limit)
{
    return limit > 0 ? draw_below(&g->state, limit) : 0;
}

/* Mostly the latest. */
static skf_tensor any_value(graph *g)
{
    return g->values[below(g, 2) ? g->count - 1 : below(g, g->count)];
}

/* An earlier value that broadcasts to x, or else something made from x. */
static skf_tensor partner(graph *g, skf_tensor x)
{
    const skf_dims shape = skf_shape(x);
    for (int tries = 0; tries < 4; tries++) {
        const skf_tensor other = g->values[below(g, g->count)];
        const skf_dims own = skf_shape(other);
        bool fits = own.rank <= shape.rank;
        for (int32_t back = 1; fits && back <= own.rank; back++)
            fits = own.dim[own.rank - back] == 1 || own.dim[own.rank - back] == shape.dim[shape.rank - back];
        if (fits)
            return other;
    }
    return skf_flip(x, SKF_DIMS(-1));
}

static skf_tensor rearrange(graph *g, skf_tensor x, int axis)
{
    const int64_t length = skf_size(x, axis);
    skf_tensor parts[2] = {x, x};
    switch (below(g, 11)) {
    case 0:
        return skf_transpose(x, axis, -1);
    case 1:
        return skf_slice(x, axis, below(g, 8) == 0, length, 1 + below(g, 2));
    case 2:
        return skf_reshape(x, SKF_DIMS(length, length ? -1 : 2));
    case 3:
        return skf_clone(x);
    case 4:
        return skf_expand(skf_reshape(x, SKF_DIMS(1, skf_numel(x))), SKF_DIMS(2, -1));
    case 5:
        skf_split(x, axis, (const int64_t[]){length / 2, length - length / 2}, parts, 2);
        g->values[g->count++] = parts[0];
        return parts[1];
    case 6:
        parts[1] = skf_sin(x);
        return skf_cat(parts, 2, axis);
    case 7:
        return skf_shape(x).rank < 4 ? skf_stack(parts, 2, axis) : skf_flatten(x, 1, 2);
    case 8:
        return skf_pad(x, SKF_DIMS(1), SKF_DIMS(0), .border = skf_size(x, -1) ? SKF_BORDER_CIRCULAR : 0);
    case 9:
        return skf_index_select(x, axis, skf_zeros(SKF_DIMS(length ? 2 : 0), .dtype = SKF_I64));
    default:
        return skf_unsqueeze(skf_sum(x, .axes = SKF_DIMS(axis)), axis);
    }
}

static skf_tensor compute(graph *g, skf_tensor x, int axis)
{
    const skf_tensor other = partner(g, x);
    const int32_t rank = skf_shape(x).rank;
    switch (below(g, 11)) {
    case 0:
        return skf_add(x, other);
    case 1:
        return skf_mul(other, skf_tanh(x));
    case 2:
        return skf_mul(x, other);
    case 3:
        return skf_softmax(x, axis);
    case 4:
        return skf_tanh(skf_matmul(x, skf_transpose(x, -1, -2)));
    case 5:
        return skf_add(skf_layer_norm(x, -1, .eps = 0.5, .weight = skf_sum(skf_flatten(x, 0, -2), .axes = SKF_DIMS(0))),
                       x);
    case 6:
        return skf_group_norm(x, 1, .eps = 0.5);
    case 7:
        return skf_size(x, -1) ? skf_attention(x, x, x, .causal = below(g, 2)) : x;
    case 8:
        return rank == 3 && skf_numel(x) ? skf_tanh(skf_conv1d(x, x, .padding = 1)) : skf_sigmoid(x);
    case 9:
        return rank == 2 && skf_size(x, 0) ? skf_add(skf_embedding(skf_zeros(SKF_DIMS(1), .dtype = SKF_I64), x), x)
                                           : skf_silu(x);
    default:
        return skf_dropout(skf_cumsum(x, axis), 0.25);
    }
}

/* A write that cannot be recorded is refused, which is as right as a gradient. */
static void write_in_place(graph *g, skf_tensor x)
{
    const skf_tensor other = partner(g, x);
    const int way = below(g, 6);
    if (skf_error() != SKF_OK)
        return;
    if (way < 4)
        (way == 0 ? skf_add_ : way == 1 ? skf_mul_ : way == 2 ? skf_sub_ : skf_copy_)(x, other);
    else
        (way == 4 ? skf_tanh_ : skf_silu_)(x);
    if (skf_error() == SKF_EGRAD || strstr(skf_error_message(), "overlaps itself"))
        skf_error_clear();
    skf_drop(skf_clone(x)); /* a write to a reshape must be read, and the graph may never use x again */
}

static void take_steps(graph *g, int steps);

static void checkpointed_part(const skf_tensor *inputs, skf_tensor *outputs, void *seed)
{
    graph part = {*(const uint64_t *)seed, {skf_clone(inputs[0]), skf_clone(inputs[1])}, 2, .nested = true};
    take_steps(&part, 3);
    outputs[0] = part.values[part.count - 1];
}

static void take_steps(graph *g, int steps)
{
    for (int step = 0; step < steps && skf_error() == SKF_OK; step++) {
        const skf_tensor x = any_value(g);
        const int axis = below(g, skf_shape(x).rank), kind = below(g, 10);
        if (kind < 3) {
            write_in_place(g, x);
            continue;
        }
        const skf_scope scope = skf_scope_begin();
        const int known = g->count;
        skf_tensor y;
        if (kind == 3 && !g->nested)
            skf_recompute(checkpointed_part, ((const skf_tensor[]){x, any_value(g)}), 2, &y, 1, .state = &g->state,
                          .state_bytes = sizeof g->state);
        else
            y = kind < 7 ? rearrange(g, x, axis) : compute(g, x, axis);
        if (skf_numel(y) <= MOST_ELEMENTS)
            g->values[g->count++] = y;
        for (int i = known; i < g->count; i++)
            g->values[i] = skf_escape(g->values[i]);
        skf_scope_end(scope);
        if (g->count > INPUTS && below(g, 4) == 0) {
            skf_tensor *forgotten = &g->values[below(g, g->count - 1)];
            skf_drop(*forgotten);
            *forgotten = g->values[--g->count];
        }
    }
}

static void run_graph(const skf_tensor *inputs, skf_tensor *outputs, void *seed)
{
    graph g = {*(const uint64_t *)seed, {skf_clone(inputs[0]), skf_sin(inputs[1])}, .count = INPUTS};
    take_steps(&g, STEPS);
    for (int i = 0; i < g.count; i++)
        g.values[i] = skf_flatten(g.values[i], 0, -1);
    outputs[0] = skf_cat(g.values, (size_t)g.count, 0);
}

/* SKIFF_TEST_GRAPHS sets how many there are. */
TEST(a_gradient_of_either_order_is_right_or_refused)
{
    const char *setting = getenv("SKIFF_TEST_GRAPHS");
    const uint64_t graphs = setting ? strtoull(setting, NULL, 10) : 500;
    uint64_t checked = 0;
    for (uint64_t seed = 0; seed < graphs; seed++) {
        SKF_SCOPED;
        uint64_t state = ~seed;
        skf_dims shape = {.rank = 2 + draw_below(&state, 2)};
        for (int32_t axis = 0; axis < shape.rank; axis++)
            shape.dim[axis] = 1 + draw_below(&state, 3);
        skf_tensor inputs[INPUTS];
        for (int i = 0; i < INPUTS; i++) {
            inputs[i] = draw_tensor(&state, shape, -1, 1, SKF_F64);
            skf_set_requires_grad(inputs[i], true);
        }
        skf_set_fusion(seed % 4 != 0);
        checked += skf_check_gradients(run_graph, inputs, INPUTS, .state = &seed, .order = 2, .samples = 3,
                                       .tolerance = 1e-5) == SKF_OK;
        ck_assert_msg(skf_error() == SKF_OK || strstr(skf_error_message(), "has since changed it"), "graph %d: %s",
                      (int)seed, skf_error_message());
        skf_error_clear();
    }
    ck_assert_uint_gt(checked, graphs / 2);
}
