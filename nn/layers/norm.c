/* The five normalization layers. */
#include "nn/layers/build.h"
#include "ops/dispatch/dispatch.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    skf_norm_options options;
    skf_tensor batches; /* num_batches_tracked, or none */
    int64_t groups;
    skf_dims shape; /* of the weight, whether or not there is one */
} norm;

static skf_norm_options in_present_mode(const skf_module *m)
{
    skf_norm_options options = ((const norm *)m->state)->options;
    options.eval = !m->training;
    return options;
}

static bool count_batch(skf_tensor batches)
{
    skf__tensor *counter = skf__resolve(batches, "batch_norm");
    if (!counter || !skf__begin_write(counter, "batch_norm"))
        return false;
    ++*(uint64_t *)skf__access(counter);
    skf__note_increment(counter->storage->buffer);
    return true;
}

static skf_tensor batch_norm_forward(skf_module *self, skf_tensor x)
{
    const norm *layer = self->state;
    const skf_norm_options options = in_present_mode(self);
    const skf_tensor y = (self->batch_norm ? self->batch_norm : skf_batch_norm_with)(x, &options);
    const bool counts =
        self->training && !skf_is_none(layer->batches) && skf_error() == SKF_OK && !skf__mode(SKF__MODE_RERUN);
    return !counts || count_batch(layer->batches) ? y : SKF__POISON;
}

static skf_tensor instance_norm_forward(skf_module *self, skf_tensor x)
{
    const skf_norm_options options = in_present_mode(self);
    return skf_instance_norm_with(x, &options);
}

static skf_tensor group_norm_forward(skf_module *self, skf_tensor x)
{
    const norm *layer = self->state;
    return skf_group_norm_with(x, layer->groups, &layer->options);
}

/* With no weight, the op has nothing to hold x's last axes against. */
static bool check_last_axes(const skf_module *m, skf_tensor x)
{
    const skf_dims *shape = &((const norm *)m->state)->shape;
    const skf__tensor *t = skf__resolve(x, m->kind);
    if (!t)
        return false;
    const int32_t first = t->shape.rank - shape->rank;
    return (first >= 0 && memcmp(t->shape.dim + first, shape->dim, (size_t)shape->rank * sizeof *shape->dim) == 0) ||
           skf__fail(SKF_ESHAPE, m->kind, "input %s does not end in %s", SKF__DIMS_TEXT(&t->shape),
                     SKF__DIMS_TEXT(shape));
}

static skf_tensor layer_norm_forward(skf_module *self, skf_tensor x)
{
    const norm *layer = self->state;
    return check_last_axes(self, x) ? skf_layer_norm_with(x, -layer->shape.rank, &layer->options) : SKF__POISON;
}

static skf_tensor rms_norm_forward(skf_module *self, skf_tensor x)
{
    const norm *layer = self->state;
    return check_last_axes(self, x) ? skf_rms_norm_with(x, -layer->shape.rank, &layer->options) : SKF__POISON;
}

static void add_running_stats(skf_module *m)
{
    SKF_SCOPED;
    norm *layer = m->state;
    layer->options.running_mean = skf_module_add_buffer(m, "running_mean", skf_zeros(layer->shape));
    layer->options.running_var = skf_module_add_buffer(m, "running_var", skf_ones(layer->shape));
    layer->batches =
        skf_module_add_buffer(m, "num_batches_tracked", skf_zeros((skf_dims){0}, .dtype = SKF_I64, .device = "cpu"));
    if (!m->incomplete)
        m->members[m->member_count - 1].is_counter = true;
}

static bool check_norm(const char *who, const skf_dims *shape, const skf_nn_norm_options *options)
{
    if (!skf__check_dims(shape, who) || !skf__check_count(shape->rank, who, "the shape's rank"))
        return false;
    for (int32_t i = 0; i < shape->rank; i++)
        if (!skf__check_count(shape->dim[i], who, "a size"))
            return false;
    if (!(options->eps >= 0 && isfinite(options->eps)))
        return skf__fail(SKF_EINVAL, who, "eps is %g, but must be finite and not negative", options->eps);
    return skf__check_probability(options->momentum, who, "momentum") && skf__check_format(options->data_format, who);
}

static skf_module *norm_layer(const char *who, skf__forward forward, skf_dims shape, const skf_nn_norm_options *given)
{
    SKF__BLAME(who);
    skf_nn_norm_options copy;
    const skf_nn_norm_options *options = &copy;
    if (!SKF__COPY_OPTIONS(&copy, given, who) || !check_norm(who, &shape, options))
        return NULL;
    const norm initial = {*SKF__PLAIN_OPTIONS(skf_norm_options, .eps = options->eps, .momentum = options->momentum,
                                              .data_format = options->data_format,
                                              .biased_running_var = options->biased_running_var),
                          .shape = shape};
    skf_module *m = skf__layer(skf__kind_of(who), forward, &initial, sizeof initial);
    if (!m)
        return NULL;
    norm *layer = m->state;
    m->keeps_f32 = true;
    if (!options->no_affine)
        layer->options.weight = skf__add_initialized(m, "weight", skf_ones(shape), skf__row_major());
    if (!options->no_affine && !options->no_bias && forward != rms_norm_forward)
        layer->options.bias = skf__add_initialized(m, "bias", skf_zeros(shape), skf__row_major());
    if (!options->no_running_stats && (forward == batch_norm_forward || forward == instance_norm_forward))
        add_running_stats(m);
    return skf__finish(m);
}

skf_module *skf_nn_batch_norm_with(int64_t channels, const skf_nn_norm_options *options)
{
    return norm_layer("nn_batch_norm", batch_norm_forward, SKF_DIMS(channels), options);
}

skf_module *skf_nn_instance_norm_with(int64_t channels, const skf_nn_instance_norm_options *options)
{
    const char *who = "nn_instance_norm";
    options = SKF__READ_OPTIONS(options, who);
    if (!options)
        return NULL;
    return norm_layer(who, instance_norm_forward, SKF_DIMS(channels),
                      SKF__PLAIN_OPTIONS(skf_nn_norm_options, .eps = options->eps, .momentum = options->momentum,
                                         .no_affine = !options->affine, .no_running_stats = !options->running_stats,
                                         .data_format = options->data_format));
}

skf_module *skf_nn_group_norm_with(int64_t groups, int64_t channels, const skf_nn_norm_options *options)
{
    const char *who = "nn_group_norm";
    if (!skf__check_count(groups, who, "groups"))
        return NULL;
    if (channels % groups) {
        skf__raise(SKF_EINVAL, who, "groups=%" PRId64 " must divide channels=%" PRId64, groups, channels);
        return NULL;
    }
    skf_module *m = norm_layer(who, group_norm_forward, SKF_DIMS(channels), options);
    if (m)
        ((norm *)m->state)->groups = groups;
    return m;
}

skf_module *skf_nn_layer_norm_with(skf_dims shape, const skf_nn_norm_options *options)
{
    return norm_layer("nn_layer_norm", layer_norm_forward, shape, options);
}

skf_module *skf_nn_rms_norm_with(skf_dims shape, const skf_nn_norm_options *options)
{
    return norm_layer("nn_rms_norm", rms_norm_forward, shape, options);
}
