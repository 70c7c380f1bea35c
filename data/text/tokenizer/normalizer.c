/* The normalizers of a tokenizer.json, each as one or more steps. */
#include "data/text/tokenizer/normalizer.h"

#include "data/text/tokenizer/unicode.h"

typedef skf__normalizer_step step;

static bool put_clean(skf__chars *out, int32_t code)
{
    return skf__is_control(code) || skf__put_code(out, skf__is_space(code) ? ' ' : code);
}

static bool put_ideograph_apart(skf__chars *out, int32_t code)
{
    static const skf__code_range blocks[] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                             {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                             {0x2f800, 0x2fa1f}};
    for (size_t i = 0; i < SKF__COUNT(blocks) && code >= blocks[i].first; i++)
        if (code <= blocks[i].last)
            return skf__put_code(out, ' ') && skf__put_code(out, code) && skf__put_code(out, ' ');
    return skf__put_code(out, code);
}

static bool put_unless_mark(skf__chars *out, int32_t code)
{
    return skf__is_nonspacing_mark(code) || skf__put_code(out, code);
}

static bool put_form(const step *s, skf__chars *out, skf__span text, size_t limit, const char *who)
{
    (void)limit, (void)who;
    return skf__put_normal_form(out, text, s->compatible, s->compose);
}

static bool put_prepended(const step *s, skf__chars *out, skf__span text, size_t limit, const char *who)
{
    (void)limit, (void)who;
    return skf__put(out, s->content) && skf__put(out, text);
}

static bool put_replaced(const step *s, skf__chars *out, skf__span text, size_t limit, const char *who)
{
    return skf__put_replaced(out, text, &s->pattern, s->content, limit, who);
}

static bool put_stripped(const step *s, skf__chars *out, skf__span text, size_t limit, const char *who)
{
    (void)limit, (void)who;
    size_t start = 0, end = text.size;
    for (size_t at = start; s->left && at < end && skf__is_space(skf__next_code(text, &at));)
        start = at;
    for (size_t at = end; s->right && at > start && skf__is_space(skf__previous_code(text, &at));)
        end = at;
    return skf__put(out, skf__slice(text, start, end));
}

/* NULL after an error. */
static step *add(const skf__settings *settings, skf__normalizer *normalizer, step next)
{
    if (!skf__has_room_for_step(settings, normalizer->count))
        return NULL;
    normalizer->steps[normalizer->count] = next;
    return &normalizer->steps[normalizer->count++];
}

static bool read_bert(const skf__settings *settings, skf__normalizer *normalizer)
{
    bool clean = true, chinese = true, lower = true;
    if (!skf__only_keys(settings, "clean_text handle_chinese_chars strip_accents lowercase") ||
        !skf__read_flag(settings, "clean_text", &clean) ||
        !skf__read_flag(settings, "handle_chinese_chars", &chinese) || !skf__read_flag(settings, "lowercase", &lower))
        return false;
    bool strip = lower;
    return skf__read_flag(settings, "strip_accents", &strip) &&
           (!clean || add(settings, normalizer, (step){.put_code = put_clean})) &&
           (!chinese || add(settings, normalizer, (step){.put_code = put_ideograph_apart})) &&
           (!strip || add(settings, normalizer, (step){.put_text = put_form})) &&
           (!strip || add(settings, normalizer, (step){.put_code = put_unless_mark})) &&
           (!lower || add(settings, normalizer, (step){.put_code = skf__put_lower_case}));
}

static bool read_step(const skf__settings *settings, void *normalizer)
{
    static const char *const forms[] = {"NFD", "NFC", "NFKD", "NFKC"};
    for (size_t i = 0; i < SKF__COUNT(forms); i++)
        if (skf__has_type(settings, forms[i]))
            return skf__only_keys(settings, "") &&
                   add(settings, normalizer, (step){.put_text = put_form, .compatible = i / 2, .compose = i % 2});
    if (skf__has_type(settings, "BertNormalizer"))
        return read_bert(settings, normalizer);
    if (skf__has_type(settings, "Lowercase"))
        return skf__only_keys(settings, "") && add(settings, normalizer, (step){.put_code = skf__put_lower_case});
    if (skf__has_type(settings, "Prepend")) {
        step *s = add(settings, normalizer, (step){.put_text = put_prepended});
        return s && skf__only_keys(settings, "prepend") && skf__read_span(settings, "prepend", &s->content);
    }
    if (skf__has_type(settings, "Replace")) {
        step *s = add(settings, normalizer, (step){.put_text = put_replaced});
        return s && skf__only_keys(settings, "pattern content") && skf__read_span(settings, "content", &s->content) &&
               skf__read_pattern(settings, &s->pattern);
    }
    if (skf__has_type(settings, "Strip")) {
        step *s = add(settings, normalizer, (step){.put_text = put_stripped});
        return s && skf__only_keys(settings, "strip_left strip_right") &&
               skf__read_flag(settings, "strip_left", &s->left) && skf__read_flag(settings, "strip_right", &s->right);
    }
    return skf__refuse_type(settings, "BertNormalizer, Lowercase, NFC, NFD, NFKC, NFKD, Prepend, Replace and Strip");
}

bool skf__read_normalizer(const skf__settings *settings, skf__normalizer *normalizer)
{
    return skf__read_steps(settings, "normalizers", read_step, normalizer);
}

void skf__free_normalizer(skf__normalizer *normalizer)
{
    for (size_t i = 0; i < normalizer->count; i++)
        skf__free_pattern(&normalizer->steps[i].pattern);
}

bool skf__normalize(const skf__normalizer *normalizer, skf__span *text, skf__chars buffers[2], const char *who)
{
    const size_t limit = skf__growth_limit(*text);
    for (size_t i = 0; i < normalizer->count && text->size > 0; i++) {
        const step *s = &normalizer->steps[i];
        skf__chars *out = &buffers[i % 2];
        out->size = 0;
        if (!SKF__RESERVE(out->text, out->capacity, text->size + 8) ||
            (s->put_text && !s->put_text(s, out, *text, limit, who)))
            return false;
        for (size_t at = 0; s->put_code && at < text->size;)
            if (!s->put_code(out, skf__next_code(*text, &at)))
                return false;
        *text = skf__span_of(out);
    }
    return true;
}
