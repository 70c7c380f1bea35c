/* Replaces files by way of a temporary one, which has no name until it is whole where the file system allows. */
#include "core/files/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_LINKS = 40 };

static bool fail(const char *path, const char *who)
{
    return skf__fail(errno == ENOMEM ? SKF_ENOMEM : SKF_EIO, who, "cannot write %s: %m", path);
}

static void folder_of(const char *path, char folder[PATH_MAX])
{
    const char *slash = strrchr(path, '/');
    snprintf(folder, PATH_MAX, "%.*s", slash ? (int)(slash - path) + 1 : 2, slash ? path : "./");
}

static bool fits(int length)
{
    if (length >= PATH_MAX)
        errno = ENAMETOOLONG;
    return length < PATH_MAX;
}

/* A link may lead to a file that is yet to be made. */
static bool follow_links(const char *path, char target[PATH_MAX])
{
    char link[PATH_MAX], folder[PATH_MAX];
    bool ok = fits(snprintf(target, PATH_MAX, "%s", path));
    for (int links = 0; ok && links < MOST_LINKS; links++) {
        const ssize_t length = readlink(target, link, sizeof link);
        if (length <= 0)
            break;
        folder_of(target, folder);
        ok = fits(snprintf(target, PATH_MAX, "%s%.*s", link[0] == '/' ? "" : folder, (int)length, link));
    }
    return ok;
}

static bool choose_temporary_name(const char *target, char name[PATH_MAX])
{
    static uint32_t serial;
    char folder[PATH_MAX];
    folder_of(target, folder);
    return fits(snprintf(name, PATH_MAX, "%s.skiff-%ld-%u.tmp", folder, (long)getpid(),
                         __atomic_fetch_add(&serial, 1, __ATOMIC_RELAXED)));
}

/* Creates the temporary file under a free name, or links the open one there. */
static bool name_temporary(skf__atomic_file *file)
{
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file->descriptor);
    while (choose_temporary_name(file->target, file->temporary)) {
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
    if (!exists && errno != ENOENT)
        return fail(path, who);
    file->direct = exists && !S_ISREG(old.st_mode);
    if (file->direct)
        return (file->descriptor = open(path, O_WRONLY | O_CLOEXEC)) >= 0 || fail(path, who);

    if (!follow_links(path, file->target))
        return fail(path, who);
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
        const ssize_t written = write(descriptor, (const char *)data + done, bytes - done);
        if (written == 0) /* trying again would never end */
            errno = ENOSPC;
        if (written <= 0 && errno != EINTR)
            return fail(path, who);
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}

bool skf__atomic_write(skf__atomic_file *file, const void *data, size_t bytes)
{
    return skf__write_all(file->descriptor, data, bytes, file->path, file->who);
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

bool skf__sync_file(int descriptor)
{
    int result;
    do
        result = fsync(descriptor);
    while (result != 0 && errno == EINTR);
    return result == 0 || errno == EINVAL || errno == ENOTSUP;
}

/* Leaves a whole file under its temporary name. A network file system may report a lost write only on closing. */
static bool seal(skf__atomic_file *file)
{
    if (!file->direct && (!skf__sync_file(file->descriptor) || (!file->temporary[0] && !name_temporary(file))))
        return fail(file->path, file->who);
    const int descriptor = file->descriptor;
    file->descriptor = -1;
    return close(descriptor) == 0 || errno == EINTR || fail(file->path, file->who);
}

static bool publish(skf__atomic_file *file)
{
    if (!file->direct && rename(file->temporary, file->target) != 0)
        return fail(file->path, file->who);
    file->temporary[0] = '\0';
    return true;
}

static bool finish(skf__atomic_file *file, bool kept)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    if (file->temporary[0])
        unlink(file->temporary);
    if (kept && !file->direct)
        sync_folder(file->target);
    return kept;
}

bool skf__atomic_close(skf__atomic_file *file, bool keep)
{
    return finish(file, keep && skf_error() == SKF_OK && seal(file) && publish(file));
}

bool skf__atomic_needs_bridge(const skf__atomic_pair *pair)
{
    return !pair->file.direct && !pair->companion.direct && access(pair->companion.target, F_OK) == 0;
}

/* For a companion that replaces nothing. */
static bool publish_pair(skf__atomic_pair *pair)
{
    if (!publish(&pair->companion))
        return false;
    if (!pair->companion.direct)
        sync_folder(pair->companion.target);
    const bool ok = publish(&pair->file);
    if (!ok && !pair->companion.direct)
        unlink(pair->companion.target);
    return ok;
}

/* The file that was at `target`, under a second name. */
typedef struct {
    const char *target;
    char name[PATH_MAX]; /* "" if it has none */
    bool exists;
} old_file;

/* Gives it that name, while it stays in place, if the file system has hard links. */
static bool link_aside(old_file *old, const skf__atomic_file *file)
{
    old->exists = true;
    while (choose_temporary_name(old->target, old->name)) {
        if (linkat(AT_FDCWD, old->target, AT_FDCWD, old->name, 0) == 0)
            return true;
        if (errno != EEXIST)
            break;
    }
    old->name[0] = '\0';
    old->exists = errno != ENOENT;
    return errno == ENOENT || errno == EPERM || errno == ENOTSUP || errno == ENOSYS || fail(file->path, file->who);
}

static bool move_aside(old_file *old, const skf__atomic_file *file)
{
    old->exists = choose_temporary_name(old->target, old->name) && rename(old->target, old->name) == 0;
    return old->exists || fail(file->path, file->who);
}

static bool put_back(const old_file *old)
{
    return (old->exists ? rename(old->name, old->target) : unlink(old->target)) == 0;
}

/* Once the bridge is in place, nothing refers to the old companion. */
static bool publish_by_bridge(skf__atomic_pair *pair, skf__atomic_pair *bridge)
{
    old_file file = {.target = pair->file.target}, companion = {.target = pair->companion.target};
    bool ok = link_aside(&file, &pair->file) && publish_pair(bridge);
    if (ok) {
        sync_folder(file.target);
        ok = move_aside(&companion, &pair->companion) && publish_pair(pair);
        if (ok || ((!companion.exists || put_back(&companion)) && put_back(&file))) {
            sync_folder(file.target);
            unlink(bridge->companion.target);
        } else {
            skf__warn(pair->file.who, "%s is the new file all the same, and needs %s", pair->file.path,
                      bridge->companion.path);
        }
    }
    if (companion.exists)
        unlink(companion.name);
    if (file.name[0])
        unlink(file.name);
    return ok;
}

static bool seal_pair(skf__atomic_pair *pair)
{
    return seal(&pair->companion) && seal(&pair->file);
}

bool skf__atomic_close_pairs(skf__atomic_pair *pair, skf__atomic_pair *bridge, bool keep)
{
    const bool kept = keep && skf_error() == SKF_OK && seal_pair(pair) &&
                      (bridge ? seal_pair(bridge) && publish_by_bridge(pair, bridge) : publish_pair(pair));
    if (bridge)
        finish(&bridge->file, finish(&bridge->companion, false));
    return finish(&pair->file, finish(&pair->companion, kept));
}

bool skf__write_file(const char *path, const void *data, size_t bytes, const char *who)
{
    skf__atomic_file file;
    return skf__atomic_open(&file, path, who) && skf__atomic_close(&file, skf__atomic_write(&file, data, bytes));
}
