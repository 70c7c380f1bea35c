/* The library's calls on files, which fail on demand. */
#ifndef SKF_TESTS_FAULTS_DISK_H
#define SKF_TESTS_FAULTS_DISK_H

#include "tests/scarce.h"

typedef enum {
    DISK_SOUND,
    DISK_FLAKY,       /* one open, read, write, sync, link, rename, close or mkdir gives EIO */
    DISK_FULL,        /* one write is cut short, and from there on nothing that takes space succeeds */
    DISK_INTERRUPTED, /* from there on, reads, writes and syncs are in turn interrupted and cut short */
    DISK_FAULTS,      /* the number of those, which a process survives */
    DISK_DEADLY       /* the process is killed at a call that DISK_FLAKY would strike */
} disk_fault;

/* The fault strikes after `allowed` calls that it could have struck. */
void disk_fail_after(disk_fault fault, int64_t allowed);
/* Stops that, and says whether it struck. */
bool disk_failed(void);
/* Whether the file system lacks O_TMPFILE, as NFS does. */
void disk_refuse_unnamed_files(bool refuse);

int count_entries(const char *folder);

#endif
