/* The stages that turn tokens back into text, a token at a time. */
#ifndef SKF_DATA_TEXT_TOKENIZER_DECODER_H
#define SKF_DATA_TEXT_TOKENIZER_DECODER_H

#include "data/text/tokenizer/pattern.h"

typedef struct {
    enum {
        SKF__JOIN_WITH_SPACES,
        SKF__JOIN_PIECES,
        SKF__UNSPELL_BYTES,
        SKF__GATHER_BYTES,
        SKF__UNMARK_SPACES,
        SKF__REPLACE,
        SKF__STRIP
    } kind;
    skf__pattern pattern;
    skf__span content; /* the replacement, the prefix of pieces, or the character to strip */
    size_t strip_count;
    bool cleans_up, was_prepended;
    bool is_fused; /* its input is one long token, which comes in parts */
} skf__decoder_step;

typedef struct {
    skf__decoder_step steps[SKF__MOST_STEPS];
    size_t count;
    bool fuses;
} skf__decoder;

/* The decoding of one text. It starts zeroed but for `decoder`. */
typedef struct {
    const skf__decoder *decoder;
    skf__chars out;
    size_t limit; /* of what one token may grow to */
    const char *who;
    struct skf__decoder_state {
        skf__chars held, scratch;
        size_t stripped;
        bool has_started;
    } states[SKF__MOST_STEPS];
} skf__decoding;

bool skf__read_decoder(const skf__settings *settings, skf__decoder *decoder);
void skf__free_decoder(skf__decoder *decoder);

/* Appends to `out` the text that no later token can change. */
bool skf__decode_token(skf__decoding *decoding, skf__span token, const char *who);
/* Appends the rest, and is then ready for another text. */
bool skf__end_decoding(skf__decoding *decoding, const char *who);
void skf__free_decoding(skf__decoding *decoding);

#endif
