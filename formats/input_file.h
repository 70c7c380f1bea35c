/* Reading regular files, with errors that name them. */
#ifndef SKF_FORMATS_INPUT_FILE_H
#define SKF_FORMATS_INPUT_FILE_H

#include "formats/elements.h"

typedef struct skf__input_file {
    const char *path, *who; /* borrowed, for messages */
    int descriptor;
    int64_t size;
    /* If set, the bytes lie inside another file, and this fetches them. There is then no descriptor. */
    bool (*read)(const struct skf__input_file *file, int64_t offset, void *data, size_t bytes);
} skf__input_file;

/* `file` can be closed whether or not this succeeds. */
bool skf__input_open(skf__input_file *file, const char *path, const char *who);
void skf__input_close(skf__input_file *file);
/* `SKF__INPUT skf__input_file file;` is closed when the block is left. Open it at once. */
#define SKF__INPUT __attribute__((cleanup(skf__input_close)))

/* Exactly these bytes; a file that ends before them is SKF_EFORMAT. */
bool skf__input_read(const skf__input_file *file, int64_t offset, void *data, size_t bytes);
/* Fills a dense host tensor of skf__stored_dtype(type), in its memory order. */
bool skf__input_read_tensor(const skf__input_file *file, int64_t offset, skf__stored_type type,
                            const skf__tensor *target);
/* Raises SKF_EFORMAT for a file that is not `expected` ("a .npy file"), and says what it is if that can be told. */
bool skf__input_refuse(const skf__input_file *file, const char *expected);

#endif
