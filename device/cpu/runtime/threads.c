/* How many threads the CPU kernels use, and the loop that shares work among them. */
#include "core/shape.h"
#include "core/sync.h"
#include "core/thread.h"
#include "device/cpu/runtime/team.h"

#include <limits.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Waking a thread costs about as much as touching this many elements. */
enum { ELEMENTS_PER_THREAD = 16384 };

static int32_t quota = INT32_MAX;

/* The first two numbers in a file; 0 for each that is missing. */
static void read_numbers(const char *folder, const char *name, int64_t numbers[2])
{
    char text[PATH_MAX + 64], *end = text;
    snprintf(text, sizeof text, "/sys/fs/cgroup%s/%s", folder, name);
    FILE *file = fopen(text, "re");
    const bool read = file && fgets(text, sizeof text, file);
    for (int i = 0; i < 2; i++)
        numbers[i] = read ? strtoll(end, &end, 10) : 0;
    if (file)
        fclose(file);
}

static void apply_quota(int64_t time, int64_t period)
{
    if (time > 0 && period > 0)
        quota = (int32_t)skf__min(quota, skf__ceil_div(time, period));
}

/* OpenMP knows the affinity mask, but not the share of processor time that a cgroup or its ancestors allow. */
static void read_quota(void)
{
    if (getenv("OMP_NUM_THREADS"))
        return;
    int64_t time[2], period[2];
    read_numbers("/cpu", "cpu.cfs_quota_us", time);
    read_numbers("/cpu", "cpu.cfs_period_us", period);
    apply_quota(time[0], period[0]);

    char line[PATH_MAX];
    FILE *file = fopen("/proc/self/cgroup", "re");
    while (file && fgets(line, sizeof line, file)) {
        if (strncmp(line, "0::", 3) != 0)
            continue;
        for (char *folder = line + 3, *end = folder + strcspn(folder, "\n"); end; end = strrchr(folder, '/')) {
            *end = '\0';
            read_numbers(folder, "cpu.max", time);
            apply_quota(time[0], time[1]);
        }
    }
    if (file)
        fclose(file);
}

int32_t skf__cpu_threads(void)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, read_quota);
    /* libgomp's threads do not survive a fork, and it would wait for them. */
    const int32_t limit = skf__fork_depth() > 0 || skf__self()->serial ? 1 : quota, team = omp_get_max_threads();
    if (team > limit)
        omp_set_num_threads(limit);
    return omp_in_parallel() ? 1 : (int32_t)skf__min(team, limit);
}

void skf__parallel_for(int64_t count, int64_t cost, skf__range_body body, const void *context)
{
    int64_t work;
    if (__builtin_mul_overflow(count, cost, &work))
        work = INT64_MAX;
    const int64_t useful = skf__min(count, work / ELEMENTS_PER_THREAD);
    const int32_t team = useful > 1 ? skf__cpu_threads() : 1, parts = (int32_t)skf__min(useful, team);
    if (parts > 1)
        skf__run_on_team(&(skf__loop){body, context, count, parts});
    else if (count > 0)
        body(context, 0, count, 0);
}
