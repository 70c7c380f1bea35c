/* Fuzzes each family of tokenizer with a file's bytes, as a text and as ids. */
#include "data/text/tokenizer/bytes.h"
#include "tests/fuzz/fuzz.h"
#include "tests/sample_tokenizers.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

bool fuzz_seed(int index, const char *path)
{
    static const char *const texts[] = {" abc  ab's 11<s>cc <l> <r> Zed[SEP]\n<|endoftext|>",
                                        "e\xcc\x81\xcc\xa3 中각😀▁!İ"};
    FILE *file = index < (int)SKF__COUNT(texts) ? fopen(path, "w") : NULL;
    if (file)
        fputs(texts[index], file);
    return file && fclose(file) == 0;
}

static const skf_tokenizer *tokenizer_of(sample_tokenizer_kind kind)
{
    static skf_tokenizer *tokenizers[SAMPLE_TOKENIZERS];
    if (!tokenizers[kind]) {
        const int descriptor = memfd_create("tokenizer", 0);
        char path[64];
        dprintf(descriptor, "%s", sample_tokenizer_text(kind));
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
        tokenizers[kind] = skf_tokenizer_load(path);
        close(descriptor);
    }
    return tokenizers[kind];
}

static void require_utf8(const skf_tokenizer *tokenizer, skf_tensor ids)
{
    size_t bytes;
    const char *text = skf_tokenizer_decode(tokenizer, ids, .bytes = &bytes);
    if (!text || skf__valid_length((skf__span){text, bytes}) != bytes)
        abort();
}

void fuzz_read(const char *path)
{
    static char text[8192];
    static int64_t ids[sizeof text];
    FILE *file = fopen(path, "r");
    if (!file)
        abort();
    const size_t size = fread(text, 1, sizeof text - 1, file), valid = skf__valid_length((skf__span){text, size});
    fclose(file);
    text[size] = '\0';
    for (size_t i = 0; i < size; i++)
        ids[i] = text[i] & 15;
    for (int kind = 0; kind < SAMPLE_TOKENIZERS; kind++) {
        const skf_tokenizer *tokenizer = tokenizer_of((sample_tokenizer_kind)kind);
        require_utf8(tokenizer, skf_from(ids, SKF_DIMS((int64_t)size), .dtype = SKF_I64));
        require_utf8(tokenizer, skf_tokenizer_encode(tokenizer, valid ? text : "", .bytes = valid));
    }
    if (valid < size)
        skf_tokenizer_encode(tokenizer_of(BYTE_LEVEL), text, .bytes = size);
}
