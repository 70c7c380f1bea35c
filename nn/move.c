/* Moving a tree to another device or dtype, all of it or none. */
#include "amp/amp.h"
#include "autograd/leaf.h"
#include "core/memory.h"
#include "device/data.h"
#include "nn/layers/weight.h"
#include "skiff/elementwise.h"
#include "skiff/reduce.h"

typedef struct {
    skf_dtype dtype;     /* SKF_DEFAULT_DTYPE: unchanged */
    skf__device *device; /* NULL: unchanged */
    bool o2;
} destination;

/* An entry's new value and gradient, or NULL for what needs none. */
typedef struct {
    skf__tensor *value, *grad;
} moved_tensor;

static double count_finite(const skf__tensor *t)
{
    SKF_SCOPED;
    skf__set_mode(SKF__MODE_AUTOCAST | SKF__MODE_CHECK_FINITE | SKF__MODE_TRACE, false);
    return skf_item(skf_sum(skf_isfinite(skf__handle(skf__tensor_alias(t)))));
}

/* Rounding is no fault, but a finite number must stay finite. */
static bool check_fit(const skf__tensor *before, const skf__tensor *after, const char *what, const char *name,
                      const char *who)
{
    const bool narrows = after->dtype != before->dtype && (skf__is_low(after->dtype) || before->dtype == SKF_F64);
    if (!narrows || count_finite(after) == count_finite(before))
        return true;
    return skf_error() == SKF_OK && skf__fail(SKF_EDTYPE, who, "%s\"%s\" holds a number that does not fit in %s", what,
                                              name, skf__dtype_name(after->dtype));
}

static bool convert(const skf__named_tensor *item, const destination *to, moved_tensor *moved, const char *who)
{
    const skf__tensor *t = item->tensor;
    if (to->dtype && skf__is_compressed(item->owner))
        return skf__fail(SKF_EUNSUPPORTED, who, "\"%s\" belongs to a compressed layer, whose dtypes are fixed",
                         item->name);
    skf_dtype dtype = to->dtype && skf__is_float(t->dtype) ? to->dtype : t->dtype;
    if (to->o2)
        dtype = skf__o2_dtype(t->dtype, to->dtype, item->owner->keeps_f32);
    skf__device *device = to->device && !item->is_counter ? to->device : t->device;
    if (dtype == t->dtype && device == t->device)
        return true;
    moved->value = skf__convert(t, dtype, device, skf__order_of(t));
    if (!moved->value || !check_fit(t, moved->value, "", item->name, who))
        return false;
    const skf__tensor *grad = t->node && !t->node->op ? skf__grad_of(t) : NULL;
    if (!grad)
        return true;
    moved->grad = skf__convert(grad, dtype, device, skf__order_of(t));
    return moved->grad && check_fit(grad, moved->grad, "the gradient of ", item->name, who);
}

static void take_place(const skf__named_tensor *item, const moved_tensor *moved)
{
    skf__tensor *t = item->tensor;
    if (t->node && t->node->op) /* a buffer that a recorded op has written */
        skf__drop_history(t);
    const bool tainted = skf__grad_tainted(t);
    skf__storage *storage = moved->value->storage;
    storage->parameter = !item->is_buffer;
    storage->averaged = t->storage->averaged;
    storage->optimizers = t->storage->optimizers;
    t->storage->averaged = false; /* views of the old value belong to the parameter no more */
    skf__adopt(t, moved->value);
    if (moved->grad)
        skf__set_grad(t, skf__retain(moved->grad));
    if (tainted)
        t->node->ports[t->slot].tainted = true;
}

static skf_status move(skf_module *m, const destination *to, const char *who)
{
    SKF__BLAME(who);
    SKF__LISTED skf__tensor_list list = {0};
    if (!skf__list_tensors(m, who, &list) || skf_error() != SKF_OK)
        return skf_error();
    moved_tensor *moved = skf__calloc(list.count + 1, sizeof *moved);
    if (!moved)
        return skf_error();
    bool ok = true;
    for (size_t i = 0; ok && i < list.count; i++)
        ok = list.items[i].first != i || convert(&list.items[i], to, &moved[i], who);
    for (size_t i = 0; i < list.count; i++) {
        if (ok && moved[i].value)
            take_place(&list.items[i], &moved[i]);
        skf__release(moved[i].value);
        skf__release(moved[i].grad);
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
