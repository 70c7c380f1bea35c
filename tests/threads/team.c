/* Starts threads together, and compares them with a serial run. */
#include "tests/threads/team.h"

#include <pthread.h>
#include <stdio.h>

typedef struct {
    uint64_t (*job)(int member);
    int index;
    pthread_barrier_t *start;
    pthread_t thread;
    uint64_t result;
    char error[256];
} member;

static void *run_member(void *argument)
{
    member *self = argument;
    pthread_barrier_wait(self->start);
    self->result = self->job(self->index);
    snprintf(self->error, sizeof self->error, "%s", skf_error_message());
    return NULL;
}

void assert_team_matches_serial(uint64_t (*job)(int member))
{
    ASSERT_OK();
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, TEAM);
    member members[TEAM];
    for (int i = 0; i < TEAM; i++) {
        members[i] = (member){job, i, .start = &start};
        ck_assert_int_eq(pthread_create(&members[i].thread, NULL, run_member, &members[i]), 0);
    }
    for (int i = 0; i < TEAM; i++)
        pthread_join(members[i].thread, NULL);
    pthread_barrier_destroy(&start);
    for (int i = 0; i < TEAM; i++) {
        SKF_SCOPED;
        ck_assert_str_eq(members[i].error, "");
        ck_assert_msg(job(i) == members[i].result, "member %d differs from its serial run", i);
        ASSERT_OK();
        ck_assert(members[i].result != members[(i + 1) % TEAM].result);
    }
}
