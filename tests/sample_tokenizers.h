/* A tiny tokenizer.json of each family, for the tests and as the fuzzer's seeds. */
#ifndef SKF_TESTS_SAMPLE_TOKENIZERS_H
#define SKF_TESTS_SAMPLE_TOKENIZERS_H

typedef enum { BYTE_LEVEL, BYTE_FALLBACK, METASPACE, WORDPIECE, SAMPLE_TOKENIZERS } sample_tokenizer_kind;

#define JSON_TEXT(...) #__VA_ARGS__

/* clang-format off */
static inline const char *sample_tokenizer_text(sample_tokenizer_kind which)
{
    switch (which) {
    case BYTE_LEVEL: /* "Ġ" spells a space, "Ā" a zero, and "Ã" and "©" the two bytes of "é" */
        return JSON_TEXT({
            "added_tokens": [{"content": "<|endoftext|>", "special": true}, {"content": "<l>", "lstrip": true},
                             {"content": "<r>", "rstrip": true}, {"content": "cc", "single_word": true}],
            "normalizer": {"type": "NFC"},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
                {"type": "Digits", "individual_digits": true}, {"type": "ByteLevel", "add_prefix_space": false}]},
            "decoder": {"type": "ByteLevel"},
            "model": {"type": "BPE", "ignore_merges": false,
                "vocab": {"a": 0, "b": 1, "c": 2, "Ġ": 3, "Ã": 4, "©": 5, "1": 6, "Ā": 7,
                          "bc": 8, "ab": 9, "aa": 10, "Ġab": 11, "11": 12, "abc": 13},
                "merges": ["b c", "a b", "a a", "Ġ ab", "1 1", "ab c"]}});
    case BYTE_FALLBACK:
        return JSON_TEXT({
            "added_tokens": [{"content": "<s>", "special": true}, {"content": "</s>", "special": true}],
            "normalizer": {"type": "Sequence", "normalizers": [
                {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
            "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [1]}},
                "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
            "decoder": {"type": "Sequence", "decoders": [
                {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
                {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
            "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true,
                "merges": [["▁", "a"], ["▁a", "b"]],
                "vocab": {"<unk>": 0, "<s>": 1, "</s>": 2, "<0xC3>": 3, "<0xA9>": 4, "▁": 5, "a": 6, "b": 7,
                          "▁a": 8, "▁ab": 9}}});
    case METASPACE:
        return JSON_TEXT({
            "added_tokens": [{"content": "<s>", "special": true}],
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
                {"type": "Split", "pattern": {"Regex": "b+"}, "behavior": "MergedWithPrevious", "invert": false},
                {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": true}]},
            "decoder": {"type": "Metaspace", "replacement": "▁"},
            "model": {"vocab": {"▁": 0, "a": 1, "b": 2, "▁a": 3}, "merges": ["▁ a"]}});
    default:
        return JSON_TEXT({
            "added_tokens": [{"content": "[CLS]", "special": true}, {"content": "[SEP]", "special": true},
                             {"content": "[PAD]", "special": true}, {"content": "Zed", "normalized": true}],
            "normalizer": {"type": "BertNormalizer"},
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
            "decoder": {"type": "WordPiece"},
            "model": {"type": "WordPiece", "unk_token": "[UNK]", "max_input_chars_per_word": 6,
                "vocab": {"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "[PAD]": 3, "a": 4, "ab": 5, "##b": 6, "##e": 7,
                          "e": 8, "!": 9, "中": 10}}});
    }
}
/* clang-format on */

/* Writes it as the tokenizer.json of a folder of the test's own, and returns the file's path. */
const char *sample_tokenizer(sample_tokenizer_kind which);

#endif
