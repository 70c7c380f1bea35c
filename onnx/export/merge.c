/* The dynamic batch. Traces at three batch sizes must have the same nodes, and differ only in constants that follow the
 * batch size by a simple rule. Those become nodes that apply the rule to the size of the input. */
#include "onnx/export/emit.h"

#include <inttypes.h>
#include <math.h>

enum { TRACES = SKF__BATCH_TRACES, MOST_NUMBERS = 4096 };

typedef struct {
    skf_onnx_graph *graphs;
    const int64_t *batches;
    skf_onnx_value *twins[TRACES]; /* for each value of the first graph, the same one in each graph */
    skf_onnx_value *general;       /* for each of its constants, what takes its place */
    skf_onnx_value batch;          /* SKF_I64 of rank 0, once it is needed */
} merger;

/* One constant in each trace, on the host. */
typedef struct {
    skf__tensor *of[TRACES];
} versions;

static void release_versions(versions *v)
{
    for (int i = 0; i < TRACES; i++)
        skf__release(v->of[i]);
}

static double number_at(const versions *v, int trace, int64_t index)
{
    return skf__load_double(skf__access(v->of[trace]), v->of[trace]->dtype, index);
}

static skf_onnx_value batch_size(merger *m)
{
    skf_onnx_graph *g = m->graphs;
    size_t input = 0;
    while (g->job->fixed[input])
        input++;
    if (!m->batch) {
        const skf_onnx_value shape = skf__typed(g, NODE("Shape", g->ports[input].value), SKF_I64);
        m->batch = skf__emit_gather(g, shape, 0, skf__emit_number(g, shape, 0));
    }
    return m->batch;
}

static bool is_near(double a, double b, skf_dtype dtype)
{
    const double precision = dtype == SKF_F64 ? 1e-14 : dtype == SKF_F32 ? 3e-7 : dtype == SKF_F16 ? 2e-3 : 0;
    return a == b || fabs(a - b) <= precision * fabs(b);
}

/* Finds number = slope * batch + offset, or slope / batch + offset. */
static bool fit(const merger *m, const double numbers[TRACES], skf_dtype dtype, bool inverse, double *slope,
                double *offset)
{
    double at[TRACES];
    for (int i = 0; i < TRACES; i++)
        at[i] = inverse ? 1 / (double)m->batches[i] : (double)m->batches[i];
    *slope = numbers[2] == numbers[0] ? 0 : (numbers[2] - numbers[0]) / (at[2] - at[0]);
    *offset = numbers[0] - *slope * at[0];
    if (*slope != 0 && skf__is_float(dtype) && is_near(numbers[0] / at[0] * at[2], numbers[2], dtype)) {
        *slope = numbers[0] / at[0];
        *offset = 0;
    }
    return (skf__is_float(dtype) || (*slope == rint(*slope) && fabs(*offset) < 0x1p53)) &&
           is_near(*slope * at[1] + *offset, numbers[1], dtype);
}

/* Numbers in one shape, each of which follows the batch size. Zero if one does not. */
static skf_onnx_value follow_numbers(merger *m, const versions *v, bool inverse)
{
    skf_onnx_graph *g = m->graphs;
    const skf__tensor *t = v->of[0];
    if (t->numel > MOST_NUMBERS || skf__dtype_size(t->dtype) == 1 || (inverse && !skf__is_float(t->dtype)))
        return 0;
    void *slopes, *offsets;
    const skf_onnx_value slope = skf__emit_array(g, t->shape, t->dtype, &slopes);
    const skf_onnx_value offset = skf__emit_array(g, t->shape, t->dtype, &offsets);
    for (int64_t i = 0; slopes && offsets && i < t->numel; i++) {
        const double numbers[] = {number_at(v, 0, i), number_at(v, 1, i), number_at(v, 2, i)};
        double a, b;
        if (!fit(m, numbers, t->dtype, inverse, &a, &b))
            return 0;
        skf__store_double(slopes, t->dtype, i, a);
        skf__store_double(offsets, t->dtype, i, b);
    }
    return NODE("Add", NODE(inverse ? "Div" : "Mul", slope, skf__emit_cast(g, batch_size(m), t->dtype)), offset);
}

static skf_onnx_value follow_shape(merger *m, const versions *v)
{
    __attribute__((cleanup(release_versions))) versions shapes = {0};
    for (int i = 0; i < TRACES; i++) {
        const skf_dims *shape = &v->of[i]->shape;
        shapes.of[i] = skf__empty(&SKF_DIMS(shape->rank), SKF_I64, skf__cpu(), skf__row_major());
        if (!shapes.of[i] || !skf__write_host(shapes.of[i], shape->dim))
            return 0;
    }
    return follow_numbers(m, &shapes, false);
}

/* Reshape works out one length by itself, which runtimes understand better than arithmetic. */
static skf_onnx_value leave_one_length(merger *m, const versions *v)
{
    const int64_t count = v->of[0]->numel;
    if (v->of[0]->dtype != SKF_I64 || count > SKF_MAX_RANK)
        return 0;
    int64_t lengths[SKF_MAX_RANK], open = 0;
    for (int64_t i = 0; i < count; i++) {
        const bool same = number_at(v, 0, i) == number_at(v, 1, i) && number_at(v, 0, i) == number_at(v, 2, i);
        lengths[i] = same ? (int64_t)number_at(v, 0, i) : -1;
        open += lengths[i] < 1;
    }
    return open == 1 ? skf__emit_integers(m->graphs, lengths, count) : 0;
}

/* A constant such as zeros([batch, width]), which repeats one slice along the axes that grow. */
static skf_onnx_value follow_repeats(merger *m, const versions *v, skf_onnx_value shape)
{
    skf_onnx_graph *g = m->graphs;
    const skf__tensor *last = v->of[TRACES - 1];
    skf__tensor window = *last;
    for (int32_t axis = 0; axis < last->shape.rank; axis++)
        if (v->of[0]->shape.dim[axis] != last->shape.dim[axis])
            window.shape.dim[axis] = skf__min(last->shape.dim[axis], 1);
    skf__tensor_update(&window);
    SKF__OWNED skf__tensor *slice = skf__convert(&window, last->dtype, skf__cpu(), skf__row_major());
    for (int i = 0; slice && i < TRACES; i++) {
        skf_dims joint = v->of[i]->shape;
        if (!skf__broadcast(&joint, &slice->shape) || !skf__same_dims(&joint, &v->of[i]->shape))
            return 0;
        SKF__OWNED skf__tensor *repeated = skf__empty(&joint, slice->dtype, skf__cpu(), skf__row_major());
        if (!repeated || !skf__copy(repeated, slice) ||
            memcmp(skf__access(repeated), skf__access(v->of[i]), skf__bytes(repeated)) != 0)
            return 0;
    }
    return slice ? NODE("Expand", skf__emit_constant(g, skf__retain(slice)), shape) : 0;
}

/* A constant such as arange(batch), whose slices along the axis that grows are evenly spaced. */
static skf_onnx_value follow_sequence(merger *m, const versions *v, skf_onnx_value shape)
{
    skf_onnx_graph *g = m->graphs;
    const skf__tensor *last = v->of[TRACES - 1];
    const skf_dtype dtype = last->dtype;
    int32_t axis = 0;
    while (axis < last->shape.rank - 1 && v->of[0]->shape.dim[axis] == last->shape.dim[axis])
        axis++;
    const skf_dims slice = skf__reduced_shape(&last->shape, 1U << axis, 0);
    const int64_t inner = skf__product(&slice, axis, slice.rank), count = skf__product(&slice, 0, slice.rank);
    if (last->shape.dim[axis] < 2 || skf__dtype_size(dtype) == 1)
        return 0;
    void *starts, *steps;
    const skf_onnx_value start = skf__emit_array(g, slice, dtype, &starts),
                         step = skf__emit_array(g, slice, dtype, &steps);
    for (int64_t i = 0; starts && steps && i < count; i++) {
        const int64_t at = i / inner * inner * last->shape.dim[axis] + i % inner, gaps = last->shape.dim[axis] - 1;
        const double first = number_at(v, TRACES - 1, at), span = number_at(v, TRACES - 1, at + gaps * inner) - first;
        skf__store_double(starts, dtype, i, first);
        skf__store_double(steps, dtype, i, span / (double)gaps);
        for (int trace = 0; trace < TRACES; trace++) {
            const skf_dims *own = &v->of[trace]->shape, own_slice = skf__reduced_shape(own, 1U << axis, 0);
            for (int64_t place = 0; place < own->dim[axis]; place++)
                if (!skf__same_dims(&own_slice, &slice) ||
                    !is_near(first + skf__load_double(steps, dtype, i) * (double)place,
                             number_at(v, trace, (i / inner * own->dim[axis] + place) * inner + i % inner), dtype))
                    return 0;
        }
    }
    const skf_onnx_value length = skf__emit_gather(g, shape, 0, skf__emit_number(g, shape, axis));
    const skf_onnx_value places = NODE("Range", skf__emit_number(g, length, 0), length, skf__emit_number(g, length, 1));
    const skf_dims column = skf__along(-1, axis, slice.rank);
    return NODE("Add", NODE("Mul", skf__emit_cast(g, skf__emit_reshape(g, places, column), dtype), step), start);
}

/* What stands for a constant at every batch size, or zero. */
static skf_onnx_value generalize(merger *m, skf_onnx_value value, bool is_new_shape)
{
    const skf__graph_value *first = &m->graphs->values[value];
    bool shared = true;
    for (int i = 1; i < TRACES; i++) {
        const skf__graph_value *twin = &m->graphs[i].values[m->twins[i][value]];
        if (twin->dtype != first->dtype || twin->constant->shape.rank != first->constant->shape.rank)
            return 0;
        shared &= twin->constant->storage->buffer == first->constant->storage->buffer &&
                  twin->constant->offset == first->constant->offset &&
                  skf__same_layout(twin->constant, first->constant);
    }
    if (shared)
        return value;
    __attribute__((cleanup(release_versions))) versions v = {0};
    bool same_shape = true, same = true;
    for (int i = 0; i < TRACES; i++) {
        v.of[i] = skf__constant_on_host(&m->graphs[i], m->twins[i][value]);
        if (!v.of[i])
            return 0;
        same_shape &= skf__same_dims(&v.of[i]->shape, &v.of[0]->shape);
        same = same && same_shape && memcmp(skf__access(v.of[i]), skf__access(v.of[0]), skf__bytes(v.of[0])) == 0;
    }
    if (same)
        return value;
    if (same_shape) {
        skf_onnx_value general = is_new_shape ? leave_one_length(m, &v) : 0;
        general = general ? general : follow_numbers(m, &v, false);
        return general ? general : follow_numbers(m, &v, true);
    }
    const skf_onnx_value shape = follow_shape(m, &v), repeats = shape ? follow_repeats(m, &v, shape) : 0;
    return shape && !repeats ? follow_sequence(m, &v, shape) : repeats;
}

static bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool same_attribute(const skf_onnx_attribute *a, const skf_onnx_attribute *b)
{
    if (!same_text(a->name, b->name) || a->kind != b->kind || a->integer != b->integer || a->count != b->count ||
        skf__float_bits(a->real) != skf__float_bits(b->real) || !same_text(a->string, b->string))
        return false;
    if (a->kind == SKF_ONNX_INTS)
        return memcmp(a->integers, b->integers, a->count * sizeof *a->integers) == 0;
    for (size_t i = 0; a->kind == SKF_ONNX_FLOATS && i < a->count; i++)
        if (skf__float_bits(a->reals[i]) != skf__float_bits(b->reals[i]))
            return false;
    return true;
}

/* Compares a node with its counterpart in another trace, and pairs their values. */
static bool pair_nodes(const merger *m, int trace, const skf__graph_node *a, const skf__graph_node *b)
{
    if (!same_text(a->type, b->type) || !same_text(a->domain, b->domain) || a->input_count != b->input_count ||
        a->output_count != b->output_count)
        return false;
    const skf__graph_attribute *x = a->attributes, *y = b->attributes;
    for (; x && y && same_attribute(&x->value, &y->value); y = y->next)
        x = x->next;
    if (x || y)
        return false;
    skf_onnx_value *twins = m->twins[trace];
    for (size_t i = 0; i < a->input_count; i++) {
        if (!twins[a->inputs[i]] && m->graphs->values[a->inputs[i]].constant &&
            m->graphs[trace].values[b->inputs[i]].constant)
            twins[a->inputs[i]] = b->inputs[i];
        if (twins[a->inputs[i]] != b->inputs[i] || !a->inputs[i] != !b->inputs[i])
            return false;
    }
    for (size_t i = 0; i < a->output_count; i++)
        twins[a->outputs[i]] = b->outputs[i];
    return true;
}

static bool pair_graphs(merger *m, int trace)
{
    skf_onnx_graph *g = m->graphs;
    const skf_onnx_graph *other = &m->graphs[trace];
    skf_onnx_value *twins = m->twins[trace] = skf__graph_allocate(g, NULL, g->value_count, sizeof *twins);
    if (!twins)
        return false;
    for (size_t i = 0; i < g->job->input_count; i++)
        twins[g->ports[i].value] = other->ports[i].value;
    size_t paired = 0;
    while (paired < g->node_count && paired < other->node_count &&
           pair_nodes(m, trace, g->nodes[paired], other->nodes[paired]))
        paired++;
    bool same = paired == g->node_count && paired == other->node_count;
    for (size_t i = 0; i < g->job->input_count + g->job->output_count; i++)
        same &=
            twins[g->ports[i].value] == other->ports[i].value && g->ports[i].shape.rank == other->ports[i].shape.rank;
    return same ||
           skf__fail(SKF_EUNSUPPORTED, SKF__EXPORT,
                     "the batch cannot be dynamic: the forward pass differs between batch sizes %" PRId64
                     " and %" PRId64 ", from %s on",
                     m->batches[0], m->batches[trace], paired < g->node_count ? g->nodes[paired]->op : "its end");
}

static bool generalize_inputs(merger *m, skf__graph_node *node)
{
    for (size_t i = 0; i < node->input_count; i++) {
        const skf_onnx_value value = node->inputs[i];
        if (!m->graphs->values[value].constant)
            continue;
        const bool is_new_shape =
            i == 1 && !node->domain && strcmp(node->type, "Reshape") == 0 && m->graphs->values[value].uses == 1;
        if (!m->general[value])
            m->general[value] = generalize(m, value, is_new_shape);
        if (!m->general[value])
            return skf__fail(
                SKF_EUNSUPPORTED, SKF__EXPORT,
                "the batch cannot be dynamic: a constant %s that %s takes changes between batch sizes %" PRId64
                ", %" PRId64 " and %" PRId64 " by no rule that export can follow",
                SKF__DIMS_TEXT(&m->graphs->values[value].constant->shape), node->op, m->batches[0], m->batches[1],
                m->batches[2]);
        node->inputs[i] = m->general[value];
    }
    return true;
}

static void mark_axes(const merger *m, size_t index)
{
    skf__graph_port *port = &m->graphs->ports[index];
    for (int32_t axis = 0; axis < port->shape.rank; axis++) {
        bool batched = true, varying = false;
        for (int trace = 0; trace < TRACES; trace++) {
            const int64_t length = m->graphs[trace].ports[index].shape.dim[axis];
            batched &= length == m->batches[trace];
            varying |= length != port->shape.dim[axis];
        }
        port->batched |= (uint32_t)batched << axis;
        port->varying |= (uint32_t)varying << axis;
    }
}

bool skf__generalize_batch(skf_onnx_graph graphs[SKF__BATCH_TRACES], const int64_t batches[SKF__BATCH_TRACES])
{
    skf_onnx_graph *g = graphs;
    merger m = {graphs, batches, .general = skf__graph_allocate(g, NULL, g->value_count, sizeof *m.general)};
    for (int trace = 0; trace < TRACES; trace++)
        if (!m.general || !pair_graphs(&m, trace))
            return false;
    const size_t traced = g->node_count;
    for (size_t i = 0; i < traced; i++)
        if (!generalize_inputs(&m, g->nodes[i]))
            return false;
    for (size_t i = 0; i < g->job->input_count + g->job->output_count; i++)
        mark_axes(&m, i);
    /* The new nodes read only an input and constants, and go first. */
    skf__graph_node **old = skf__graph_allocate(g, g->nodes, traced, sizeof *old);
    if (!old || skf_error() != SKF_OK)
        return false;
    memmove(g->nodes, g->nodes + traced, (g->node_count - traced) * sizeof *old);
    memcpy(g->nodes + g->node_count - traced, old, traced * sizeof *old);
    skf__prune(g);
    return true;
}
