/* Handles: the checked, scope-owned references that the public API passes for tensors. */
#ifndef SKF_CORE_HANDLE_H
#define SKF_CORE_HANDLE_H

#include "core/tensor.h"

#define SKF__POISON ((skf_tensor){UINT64_MAX})

static inline bool skf__is_poison(skf_tensor t)
{
    return t.id == UINT64_MAX;
}

/* The tensor, borrowed for the handle's life. NULL after raising an error for none, poison or a stale handle. */
skf__tensor *skf__resolve(skf_tensor t, const char *who);
/* A handle in the innermost scope. Takes over the reference; NULL gives poison. */
skf_tensor skf__handle(skf__tensor *t);
/* The same, but owned by the library: skf_drop() refuses it, and only skf__end_borrow() ends it. */
skf_tensor skf__borrowed_handle(skf__tensor *t);
void skf__end_borrow(skf_tensor t); /* accepts none and poison */
/* Points a borrowed handle at another tensor, taking over the reference. */
void skf__rebind(skf_tensor borrowed, skf__tensor *t);
/* For a thread that exits: ends all its scopes, the outermost too. */
void skf__release_handles(void);
/* Calls `visit` for the tensor of each handle in one of this thread's scopes. */
struct skf__frame;
void skf__each_handle(const struct skf__frame *frame, void (*visit)(const skf__tensor *t, void *state), void *state);
/* Ends `scope` and returns a new handle to `result` in the scope outside it. None and poison pass through. */
skf_tensor skf__scope_return(skf_scope scope, skf_tensor result);

#endif
