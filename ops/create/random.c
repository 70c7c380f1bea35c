/* Random tensors. */
#include "device/kernels/reduce.h"
#include "ops/create/generate.h"
#include "ops/dispatch/table.h"

/* The positions that sort random keys. */
static bool randperm_kernel(skf__call *call)
{
    const skf__tensor *out = call->outputs[0];
    SKF__OWNED skf__tensor *keys = skf__empty(&SKF_DIMS(2, out->numel), SKF_I64, call->device, skf__row_major());
    SKF__OWNED skf__tensor *positions = skf__empty(&out->shape, SKF_I64, call->device, skf__row_major());
    if (!keys || !positions)
        return false;
    skf__random_args fill = ((const skf__generate_attrs *)call->attrs)->fill;
    fill.dtype = SKF_I64;
    fill.count = out->numel;
    fill.out = skf__access(keys);
    const skf__topk_args sort = {.lines = {1, out->numel, 1},
                                 .k = out->numel,
                                 .dtype = SKF_I64,
                                 .x = fill.out,
                                 .values = (int64_t *)fill.out + out->numel,
                                 .indices = skf__access(positions)};
    return SKF__RUN(call->device, random, &fill) && SKF__RUN(call->device, topk, &sort) && skf__copy(out, positions);
}

SKF__GENERATOR(rand, skf__generate_kernel);
SKF__GENERATOR(uniform, skf__generate_kernel);
SKF__GENERATOR(randn, skf__generate_kernel);
SKF__GENERATOR(normal, skf__generate_kernel);
SKF__GENERATOR(randint, skf__generate_kernel);
SKF__GENERATOR(randperm, randperm_kernel);

static skf_tensor draw(const skf__op *op, skf__generate_attrs *attrs)
{
    if (!skf__check_shape(&attrs->shape, op->name))
        return SKF__POISON;
    attrs->fill.draw = skf__next_draw();
    return skf__generate(op, attrs);
}

/* One element of any floating-point dtype, in its lowest bytes. */
typedef union {
    uint64_t bits;
    double wide;
    float single;
    uint16_t half;
} element;

static double rounded(double value, skf_dtype dtype)
{
    element stored = {0};
    skf__store_double(&stored, dtype, 0, value);
    return skf__load_double(&stored, dtype, 0);
}

/* The dtype's largest value below `bound`. Its bits count magnitudes upward on either side of zero. */
static double largest_below(double bound, skf_dtype dtype)
{
    element stored = {0};
    const double nearest = rounded(bound, dtype);
    if (nearest < bound)
        return nearest;
    skf__store_double(&stored, dtype, 0, nearest == 0 ? -0.0 : nearest);
    stored.bits = nearest > 0 ? stored.bits - 1 : stored.bits + 1;
    return skf__load_double(&stored, dtype, 0);
}

static bool read_float_placement(const skf_tensor_options *options, const char *who, skf__placement *place)
{
    return skf__read_placement(options, SKF_F32, who, place) &&
           (skf__is_float(place->dtype) ||
            skf__fail(SKF_EDTYPE, who, "makes floating-point values, not %s; see skf_randint",
                      skf__dtype_name(place->dtype)));
}

static skf_tensor uniform(const skf__op *op, skf_dims shape, double low, double high, const skf_tensor_options *options)
{
    skf__generate_attrs attrs = {.shape = shape, .fill = {.rule = SKF__FILL_UNIFORM, .start = low, .step = high - low}};
    if (!read_float_placement(options, op->name, &attrs.place))
        return SKF__POISON;
    const skf_dtype dtype = attrs.place.dtype;
    if (!(low <= high) || !isfinite(rounded(low, dtype)) || !isfinite(rounded(high, dtype)) ||
        !isfinite(rounded(high - low, skf__compute_dtype(dtype)))) {
        skf__raise(SKF_EINVAL, op->name, "needs low <= high, and a range that is finite in %s", skf__dtype_name(dtype));
        return SKF__POISON;
    }
    attrs.fill.last = fmax(low, largest_below(high, dtype));
    return draw(op, &attrs);
}

static skf_tensor normal(const skf__op *op, skf_dims shape, double mean, double std, const skf_tensor_options *options)
{
    skf__generate_attrs attrs = {.shape = shape, .fill = {.rule = SKF__FILL_NORMAL, .start = mean, .step = std}};
    if (!isfinite(mean) || !isfinite(std) || std < 0) {
        skf__raise(SKF_EINVAL, op->name, "needs a finite mean, and a finite standard deviation that is not negative");
        return SKF__POISON;
    }
    return read_float_placement(options, op->name, &attrs.place) ? draw(op, &attrs) : SKF__POISON;
}

skf_tensor skf_rand_with(skf_dims shape, const skf_tensor_options *options)
{
    return uniform(&op_rand, shape, 0, 1, options);
}

skf_tensor skf_uniform_with(skf_dims shape, double low, double high, const skf_tensor_options *options)
{
    return uniform(&op_uniform, shape, low, high, options);
}

skf_tensor skf_randn_with(skf_dims shape, const skf_tensor_options *options)
{
    return normal(&op_randn, shape, 0, 1, options);
}

skf_tensor skf_normal_with(skf_dims shape, double mean, double std, const skf_tensor_options *options)
{
    return normal(&op_normal, shape, mean, std, options);
}

static skf_status overwrite(skf_tensor target, skf_tensor (*make)(skf_dims, double, double, const skf_tensor_options *),
                            double first, double second, const char *who)
{
    SKF__BLAME(who);
    const skf__tensor *t = skf__resolve(target, who);
    if (!t)
        return skf_error();
    SKF_SCOPED;
    return skf_copy_(target, make(t->shape, first, second,
                                  SKF__OPTIONS(skf_tensor_options, .dtype = t->dtype, .device = t->device->name)));
}

skf_status skf_uniform_(skf_tensor target, double low, double high)
{
    return overwrite(target, skf_uniform_with, low, high, "uniform_");
}

skf_status skf_normal_(skf_tensor target, double mean, double std)
{
    return overwrite(target, skf_normal_with, mean, std, "normal_");
}

skf_tensor skf_randint_with(skf_dims shape, int64_t low, int64_t high, const skf_tensor_options *options)
{
    const char *who = op_randint.name;
    skf__generate_attrs attrs = {
        .shape = shape,
        .fill = {.rule = SKF__FILL_INTEGERS, .base = (uint64_t)low, .span = (uint64_t)high - (uint64_t)low}};
    if (low >= high) {
        skf__raise(SKF_EINVAL, who, "low %lld is not below high %lld", (long long)low, (long long)high);
        return SKF__POISON;
    }
    if (!skf__read_placement(options, SKF_I64, who, &attrs.place) ||
        !skf__check_holds_range(attrs.place.dtype, low, high - 1, who))
        return SKF__POISON;
    return draw(&op_randint, &attrs);
}

skf_tensor skf_randperm_with(int64_t count, const skf_tensor_options *options)
{
    const char *who = op_randperm.name;
    skf__generate_attrs attrs = {.shape = SKF_DIMS(count), .fill = {.rule = SKF__FILL_INTEGERS, .span = UINT64_MAX}};
    if (!skf__read_placement(options, SKF_I64, who, &attrs.place) ||
        !skf__check_holds_range(attrs.place.dtype, 0, skf__max(count, 1) - 1, who))
        return SKF__POISON;
    return draw(&op_randperm, &attrs);
}

static bool infer_multinomial(skf__call *call)
{
    const skf__multinomial_attrs *attrs = call->attrs;
    const char *who = call->op->name;
    skf_dims shape = call->inputs[0]->shape;
    if (shape.rank < 1 || shape.rank > 2 || shape.dim[shape.rank - 1] == 0)
        return skf__fail(SKF_ESHAPE, who, "weights %s are not [C] or [N, C] with a class", SKF__DIMS_TEXT(&shape));
    if (attrs->count < 1 || (!attrs->replacement && attrs->count > shape.dim[shape.rank - 1]))
        return skf__fail(SKF_EINVAL, who, "cannot draw %lld classes from weights %s%s", (long long)attrs->count,
                         SKF__DIMS_TEXT(&shape), attrs->replacement ? "" : " without replacement");
    shape.dim[shape.rank - 1] = attrs->count;
    return skf__check_float(call, 0, "the weights") && skf__check_shape(&shape, who);
}

static bool check_weights(skf_tensor weights, int64_t needed)
{
    const skf_reduce_options *per_row = SKF__OPTIONS(skf_reduce_options, .axes = SKF_DIMS(-1));
    const skf_tensor zero = skf_scalar(0), positives = skf_sum_with(skf_gt(weights, zero), per_row);
    const skf_tensor is_usable =
        skf_logical_and(skf_ge(skf_amin_with(weights, per_row), zero), skf_isfinite(skf_sum_with(weights, per_row)));
    const skf__tensor *verdict =
        skf__resolve(skf_all(skf_logical_and(is_usable, skf_ge(positives, skf_scalar(needed)))), "multinomial");
    bool ok = false; /* not by skf_item(), which a trace would take for a decision */
    return (verdict && skf__read_host(verdict, &ok) && ok) ||
           skf__fail(SKF_EINVAL, "multinomial",
                     "each row needs finite weights, none negative, of which at least %lld are positive",
                     (long long)needed);
}

/* Bisects every row's running sum at once, for the number of entries that are at most a uniform share of its total. */
static skf_tensor draw_with_replacement(skf_tensor weights, int64_t count)
{
    skf_dims shape = skf_shape(weights);
    const int64_t classes = skf_size(weights, -1);
    const char *device = skf_device_of(weights);
    shape.dim[shape.rank > 1] = count;
    const skf_tensor sums = skf_cumsum(weights, -1);
    const skf_tensor shares = skf_mul(skf_rand(shape, .dtype = SKF_F64, .device = device), skf_narrow(sums, -1, -1, 1));
    skf_tensor found = skf_zeros(shape, .dtype = SKF_I64, .device = device);
    for (int64_t step = INT64_C(1) << (63 - __builtin_clzll((uint64_t)classes | 1)); step > 0; step /= 2) {
        const skf_scope scope = skf_scope_begin();
        const skf_tensor further = skf_minimum(skf_add(found, skf_scalar(step)), skf_scalar(classes));
        const skf_tensor passes = skf_le(skf_gather(sums, -1, skf_sub(further, skf_scalar(1))), shares);
        const skf_tensor previous = found;
        found = skf__scope_return(scope, skf_where(passes, further, found));
        skf_drop(previous);
    }
    return found;
}

static skf_tensor compose_multinomial(const skf_tensor *inputs, const void *op_attrs)
{
    const skf__multinomial_attrs *attrs = op_attrs;
    const skf_tensor weights = skf__cast(skf_detach(inputs[0]), SKF_F64);
    if (!check_weights(weights, attrs->replacement ? 1 : attrs->count))
        return SKF__POISON;
    if (attrs->replacement || attrs->count == 1)
        return draw_with_replacement(weights, attrs->count);
    /* Each class rings after an exponential time whose rate is its weight, and the first to ring are drawn. */
    const skf_tensor chances =
        skf_uniform(skf_shape(weights), DBL_MIN, 1, .dtype = SKF_F64, .device = skf_device_of(weights));
    skf_tensor classes = SKF__POISON;
    skf_topk(skf_div(weights, skf_log(chances)), attrs->count, -1, .smallest = true, .indices = &classes);
    return classes;
}

static const skf__op op_multinomial = {
    .name = "multinomial",
    .attrs_size = sizeof(skf__multinomial_attrs),
    .amp = SKF__AMP_NONE,
    .infer = infer_multinomial,
    .compose = compose_multinomial,
};

skf_tensor skf_multinomial_with(skf_tensor weights, int64_t count, const skf_multinomial_options *options)
{
    if (!(options = SKF__READ_OPTIONS(options, op_multinomial.name)))
        return SKF__POISON;
    skf__multinomial_attrs attrs = {count, options->replacement};
    return SKF__APPLY(&op_multinomial, &attrs, weights);
}

const skf__op *const skf__ops_random[] = {&op_rand,    &op_uniform,  &op_randn,       &op_normal,
                                          &op_randint, &op_randperm, &op_multinomial, NULL};
