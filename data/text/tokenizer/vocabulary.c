/* A flat hash table of tokens, which every word of a text is looked up in. */
#include "data/text/tokenizer/vocabulary.h"

#include "core/hash.h"

#define UPPER_HALF 0xffffffff00000000U

static uint64_t hash_of(skf__span text)
{
    uint64_t hash = skf__mix(0, text.size), word;
    size_t at = 0;
    for (; at + sizeof word <= text.size; at += sizeof word) {
        memcpy(&word, text.text + at, sizeof word);
        hash = skf__mix(hash, word);
    }
    for (word = 0; at < text.size; at++)
        word = word << 8 | (uint8_t)text.text[at];
    return skf__mix(hash, word) & UPPER_HALF;
}

static void place(uint64_t *slots, size_t slot_count, uint64_t entry)
{
    size_t at = entry >> 32 & (slot_count - 1);
    while (slots[at])
        at = (at + 1) & (slot_count - 1);
    slots[at] = entry;
}

static bool double_slots(skf__vocabulary *vocabulary)
{
    const size_t count = vocabulary->slot_count ? 2 * vocabulary->slot_count : 64;
    uint64_t *slots = skf__calloc(count, sizeof *slots);
    if (!slots)
        return false;
    for (size_t i = 0; i < vocabulary->slot_count; i++)
        if (vocabulary->slots[i])
            place(slots, count, vocabulary->slots[i]);
    skf__free(vocabulary->slots);
    vocabulary->slots = slots;
    vocabulary->slot_count = count;
    return true;
}

bool skf__vocabulary_add(skf__vocabulary *vocabulary, skf__span text, int32_t id)
{
    const skf__token token = {(uint32_t)vocabulary->texts.size, (uint32_t)text.size, id};
    if ((2 * vocabulary->count >= vocabulary->slot_count && !double_slots(vocabulary)) ||
        !SKF__RESERVE(vocabulary->tokens, vocabulary->capacity, vocabulary->count + 1) ||
        !skf__put(&vocabulary->texts, text))
        return false;
    vocabulary->tokens[vocabulary->count++] = token;
    vocabulary->longest = text.size > vocabulary->longest ? text.size : vocabulary->longest;
    place(vocabulary->slots, vocabulary->slot_count, hash_of(text) | vocabulary->count);
    return true;
}

int32_t skf__vocabulary_find(const skf__vocabulary *vocabulary, skf__span text)
{
    if (vocabulary->count == 0 || text.size > vocabulary->longest)
        return -1;
    const uint64_t hash = hash_of(text), mask = vocabulary->slot_count - 1;
    for (size_t at = hash >> 32 & mask; vocabulary->slots[at]; at = (at + 1) & mask) {
        const skf__token *token = &vocabulary->tokens[(uint32_t)vocabulary->slots[at] - 1];
        if ((vocabulary->slots[at] & UPPER_HALF) == hash && skf__same_span(skf__token_text(vocabulary, token), text))
            return token->id;
    }
    return -1;
}

void skf__vocabulary_free(skf__vocabulary *vocabulary)
{
    skf__free(vocabulary->texts.text);
    skf__free(vocabulary->tokens);
    skf__free(vocabulary->slots);
}
