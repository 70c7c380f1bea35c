/* What device/cpu/runtime/onednn.c, which describes each kind of primitive, needs of the cache that keeps and runs
 * them. */
#ifndef SKF_DEVICE_CPU_RUNTIME_ONEDNN_CACHE_H
#define SKF_DEVICE_CPU_RUNTIME_ONEDNN_CACHE_H

#include "core/cache.h"
#include "device/cpu/runtime/onednn.h"
#include "device/cpu/runtime/onednn_shim.h"

/* The memory objects of a primitive. It sees PACKED, where the weights have to be reordered to or from its liking. */
enum { SOURCE, WEIGHTS, TARGET, BIAS, SCRATCH, PACKED, ROLES };

typedef struct skf__onednn_entry entry;

/* One call: its operands, and their names in oneDNN's terms, in the order of the roles. */
typedef struct {
    const char *who;
    skf__cache_key key; /* whose last word is the cache's own */
    dnnl_status_t (*describe)(entry *e, dnnl_engine_t engine, const_dnnl_primitive_attr_t attr, const void *args);
    const void *args;
    void *data[ROLES];
    const int32_t *names;
} request;

extern const int32_t skf__onednn_forward_names[];

static inline bool kernel_name_has(const_dnnl_primitive_desc_t description, const char *text)
{
    const char *name = NULL;
    skf__dnnl.dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, &name);
    return name && strstr(name, text);
}

/* For `describe`: fills an entry from a description and the caller's layouts, which are in the order of the roles. */
dnnl_status_t skf__onednn_build(entry *e, const_dnnl_primitive_desc_t description, const layout_view layouts[BIAS + 1],
                                bool writes_weights);
skf__onednn_result skf__onednn_run(skf__device *device, request *r);
/* For skf__onednn_int8_run(). Of the request's data it takes only the weights. */
skf__onednn_result skf__onednn_prepare(skf__device *device, request *r, skf__kept_weights *kept, bool alone,
                                       skf__onednn_product *product);

#endif
