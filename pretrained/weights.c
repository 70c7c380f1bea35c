/* Giving a blank model its values, a few rows at a time. */
#include "pretrained/weights.h"

#include "autograd/leaf.h"
#include "core/memory.h"
#include "device/data.h"
#include "nn/glob.h"
#include "nn/layers/weight.h"
#include "quantize/compress.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { PIECE_ELEMENTS = 1 << 18 };

typedef struct {
    skf__named_tensor *item;
    const skf__stored_tensor *stored; /* NULL if it is drawn */
    const skf__stored_tensor *again;  /* the same tensor under a tied name */
    int64_t numel;
} job;

/* A tensor whose rows are being read or drawn. */
typedef struct {
    const skf__filling *filling;
    const job *job;
    skf_dims shape;
    skf_dtype dtype; /* that its numbers must fit in */
} reading;

static int by_name(const void *a, const void *b)
{
    return strcmp(((const job *)a)->item->name, ((const job *)b)->item->name);
}

static int has_name(const void *name, const void *entry)
{
    return strcmp(name, ((const job *)entry)->item->name);
}

/* The largest come first, so that the others can have any memory that their compression frees. */
static int by_falling_size(const void *a, const void *b)
{
    const job *left = a, *right = b;
    return left->numel != right->numel ? (left->numel < right->numel) - (left->numel > right->numel)
                                       : (left->item > right->item) - (left->item < right->item);
}

static job *find_job(const skf__filling *f, job *jobs, size_t count, const char *stored_name)
{
    char name[SKF__TENSOR_NAME_BYTES], longer[2 * SKF__TENSOR_NAME_BYTES];
    if (!skf__respell(f->family, stored_name, false, name))
        return NULL;
    snprintf(longer, sizeof longer, "%s%s", f->family->prefix, name);
    job *found = bsearch(name, jobs, count, sizeof *jobs, has_name);
    return found ? found : bsearch(longer, jobs, count, sizeof *jobs, has_name);
}

static bool assign(const skf__filling *f, job *j, const skf__stored_tensor *stored)
{
    const skf_dims *shape = &j->item->tensor->shape;
    if (!skf__same_dims(&stored->shape, shape))
        return (f->chooses_classes && skf__any_glob_matches("classifier", j->item->name)) ||
               skf__fail(SKF_ESHAPE, f->who, "%s has \"%s\" %s, but its config.json gives %s", f->source, stored->name,
                         SKF__DIMS_TEXT(&stored->shape), SKF__DIMS_TEXT(shape));
    if (stored->dtype == SKF_DEFAULT_DTYPE || !skf__is_float(stored->dtype))
        return skf__fail(SKF_EUNSUPPORTED, f->who, "%s has \"%s\" in %s, which is not implemented for weights",
                         f->source, stored->name, stored->stored_name);
    if (j->again)
        return skf__fail(SKF_EFORMAT, f->who, "%s has \"%s\" under three names", f->source, j->item->name);
    *(j->stored ? &j->again : &j->stored) = stored;
    return true;
}

/* Finds each tensor in the file, before any is read. `jobs` are sorted by name. */
static bool match_names(const skf__filling *f, const skf__tensor_list *list, job *jobs)
{
    for (const skf__stored_tensor *stored = f->file->tensors; stored < f->file->tensors + f->file->count; stored++) {
        const job *j = find_job(f, jobs, list->count, stored->name);
        if (!j && !skf__any_glob_matches(f->family->leftovers, stored->name))
            return skf__fail(SKF_EFORMAT, f->who, "%s has \"%.400s\" %s, for which its config.json has no place",
                             f->source, stored->name, SKF__DIMS_TEXT(&stored->shape));
        if (j &&
            !assign(f, bsearch(list->items[j->item->first].name, jobs, list->count, sizeof *jobs, has_name), stored))
            return false;
    }
    for (const job *j = jobs; j < jobs + list->count; j++)
        if (!j->stored && &list->items[j->item->first] == j->item &&
            !skf__any_glob_matches(f->family->optional, j->item->name))
            return skf__fail(SKF_EFORMAT, f->who, "%s has no \"%s\" %s", f->source, j->item->name,
                             SKF__DIMS_TEXT(&j->item->tensor->shape));
    return true;
}

static skf__tensor *read_rows(const skf__filling *f, const skf__stored_tensor *stored, int64_t first, int64_t count)
{
    const int64_t row_bytes = stored->bytes / stored->shape.dim[0];
    skf__stored_tensor part = *stored;
    part.shape.dim[0] = count;
    part.offset += first * row_bytes;
    part.bytes = count * row_bytes;
    return skf__safetensors_read(f->file, &part);
}

static bool check_range(const skf__filling *f, const job *j, const skf__tensor *rows, skf_dtype dtype)
{
    if (dtype == rows->dtype || (dtype != SKF_F16 && rows->dtype != SKF_F64))
        return true;
    const double largest = dtype == SKF_F16 ? 65504 : 0x1.fep127;
    const void *data = skf__access(rows);
    for (int64_t i = 0; i < rows->numel; i++) {
        const double number = skf__load_double(data, rows->dtype, i);
        if (fabs(number) > largest && isfinite(number))
            return skf__fail(SKF_EDTYPE, f->who, "\"%s\" in %s holds %g, which does not fit in %s", j->stored->name,
                             f->source, number, skf__dtype_name(dtype));
    }
    return true;
}

static bool check_twin(const skf__filling *f, const job *j, const skf__tensor *rows, int64_t first)
{
    SKF__OWNED skf__tensor *twin = read_rows(f, j->again, first, rows->shape.dim[0]);
    return twin &&
           ((twin->dtype == rows->dtype && memcmp(skf__access(twin), skf__access(rows), skf__bytes(rows)) == 0) ||
            skf__fail(SKF_EFORMAT, f->who,
                      "\"%s\" and \"%s\" differ in %s, but its config.json makes them one; see "
                      "\"tie_word_embeddings\"",
                      j->stored->name, j->again->name, f->source));
}

/* As transformers does: biases are zeros, a norm's weights ones, and the rest is normal. */
static skf__tensor *draw_rows(const reading *r, int64_t count)
{
    SKF_SCOPED;
    skf_dims shape = r->shape;
    shape.dim[0] = count;
    const bool is_bias = skf__any_glob_matches("*.bias", r->job->item->name);
    const skf_tensor drawn = shape.rank == 1 ? skf_full(shape, !is_bias, .device = "cpu")
                                             : skf_normal(shape, 0, r->filling->deviation, .device = "cpu");
    skf__tensor *t = skf__resolve(drawn, r->filling->who);
    return t ? skf__in_order(t, skf__row_major()) : NULL;
}

static skf__tensor *next_rows(const void *user, int64_t first, int64_t count)
{
    const reading *r = user;
    const job *j = r->job;
    if (!j->stored)
        return draw_rows(r, count);
    SKF__OWNED skf__tensor *rows = read_rows(r->filling, j->stored, first, count);
    return rows && check_range(r->filling, j, rows, r->dtype) && (!j->again || check_twin(r->filling, j, rows, first))
               ? skf__retain(rows)
               : NULL;
}

static bool fill_value(const job *j, const skf__row_source *source, const skf__tensor *value)
{
    const skf__stored_tensor *stored = j->stored;
    if (stored && value->dtype == stored->dtype && value->device->is_host && value->row_major && !j->again)
        return skf__input_read_tensor(stored->input, stored->offset, stored->stored, value);
    for (int64_t first = 0; first < value->shape.dim[0]; first += source->step) {
        const skf__tensor part = skf__part_of(value, 0, first, skf__min(source->step, value->shape.dim[0] - first));
        SKF__OWNED skf__tensor *rows = source->read(source->user, first, part.shape.dim[0]);
        if (!rows || !skf__copy(&part, rows))
            return false;
    }
    return true;
}

static bool is_compressed(const skf__filling *f, const skf__named_tensor *item)
{
    return f->format != SKF_WEIGHTS_PLAIN && (skf__is_linear(item->owner) || skf__is_embedding(item->owner)) &&
           item->tensor->shape.rank == 2 && !skf__any_glob_matches(f->family->uncompressed, item->name);
}

static bool run_job(const skf__filling *f, const job *j)
{
    skf_module *owner = j->item->owner;
    skf__tensor *parameter = j->item->tensor;
    const bool compresses = is_compressed(f, j->item);
    /* The module's reference is now the only one, so that packing frees the parameter. */
    skf__release(parameter);
    j->item->tensor = NULL;
    const skf_dtype dtype = !compresses                     ? f->dtype
                            : f->format == SKF_WEIGHTS_F16  ? SKF_F16
                            : f->format == SKF_WEIGHTS_BF16 ? SKF_BF16
                                                            : SKF_F32;
    const reading r = {f, j, parameter->shape, dtype};
    const skf__row_source source = {next_rows, &r, skf__max(1, PIECE_ELEMENTS / (j->numel / r.shape.dim[0]))};
    if (compresses && skf__packs_by_rows(owner, f->format))
        return skf__compress_from_rows(owner, f->format, &source);
    skf__tensor *value = skf__empty(&r.shape, dtype, f->device, skf__order_of(parameter));
    const bool ok = value && fill_value(j, &source, value);
    if (ok) {
        value->storage->parameter = true;
        skf__adopt(parameter, value);
    }
    skf__release(value);
    return ok && (!compresses || skf_module_compress(owner, f->format) == SKF_OK);
}

static void warn_of_new_head(const skf__filling *f, const job *jobs, size_t count)
{
    for (size_t i = 0; f->file && !f->chooses_classes && i < count; i++)
        if (!jobs[i].stored && strcmp(jobs[i].item->name, "classifier.weight") == 0)
            skf__warn(f->who, "%s has no classifier, so it gets an untrained one; .classes chooses its size",
                      f->source);
}

bool skf__fill_model(skf_module *m, const skf__filling *f)
{
    SKF__LISTED skf__tensor_list list = {0};
    job *jobs = skf__list_tensors(m, f->who, &list) ? skf__calloc(list.count, sizeof *jobs) : NULL;
    if (!jobs)
        return false;
    for (size_t i = 0; i < list.count; i++)
        jobs[i] = (job){&list.items[i], .numel = list.items[i].first == i ? list.items[i].tensor->numel : 0};
    qsort(jobs, list.count, sizeof *jobs, by_name);
    bool ok = !f->file || match_names(f, &list, jobs);
    for (size_t i = 0; i < list.count; i++)
        if (list.items[i].first != i) {
            skf__release(list.items[i].tensor);
            list.items[i].tensor = NULL;
        }
    qsort(jobs, list.count, sizeof *jobs, by_falling_size);
    for (size_t i = 0; ok && i < list.count && jobs[i].numel > 0; i++)
        ok = run_job(f, &jobs[i]);
    if (ok)
        warn_of_new_head(f, jobs, list.count);
    skf__free(jobs);
    return ok;
}
