/* Tells files of named tensors apart, and reads the views that PyTorch's and NumPy's archives hold. */
#include "formats/archive/archive.h"

#include "core/blame.h"
#include "core/handle.h"
#include "core/memory.h"
#include "core/text.h"
#include "device/data.h"
#include "skiff/files.h"

enum { MOST_REPEATED_ELEMENTS = 1 << 24 };

/* A view that reads as a file of whole elements. */
typedef struct skf__view_file {
    skf__input_file input;
    const skf__safetensors *owner;
    skf__archived_view view;
    char name[];
} view_file;

static bool is_row_major(const skf__archived_view *view)
{
    int64_t stride = 1;
    for (int32_t axis = view->shape.rank - 1; axis >= 0; stride *= view->shape.dim[axis--])
        if (view->shape.dim[axis] > 1 && view->strides[axis] != stride)
            return false;
    return true;
}

static bool read_span(const view_file *self, int64_t offset, void *data, size_t bytes)
{
    skf__zip *zip = self->owner->archive->zip;
    return zip ? skf__zip_read(zip, &self->view.member, self->view.offset + offset, data, (int64_t)bytes)
               : skf__input_read(&self->owner->input, self->view.offset + offset, data, bytes);
}

static inline void gather_row(char *out, const char *row, int64_t count, int64_t stride, size_t size)
{
    for (int64_t i = 0; i < count; i++)
        memcpy(out + (size_t)i * size, row + (size_t)(i * stride) * size, size);
}

/* The elements from `first` up to `end`, of a view with at least one axis. */
static void gather(const skf__archived_view *view, const char *span, int64_t first, int64_t end, char *out)
{
    const int32_t last = view->shape.rank - 1;
    const int64_t width = view->shape.dim[last], stride = view->strides[last];
    const size_t size = view->type.size;
    for (int64_t count; first < end; first += count, out += (size_t)count * size) {
        int64_t start = 0, rest = first;
        for (int32_t axis = last; axis >= 0; rest /= view->shape.dim[axis--])
            start += rest % view->shape.dim[axis] * view->strides[axis];
        count = skf__min(width - first % width, end - first);
        /* A size that the compiler knows makes a copy one instruction. */
        if (size == 2)
            gather_row(out, span + start * 2, count, stride, 2);
        else if (size == 4)
            gather_row(out, span + start * 4, count, stride, 4);
        else
            gather_row(out, span + (size_t)start * size, count, stride, size);
    }
}

static bool read_view(const skf__input_file *input, int64_t offset, void *data, size_t bytes)
{
    const view_file *self = (const view_file *)input;
    const skf__archived_view *view = &self->view;
    skf__archive *archive = self->owner->archive;
    if (is_row_major(view))
        return read_span(self, offset, data, bytes);
    if (archive->held_view != self) {
        skf__free(archive->held_span);
        archive->held_view = NULL;
        archive->held_span = skf__malloc((size_t)view->bytes);
        if (!archive->held_span || !read_span(self, 0, archive->held_span, (size_t)view->bytes))
            return false;
        archive->held_view = self;
    }
    gather(view, archive->held_span, offset / view->type.size, (offset + (int64_t)bytes) / view->type.size, data);
    return true;
}

bool skf__archive_add(skf__safetensors *file, const skf__archived_view *view)
{
    skf__archive *archive = file->archive;
    const char *path = file->input.path, *who = file->input.who;
    const int64_t count = skf__product(&view->shape, 0, view->shape.rank);
    if (file->count == SKF__SAFETENSORS_MAX_TENSORS)
        return skf__fail(SKF_ELIMIT, who, "%s has more than the limit of %d tensors", path,
                         SKF__SAFETENSORS_MAX_TENSORS);
    if (view->type.size > 0 && count > view->bytes / view->type.size && count > MOST_REPEATED_ELEMENTS)
        return skf__fail(
            SKF_ELIMIT, who,
            "%s: \"%s\" repeats its elements to fill %s, and the limit for such a view is %d; save its clone()", path,
            view->name, SKF__DIMS_TEXT(&view->shape), MOST_REPEATED_ELEMENTS);
    if (!SKF__RESERVE(file->tensors, archive->tensor_room, file->count + 1) ||
        !SKF__RESERVE(archive->views, archive->view_room, archive->view_count + 1))
        return false;
    const size_t name_size = strlen(view->name) + 1;
    view_file *added = skf__malloc(sizeof *added + name_size);
    if (!added)
        return false;
    archive->views[archive->view_count++] = added;
    *added = (view_file){{path, who, -1, count * view->type.size, read_view}, file, *view};
    added->view.name = memcpy(added->name, view->name, name_size);
    file->tensors[file->count++] = (skf__stored_tensor){
        added->name, view->shape,      skf__stored_dtype(view->type), view->type_name, view->type, &added->input,
        0,           added->input.size};
    return true;
}

static void close_archive(skf__archive *archive)
{
    for (size_t i = 0; i < archive->view_count; i++)
        skf__free(archive->views[i]);
    skf__free(archive->views);
    skf__free(archive->held_span);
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
    if (!name && file->count == 1)
        return skf__safetensors_read(file, file->tensors);
    const skf__stored_tensor *stored = name ? skf__safetensors_find(file, name) : NULL;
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
