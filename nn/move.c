/* Moving a tree to another device or dtype, all of it or none. */
#include "autograd/leaf.h"
#include "core/memory.h"
#include "device/data.h"
#include "nn/module.h"

typedef struct {
    skf_dtype dtype;     /* SKF_DEFAULT_DTYPE: unchanged */
    skf__device *device; /* NULL: unchanged */
    bool o2;
} destination;

/* Sets `*moved` to the entry's new value, if it needs one. */
static bool convert(const skf__named_tensor *item, const destination *to, skf__tensor **moved)
{
    const skf__tensor *t = item->tensor;
    skf_dtype dtype = to->dtype && skf__is_float(t->dtype) ? to->dtype : t->dtype;
    if (to->o2 && t->dtype == SKF_F64)
        dtype = SKF_F64;
    else if (to->o2 && item->owner->keeps_f32 && skf__is_float(t->dtype))
        dtype = SKF_F32;
    skf__device *device = to->device && !item->is_counter ? to->device : t->device;
    if (dtype == t->dtype && device == t->device)
        return true;
    *moved = skf__convert(t, dtype, device, skf__order_of(t));
    return *moved != NULL;
}

static skf_status move(skf_module *m, const destination *to, const char *who)
{
    SKF__BLAME(who);
    SKF__LISTED skf__tensor_list list = {0};
    if (!skf__list_tensors(m, who, &list) || skf_error() != SKF_OK)
        return skf_error();
    skf__tensor **moved = skf__calloc(list.count + 1, sizeof *moved);
    if (!moved)
        return skf_error();
    bool ok = true;
    for (size_t i = 0; ok && i < list.count; i++)
        ok = list.items[i].first != i || convert(&list.items[i], to, &moved[i]);
    for (size_t i = 0; i < list.count; i++) {
        const skf__named_tensor *item = &list.items[i];
        if (ok && moved[i]) {
            if (item->tensor->node && item->tensor->node->op) /* a buffer that a recorded op has written */
                skf__drop_history(item->tensor);
            moved[i]->storage->parameter = !item->is_buffer;
            skf__adopt(item->tensor, moved[i]);
        }
        skf__release(moved[i]);
    }
    skf__free(moved);
    return skf__status(ok);
}

skf_status skf_module_to_with(skf_module *m, const skf_module_to_options *options)
{
    const char *who = "module_to";
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !skf__check_dtype(options->dtype, who))
        return skf_error();
    if (options->dtype && !skf__is_float(options->dtype))
        return skf__status(
            skf__fail(SKF_EDTYPE, who, "parameters are floating-point, not %s", skf__dtype_name(options->dtype)));
    skf__device *device = options->device ? skf__find_device(options->device, who) : NULL;
    if (options->device && !device)
        return skf_error();
    return move(m, &(destination){options->dtype, device, .o2 = false}, who);
}

skf_status skf_module_to_o2(skf_module *m, skf_dtype dtype)
{
    const char *who = "module_to_o2";
    if (!skf__check_dtype(dtype, who))
        return skf_error();
    if (dtype && !skf__is_low(dtype))
        return skf__status(skf__fail(SKF_EDTYPE, who, "the dtype is bf16 or f16, not %s", skf__dtype_name(dtype)));
    return move(m, &(destination){dtype ? dtype : SKF_BF16, NULL, .o2 = true}, who);
}

skf_status skf_module_keep_f32(skf_module *m)
{
    if (!skf__given(m, "module_keep_f32", "the module"))
        return skf_error();
    m->keeps_f32 = true;
    return SKF_OK;
}
