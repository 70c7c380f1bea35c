/* Replaces files by way of a temporary one, which has no name until it is whole where the file system allows. */
#include "formats/atomic_file.h"

#include "device/data.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static __thread int64_t writes_left = -1;

void skf__fail_writes_after(int64_t count)
{
    writes_left = count;
}

static bool permitted(void)
{
    if (writes_left == 0) {
        errno = ENOSPC;
        return false;
    }
    writes_left -= writes_left > 0;
    return true;
}

static bool fail(const char *path, const char *who)
{
    return skf__fail(SKF_EIO, who, "cannot write %s: %m", path);
}

static void folder_of(const char *path, char folder[PATH_MAX])
{
    const char *slash = strrchr(path, '/');
    snprintf(folder, PATH_MAX, "%.*s", slash ? (int)(slash - path) + 1 : 2, slash ? path : "./");
}

static bool choose_temporary_name(skf__atomic_file *file)
{
    static uint32_t serial;
    char folder[PATH_MAX];
    folder_of(file->target, folder);
    if (snprintf(file->temporary, PATH_MAX, "%s.skiff-%ld-%u.tmp", folder, (long)getpid(),
                 __atomic_fetch_add(&serial, 1, __ATOMIC_RELAXED)) < PATH_MAX)
        return true;
    errno = ENAMETOOLONG;
    return false;
}

/* Creates the temporary file under a free name, or links the open one there. */
static bool name_temporary(skf__atomic_file *file)
{
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file->descriptor);
    while (choose_temporary_name(file)) {
        if (file->descriptor >= 0
                ? linkat(AT_FDCWD, link, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) == 0
                : (file->descriptor = open(file->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) >= 0)
            return true;
        if (errno != EEXIST)
            break;
    }
    file->temporary[0] = '\0';
    return false;
}

bool skf__atomic_open(skf__atomic_file *file, const char *path, const char *who)
{
    if (!skf__given(path, who, "path") || skf_error() != SKF_OK)
        return false;
    *file = (skf__atomic_file){.path = path, .who = who, .descriptor = -1};
    if (path[0] == '\0')
        return skf__fail(SKF_EINVAL, who, "the path is empty");
    struct stat old;
    const bool exists = stat(path, &old) == 0;
    if ((!exists && errno != ENOENT) || !permitted())
        return fail(path, who);
    file->direct = exists && !S_ISREG(old.st_mode);
    if (file->direct)
        return (file->descriptor = open(path, O_WRONLY | O_CLOEXEC)) >= 0 || fail(path, who);

    if (!exists || !realpath(path, file->target))
        snprintf(file->target, PATH_MAX, "%s", path);
    char folder[PATH_MAX];
    folder_of(file->target, folder);
    if (access("/proc/self/fd", X_OK) == 0)
        file->descriptor = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (file->descriptor < 0 && !name_temporary(file))
        return fail(path, who);
    if (exists)
        (void)fchmod(file->descriptor, old.st_mode & 0777); /* some file systems have no modes */
    return true;
}

bool skf__write_all(int descriptor, const void *data, size_t bytes, const char *path, const char *who)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t written = permitted() ? write(descriptor, (const char *)data + done, bytes - done) : -1;
        if (written < 0 && errno != EINTR)
            return fail(path, who);
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}

bool skf__atomic_write(skf__atomic_file *file, const void *data, size_t bytes)
{
    return skf__write_all(file->descriptor, data, bytes, file->path, file->who);
}

bool skf__atomic_write_tensor(skf__atomic_file *file, const skf__tensor *t)
{
    if (t->numel == 0)
        return true;
    if (t->device->is_host && t->row_major)
        return skf__force(t) && skf__atomic_write(file, skf__data(t), skf__bytes(t));
    SKF__OWNED skf__tensor *copy = skf__convert(t, t->dtype, skf__cpu(), skf__row_major());
    return copy && skf__atomic_write(file, skf__data(copy), skf__bytes(copy));
}

/* The new file is in place by now, so a folder that cannot be synced is no reason to fail. */
static void sync_folder(const char *path)
{
    char folder[PATH_MAX];
    folder_of(path, folder);
    const int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor >= 0) {
        (void)fsync(descriptor);
        close(descriptor);
    }
}

static bool publish(skf__atomic_file *file)
{
    if (!permitted() || fsync(file->descriptor) != 0 || (!file->temporary[0] && !name_temporary(file)) ||
        !permitted() || rename(file->temporary, file->target) != 0)
        return fail(file->path, file->who);
    sync_folder(file->target);
    return true;
}

bool skf__atomic_close(skf__atomic_file *file, bool keep)
{
    const bool kept = keep && skf_error() == SKF_OK && (file->direct || publish(file));
    close(file->descriptor);
    if (!kept && file->temporary[0])
        unlink(file->temporary);
    return kept;
}

bool skf__write_file(const char *path, const void *data, size_t bytes, const char *who)
{
    skf__atomic_file file;
    return skf__atomic_open(&file, path, who) && skf__atomic_close(&file, skf__atomic_write(&file, data, bytes));
}
