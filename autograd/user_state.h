/* What custom ops and recomputed functions share: the caller's state, and the check of their operand lists. */
#ifndef SKF_AUTOGRAD_USER_STATE_H
#define SKF_AUTOGRAD_USER_STATE_H

#include "core/error.h"

typedef struct {
    void *pointer;
    void (*release)(void *pointer);
    bool is_copy;
} skf__user_state;

/* Replaces the pointer with a copy of that many bytes, or with zeros if it is NULL. 0 changes nothing. */
bool skf__copy_user_state(skf__user_state *state, size_t bytes);
void skf__release_user_state(const skf__user_state *state);

/* Checks a list of `least` to SKF_MAX_OPERANDS tensors, called `what`. */
bool skf__check_operands(const void *list, size_t count, size_t least, const char *who, const char *what);

#endif
