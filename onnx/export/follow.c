/* Finds the rule by which a constant follows the lengths of the graph's values, and turns it into nodes. */
#include "onnx/export/merge.h"

#include <math.h>

enum { MOST_NUMBERS = 4096, MOST_FACTORS = 3, MOST_TERMS = 2 * SKF_MAX_RANK };

/* One constant in each trace, on the host. */
typedef struct {
    skf__tensor *of[SKF__MOST_TRACES];
} versions;

static void release_versions(versions *v)
{
    for (size_t i = 0; i < SKF__MOST_TRACES; i++)
        skf__release(v->of[i]);
}

static double number_at(const versions *v, size_t trace, int64_t index)
{
    return skf__load_double(skf__access(v->of[trace]), v->of[trace]->dtype, index);
}

static const skf__graph_value *twin_of(const skf__merger *m, size_t trace, skf_onnx_value value)
{
    return &m->graphs[trace].values[m->twins[trace][value]];
}

/* Whether every trace knows the value's shape, and has it in one rank. */
static bool is_measured(const skf__merger *m, skf_onnx_value value)
{
    bool known = true;
    for (size_t trace = 0; known && trace < m->count; trace++)
        known = twin_of(m, trace, value)->has_shape &&
                twin_of(m, trace, value)->shape.rank == twin_of(m, 0, value)->shape.rank;
    return known;
}

/* Of lengths that were equal in all traces, the nearest is the likeliest to be what a constant was computed from. */
void skf__note_lengths(skf__merger *m, skf_onnx_value value)
{
    const size_t axes = m->graphs->job->axis_count;
    if (m->graphs->values[value].constant || !is_measured(m, value))
        return;
    for (int32_t axis = twin_of(m, 0, value)->shape.rank; axis-- > 0;) {
        skf__varying_length fresh = {.value = value, .axis = axis};
        bool varies = false;
        for (size_t trace = 0; trace < m->count; trace++) {
            fresh.of[trace] = twin_of(m, trace, value)->shape.dim[axis];
            varies |= fresh.of[trace] != fresh.of[0];
        }
        size_t place = 0;
        while (varies && place < m->length_count && memcmp(m->lengths[place].of, fresh.of, sizeof fresh.of) != 0)
            place++;
        if (!varies || place < axes)
            continue;
        m->length_count += place == m->length_count && place < SKF__MOST_LENGTHS;
        memmove(&m->lengths[axes + 1], &m->lengths[axes], (place - axes - (place == SKF__MOST_LENGTHS)) * sizeof fresh);
        m->lengths[axes] = fresh;
    }
}

static skf_onnx_value read_length(skf_onnx_graph *g, skf__varying_length *length)
{
    if (!length->read) {
        const skf_onnx_value shape = skf__typed(g, NODE("Shape", length->value), SKF_I64);
        length->read = skf__emit_gather(g, shape, 0, skf__emit_number(g, shape, length->axis));
    }
    return length->read;
}

static bool is_near(double a, double b, skf_dtype dtype)
{
    const double precision = dtype == SKF_F64 ? 1e-14 : dtype == SKF_F32 ? 3e-7 : dtype == SKF_F16 ? 2e-3 : 0;
    return a == b || fabs(a - b) <= precision * fabs(b);
}

/* A product of lengths, or its reciprocal. */
typedef struct {
    size_t factors[MOST_FACTORS], count;
    bool inverse;
} term;

/* A number is slope * term / divisor + offset. */
typedef struct {
    double slope, divisor, offset;
} rule;

/* In the order of trial: the fewer things that a rule may choose, the less it can fit by chance. */
typedef enum { EQUAL, PROPORTIONAL, SHIFTED } freedom;

static double common_divisor(double a, double b)
{
    while (b != 0) {
        const double rest = fmod(a, b);
        a = b;
        b = rest;
    }
    return fabs(a);
}

static bool fit(const skf__merger *m, const term *t, const double *numbers, skf_dtype dtype, freedom allowed, rule *r)
{
    double at[SKF__MOST_TRACES] = {0};
    size_t low = 0, high = 0;
    for (size_t i = 0; i < m->count; i++) {
        at[i] = 1;
        for (size_t j = 0; j < t->count; j++)
            at[i] *= (double)m->lengths[t->factors[j]].of[i];
        at[i] = t->inverse ? 1 / at[i] : at[i];
        low = at[i] < at[low] ? i : low;
        high = at[i] > at[high] ? i : high;
    }
    const bool whole = !skf__is_float(dtype);
    *r = (rule){1, 1, 0};
    if (allowed == PROPORTIONAL) {
        const double common = whole ? common_divisor(numbers[high], at[high]) : at[high];
        *r = (rule){numbers[high] / common, at[high] / common, 0};
    } else if (allowed == SHIFTED) {
        r->slope = (numbers[high] - numbers[low]) / (at[high] - at[low]);
        r->offset = numbers[low] - r->slope * at[low];
    }
    /* Any two points lie on a line. */
    bool fits = !whole || (r->slope == rint(r->slope) && fabs(r->offset) < 0x1p53), is_tested = allowed != SHIFTED;
    for (size_t i = 0; fits && i < m->count; i++) {
        fits = is_near(r->slope * at[i] / r->divisor + r->offset, numbers[i], dtype);
        is_tested |= at[i] != at[low] && at[i] != at[high];
    }
    return fits && is_tested;
}

/* Steps through the products of t->count lengths. False after the last. */
static bool next_term(const skf__merger *m, term *t)
{
    for (size_t i = t->count; i-- > 0;) {
        if (++t->factors[i] < m->length_count) {
            for (size_t j = i + 1; j < t->count; j++)
                t->factors[j] = t->factors[i];
            return true;
        }
    }
    return false;
}

static bool find_rule(const skf__merger *m, const double *numbers, skf_dtype dtype, term *t, rule *r)
{
    /* Three traces are too few to confirm a line through one of many products. */
    const size_t most_factors[] = {
        [EQUAL] = 1, [PROPORTIONAL] = MOST_FACTORS, [SHIFTED] = m->count > 3 ? MOST_FACTORS : 1};
    for (freedom allowed = EQUAL; allowed <= SHIFTED; allowed++) {
        for (size_t count = 1; count <= most_factors[allowed]; count++) {
            for (int inverse = 0; inverse <= skf__is_float(dtype); inverse++) {
                *t = (term){.count = count, .inverse = inverse};
                do
                    if (fit(m, t, numbers, dtype, allowed, r))
                        return true;
                while (next_term(m, t));
            }
        }
    }
    return false;
}

/* The part of a constant that follows one term: an array of slopes, which are zero for the other elements. */
typedef struct {
    term term;
    skf_onnx_value slopes, divisors; /* the second is zero while all are 1 */
} part;

static void set_number(const skf_onnx_graph *g, skf_onnx_value array, int64_t index, double number)
{
    if (array)
        skf__store_double(skf__access(g->values[array].constant), g->values[array].dtype, index, number);
}

static bool same_term(const term *a, const term *b)
{
    return a->count == b->count && a->inverse == b->inverse && memcmp(a->factors, b->factors, sizeof a->factors) == 0;
}

static skf_onnx_value emit_part(skf__merger *m, const part *p, skf_dtype dtype)
{
    skf_onnx_graph *g = m->graphs;
    skf_onnx_value product = read_length(g, &m->lengths[p->term.factors[0]]);
    for (size_t i = 1; i < p->term.count; i++)
        product = NODE("Mul", product, read_length(g, &m->lengths[p->term.factors[i]]));
    product = NODE(p->term.inverse ? "Div" : "Mul", p->slopes, skf__emit_cast(g, product, dtype));
    return p->divisors ? NODE("Div", product, p->divisors) : product;
}

/* Numbers in one shape, each of which follows a rule. Zero if one does not. */
static skf_onnx_value follow_numbers(skf__merger *m, const versions *v)
{
    skf_onnx_graph *g = m->graphs;
    const skf__tensor *t = v->of[0];
    if (t->numel > MOST_NUMBERS || skf__dtype_size(t->dtype) == 1)
        return 0;
    skf_onnx_value sum = skf__emit_full(g, t->shape, t->dtype, 0);
    part parts[MOST_TERMS];
    size_t count = 0;
    for (int64_t i = 0; i < t->numel; i++) {
        double numbers[SKF__MOST_TRACES] = {0};
        bool same = true;
        for (size_t trace = 0; trace < m->count; trace++) {
            numbers[trace] = number_at(v, trace, i);
            same &= numbers[trace] == numbers[0];
        }
        rule r = {0, 1, numbers[0]};
        term found;
        if (!same && !find_rule(m, numbers, t->dtype, &found, &r))
            return 0;
        set_number(g, sum, i, r.offset);
        if (same)
            continue;
        part *p = parts;
        while (p < parts + count && !same_term(&p->term, &found))
            p++;
        if (p == parts + MOST_TERMS)
            return 0;
        if (p == parts + count)
            parts[count++] = (part){found, skf__emit_full(g, t->shape, t->dtype, 0), 0};
        if (r.divisor != 1 && !p->divisors)
            p->divisors = skf__emit_full(g, t->shape, t->dtype, 1);
        set_number(g, p->slopes, i, r.slope);
        set_number(g, p->divisors, i, r.divisor);
    }
    for (size_t i = 0; i < count; i++)
        sum = NODE("Add", emit_part(m, &parts[i], t->dtype), sum);
    return sum;
}

static skf_onnx_value follow_shape(skf__merger *m, const versions *v)
{
    __attribute__((cleanup(release_versions))) versions shapes = {0};
    for (size_t i = 0; i < m->count; i++) {
        const skf_dims *shape = &v->of[i]->shape;
        shapes.of[i] = skf__empty(&SKF_DIMS(shape->rank), SKF_I64, skf__cpu(), skf__row_major());
        if (!shapes.of[i] || !skf__write_host(shapes.of[i], shape->dim))
            return 0;
    }
    return follow_numbers(m, &shapes);
}

/* Reshape works out one length by itself and can keep others, which runtimes understand better than arithmetic. */
static skf_onnx_value leave_lengths(skf__merger *m, const versions *v, skf_onnx_value x)
{
    const int64_t count = v->of[0]->numel;
    if (v->of[0]->dtype != SKF_I64 || count > SKF_MAX_RANK)
        return 0;
    int64_t lengths[SKF_MAX_RANK], open = 0, changing = 0;
    for (int64_t i = 0; i < count; i++) {
        bool same = true, kept = is_measured(m, x);
        for (size_t trace = 0; trace < m->count; trace++) {
            same &= number_at(v, trace, i) == number_at(v, 0, i);
            kept = kept && number_at(v, trace, i) == (double)twin_of(m, trace, x)->shape.dim[i];
        }
        lengths[i] = same ? (int64_t)number_at(v, 0, i) : kept ? 0 : -1;
        open += lengths[i] < 0;
        changing += lengths[i] < 1;
    }
    for (int64_t i = 0; changing == 1 && i < count; i++)
        lengths[i] = lengths[i] < 1 ? -1 : lengths[i];
    return open <= 1 ? skf__emit_integers(m->graphs, lengths, count) : 0;
}

static size_t largest(const skf__merger *m, const versions *v)
{
    size_t found = 0;
    for (size_t trace = 1; trace < m->count; trace++)
        found = v->of[trace]->numel >= v->of[found]->numel ? trace : found;
    return found;
}

static bool grows(const skf__merger *m, const versions *v, int32_t axis)
{
    bool differs = false;
    for (size_t trace = 1; trace < m->count; trace++)
        differs |= v->of[trace]->shape.dim[axis] != v->of[0]->shape.dim[axis];
    return differs;
}

/* A constant such as zeros([batch, width]), which repeats one slice along the axes that grow. */
static skf_onnx_value follow_repeats(skf__merger *m, const versions *v, skf_onnx_value shape)
{
    skf_onnx_graph *g = m->graphs;
    const skf__tensor *last = v->of[largest(m, v)];
    skf__tensor window = *last;
    for (int32_t axis = 0; axis < last->shape.rank; axis++)
        if (grows(m, v, axis))
            window.shape.dim[axis] = skf__min(last->shape.dim[axis], 1);
    skf__tensor_update(&window);
    SKF__OWNED skf__tensor *slice = skf__convert(&window, last->dtype, skf__cpu(), skf__row_major());
    for (size_t i = 0; slice && i < m->count; i++) {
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
static skf_onnx_value follow_sequence(skf__merger *m, const versions *v, skf_onnx_value shape)
{
    skf_onnx_graph *g = m->graphs;
    const size_t longest = largest(m, v);
    const skf__tensor *last = v->of[longest];
    const skf_dtype dtype = last->dtype;
    int32_t axis = 0;
    while (axis < last->shape.rank - 1 && !grows(m, v, axis))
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
        const double first = number_at(v, longest, at), span = number_at(v, longest, at + gaps * inner) - first;
        skf__store_double(starts, dtype, i, first);
        skf__store_double(steps, dtype, i, span / (double)gaps);
        for (size_t trace = 0; trace < m->count; trace++) {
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

skf_onnx_value skf__follow_constant(skf__merger *m, const skf__graph_node *reader, size_t input)
{
    const skf_onnx_value value = reader->inputs[input];
    const skf__graph_value *first = &m->graphs->values[value];
    const bool is_new_shape = input == 1 && !reader->domain && strcmp(reader->type, "Reshape") == 0 && first->uses == 1;
    bool shared = true;
    for (size_t i = 1; i < m->count; i++) {
        const skf__graph_value *twin = twin_of(m, i, value);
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
    for (size_t i = 0; i < m->count; i++) {
        v.of[i] = skf__constant_on_host(&m->graphs[i], m->twins[i][value]);
        if (!v.of[i])
            return 0;
        same_shape &= skf__same_dims(&v.of[i]->shape, &v.of[0]->shape);
        same = same && same_shape && memcmp(skf__access(v.of[i]), skf__access(v.of[0]), skf__bytes(v.of[0])) == 0;
    }
    if (same)
        return value;
    if (same_shape) {
        const skf_onnx_value general = is_new_shape ? leave_lengths(m, &v, reader->inputs[0]) : 0;
        return general ? general : follow_numbers(m, &v);
    }
    const skf_onnx_value shape = follow_shape(m, &v), repeats = shape ? follow_repeats(m, &v, shape) : 0;
    return shape && !repeats ? follow_sequence(m, &v, shape) : repeats;
}
