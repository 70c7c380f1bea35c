/* Reading and writing safetensors files. */
#ifndef SKF_FORMATS_SAFETENSORS_H
#define SKF_FORMATS_SAFETENSORS_H

#include "formats/by_name.h"
#include "formats/input_file.h"

enum { SKF__SAFETENSORS_MAX_HEADER = 256 << 20, SKF__SAFETENSORS_MAX_TENSORS = 1000000 };

#define SKF__SAFETENSORS_METADATA "__metadata__"

typedef struct {
    const char *name;
    skf_dims shape;
    skf_dtype dtype; /* as it will be read; SKF_DEFAULT_DTYPE for one, such as F8_E4M3, that reading refuses */
    const char *stored_name;
    skf__stored_type stored;
    const skf__input_file *input; /* what has the bytes, row-major: the file, a shard, or an archive's view */
    int64_t offset, bytes;
} skf__stored_tensor;

typedef struct {
    const char *key, *value;
} skf__metadata;

/* An open file whose header is in memory. It and its strings last until it is closed. */
typedef struct skf__safetensors {
    skf__stored_tensor *tensors; /* sorted by name */
    size_t count;
    skf__metadata *metadata; /* sorted by key */
    size_t metadata_count;
    skf__input_file input;
    char *header;
    struct skf__safetensors **shards; /* of an index, whose `input` only names it */
    size_t shard_count;
    struct skf__archive *archive; /* of a PyTorch or .npz file */
    void (*close_archive)(struct skf__archive *archive);
    bool is_nested;     /* it has tensors in dicts or lists below the top */
    char usual_key[64]; /* of the one that looks like the model's, or "" */
} skf__safetensors;

/* Checks the whole header against the file's size, so that only I/O and memory can fail later. `who` is borrowed. NULL
 * after an error. */
skf__safetensors *skf__safetensors_open(const char *path, const char *who);
/* Its two halves. `expected` is for the message about a file of another kind. */
skf__safetensors *skf__safetensors_start(const char *path, const char *who);
bool skf__safetensors_parse(skf__safetensors *file, const char *expected);
void skf__safetensors_close(skf__safetensors *file); /* accepts NULL */
/* These two give NULL, and no error, for what the file does not have. */
const skf__stored_tensor *skf__safetensors_find(const skf__safetensors *file, const char *name);
const char *skf__safetensors_metadata(const skf__safetensors *file, const char *key);
/* One tensor, new, row-major and on the CPU; skf__convert() takes it further. NULL after an error. */
skf__tensor *skf__safetensors_read(const skf__safetensors *file, const skf__stored_tensor *stored);

typedef struct {
    const char *name;
    const skf__tensor *tensor; /* of any layout and device */
} skf__safetensors_entry;

/* Replaces the file atomically, copying at most one tensor at a time. Names and keys are unique, and all text is UTF-8.
 */
bool skf__safetensors_write(const char *path, const skf__safetensors_entry *entries, size_t count,
                            const skf__metadata *metadata, size_t metadata_count, const char *who);

/* What the format calls a dtype, such as "F32". */
const char *skf__safetensors_type_name(skf_dtype dtype);

#endif
