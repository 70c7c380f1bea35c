/* Tensors made from a rule, or over the caller's memory. */
#include "ops/create/generate.h"

#include "core/memory.h"
#include "ops/dispatch/table.h"

bool skf__infer_generated(skf__call *call)
{
    const skf__generate_attrs *attrs = call->attrs;
    call->device = attrs->place.device;
    return skf__check_shape(&attrs->shape, call->op->name) &&
           skf__set_output(call, 0, &attrs->shape, attrs->place.dtype) && skf__set_order(call, 0, skf__row_major());
}

bool skf__generate_kernel(skf__call *call)
{
    const skf__tensor *out = call->outputs[0];
    skf__random_args args = ((const skf__generate_attrs *)call->attrs)->fill;
    args.dtype = out->dtype;
    args.count = out->numel;
    args.out = skf__access(out);
    return SKF__RUN(call->device, random, &args);
}

skf_tensor skf__generate(const skf__op *op, skf__generate_attrs *attrs)
{
    SKF__BLAME(op->name);
    return skf__placed(skf__apply(op, NULL, 0, attrs), &attrs->place, op->name);
}

bool skf__check_holds_range(skf_dtype dtype, int64_t first, int64_t last, const char *who)
{
    int64_t lowest, highest;
    skf__whole_range(dtype, &lowest, &highest);
    return (skf__min(first, last) >= lowest && skf__max(first, last) <= highest) ||
           skf__fail(SKF_EDTYPE, who, "%s does not hold every integer from %lld to %lld", skf__dtype_name(dtype),
                     (long long)first, (long long)last);
}

static bool eye_kernel(skf__call *call)
{
    const skf__tensor *out = call->outputs[0];
    skf__tensor diagonal = skf__part_of(out, 1, 0, 1);
    diagonal.shape.dim[0] = skf__min(out->shape.dim[0], out->shape.dim[1]);
    diagonal.strides[0] = out->shape.dim[1] + 1;
    skf__tensor_update(&diagonal);
    return skf__fill(out, 0) && skf__fill(&diagonal, 1);
}

SKF__GENERATOR(arange, skf__generate_kernel);
SKF__GENERATOR(linspace, skf__generate_kernel);
SKF__GENERATOR(eye, eye_kernel);

/* Checks the first and the last value of a sequence against its dtype. */
static bool check_ends(double first, double last, skf_dtype dtype, const char *who)
{
    if (!isfinite(last - first))
        return skf__fail(SKF_EINVAL, who, "start, stop and the distance between them must be finite");
    if (skf__is_float(dtype))
        return true;
    if (fabs(first) >= 0x1p63 || fabs(last) >= 0x1p63)
        return skf__fail(SKF_EDTYPE, who, "%s cannot hold values of 2^63 or more", skf__dtype_name(dtype));
    return skf__check_holds_range(dtype, (int64_t)first, (int64_t)last, who);
}

static bool measure_arange(double start, double stop, double step, skf__generate_attrs *attrs)
{
    const char *who = op_arange.name;
    const skf_dtype dtype = attrs->place.dtype;
    if (!check_ends(start, stop, SKF_F64, who))
        return false;
    const double count = ceil((stop - start) / step);
    if (step == 0 || !isfinite(step) || (step > 0 ? stop < start : stop > start))
        return skf__fail(SKF_EINVAL, who, "the step must be finite, not zero, and lead from start toward stop");
    if (count > 0x1p60)
        return skf__fail(SKF_ELIMIT, who, "the result would have more than 2^60 elements");
    attrs->shape = SKF_DIMS((int64_t)count);
    attrs->fill = (skf__random_args){.rule = SKF__FILL_ARANGE, .start = start, .step = step};
    if (!skf__is_float(dtype) && start == trunc(start) && step == trunc(step) && fabs(step) < 0x1p63) {
        attrs->fill.rule = SKF__FILL_COUNT;
        attrs->fill.base = (uint64_t)skf__to_integer(start);
        attrs->fill.span = (uint64_t)skf__to_integer(step);
    }
    return count == 0 || check_ends(start, start + (count - 1) * step, dtype, who);
}

skf_tensor skf_arange_with(double start, double stop, double step, const skf_tensor_options *options)
{
    skf__generate_attrs attrs;
    if (!skf__read_placement(options, SKF_F32, op_arange.name, &attrs.place) ||
        !measure_arange(start, stop, step, &attrs))
        return SKF__POISON;
    return skf__generate(&op_arange, &attrs);
}

skf_tensor skf_linspace_with(double start, double stop, int64_t count, const skf_tensor_options *options)
{
    const double step = count > 1 ? (stop - start) / (double)(count - 1) : 0;
    skf__generate_attrs attrs = {.shape = SKF_DIMS(count),
                                 .fill = {.rule = SKF__FILL_LINSPACE, .start = start, .step = step, .last = stop}};
    if (!skf__read_placement(options, SKF_F32, op_linspace.name, &attrs.place) ||
        !check_ends(start, stop, attrs.place.dtype, op_linspace.name))
        return SKF__POISON;
    return skf__generate(&op_linspace, &attrs);
}

skf_tensor skf_eye_with(int64_t rows, int64_t columns, const skf_tensor_options *options)
{
    skf__generate_attrs attrs = {.shape = SKF_DIMS(rows, columns)};
    if (!skf__read_placement(options, SKF_F32, op_eye.name, &attrs.place))
        return SKF__POISON;
    return skf__generate(&op_eye, &attrs);
}

/* Checks the caller's geometry, and finds how many bytes it reaches. */
static bool measure_memory(const void *data, const skf_dims *shape, const skf_dims *strides, skf_dtype dtype,
                           size_t *bytes)
{
    const char *who = "wrap";
    if (!skf__check_shape(shape, who) || !skf__check_dims(strides, who))
        return false;
    if (strides->rank > 0 && strides->rank != shape->rank)
        return skf__fail(SKF_ESHAPE, who, "shape %s needs a stride for each axis, not %s", SKF__DIMS_TEXT(shape),
                         SKF__DIMS_TEXT(strides));
    const int64_t count = skf__product(shape, 0, shape->rank);
    int64_t reach = strides->rank > 0 ? 1 : count;
    for (int32_t axis = 0; axis < strides->rank; axis++) {
        int64_t span;
        if (strides->dim[axis] < 0 || __builtin_mul_overflow(strides->dim[axis], shape->dim[axis], &span) ||
            span > (INT64_C(1) << 59) - reach)
            return skf__fail(SKF_EINVAL, who, "strides %s are negative or too large", SKF__DIMS_TEXT(strides));
        reach += span > 0 ? span - strides->dim[axis] : 0;
    }
    *bytes = count > 0 ? (size_t)reach * skf__dtype_size(dtype) : 0;
    if ((uintptr_t)data % skf__dtype_size(dtype) != 0)
        return skf__fail(SKF_EINVAL, who, "data is not aligned for %s", skf__dtype_name(dtype));
    return count == 0 || skf__given(data, who, "data");
}

/* Filled in only once skf_wrap() has succeeded, so that a failed one leaves the memory with its caller. */
typedef struct {
    void (*release)(void *owner);
    void *owner;
} loan;

static void end_loan(void *owner)
{
    loan *terms = owner;
    if (terms->release)
        terms->release(terms->owner);
    skf__free(terms);
}

skf_tensor skf_wrap_with(void *data, skf_dims shape, const skf_wrap_options *options)
{
    const char *who = "wrap";
    SKF__BLAME(who);
    if (!(options = SKF__READ_OPTIONS(options, who)))
        return SKF__POISON;
    const skf_tensor_options *where =
        SKF__OPTIONS(skf_tensor_options, .dtype = options->dtype, .device = options->device ? options->device : "cpu",
                     .requires_grad = options->requires_grad);
    skf__placement place;
    size_t bytes = 0;
    if (!skf__read_placement(where, SKF_F32, who, &place) ||
        !measure_memory(data, &shape, &options->strides, place.dtype, &bytes))
        return SKF__POISON;
    loan *terms = skf__calloc(1, sizeof *terms);
    skf__tensor *t = terms ? skf__wrap(data, bytes, &shape, place.dtype, place.device, end_loan, terms) : NULL;
    if (!t) {
        skf__free(terms);
        return SKF__POISON;
    }
    memcpy(t->strides, options->strides.dim, (size_t)options->strides.rank * sizeof *t->strides);
    skf__tensor_update(t);
    const skf_tensor handle = skf__placed(skf__handle(t), &place, who);
    if (!skf__is_poison(handle))
        *terms = (loan){options->release, options->user};
    return handle;
}

const skf__op *const skf__ops_generate[] = {&op_arange, &op_linspace, &op_eye, NULL};
