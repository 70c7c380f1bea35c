/* The loader's public face: its options, its position, and handing batches to the caller. */
#include "data/loader.h"

#include "core/blame.h"
#include "core/handle.h"
#include "core/memory.h"
#include "core/random.h"
#include "data/prefetch.h"
#include "data/seeds.h"
#include "device/cpu/runtime/cpu.h"
#include "device/data.h"

enum { USUAL_PREFETCH = 3, MOST_USUAL_WORKERS = 32, MAX_WORKERS = 1024, MAX_PREFETCH = 1024, SMALL_SAMPLE = 4096 };
enum { MASK = SKF__FIELDS, LOANS };
#define MAX_EPOCH ((int64_t)1 << 62)

struct skf_loader {
    skf__batch_spec spec;
    skf__batch_queue *queue;
    skf__loader_position position;
    uint64_t seed_ticket; /* unless it is 0, the position's seed is still to come from rank 0 */
    skf_tensor lent[LOANS];
    int64_t skipped;
    uint32_t fork_depth;
};

static bool check_range(int64_t value, int64_t low, int64_t high, const char *name, const char *who)
{
    return (value >= low && value <= high) || skf__fail(SKF_EINVAL, who, "%s is %lld, but must be %lld to %lld", name,
                                                        (long long)value, (long long)low, (long long)high);
}

static bool complete_options(skf__batch_spec *spec, const char *who)
{
    skf_loader_options *options = &spec->options;
    const skf__source *source = spec->dataset->source;
    const skf_dims *x = &spec->fields[0].shape;
    const bool costly = source->is_costly || (spec->is_image && skf__product(x, 0, x->rank) > SMALL_SAMPLE) ||
                        spec->dataset->pipeline.count > 1;
    options->batch_size += options->batch_size == 0;
    options->world_size += options->world_size == 0;
    options->prefetch = options->prefetch ? options->prefetch : USUAL_PREFETCH;
    options->classes = options->classes ? options->classes : source->classes;
    if (options->workers == 0)
        options->workers = costly ? (int32_t)skf__min(skf__cpu_threads(), MOST_USUAL_WORKERS) : 1;
    else if (options->workers == SKF__INTEGER_ZERO)
        options->workers = SKF_NO_WORKERS;
    spec->given_seed = options->seed;
    return check_range(options->world_size, 1, INT32_MAX, "world_size", who) &&
           check_range(options->rank, 0, options->world_size - 1, "rank", who) &&
           check_range(options->batch_size, 1, INT64_MAX / options->world_size, "batch_size", who) &&
           check_range(options->workers, SKF_NO_WORKERS, MAX_WORKERS, "workers", who) &&
           check_range(options->prefetch, 1, MAX_PREFETCH, "prefetch", who) &&
           check_range(options->classes, 0, INT32_MAX, "classes", who);
}

static bool check_mixing(skf__batch_spec *spec, const char *who)
{
    skf_loader_options *options = &spec->options;
    const skf_field *x = &spec->fields[0], *y = &spec->fields[1];
    if (!(options->mixup >= 0 && options->mixup <= 1e6 && options->cutmix >= 0 && options->cutmix <= 1e6))
        return skf__fail(SKF_EINVAL, who, "mixup and cutmix must lie between 0 and 1000000");
    options->mixup = options->mixup < 1e-100 ? 0 : options->mixup;
    options->cutmix = options->cutmix < 1e-100 ? 0 : options->cutmix;
    if (options->mixup == 0 && options->cutmix == 0)
        return true;
    const bool has_label = y->dtype != SKF_DEFAULT_DTYPE && !skf__is_float(y->dtype) && y->shape.rank == 0;
    if (x->dtype != SKF_F32 || !(has_label || (spec->maps[1].planes > 0 && options->mixup == 0)))
        return skf__fail(
            SKF_EDTYPE, who,
            "mixup and cutmix need an f32 x and one integer label for each sample; cutmix also takes a map");
    if (options->cutmix > 0 && (x->shape.rank != 3 || skf__field_bytes(x) == 0))
        return skf__fail(SKF_ESHAPE, who, "cutmix needs images [C, H, W], but x is %s", SKF__DIMS_TEXT(&x->shape));
    return !has_label || options->classes > 0 ||
           skf__fail(SKF_EINVAL, who, "mixup and cutmix need .classes for this dataset");
}

/* Transforms and mixing need an x of one size, and move only maps of one size. */
static bool check_sequences(const skf__batch_spec *spec, const char *who)
{
    const skf__source *source = spec->dataset->source;
    if (spec->dataset->pipeline.count == 0 && !skf__mixes(spec))
        return true;
    for (int i = 0; i < SKF__FIELDS; i++) {
        skf_field step = source->fields[i];
        step.shape.dim[0] = 1;
        if (source->is_sequence[i] && (i == 0 || skf__map_shape_of(&step, &source->fields[0]).axis > 0))
            return skf__fail(SKF_ESHAPE, who, "transforms, mixup and cutmix cannot take %s of unequal lengths",
                             i == 0 ? "an x" : "maps");
    }
    return true;
}

/* A map takes the size that the transforms give x. */
static bool shape_fields(skf__batch_spec *spec, const char *who)
{
    const skf_dataset *dataset = spec->dataset;
    const skf_field *stored = dataset->source->fields;
    memcpy(spec->fields, stored, sizeof spec->fields);
    for (int i = 1; i < SKF__FIELDS; i++)
        spec->maps[i] = skf__map_shape_of(&stored[i], &stored[0]);
    spec->is_image = dataset->source->is_image || dataset->pipeline.count > 0;
    if (!spec->is_image)
        return true;
    spec->fields[0].dtype = SKF_F32;
    if (!skf__image_shape(dataset, &spec->fields[0].shape, who))
        return false;
    for (int i = 1; i < SKF__FIELDS; i++)
        if (spec->maps[i].planes > 0)
            memcpy(spec->fields[i].shape.dim + spec->maps[i].axis, spec->fields[0].shape.dim + 1, 2 * sizeof(int64_t));
    return true;
}

static bool make_spec(skf__batch_spec *spec, const skf_loader_options *given, const char *who)
{
    const skf_dataset *dataset = spec->dataset;
    if (!SKF__COPY_OPTIONS(&spec->options, given, who) || !check_sequences(spec, who) || !shape_fields(spec, who) ||
        !complete_options(spec, who) || !check_mixing(spec, who))
        return false;
    spec->capacity = skf__min(spec->options.batch_size, skf__ceil_div(dataset->length, spec->options.world_size));
    return !spec->options.skip_broken || (spec->skipped = skf__calloc((size_t)dataset->length + 1, 1));
}

/* Ranks that do not shuffle have no order to agree on. */
static bool choose_seed(skf_loader *loader, const char *who)
{
    const skf__batch_spec *spec = &loader->spec;
    skf__shared_seed chosen = {.seed = spec->options.seed};
    if (chosen.seed == 0 && (spec->options.world_size == 1 || !spec->options.shuffle))
        chosen.seed = skf__next_loader_seed();
    else if (chosen.seed == 0 && !skf__choose_shared_seed(&spec->options, spec->dataset->length, &chosen, who))
        return false;
    loader->position = (skf__loader_position){.seed = chosen.seed, .length = spec->dataset->length};
    loader->seed_ticket = chosen.ticket;
    return true;
}

static bool complete_position(const skf_loader *loader, skf__loader_position *position, const char *who)
{
    skf__shared_seed shared = {position->seed, loader->seed_ticket};
    if (!skf__await_shared_seed(&shared, position->length, who))
        return false;
    position->seed = shared.seed;
    return true;
}

skf_loader *skf_loader_new_with(skf_dataset *owned, const skf_loader_options *options)
{
    const char *who = "loader_new";
    SKF__BLAME(who);
    skf_loader *loader = skf__given(owned, who, "dataset") ? skf__calloc(1, sizeof *loader) : NULL;
    if (!loader) {
        skf_dataset_free(owned);
        return NULL;
    }
    loader->spec.dataset = owned;
    loader->fork_depth = skf__fork_depth();
    if (!make_spec(&loader->spec, options, who) || !(loader->queue = skf__batch_queue_new(&loader->spec)) ||
        !choose_seed(loader, who)) {
        skf_loader_free(loader);
        return NULL;
    }
    if (owned->length > 0 && skf__epoch_over(&loader->spec, &loader->position))
        skf__warn(who, "drop_last leaves no batch, since there are only %lld samples", (long long)owned->length);
    return loader;
}

static void end_loans(skf_loader *loader)
{
    for (int i = 0; i < LOANS; i++) {
        skf__end_borrow(loader->lent[i]);
        loader->lent[i] = SKF_NONE;
    }
}

void skf_loader_free(skf_loader *loader)
{
    if (!loader)
        return;
    end_loans(loader);
    skf__batch_queue_free(loader->queue, loader->fork_depth != skf__fork_depth());
    skf_dataset_free(loader->spec.dataset);
    skf__free(loader->spec.skipped);
    skf__free(loader);
}

static bool check_loader(const skf_loader *loader, const char *who)
{
    return skf__given(loader, who, "loader") &&
           (loader->fork_depth == skf__fork_depth() ||
            skf__fail(SKF_EINVAL, who, "this loader was made before a fork, and has no workers here; make a new one"));
}

static bool lend(skf_loader *loader, const skf__batch *batch)
{
    skf__device *device = skf__find_device(NULL, "loader_next");
    for (int i = 0; device && i < LOANS; i++) {
        skf__tensor *t = i == MASK                      ? batch->mask
                         : i == 1 && batch->soft_labels ? batch->soft_labels
                                                        : batch->tensors[i];
        if (!t)
            continue;
        t->shape.dim[0] = batch->kept;
        skf__tensor_update(t);
        loader->lent[i] = skf__borrowed_handle(device->is_host ? skf__retain(t)
                                                               : skf__convert(t, t->dtype, device, skf__order_of(t)));
        if (skf__is_poison(loader->lent[i])) {
            end_loans(loader);
            return false;
        }
    }
    return device != NULL;
}

static void pass(skf_loader *loader, const skf__batch *batch)
{
    for (int64_t row = 0; batch->broken && row < batch->count; row++)
        if (batch->broken[row]) {
            uint8_t *marks = &loader->spec.skipped[skf__batch_sample(batch, &loader->spec, row)];
            loader->skipped += !(__atomic_fetch_or(marks, SKF__SKIP_COUNTED, __ATOMIC_RELAXED) & SKF__SKIP_COUNTED);
        }
    loader->position.consumed = batch->consumed_after;
    skf__batch_queue_pop(loader->queue);
}

static void start_next_epoch(skf_loader *loader)
{
    loader->position.epoch++;
    loader->position.consumed = 0;
}

static bool advance(skf_loader *loader)
{
    if (!complete_position(loader, &loader->position, "loader_next"))
        return false;
    loader->seed_ticket = 0;
    for (bool retried = false; !skf__epoch_over(&loader->spec, &loader->position);) {
        const skf__batch *batch = skf__batch_queue_wait(loader->queue, &loader->position);
        if (!batch)
            return false;
        /* It was made ahead, perhaps in a shortage that is over, and that the caller has dealt with. */
        if (batch->status == SKF_ENOMEM && !retried) {
            retried = true;
            skf__batch_queue_clear(loader->queue);
            continue;
        }
        if (batch->status != SKF_OK) {
            skf__raise(batch->status, "loader_next", "%s", batch->message);
            if (batch->status == SKF_ENOMEM)
                skf__batch_queue_clear(loader->queue);
            else
                pass(loader, batch);
            return false;
        }
        /* Several ranks must stay in step, even through a batch with nothing left in it. */
        const bool wanted = batch->kept > 0 || loader->spec.options.world_size > 1;
        if (wanted && !lend(loader, batch))
            return false;
        pass(loader, batch);
        if (wanted)
            return true;
    }
    start_next_epoch(loader);
    return false;
}

bool skf_loader_next(skf_loader *loader, skf_batch *batch)
{
    SKF__BLAME("loader_next");
    if (batch)
        *batch = (skf_batch){0};
    if (!check_loader(loader, "loader_next") || !skf__given(batch, "loader_next", "batch"))
        return false;
    end_loans(loader);
    if (skf_error() != SKF_OK || !advance(loader))
        return false;
    batch->x = loader->lent[0];
    batch->y = loader->lent[1];
    memcpy(batch->extra, loader->lent + 2, sizeof batch->extra);
    batch->mask = loader->lent[MASK];
    return true;
}

void skf_loader_reset(skf_loader *loader)
{
    if (!check_loader(loader, "loader_reset"))
        return;
    end_loans(loader);
    if (loader->position.consumed == 0)
        return;
    if (!skf__epoch_over(&loader->spec, &loader->position))
        skf__batch_queue_clear(loader->queue);
    start_next_epoch(loader);
}

skf__loader_order skf__loader_get_order(const skf_loader *loader)
{
    return (skf__loader_order){loader->spec.given_seed, loader->spec.options.shuffle};
}

bool skf__loader_is_inside_epoch(const skf_loader *loader, const skf__loader_position *position)
{
    return position->consumed > 0 && !skf__epoch_over(&loader->spec, position);
}

skf__loader_position skf__loader_get_position(const skf_loader *loader)
{
    skf__loader_position position = loader->position;
    complete_position(loader, &position, "loader");
    return position;
}

bool skf__loader_check_position(const skf_loader *loader, const skf__loader_position *position, const char *who)
{
    if (!check_loader(loader, who))
        return false;
    if (position->length != loader->position.length)
        return skf__fail(SKF_ESHAPE, who, "the saved loader had %lld samples, but this one has %lld",
                         (long long)position->length, (long long)loader->position.length);
    if (position->epoch < 0 || position->epoch > MAX_EPOCH || position->consumed < 0 ||
        position->consumed > position->length)
        return skf__fail(SKF_EFORMAT, who, "the saved loader is at sample %lld of %lld in epoch %lld, which cannot be",
                         (long long)position->consumed, (long long)position->length, (long long)position->epoch);
    return true;
}

void skf__loader_set_position(skf_loader *loader, const skf__loader_position *position)
{
    skf__batch_queue_clear(loader->queue);
    loader->position = *position;
    loader->seed_ticket = 0;
}

static int64_t global_batch_size(const skf_loader *loader)
{
    return loader->spec.options.batch_size * loader->spec.options.world_size;
}

static int64_t epoch_samples(const skf_loader *loader)
{
    const int64_t length = loader->position.length;
    return length - (loader->spec.options.drop_last ? length % global_batch_size(loader) : 0);
}

int64_t skf_loader_batches(const skf_loader *loader)
{
    return skf__given(loader, "loader_batches", "loader")
               ? skf__ceil_div(epoch_samples(loader), global_batch_size(loader))
               : INT64_MIN;
}

int64_t skf_loader_samples(const skf_loader *loader)
{
    return skf__given(loader, "loader_samples", "loader") ? epoch_samples(loader) : INT64_MIN;
}

int64_t skf_loader_epoch(const skf_loader *loader)
{
    return skf__given(loader, "loader_epoch", "loader") && skf_error() == SKF_OK ? loader->position.epoch
                                                                                 : SKF__PAST_ANY_LOOP;
}

int64_t skf_loader_position(const skf_loader *loader)
{
    return skf__given(loader, "loader_position", "loader") && skf_error() == SKF_OK
               ? skf__ceil_div(loader->position.consumed, global_batch_size(loader))
               : SKF__PAST_ANY_LOOP;
}

int64_t skf_loader_skipped(const skf_loader *loader)
{
    return skf__given(loader, "loader_skipped", "loader") ? loader->skipped : INT64_MIN;
}

const skf_dataset *skf_loader_dataset(const skf_loader *loader)
{
    return skf__given(loader, "loader_dataset", "loader") ? loader->spec.dataset : NULL;
}
