/* Tells the user, once, of a loop that piles up tensors for want of a scope. */
#ifndef SKF_CORE_OBSERVE_SCOPE_GROWTH_H
#define SKF_CORE_OBSERVE_SCOPE_GROWTH_H

#include <stdint.h>

/* About what a handle takes, with the records of its tensor. */
enum { SKF__HANDLE_BYTES = 512 };

/* Notes that this thread has taken memory beyond what was in use before. A steady step never gets here. */
__attribute__((cold)) void skf__note_growth(int64_t bytes);

#endif
