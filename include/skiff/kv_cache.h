/** @file
 * The keys and values of the tokens that a decoder has seen, so that each new token costs one position. */
#ifndef SKIFF_KV_CACHE_H
#define SKIFF_KV_CACHE_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** The positions of one batch, for all layers. One thread at a time may use it. */
typedef struct skf_kv_cache skf_kv_cache;

/** An empty cache, which takes its sizes from its first use. */
skf_kv_cache *skf_kv_cache_new(void);
/** Accepts NULL. */
void skf_kv_cache_free(skf_kv_cache *cache);
/** The number of positions in each row, padding included. */
int64_t skf_kv_cache_length(const skf_kv_cache *cache);
/** Forgets all but the first `length` positions. With none left, it can take another batch or model. */
skf_status skf_kv_cache_truncate(skf_kv_cache *cache, int64_t length);

/** Options of skf_kv_cache_extend_with(). */
typedef struct {
    SKF__HEADER;
    skf_tensor mask;    /**< [N, T], of bools or integers: false where a new position is padding */
    skf_dtype dtype;    /**< SKF_F32 */
    const char *device; /**< the thread's device */
} skf_kv_cache_extend_options;
/** Adds T positions, for keys of the shape [layers, N, heads, T, width], and returns a view of all positions, as
 * [layers, 2, N, heads, length, width]. Each layer's part is the `cache` for its skf_attention(), which fills the new
 * positions. Only T may differ from call to call. The room doubles when it runs out, and no other call copies it. */
skf_tensor skf_kv_cache_extend_with(skf_kv_cache *cache, skf_dims shape, const skf_kv_cache_extend_options *options);
#define skf_kv_cache_extend(...) SKF__CALL2(skf_kv_cache_extend_with, skf_kv_cache_extend_options, __VA_ARGS__, )
/** SKF_BOOL [N, length], false at the padding, or SKF_NONE if no mask has been given. */
skf_tensor skf_kv_cache_mask(const skf_kv_cache *cache);

SKF__END_DECLS

#endif
