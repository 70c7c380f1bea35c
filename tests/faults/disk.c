/* Wraps system calls at link time, so that the library needs no switch for tests. */
#include "tests/faults/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static disk_fault current;
static bool unnamed_files_refused;
static int64_t strikes;

void disk_fail_after(disk_fault fault, int64_t allowed)
{
    countdown_start(allowed, fault != DISK_FLAKY);
    strikes = 0;
    current = fault;
}

bool disk_failed(void)
{
    current = DISK_SOUND;
    return countdown_stop();
}

void disk_refuse_unnamed_files(bool refuse)
{
    unnamed_files_refused = refuse;
}

int count_entries(const char *folder)
{
    DIR *listing = opendir(folder);
    int entries = -2;
    while (listing && readdir(listing))
        entries++;
    ck_assert(listing && closedir(listing) == 0);
    return entries;
}

enum { TAKES_SPACE = 1, WAITS = 2 };

/* Whether this call fails. One that moves bytes may be cut short instead. */
static bool fails(int traits, size_t *bytes)
{
    const bool exposed = current == DISK_FLAKY || current == DISK_DEADLY ||
                         (current == DISK_FULL && traits & TAKES_SPACE) ||
                         (current == DISK_INTERRUPTED && traits & WAITS);
    if (!exposed || !countdown_refuses())
        return false;
    if (current == DISK_DEADLY)
        raise(SIGKILL);
    strikes++;
    if (current == DISK_INTERRUPTED ? strikes % 2 == 0 : current == DISK_FULL && strikes == 1 && bytes && *bytes > 1) {
        if (bytes)
            *bytes -= *bytes / 2;
        return false;
    }
    errno = current == DISK_FLAKY ? EIO : current == DISK_FULL ? ENOSPC : EINTR;
    return true;
}

#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name
WRAPPED(open);
WRAPPED(close);
WRAPPED(write);
WRAPPED(pread);
WRAPPED(fsync);
WRAPPED(linkat);
WRAPPED(rename);
WRAPPED(mkdir);

int __wrap_open(const char *path, int flags, ...)
{
    const bool unnamed = (flags & O_TMPFILE) == O_TMPFILE, creates = unnamed || flags & O_CREAT;
    va_list arguments;
    va_start(arguments, flags);
    const mode_t mode = creates ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    if (unnamed && unnamed_files_refused) {
        errno = EOPNOTSUPP;
        return -1;
    }
    return fails(creates ? TAKES_SPACE : 0, NULL) ? -1 : __real_open(path, flags, mode);
}

/* Linux frees the descriptor even when it reports an error. */
int __wrap_close(int descriptor)
{
    const int result = __real_close(descriptor);
    return fails(0, NULL) ? -1 : result;
}

ssize_t __wrap_write(int descriptor, const void *data, size_t bytes)
{
    return fails(TAKES_SPACE | WAITS, &bytes) ? -1 : __real_write(descriptor, data, bytes);
}

ssize_t __wrap_pread(int descriptor, void *data, size_t bytes, off_t offset)
{
    return fails(WAITS, &bytes) ? -1 : __real_pread(descriptor, data, bytes, offset);
}

/* A test that the machine survives cannot tell a real sync from none, except by its time. */
int __wrap_fsync(int descriptor)
{
    (void)descriptor;
    return fails(TAKES_SPACE | WAITS, NULL) ? -1 : 0;
}

int __wrap_linkat(int from_folder, const char *from, int to_folder, const char *to, int flags)
{
    return fails(TAKES_SPACE, NULL) ? -1 : __real_linkat(from_folder, from, to_folder, to, flags);
}

int __wrap_rename(const char *from, const char *to)
{
    return fails(0, NULL) ? -1 : __real_rename(from, to);
}

int __wrap_mkdir(const char *path, mode_t mode)
{
    return fails(TAKES_SPACE, NULL) ? -1 : __real_mkdir(path, mode);
}
