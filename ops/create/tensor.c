/* Making tensors from host values. */
#include "autograd/leaf.h"
#include "autograd/segment.h"
#include "device/kernels/formulas.h"
#include "ops/dispatch/dispatch.h"

#include <math.h>

bool skf__read_placement(const skf_tensor_options *options, skf_dtype fallback, const char *who, skf__placement *place)
{
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !skf__check_dtype(options->dtype, who))
        return false;
    *place = (skf__placement){options->dtype ? options->dtype : fallback, skf__find_device(options->device, who),
                              options->requires_grad};
    return place->device != NULL;
}

skf_tensor skf__placed(skf_tensor t, const skf__placement *place, const char *who)
{
    skf__tensor *tensor = skf__resolve(t, who);
    if (tensor && (!place->requires_grad || skf__set_requires_grad(tensor, true, who)))
        return t;
    if (tensor)
        skf_drop(t);
    return SKF__POISON;
}

/* A handle to t if `ok`. Takes over the reference. */
static skf_tensor handle_if(bool ok, skf__tensor *t)
{
    if (!ok)
        skf__release(t);
    return ok ? skf__handle(t) : SKF__POISON;
}

static skf_tensor filled(const skf_dims *shape, skf_dtype dtype, skf__device *device, skf__order order, double value)
{
    skf__tensor *t = skf__empty(shape, dtype, device, order);
    return handle_if(t && skf__fill(t, value), t);
}

static skf_tensor full(const skf_dims *shape, double value, const skf_tensor_options *options, const char *who)
{
    SKF__BLAME(who);
    skf__placement place;
    if (!skf__check_shape(shape, who) || !skf__read_placement(options, SKF_F32, who, &place) ||
        !skf__check_holds(place.dtype, value, who))
        return SKF__POISON;
    return skf__placed(filled(shape, place.dtype, place.device, skf__row_major(), value), &place, who);
}

skf_tensor skf_full_with(skf_dims shape, double value, const skf_tensor_options *options)
{
    skf__segment_note_fill(value);
    return full(&shape, value, options, "full");
}

skf_tensor skf_zeros_with(skf_dims shape, const skf_tensor_options *options)
{
    return full(&shape, 0, options, "zeros");
}

skf_tensor skf_ones_with(skf_dims shape, const skf_tensor_options *options)
{
    return full(&shape, 1, options, "ones");
}

skf_tensor skf__full_port(const skf__port *port, double value)
{
    return filled(&port->shape, port->dtype, port->device, port->order, value);
}

skf_tensor skf_from_with(const void *row_major, skf_dims shape, const skf_tensor_options *options)
{
    SKF__BLAME("from");
    skf__placement place;
    if (!skf__check_shape(&shape, "from") || !skf__read_placement(options, SKF_F32, "from", &place) ||
        (skf__product(&shape, 0, shape.rank) > 0 && !skf__given(row_major, "from", "the data")))
        return SKF__POISON;
    skf__tensor *t = skf__empty(&shape, place.dtype, place.device, skf__row_major());
    bool ok = t && skf__write_host(t, row_major);
    if (ok && place.dtype == SKF_BOOL) /* any nonzero byte is true, and is stored as 1 */
        ok = skf__map(SKF__FORMULA_OR, SKF_BOOL, t, (const skf__tensor *[]){t, t, NULL}, NULL);
    return skf__placed(skf__segment_constant(handle_if(ok, t)), &place, "from");
}

static skf_tensor scalar(double value, bool is_integer, int64_t integer)
{
    SKF__BLAME("scalar");
    skf__tensor *t = skf__empty(&(skf_dims){.rank = 0}, SKF_F32, skf__cpu(), skf__row_major());
    if (t) {
        t->is_scalar = true;
        *(float *)skf__access(t) = (float)value;
        t->scalar = value;
        t->is_integer = is_integer;
        t->integer = integer;
    }
    return skf__handle(t);
}

skf_tensor(skf_scalar)(double value)
{
    return scalar(value, false, 0);
}

skf_tensor skf_scalar_integer(int64_t value)
{
    return scalar((double)value, true, value);
}

skf_tensor skf__number(double value)
{
    const int64_t integer = skf__to_integer(value);
    return scalar(value, (double)integer == value, integer);
}
