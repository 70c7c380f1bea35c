/* The scatters that overwrite or reduce. */
#include "ops/dispatch/table.h"
#include "ops/elementwise/elementwise.h"
#include "ops/index/indexed.h"

#include <math.h>

typedef struct {
    int32_t axis;
    skf_scatter_reduction reduction;
    bool exclude_self;
} reduce_attrs;

static skf__indexed_attrs along(int32_t axis, int32_t rank, skf__exchange exchange)
{
    return (skf__indexed_attrs){exchange, 1U << axis & skf__all_axes(rank), axis, .per_element = true};
}

/* Resolves the axis. */
static bool check_operands(const skf__tensor *x, const skf__tensor *index, const skf__tensor *source, int32_t *axis,
                           const char *who)
{
    if (!skf__check_integers(index, who, "the index") || !skf__resolve_axis(*axis, x->shape.rank, who, axis) ||
        !skf__check_per_element(&x->shape, index, *axis, who))
        return false;
    bool fits = source->shape.rank == 0 || source->shape.rank == index->shape.rank;
    for (int32_t i = 0; i < source->shape.rank; i++)
        fits &= source->shape.dim[i] >= index->shape.dim[i];
    return fits || skf__fail(SKF_ESHAPE, who, "source %s must be at least %s, or have rank 0",
                             SKF__DIMS_TEXT(&source->shape), SKF__DIMS_TEXT(&index->shape));
}

/* The part of the source that the index pairs with. */
static skf_tensor corner(skf_tensor source, const skf_dims *used)
{
    const skf_dims shape = skf_shape(source);
    for (int32_t axis = 0; axis < shape.rank; axis++)
        source = shape.dim[axis] > used->dim[axis] ? skf_narrow(source, axis, 0, used->dim[axis]) : source;
    return source;
}

/* Turns a caller's x, index and source into the op's inputs. */
static bool prepare_scatter(skf_tensor inputs[3], int32_t axis, skf__indexed_attrs *attrs, const char *who)
{
    const skf__tensor *x = skf__resolve(inputs[0], who), *index = x ? skf__resolve(inputs[1], who) : NULL;
    const skf__tensor *source = index ? skf__resolve(inputs[2] = skf__values_for(x, inputs[2], who), who) : NULL;
    if (!source || !check_operands(x, index, source, &axis, who))
        return false;
    inputs[2] = corner(inputs[2], &index->shape);
    *attrs = along(axis, x->shape.rank, SKF__PUT);
    return true;
}

skf_tensor skf_scatter(skf_tensor x, int axis, skf_tensor index, skf_tensor source)
{
    SKF__BLAME("scatter");
    const skf_scope scope = skf_scope_begin();
    skf_tensor inputs[] = {x, index, source};
    skf__indexed_attrs attrs;
    const bool ok = prepare_scatter(inputs, axis, &attrs, "scatter");
    return skf__scope_return(scope, ok ? skf__apply(&skf__op_scatter, inputs, 3, &attrs) : SKF__POISON);
}

skf_status skf_scatter_(skf_tensor target, int axis, skf_tensor index, skf_tensor source)
{
    SKF__BLAME("scatter_");
    SKF_SCOPED;
    skf_tensor inputs[] = {target, index, source};
    skf__indexed_attrs attrs;
    return prepare_scatter(inputs, axis, &attrs, "scatter_")
               ? skf__in_place(&skf__op_scatter, "scatter_", inputs, 3, &attrs)
               : skf_error();
}

static void extreme_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf__indexed_attrs *attrs = skf__attrs(pass);
    const int32_t axis = attrs->leading;
    const skf_tensor x = skf__saved(pass, 0), index = skf__saved(pass, 1), result = skf__saved_output(pass, 0);
    const skf_tensor source_wins = skf__cast(skf_eq(skf__saved(pass, 2), skf_gather(result, axis, index)), SKF_F32);
    const skf_tensor none = skf_zeros(skf_shape(x), .dtype = SKF_F32, .device = skf_device_of(x));
    const skf_tensor winners = skf_scatter_add(none, axis, index, source_wins);
    skf_tensor self_wins = skf_eq(x, result);
    if (attrs->exclude_self)
        self_wins = skf_logical_and(self_wins, skf__equals(winners, 0));
    const skf_tensor share = skf_div(grad, skf_add(winners, self_wins));
    if (skf__wants(pass, 0))
        input_grads[0] = skf_mul(share, self_wins);
    if (skf__wants(pass, 2))
        input_grads[2] = skf_mul(skf_gather(share, axis, index), source_wins);
}

/* What the factors that meet at a position come to. */
typedef struct {
    skf_tensor product; /* of those that are not zero, times the gradient */
    skf_tensor zeros;   /* how many are */
    skf_tensor sum;     /* of those, which is zero but has their gradient */
} factors;

/* The product of all the factors but x, in a form whose own gradient is right among zeros too. */
static skf_tensor product_of_others(const factors *all, skf_tensor x)
{
    const skf_tensor is_zero = skf__equals(x, 0), other_zeros = skf_sub(all->zeros, is_zero);
    const skf_tensor rest = skf_div(all->product, skf_where(is_zero, skf_scalar(1), x));
    const skf_tensor lone_zero = skf_sub(all->sum, skf_where(is_zero, x, skf_scalar(0)));
    const skf_tensor with_zeros = skf_where(skf__equals(other_zeros, 1), lone_zero, skf_scalar(0));
    return skf_mul(rest, skf_where(skf__equals(other_zeros, 0), skf_scalar(1), with_zeros));
}

/* In f64, since the product of all the factors may leave a range that holds the product of the others. */
static void product_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    skf__indexed_attrs attrs = *(const skf__indexed_attrs *)skf__attrs(pass);
    const int32_t axis = attrs.leading;
    const skf_tensor x = skf__cast(skf__saved(pass, 0), SKF_F64), index = skf__saved(pass, 1);
    const skf_tensor source = skf__cast(skf__saved(pass, 2), SKF_F64), one = skf_scalar(1), zero = skf_scalar(0);
    const skf_tensor x_zero = skf__equals(x, 0), source_zero = skf__equals(source, 0);
    const skf_tensor product =
        SKF__APPLY(pass->node->op, &attrs, skf_where(x_zero, one, x), index, skf_where(source_zero, one, source));
    const factors cells = {skf_mul(grad, product),
                           skf_scatter_add(skf__cast(x_zero, SKF_F32), axis, index, skf__cast(source_zero, SKF_F32)),
                           pass->create_graph ? skf_scatter_add(skf_where(x_zero, x, zero), axis, index,
                                                                skf_where(source_zero, source, zero))
                                              : zero};
    if (skf__wants(pass, 0))
        input_grads[0] = product_of_others(&cells, x);
    if (skf__wants(pass, 2)) {
        const factors items = {skf_gather(cells.product, axis, index), skf_gather(cells.zeros, axis, index),
                               pass->create_graph ? skf_gather(cells.sum, axis, index) : zero};
        input_grads[2] = product_of_others(&items, source);
    }
}

#define OPERANDS (SKF__IN(0) | SKF__IN(1) | SKF__IN(2))
#define COMBINES(op_name, saved, rule)                                                                               \
    {                                                                                                                \
        .name = op_name, .attrs_size = sizeof(skf__indexed_attrs), .amp = SKF__AMP_NONE, .needs = {saved, 0, saved}, \
        .infer = skf__infer_indexed_write, .kernel = skf__indexed_write_kernel, .backward = rule                     \
    }
static const skf__op op_product = COMBINES("scatter_prod", OPERANDS, product_backward);
static const skf__op op_extreme = COMBINES("scatter_extreme", OPERANDS | SKF__OUT(0), extreme_backward);

static bool infer_reduce(skf__call *call)
{
    reduce_attrs *attrs = call->attrs;
    const char *who = call->op->name;
    const skf__tensor *x = call->inputs[0];
    if ((uint32_t)attrs->reduction > SKF_SCATTER_AMIN)
        return skf__fail(SKF_EINVAL, who, "%d is not a skf_scatter_reduction", (int)attrs->reduction);
    if (attrs->reduction == SKF_SCATTER_MEAN && x->dtype == SKF_BOOL)
        return skf__fail(SKF_EDTYPE, who, "bools have no mean; cast with skf_to");
    return check_operands(x, call->inputs[1], call->inputs[2], &attrs->axis, who);
}

/* How often the index names each of x's elements, or on the CPU only whether it does if `roughly`. The result has
 * length 1 along the axes that the index is only expanded over. */
static skf_tensor times_named(skf_tensor x, int32_t axis, skf_tensor index, bool roughly)
{
    skf_dims shape = skf_shape(x);
    const skf_dims strides = skf_strides(index);
    for (int32_t i = 0; i < strides.rank; i++) {
        if (i != axis && strides.dim[i] == 0 && shape.dim[i] > 0 && skf_size(index, i) == shape.dim[i]) {
            index = skf_narrow(index, i, 0, 1);
            shape.dim[i] = 1;
        }
    }
    const skf__tensor *t = skf__resolve(x, "scatter_reduce");
    if (roughly && t && skf__can_look(t))
        return skf_scatter(skf_zeros(shape, .dtype = SKF_BOOL, .device = t->device->name), axis, index, skf_scalar(1));
    const skf_tensor none = skf_zeros(shape, .dtype = SKF_I64, .device = skf_device_of(x));
    return skf_scatter_add(none, axis, index, skf_ones(skf_shape(index), .dtype = SKF_I64, .device = skf_device_of(x)));
}

/* The value that changes no result. */
static skf_tensor neutral(skf_scatter_reduction reduction, skf_dtype dtype)
{
    if (reduction != SKF_SCATTER_AMAX && reduction != SKF_SCATTER_AMIN)
        return skf_scalar(reduction == SKF_SCATTER_PROD ? 1 : 0);
    if (skf__is_float(dtype))
        return skf_scalar(reduction == SKF_SCATTER_AMAX ? -INFINITY : INFINITY);
    int64_t lowest, highest;
    skf__whole_range(dtype, &lowest, &highest);
    return skf_scalar(reduction == SKF_SCATTER_AMAX ? lowest : highest);
}

/* On the host, whole rows go by the kernel whose threads can share them out. */
static skf_tensor add_up(skf_tensor x, int32_t axis, skf_tensor index, skf_tensor source)
{
    const skf__tensor *t = skf__resolve(index, "scatter_reduce");
    if (!t || !skf__can_look(t) || !skf__repeats_one_line(t, axis))
        return skf_scatter_add(x, axis, index, source);
    skf__indexed_attrs attrs = along(axis, t->shape.rank, SKF__ADD);
    return SKF__APPLY(&skf__op_scatter, &attrs, x, index, source);
}

static skf_tensor compose_reduce(const skf_tensor *inputs, const void *attributes)
{
    const reduce_attrs *attrs = attributes;
    const skf_scatter_reduction reduction = attrs->reduction;
    const skf_dtype dtype = skf_dtype_of(inputs[0]);
    const skf_dtype inner = reduction == SKF_SCATTER_MEAN ? skf__compute_dtype(dtype) : dtype;
    const skf_tensor index = inputs[1];
    const skf_dims list = skf_shape(index);
    const skf_tensor source = skf_expand(skf__cast(corner(inputs[2], &list), inner), list);
    skf_tensor x = skf__cast(inputs[0], inner);
    const bool counts = attrs->exclude_self || reduction == SKF_SCATTER_MEAN;
    const skf_tensor times = counts ? times_named(x, attrs->axis, index, reduction != SKF_SCATTER_MEAN) : SKF_NONE;
    if (attrs->exclude_self)
        x = skf__cast(skf_where(skf__equals(times, 0), x, neutral(reduction, dtype)), inner);
    if (reduction == SKF_SCATTER_SUM)
        return add_up(x, attrs->axis, index, source);
    if (reduction == SKF_SCATTER_MEAN) {
        const skf_tensor terms =
            attrs->exclude_self ? skf_maximum(times, skf_scalar(1)) : skf_add(times, skf_scalar(1));
        const skf_tensor sums = add_up(x, attrs->axis, index, source);
        return skf__cast((skf__is_float(dtype) ? skf_div : skf_floor_divide)(sums, terms), dtype);
    }
    const bool multiplies = reduction == SKF_SCATTER_PROD;
    skf__indexed_attrs how = along(attrs->axis, list.rank,
                                   multiplies                      ? SKF__MULTIPLY
                                   : reduction == SKF_SCATTER_AMAX ? SKF__RAISE
                                                                   : SKF__LOWER);
    how.exclude_self = attrs->exclude_self;
    return SKF__APPLY(multiplies ? &op_product : &op_extreme, &how, x, index, source);
}

static const skf__op op_scatter_reduce = {
    .name = "scatter_reduce", .attrs_size = sizeof(reduce_attrs), .infer = infer_reduce, .compose = compose_reduce};

skf_tensor skf_scatter_reduce_with(skf_tensor x, int axis, skf_tensor index, skf_tensor source,
                                   skf_scatter_reduction reduction, const skf_scatter_reduce_options *options)
{
    const char *who = op_scatter_reduce.name;
    SKF__BLAME(who);
    const skf__tensor *t = (options = SKF__READ_OPTIONS(options, who)) ? skf__resolve(x, who) : NULL;
    if (!t)
        return SKF__POISON;
    const skf_scope scope = skf_scope_begin();
    reduce_attrs attrs = {axis, reduction, options->exclude_self};
    return skf__scope_return(scope, SKF__APPLY(&op_scatter_reduce, &attrs, x, index, skf__values_for(t, source, who)));
}

const skf__op *const skf__ops_scatter[] = {&op_scatter_reduce, NULL};
