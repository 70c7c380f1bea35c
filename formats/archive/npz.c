/* NumPy's .npz: a zip archive of .npy files. */
#include "formats/archive/archive.h"
#include "formats/npy.h"

#include <stdio.h>

#define OTHER_ARRAY "an array of text, objects, records, dates or complex numbers"

enum { LONGEST_NAME = 1024 };

typedef struct {
    skf__input_file input;
    skf__zip *zip;
    const skf__zip_member *member;
} member_file;

static bool read_member(const skf__input_file *input, int64_t offset, void *data, size_t bytes)
{
    const member_file *self = (const member_file *)input;
    return skf__zip_read(self->zip, self->member, offset, data, (int64_t)bytes);
}

static bool add_array(skf__safetensors *file, const skf__zip_member *member)
{
    const skf__input_file *input = &file->input;
    const size_t length = strlen(member->name) - strlen(".npy");
    if (length >= LONGEST_NAME)
        return skf__fail(SKF_ELIMIT, input->who, "%s has a name past the limit of %d bytes", input->path, LONGEST_NAME);
    char name[LONGEST_NAME], place[2 * LONGEST_NAME];
    snprintf(name, sizeof name, "%.*s", (int)length, member->name);
    snprintf(place, sizeof place, "%.1000s: %s", input->path, member->name);
    const member_file array = {{place, input->who, -1, member->size, read_member}, file->archive->zip, member};
    skf__npy_header header;
    if (!skf__npy_describe(&array.input, &header))
        return false;
    skf__archived_view view = {name, OTHER_ARRAY, header.type, header.shape, {0}, *member, header.offset, header.bytes};
    int64_t stride = 1;
    for (int32_t i = 0; header.bytes > 0 && i < header.shape.rank; i++) {
        const int32_t axis = header.fortran_order ? i : header.shape.rank - 1 - i;
        view.strides[axis] = stride;
        stride *= header.shape.dim[axis];
    }
    return skf__archive_add(file, &view);
}

bool skf__npz_list(skf__safetensors *file)
{
    const skf__zip *zip = file->archive->zip;
    for (int64_t i = 0; i < skf__zip_count(zip); i++) {
        const char *name = skf__zip_name(zip, i), *suffix = name ? strrchr(name, '.') : NULL;
        skf__zip_member member;
        if (suffix && strcmp(suffix, ".npy") == 0 && strncmp(name, "__MACOSX/", strlen("__MACOSX/")) != 0 &&
            !(skf__zip_describe(zip, i, &member) && add_array(file, &member)))
            return false;
    }
    return file->count > 0 || skf__zip_count(zip) == 0 ||
           skf__fail(SKF_EFORMAT, file->input.who,
                     "%s is a zip archive with neither PyTorch's data.pkl nor .npy files; unpack it first",
                     file->input.path);
}
