/* A file holds a checksum, the compiler's description, the source and the image. It gets its name once it is whole, so
 * processes can share the folder. */
#include "device/cuda/program/saved.h"

#include "core/hash.h"
#include "device/cuda/runtime/plans.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define PREFIX "program-"
enum { LARGEST_FILE = 16 << 20 };

static uint64_t add_bytes(uint64_t digest, const char *bytes, size_t count)
{
    const size_t whole = count - count % sizeof digest;
    uint64_t rest = 0;
    memcpy(&rest, bytes + whole, count - whole);
    return skf__mix(skf__mix(skf__mix(digest, skf__hash_words(bytes, whole)), rest), count);
}

static uint64_t digest_of(const char *compiler, const char *source)
{
    return add_bytes(add_bytes(0, compiler, strlen(compiler)), source, strlen(source));
}

static bool name_file(char path[PATH_MAX], const char *folder, uint64_t digest, const char *ending)
{
    return snprintf(path, PATH_MAX, "%s/" PREFIX "%016" PRIx64 "%s", folder, digest, ending) < PATH_MAX;
}

static skf__image read_file(const char *path)
{
    skf__image all = {0};
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return all;
    struct stat status;
    if (fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0 && status.st_size <= LARGEST_FILE)
        all.data = malloc((size_t)status.st_size);
    if (all.data && read(file, all.data, (size_t)status.st_size) == status.st_size)
        all.bytes = (size_t)status.st_size;
    close(file);
    return all;
}

bool skf__find_saved_program(const char *folder, const char *compiler, const char *source, skf__image *image)
{
    char path[PATH_MAX];
    const uint64_t digest = digest_of(compiler, source);
    if (!name_file(path, folder, digest, ""))
        return false;
    const skf__image all = read_file(path);
    const size_t compiler_at = sizeof digest, source_at = compiler_at + strlen(compiler) + 1;
    const size_t image_at = source_at + strlen(source) + 1;
    if (all.bytes > image_at && memcmp(all.data + compiler_at, compiler, source_at - compiler_at) == 0 &&
        memcmp(all.data + source_at, source, image_at - source_at) == 0) {
        const size_t bytes = all.bytes - image_at;
        const uint64_t checksum = add_bytes(digest, all.data + image_at, bytes);
        if (memcmp(all.data, &checksum, sizeof checksum) == 0) {
            *image = (skf__image){memmove(all.data, all.data + image_at, bytes), bytes};
            return true;
        }
    }
    free(all.data);
    return false;
}

/* What a killed process has left half written counts as well, and goes with the rest. */
static void make_room(const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    int32_t count = 0;
    for (const struct dirent *entry; (entry = readdir(listing));)
        count += strncmp(entry->d_name, PREFIX, strlen(PREFIX)) == 0;
    rewinddir(listing);
    for (const struct dirent *entry; count >= SKF__MOST_SAVED_PROGRAMS && (entry = readdir(listing));)
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) == 0)
            unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}

void skf__save_program(const char *folder, const char *compiler, const char *source, const skf__image *image)
{
    char path[PATH_MAX], temporary[PATH_MAX];
    const uint64_t digest = digest_of(compiler, source);
    if (!name_file(path, folder, digest, "") || !name_file(temporary, folder, digest, ".XXXXXX"))
        return;
    skf__make_cache_folders(path);
    make_room(folder);
    const int file = mkostemp(temporary, O_CLOEXEC);
    if (file < 0)
        return;
    uint64_t checksum = add_bytes(digest, image->data, image->bytes);
    const struct iovec parts[] = {{&checksum, sizeof checksum},
                                  {(char *)compiler, strlen(compiler) + 1},
                                  {(char *)source, strlen(source) + 1},
                                  {image->data, image->bytes}};
    const size_t bytes = parts[0].iov_len + parts[1].iov_len + parts[2].iov_len + parts[3].iov_len;
    const bool whole = writev(file, parts, 4) == (ssize_t)bytes;
    if (close(file) != 0 || !whole || rename(temporary, path) != 0)
        unlink(temporary);
}
