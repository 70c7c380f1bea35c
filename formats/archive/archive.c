/* Tells files of named tensors apart, and reads the views that PyTorch's and NumPy's archives hold. */
#include "formats/archive/archive.h"

#include "core/blame.h"
#include "core/handle.h"
#include "core/memory.h"
#include "core/text.h"
#include "device/data.h"
#include "skiff/files.h"

enum { MOST_REPEATED_ELEMENTS = 1 << 24 };

static bool is_row_major(const skf__stored_tensor *stored)
{
    int64_t stride = 1;
    for (int32_t axis = stored->shape.rank - 1; axis >= 0; stride *= stored->shape.dim[axis--])
        if (stored->shape.dim[axis] > 1 && stored->view->strides[axis] != stride)
            return false;
    return true;
}

static bool read_span(const skf__stored_tensor *stored, void *data)
{
    const skf__archived *view = stored->view;
    return view->zip ? skf__zip_read(view->zip, &view->member, stored->offset, data, stored->bytes)
                     : skf__input_read(stored->input, stored->offset, data, (size_t)stored->bytes);
}

static inline void gather_row(char *out, const char *row, int64_t count, int64_t stride, size_t size)
{
    for (int64_t i = 0; i < count; i++)
        memcpy(out + (size_t)i * size, row + (size_t)(i * stride) * size, size);
}

/* Of a tensor with at least one axis and one element. */
static void gather(const skf__stored_tensor *stored, const char *span, char *out, int64_t count)
{
    const int32_t last = stored->shape.rank - 1;
    const int64_t width = stored->shape.dim[last], *strides = stored->view->strides;
    const size_t size = stored->stored.size;
    for (int64_t row = 0; row < count / width; row++, out += (size_t)width * size) {
        int64_t start = 0, rest = row;
        for (int32_t axis = last - 1; axis >= 0; rest /= stored->shape.dim[axis--])
            start += rest % stored->shape.dim[axis] * strides[axis];
        /* A size that the compiler knows makes a copy one instruction. */
        if (size == 2)
            gather_row(out, span + start * 2, width, strides[last], 2);
        else if (size == 4)
            gather_row(out, span + start * 4, width, strides[last], 4);
        else
            gather_row(out, span + (size_t)start * size, width, strides[last], size);
    }
}

static bool read_elements(const skf__stored_tensor *stored, const skf__tensor *t)
{
    if (is_row_major(stored))
        return read_span(stored, skf__access(t));
    char *span = skf__malloc((size_t)stored->bytes);
    const bool ok = span && read_span(stored, span);
    if (ok)
        gather(stored, span, skf__access(t), t->numel);
    skf__free(span);
    return ok;
}

static skf__tensor *read_view(const skf__stored_tensor *stored)
{
    const skf__input_file *input = stored->input;
    const int64_t count = skf__product(&stored->shape, 0, stored->shape.rank);
    if (count > stored->bytes / stored->stored.size && count > MOST_REPEATED_ELEMENTS) {
        skf__raise(SKF_ELIMIT, input->who,
                   "%s: \"%s\" repeats its elements to fill %s, and the limit for such a view is %d; save its clone()",
                   input->path, stored->name, SKF__DIMS_TEXT(&stored->shape), MOST_REPEATED_ELEMENTS);
        return NULL;
    }
    SKF__OWNED skf__tensor *t = skf__empty(&stored->shape, stored->dtype, skf__cpu(), skf__row_major());
    const bool ok =
        t && (count == 0 || (read_elements(stored, t) &&
                             skf__decode_elements(skf__access(t), count, stored->stored, input->path, input->who)));
    return ok ? skf__retain(t) : NULL;
}

skf__archived *skf__archive_add(skf__safetensors *file, skf__stored_tensor description)
{
    skf__archive *archive = file->archive;
    const size_t name_size = strlen(description.name) + 1;
    if (file->count == SKF__SAFETENSORS_MAX_TENSORS) {
        skf__raise(SKF_ELIMIT, file->input.who, "%s has more than the limit of %d tensors", file->input.path,
                   SKF__SAFETENSORS_MAX_TENSORS);
        return NULL;
    }
    if (!SKF__RESERVE(file->tensors, archive->tensor_room, file->count + 1) ||
        !SKF__RESERVE(archive->views, archive->view_room, archive->view_count + 1))
        return NULL;
    skf__archived *view = skf__calloc(1, sizeof *view + name_size);
    if (!view)
        return NULL;
    view->zip = archive->zip;
    description.name = memcpy(view->name, description.name, name_size);
    description.dtype = skf__stored_dtype(description.stored);
    description.input = &file->input;
    description.view = view;
    description.read_view = read_view;
    file->tensors[file->count++] = description;
    return archive->views[archive->view_count++] = view;
}

static void close_archive(skf__archive *archive)
{
    for (size_t i = 0; i < archive->view_count; i++)
        skf__free(archive->views[i]);
    skf__free(archive->views);
    skf__zip_close(archive->zip);
    skf__free(archive);
}

static bool list_zip(skf__safetensors *file)
{
    const skf__zip *zip = file->archive->zip = skf__zip_open(&file->input);
    if (!zip)
        return false;
    for (int64_t i = 0; i < skf__zip_count(zip); i++) {
        const char *name = skf__zip_name(zip, i), *slash = name ? strchr(name, '/') : NULL;
        skf__zip_member pickle;
        if (slash && strcmp(slash, "/data.pkl") == 0)
            return skf__zip_describe(zip, i, &pickle) && skf__torch_list(file, &pickle);
    }
    return skf__npz_list(file);
}

static bool list_tensors(skf__safetensors *file, bool is_zip)
{
    file->close_archive = close_archive;
    /* Sorting and searching want arrays even if they are empty. */
    if (!(file->archive = skf__calloc(1, sizeof *file->archive)) ||
        !(file->metadata = skf__calloc(1, sizeof *file->metadata)) ||
        !SKF__RESERVE(file->tensors, file->archive->tensor_room, 1) ||
        !(is_zip ? list_zip(file) : skf__torch_list(file, NULL)))
        return false;
    const char *repeated = skf__sort_by_name(file->tensors, file->count, sizeof *file->tensors);
    return !repeated ||
           skf__fail(SKF_EFORMAT, file->input.who, "%s has two tensors called \"%s\"", file->input.path, repeated);
}

skf__safetensors *skf__weights_open(const char *path, const char *who)
{
    static const char torch_magic[] = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    skf__safetensors *file = skf__safetensors_start(path, who);
    char start[24] = {0};
    const bool ok = file && skf__input_read(&file->input, 0, start, (size_t)skf__min(file->input.size, sizeof start));
    const bool is_zip = memcmp(start, "PK\3\4", 4) == 0 || memcmp(start, "PK\5\6\0\0\0\0\0", 9) == 0;
    const bool is_pickle = start[0] == '\x80' && memmem(start, sizeof start, torch_magic, strlen(torch_magic));
    if (ok && (is_zip || is_pickle ? list_tensors(file, is_zip)
                                   : skf__safetensors_parse(file, "a safetensors, PyTorch or .npz file")))
        return file;
    skf__safetensors_close(file);
    return NULL;
}

void skf__weights_narrow(skf__safetensors *file, const char *prefix)
{
    const size_t length = strlen(prefix);
    size_t kept = 0;
    for (size_t i = 0; i < file->count; i++)
        if (strncmp(file->tensors[i].name, prefix, length) == 0) {
            file->tensors[kept] = file->tensors[i];
            file->tensors[kept++].name += length;
        }
    file->count = kept;
}

static skf__tensor *read_named(const skf__safetensors *file, const char *name)
{
    enum { MOST_LISTED = 8 };
    const skf__stored_tensor *stored = name               ? skf__safetensors_find(file, name)
                                       : file->count == 1 ? file->tensors
                                                          : NULL;
    if (stored)
        return skf__safetensors_read(file, stored);
    char names[1024] = "";
    for (size_t i = 0; i < file->count && i < MOST_LISTED; i++)
        skf__append_text(names, sizeof names, "%s \"%.100s\"", i ? "," : ":", file->tensors[i].name);
    const char *more = file->count > MOST_LISTED ? ", ..." : "";
    if (name)
        skf__raise(SKF_EFORMAT, file->input.who, "%s has no \"%.200s\" among its %zu tensors%s%s", file->input.path,
                   name, file->count, names, more);
    else
        skf__raise(SKF_EFORMAT, file->input.who, "the name is NULL, but %s has %zu tensors%s%s", file->input.path,
                   file->count, names, more);
    return NULL;
}

skf_tensor skf_load_tensor(const char *path, const char *name)
{
    const char *who = "load_tensor";
    SKF__BLAME(who);
    skf__device *device = skf_error() == SKF_OK ? skf__find_device(NULL, who) : NULL;
    skf__safetensors *file = device ? skf__weights_open(path, who) : NULL;
    SKF__OWNED skf__tensor *t = file ? read_named(file, name) : NULL;
    skf__safetensors_close(file);
    if (!t)
        return SKF__POISON;
    return skf__handle(device->is_host ? skf__retain(t) : skf__convert(t, t->dtype, device, skf__row_major()));
}
