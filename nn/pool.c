/* The pooling layers, each of which holds its op's options. */
#include "nn/build.h"

static bool check_no_indices(const skf_tensor *indices, const char *who)
{
    return !indices || skf__fail(SKF_EINVAL, who, "a layer returns one tensor; call the op itself for indices");
}

static skf_module *window_layer(const char *who, skf__forward forward, const skf_pool_options *options)
{
    skf_pool_options copy;
    const bool ok = skf__copy_options(&copy, sizeof copy, options, offsetof(skf_pool_options, indices), who) &&
                    check_no_indices(copy.indices, who) &&
                    (copy.kernel > 0 || copy.kernels[0] > 0 || skf__fail(SKF_EINVAL, who, "set a positive kernel"));
    return ok ? skf__layer(skf__kind_of(who), forward, &copy, sizeof copy) : NULL;
}

static skf_module *adaptive_layer(const char *who, skf__forward forward, const skf_adaptive_pool_options *options)
{
    skf_adaptive_pool_options copy;
    const bool ok =
        skf__copy_options(&copy, sizeof copy, options, sizeof copy, who) && check_no_indices(copy.indices, who);
    return ok ? skf__layer(skf__kind_of(who), forward, &copy, sizeof copy) : NULL;
}

#define POOL_LAYER(name, type, make)                                 \
    static skf_tensor name##_forward(skf_module *self, skf_tensor x) \
    {                                                                \
        return skf_##name##_with(x, self->state);                    \
    }                                                                \
    skf_module *skf_nn_##name##_with(const type *options)            \
    {                                                                \
        return make("nn_" #name, name##_forward, options);           \
    }
POOL_LAYER(max_pool1d, skf_pool_options, window_layer)
POOL_LAYER(max_pool2d, skf_pool_options, window_layer)
POOL_LAYER(max_pool3d, skf_pool_options, window_layer)
POOL_LAYER(avg_pool1d, skf_pool_options, window_layer)
POOL_LAYER(avg_pool2d, skf_pool_options, window_layer)
POOL_LAYER(avg_pool3d, skf_pool_options, window_layer)
POOL_LAYER(adaptive_max_pool1d, skf_adaptive_pool_options, adaptive_layer)
POOL_LAYER(adaptive_max_pool2d, skf_adaptive_pool_options, adaptive_layer)
POOL_LAYER(adaptive_max_pool3d, skf_adaptive_pool_options, adaptive_layer)
POOL_LAYER(adaptive_avg_pool1d, skf_adaptive_pool_options, adaptive_layer)
POOL_LAYER(adaptive_avg_pool2d, skf_adaptive_pool_options, adaptive_layer)
POOL_LAYER(adaptive_avg_pool3d, skf_adaptive_pool_options, adaptive_layer)
POOL_LAYER(global_max_pool, skf_adaptive_pool_options, adaptive_layer)
POOL_LAYER(global_avg_pool, skf_adaptive_pool_options, adaptive_layer)
