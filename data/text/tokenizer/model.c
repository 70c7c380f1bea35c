/* Reading the model of a tokenizer.json: its vocabulary, its merges and its settings. */
#include "data/text/tokenizer/model.h"

static bool read_token(skf__json_reader *reader, const char *key, size_t size, void *state)
{
    const skf__model_reading *reading = state;
    skf__model *model = reading->model;
    const skf__span text = {key, size};
    SKF__JSON json_t *value = skf__json_value(reader, 64);
    if (!value)
        return false;
    const json_int_t id = json_integer_value(value);
    if (!json_is_integer(value) || id < 0)
        return skf__refuse(&reading->settings, SKF_EFORMAT, "needs a whole number as the id of \"%.*s\"",
                           SKF__SHOWN(text));
    if (id >= SKF__MOST_TOKENS || size > SKF__LONGEST_TOKEN)
        return skf__refuse(&reading->settings, SKF_ELIMIT, "has \"%.*s\", past the limit of %d bytes or of %d ids",
                           SKF__SHOWN(text), SKF__LONGEST_TOKEN, SKF__MOST_TOKENS);
    if (skf__vocabulary_find(&model->vocabulary, text) >= 0)
        return skf__refuse(&reading->settings, SKF_EFORMAT, "has \"%.*s\" twice", SKF__SHOWN(text));
    model->id_count = (size_t)id < model->id_count ? model->id_count : (size_t)id + 1;
    return skf__vocabulary_add(&model->vocabulary, text, (int32_t)id);
}

static bool add_half(skf__model_reading *reading, skf__span half)
{
    if (!SKF__RESERVE(reading->halves, reading->half_capacity, reading->half_count + 1))
        return false;
    reading->halves[reading->half_count++] = half;
    return true;
}

static bool read_half(skf__json_reader *reader, void *reading)
{
    skf__span half;
    half.text = skf__json_sized_string(reader, &half.size);
    return half.text && add_half(reading, half);
}

/* ["a", "b"], or in older files "a b". */
static bool read_merge(skf__json_reader *reader, void *state)
{
    skf__model_reading *reading = state;
    const size_t before = reading->half_count;
    const bool is_pair = skf__json_peek(reader) == '[';
    if (!(is_pair ? skf__json_elements(reader, read_half, reading) : read_half(reader, reading)))
        return false;
    if (!is_pair) {
        const skf__span both = reading->halves[--reading->half_count];
        const char *space = memchr(both.text, ' ', both.size);
        if (skf__starts_with(both, SKF__SPAN("#version")))
            return true;
        if (space && !(add_half(reading, skf__slice(both, 0, (size_t)(space - both.text))) &&
                       add_half(reading, skf__slice(both, (size_t)(space - both.text) + 1, both.size))))
            return false;
    }
    return reading->half_count == before + 2 ||
           skf__refuse(&reading->settings, SKF_EFORMAT, "needs two tokens as merge %zu", before / 2);
}

static bool check_type(const skf__settings *settings)
{
    return !skf__is_set(settings, "type") || skf__has_type(settings, "BPE") || skf__has_type(settings, "WordPiece") ||
           skf__refuse_type(settings, "BPE and WordPiece");
}

static bool read_member(skf__json_reader *reader, const char *key, void *state)
{
    skf__model_reading *reading = state;
    const skf__settings *settings = &reading->settings;
    const bool is_vocabulary = strcmp(key, "vocab") == 0, is_merges = strcmp(key, "merges") == 0;
    if ((is_vocabulary && reading->has_vocabulary) || (is_merges && reading->has_merges) ||
        json_object_get(settings->json, key))
        return skf__refuse(settings, SKF_EFORMAT, "has \"%.60s\" twice", key);
    reading->has_vocabulary |= is_vocabulary;
    reading->has_merges |= is_merges;
    if (is_vocabulary && skf__json_peek(reader) == '[')
        return skf__refuse(settings, SKF_EUNSUPPORTED, "has the vocabulary of a Unigram, which is not implemented");
    if (is_vocabulary)
        return skf__json_sized_members(reader, read_token, reading);
    if (is_merges)
        return skf__json_elements(reader, read_merge, reading);
    return skf__keep_member(reader, key, settings->json) && check_type(settings);
}

static bool read_wordpiece(const skf__settings *settings, skf__model *model)
{
    model->prefix = SKF__SPAN("##");
    model->longest_word = 100;
    return skf__only_keys(settings, "unk_token continuing_subword_prefix max_input_chars_per_word") &&
           skf__read_span(settings, "unk_token", &model->unknown_text) &&
           skf__read_span(settings, "continuing_subword_prefix", &model->prefix) &&
           skf__read_count(settings, "max_input_chars_per_word", &model->longest_word);
}

static bool read_bpe(const skf__settings *settings, skf__model *model)
{
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < SKF__COUNT(affixes); i++) {
        skf__span affix = SKF__SPAN("");
        if (!skf__read_span(settings, affixes[i], &affix))
            return false;
        if (affix.size > 0)
            return skf__refuse(settings, SKF_EUNSUPPORTED, "has \"%s\", which is not implemented", affixes[i]);
    }
    const json_t *dropout = json_object_get(settings->json, "dropout");
    if (skf__is_set(settings, "dropout") && !(json_is_number(dropout) && json_number_value(dropout) == 0))
        return skf__refuse(settings, SKF_EUNSUPPORTED, "has \"dropout\", which is not implemented");
    return skf__only_keys(
               settings,
               "dropout unk_token continuing_subword_prefix end_of_word_suffix fuse_unk byte_fallback ignore_merges") &&
           (!model->has_unknown || skf__read_span(settings, "unk_token", &model->unknown_text)) &&
           skf__read_flag(settings, "fuse_unk", &model->fuse_unknown) &&
           skf__read_flag(settings, "byte_fallback", &model->byte_fallback) &&
           skf__read_flag(settings, "ignore_merges", &model->ignore_merges);
}

static bool finish(skf__model_reading *reading)
{
    enum { SPARE_IDS = 65536 }; /* tables by id must not be far larger than the file */
    const skf__settings *settings = &reading->settings;
    skf__model *model = reading->model;
    /* Older files name no type. */
    const bool has_type = skf__is_set(settings, "type");
    model->is_wordpiece = has_type ? skf__has_type(settings, "WordPiece") : !reading->has_merges;
    model->has_unknown = skf__is_set(settings, "unk_token");
    if (!reading->has_vocabulary || model->is_wordpiece == reading->has_merges)
        return skf__refuse(settings, SKF_EFORMAT, "needs \"vocab\", and \"merges\" if and only if it is BPE");
    if (!has_type && model->is_wordpiece && !skf__is_set(settings, "max_input_chars_per_word"))
        return skf__refuse(settings, SKF_EUNSUPPORTED, "has the settings of a WordLevel, which is not implemented");
    if (model->id_count > 2 * model->vocabulary.count + SPARE_IDS)
        return skf__refuse(settings, SKF_ELIMIT, "has only %zu tokens for ids up to %zu, which is past the limit",
                           model->vocabulary.count, model->id_count - 1);
    if (!(model->is_wordpiece ? read_wordpiece(settings, model)
                              : read_bpe(settings, model) && skf__build_merges(reading)))
        return false;
    model->unknown = model->has_unknown ? skf__vocabulary_find(&model->vocabulary, model->unknown_text) : -1;
    return true;
}

bool skf__read_model(skf__json_reader *reader, skf__model_reading *reading)
{
    const bool ok = skf__json_members(reader, read_member, reading) && finish(reading);
    skf__free(reading->halves);
    return ok;
}

void skf__free_model(skf__model *model)
{
    skf__vocabulary_free(&model->vocabulary);
    skf__free(model->merges);
    skf__free(model->is_reached);
}
