/* Folders, and logs that grow by whole records. */
#include "core/files/folders.h"

#include "core/files/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool skf__format_path(char *path, const char *who, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    return (length >= 0 && length < PATH_MAX) ||
           skf__fail(SKF_ELIMIT, who, "%.60s... is longer than %d bytes", path, PATH_MAX - 1);
}

bool skf__make_folders(const char *folder, const char *who)
{
    char path[PATH_MAX];
    if (!*folder)
        return skf__fail(SKF_EINVAL, who, "the folder's name is empty");
    if (!skf__format_path(path, who, "%s/", folder))
        return false;
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0777) != 0 && errno != EEXIST)
            return skf__fail(SKF_EIO, who, "cannot make the folder %s: %m", path);
        *slash = '/';
    }
    return true;
}

bool skf__log_file_open(skf__log_file *file, const char *who)
{
    file->descriptor = open(file->path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    return file->descriptor >= 0 || skf__fail(SKF_EIO, who, "cannot open %s: %m", file->path);
}

bool skf__log_file_append(const skf__log_file *file, const void *data, size_t bytes, const char *who)
{
    if (skf_error() != SKF_OK)
        return false;
    const off_t end = lseek(file->descriptor, 0, SEEK_END);
    if (skf__write_all(file->descriptor, data, bytes, file->path, who))
        return true;
    /* Half a record would hide all those after it from a reader. */
    if (end >= 0 && ftruncate(file->descriptor, end) != 0)
        skf__warn(who, "%s may end in a partial record", file->path);
    return false;
}

void skf__log_file_close(skf__log_file *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}
