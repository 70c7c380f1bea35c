/* Batch norm over all ranks, on the ordinary kernels.
 *
 * It is evaluation-mode batch norm with the statistics of the whole batch. That op's gradient for x leaves out what
 * flows through the statistics, which depends only on the gradients of the weight and the bias. So those two pass
 * through the op that finds the statistics, whose backward rule supplies the missing term. */
#include "core/blame.h"
#include "dist/world.h"
#include "ops/nn/norm.h"

#define WHO "sync_batch_norm"

enum { WEIGHT, BIAS, MEAN, VARIANCE, OUTPUTS };

typedef struct {
    skf_norm_options options;
    skf__norm_attrs attrs;
} settings;

static skf_tensor over_ranks(skf_tensor t)
{
    return skf_sum(t, .axes = SKF_DIMS(0));
}

/* f64 [3, channels]: this rank's mean, biased variance and count. */
static skf_tensor local_statistics(skf_tensor x, skf_dtype dtype)
{
    const int64_t channels = skf_size(x, 1), count = channels ? skf_numel(x) / channels : 0;
    const char *device = skf_device_of(x);
    skf_tensor rows[3];
    for (int i = 0; i < 3; i++)
        rows[i] = skf_full(SKF_DIMS(channels), i == 2 ? (double)count : 0, .dtype = i == 2 ? SKF_F64 : dtype,
                           .device = device);
    if (count == 1)
        rows[0] = skf_reshape(x, SKF_DIMS(channels));
    else if (count > 1) /* its output is deferred, and never computed */
        skf_batch_norm(x, .running_mean = rows[0], .running_var = rows[1], .momentum = 1, .biased_running_var = true);
    for (int i = 0; i < 2; i++)
        rows[i] = skf__cast(rows[i], SKF_F64);
    return skf_stack(rows, 3, 0);
}

static void track(skf_tensor running, skf_tensor value, skf_tensor momentum)
{
    if (!skf_is_none(running))
        skf_add_(running, skf_mul(momentum, skf_sub(value, running)));
}

static void statistics_forward(skf_context *context, const skf_tensor *inputs, skf_tensor *outputs)
{
    const settings *s = skf_context_state(context);
    const skf_tensor x = inputs[SKF__NORM_X], one = skf_scalar(1);
    const skf_dtype dtype = skf__compute_dtype(skf_dtype_of(x));
    const skf_tensor all = skf_all_gather(local_statistics(x, dtype));
    const skf_tensor means = skf_select(all, 1, 0), counts = skf_select(all, 1, 2), total = over_ranks(counts);
    /* Reading the count would wait for a GPU. */
    if (skf_numel(total) > 0 && strcmp(skf_device_of(x), "cpu") == 0 && skf_item(skf_select(total, 0, 0)) == 1)
        skf__raise(SKF_ESHAPE, WHO, "the ranks have one value per channel, from which training can get no variance");
    const skf_tensor count = skf_maximum(total, one), mean = skf_div(over_ranks(skf_mul(counts, means)), count);
    const skf_tensor spread =
        over_ranks(skf_mul(counts, skf_add(skf_select(all, 1, 1), skf_square(skf_sub(means, mean)))));
    const skf_tensor variance = skf_div(spread, count);
    const skf_tensor momentum = skf_mul(skf_minimum(total, one), skf_scalar(s->attrs.momentum));
    track(s->options.running_mean, mean, momentum);
    track(s->options.running_var, s->attrs.biased ? variance : skf_div(spread, skf_maximum(skf_sub(count, one), one)),
          momentum);

    outputs[MEAN] = skf__cast(mean, dtype);
    outputs[VARIANCE] = skf__cast(variance, dtype);
    for (int i = WEIGHT; i <= BIAS; i++) {
        const skf_tensor given = inputs[SKF__NORM_WEIGHT + i];
        outputs[i] = skf_is_none(given) ? skf_full_like(outputs[MEAN], i == WEIGHT) : skf__cast(given, dtype);
    }
    const skf_tensor rstd = skf_rsqrt(skf_add(variance, skf_scalar(s->attrs.eps)));
    const skf_tensor saved[] = {x, outputs[MEAN], outputs[VARIANCE],
                                skf__cast(skf_neg(skf_div(skf_mul(outputs[WEIGHT], rstd), count)), dtype)};
    for (size_t i = 0; i < SKF__COUNT(saved); i++)
        skf_context_save(context, saved[i]);
}

/* The missing term is -weight * rstd / count * (normalized x * sum of dweight + sum of dbias): one more norm of x. */
static void statistics_backward(skf_context *context, const skf_tensor *grads, skf_tensor *input_grads)
{
    const settings *s = skf_context_state(context);
    if (skf__mode(SKF__MODE_GRAD)) {
        skf__raise(SKF_EGRAD, WHO, "it has no second derivative on several ranks");
        return;
    }
    input_grads[SKF__NORM_WEIGHT] = grads[WEIGHT];
    input_grads[SKF__NORM_BIAS] = grads[BIAS];
    if (!skf_context_wants(context, SKF__NORM_X))
        return;
    const skf_tensor sums = skf_stack(grads, 2, 0);
    skf_all_reduce_(sums, SKF_RANKS_SUM);
    const skf_tensor scaled = skf_mul(sums, skf_context_saved(context, 3));
    input_grads[SKF__NORM_X] =
        skf_batch_norm(skf_context_saved(context, 0), .weight = skf_select(scaled, 0, WEIGHT),
                       .bias = skf_select(scaled, 0, BIAS), .running_mean = skf_context_saved(context, 1),
                       .running_var = skf_context_saved(context, 2), .eps = s->attrs.eps, .eval = true);
}

/* Plain batch norm of no samples checks every argument, and changes nothing. */
static bool check_arguments(skf_tensor x, const skf_norm_options *options)
{
    SKF_SCOPED;
    skf_dims shape = skf_shape(x);
    shape.dim[0] = 0;
    if (skf_error() == SKF_OK)
        skf_batch_norm_with(skf_zeros(shape, .dtype = skf_dtype_of(x), .device = skf_device_of(x)), options);
    return skf_error() == SKF_OK;
}

skf_tensor skf_sync_batch_norm_with(skf_tensor x, const skf_norm_options *options)
{
    SKF__BLAME(WHO);
    settings s = {0};
    if (!skf__read_norm_options(options, WHO, &s.options, &s.attrs))
        return SKF__POISON;
    if (s.options.eval || skf_world_size() == 1)
        return skf_batch_norm_with(x, options);
    const skf_scope scope = skf_scope_begin();
    skf_tensor y = SKF__POISON, found[OUTPUTS];
    if (check_arguments(x, options)) {
        const skf_tensor inputs[] = {skf__from_format(x, s.options.data_format, WHO), s.options.weight, s.options.bias};
        skf_custom(inputs, SKF__COUNT(inputs), found, OUTPUTS, .name = WHO, .forward = statistics_forward,
                   .backward = statistics_backward, .state = &s, .state_bytes = sizeof s, .amp = SKF_CUSTOM_UNCAST,
                   .higher_order = true);
        y = skf_batch_norm(x, .weight = found[WEIGHT], .bias = found[BIAS], .running_mean = skf_detach(found[MEAN]),
                           .running_var = skf_detach(found[VARIANCE]), .eps = s.attrs.eps, .eval = true,
                           .data_format = s.options.data_format);
    }
    skf__leave_collective(skf_error() == SKF_OK);
    return skf__scope_return(scope, y);
}
