/* PyTorch's files: a pickle of nested dicts, whose tensors get dotted names, and the storages that it refers to. */
#include "core/memory.h"
#include "formats/archive/archive.h"
#include "formats/archive/torch_tensor.h"

#include <stdio.h>
#include <stdlib.h>

enum { LONGEST_NAME = 1024, MAX_DEPTH = 32, VISITS_PER_BYTE = 4 };

/* A storage of the format from before the zip. */
typedef struct {
    skf__torch_storage storage;
    int64_t offset; /* in the file, or 0 if it has not been found */
} placed_storage;

typedef struct {
    skf__safetensors *file;
    skf__pickle pickle;
    const char *folder; /* in a zip, the start of each member's name */
    int folder_length;
    bool big_endian;
    placed_storage *storages; /* sorted by key */
    size_t storage_count, storage_room;
    char name[LONGEST_NAME];              /* of the value at hand */
    const skf__pickled *above[MAX_DEPTH]; /* the containers that lead to it */
    size_t visits;
    int best_rank;      /* of the file's usual key */
    size_t other_dicts; /* with tensors and an unusual key, at the top */
} reading;

#define REFUSE(r, status, format, ...) \
    skf__fail(status, (r)->file->input.who, "%s" format, (r)->file->input.path, __VA_ARGS__)

static int by_key(const void *a, const void *b)
{
    return strcmp(a, b);
}

static placed_storage *find_storage(const reading *r, const char *key)
{
    return r->storage_count ? bsearch(key, r->storages, r->storage_count, sizeof *r->storages, by_key) : NULL;
}

static int64_t find_member(const reading *r, const char *kind, const char *key)
{
    char name[LONGEST_NAME];
    snprintf(name, sizeof name, "%.*s/%s%s", r->folder_length, r->folder, kind, key);
    return skf__zip_find(r->file->archive->zip, name);
}

static bool add_tensor(reading *r, const skf__pickled *call)
{
    skf__torch_tensor t;
    if (!skf__torch_read_tensor(&r->pickle, call, r->name, &t))
        return false;
    skf__zip_member member = {0};
    const int64_t index = r->folder ? find_member(r, "data/", t.storage.key) : -1;
    const placed_storage *placed = find_storage(r, t.storage.key);
    if (index < 0 && !(placed && placed->offset))
        return REFUSE(r, SKF_EFORMAT, " lacks the storage of \"%s\"", r->name);
    if (!placed && !skf__zip_describe(r->file->archive->zip, index, &member))
        return false;
    if (t.offset + t.bytes > (placed ? placed->storage.count * placed->storage.type->stored.size : member.size))
        return REFUSE(r, SKF_EFORMAT, ": the storage of \"%s\" is too short", r->name);
    skf__archived_view view = {r->name, t.type->dtype, t.type->stored, t.shape, {0}, member, t.offset, t.bytes};
    view.type.big_endian = r->big_endian;
    view.offset += placed ? placed->offset : 0;
    memcpy(view.strides, t.strides, sizeof t.strides);
    return skf__archive_add(r->file, &view);
}

/* Takes note of an entry at the top that holds tensors, so as to tell which is the model's. */
static void consider_key(reading *r)
{
    static const char *const usual[] = {"state_dict", "model_state_dict", "model_state", "model",  "module",
                                        "net",        "network",          "params",      "weights"};
    int rank = (int)SKF__COUNT(usual);
    while (rank > 0 && strcmp(usual[SKF__COUNT(usual) - (size_t)rank], r->name) != 0)
        rank--;
    r->file->is_nested = true;
    if (rank < r->best_rank || strstr(r->name, "optim") || strstr(r->name, "sched") ||
        strlen(r->name) >= sizeof r->file->usual_key)
        return;
    r->best_rank = rank;
    const char *key = rank > 0 || r->other_dicts++ == 0 ? r->name : "";
    memcpy(r->file->usual_key, key, strlen(key) + 1);
}

static bool visit(reading *r, const skf__pickled *value, int depth);

static bool visit_entry(reading *r, const skf__pickled *key, const skf__pickled *value, int depth)
{
    /* A value can be in many containers, so a small file could describe a huge tree. */
    if (++r->visits > VISITS_PER_BYTE * r->pickle.position || r->visits > SKF__PICKLE_MAX_VALUES)
        return REFUSE(r, SKF_ELIMIT,
                      " repeats its containers past the limit of %d entries for each byte of its pickle, or %d in all",
                      VISITS_PER_BYTE, SKF__PICKLE_MAX_VALUES);
    const bool is_container =
        value->kind == SKF__PICKLED_LIST || value->kind == SKF__PICKLED_DICT || value->kind == SKF__PICKLED_CALL;
    if (!is_container || (key->kind != SKF__PICKLED_TEXT && key->kind != SKF__PICKLED_INTEGER))
        return true;
    const size_t length = strlen(r->name), room = sizeof r->name - length, before = r->file->count;
    const char *dot = depth > 0 ? "." : "";
    const int added = key->kind == SKF__PICKLED_INTEGER
                          ? snprintf(r->name + length, room, "%s%lld", dot, (long long)key->integer)
                          : snprintf(r->name + length, room, "%s%.*s", dot, (int)skf__min(key->length, LONGEST_NAME),
                                     r->pickle.bytes + key->start);
    if ((size_t)added >= room)
        return REFUSE(r, SKF_ELIMIT, " has a name past the limit of %d bytes", LONGEST_NAME);
    if (!visit(r, value, depth + 1))
        return false;
    if (depth == 0 && r->file->count > before && !skf__torch_is_tensor(&r->pickle, value))
        consider_key(r);
    r->name[length] = '\0';
    return true;
}

static bool visit_items(reading *r, const skf__pickled *value, int depth)
{
    const skf__pickle *p = &r->pickle;
    /* Python 2 passes an OrderedDict its items, as a list of pairs. */
    const bool has_pairs = value->count == 0 && strcmp(skf__pickle_name(p, value).text, "collections.OrderedDict") == 0;
    const skf__pickled *items = has_pairs ? skf__pickle_item(p, &p->values[value->right], 0) : value;
    skf__pickled position = {SKF__PICKLED_INTEGER, .integer = 0};
    for (int32_t link = items->first; link; link = p->links[link].next, position.integer++) {
        const skf__pickled *key = &position, *item = &p->values[p->links[link].value];
        if (has_pairs) {
            key = skf__pickle_item(p, item, 0);
            item = skf__pickle_item(p, item, 1);
        } else if (value->kind != SKF__PICKLED_LIST) {
            key = item;
            link = p->links[link].next;
            item = &p->values[p->links[link].value];
        }
        if (!visit_entry(r, key, item, depth))
            return false;
    }
    return true;
}

static bool visit(reading *r, const skf__pickled *value, int depth)
{
    if (skf__torch_is_tensor(&r->pickle, value))
        return add_tensor(r, value);
    for (int i = 0; i < depth; i++)
        if (r->above[i] == value)
            return true;
    if (depth == MAX_DEPTH)
        return REFUSE(r, SKF_ELIMIT, " nests containers deeper than the limit of %d", MAX_DEPTH);
    r->above[depth] = value;
    return visit_items(r, value, depth);
}

static bool read_zipped(reading *r, const skf__zip_member *member, int32_t *root)
{
    skf__zip *zip = r->file->archive->zip;
    r->folder = member->name;
    r->folder_length = (int)strcspn(member->name, "/");
    if (member->size > SKF__PICKLE_MAX_BYTES)
        return REFUSE(r, SKF_ELIMIT, " has a pickle past the limit of %d bytes", SKF__PICKLE_MAX_BYTES);
    const int64_t index = find_member(r, "byteorder", "");
    skf__zip_member byte_order;
    char word[3] = {0};
    if (index >= 0 && !(skf__zip_describe(zip, index, &byte_order) &&
                        skf__zip_read(zip, &byte_order, 0, word, skf__min(byte_order.size, sizeof word))))
        return false;
    r->big_endian = memcmp(word, "big", sizeof word) == 0;
    r->pickle.size = (size_t)member->size;
    r->pickle.is_whole = true;
    return (r->pickle.bytes = skf__malloc(r->pickle.size + 1)) &&
           skf__zip_read(zip, member, 0, r->pickle.bytes, member->size) && skf__pickle_read(&r->pickle, root);
}

/* Only the references tell the size of a storage's elements, and so where the next storage starts. */
static bool collect_storages(reading *r)
{
    const skf__pickle *p = &r->pickle;
    for (const skf__pickled *value = p->values; value < p->values + p->value_count; value++) {
        if (value->kind != SKF__PICKLED_REFERENCE ||
            !skf__pickle_is_text(p, skf__pickle_item(p, &p->values[value->left], 0), "storage"))
            continue;
        if (!SKF__RESERVE(r->storages, r->storage_room, r->storage_count + 1))
            return false;
        r->storages[r->storage_count].offset = 0;
        if (!skf__torch_read_storage(p, value, &r->storages[r->storage_count++].storage))
            return false;
    }
    if (r->storage_count > 0)
        qsort(r->storages, r->storage_count, sizeof *r->storages, by_key);
    return true;
}

/* Five pickles: a magic number, a version, the machine, the value, and the keys of the storages that follow. Each of
 * those is its count and then its elements. */
static bool read_unzipped(reading *r, int32_t *root)
{
    skf__pickle *p = &r->pickle;
    int32_t keys;
    for (int i = 0; i < 4; i++)
        if (!skf__pickle_read(p, root))
            return false;
    if (!skf__pickle_read(p, &keys) || !collect_storages(r))
        return false;
    int64_t offset = (int64_t)p->position, count;
    for (int32_t link = p->values[keys].first; link; link = p->links[link].next) {
        const skf__pickled *text = &p->values[p->links[link].value];
        char key[sizeof r->storages->storage.key] = "";
        if (text->kind == SKF__PICKLED_TEXT && (size_t)text->length < sizeof key)
            memcpy(key, p->bytes + text->start, (size_t)text->length);
        placed_storage *placed = find_storage(r, key);
        if (!skf__input_read(&r->file->input, offset, &count, sizeof count))
            return false;
        if (!placed || count != placed->storage.count)
            return REFUSE(r, SKF_EFORMAT, " has a storage at byte %lld that its pickle does not describe",
                          (long long)offset);
        placed->offset = offset + (int64_t)sizeof count;
        offset = placed->offset + count * placed->storage.type->stored.size;
        if (offset > r->file->input.size)
            return REFUSE(r, SKF_EFORMAT, " is truncated: it ends before byte %lld", (long long)offset);
    }
    return true;
}

static bool list(reading *r, const skf__zip_member *member)
{
    int32_t root = 0;
    if (!(member ? read_zipped(r, member, &root) : read_unzipped(r, &root)) || !visit(r, &r->pickle.values[root], 0))
        return false;
    const skf__pickled_name class = skf__pickle_name(&r->pickle, &r->pickle.values[root]);
    if (r->file->count > 0)
        return true;
    if (*class.text && strcmp(class.text, "collections.OrderedDict") != 0)
        return REFUSE(r, SKF_EUNSUPPORTED,
                      " holds an object made by %s, which only Python code can rebuild; save the model's state_dict()",
                      class.text);
    return r->pickle.values[root].count == 0 ||
           REFUSE(r, SKF_EUNSUPPORTED, " has no tensors outside Python objects; save the model's %s", "state_dict()");
}

bool skf__torch_list(skf__safetensors *file, const skf__zip_member *pickle)
{
    reading r = {.file = file, .pickle.file = &file->input};
    const bool ok = list(&r, pickle);
    skf__pickle_free(&r.pickle);
    skf__free(r.storages);
    return ok;
}
