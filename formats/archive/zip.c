/* Zip archives by libzip, which reads through skiff's own input files. */
#include "formats/archive/zip.h"

#include "core/library.h"
#include "core/memory.h"
#include "core/sync.h"

#include <zip.h>

#define ZIP_SYMBOLS(X)                \
    X(zip_source_function_create)     \
    X(zip_source_seek_compute_offset) \
    X(zip_source_free)                \
    X(zip_open_from_source)           \
    X(zip_discard)                    \
    X(zip_get_num_entries)            \
    X(zip_get_name)                   \
    X(zip_name_locate)                \
    X(zip_stat_index)                 \
    X(zip_fopen_index)                \
    X(zip_fseek)                      \
    X(zip_fread)                      \
    X(zip_fclose)                     \
    X(zip_get_error)                  \
    X(zip_file_get_error)             \
    X(zip_error_code_zip)             \
    X(zip_error_strerror)             \
    X(zip_error_fini)

enum { BEST_DEFLATE_RATIO = 1032, LONGEST_SKIP = 1 << 15, LONGEST_READ = 1 << 30 };

struct skf__zip {
    const skf__input_file *file;
    zip_t *archive;
    int64_t position, count;
    uint8_t **unpacked; /* of each deflated member that has been read from far inside, or NULL */
};

static struct {
    ZIP_SYMBOLS(SKF__POINTER_TO)
    skf__reason why;
    bool ready;
} library;

static void load_libzip(void)
{
    const skf__library wanted = {"libzip.so",
                                 "libzip",
                                 "libzip5 or libzip4",
                                 {"libzip.so.5", "libzip.so.4"},
                                 .symbols = SKF__SYMBOLS(ZIP_SYMBOLS)};
    library.ready = skf__load_library(&wanted, &library, &library.why);
}

static zip_int64_t serve(void *state, void *data, zip_uint64_t length, zip_source_cmd_t command)
{
    skf__zip *zip = state;
    const int64_t size = zip->file->size;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_STAT:
        ((zip_stat_t *)data)->size = (zip_uint64_t)size;
        ((zip_stat_t *)data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_READ: {
        const int64_t bytes = skf__min((int64_t)length, size - zip->position);
        if (!skf__input_read(zip->file, zip->position, data, (size_t)bytes))
            return -1;
        zip->position += bytes;
        return bytes;
    }
    case ZIP_SOURCE_SEEK: {
        const int64_t position =
            library.zip_source_seek_compute_offset((zip_uint64_t)zip->position, (zip_uint64_t)size, data, length, NULL);
        zip->position = position < 0 ? zip->position : position;
        return position < 0 ? -1 : 0;
    }
    case ZIP_SOURCE_TELL:
        return zip->position;
    case ZIP_SOURCE_ERROR: /* a failed read has raised its own error, which leaves a seek out of the file */
        memcpy(data, (int[]){ZIP_ER_INCONS, 0}, sizeof(int[2]));
        return sizeof(int[2]);
    default:
        return 0;
    }
}

static bool refuse(const skf__zip *zip, const char *member, zip_error_t *error)
{
    const skf__input_file *file = zip->file;
    const int code = library.zip_error_code_zip(error);
    if (code == ZIP_ER_MEMORY || (code == ZIP_ER_ZLIB && error->sys_err == -4 /* Z_MEM_ERROR */))
        return skf__fail(SKF_ENOMEM, file->who, "out of memory for unpacking %s", file->path);
    return skf__fail(SKF_EFORMAT, file->who, "%s is a damaged zip archive: %.200s%s%s", file->path, member,
                     *member ? ": " : "",
                     code == ZIP_ER_OK      ? "it is not of the size that it claims"
                     : code == ZIP_ER_NOZIP ? "it has no directory at its end, so it may be truncated"
                                            : library.zip_error_strerror(error));
}

static bool open_archive(skf__zip *zip)
{
    zip_error_t error = {0};
    zip_source_t *source = library.zip_source_function_create(serve, zip, &error);
    zip->archive = source ? library.zip_open_from_source(source, ZIP_RDONLY, &error) : NULL;
    if (!zip->archive) {
        refuse(zip, "", &error);
        library.zip_source_free(source);
    }
    library.zip_error_fini(&error);
    if (!zip->archive || skf_error() != SKF_OK)
        return false;
    zip->count = library.zip_get_num_entries(zip->archive, 0);
    return zip->count <= SKF__ZIP_MAX_MEMBERS ||
           skf__fail(SKF_ELIMIT, zip->file->who, "%s has more than the limit of %d members", zip->file->path,
                     SKF__ZIP_MAX_MEMBERS);
}

skf__zip *skf__zip_open(const skf__input_file *file)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, load_libzip);
    if (!library.ready) {
        skf__raise(SKF_EUNSUPPORTED, file->who, "%s is a zip archive, but %s", file->path, library.why.text);
        return NULL;
    }
    skf__zip *zip = skf__calloc(1, sizeof *zip);
    if (!zip)
        return NULL;
    zip->file = file;
    if (open_archive(zip))
        return zip;
    skf__zip_close(zip);
    return NULL;
}

void skf__zip_close(skf__zip *zip)
{
    if (!zip)
        return;
    for (int64_t i = 0; zip->unpacked && i < zip->count; i++)
        skf__free(zip->unpacked[i]);
    skf__free(zip->unpacked);
    library.zip_discard(zip->archive);
    skf__free(zip);
}

int64_t skf__zip_count(const skf__zip *zip)
{
    return zip->count;
}

const char *skf__zip_name(const skf__zip *zip, int64_t index)
{
    return library.zip_get_name(zip->archive, (zip_uint64_t)index, 0);
}

int64_t skf__zip_find(const skf__zip *zip, const char *name)
{
    return library.zip_name_locate(zip->archive, name, 0);
}

bool skf__zip_describe(const skf__zip *zip, int64_t index, skf__zip_member *member)
{
    const skf__input_file *file = zip->file;
    zip_stat_t status;
    if (library.zip_stat_index(zip->archive, (zip_uint64_t)index, 0, &status) != 0)
        return refuse(zip, "", library.zip_get_error(zip->archive));
    const bool is_deflated = status.comp_method == ZIP_CM_DEFLATE;
    if (status.encryption_method != ZIP_EM_NONE || (!is_deflated && status.comp_method != ZIP_CM_STORE))
        return skf__fail(SKF_EUNSUPPORTED, file->who,
                         "%s: %.200s is encrypted, or packed by another method than deflate", file->path, status.name);
    if (status.comp_size > (uint64_t)file->size ||
        status.size > status.comp_size * (is_deflated ? BEST_DEFLATE_RATIO : 1))
        return skf__fail(SKF_EFORMAT, file->who, "%s is a damaged zip archive: %.200s claims %llu bytes", file->path,
                         status.name, (unsigned long long)status.size);
    /* PyTorch can be told to leave zeros for checksums. */
    *member = (skf__zip_member){status.name, index, (int64_t)status.size, is_deflated, status.crc != 0};
    return true;
}

static bool read_exactly(zip_file_t *stream, uint8_t *data, int64_t bytes)
{
    for (int64_t done = 0, got; done < bytes; done += got)
        if ((got = library.zip_fread(stream, data + done, (zip_uint64_t)skf__min(bytes - done, LONGEST_READ))) <= 0)
            return false;
    return true;
}

static bool read_stream(const skf__zip *zip, const skf__zip_member *member, int64_t offset, void *data, int64_t bytes)
{
    zip_file_t *stream = library.zip_fopen_index(zip->archive, (zip_uint64_t)member->index, 0);
    if (!stream)
        return refuse(zip, member->name, library.zip_get_error(zip->archive));
    uint8_t skipped[LONGEST_SKIP];
    const bool seeks = offset > LONGEST_SKIP, checks = !seeks && member->has_checksum && offset + bytes == member->size;
    /* libzip compares the checksum when a read finds nothing more. */
    const bool ok =
        ((seeks ? library.zip_fseek(stream, offset, SEEK_SET) == 0 : read_exactly(stream, skipped, offset)) &&
         read_exactly(stream, data, bytes) && (!checks || library.zip_fread(stream, skipped, 1) == 0)) ||
        refuse(zip, member->name, library.zip_file_get_error(stream));
    library.zip_fclose(stream);
    return ok;
}

bool skf__zip_read(skf__zip *zip, const skf__zip_member *member, int64_t offset, void *data, int64_t bytes)
{
    if (!member->is_deflated || offset <= LONGEST_SKIP)
        return read_stream(zip, member, offset, data, bytes);
    /* Deflate cannot seek, and many views of one storage would each unpack all that precedes them. */
    if (!zip->unpacked && !(zip->unpacked = skf__calloc((size_t)zip->count, sizeof *zip->unpacked)))
        return false;
    if (!zip->unpacked[member->index]) {
        uint8_t *whole = skf__malloc((size_t)member->size);
        if (!whole || !read_stream(zip, member, 0, whole, member->size)) {
            skf__free(whole);
            return false;
        }
        zip->unpacked[member->index] = whole;
    }
    memcpy(data, zip->unpacked[member->index] + offset, (size_t)bytes);
    return true;
}
