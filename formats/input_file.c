/* Opens and reads files, and recognizes the formats that people bring by mistake. */
#include "formats/input_file.h"

#include "device/data.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static bool cannot(const char *verb, const skf__input_file *file)
{
    return skf__fail(errno == ENOMEM ? SKF_ENOMEM : SKF_EIO, file->who, "cannot %s %s: %m", verb, file->path);
}

bool skf__input_open(skf__input_file *file, const char *path, const char *who)
{
    *file = (skf__input_file){.path = path, .who = who, .descriptor = -1};
    if (!skf__given(path, who, "path"))
        return false;
    struct stat status;
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe would block */
    if (file->descriptor < 0 || fstat(file->descriptor, &status) != 0)
        return cannot("open", file);
    if (!S_ISREG(status.st_mode))
        return skf__fail(SKF_EIO, who, "%s is %s", path,
                         S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a regular file");
    file->size = status.st_size;
    return true;
}

void skf__input_close(skf__input_file *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

static bool ends_before(const skf__input_file *file, int64_t end)
{
    return skf__fail(SKF_EFORMAT, file->who, "%s is truncated: it ends before byte %lld", file->path, (long long)end);
}

bool skf__input_read(const skf__input_file *file, int64_t offset, void *data, size_t bytes)
{
    const int64_t end = offset + (int64_t)bytes;
    if (file->read)
        return end <= file->size ? file->read(file, offset, data, bytes) : ends_before(file, end);
    for (size_t done = 0; done < bytes;) {
        const ssize_t got = pread(file->descriptor, (char *)data + done, bytes - done, offset + (int64_t)done);
        if (got == 0)
            return ends_before(file, end);
        if (got < 0 && errno != EINTR)
            return cannot("read", file);
        done += got > 0 ? (size_t)got : 0;
    }
    return true;
}

bool skf__input_read_tensor(const skf__input_file *file, int64_t offset, skf__stored_type type,
                            const skf__tensor *target)
{
    return target->numel == 0 ||
           (skf__input_read(file, offset, skf__access(target), (size_t)target->numel * type.size) &&
            skf__decode_elements(skf__access(target), target->numel, type, file->path, file->who));
}

static const char *recognize(const char *start, size_t size)
{
    static const struct {
        size_t offset;
        const char *signature, *meaning;
    } formats[] = {
        {0, "\x93NUMPY", "a .npy file"},
        {0, "\x89PNG", "a PNG image"},
        {0, "\xff\xd8\xff", "a JPEG image"},
        {0, "GIF8", "a GIF image"},
        {8, "WEBP", "a WebP image"},
        {4, "ftyp", "a HEIC, AVIF or video file"},
        {0, "II*", "a TIFF image"},
        {0, "BM", "a BMP image"},
        {0, "GGUF", "a GGUF file"},
        {0, "\xd0\xcf\x11\xe0", "an Excel 97 workbook or a document; save a table as CSV"},
        {0, "PAR1", "a Parquet file"},
        {0, "\x89HDF", "an HDF5 file"},
        {0, "\x1f\x8b", "compressed with gzip; unpack it first"},
        {0, "version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"},
        {0, "<!DOCTYPE", "a web page, perhaps from a failed download"},
        {0, "<!doctype", "a web page, perhaps from a failed download"},
        {0, "<html", "a web page, perhaps from a failed download"},
        {8, "{\"", "a safetensors file"},
    };
    if (size == 0)
        return "empty";
    if (memcmp(start, "PK\3\4", 4) == 0)
        return memmem(start, size, ".npy", 4)   ? "a .npz archive, whose arrays skf_load_tensor reads"
               : memmem(start, size, ".pkl", 4) ? "a PyTorch file"
               : memmem(start, size, ".xml", 4) ? "a workbook or a document; save a table as CSV"
                                                : "a zip archive";
    if (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 && start[8] != '{')
        return "a Python pickle, of which skiff reads only the weights that torch.save() writes";
    if (memcmp(start + 257, "ustar", 5) == 0)
        return "a tar archive. If an early PyTorch made it, load it in Python and torch.save() it again";
    for (size_t i = 0; i < SKF__COUNT(formats); i++)
        if (memcmp(start + formats[i].offset, formats[i].signature, strlen(formats[i].signature)) == 0)
            return formats[i].meaning;
    return NULL;
}

bool skf__input_refuse(const skf__input_file *file, const char *expected)
{
    char start[320] = {0};
    const size_t size = (size_t)skf__min(file->size, sizeof start);
    if (!skf__input_read(file, 0, start, size))
        return false;
    const char *meaning = recognize(start, size);
    if (meaning && strcmp(meaning, expected) == 0)
        return skf__fail(SKF_EFORMAT, file->who, "%s is truncated", file->path);
    return skf__fail(SKF_EFORMAT, file->who, "%s is not %s%s%s", file->path, expected, meaning ? ": it is " : "",
                     meaning ? meaning : "");
}
