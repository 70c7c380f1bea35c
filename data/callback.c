/* A dataset whose samples the user's function makes. */
#include "core/blame.h"
#include "core/random.h"
#include "data/dataset.h"

typedef struct {
    skf__source base;
    skf_status (*fetch)(const skf_sample *sample, void *user);
    void (*release)(void *user);
    void *user;
} callback_source;

typedef struct {
    const callback_source *source;
    const skf_sample *sample;
    skf_status status;
} request;

static void fetch_sample(void *state)
{
    request *r = state;
    r->status = r->source->fetch(r->sample, r->source->user);
}

/* The callback meets the same device and random stream on whichever thread it runs. */
static bool read_sample(const skf__source *base, int64_t index, uint64_t seed, void *const *fields)
{
    const callback_source *source = (const callback_source *)base;
    skf_sample sample = {.index = index, .seed = seed, .x = fields[0], .y = fields[1]};
    memcpy(sample.extra, fields + 2, sizeof sample.extra);
    for (int i = 0; i < SKF__FIELDS; i++)
        if (fields[i])
            memset(fields[i], 0, skf__field_bytes(&base->fields[i]));

    SKF_SCOPED;
    skf__change_modes()->device = NULL;
    skf__set_mode(SKF__MODE_AUTOCAST, false);
    request r = {source, &sample, SKF_OK};
    skf__with_private_stream(seed, fetch_sample, &r);
    const skf_status status = r.status;
    if (status != SKF_OK)
        skf__raise((unsigned)status <= SKF_EUNSUPPORTED ? status : SKF_EINVAL, "loader_next",
                   "the dataset's callback returned status %d for sample %lld", (int)status, (long long)index);
    return skf_error() == SKF_OK;
}

static void release_user(skf__source *base)
{
    const callback_source *source = (const callback_source *)base;
    if (source->release)
        source->release(source->user);
}

static bool set_fields(skf__source *source, const skf_dataset_callback_options *options, const char *who)
{
    for (int i = 0; i < SKF__FIELDS; i++) {
        skf_field field = i == 0 ? options->x : i == 1 ? options->y : options->extra[i - 2];
        if (!skf__check_shape(&field.shape, who) || !skf__check_dtype(field.dtype, who))
            return false;
        if (field.shape.rank == SKF_MAX_RANK)
            return skf__fail(SKF_ELIMIT, who, "a sample has at most %d axes", SKF_MAX_RANK - 1);
        if (field.dtype == SKF_DEFAULT_DTYPE && field.shape.rank > 0)
            field.dtype = SKF_F32;
        source->fields[i] = field;
    }
    return source->fields[0].dtype != SKF_DEFAULT_DTYPE ||
           skf__fail(SKF_EINVAL, who, "x needs a shape or a dtype, as in .x = {SKF_DIMS(3), SKF_F32}");
}

skf_dataset *skf_dataset_callback_with(int64_t count, skf_status (*fetch)(const skf_sample *sample, void *user),
                                       const skf_dataset_callback_options *options)
{
    const char *who = "dataset_callback";
    SKF__BLAME(who);
    if (!(options = SKF__READ_OPTIONS(options, who)))
        return NULL;
    skf_dataset *dataset = skf__dataset_new(sizeof(callback_source), release_user);
    if (!dataset) {
        if (options->release)
            options->release(options->user);
        return NULL;
    }
    callback_source *source = (callback_source *)dataset->source;
    source->fetch = fetch;
    source->release = options->release;
    source->user = options->user;
    source->base.length = count;
    source->base.is_costly = true;
    source->base.read = read_sample;
    const bool ok = (fetch || skf__fail(SKF_EINVAL, who, "fetch is NULL")) &&
                    (count >= 0 || skf__fail(SKF_EINVAL, who, "count is %lld", (long long)count));
    return skf__dataset_finish(dataset, ok && set_fields(&source->base, options, who));
}
