/* The decoders of a tokenizer.json, as steps that each pass tokens on to the next. */
#include "data/text/tokenizer/decoder.h"

#define REPLACEMENT_CHARACTER SKF__SPAN("\xef\xbf\xbd")

typedef skf__decoder_step step;
typedef struct skf__decoder_state state;

static bool read_kind(const skf__settings *settings, step *s)
{
    if (skf__has_type(settings, "ByteLevel")) {
        s->kind = SKF__UNSPELL_BYTES;
        return skf__only_keys(settings, SKF__BYTE_LEVEL_KEYS);
    }
    if (skf__has_type(settings, "ByteFallback")) {
        s->kind = SKF__GATHER_BYTES;
        return skf__only_keys(settings, "");
    }
    if (skf__has_type(settings, "WordPiece")) {
        *s = (step){SKF__JOIN_PIECES, .content = SKF__SPAN("##"), .cleans_up = true};
        return skf__only_keys(settings, "prefix cleanup") && skf__read_span(settings, "prefix", &s->content) &&
               skf__read_flag(settings, "cleanup", &s->cleans_up);
    }
    if (skf__has_type(settings, "Metaspace")) {
        skf__metaspace spaces;
        const bool ok = skf__read_metaspace(settings, &spaces);
        *s = (step){SKF__UNMARK_SPACES, .pattern.literal = spaces.replacement,
                    .was_prepended = spaces.prepend != SKF__PREPEND_NEVER};
        return ok;
    }
    if (skf__has_type(settings, "Replace")) {
        s->kind = SKF__REPLACE;
        return skf__only_keys(settings, "pattern content") && skf__read_span(settings, "content", &s->content) &&
               skf__read_pattern(settings, &s->pattern);
    }
    if (skf__has_type(settings, "Strip")) {
        size_t stop = 0;
        s->kind = SKF__STRIP;
        return skf__only_keys(settings, "content start stop") &&
               skf__read_character(settings, "content", &s->content) &&
               skf__read_count(settings, "start", &s->strip_count) && skf__read_count(settings, "stop", &stop) &&
               (stop == 0 ||
                skf__refuse(settings, SKF_EUNSUPPORTED, "has a \"stop\" other than 0, which is not implemented"));
    }
    return skf__refuse_type(settings, "ByteFallback, ByteLevel, Fuse, Metaspace, Replace, Strip and WordPiece");
}

static bool read_step(const skf__settings *settings, void *all)
{
    skf__decoder *decoder = all;
    if (skf__has_type(settings, "Fuse")) {
        decoder->fuses = true;
        return skf__only_keys(settings, "");
    }
    if (!skf__has_room_for_step(settings, decoder->count))
        return false;
    step *s = &decoder->steps[decoder->count++];
    if (!read_kind(settings, s))
        return false;
    s->is_fused = decoder->fuses;
    decoder->fuses |= s->kind == SKF__UNSPELL_BYTES;
    return !s->is_fused || s->kind == SKF__STRIP ||
           skf__refuse(settings, SKF_EUNSUPPORTED, "comes after Fuse or ByteLevel, which is not implemented");
}

bool skf__read_decoder(const skf__settings *settings, skf__decoder *decoder)
{
    if (!settings->json || json_is_null(settings->json))
        decoder->steps[decoder->count++].kind = SKF__JOIN_WITH_SPACES;
    return skf__read_steps(settings, "decoders", read_step, decoder);
}

void skf__free_decoder(skf__decoder *decoder)
{
    for (size_t i = 0; i < decoder->count; i++)
        skf__free_pattern(&decoder->steps[i].pattern);
}

static bool pass_to(skf__decoding *decoding, size_t index, skf__span token);

/* A token with a character that spells no byte, as an added one may have, stands for itself. */
static bool hold_spelled_bytes(skf__chars *held, skf__span token)
{
    const size_t before = held->size;
    for (size_t at = 0; at < token.size;) {
        const int byte = skf__code_to_byte(skf__next_code(token, &at));
        if (byte < 0) {
            held->size = before;
            return skf__put(held, token);
        }
        if (!skf__put(held, (skf__span){&(char){(char)byte}, 1}))
            return false;
    }
    return true;
}

/* Each broken start of a character gives one U+FFFD. One that more bytes could complete stays held. */
static bool release_characters(skf__decoding *decoding, size_t index, bool is_end)
{
    skf__chars *held = &decoding->states[index].held;
    skf__span rest = skf__span_of(held);
    while (rest.size > 0) {
        bool whole;
        const size_t valid = skf__valid_length(rest), broken = valid ? 0 : skf__character_start(rest, &whole);
        if (broken == rest.size && !is_end)
            break;
        if (!pass_to(decoding, index + 1, valid ? skf__slice(rest, 0, valid) : REPLACEMENT_CHARACTER))
            return false;
        rest = skf__slice(rest, valid ? valid : broken ? broken : 1, rest.size);
    }
    if (rest.size > 0)
        memmove(held->text, rest.text, rest.size);
    held->size = rest.size;
    return true;
}

static int hex_digit(char c)
{
    return c >= '0' && c <= '9' ? c - '0' : (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10 : -1;
}

/* The byte of a token such as <0x0A>, or -1. */
static int byte_of(skf__span token)
{
    if (token.size != 6 || !skf__starts_with(token, SKF__SPAN("<0x")) || token.text[5] != '>')
        return -1;
    const int high = hex_digit(token.text[3]), low = hex_digit(token.text[4]);
    return high < 0 || low < 0 ? -1 : 16 * high + low;
}

/* One fault in a run of byte tokens turns every one of them into U+FFFD, so the whole run is held. */
static bool release_run(skf__decoding *decoding, size_t index)
{
    const skf__span run = skf__span_of(&decoding->states[index].held);
    decoding->states[index].held.size = 0;
    if (skf__valid_length(run) == run.size) {
        decoding->limit += skf__growth_limit(run);
        return run.size == 0 || pass_to(decoding, index + 1, run);
    }
    for (size_t i = 0; i < run.size; i++)
        if (!pass_to(decoding, index + 1, REPLACEMENT_CHARACTER))
            return false;
    return true;
}

/* No replacement is longer than what it replaces. */
static void clean_up(skf__chars *piece)
{
    static const char *const changes[][2] = {{" .", "."},   {" ?", "?"},     {" !", "!"},    {" ,", ","},
                                             {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},  {" do not", " don't"},
                                             {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
    for (size_t i = 0; i < SKF__COUNT(changes); i++) {
        const skf__span text = skf__span_of(piece), old = {changes[i][0], strlen(changes[i][0])};
        piece->size = 0;
        for (size_t at = 0; at < text.size;) {
            if (text.text[at] == ' ' && skf__starts_with(skf__slice(text, at, text.size), old)) {
                for (const char *next = changes[i][1]; *next; next++)
                    piece->text[piece->size++] = *next;
                at += old.size;
            } else {
                piece->text[piece->size++] = text.text[at++];
            }
        }
    }
}

static bool put_joined(skf__chars *out, const step *s, skf__span token, bool is_first)
{
    const bool goes_on = !is_first && s->kind == SKF__JOIN_PIECES && skf__starts_with(token, s->content);
    if (!(is_first || goes_on || skf__put(out, SKF__SPAN(" "))) ||
        !skf__put(out, skf__slice(token, goes_on ? s->content.size : 0, token.size)))
        return false;
    if (s->cleans_up)
        clean_up(out);
    return true;
}

static skf__span strip(const step *s, state *own, skf__span token)
{
    own->stripped = s->is_fused ? own->stripped : 0;
    for (; own->stripped < s->strip_count && skf__starts_with(token, s->content); own->stripped++)
        token = skf__slice(token, s->content.size, token.size);
    own->stripped = token.size > 0 ? s->strip_count : own->stripped;
    return token;
}

static bool pass_to(skf__decoding *decoding, size_t index, skf__span token)
{
    if (index == decoding->decoder->count)
        return skf__put(&decoding->out, token);
    const step *s = &decoding->decoder->steps[index];
    state *own = &decoding->states[index];
    const bool is_first = !own->has_started;
    own->has_started = true;
    own->scratch.size = 0;
    bool ok;
    switch (s->kind) {
    case SKF__UNSPELL_BYTES:
        return hold_spelled_bytes(&own->held, token) && release_characters(decoding, index, false);
    case SKF__GATHER_BYTES:
        return byte_of(token) >= 0 ? skf__put(&own->held, (skf__span){&(char){(char)byte_of(token)}, 1})
                                   : release_run(decoding, index) && pass_to(decoding, index + 1, token);
    case SKF__STRIP:
        return pass_to(decoding, index + 1, strip(s, own, token));
    case SKF__UNMARK_SPACES:
        ok = skf__put_replaced(&own->scratch, token, &s->pattern, (skf__span){" ", !(is_first && s->was_prepended)},
                               SIZE_MAX, decoding->who);
        break;
    case SKF__REPLACE:
        ok = skf__put_replaced(&own->scratch, token, &s->pattern, s->content, decoding->limit, decoding->who);
        break;
    default:
        ok = put_joined(&own->scratch, s, token, is_first);
    }
    return ok && pass_to(decoding, index + 1, skf__span_of(&own->scratch));
}

bool skf__decode_token(skf__decoding *decoding, skf__span token, const char *who)
{
    decoding->who = who;
    decoding->limit = skf__growth_limit(token);
    return pass_to(decoding, 0, token);
}

bool skf__end_decoding(skf__decoding *decoding, const char *who)
{
    decoding->who = who;
    bool ok = true;
    for (size_t i = 0; i < decoding->decoder->count; i++) {
        const bool is_spelled = decoding->decoder->steps[i].kind == SKF__UNSPELL_BYTES;
        ok = ok && (is_spelled ? release_characters(decoding, i, true) : release_run(decoding, i));
        state *own = &decoding->states[i];
        own->held.size = own->stripped = 0;
        own->has_started = false;
    }
    return ok;
}

void skf__free_decoding(skf__decoding *decoding)
{
    for (size_t i = 0; i < SKF__MOST_STEPS; i++) {
        skf__free(decoding->states[i].held.text);
        skf__free(decoding->states[i].scratch.text);
    }
    skf__free(decoding->out.text);
}
