/* This process's place among the ranks of a job, for the folders below dist/. */
#ifndef SKF_CORE_WORLD_H
#define SKF_CORE_WORLD_H

#include "core/error.h"

/* 0 until dist/ has joined a job; atomic. */
extern int32_t skf__joined_rank;

static inline bool skf__is_first_rank(void)
{
    return __atomic_load_n(&skf__joined_rank, __ATOMIC_RELAXED) == 0;
}

/* The number in an environment variable, or `fallback` if it holds none that is from 0 to INT32_MAX. */
int32_t skf__environment_number(const char *variable, int32_t fallback);
/* The local rank as the launcher gives it, which is known before any call joins the job, or `fallback`. */
int32_t skf__launched_local_rank(int32_t fallback);
/* How many processes the launcher has started, or 1. */
int32_t skf__launched_ranks(void);

#endif
