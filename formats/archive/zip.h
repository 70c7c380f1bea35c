/* Reading the members of a zip archive. */
#ifndef SKF_FORMATS_ARCHIVE_ZIP_H
#define SKF_FORMATS_ARCHIVE_ZIP_H

#include "formats/input_file.h"

enum { SKF__ZIP_MAX_MEMBERS = 1000000 };

typedef struct skf__zip skf__zip;

typedef struct {
    const char *name; /* lasts as long as the archive */
    int64_t index, size;
    bool is_deflated, has_checksum;
} skf__zip_member;

/* `file` must outlast the archive. NULL after an error. */
skf__zip *skf__zip_open(const skf__input_file *file);
void skf__zip_close(skf__zip *zip); /* accepts NULL */
int64_t skf__zip_count(const skf__zip *zip);
/* These two give NULL and -1, and no error, for what the archive does not have. */
const char *skf__zip_name(const skf__zip *zip, int64_t index);
int64_t skf__zip_find(const skf__zip *zip, const char *name);
/* Refuses a member that claims more than the archive's bytes can hold. */
bool skf__zip_describe(const skf__zip *zip, int64_t index, skf__zip_member *member);
/* Reads bytes that lie inside a member. A read that has passed over all of it checks its checksum. */
bool skf__zip_read(skf__zip *zip, const skf__zip_member *member, int64_t offset, void *data, int64_t bytes);

#endif
