/* The third stage of encoding, which turns a word into ids by BPE or WordPiece. */
#ifndef SKF_DATA_TEXT_TOKENIZER_MODEL_H
#define SKF_DATA_TEXT_TOKENIZER_MODEL_H

#include "data/text/tokenizer.h"
#include "data/text/tokenizer/settings.h"
#include "data/text/tokenizer/vocabulary.h"

/* Characters below this, which include all that spell bytes, have their ids in an array. */
enum { SKF__COMMON_CODES = 0x180 };

typedef struct {
    int32_t left, right;
    uint32_t rank; /* from 1; 0 in an empty slot */
    int32_t merged;
} skf__merge;

/* An id of -1 means that the vocabulary has no such token. */
typedef struct {
    skf__vocabulary vocabulary;
    size_t id_count; /* one more than the largest */
    bool is_wordpiece, has_unknown;
    skf__span unknown_text;
    int32_t unknown;

    skf__span prefix; /* of a WordPiece that goes on with a word */
    size_t longest_word;

    skf__merge *merges; /* open addressing */
    size_t merge_slots;
    bool fuse_unknown, byte_fallback, ignore_merges;
    int32_t code_ids[SKF__COMMON_CODES], byte_ids[256];
    /* For each id, whether merging its text is known to end in it. Any thread sets these, atomically. */
    bool *is_reached;
} skf__model;

/* The model's place in the file. Its tables are read one entry at a time, since their trees would be large. */
typedef struct {
    skf__model *model;
    skf__settings settings; /* all but the tables */
    bool has_vocabulary, has_merges;
    skf__span *halves; /* two for each merge, in the file's text */
    size_t half_count, half_capacity;
} skf__model_reading;

/* Fills `settings.json`, which must be an empty object, and the model. */
bool skf__read_model(skf__json_reader *reader, skf__model_reading *reading);
void skf__free_model(skf__model *model);
bool skf__build_merges(const skf__model_reading *reading);

/* One thread's use of a model. Its owner frees the three arrays. */
typedef struct {
    const skf__model *model;
    skf__token_ids *ids;
    const char *who;
    struct skf__symbol *symbols;
    uint64_t *queue;
    size_t symbol_count, symbol_capacity, queue_count, queue_capacity;
    skf__chars candidate;
} skf__word_encoder;

bool skf__encode_by_merges(skf__word_encoder *encoder, skf__span word);
bool skf__encode_by_pieces(skf__word_encoder *encoder, skf__span word);

static inline bool skf__put_id(skf__token_ids *ids, int32_t id)
{
    if (!SKF__RESERVE(ids->items, ids->capacity, ids->count + 1))
        return false;
    ids->items[ids->count++] = id;
    return true;
}

/* A file may name an unknown token that it lacks, as long as no text needs it. */
static inline bool skf__check_unknown(const skf__word_encoder *encoder)
{
    return encoder->model->unknown >= 0 ||
           skf__fail(SKF_EFORMAT, encoder->who, "the text needs the unknown token \"%.*s\", which the vocabulary lacks",
                     SKF__SHOWN(encoder->model->unknown_text));
}

#endif
