/* One spelling for the calls that differ between versions 2 and 3 of oneDNN. */
#ifndef SKF_DEVICE_CPU_RUNTIME_ONEDNN_SHIM_H
#define SKF_DEVICE_CPU_RUNTIME_ONEDNN_SHIM_H

#include "device/cpu/runtime/onednn_library.h"

/* A memory descriptor that is freed with its block: `LAYOUT(name);`. VIEW(name) passes it to oneDNN. */
#define LAYOUT(name) __attribute__((cleanup(free_layout))) dnnl_memory_desc_t name = {0}

#if DNNL_VERSION_MAJOR >= 3

typedef const_dnnl_memory_desc_t layout_view;
#define VIEW(layout) (layout)
#define layout_by_tag skf__dnnl.dnnl_memory_desc_create_with_tag
#define layout_by_strides skf__dnnl.dnnl_memory_desc_create_with_strides

static inline void free_layout(dnnl_memory_desc_t *layout)
{
    if (*layout)
        skf__dnnl.dnnl_memory_desc_destroy(*layout);
}

#define DESCRIBE_CONV(pass, out, engine, hint, attr, ...) DESCRIBE_CONV_##pass(out, engine, hint, attr, __VA_ARGS__)
#define DESCRIBE_CONV_forward(out, engine, hint, attr, ...) \
    skf__dnnl.dnnl_convolution_forward_primitive_desc_create(out, engine, __VA_ARGS__, attr)
#define DESCRIBE_CONV_backward_data(out, engine, hint, attr, ...) \
    skf__dnnl.dnnl_convolution_backward_data_primitive_desc_create(out, engine, __VA_ARGS__, hint, attr)
#define DESCRIBE_CONV_backward_weights(out, engine, hint, attr, ...) \
    skf__dnnl.dnnl_convolution_backward_weights_primitive_desc_create(out, engine, __VA_ARGS__, hint, attr)
#define DESCRIBE_DECONV(out, engine, attr, ...) \
    skf__dnnl.dnnl_deconvolution_forward_primitive_desc_create(out, engine, __VA_ARGS__, attr)
#define DESCRIBE_MATMUL(out, engine, attr, ...) \
    skf__dnnl.dnnl_matmul_primitive_desc_create(out, engine, __VA_ARGS__, attr)

#else

typedef const dnnl_memory_desc_t *layout_view;
#define VIEW(layout) (&(layout))
#define layout_by_tag skf__dnnl.dnnl_memory_desc_init_by_tag
#define layout_by_strides skf__dnnl.dnnl_memory_desc_init_by_strides

static inline void free_layout(dnnl_memory_desc_t *layout)
{
    (void)layout;
}

#define DESCRIBE(type, initialize, out, engine, hint, attr, ...)                                              \
    __extension__({                                                                                           \
        type operation;                                                                                       \
        const dnnl_status_t described = initialize(&operation, __VA_ARGS__);                                  \
        described == dnnl_success ? skf__dnnl.dnnl_primitive_desc_create(out, &operation, attr, engine, hint) \
                                  : described;                                                                \
    })
#define DESCRIBE_CONV(pass, ...) \
    DESCRIBE(dnnl_convolution_desc_t, skf__dnnl.dnnl_dilated_convolution_##pass##_desc_init, __VA_ARGS__)
#define DESCRIBE_DECONV(out, engine, attr, ...)                                                                    \
    DESCRIBE(dnnl_deconvolution_desc_t, skf__dnnl.dnnl_dilated_deconvolution_forward_desc_init, out, engine, NULL, \
             attr, __VA_ARGS__)
#define DESCRIBE_MATMUL(out, engine, attr, ...) \
    DESCRIBE(dnnl_matmul_desc_t, skf__dnnl.dnnl_matmul_desc_init, out, engine, NULL, attr, __VA_ARGS__)

#endif

#define TRY(call)                            \
    do {                                     \
        const dnnl_status_t result = (call); \
        if (result != dnnl_success)          \
            return result;                   \
    } while (0)

static inline void free_description(dnnl_primitive_desc_t *description)
{
    if (*description)
        skf__dnnl.dnnl_primitive_desc_destroy(*description);
}
#define DESCRIPTION(name) __attribute__((cleanup(free_description))) dnnl_primitive_desc_t name = NULL

#endif
