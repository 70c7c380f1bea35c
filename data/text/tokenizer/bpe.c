/* Byte-pair encoding: merging a word's symbols by rank, and from the left among equals, through a priority queue. */
#include "core/hash.h"
#include "data/text/tokenizer/model.h"

#include <stdio.h>

/* A link of -1 is the word's end. */
typedef struct skf__symbol {
    int32_t id, previous, next;
    int32_t merged; /* with the next symbol, */
    uint32_t rank;  /* unless this is 0 */
} symbol;

/* Where the pair is, or the empty slot in which it would go. */
static skf__merge *slot_of(const skf__model *model, int32_t left, int32_t right)
{
    const size_t mask = model->merge_slots - 1;
    size_t at = skf__mix(0, (uint64_t)left << 24 | (uint64_t)right) >> 32 & mask;
    while (model->merges[at].rank && (model->merges[at].left != left || model->merges[at].right != right))
        at = (at + 1) & mask;
    return &model->merges[at];
}

static bool add_merge(const skf__model_reading *reading, size_t index, skf__chars *joined)
{
    const skf__span *halves = &reading->halves[2 * index];
    joined->size = 0;
    if (!skf__put(joined, halves[0]) || !skf__put(joined, halves[1]))
        return false;
    const skf__span texts[] = {halves[0], halves[1], skf__span_of(joined)};
    int32_t ids[SKF__COUNT(texts)];
    for (size_t i = 0; i < SKF__COUNT(texts); i++) {
        ids[i] = skf__vocabulary_find(&reading->model->vocabulary, texts[i]);
        if (ids[i] < 0)
            return skf__refuse(&reading->settings, SKF_EFORMAT, "needs \"%.*s\" for merge %zu, and has no such token",
                               SKF__SHOWN(texts[i]), index);
    }
    *slot_of(reading->model, ids[0], ids[1]) = (skf__merge){ids[0], ids[1], (uint32_t)index + 1, ids[2]};
    return true;
}

bool skf__build_merges(const skf__model_reading *reading)
{
    skf__model *model = reading->model;
    const size_t count = reading->half_count / 2;
    for (model->merge_slots = 1; model->merge_slots <= count + count / 2;)
        model->merge_slots *= 2;
    model->merges = skf__calloc(model->merge_slots, sizeof *model->merges);
    model->is_reached = model->merges ? skf__calloc(model->id_count, sizeof *model->is_reached) : NULL;
    skf__chars text = {0};
    bool ok = model->is_reached != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = add_merge(reading, i, &text);
    for (int32_t code = 0; ok && code < SKF__COMMON_CODES; code++) {
        text.size = 0;
        ok = skf__put_code(&text, code);
        model->code_ids[code] = skf__vocabulary_find(&model->vocabulary, skf__span_of(&text));
    }
    for (unsigned byte = 0; byte < SKF__COUNT(model->byte_ids); byte++) {
        char name[8];
        const int size = snprintf(name, sizeof name, "<0x%02X>", byte);
        model->byte_ids[byte] =
            model->byte_fallback ? skf__vocabulary_find(&model->vocabulary, (skf__span){name, (size_t)size}) : -1;
    }
    skf__free(text.text);
    return ok;
}

static void add_symbol(skf__word_encoder *encoder, int32_t id)
{
    const int32_t place = (int32_t)encoder->symbol_count++;
    encoder->symbols[place] = (symbol){.id = id, .previous = place - 1, .next = place + 1};
}

static bool add_bytes(skf__word_encoder *encoder, skf__span character)
{
    for (size_t i = 0; i < character.size; i++)
        if (encoder->model->byte_ids[(uint8_t)character.text[i]] < 0)
            return false;
    for (size_t i = 0; i < character.size; i++)
        add_symbol(encoder, encoder->model->byte_ids[(uint8_t)character.text[i]]);
    return true;
}

/* As in `tokenizers`, an unknown token waits for the next known character, and bytes overtake it. Without an unknown
 * token, a character that has no id is dropped. */
static bool spell(skf__word_encoder *encoder, skf__span word)
{
    const skf__model *model = encoder->model;
    bool owes_unknown = false;
    encoder->symbol_count = 0;
    for (size_t at = 0, start = 0; at < word.size; start = at) {
        const int32_t code = skf__next_code(word, &at);
        const skf__span character = skf__slice(word, start, at);
        const int32_t id =
            code < SKF__COMMON_CODES ? model->code_ids[code] : skf__vocabulary_find(&model->vocabulary, character);
        if (id < 0 && (add_bytes(encoder, character) || !model->has_unknown))
            continue;
        if (id < 0 && !skf__check_unknown(encoder))
            return false;
        if (owes_unknown && (id >= 0 || !model->fuse_unknown))
            add_symbol(encoder, model->unknown);
        owes_unknown = id < 0;
        if (id >= 0)
            add_symbol(encoder, id);
    }
    if (owes_unknown)
        add_symbol(encoder, model->unknown);
    if (encoder->symbol_count > 0)
        encoder->symbols[encoder->symbol_count - 1].next = -1;
    return true;
}

/* The queue is a binary heap of ranks, each above the place of its left symbol. */
static void sift_up(uint64_t *queue, size_t at, uint64_t entry)
{
    for (; at > 0 && queue[(at - 1) / 2] > entry; at = (at - 1) / 2)
        queue[at] = queue[(at - 1) / 2];
    queue[at] = entry;
}

static uint64_t take_least(skf__word_encoder *encoder)
{
    uint64_t *queue = encoder->queue;
    const uint64_t least = queue[0];
    const size_t count = --encoder->queue_count;
    size_t at = 0;
    for (size_t child = 1; child < count; child = 2 * at + 1) {
        child += queue[child + 1] < queue[child];
        queue[at] = queue[child];
        at = child;
    }
    sift_up(queue, at, queue[count]);
    return least;
}

static void offer(skf__word_encoder *encoder, int32_t place)
{
    symbol *left = &encoder->symbols[place];
    const skf__merge *merge =
        left->next < 0 ? NULL : slot_of(encoder->model, left->id, encoder->symbols[left->next].id);
    left->rank = merge ? merge->rank : 0;
    if (left->rank) {
        left->merged = merge->merged;
        sift_up(encoder->queue, encoder->queue_count++, (uint64_t)left->rank << 32 | (uint32_t)place);
    }
}

static void merge_all(skf__word_encoder *encoder)
{
    symbol *symbols = encoder->symbols;
    for (size_t i = 0; i < encoder->symbol_count; i++)
        offer(encoder, (int32_t)i);
    while (encoder->queue_count > 0) {
        const uint64_t entry = take_least(encoder);
        const int32_t place = (int32_t)(entry & INT32_MAX);
        symbol *left = &symbols[place];
        if (left->rank != entry >> 32) /* the pair has changed since */
            continue;
        symbols[left->next].rank = 0;
        left->id = left->merged;
        left->next = symbols[left->next].next;
        if (left->next >= 0)
            symbols[left->next].previous = place;
        if (left->previous >= 0)
            offer(encoder, left->previous);
        offer(encoder, place);
    }
}

bool skf__encode_by_merges(skf__word_encoder *encoder, skf__span word)
{
    const skf__model *model = encoder->model;
    const int32_t whole = skf__vocabulary_find(&model->vocabulary, word);
    if (whole >= 0 && (model->ignore_merges || __atomic_load_n(&model->is_reached[whole], __ATOMIC_RELAXED)))
        return skf__put_id(encoder->ids, whole);
    if (word.size > INT32_MAX)
        return skf__fail(SKF_ELIMIT, encoder->who, "the text has a word past the limit of 2 GiB");
    /* Each merge takes one entry from the queue and adds at most two. */
    if (!SKF__RESERVE(encoder->symbols, encoder->symbol_capacity, word.size) || !spell(encoder, word) ||
        !SKF__RESERVE(encoder->queue, encoder->queue_capacity, 2 * encoder->symbol_count))
        return false;
    if (encoder->symbol_count == 0)
        return true;
    merge_all(encoder);
    if (encoder->symbols[0].id == whole && encoder->symbols[0].next < 0)
        __atomic_store_n(&model->is_reached[whole], true, __ATOMIC_RELAXED);
    for (int32_t at = 0; at >= 0; at = encoder->symbols[at].next)
        if (!skf__put_id(encoder->ids, encoder->symbols[at].id))
            return false;
    return true;
}
