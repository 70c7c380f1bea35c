/* Writes the files of a byte-level BPE with one merge. */
#include "tests/letters.h"

#include "tests/sample_files.h"

#include <stdio.h>

skf_tokenizer *letters(bool framed)
{
    static const char config[] = "{\"eos_token\": \"<eos>\", \"pad_token\": \"<pad>\"}";
    static const char *const added[] = {"<eos>", "<pad>", "<cls>", "<sep>"};
    sample_bytes("letters/tokenizer_config.json", config, sizeof config - 1);
    FILE *out = fopen(temp_path("letters/tokenizer.json"), "w");
    ck_assert(out);
    fputs("{\"added_tokens\": [", out);
    for (int i = 0; i < 4; i++)
        fprintf(out, "%s{\"id\": %d, \"content\": \"%s\", \"special\": true, \"normalized\": false}", i ? ", " : "",
                LETTERS_EOS + i, added[i]);
    fputs("], \"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false}, \"decoder\": {\"type\": "
          "\"ByteLevel\"}, ",
          out);
    if (framed)
        fprintf(
            out,
            "\"post_processor\": {\"type\": \"BertProcessing\", \"cls\": [\"<cls>\", %d], \"sep\": [\"<sep>\", %d]}, ",
            LETTERS_CLS, LETTERS_SEP);
    fputs("\"model\": {\"type\": \"BPE\", \"merges\": [\"a b\"], \"vocab\": {", out);
    /* GPT-2 spells the bytes that do not print as the characters from U+0100 on. */
    for (int byte = 0, next = 256; byte < 256; byte++)
        fprintf(out, "\"\\u%04x\": %d, ", (byte > ' ' && byte <= '~') || (byte > 0xa0 && byte != 0xad) ? byte : next++,
                byte);
    fprintf(out, "\"ab\": %d}}}", LETTERS_AB);
    ck_assert_int_eq(fclose(out), 0);
    skf_tokenizer *tokenizer = skf_tokenizer_load(temp_path("letters"));
    ASSERT_OK();
    return tokenizer;
}
