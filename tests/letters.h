/* A tokenizer whose ids can be worked out by hand: each byte is its own value, but "ab" is one token. */
#ifndef SKF_TESTS_LETTERS_H
#define SKF_TESTS_LETTERS_H

#include "tests/test.h"

enum { LETTERS_AB = 256, LETTERS_EOS, LETTERS_PAD, LETTERS_CLS, LETTERS_SEP };

/* With `framed`, it puts LETTERS_CLS before a text and LETTERS_SEP after it. Its files are in the test's folder. */
skf_tokenizer *letters(bool framed);

#endif
