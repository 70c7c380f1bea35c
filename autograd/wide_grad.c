/* Keeps a 16-bit gradient and its f32 sum in step. */
#include "autograd/wide_grad.h"

#include "device/data.h"
#include "device/kernels/formulas.h"

#define WHO "backward"

bool skf__wide_grad_is_current(const skf__port *port)
{
    const skf__storage *storage = port->grad->storage;
    /* A recorded step is replayed whatever has been written in between. */
    return port->wide_grad && storage->version == port->wide_version && !storage->buffer->external &&
           !skf__is_recording();
}

static bool take_changes(const skf__tensor *wide, const skf__tensor *grad)
{
    SKF__OWNED skf__tensor *same = skf__convert(wide, grad->dtype, grad->device, skf__order_of(grad));
    return same && skf__map(SKF__FORMULA_EQ, SKF_F32, same, (const skf__tensor *[]){same, grad, NULL}, NULL) &&
           skf__map(SKF__FORMULA_WHERE, SKF_F32, wide, (const skf__tensor *[]){same, wide, grad}, NULL);
}

skf__tensor *skf__open_wide_grad(skf__port *port)
{
    const skf__tensor *grad = port->grad;
    if (!port->wide_grad)
        return port->wide_grad = skf__convert(grad, SKF_F32, grad->device, skf__order_of(grad));
    const bool ok = skf__begin_write(port->wide_grad, WHO) &&
                    (skf__wide_grad_is_current(port) || take_changes(port->wide_grad, grad));
    return ok ? port->wide_grad : NULL;
}

bool skf__round_wide_grad(skf__port *port)
{
    if (!skf__begin_write(port->grad, WHO) || !skf__copy(port->grad, port->wide_grad))
        return false;
    port->wide_version = port->grad->storage->version;
    return true;
}
