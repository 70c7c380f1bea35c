/* Fuzzes the reader of tokenizer.json, and uses whatever loads. */
#include "tests/fuzz/fuzz.h"
#include "tests/sample_tokenizers.h"

#include <stdio.h>

bool fuzz_seed(int index, const char *path)
{
    FILE *file = index < SAMPLE_TOKENIZERS ? fopen(path, "w") : NULL;
    if (file)
        fputs(sample_tokenizer_text((sample_tokenizer_kind)index), file);
    return file && fclose(file) == 0;
}

void fuzz_read(const char *path)
{
    skf_tokenizer *tokenizer = skf_tokenizer_load(path);
    if (!tokenizer)
        return;
    const char *texts[] = {" abc  ab's 11<s>cc <l> <r> Zed\n", "e\xcc\x81\xcc\xa3 中각😀▁!", ""};
    skf_tokenizer_decode(tokenizer, skf_flatten(skf_tokenizer_encode_batch(tokenizer, texts, 3), 0, 1));
    skf_tokenizer_decode(tokenizer, skf_arange(0, 24, 1, .dtype = SKF_I64), .keep_special = true);
    skf_tokenizer_free(tokenizer);
}
