/* The pre-tokenizers of a tokenizer.json, as steps that each pass their pieces on to the next. */
#include "data/text/tokenizer/pre_tokenizer.h"

#include "data/text/tokenizer/unicode.h"

typedef skf__pre_tokenizer_step step;

/* NULL after an error. */
static step *add(const skf__settings *settings, skf__pre_tokenizer *all, step next)
{
    if (!skf__has_room_for_step(settings, all->count))
        return NULL;
    all->is_rewritten |= next.kind != SKF__SPLIT;
    all->steps[all->count] = next;
    return &all->steps[all->count++];
}

static bool read_rule(const skf__settings *settings, step *s)
{
    static const char *const names[] = {"Isolated",       "Removed",    "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous", NULL};
    int rule = SKF__ISOLATED;
    const bool ok = skf__read_choice(settings, "behavior", names, &rule);
    s->rule = (skf__split_rule)rule;
    return ok;
}

static bool read_byte_level(const skf__settings *settings, skf__pre_tokenizer *all)
{
    const skf__span gpt2 =
        SKF__SPAN("'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+");
    bool adds_space = true, splits = true;
    for (size_t i = 0; i < all->count; i++)
        if (all->steps[i].kind == SKF__SPELL_BYTES)
            return skf__refuse(settings, SKF_EUNSUPPORTED, "comes twice, which is not implemented");
    if (!skf__only_keys(settings, SKF__BYTE_LEVEL_KEYS) || !skf__read_flag(settings, "add_prefix_space", &adds_space) ||
        !skf__read_flag(settings, "use_regex", &splits) ||
        (adds_space &&
         !add(settings, all, (step){SKF__MARK_SPACES, .spaces = {SKF__SPAN(" "), SKF__PREPEND_ALWAYS, false}})))
        return false;
    if (splits) {
        step *s = add(settings, all, (step){.kind = SKF__SPLIT});
        if (!s || !skf__compile_pattern(settings, gpt2, &s->pattern))
            return false;
    }
    return add(settings, all, (step){.kind = SKF__SPELL_BYTES});
}

static bool read_metaspace(const skf__settings *settings, skf__pre_tokenizer *all)
{
    skf__metaspace spaces;
    if (!skf__read_metaspace(settings, &spaces))
        return false;
    /* Which piece is the first would depend on where each rewritten character came from. */
    if (spaces.prepend == SKF__PREPEND_FIRST && all->is_rewritten)
        return skf__refuse(
            settings, SKF_EUNSUPPORTED,
            "has \"prepend_scheme\": \"first\" after a normalizer or another step that rewrites the text, "
            "which is not implemented");
    return add(settings, all, (step){SKF__MARK_SPACES, .spaces = spaces}) &&
           (!spaces.split || add(settings, all, (step){.pattern.literal = spaces.replacement, .rule = SKF__WITH_NEXT}));
}

static bool read_step(const skf__settings *settings, void *all)
{
    const step at_spaces = {.pattern.has = skf__is_space, .rule = SKF__REMOVED};
    const step at_punctuation = {.pattern.has = skf__is_punctuation};
    if (skf__has_type(settings, "ByteLevel"))
        return read_byte_level(settings, all);
    if (skf__has_type(settings, "Metaspace"))
        return read_metaspace(settings, all);
    if (skf__has_type(settings, "BertPreTokenizer"))
        return skf__only_keys(settings, "") && add(settings, all, at_spaces) && add(settings, all, at_punctuation);
    if (skf__has_type(settings, "WhitespaceSplit"))
        return skf__only_keys(settings, "") && add(settings, all, at_spaces);
    if (skf__has_type(settings, "Punctuation")) {
        step *s = add(settings, all, at_punctuation);
        return s && skf__only_keys(settings, "behavior") && read_rule(settings, s);
    }
    if (skf__has_type(settings, "Digits")) {
        bool apart = false;
        return skf__only_keys(settings, "individual_digits") && skf__read_flag(settings, "individual_digits", &apart) &&
               add(settings, all,
                   (step){.pattern.has = skf__is_number, .rule = apart ? SKF__ISOLATED : SKF__CONTIGUOUS});
    }
    if (skf__has_type(settings, "Split")) {
        step *s = add(settings, all, (step){.kind = SKF__SPLIT});
        return s && skf__only_keys(settings, "pattern behavior invert") && read_rule(settings, s) &&
               skf__read_flag(settings, "invert", &s->invert) && skf__read_pattern(settings, &s->pattern);
    }
    return skf__refuse_type(settings,
                            "BertPreTokenizer, ByteLevel, Digits, Metaspace, Punctuation, Split and WhitespaceSplit");
}

bool skf__read_pre_tokenizer(const skf__settings *settings, bool after_normalizer, skf__pre_tokenizer *pre_tokenizer)
{
    pre_tokenizer->is_rewritten = after_normalizer;
    return skf__read_steps(settings, "pretokenizers", read_step, pre_tokenizer);
}

void skf__free_pre_tokenizer(skf__pre_tokenizer *pre_tokenizer)
{
    for (size_t i = 0; i < pre_tokenizer->count; i++)
        skf__free_pattern(&pre_tokenizer->steps[i].pattern);
}

static bool run_from(skf__splitting *splitting, size_t index, skf__span text);

/* A piece is passed on once the next part turns out not to join it. */
typedef struct {
    skf__splitting *splitting;
    size_t index;
    skf__span piece;
    bool last_matched;
} cutting;

static bool take_part(skf__span part, bool matches, void *state)
{
    cutting *c = state;
    const step *s = &c->splitting->pre_tokenizer->steps[c->index];
    matches ^= s->invert;
    const bool joins = s->rule == SKF__CONTIGUOUS      ? matches == c->last_matched
                       : s->rule == SKF__WITH_PREVIOUS ? matches && !c->last_matched
                                                       : s->rule == SKF__WITH_NEXT && !matches && c->last_matched;
    c->last_matched = matches;
    if (joins) {
        c->piece.size += part.size;
        return true;
    }
    const skf__span finished = c->piece;
    c->piece = (skf__span){part.text, matches && s->rule == SKF__REMOVED ? 0 : part.size};
    return run_from(c->splitting, c->index + 1, finished);
}

static bool put_with_marked_spaces(skf__chars *out, skf__span text, const skf__metaspace *spaces,
                                   const skf__splitting *splitting)
{
    const bool wants_mark = spaces->prepend == SKF__PREPEND_ALWAYS ||
                            (spaces->prepend == SKF__PREPEND_FIRST && text.text == splitting->origin);
    const bool has_mark = text.text[0] == ' ' || skf__starts_with(text, spaces->replacement);
    return (!wants_mark || has_mark || skf__put(out, spaces->replacement)) &&
           skf__put_replaced(out, text, &(skf__pattern){.literal = SKF__SPAN(" ")}, spaces->replacement, SIZE_MAX,
                             splitting->who);
}

static bool put_spelled_bytes(skf__chars *out, skf__span text)
{
    for (size_t i = 0; i < text.size; i++)
        if (!skf__put_code(out, skf__byte_to_code((uint8_t)text.text[i])))
            return false;
    return true;
}

static bool run_from(skf__splitting *splitting, size_t index, skf__span text)
{
    if (text.size == 0)
        return true;
    if (index == splitting->pre_tokenizer->count)
        return splitting->take_word(text, splitting->user);
    const step *s = &splitting->pre_tokenizer->steps[index];
    if (s->kind == SKF__SPLIT) {
        cutting c = {splitting, index, {text.text, 0}, false};
        return skf__scan(&s->pattern, text, take_part, &c, splitting->who) && run_from(splitting, index + 1, c.piece);
    }
    skf__chars *out = &splitting->buffers[index];
    out->size = 0;
    return (s->kind == SKF__SPELL_BYTES ? put_spelled_bytes(out, text)
                                        : put_with_marked_spaces(out, text, &s->spaces, splitting)) &&
           run_from(splitting, index + 1, skf__span_of(out));
}

bool skf__split_words(skf__splitting *splitting, skf__span text)
{
    return run_from(splitting, 0, text);
}
