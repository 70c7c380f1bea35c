/* The steps that random programs are made of. Each draws its choices in statements of their own, since the order of a
 * call's arguments is the compiler's. */
#include "tests/programs/program.h"

#include <stdlib.h>

enum { MOST_ELEMENTS = 6000 };

/* How near a kink a value may be before another order of summation could move it across. */
static double margin(const program *p)
{
    return p->dtype == SKF_F64 ? 1e-9 : 1e-4;
}

/* Zeros are safe: they come from a ReLU, dropout or padding, and so are exact in every run. */
static bool clear_of_kinks(program *p, skf_tensor x)
{
    bool *safe = &p->verdicts->safe[p->verdict_count++];
    if (!p->verdicts->decided && skf_error() == SKF_OK) {
        double *values = read_doubles(x);
        *safe = true;
        for (int64_t i = 0, count = skf_numel(x); i < count; i++)
            *safe &= values[i] == 0 || fabs(remainder(values[i], 3)) > margin(p);
        free(values);
    }
    return *safe || !p->tracked;
}

static bool clear_of_ties(program *p, skf_tensor x, const skf_pool_options *window)
{
    bool *safe = &p->verdicts->safe[p->verdict_count++];
    if (!p->verdicts->decided) {
        SKF_SCOPED;
        skf_set_grad(false);
        uint64_t state = 0;
        const skf_tensor noise = draw_tensor(&state, skf_shape(x), -margin(p), margin(p), p->dtype);
        const skf_tensor nudge = skf_masked_fill(noise, skf_eq(x, skf_scalar(0)), 0);
        skf_tensor up = SKF_NONE, down = SKF_NONE;
        skf_pool_options options = *window;
        options.indices = &up;
        skf_max_pool2d_with(skf_add(x, nudge), &options);
        options.indices = &down;
        skf_max_pool2d_with(skf_sub(x, nudge), &options);
        *safe = skf_item(skf_all(skf_eq(up, down))) == 1;
    }
    return *safe || !p->tracked;
}

static skf_tensor leaky(skf_tensor x)
{
    return skf_leaky_relu(x, 0.1);
}

static skf_tensor elu(skf_tensor x)
{
    return skf_elu(x, 1.5);
}

static skf_tensor activate(program *p, skf_tensor x)
{
    static skf_tensor (*const kinked[])(skf_tensor) = {skf_relu, skf_relu,  skf_relu,      skf_relu,        skf_relu6,
                                                       leaky,    skf_relu6, skf_hardswish, skf_hardsigmoid, elu};
    static skf_tensor (*const smooth[])(skf_tensor) = {skf_silu, skf_gelu,    skf_gelu_tanh,
                                                       skf_tanh, skf_sigmoid, skf_softplus};
    const bool wants_kink = chance(p, 0.7);
    const int choice = below(p, 30);
    return remember(p, (wants_kink && clear_of_kinks(p, x) ? kinked[choice % 10] : smooth[choice % 6])(x));
}

static skf_tensor maybe_activate(program *p, skf_tensor x)
{
    return chance(p, 0.7) ? activate(p, x) : x;
}

static int64_t divisor_of(program *p, int64_t number)
{
    int64_t divisor = 1 + below(p, number);
    while (number % divisor != 0)
        divisor--;
    return divisor;
}

static skf_tensor normalize(program *p, skf_tensor x)
{
    const skf_dims shape = skf_shape(x);
    const int kind = below(p, 10);
    const skf_dims each = SKF_DIMS(shape.dim[kind >= 8 ? 3 : 1]);
    /* A large eps bounds what a nearly constant group does to rounding errors. */
    skf_norm_options options = {.struct_size = sizeof options, .eps = 0.01};
    options.weight = chance(p, 0.85) ? new_parameter(p, each, -1.5, 1.5) : SKF_NONE;
    options.bias = chance(p, 0.85) && kind != 9 ? new_parameter(p, each, -1, 1) : SKF_NONE;
    if (kind <= 5 && chance(p, 0.6)) {
        options.running_mean = new_buffer(p, each, -1, 1);
        options.running_var = new_buffer(p, each, 0.5, 2);
        options.eval = chance(p, 0.4);
    }
    return remember(p, kind <= 4   ? skf_batch_norm_with(x, &options)
                       : kind == 5 ? skf_instance_norm_with(x, &options)
                       : kind <= 7 ? skf_group_norm_with(x, divisor_of(p, shape.dim[1]), &options)
                       : kind == 8 ? skf_layer_norm_with(x, -1, &options)
                                   : skf_rms_norm_with(x, -1, &options));
}

static skf_tensor convolve_to(program *p, skf_tensor x, int64_t out, int32_t stride)
{
    const int64_t in = skf_size(x, 1), kernel = chance(p, 0.4) ? 1 : 2 + below(p, 2);
    const int64_t groups = in == out && chance(p, 0.4) ? chance(p, 0.6) ? in : divisor_of(p, in) : 1;
    const double bound = 2 / sqrt((double)(in * kernel * kernel) / (double)groups);
    const skf_tensor weight = new_parameter(p, SKF_DIMS(out, in / groups, kernel, kernel), -bound, bound);
    const skf_tensor bias = chance(p, 0.5) ? new_parameter(p, SKF_DIMS(out), -1, 1) : SKF_NONE;
    const int32_t dilation = chance(p, 0.1) ? 2 : 1;
    return remember(p, skf_conv2d(x, weight, .bias = bias, .groups = (int32_t)groups, .stride = stride,
                                  .dilation = dilation, .pad_mode = SKF_PAD_SAME));
}

static bool can_shrink(skf_tensor x)
{
    return skf_size(x, 2) >= 5 && skf_size(x, 3) >= 5;
}

static skf_tensor convolve(program *p, skf_tensor x)
{
    const int64_t most = MOST_ELEMENTS * skf_size(x, 1) / skf_numel(x);
    const int64_t out = chance(p, 0.5) ? skf_size(x, 1) : 2 + below(p, most < 24 ? most + 1 : 24);
    return maybe_activate(p, convolve_to(p, x, out, chance(p, 0.15) && can_shrink(x) ? 2 : 1));
}

static skf_tensor pool(program *p, skf_tensor x)
{
    skf_pool_options window = {.struct_size = sizeof window, .kernel = 2 + below(p, 2)};
    window.stride = can_shrink(x) && chance(p, 0.7) ? 2 : 1;
    window.padding = window.kernel == 3 || !can_shrink(x);
    window.ceil_mode = chance(p, 0.2);
    const bool maximum = chance(p, 0.7);
    if (maximum && clear_of_ties(p, x, &window))
        return remember(p, skf_max_pool2d_with(x, &window));
    window.exclude_padding = maximum;
    return remember(p, skf_avg_pool2d_with(x, &window));
}

static skf_tensor add_either_way(program *p, skf_tensor a, skf_tensor b)
{
    return remember(p, chance(p, 0.5) ? skf_add(a, b) : skf_add(b, a));
}

static skf_tensor norm_chain(program *p, skf_tensor x)
{
    skf_tensor y = normalize(p, x);
    if (chance(p, 0.4))
        y = add_either_way(p, y, partner(p, skf_shape(y)));
    y = maybe_activate(p, y);
    return chance(p, 0.35) ? pool(p, y) : y;
}

static skf_tensor residual_block(program *p, skf_tensor x)
{
    const int64_t channels = skf_size(x, 1);
    const skf_tensor branch = normalize(p, convolve_to(p, x, channels, 1));
    const int kind = below(p, 4);
    const skf_tensor skip = kind == 0 ? normalize(p, convolve_to(p, x, channels, 1)) : kind == 1 ? normalize(p, x) : x;
    return maybe_activate(p, add_either_way(p, branch, skip));
}

static skf_tensor combine(program *p, skf_tensor x)
{
    const int kind = below(p, 6);
    const skf_tensor other = kind == 0   ? x
                             : kind == 1 ? new_parameter(p, SKF_DIMS(skf_size(x, 1), 1, 1), -1, 1)
                                         : partner(p, skf_shape(x));
    return maybe_activate(p, kind == 5   ? remember(p, skf_mul(skf_tanh(x), other))
                             : kind == 4 ? remember(p, skf_sub(x, other))
                                         : add_either_way(p, x, other));
}

/* A transformer's or ConvNeXt's block, over the channels of each position. */
static skf_tensor token_block(program *p, skf_tensor x)
{
    const int64_t channels = skf_size(x, 1);
    skf_tensor stream = remember(p, skf_permute(x, SKF_DIMS(0, 2, 3, 1)));
    const skf_tensor weight = new_parameter(p, SKF_DIMS(channels, channels), -0.5, 0.5);
    const skf_tensor bias = chance(p, 0.7) ? new_parameter(p, SKF_DIMS(channels), -1, 1) : SKF_NONE;
    skf_tensor y = maybe_activate(p, remember(p, skf_linear(stream, weight, bias)));
    if (chance(p, 0.7)) {
        stream = add_either_way(p, stream, y);
        y = remember(p,
                     skf_layer_norm(stream, -1, .weight = new_parameter(p, SKF_DIMS(channels), 0.5, 1.5), .eps = 0.01));
        y = chance(p, 0.5) ? add_either_way(p, stream, y) : y;
    }
    return remember(p, skf_permute(y, SKF_DIMS(0, 3, 1, 2)));
}

static skf_tensor view(program *p, skf_tensor x)
{
    const int axis = 1 + below(p, 3), other = 1 + below(p, 3);
    const int64_t length = skf_size(x, axis);
    switch (length < 6 ? 0 : below(p, 4)) {
    case 0:
        return remember(p, skf_transpose(x, axis, other));
    case 1:
        return remember(p, skf_narrow(x, axis, 1, length - 2));
    case 2:
        return remember(p, skf_slice(x, axis, other % 2, length, 2));
    default: {
        const skf_tensor plane = remember(p, skf_unsqueeze(skf_select(x, axis, other), axis));
        return remember(p, skf_add(x, skf_expand(plane, skf_shape(x))));
    }
    }
}

static skf_tensor reshape(program *p, skf_tensor x)
{
    const skf_dims shape = skf_shape(x);
    switch (below(p, 5)) {
    case 0:
        return remember(p, skf_reshape(x, SKF_DIMS(shape.dim[0], shape.dim[1], shape.dim[3], shape.dim[2])));
    case 1:
        return remember(p, skf_reshape(activate(p, remember(p, skf_flatten(x, 1 + below(p, 2), 3))), shape));
    case 2: {
        const skf_tensor groups =
            skf_reshape(x, SKF_DIMS(shape.dim[0], divisor_of(p, shape.dim[1]), -1, shape.dim[2], shape.dim[3]));
        return remember(p, skf_flatten(skf_transpose(remember(p, groups), 1, 2), 1, 2));
    }
    case 3:
        return remember(p, chance(p, 0.5) ? skf_contiguous(x) : skf_clone(x));
    default:
        return remember(p, skf_reorder(x, chance(p, 0.5) ? SKF_DIMS(0, 2, 3, 1) : SKF_DIMS(2, 0, 3, 1)));
    }
}

static skf_tensor reduce(program *p, skf_tensor x)
{
    const int axis = below(p, 4);
    const skf_dims axes = chance(p, 0.5) ? SKF_DIMS(axis) : SKF_DIMS(axis, (axis + 1) % 4);
    switch (below(p, 5)) {
    case 0:
        return remember(p, skf_mul(x, skf_sigmoid(remember(p, skf_global_avg_pool(x)))));
    case 1:
        return remember(p, skf_sub(x, remember(p, skf_mean(x, .axes = axes, .keepdim = true))));
    case 2:
        return remember(p, skf_sub(x, remember(p, skf_logsumexp(x, .axes = axes, .keepdim = true))));
    case 3:
        return remember(p, skf_add(x, skf_tanh(remember(p, skf_var(x, .axes = axes, .keepdim = true)))));
    default:
        return remember(p, chance(p, 0.5) ? skf_softmax(x, axis) : skf_log_softmax(x, axis));
    }
}

static skf_tensor grow(program *p, skf_tensor x)
{
    const int64_t channels = skf_size(x, 1), room = MOST_ELEMENTS / skf_numel(x);
    const int kind = room >= 4 ? below(p, 5) : room >= 2 ? below(p, 2) : -1;
    if (kind < 0)
        return pool(p, x);
    if (kind <= 1) {
        const skf_tensor parts[] = {x, partner(p, skf_shape(x))};
        return remember(p, skf_cat(parts, 2, kind == 0 ? 1 : below(p, 4)));
    }
    if (kind == 2)
        return remember(
            p, skf_upsample(x, .scale = 2, .mode = chance(p, 0.5) ? SKF_UPSAMPLE_NEAREST : SKF_UPSAMPLE_LINEAR));
    const skf_tensor weight = new_parameter(p, SKF_DIMS(channels, channels, kind - 1, kind - 1), -0.5, 0.5);
    const skf_tensor bias = new_parameter(p, SKF_DIMS(channels), -1, 1);
    return maybe_activate(
        p, remember(p, skf_conv_transpose2d(x, weight, .bias = bias, .stride = 2, .pad_mode = SKF_PAD_SAME)));
}

static skf_tensor rearrange(program *p, skf_tensor x)
{
    const int axis = 1 + below(p, 3);
    skf_tensor parts[2];
    switch (below(p, 4)) {
    case 0:
        return remember(p, skf_dropout(x, 0.25));
    case 1:
        return remember(p, skf_pad(x, SKF_DIMS(1, 0), SKF_DIMS(0, 1), .border = (skf_border)below(p, 4)));
    case 2:
        return remember(p, skf_flip(x, SKF_DIMS(axis)));
    default:
        skf_split(x, axis, (const int64_t[]){1, skf_size(x, axis) - 1}, parts, 2);
        return remember(p, skf_cat((const skf_tensor[]){activate(p, parts[1]), parts[0]}, 2, axis));
    }
}

/* `out = norm(x); out += skip; out.relu_()`, as PyTorch's ResNet has it, and other writes that autograd records. */
static skf_tensor write_in_place(program *p, skf_tensor x)
{
    const int start = below(p, 5);
    const skf_tensor y = start <= 1   ? normalize(p, x)
                         : start == 2 ? convolve_to(p, x, skf_size(x, 1), 1)
                         : start == 3 ? remember(p, skf_clone(x))
                                      : add_either_way(p, x, partner(p, skf_shape(x)));
    /* It depends on the values from before the write. */
    const skf_tensor before = chance(p, 0.3) ? add_either_way(p, y, x) : SKF_NONE;
    const int write = below(p, 4);
    if (write <= 2)
        record_status(p, "a write gave status",
                      (write == 2 ? skf_sub_ : skf_add_)(y, write ? x : partner(p, skf_shape(x))));
    if (write == 3 || chance(p, 0.6))
        record_status(p, "a write gave status", clear_of_kinks(p, y) ? skf_relu_(y) : skf_silu_(y));
    return skf_is_none(before) ? y : add_either_way(p, y, before);
}

static skf_tensor part_of(program *p, skf_tensor x)
{
    const int axis = 1 + below(p, 3), other = 1 + below(p, 3);
    const int64_t start = below(p, skf_size(x, axis));
    const skf_tensor part = skf_slice(x, axis, start, INT64_MAX, 1 + below(p, 2));
    return remember(p, chance(p, 0.2)   ? skf_transpose(x, axis, other)
                       : chance(p, 0.3) ? skf_transpose(part, axis, other)
                                        : part);
}

/* Recorded writes to a new tensor and to its views, which another view from before them has to see. */
static skf_tensor write_to_views(program *p, skf_tensor x)
{
    const int start = below(p, 3);
    const skf_tensor y = start == 0   ? normalize(p, x)
                         : start == 1 ? add_either_way(p, x, partner(p, skf_shape(x)))
                                      : remember(p, skf_full_like(x, 0.5));
    const skf_tensor earlier = part_of(p, y);
    for (int writes = 1 + below(p, 2); writes > 0; writes--) {
        const skf_tensor target = chance(p, 0.25) ? y : part_of(p, y);
        const skf_tensor source = remember(p, skf_tanh(partner(p, skf_shape(target))));
        skf_status (*const kinds[])(skf_tensor, skf_tensor) = {skf_copy_, skf_add_, skf_mul_};
        const int kind = below(p, 4);
        record_status(p, "a write gave status", kind < 3 ? kinds[kind](target, source) : skf_silu_(target));
    }
    return add_either_way(p, start == 2 ? skf_add(y, x) : y, skf_mean(skf_sin(earlier)));
}

skf_tensor take_step(program *p, skf_tensor x)
{
#define STEP(name)  \
    {               \
#name, name \
    }
    static const struct {
        const char *name;
        skf_tensor (*take)(program *, skf_tensor);
    } steps[] = {STEP(norm_chain),     STEP(norm_chain),     STEP(norm_chain),     STEP(residual_block),
                 STEP(residual_block), STEP(convolve),       STEP(convolve),       STEP(pool),
                 STEP(activate),       STEP(combine),        STEP(token_block),    STEP(view),
                 STEP(reshape),        STEP(reduce),         STEP(grow),           STEP(rearrange),
                 STEP(write_in_place), STEP(write_in_place), STEP(write_to_views), STEP(write_to_views)};
#undef STEP
    const int choice = below(p, sizeof steps / sizeof *steps);
    /* Small tensors are not fused, so they grow again. */
    const bool small = skf_numel(x) < 1024 && chance(p, 0.7);
    p->step = small ? "grow" : steps[choice].name;
    return small ? grow(p, x) : steps[choice].take(p, x);
}
