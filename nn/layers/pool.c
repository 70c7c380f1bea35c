/* The pooling layers, each of which holds its op's options. */
#include "ops/nn/pool.h"
#include "nn/layers/build.h"
#include "ops/dispatch/dispatch.h"
#include "ops/nn/window.h"

static bool check_shared(const skf_tensor *indices, skf_data_format format, const char *who)
{
    return (!indices || skf__fail(SKF_EINVAL, who, "a layer returns one tensor; call the op itself for indices")) &&
           skf__check_format(format, who);
}

static skf_module *window_layer(const char *who, skf__forward forward, int32_t axes, const skf_pool_options *options)
{
    SKF__BLAME(who);
    skf_pool_options copy;
    if (!SKF__COPY_OPTIONS(&copy, options, who))
        return NULL;
    int64_t kernel[SKF__WINDOW_AXES];
    const bool ok = check_shared(copy.indices, copy.data_format, who) &&
                    skf__resolve_kernel((skf__per_axis){copy.kernel, copy.kernels}, axes, who, kernel) &&
                    skf__check_window_options(&(skf__window_options){SKF__WINDOW_OPTIONS(&copy)}, axes, who);
    return ok ? skf__layer(skf__kind_of(who), forward, &copy, sizeof copy) : NULL;
}

/* A global pool has 0 `axes`. */
static skf_module *adaptive_layer(const char *who, skf__forward forward, int32_t axes,
                                  const skf_adaptive_pool_options *options)
{
    SKF__BLAME(who);
    skf_adaptive_pool_options copy;
    int64_t sizes[SKF__WINDOW_AXES];
    const bool ok =
        SKF__COPY_OPTIONS(&copy, options, who) && check_shared(copy.indices, copy.data_format, who) &&
        (axes > 0 ? skf__resolve_per_axis((skf__per_axis){copy.size, copy.sizes}, axes, 1, who, "size", sizes)
                  : skf__check_no_size(&copy, who));
    return ok ? skf__layer(skf__kind_of(who), forward, &copy, sizeof copy) : NULL;
}

#define POOL_LAYER(name, axes, type, make)                           \
    static skf_tensor name##_forward(skf_module *self, skf_tensor x) \
    {                                                                \
        return skf_##name##_with(x, self->state);                    \
    }                                                                \
    skf_module *skf_nn_##name##_with(const type *options)            \
    {                                                                \
        return make("nn_" #name, name##_forward, axes, options);     \
    }
POOL_LAYER(max_pool1d, 1, skf_pool_options, window_layer)
POOL_LAYER(max_pool2d, 2, skf_pool_options, window_layer)
POOL_LAYER(max_pool3d, 3, skf_pool_options, window_layer)
POOL_LAYER(avg_pool1d, 1, skf_pool_options, window_layer)
POOL_LAYER(avg_pool2d, 2, skf_pool_options, window_layer)
POOL_LAYER(avg_pool3d, 3, skf_pool_options, window_layer)
POOL_LAYER(adaptive_max_pool1d, 1, skf_adaptive_pool_options, adaptive_layer)
POOL_LAYER(adaptive_max_pool2d, 2, skf_adaptive_pool_options, adaptive_layer)
POOL_LAYER(adaptive_max_pool3d, 3, skf_adaptive_pool_options, adaptive_layer)
POOL_LAYER(adaptive_avg_pool1d, 1, skf_adaptive_pool_options, adaptive_layer)
POOL_LAYER(adaptive_avg_pool2d, 2, skf_adaptive_pool_options, adaptive_layer)
POOL_LAYER(adaptive_avg_pool3d, 3, skf_adaptive_pool_options, adaptive_layer)
POOL_LAYER(global_max_pool, 0, skf_adaptive_pool_options, adaptive_layer)
POOL_LAYER(global_avg_pool, 0, skf_adaptive_pool_options, adaptive_layer)
