/* Checking a graph's inputs against their declarations.
 *
 * A file that declares one batch size often serves others, but may have it written into a constant. So the first time
 * that another comes, the graph runs at both sizes, and every node must carry the difference on.
 * A graph that treats each sample by itself is then right at any size. One that adds samples up may still divide by the
 * declared size. */
#include "core/hash.h"
#include "core/memory.h"
#include "core/thread.h"
#include "onnx/import/graph.h"

#include <math.h>
#include <stdio.h>

#define WHO "onnx_run"

/* The two runs' shapes of each value, and where the batch lies in it. */
typedef struct {
    const skf__onnx_graph *graph;
    skf_dims *declared, *given;
    int64_t *repeats; /* how many runs of the batch lie along its axis, as in [time * batch]; 0 if that is not known */
    int64_t batch, declared_batch;
} comparison;

/* The declared shape, with t's own length where it names none. */
static skf_dims declared_shape(const Onnx__ValueInfoProto *input, const skf__tensor *t)
{
    skf_dims shape = t->shape;
    const Onnx__TensorShapeProto *listed = input->type ? input->type->tensor_type->shape : NULL;
    for (int32_t i = 0; listed && i < shape.rank; i++)
        if (listed->dim[i]->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE &&
            listed->dim[i]->dim_value > 0)
            shape.dim[i] = listed->dim[i]->dim_value;
    return shape;
}

static bool check_type(const Onnx__ValueInfoProto *input, const skf__tensor *t)
{
    if (!input->type)
        return true;
    const Onnx__TypeProto__Tensor *type = input->type->tensor_type;
    const skf_dtype dtype = skf__onnx_dtype(type->elem_type);
    if (t->dtype != dtype && !(skf__is_float(t->dtype) && skf__is_float(dtype)))
        return skf__fail(SKF_EDTYPE, WHO, "input \"%.200s\" is %s, but the graph takes %s", input->name,
                         skf__dtype_name(t->dtype), skf__dtype_name(dtype));
    return !type->shape || type->shape->n_dim == (size_t)t->shape.rank ||
           skf__fail(SKF_ESHAPE, WHO, "input \"%.200s\" has shape %s, but the graph takes %zu axes", input->name,
                     SKF__DIMS_TEXT(&t->shape), type->shape->n_dim);
}

static bool refuse(const Onnx__ValueInfoProto *input, const skf__tensor *t, const char *reason)
{
    const skf_dims declared = declared_shape(input, t);
    return skf__fail(SKF_ESHAPE, WHO, "input \"%.200s\" has shape %s, but the graph takes %s%s%s", input->name,
                     SKF__DIMS_TEXT(&t->shape), SKF__DIMS_TEXT(&declared), *reason ? ": " : "", reason);
}

/* Whether the operator's name starts with one of the words. */
static bool is_among(const skf__onnx_step *step, const char *const *words)
{
    while (*words && strncmp(step->op->name, *words, strlen(*words)) != 0)
        words++;
    return *words != NULL;
}
#define IS_AMONG(step, ...) is_among(step, (const char *const[]){__VA_ARGS__, NULL})

/* The batch is on axis 0, or else after the time in a recurrent network. */
static bool differs_in_batch_alone(const skf__onnx_graph *graph, const skf_dims *declared, const skf_dims *given)
{
    int32_t free_axes = 1;
    for (size_t i = 0; i < graph->step_count && given->rank > 1 && declared->dim[1] != given->dim[1]; i++)
        free_axes = IS_AMONG(&graph->steps[i], "GRU", "LSTM", "RNN") ? 2 : free_axes;
    for (int32_t i = free_axes; i < given->rank; i++)
        if (declared->dim[i] != given->dim[i])
            return false;
    return true;
}

/* The index of the value with this name, or -1. */
static ptrdiff_t index_of(const comparison *c, const char *name)
{
    const skf__onnx_value *value = skf__onnx_find(c->graph, name);
    return value ? value - c->graph->values : -1;
}

static bool has_changed(const comparison *c, ptrdiff_t value)
{
    return value >= 0 && !skf__same_dims(&c->declared[value], &c->given[value]);
}

/* The axis on which the two runs differ, or -1 unless there is exactly one. */
static int32_t changed_axis(const comparison *c, ptrdiff_t value)
{
    const skf_dims *a = &c->declared[value], *b = &c->given[value];
    int32_t axis = -1, count = 0;
    for (int32_t i = 0; a->rank == b->rank && i < a->rank; i++) {
        axis = a->dim[i] != b->dim[i] ? i : axis;
        count += a->dim[i] != b->dim[i];
    }
    return count == 1 ? axis : -1;
}

static bool has_length(const skf_dims *shape, int32_t axis, int64_t length)
{
    return axis >= 0 && axis < shape->rank && shape->dim[axis] == length;
}

/* For an output that is the same in both runs: whether it has the axis of `from`, stuck at the declared length. */
static bool is_stuck(const comparison *c, const skf__onnx_step *step, ptrdiff_t from, ptrdiff_t to, size_t changed)
{
    const skf_dims *in = &c->declared[from], *out = &c->declared[to];
    if (IS_AMONG(step, "Reduce", "Arg", "Shape", "Size", "TopK", "CastLike", "Scatter", "GRU", "LSTM", "RNN", "Non",
                 "RoiAlign") ||
        (IS_AMONG(step, "MatMul", "Gemm", "Einsum") && changed > 1) ||
        (strcmp(step->op->name, "Gather") == 0 && out->rank < in->rank))
        return false;
    const int32_t axis = changed_axis(c, from);
    return axis >= 0 &&
           (has_length(out, axis, in->dim[axis]) || has_length(out, axis + out->rank - in->rank, in->dim[axis]));
}

/* Whether a reshape leaves each sample's elements to itself. It notes where they then lie. */
static bool follow_reshape(const comparison *c, ptrdiff_t from, ptrdiff_t to)
{
    const int32_t before = changed_axis(c, from), after = changed_axis(c, to);
    if (before < 0 || after < 0 || c->repeats[from] == 0)
        return true;
    const skf_dims *out = &c->declared[to];
    const int64_t runs = skf__product(&c->declared[from], 0, before) * c->repeats[from];
    const int64_t outer = skf__product(out, 0, after);
    if (outer == 0 || runs == 0)
        return true;
    c->repeats[to] = runs / outer;
    /* A batch of 1 that was written into [1, -1] leaves the -1 to take in all the samples. */
    const bool merged =
        c->declared_batch == 1 && c->repeats[to] == 1 && has_length(out, after - 1, 1) && out->dim[after] > 1;
    return runs % outer == 0 && c->given[to].dim[after] / c->repeats[to] % c->batch == 0 && !merged;
}

static bool follows_batch(const comparison *c, const skf__onnx_step *step)
{
    const Onnx__NodeProto *node = step->proto;
    ptrdiff_t from = -1;
    size_t changed = 0;
    for (size_t i = step->input_count; i-- > 0;) {
        const ptrdiff_t value = step->inputs[i] ? step->inputs[i] - c->graph->values : -1;
        from = has_changed(c, value) ? value : from;
        changed += has_changed(c, value);
    }
    if (changed == 1 && IS_AMONG(step, "Scatter") && from == index_of(c, node->input[0]))
        return false;
    for (size_t i = 0; from >= 0 && i < node->n_output; i++) {
        const ptrdiff_t to = index_of(c, node->output[i]);
        if (to < 0)
            continue;
        const int32_t before = changed_axis(c, from), after = changed_axis(c, to);
        if (IS_AMONG(step, "Reshape", "Flatten") ? !follow_reshape(c, from, to)
                                                 : !has_changed(c, to) && is_stuck(c, step, from, to, changed))
            return false;
        if (c->repeats[to] == 0 && before >= 0 && has_length(&c->given[to], after, c->given[from].dim[before]))
            c->repeats[to] = c->repeats[from];
    }
    return true;
}

/* Noise that is drawn for a batch of one would broadcast, and all samples would share it. */
static bool draws_for_declared_batch(const comparison *c, const skf__onnx_step *step)
{
    const ptrdiff_t noise = index_of(c, step->proto->output[0]);
    return IS_AMONG(step, "Random", "Bernoulli") && noise >= 0 && !has_changed(c, noise) &&
           has_length(&c->declared[noise], 0, c->declared_batch);
}

static bool adds_samples_up(const comparison *c, const skf__onnx_step *step)
{
    const Onnx__NodeProto *node = step->proto;
    return IS_AMONG(step, "ReduceSum", "ReduceL", "MatMul", "Gemm", "Einsum") && node->n_input > 0 &&
           node->n_output > 0 && has_changed(c, index_of(c, node->input[0])) &&
           !has_changed(c, index_of(c, node->output[0]));
}

/* Whether a divisor could be a count of elements in the declared batch, its root, or the batch less one. */
static bool counts_batch(const comparison *c, double divisor)
{
    const double batch = (double)c->declared_batch, slack = 1e-3; /* of a reciprocal in f16 */
    const double ratios[] = {round(divisor / batch) * batch / divisor, (batch - 1) / divisor, sqrt(batch) / divisor};
    return fabs(ratios[0] - 1) < slack || fabs(ratios[1] - 1) < slack || fabs(ratios[2] - 1) < slack;
}

static bool divides_by_batch(const comparison *c, const skf__onnx_step *step)
{
    const Onnx__NodeProto *node = step->proto;
    if (IS_AMONG(step, "Gemm")) {
        const Onnx__AttributeProto *alpha = skf__onnx_attribute(node, "alpha");
        return alpha && alpha->f != 1 && counts_batch(c, 1 / fabs((double)alpha->f));
    }
    if (!IS_AMONG(step, "Mul", "Div") || node->n_input != 2)
        return false;
    const double right = fabs(skf__onnx_stored_number(c->graph, step->inputs[1]));
    if (IS_AMONG(step, "Div"))
        return counts_batch(c, right);
    return counts_batch(c, 1 / right) || counts_batch(c, 1 / fabs(skf__onnx_stored_number(c->graph, step->inputs[0])));
}

/* x at its declared shape, made by repeating its rows. */
static skf_tensor as_declared(const Onnx__ValueInfoProto *input, skf_tensor x)
{
    const skf__tensor *t = skf__resolve(x, WHO);
    const skf_dims shape = declared_shape(input, t);
    for (int32_t axis = 0; axis < shape.rank; axis++) {
        if (shape.dim[axis] == t->shape.dim[axis])
            continue;
        const skf_tensor rows = skf__onnx_count(shape.dim[axis], SKF_I64, x);
        x = skf_index_select(x, axis, skf_remainder(rows, skf_scalar(t->shape.dim[axis])));
    }
    return x;
}

/* Leaves an error pending if the graph does not follow the batch. */
static void compare_runs(comparison *c, const skf_tensor *inputs, skf_tensor *repeated)
{
    const skf__onnx_graph *graph = c->graph;
    SKF_SCOPED;
    skf__set_mode(SKF__MODE_GRAD | SKF__MODE_TRACE | SKF__MODES_WATCHED, false);
    skf__change_modes()->tracer = NULL;
    if (!skf__onnx_find_shapes(graph, inputs, c->given))
        return;
    for (size_t i = 0; i < graph->input_count; i++) {
        repeated[i] = as_declared(graph->inputs[i], inputs[i]);
        c->repeats[index_of(c, graph->inputs[i]->name)] = 1;
    }
    if (!skf__onnx_find_shapes(graph, repeated, c->declared)) {
        if (skf_error() != SKF_ENOMEM) /* the declaration is what is wrong */
            skf_error_clear();
        return;
    }
    bool adds_up = false;
    for (size_t i = 0; i < graph->step_count; i++)
        adds_up |= adds_samples_up(c, &graph->steps[i]);
    for (size_t i = 0; i < graph->step_count && skf_error() == SKF_OK; i++) {
        const skf__onnx_step *step = &graph->steps[graph->order[i]];
        if (!follows_batch(c, step) || draws_for_declared_batch(c, step) || (adds_up && divides_by_batch(c, step)))
            skf__raise(SKF_ESHAPE, WHO, "the %s that makes \"%.200s\" has the declared size built in", step->op->name,
                       step->proto->output[0]);
    }
}

/* `odd` is an input whose shape is not the declared one. */
static bool try_batch(const skf__onnx_graph *graph, const skf_tensor *inputs, size_t odd)
{
    const skf__tensor *t = skf__resolve(inputs[odd], WHO);
    const skf_dims declared = declared_shape(graph->inputs[odd], t);
    const int32_t axis = declared.dim[0] == t->shape.dim[0];
    const size_t count = graph->value_count;
    comparison c = {graph,
                    skf__calloc(count, sizeof(skf_dims)),
                    skf__calloc(count, sizeof(skf_dims)),
                    skf__calloc(count, sizeof(int64_t)),
                    t->shape.dim[axis],
                    declared.dim[axis]};
    skf_tensor *repeated = skf__calloc(graph->input_count, sizeof *repeated);
    const bool ready = c.declared && c.given && c.repeats && repeated;
    skf__thread *self = skf__self();
    const bool quiet = self->quiet;
    self->quiet = true;
    if (ready)
        compare_runs(&c, inputs, repeated);
    self->quiet = quiet;
    skf__free(c.declared);
    skf__free(c.given);
    skf__free(c.repeats);
    skf__free(repeated);
    const skf_status status = skf_error();
    if (!ready || status == SKF_OK)
        return ready;
    char cause[SKF__MESSAGE_BYTES];
    snprintf(cause, sizeof cause, "%s", skf_error_message());
    skf_error_clear();
    const char *reason = cause + (strncmp(cause, WHO ": ", strlen(WHO ": ")) == 0 ? strlen(WHO ": ") : 0);
    return status == SKF_ESHAPE ? refuse(graph->inputs[odd], t, reason) : skf__fail(status, WHO, "%s", reason);
}

bool skf__onnx_check_inputs(skf__onnx_graph *graph, const skf_tensor *inputs)
{
    uint64_t key = 0;
    size_t odd = 0;
    bool empty = false;
    for (size_t i = 0; i < graph->input_count; i++) {
        const skf__tensor *t = skf__resolve(inputs[i], WHO);
        if (!t || !check_type(graph->inputs[i], t))
            return false;
        const skf_dims declared = declared_shape(graph->inputs[i], t);
        if (skf__same_dims(&declared, &t->shape))
            continue;
        if (!differs_in_batch_alone(graph, &declared, &t->shape))
            return refuse(graph->inputs[i], t, "");
        odd = key ? odd : i;
        empty |= t->numel == 0;
        for (int32_t axis = 0; axis < t->shape.rank; axis++)
            if (declared.dim[axis] != t->shape.dim[axis])
                key = skf__mix(skf__mix(key, i * SKF_MAX_RANK + (uint64_t)axis + 1), (uint64_t)t->shape.dim[axis]);
    }
    uint64_t *known = &graph->batches_served[key % SKF__BATCHES_SERVED];
    if (key == 0 || empty || __atomic_load_n(known, __ATOMIC_RELAXED) == key)
        return true;
    if (skf_error() != SKF_OK || !try_batch(graph, inputs, odd))
        return false;
    __atomic_store_n(known, key, __ATOMIC_RELAXED);
    return true;
}
