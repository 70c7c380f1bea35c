/* Repeating each slice of a tensor where it stands. */
#include "ops/dispatch/table.h"
#include "ops/index/indexed.h"

#include <inttypes.h>

#define WHO "repeat_interleave"

typedef struct {
    int32_t axis;
    int64_t each;  /* the count, if there is no tensor of them */
    int64_t total; /* the result's length */
} repeat_attrs;

static bool infer_repeat(skf__call *call)
{
    const repeat_attrs *attrs = call->attrs;
    skf_dims shape = call->inputs[0]->shape;
    shape.dim[attrs->axis] = attrs->total;
    return skf__check_shape(&shape, WHO);
}

/* The slice at each place of the result is the number of runs that have ended by then. Counts that are negative or do
 * not add up to the total give an index that is out of range. */
static skf_tensor slices_for(skf_tensor repeats, int64_t length, int64_t total)
{
    const skf_tensor counts = skf_expand(skf__cast(repeats, SKF_I64), SKF_DIMS(length));
    const skf_tensor ends = skf_where(skf_lt(counts, skf_scalar(0)), counts, skf_cumsum(counts, 0));
    const skf_tensor none = skf_zeros(SKF_DIMS(total + 1), .dtype = SKF_I64, .device = skf_device_of(repeats));
    const skf_tensor ended = skf_index_add(none, 0, ends, skf_full_like(ends, 1));
    return skf_cumsum(skf_narrow(ended, 0, 0, total), 0);
}

/* The same from counts that have been checked. A short run is written at full width, and the next one overwrites the
 * excess, so that few branches depend on the counts. */
static skf_tensor slices_on_host(skf__tensor *repeats, int64_t length, int64_t total)
{
    enum { WIDTH = 8 };
    SKF__OWNED skf__tensor *dense = skf__dense_as(repeats, SKF_I64, skf__row_major());
    skf__tensor *slices =
        dense ? skf__empty(&SKF_DIMS(total + WIDTH), SKF_I64, repeats->device, skf__row_major()) : NULL;
    const int64_t *counts = skf__access(dense);
    int64_t *out = skf__access(slices);
    for (int64_t slice = 0, start = 0; slices && slice < length; slice++) {
        const int64_t end = start + counts[dense->numel > 1 ? slice : 0];
        for (; start < end; start += WIDTH)
            for (int64_t i = 0; i < WIDTH; i++)
                out[start + i] = slice;
        start = end;
    }
    return skf_narrow(skf__handle(slices), 0, 0, total);
}

static skf_tensor compose_repeat(const skf_tensor *inputs, const void *attributes)
{
    const repeat_attrs *attrs = attributes;
    skf_dims shape = skf_shape(inputs[0]);
    if (!skf_is_none(inputs[1])) {
        skf__tensor *repeats = skf__resolve(inputs[1], WHO);
        const int64_t length = shape.dim[attrs->axis];
        return skf_index_select(inputs[0], attrs->axis,
                                skf__can_look(repeats) ? slices_on_host(repeats, length, attrs->total)
                                                       : slices_for(inputs[1], length, attrs->total));
    }
    const int64_t slices = skf__product(&shape, 0, attrs->axis + 1),
                  inner = skf__product(&shape, attrs->axis + 1, shape.rank);
    const skf_tensor copies =
        skf_expand(skf_reshape(inputs[0], SKF_DIMS(slices, 1, inner)), SKF_DIMS(slices, attrs->each, inner));
    shape.dim[attrs->axis] = attrs->total;
    return skf_reshape(copies, shape);
}

static const skf__op op_repeat_interleave = {
    .name = WHO,
    .attrs_size = sizeof(repeat_attrs),
    .optional = SKF__IN(1),
    .infer = infer_repeat,
    .compose = compose_repeat,
};

static bool check_count(double count)
{
    return count >= 0 || skf__fail(SKF_EINVAL, WHO, "a count of repeats is %.0f, but none can be negative", count);
}

static bool check_counts(const skf__tensor *repeats, const skf__tensor *x, int32_t axis)
{
    if (repeats->shape.rank > 1 || (repeats->numel != 1 && repeats->numel != x->shape.dim[axis]))
        return skf__fail(SKF_ESHAPE, WHO,
                         "repeats %s must have one count, or one for each slice along axis %d of input %s",
                         SKF__DIMS_TEXT(&repeats->shape), axis, SKF__DIMS_TEXT(&x->shape));
    return skf__check_integers(repeats, WHO, "repeats");
}

/* Sums in f64, which cannot wrap. */
static bool read_total(skf_tensor repeats, const skf__tensor *t, int64_t length, double *total)
{
    if (!skf__may_read(t, WHO) || (t->numel > 0 && !check_count(skf_item(skf_min(repeats)))))
        return false;
    *total = skf_item(skf_sum(skf__cast(repeats, SKF_F64))) * (double)(t->numel == 1 ? length : 1);
    return *total >= 0;
}

static bool find_total(const skf__tensor *x, skf_tensor repeats, int64_t told, repeat_attrs *attrs)
{
    const skf__tensor *t = skf__resolve(repeats, WHO);
    const int64_t length = x->shape.dim[attrs->axis];
    double total = (double)told;
    if (t && t->is_scalar && t->is_integer) {
        attrs->each = t->integer;
        total = t->scalar * (double)length;
        if (!check_count(t->scalar))
            return false;
    } else if (!t || !check_counts(t, x, attrs->axis) ||
               ((told <= 0 || skf__can_look(t)) && !read_total(repeats, t, length, &total))) {
        return false;
    }
    if (total >= 0x1p53)
        return skf__fail(SKF_ELIMIT, WHO, "the result would have %g slices", total);
    attrs->total = (int64_t)total;
    return told == 0 || told == attrs->total ||
           skf__fail(SKF_EINVAL, WHO, "output_size is %" PRId64 ", but the repeats add up to %" PRId64, told,
                     attrs->total);
}

static skf_tensor repeat(skf_tensor x, skf_tensor repeats, int axis, int64_t output_size)
{
    const skf__tensor *t = skf__resolve(x, WHO);
    repeat_attrs attrs = {.each = -1};
    if (!t || !skf__resolve_axis(axis, t->shape.rank, WHO, &attrs.axis))
        return SKF__POISON;
    if (t->shape.rank == 0)
        return repeat(skf_reshape(x, SKF_DIMS(1)), repeats, 0, output_size);
    return find_total(t, repeats, output_size, &attrs)
               ? SKF__APPLY(&op_repeat_interleave, &attrs, x, attrs.each < 0 ? repeats : SKF_NONE)
               : SKF__POISON;
}

skf_tensor skf_repeat_interleave_with(skf_tensor x, skf_tensor repeats, int axis,
                                      const skf_repeat_interleave_options *options)
{
    SKF__BLAME(WHO);
    if (!(options = SKF__READ_OPTIONS(options, WHO)))
        return SKF__POISON;
    const skf_scope scope = skf_scope_begin();
    return skf__scope_return(scope, repeat(x, repeats, axis, options->output_size));
}

const skf__op *const skf__ops_repeat[] = {&op_repeat_interleave, NULL};
