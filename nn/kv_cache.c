/* The cache of keys and values: one tensor with room to spare, and the mask of its padding. */
#include "nn/kv_cache.h"

#include "core/memory.h"
#include "device/data.h"
#include "nn/layers/build.h"

#include <inttypes.h>

enum { LAYERS, PAIR, ROWS, HEADS, POSITIONS, WIDTH, RANK };
enum { LEAST_ROOM = 16 };

struct skf_kv_cache {
    skf__tensor *entries; /* with the axes above; NULL while the length is zero */
    skf__tensor *mask;    /* [rows, room], or NULL */
    int64_t length;
};

skf_kv_cache *skf_kv_cache_new(void)
{
    SKF__BLAME("kv_cache_new");
    return skf__calloc(1, sizeof(skf_kv_cache));
}

void skf__kv_cache_rewind(skf_kv_cache *cache, int64_t length)
{
    cache->length = length;
    if (length > 0)
        return;
    skf__release(cache->entries);
    skf__release(cache->mask);
    cache->entries = cache->mask = NULL;
}

void skf_kv_cache_free(skf_kv_cache *cache)
{
    if (cache)
        skf__kv_cache_rewind(cache, 0);
    skf__free(cache);
}

int64_t skf_kv_cache_length(const skf_kv_cache *cache)
{
    return skf__given(cache, "kv_cache_length", "the cache") ? cache->length : INT64_MIN;
}

skf_status skf_kv_cache_truncate(skf_kv_cache *cache, int64_t length)
{
    const char *who = "kv_cache_truncate";
    if (!skf__given(cache, who, "the cache"))
        return skf_error();
    if (length < 0 || length > cache->length)
        return skf__status(
            skf__fail(SKF_EINVAL, who, "length is %" PRId64 ", but the cache has %" PRId64, length, cache->length));
    skf__kv_cache_rewind(cache, length);
    return SKF_OK;
}

static skf_tensor view_of(const skf__tensor *t, int32_t axis, int64_t length)
{
    skf__tensor *view = skf__tensor_view(t);
    if (view) {
        view->shape.dim[axis] = length;
        skf__tensor_update(view);
    }
    return skf__handle(view);
}

skf_tensor skf_kv_cache_mask(const skf_kv_cache *cache)
{
    SKF__BLAME("kv_cache_mask");
    if (!skf__given(cache, "kv_cache_mask", "the cache"))
        return SKF__POISON;
    return cache->mask ? view_of(cache->mask, 1, cache->length) : SKF_NONE;
}

bool skf__check_token_mask(const skf__tensor *mask, int64_t rows, int64_t length, const char *who)
{
    if (skf__is_float(mask->dtype))
        return skf__fail(SKF_EDTYPE, who, "the mask is %s, but must be bools or integers, true or 1 at each token",
                         skf__dtype_name(mask->dtype));
    return skf__same_dims(&mask->shape, &SKF_DIMS(rows, length)) ||
           skf__fail(SKF_ESHAPE, who, "the mask is %s, but must be [%" PRId64 ", %" PRId64 "]",
                     SKF__DIMS_TEXT(&mask->shape), rows, length);
}

static bool check_sizes(const skf__tensor *entries, skf_dims shape, skf_dtype dtype, const skf__device *device,
                        const char *who)
{
    shape.dim[POSITIONS] = entries->shape.dim[POSITIONS];
    if (!skf__same_dims(&shape, &entries->shape))
        return skf__fail(SKF_ESHAPE, who, "the cache is %s, but this batch or model needs %s; truncate it to 0 first",
                         SKF__DIMS_TEXT(&entries->shape), SKF__DIMS_TEXT(&shape));
    return (dtype == entries->dtype && device == entries->device) ||
           skf__fail(dtype != entries->dtype ? SKF_EDTYPE : SKF_EDEVICE, who,
                     "the cache is %s on %s, not %s on %s; truncate it to 0 first", skf__dtype_name(entries->dtype),
                     entries->device->name, skf__dtype_name(dtype), device->name);
}

/* Makes `*t` at least as long along the axis as `shape` is, with its first `kept` positions as they are. */
static bool make_room(skf__tensor **t, skf_dims shape, int32_t axis, int64_t kept, skf_dtype dtype, skf__device *device)
{
    if (*t && (*t)->shape.dim[axis] >= shape.dim[axis])
        return true;
    shape.dim[axis] = skf__max(shape.dim[axis] + LEAST_ROOM, 2 * kept);
    SKF__OWNED skf__tensor *larger = skf__empty(&shape, dtype, device, skf__row_major());
    if (!larger)
        return false;
    const skf__tensor start = skf__part_of(larger, axis, 0, kept), old = skf__part_of(*t ? *t : larger, axis, 0, kept);
    /* Positions that came before the first mask are no padding. */
    if (kept > 0 && !(*t ? skf__copy(&start, &old) : skf__fill(&start, 1)))
        return false;
    skf__release(*t);
    *t = skf__retain(larger);
    return true;
}

/* Writes `value`, or else the number, to the positions that follow the first `kept`. */
static bool append(skf__tensor *t, int32_t axis, int64_t kept, int64_t count, const skf__tensor *value, double number,
                   const char *who)
{
    if (!skf__begin_write(t, who))
        return false;
    const skf__tensor end = skf__part_of(t, axis, kept, count);
    return value ? skf__force(value) && skf__copy(&end, value) : skf__fill(&end, number);
}

skf_tensor skf_kv_cache_extend_with(skf_kv_cache *cache, skf_dims shape, const skf_kv_cache_extend_options *options)
{
    const char *who = "kv_cache_extend";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !skf__given(cache, who, "the cache") || !skf__check_dtype(options->dtype, who) ||
        !skf__check_shape(&shape, who) || skf_error() != SKF_OK)
        return SKF__POISON;
    const skf_dtype dtype = options->dtype ? options->dtype : SKF_F32;
    if (shape.rank != RANK - 1 || skf__product(&shape, 0, shape.rank) == 0 || !skf__is_float(dtype)) {
        skf__raise(skf__is_float(dtype) ? SKF_ESHAPE : SKF_EDTYPE, who,
                   "the keys are %s %s, but must be floating-point [layers, N, heads, T, width], and not empty",
                   skf__dtype_name(dtype), SKF__DIMS_TEXT(&shape));
        return SKF__POISON;
    }
    const int64_t rows = shape.dim[1], count = shape.dim[3], kept = cache->length;
    const skf_dims all = SKF_DIMS(shape.dim[0], 2, rows, shape.dim[2], kept + count, shape.dim[4]);
    skf__device *device = skf__find_device(options->device, who);
    const skf__tensor *mask = skf_is_none(options->mask) ? NULL : skf__resolve(options->mask, who);
    bool ok = skf_error() == SKF_OK && (!mask || skf__check_token_mask(mask, rows, count, who)) &&
              (!cache->entries || check_sizes(cache->entries, all, dtype, device, who)) &&
              make_room(&cache->entries, all, POSITIONS, kept, dtype, device) &&
              append(cache->entries, POSITIONS, kept, count, NULL, 0, who);
    if (ok && (mask || cache->mask))
        ok = make_room(&cache->mask, SKF_DIMS(rows, kept + count), 1, kept, SKF_BOOL, device) &&
             append(cache->mask, 1, kept, count, mask, 1, who);
    const skf_tensor view = ok ? view_of(cache->entries, POSITIONS, kept + count) : SKF__POISON;
    skf__kv_cache_rewind(cache, skf__is_poison(view) ? kept : kept + count);
    return view;
}
