/* What decoders need of a cache besides its public calls. */
#ifndef SKF_NN_KV_CACHE_H
#define SKF_NN_KV_CACHE_H

#include "core/tensor.h"
#include "skiff/kv_cache.h"

/* skf_kv_cache_truncate() without checks. */
void skf__kv_cache_rewind(skf_kv_cache *cache, int64_t length);
/* Fails unless the mask is bools or integers [rows, length]. */
bool skf__check_token_mask(const skf__tensor *mask, int64_t rows, int64_t length, const char *who);

#endif
