/* WordPiece: the longest token that fits, again and again. */
#include "data/text/tokenizer/model.h"

static size_t count_characters(skf__span word)
{
    size_t count = 0;
    for (size_t i = 0; i < word.size; i++)
        count += !skf__continues(word.text[i]);
    return count;
}

/* The longest token that `text` starts with and that has more than `shortest` bytes, or -1. */
static int32_t longest_token(const skf__vocabulary *vocabulary, skf__span text, size_t shortest, size_t *size)
{
    for (*size = text.size < vocabulary->longest ? text.size : vocabulary->longest; *size > shortest; --*size) {
        const bool cuts_character = *size < text.size && skf__continues(text.text[*size]);
        const int32_t id = cuts_character ? -1 : skf__vocabulary_find(vocabulary, skf__slice(text, 0, *size));
        if (id >= 0)
            return id;
    }
    return -1;
}

bool skf__encode_by_pieces(skf__word_encoder *encoder, skf__span word)
{
    const skf__model *model = encoder->model;
    const size_t before = encoder->ids->count, longest = model->vocabulary.longest;
    const bool is_too_long = count_characters(word) > model->longest_word;
    for (size_t at = 0, size; !is_too_long;) {
        const skf__span prefix = at > 0 ? model->prefix : SKF__SPAN("");
        encoder->candidate.size = 0;
        if (!skf__put(&encoder->candidate, prefix) ||
            !skf__put(&encoder->candidate, skf__slice(word, at, word.size - at > longest ? at + longest : word.size)))
            return false;
        const int32_t id = longest_token(&model->vocabulary, skf__span_of(&encoder->candidate), prefix.size, &size);
        if (id < 0)
            break;
        if (!skf__put_id(encoder->ids, id))
            return false;
        at += size - prefix.size;
        if (at == word.size)
            return true;
    }
    encoder->ids->count = before;
    return skf__check_unknown(encoder) && skf__put_id(encoder->ids, model->unknown);
}
