/* The functions of oneDNN, which is loaded on first use. */
#ifndef SKF_DEVICE_CPU_RUNTIME_ONEDNN_LIBRARY_H
#define SKF_DEVICE_CPU_RUNTIME_ONEDNN_LIBRARY_H

#include "core/library.h"

#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_version.h>

/* clang-format off */
#if DNNL_VERSION_MAJOR >= 3
#define SKF__DNNL_DESCRIBERS(X) \
    X(dnnl_memory_desc_create_with_tag) X(dnnl_memory_desc_create_with_strides) X(dnnl_memory_desc_destroy) \
    X(dnnl_convolution_forward_primitive_desc_create) X(dnnl_convolution_backward_data_primitive_desc_create) \
    X(dnnl_convolution_backward_weights_primitive_desc_create) X(dnnl_deconvolution_forward_primitive_desc_create) \
    X(dnnl_matmul_primitive_desc_create)
#else
#define SKF__DNNL_DESCRIBERS(X) \
    X(dnnl_memory_desc_init_by_tag) X(dnnl_memory_desc_init_by_strides) X(dnnl_primitive_desc_create) \
    X(dnnl_dilated_convolution_forward_desc_init) X(dnnl_dilated_convolution_backward_data_desc_init) \
    X(dnnl_dilated_convolution_backward_weights_desc_init) X(dnnl_dilated_deconvolution_forward_desc_init) \
    X(dnnl_matmul_desc_init)
#endif

#define SKF__DNNL_FUNCTIONS(X) \
    SKF__DNNL_DESCRIBERS(X) X(dnnl_engine_create) X(dnnl_get_effective_cpu_isa) X(dnnl_set_max_cpu_isa) \
    X(dnnl_memory_create) X(dnnl_memory_desc_equal) X(dnnl_memory_desc_get_size) X(dnnl_memory_destroy) \
    X(dnnl_memory_get_memory_desc) X(dnnl_memory_set_data_handle) X(dnnl_primitive_attr_create) \
    X(dnnl_primitive_attr_destroy) X(dnnl_primitive_attr_set_scratchpad_mode) X(dnnl_primitive_create) \
    X(dnnl_primitive_desc_destroy) X(dnnl_primitive_desc_query) X(dnnl_primitive_desc_query_md) \
    X(dnnl_primitive_destroy) X(dnnl_primitive_execute) X(dnnl_reorder_primitive_desc_create) X(dnnl_stream_create) \
    X(dnnl_stream_destroy) X(dnnl_stream_wait)
/* clang-format on */

extern struct skf__dnnl_functions {
    SKF__DNNL_FUNCTIONS(SKF__POINTER_TO)
} skf__dnnl;

/* Fills skf__dnnl, and is called once. If it cannot, it prints a notice and raises no error. */
bool skf__load_onednn(void);

#endif
