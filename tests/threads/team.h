/* Running a job on four threads at once. */
#ifndef SKF_TESTS_THREADS_TEAM_H
#define SKF_TESTS_THREADS_TEAM_H

#include "tests/test.h"

enum { TEAM = 4 };

/* Runs job(0) to job(3) at once, and then one after another on this thread, each in a scope. They must leave no error,
 * and give the same results both times, which differ from member to member. */
void assert_team_matches_serial(uint64_t (*job)(int member));

#endif
