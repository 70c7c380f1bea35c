/* A dataset whose samples the user's function makes. */
#include "core/blame.h"
#include "core/random.h"
#include "data/dataset.h"
#include "data/sequences.h"

typedef struct {
    skf__source base;
    skf_status (*fetch)(const skf_sample *sample, void *user);
    void (*release)(void *user);
    void *user;
} callback_source;

typedef struct {
    const callback_source *source;
    const skf_sample *sample;
    void *const *fields;
    skf_status status;
} request;

/* The one that this thread's callback is filling. */
static _Thread_local const request *current;

static void fetch_sample(void *state)
{
    request *r = state;
    const request *outer = current;
    current = r;
    r->status = r->source->fetch(r->sample, r->source->user);
    current = outer;
}

void *skf_sample_resize(const skf_sample *sample, int32_t field, int64_t length)
{
    const char *who = "sample_resize";
    SKF__BLAME(who);
    if (!skf__given(sample, who, "the sample"))
        return NULL;
    if (!current || current->sample != sample)
        skf__raise(SKF_EINVAL, who, "this is not the sample that a dataset's callback is filling on this thread");
    else if (field < 0 || field >= SKF__FIELDS || !current->source->base.is_sequence[field])
        skf__raise(SKF_EINVAL, who, "field %d does not have SKF_ANY_LENGTH as its first axis", field);
    else
        return skf__sequence_resize(current->fields[field], &current->source->base.fields[field], length, who);
    return NULL;
}

/* The callback meets the same device and random stream on whichever thread it runs. */
static bool read_sample(const skf__source *base, int64_t index, uint64_t seed, void *const *fields)
{
    const callback_source *source = (const callback_source *)base;
    void *fixed[SKF__FIELDS];
    for (int i = 0; i < SKF__FIELDS; i++) {
        fixed[i] = base->is_sequence[i] ? NULL : fields[i];
        if (fixed[i])
            memset(fixed[i], 0, skf__field_bytes(&base->fields[i]));
    }
    skf_sample sample = {.index = index, .seed = seed, .x = fixed[0], .y = fixed[1]};
    memcpy(sample.extra, fixed + 2, sizeof sample.extra);

    SKF_SCOPED;
    skf__change_modes()->device = NULL;
    skf__set_mode(SKF__MODE_AUTOCAST, false);
    request r = {source, &sample, fields, SKF_OK};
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
        source->is_sequence[i] = field.shape.rank > 0 && field.shape.dim[0] == SKF_ANY_LENGTH;
        if (source->is_sequence[i])
            field.shape.dim[0] = 0;
        if (!skf__check_shape(&field.shape, who) || !skf__check_dtype(field.dtype, who))
            return false;
        if (field.shape.rank == SKF_MAX_RANK)
            return skf__fail(SKF_ELIMIT, who, "a sample has at most %d axes", SKF_MAX_RANK - 1);
        if (field.dtype == SKF_DEFAULT_DTYPE && field.shape.rank > 0)
            field.dtype = SKF_F32;
        source->fields[i] = field;
    }
    const skf_dtype dtype = source->fields[0].dtype;
    if (dtype == SKF_DEFAULT_DTYPE)
        return skf__fail(SKF_EINVAL, who, "x needs a shape or a dtype, as in .x = {SKF_DIMS(3), SKF_F32}");
    const double padding = source->padding = options->padding;
    return (skf__is_float(dtype) ? skf__holds(dtype, padding) : skf__rounded(dtype, padding) == padding) ||
           skf__fail(SKF_EDTYPE, who, "the padding %g does not fit in %s", padding, skf__dtype_name(dtype));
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
