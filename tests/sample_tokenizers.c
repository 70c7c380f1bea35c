/* Writes the sample tokenizers for a test. */
#include "tests/sample_tokenizers.h"

#include "tests/sample_files.h"

#include <string.h>

const char *sample_tokenizer(sample_tokenizer_kind which)
{
    static const char *const names[] = {"byte_level/tokenizer.json", "byte_fallback/tokenizer.json",
                                        "metaspace/tokenizer.json", "wordpiece/tokenizer.json"};
    const char *text = sample_tokenizer_text(which);
    return sample_bytes(names[which], text, strlen(text));
}
