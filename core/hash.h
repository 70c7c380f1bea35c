/* Hashing 64-bit words, for digests and for the tables on the hot path. */
#ifndef SKF_CORE_HASH_H
#define SKF_CORE_HASH_H

#include <stdint.h>
#include <string.h>

/* Adds a word to a digest. A change in any one word changes the result. */
static inline uint64_t skf__mix(uint64_t digest, uint64_t word)
{
    digest = (digest ^ word) * 0x9e3779b97f4a7c15U;
    return digest ^ digest >> 29;
}

/* `bytes` is a multiple of 8. Files of CUDA plans hold the result as a checksum. */
static inline uint64_t skf__hash_words(const void *words, size_t bytes)
{
    uint64_t hash = 0x736b696666706c31U;
    for (size_t at = 0; at < bytes; at += sizeof hash) {
        uint64_t word;
        memcpy(&word, (const char *)words + at, sizeof word);
        hash = skf__mix(hash, word);
    }
    return hash;
}

#endif
