/* Opening a published model's weights, which are one file or the shards that an index lists. */
#include "core/files/folders.h"
#include "core/memory.h"
#include "formats/archive/archive.h"
#include "formats/hub/source.h"
#include "formats/json.h"

#include <sys/stat.h>

#define WEIGHTS "model.safetensors"
#define TORCH_WEIGHTS "pytorch_model.bin"
#define INDEX ".index.json"

/* `numbers` maps the name of each shard that is open to its place in `whole`. */
static const skf__safetensors *shard_called(skf__safetensors *whole, json_t *numbers, const char *source,
                                            const char *name)
{
    const char *who = whole->input.who;
    const json_t *number = json_object_get(numbers, name);
    if (number)
        return whole->shards[json_integer_value(number)];
    if (!*name || *name == '.' || strpbrk(name, "/\\")) {
        skf__raise(SKF_EFORMAT, who, "%s lists the shard \"%.200s\", which is not the name of a file in its folder",
                   whole->input.path, name);
        return NULL;
    }
    if (json_object_set_new(numbers, name, json_integer((json_int_t)whole->shard_count)) != 0) {
        skf__raise(SKF_ENOMEM, who, "out of memory for the shards of %s", whole->input.path);
        return NULL;
    }
    char path[PATH_MAX];
    skf__safetensors *shard = skf__source_file(source, name, path, who) ? skf__weights_open(path, who) : NULL;
    if (shard)
        whole->shards[whole->shard_count++] = shard;
    return shard;
}

static bool open_shards(skf__safetensors *whole, json_t *map, const char *source)
{
    const char *index = whole->input.path, *who = whole->input.who;
    SKF__JSON json_t *numbers = json_object();
    if (!numbers)
        return skf__fail(SKF_ENOMEM, who, "out of memory for the shards of %s", index);
    for (void *entry = json_object_iter(map); entry; entry = json_object_iter_next(map, entry)) {
        const char *tensor = json_object_iter_key(entry), *name = json_string_value(json_object_iter_value(entry));
        if (!name)
            return skf__fail(SKF_EFORMAT, who, "%s names no shard for \"%s\"", index, tensor);
        const skf__safetensors *shard = shard_called(whole, numbers, source, name);
        if (!shard)
            return false;
        if (!skf__safetensors_find(shard, tensor))
            return skf__fail(SKF_EFORMAT, who, "%s puts \"%s\" in %s, which does not have it", index, tensor, name);
    }
    return true;
}

static bool gather_tensors(skf__safetensors *whole)
{
    size_t count = 0;
    for (size_t i = 0; i < whole->shard_count; i++)
        count += whole->shards[i]->count;
    whole->tensors = skf__calloc(count + 1, sizeof *whole->tensors);
    whole->metadata = skf__calloc(1, sizeof *whole->metadata);
    if (!whole->tensors || !whole->metadata)
        return false;
    for (size_t i = 0; i < whole->shard_count; i++) {
        const skf__safetensors *shard = whole->shards[i];
        memcpy(whole->tensors + whole->count, shard->tensors, shard->count * sizeof *shard->tensors);
        whole->count += shard->count;
    }
    const char *repeated = skf__sort_by_name(whole->tensors, count, sizeof *whole->tensors);
    return !repeated ||
           skf__fail(SKF_EFORMAT, whole->input.who, "two shards of %s have \"%s\"", whole->input.path, repeated);
}

static skf__safetensors *open_index(const char *index, const char *source, const char *who)
{
    SKF__JSON json_t *root = skf__json_load(index, who);
    json_t *map = json_object_get(root, "weight_map");
    if (root && json_object_size(map) == 0)
        skf__raise(SKF_EFORMAT, who, "%s has no \"weight_map\" from tensors to shards", index);
    const size_t path_size = strlen(index) + 1;
    skf__safetensors *whole = json_object_size(map) ? skf__calloc(1, sizeof *whole + path_size) : NULL;
    if (!whole)
        return NULL;
    whole->input = (skf__input_file){memcpy(whole + 1, index, path_size), who, .descriptor = -1};
    whole->shards = skf__calloc(json_object_size(map), sizeof(skf__safetensors *));
    if (whole->shards && open_shards(whole, map, source) && gather_tensors(whole))
        return whole;
    skf__safetensors_close(whole);
    return NULL;
}

static skf__safetensors *open_file(const char *path, const char *who)
{
    const char *suffix = strrchr(path, '.'), *slash = strrchr(path, '/');
    if (!suffix || strcmp(suffix, ".json") != 0)
        return skf__weights_open(path, who);
    char folder[PATH_MAX];
    return skf__format_path(folder, who, "%.*s.", slash ? (int)(slash + 1 - path) : 0, path)
               ? open_index(path, folder, who)
               : NULL;
}

skf__safetensors *skf__source_weights(const char *source, const char *who)
{
    struct stat status;
    if (!skf__given(source, who, "the source"))
        return NULL;
    if (stat(source, &status) == 0 && !S_ISDIR(status.st_mode))
        return open_file(source, who);
    char path[PATH_MAX];
    static const char *const names[] = {WEIGHTS, WEIGHTS INDEX, TORCH_WEIGHTS, TORCH_WEIGHTS INDEX};
    for (size_t i = 0; i < SKF__COUNT(names); i++) {
        if (!skf__source_optional_file(source, names[i], path, who))
            return NULL;
        if (*path)
            return strstr(names[i], INDEX) ? open_index(path, source, who) : skf__weights_open(path, who);
    }
    return skf__source_file(source, WEIGHTS, path, who) ? skf__weights_open(path, who) : NULL;
}
