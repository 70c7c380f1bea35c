/* Shares an epoch's order among batches and ranks, and reads samples into rows. */
#include "data/batch.h"

#include "core/memory.h"
#include "device/data.h"
#include "skiff/loss.h"

/* The independent uses of an epoch's randomness. */
typedef enum { FOR_ORDER, FOR_SOURCE, FOR_TRANSFORMS, FOR_MIXING } purpose;

static uint64_t key_for(const skf__batch *batch, purpose use, int64_t number)
{
    const uint64_t epoch_key = skf__derive_key(batch->position.seed, (uint64_t)batch->position.epoch);
    return skf__derive_key(skf__derive_key(epoch_key, use), (uint64_t)number);
}

bool skf__epoch_over(const skf__batch_spec *spec, const skf__loader_position *position)
{
    const int64_t least = spec->options.drop_last ? spec->options.batch_size * spec->options.world_size : 1;
    return position->length - position->consumed < least;
}

static skf__tensor *new_rows(const skf__batch_spec *spec, const skf_field *field, bool channels_last)
{
    skf_dims shape = {{spec->capacity}, field->shape.rank + 1};
    memcpy(shape.dim + 1, field->shape.dim, (size_t)field->shape.rank * sizeof(int64_t));
    return skf__empty(&shape, field->dtype, skf__cpu(), channels_last ? skf__channels_last(4) : skf__row_major());
}

/* Only now is the longest of each field known. */
static bool pad_sequences(skf__batch *batch, const skf__batch_spec *spec)
{
    for (int i = 0; i < SKF__FIELDS; i++) {
        if (!batch->sequences[i])
            continue;
        const skf_dtype dtype = spec->fields[i].dtype;
        const bool has_labels = i == 1 && !skf__is_float(dtype) && skf__rounded(dtype, SKF_IGNORE) == SKF_IGNORE;
        const double padding = i == 0 ? spec->dataset->source->padding : has_labels ? SKF_IGNORE : 0;
        if (!(batch->tensors[i] = skf__pad_sequences(batch->sequences[i], batch->kept, &spec->fields[i], padding)))
            return false;
    }
    return !batch->sequences[0] || (batch->mask = skf__mask_sequences(batch->sequences[0], batch->kept));
}

bool skf__batch_start(skf__batch *batch, const skf__batch_spec *spec, const skf__loader_position *position)
{
    const skf_loader_options *options = &spec->options;
    const int64_t ranks = options->world_size, rank = options->rank;
    const int64_t taken = skf__min(options->batch_size * ranks, position->length - position->consumed);
    const int64_t shared = options->shuffle ? skf__ceil_div(taken, ranks) * ranks : taken;
    *batch = (skf__batch){.position = *position,
                          .consumed_after = position->consumed + taken,
                          .first = position->consumed + shared / ranks * rank + skf__min(shared % ranks, rank),
                          .count = shared / ranks + (rank < shared % ranks)};
    batch->ready = batch->count == 0;

    bool ok = !options->skip_broken || (batch->broken = skf__calloc((size_t)spec->capacity, sizeof(bool)));
    for (int i = 0; ok && i < SKF__FIELDS; i++)
        if (spec->dataset->source->is_sequence[i])
            ok = (batch->sequences[i] = skf__calloc((size_t)batch->count + 1, sizeof(skf__sequence))) != NULL;
        else if (spec->fields[i].dtype != SKF_DEFAULT_DTYPE)
            ok = (batch->tensors[i] = new_rows(spec, &spec->fields[i], i == 0 && spec->is_image)) != NULL;
    if (ok && skf__mixes(spec) && spec->maps[1].planes == 0)
        ok = (batch->soft_labels = new_rows(spec, &(skf_field){SKF_DIMS(options->classes), SKF_F32}, false)) != NULL;
    if (ok && batch->ready)
        ok = pad_sequences(batch, spec);
    if (!ok)
        skf__batch_release(batch);
    return ok;
}

void skf__batch_release(skf__batch *batch)
{
    for (int i = 0; i < SKF__FIELDS; i++) {
        skf__release(batch->tensors[i]);
        for (int64_t row = 0; batch->sequences[i] && row < batch->count; row++)
            skf__free(batch->sequences[i][row].data);
        skf__free(batch->sequences[i]);
    }
    skf__release(batch->mask);
    skf__release(batch->soft_labels);
    skf__free(batch->broken);
}

int64_t skf__batch_sample(const skf__batch *batch, const skf__batch_spec *spec, int64_t row)
{
    const int64_t length = batch->position.length, place = (batch->first + row) % length;
    return spec->options.shuffle ? skf__permuted(key_for(batch, FOR_ORDER, 0), length, place) : place;
}

static void *row_of(const skf__batch *batch, const skf__batch_spec *spec, int field, int64_t row)
{
    const skf__tensor *t = batch->tensors[field];
    return t && t->numel > 0 ? (char *)skf__access(t) + (size_t)row * skf__field_bytes(&spec->fields[field]) : NULL;
}

static bool is_moved(const skf__batch_spec *spec, int field)
{
    return spec->maps[field].planes > 0 && spec->dataset->pipeline.count > 0 && !spec->dataset->source->masks.paths;
}

/* Points x and the maps at the workspace, where they wait for the transforms. */
static bool find_room(const skf__batch_spec *spec, skf__picture_workspace *workspace, void **fields)
{
    enum { ALIGNMENT = 64 };
    const skf__source *source = spec->dataset->source;
    size_t offsets[SKF__FIELDS], bytes = 0;
    for (int i = 1; i < SKF__FIELDS; i++) {
        offsets[i] = bytes;
        if (is_moved(spec, i))
            bytes += (skf__field_bytes(&source->fields[i]) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    }
    char *room = bytes > 0 ? skf__scratch_get(&workspace->maps, bytes) : NULL;
    if (bytes > 0 && !room)
        return false;
    for (int i = 1; room && i < SKF__FIELDS; i++)
        if (is_moved(spec, i))
            fields[i] = room + offsets[i];
    fields[0] = source->image_paths ? NULL : skf__scratch_get(&workspace->sample, skf__field_bytes(&source->fields[0]));
    return source->image_paths || fields[0];
}

static bool read_row(const skf__batch *batch, const skf__batch_spec *spec, int64_t row, int64_t sample,
                     skf__picture_workspace *workspace)
{
    const skf__source *source = spec->dataset->source;
    const int64_t index = skf__source_index(spec->dataset, sample);
    const uint64_t seed = key_for(batch, FOR_SOURCE, index);
    void *fields[SKF__FIELDS];
    for (int i = 0; i < SKF__FIELDS; i++)
        fields[i] = batch->sequences[i] ? &batch->sequences[i][row] : row_of(batch, spec, i, row);
    if (!spec->is_image)
        return source->read(source, index, seed, fields);

    const skf__pipeline *pipeline = &spec->dataset->pipeline;
    float *x = fields[0];
    skf__picture picture;
    if (!find_room(spec, workspace, fields) || !source->read(source, index, seed, fields) ||
        !(source->image_paths ? skf__picture_open(&picture, workspace, source->image_paths[index])
                              : skf__picture_wrap(&picture, workspace, fields[0], &source->fields[0])))
        return false;
    skf__moves moves;
    moves.count = 0;
    picture.moves = &moves;
    bool ok = skf__run_pipeline(pipeline, &picture, key_for(batch, FOR_TRANSFORMS, index), &spec->fields[0].shape, x);
    for (int i = 1; ok && i < SKF__FIELDS; i++) {
        const skf_dtype dtype = spec->fields[i].dtype;
        ok = !is_moved(spec, i) ||
             skf__move_map(workspace, &moves, &spec->maps[i], dtype, skf__padding_of(pipeline, dtype), fields[i],
                           row_of(batch, spec, i, row));
    }
    return ok && (!source->masks.paths || skf__load_mask(workspace, &moves, &source->masks, index,
                                                         skf__padding_of(pipeline, SKF_I64), fields[1]));
}

bool skf__batch_fill(const skf__batch *batch, const skf__batch_spec *spec, int64_t row,
                     skf__picture_workspace *workspace)
{
    const int64_t sample = skf__batch_sample(batch, spec, row);
    if (read_row(batch, spec, row, sample, workspace))
        return true;
    const skf_status status = skf_error();
    if (!batch->broken || (status != SKF_EFORMAT && status != SKF_EIO && status != SKF_ELIMIT))
        return false;
    if (!(__atomic_fetch_or(&spec->skipped[sample], SKF__SKIP_WARNED, __ATOMIC_RELAXED) & SKF__SKIP_WARNED))
        skf__warn("loader_next", "skipping a sample: %s", skf__loader_cause(skf_error_message()));
    skf_error_clear();
    batch->broken[row] = true;
    return true;
}

bool skf__batch_finish(skf__batch *batch, const skf__batch_spec *spec)
{
    for (int64_t row = 0; row < batch->count; row++) {
        if (batch->broken && batch->broken[row])
            continue;
        for (int i = 0; batch->kept < row && i < SKF__FIELDS; i++) {
            void *gap = row_of(batch, spec, i, batch->kept);
            const void *moved = row_of(batch, spec, i, row);
            if (gap && moved)
                memcpy(gap, moved, skf__field_bytes(&spec->fields[i]));
            if (batch->sequences[i]) {
                const skf__sequence unwanted = batch->sequences[i][batch->kept];
                batch->sequences[i][batch->kept] = batch->sequences[i][row];
                batch->sequences[i][row] = unwanted;
            }
        }
        batch->kept++;
    }
    return pad_sequences(batch, spec) &&
           (!skf__mixes(spec) ||
            skf__batch_mix(batch, spec, &(skf__splitmix){key_for(batch, FOR_MIXING, batch->first)}));
}

const char *skf__loader_cause(const char *message)
{
    static const char prefix[] = "loader_next: ";
    return strncmp(message, prefix, sizeof prefix - 1) == 0 ? message + sizeof prefix - 1 : message;
}
