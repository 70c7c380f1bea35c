/* A call on its way through the dispatcher, for the stages that may replace its inputs. */
#ifndef SKF_CORE_STAGE_H
#define SKF_CORE_STAGE_H

#include "core/handle.h"
#include "core/op.h"
#include "core/thread.h"

typedef struct {
    skf__call call;
    skf__thread *thread;
    skf_tensor *handles; /* of call.inputs, which are borrowed from them */
    skf_scope scope;     /* opened for the first input that is replaced */
    bool in_place;
    bool widens; /* autocast wants f32, and the kernel converts as it reads */
} skf__dispatching;

/* Comes before a stage makes a handle, which then lasts until the call returns. */
static inline bool skf__open_call_scope(skf__dispatching *d)
{
    if (d->scope.id == 0)
        d->scope = skf_scope_begin();
    return d->scope.id != 0;
}

static inline bool skf__replace_input(skf__dispatching *d, int32_t input, skf_tensor handle)
{
    d->handles[input] = handle;
    d->call.inputs[input] = skf__resolve(handle, d->call.op->name);
    return d->call.inputs[input] != NULL;
}

#endif
