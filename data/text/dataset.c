/* A dataset of text: all of a file's tokens in one array, and its samples as spans of that array. */
#include "core/blame.h"
#include "core/hash.h"
#include "core/memory.h"
#include "data/sequences.h"
#include "data/text/labels.h"
#include "data/text/tokenizer.h"
#include "skiff/loss.h"

enum { USUAL_LENGTH = 1024, MAX_LENGTH = 1 << 30 };

static const char who[] = "dataset_text";

/* A language model's sample has one token more than its x, since y is one token later. */
typedef struct {
    size_t start;
    int32_t count, label;
} span;

typedef struct {
    skf__source base;
    skf__token_ids tokens; /* one that is no target of the loss is stored as ~id */
    span *spans;
    size_t span_count, span_capacity;
} text_source;

/* Records that one warning will tell of. */
typedef struct {
    size_t count, first_line;
} tally;

typedef struct {
    text_source *source;
    const skf_tokenizer *tokenizer;
    skf_dataset_text_options options;
    const char *path;
    size_t room; /* the tokens of a full span */
    int32_t eos; /* negative for none */
    skf__token_ids prompt;
    skf__text_labels labels;
    tally long_records, lost_completions, empty_records;
} building;

static bool read_sample(const skf__source *base, int64_t index, uint64_t seed, void *const *fields)
{
    (void)seed;
    const text_source *source = (const text_source *)base;
    const span *sample = &source->spans[index];
    const int32_t *tokens = source->tokens.items + sample->start;
    const bool predicts_tokens = base->is_sequence[1];
    const int64_t length = sample->count - predicts_tokens;
    int64_t *x = skf__sequence_resize(fields[0], &base->fields[0], length, "loader_next");
    int64_t *y = predicts_tokens ? skf__sequence_resize(fields[1], &base->fields[1], length, "loader_next") : fields[1];
    if (!x || !y)
        return false;
    for (int64_t i = 0; i < length; i++)
        x[i] = tokens[i] < 0 ? ~tokens[i] : tokens[i];
    for (int64_t i = 0; predicts_tokens && i < length; i++)
        y[i] = tokens[i + 1] < 0 ? SKF_IGNORE : tokens[i + 1];
    if (!predicts_tokens)
        *y = sample->label;
    return true;
}

static void release(skf__source *base)
{
    const text_source *source = (const text_source *)base;
    skf__free(source->tokens.items);
    skf__free(source->spans);
}

static void note(tally *records, const skf__text_record *record)
{
    if (records->count++ == 0)
        records->first_line = record->line;
}

/* Forgets the record's tokens, which begin at `start`. */
static bool leave_out(building *b, size_t start, tally *reason, const skf__text_record *record)
{
    b->source->tokens.count = start;
    note(reason, record);
    return true;
}

static bool add_span(text_source *source, size_t start, size_t count, int32_t label)
{
    if (!SKF__RESERVE(source->spans, source->span_capacity, source->span_count + 1))
        return false;
    source->spans[source->span_count++] = (span){start, (int32_t)count, label};
    return true;
}

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* Makes samples of the tokens from `start` on. Two spans of one text share a token, so that each is predicted once. */
static bool place(building *b, size_t start, bool is_divisible)
{
    text_source *source = b->source;
    const size_t end = source->tokens.count;
    if (b->options.pack && source->span_count > 0) {
        span *last = &source->spans[source->span_count - 1];
        const size_t taken = least(b->room - (size_t)last->count, end - start);
        if (taken > 0 && (is_divisible || taken == end - start)) {
            last->count += (int32_t)taken;
            start += taken - 1;
        }
    }
    for (; start + 1 < end; start += b->room - 1)
        if (!add_span(source, start, least(b->room, end - start), 0))
            return false;
    return true;
}

static bool refuse_length(const building *b, const skf__text_record *record, size_t count)
{
    return skf__fail(SKF_ELIMIT, who,
                     "%s, line %zu: the record has %zu tokens, and max_length is %lld; raise it, or set .too_long to "
                     "SKF_LONG_CUT or SKF_LONG_SKIP",
                     b->path, record->line, count, (long long)b->options.max_length);
}

/* How many of the record's tokens are the prompt's. One that joins the prompt's end to the completion is not. */
static bool measure_prompt(building *b, const skf__text_record *record, size_t start, size_t *count)
{
    const skf__token_ids *tokens = &b->source->tokens;
    b->prompt.count = 0;
    if (!skf__tokenize(b->tokenizer, record->text, record->prompt_bytes, true, 0, &b->prompt, who))
        return false;
    const size_t most = least(b->prompt.count - skf__tokenizer_suffix(b->tokenizer)->count, tokens->count - start);
    for (*count = 0; *count < most && b->prompt.items[*count] == tokens->items[start + *count];)
        ++*count;
    return true;
}

static bool take_for_prediction(const skf__text_record *record, void *user)
{
    building *b = user;
    skf__token_ids *tokens = &b->source->tokens;
    const size_t start = tokens->count;
    size_t given = 0;
    if (record->bytes == 0)
        return leave_out(b, start, &b->empty_records, record);
    if (!skf__tokenize(b->tokenizer, record->text, record->bytes, true, 0, tokens, who) ||
        (record->has_prompt && !measure_prompt(b, record, start, &given)) ||
        !SKF__RESERVE(tokens->items, tokens->capacity, tokens->count + 1))
        return false;
    if (b->eos >= 0 && (tokens->count == start + given || tokens->items[tokens->count - 1] != b->eos))
        tokens->items[tokens->count++] = b->eos;
    given += given == 0; /* nothing comes before a record's first token */
    const size_t count = tokens->count - start;
    if (count <= given)
        return leave_out(b, start, &b->empty_records, record);

    const skf_long_records rule = b->options.too_long;
    if (count > b->room && !record->is_whole_file) {
        if (rule == SKF_LONG_KEEP && record->has_prompt)
            return refuse_length(b, record, count);
        if (rule == SKF_LONG_SKIP || given >= b->room)
            return leave_out(b, start, rule == SKF_LONG_SKIP ? &b->long_records : &b->lost_completions, record);
        if (rule == SKF_LONG_CUT)
            tokens->count = start + b->room;
        if (rule == SKF_LONG_CUT || !b->options.pack)
            note(&b->long_records, record);
    }
    for (size_t i = start; i < start + given; i++)
        tokens->items[i] = ~tokens->items[i];
    return place(b, start, !record->has_prompt);
}

static bool take_for_classifying(const skf__text_record *record, void *user)
{
    building *b = user;
    skf__token_ids *tokens = &b->source->tokens;
    const size_t start = tokens->count;
    int32_t label;
    if (!skf__labels_add(&b->labels, record, &label) ||
        !skf__tokenize(b->tokenizer, record->text, record->bytes, true, 0, tokens, who))
        return false;
    const size_t count = tokens->count - start;
    if (count == 0)
        return leave_out(b, start, &b->empty_records, record);
    if (count > b->room) {
        if (b->options.too_long == SKF_LONG_KEEP)
            return refuse_length(b, record, count);
        leave_out(b, start, &b->long_records, record);
        if (b->options.too_long == SKF_LONG_SKIP)
            return true;
        /* The tokenizer cuts it, so that a closing [SEP] stays. */
        if (!skf__tokenize(b->tokenizer, record->text, record->bytes, true, b->room, tokens, who))
            return false;
    }
    return add_span(b->source, start, tokens->count - start, label);
}

static void warn(const building *b, const tally *records, const char *fate, const char *kind)
{
    if (records->count > 0)
        skf__warn(who, "%s: %s %zu record%s %s, the first in line %zu", b->path, fate, records->count,
                  records->count == 1 ? "" : "s", kind, records->first_line);
}

static bool finish(building *b)
{
    text_source *source = b->source;
    static const char *const fates[] = {"dividing", "cutting", "leaving out"};
    char longer[64];
    snprintf(longer, sizeof longer, "of more than %lld tokens", (long long)b->options.max_length);
    warn(b, &b->long_records, fates[b->options.too_long], longer);
    warn(b, &b->lost_completions, "leaving out", "whose prompt alone fills a sample");
    warn(b, &b->empty_records, "leaving out", "with nothing to learn from");
    if (source->span_count == 0)
        return skf__fail(SKF_EFORMAT, who, "%s has no samples%s", b->path,
                         b->long_records.count + b->lost_completions.count ? " that fit in max_length" : "");
    if (b->options.classify && !skf__labels_finish(&b->labels, &source->base))
        return false;
    for (size_t i = 0; b->labels.order && i < source->span_count; i++)
        source->spans[i].label = b->labels.order[source->spans[i].label];
    uint64_t digest = skf__hash_words(source->spans, source->span_count * sizeof(span));
    for (size_t i = 0; i < source->tokens.count; i++)
        digest = skf__mix(digest, (uint32_t)source->tokens.items[i]);
    source->base.checksum = (uint32_t)(digest >> 32) | 1;
    source->base.length = (int64_t)source->span_count;
    return true;
}

static bool complete_options(skf_dataset_text_options *options)
{
    options->max_length = options->max_length ? options->max_length : USUAL_LENGTH;
    if (options->max_length < 2 || options->max_length > MAX_LENGTH)
        return skf__fail(SKF_EINVAL, who, "max_length is %lld, but must be 2 to %d", (long long)options->max_length,
                         MAX_LENGTH);
    if ((unsigned)options->too_long > SKF_LONG_SKIP || (unsigned)options->format > SKF_TEXT_JSON)
        return skf__fail(SKF_EINVAL, who, "too_long is %d and format is %d, and one of them is not of its enum",
                         (int)options->too_long, (int)options->format);
    if (options->classify)
        return !(options->pack || options->prompt_key || options->completion_key) ||
               skf__fail(SKF_EINVAL, who,
                         "classify takes one text for each sample, so no pack, prompt_key or completion_key");
    return !(options->label_key || options->class_count) ||
           skf__fail(SKF_EINVAL, who, "label_key and classes need classify");
}

skf_dataset *skf_dataset_text_with(const char *path, const skf_tokenizer *tokenizer,
                                   const skf_dataset_text_options *options)
{
    SKF__BLAME(who);
    building b = {.tokenizer = tokenizer, .path = path, .labels = {&b.options, path, who, .numbers = NULL}};
    skf_dataset *dataset = skf__given(path, who, "path") && skf__given(tokenizer, who, "the tokenizer") &&
                                   SKF__COPY_OPTIONS(&b.options, options, who) && complete_options(&b.options)
                               ? skf__dataset_new(sizeof(text_source), release)
                               : NULL;
    if (!dataset)
        return NULL;
    const bool predicts_tokens = !b.options.classify;
    skf__source *source = dataset->source;
    source->fields[0] = (skf_field){SKF_DIMS(0), SKF_I64};
    source->fields[1] = (skf_field){{.rank = predicts_tokens}, SKF_I64};
    source->is_sequence[0] = true;
    source->is_sequence[1] = predicts_tokens;
    source->padding = skf__tokenizer_padding(tokenizer);
    source->read = read_sample;
    b.source = (text_source *)source;
    b.room = (size_t)b.options.max_length + predicts_tokens;
    b.eos = b.options.no_eos ? -1 : (int32_t)skf_tokenizer_special(tokenizer, SKF_TOKEN_EOS);
    const bool ok =
        skf__labels_start(&b.labels) &&
        skf__read_records(path, &b.options, predicts_tokens ? take_for_prediction : take_for_classifying, &b, who) &&
        finish(&b);
    skf__free(b.prompt.items);
    skf__labels_free(&b.labels);
    return skf__dataset_finish(dataset, ok);
}
