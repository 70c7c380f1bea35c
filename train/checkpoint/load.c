/* Loading a file, all or nothing: every value is read and checked before the first is written. */
#include "core/blame.h"
#include "core/memory.h"
#include "formats/archive/archive.h"
#include "formats/hub/source.h"
#include "train/checkpoint/checkpoint.h"

static bool add_write(skf__loading *loading, skf__tensor *target, skf__tensor *value)
{
    if (!SKF__RESERVE(loading->writes, loading->write_capacity, loading->write_count + 1))
        return false;
    loading->writes[loading->write_count++] =
        (skf__staged_write){skf__retain(target), value ? skf__retain(value) : NULL};
    return true;
}

bool skf__stage(skf__loading *loading, skf__tensor *target, skf__tensor *value)
{
    SKF__OWNED skf__tensor *read = value;
    if (!read || read->device == target->device)
        return read && add_write(loading, target, read);
    /* A copy between devices may need memory, which committing must not. */
    SKF__OWNED skf__tensor *moved = skf__convert(read, target->dtype, target->device, skf__order_of(target));
    return moved && add_write(loading, target, moved);
}

bool skf__stage_zeros(skf__loading *loading, skf__tensor *target)
{
    return add_write(loading, target, NULL);
}

bool skf__commit(skf__loading *loading)
{
    /* A new version would spoil a pending backward pass. */
    for (size_t i = 0; i < loading->write_count; i++)
        if (!skf__own_bytes(loading->writes[i].target))
            return false;
    for (size_t i = 0; i < loading->write_count; i++)
        if (!skf__begin_write(loading->writes[i].target, "load"))
            return false;
    static uint32_t loads;
    const uint32_t load = __atomic_add_fetch(&loads, 2, __ATOMIC_RELAXED) + 1; /* odd, and so never 0 */
    for (size_t i = 0; i < loading->write_count; i++) {
        const skf__staged_write *write = &loading->writes[i];
        if (!(write->value ? skf__copy(write->target, write->value) : skf__fill(write->target, 0)))
            return false;
        write->target->storage->load = load;
    }
    return true;
}

void skf__loading_end(skf__loading *loading)
{
    for (size_t i = 0; i < loading->write_count; i++) {
        skf__release(loading->writes[i].target);
        skf__release(loading->writes[i].value);
    }
    skf__free(loading->writes);
    skf__safetensors_close(loading->file);
}

/* A file without a version is somebody else's, and holds weights alone. */
static bool read_version(skf__loading *loading)
{
    const char *text = skf__safetensors_metadata(loading->file, SKF__VERSION_KEY);
    const char *path = loading->checkpoint.path, *who = loading->checkpoint.who;
    if (!text)
        return true;
    int64_t version = 0;
    const char *at = text;
    for (; *at >= '0' && *at <= '9'; at++)
        version = skf__min(version * 10 + (*at - '0'), INT32_MAX);
    if (*at || version == 0)
        return skf__fail(SKF_EFORMAT, who, "%s has \"%.40s\" where its format version should be", path, text);
    loading->version = version;
    return version <= SKF__CHECKPOINT_VERSION ||
           skf__fail(SKF_EUNSUPPORTED, who,
                     "%s has format version %.40s, and skiff %s reads up to %d; use a newer skiff", path, text,
                     SKF_VERSION, SKF__CHECKPOINT_VERSION);
}

static bool load(skf__safetensors *(*open)(const char *path, const char *who), const char *path, skf_module *m,
                 const skf_checkpoint_options *options, const char *who)
{
    SKF__BLAME(who);
    skf__loading loading = {0};
    if (!skf__checkpoint_begin(&loading.checkpoint, path, m, options, who))
        return false;
    loading.file = open(path, who);
    if (loading.file)
        loading.checkpoint.path = loading.file->input.path;
    const bool ok = loading.file && read_version(&loading) && skf__check_classes(&loading) &&
                    skf__strip_prefix(&loading) && skf__stage_model(&loading, m) && skf__load_state(&loading);
    skf__loading_end(&loading);
    skf__checkpoint_end(&loading.checkpoint);
    return ok;
}

skf_status skf_load_with(const char *path, skf_module *m, const skf_checkpoint_options *options)
{
    return skf__status(load(skf__weights_open, path, m, options, "load"));
}

skf_status skf_load_pretrained_with(const char *source, skf_module *m, const skf_checkpoint_options *options)
{
    const char *who = "load_pretrained";
    return skf__status(skf__given(source, who, "the source") && skf__given(m, who, "the module") &&
                       load(skf__source_weights, source, m, options, who));
}
