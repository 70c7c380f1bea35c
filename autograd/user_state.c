/* Keeps a caller's state, and checks lists of operands. */
#include "autograd/user_state.h"

#include "core/memory.h"
#include "skiff/custom.h"

#include <string.h>

bool skf__copy_user_state(skf__user_state *state, size_t bytes)
{
    if (bytes == 0)
        return true;
    void *copy = skf__calloc(1, bytes);
    if (!copy) {
        state->release = state->pointer ? state->release : NULL;
        return false;
    }
    state->pointer = state->pointer ? memcpy(copy, state->pointer, bytes) : copy;
    return state->is_copy = true;
}

void skf__release_user_state(const skf__user_state *state)
{
    if (state->release)
        state->release(state->pointer);
    if (state->is_copy)
        skf__free(state->pointer);
}

bool skf__check_operands(const void *list, size_t count, size_t least, const char *who, const char *what)
{
    if (count < least || count > SKF_MAX_OPERANDS)
        return skf__fail(count < least ? SKF_EINVAL : SKF_ELIMIT, who, "there are %zu %s, but it takes %zu to %d",
                         count, what, least, SKF_MAX_OPERANDS);
    return list || count == 0 || skf__fail(SKF_EINVAL, who, "the list of %s is NULL", what);
}
