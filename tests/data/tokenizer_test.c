/* Tokenizers small enough to work out by hand. tests/conformance/check_tokenizers.py has real ones. */
#include "data/text/tokenizer.h"

#include "core/memory.h"
#include "tests/sample_files.h"
#include "tests/sample_tokenizers.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void release(skf_tokenizer **tokenizer)
{
    skf_tokenizer_free(*tokenizer);
}
#define OWNED __attribute__((cleanup(release))) skf_tokenizer *
#define IDS(...) \
    skf_from(((const int64_t[]){__VA_ARGS__}), SKF_DIMS(sizeof((int64_t[]){__VA_ARGS__}) / 8), .dtype = SKF_I64)
#define BROKEN "\xef\xbf\xbd"

static skf_tokenizer *load(sample_tokenizer_kind kind)
{
    skf_tokenizer *tokenizer = skf_tokenizer_load(sample_tokenizer(kind));
    ASSERT_OK();
    return tokenizer;
}

/* A sample with the first `old` replaced. */
static skf_tokenizer *load_changed(sample_tokenizer_kind kind, const char *old, const char *new)
{
    const char *text = sample_tokenizer_text(kind), *place = strstr(text, old);
    ck_assert_msg(place, "the sample has no %s", old);
    char changed[2048];
    const int size = snprintf(changed, sizeof changed, "%.*s%s%s", (int)(place - text), text, new, place + strlen(old));
    return skf_tokenizer_load(sample_bytes("changed.json", changed, (size_t)size));
}

static void write_text(const char *name, const char *text)
{
    sample_bytes(name, text, strlen(text));
}

TEST(merges_go_by_rank_and_then_from_the_left)
{
    OWNED t = load(BYTE_LEVEL);
    for (int again = 0; again < 2; again++) { /* what is remembered of a word changes nothing */
        ASSERT_VALUES(skf_tokenizer_encode(t, "abc"), 0, 8);
        ASSERT_VALUES(skf_tokenizer_encode(t, "aaa"), 10, 0);
        ASSERT_VALUES(skf_tokenizer_encode(t, "aab  ab"), 0, 9, 3, 11);
    }
    ASSERT_VALUES(skf_tokenizer_encode(t, "11"), 6, 6);
    ASSERT_SHAPE(skf_tokenizer_encode(t, ""), 0);
    ck_assert_int_eq(skf_dtype_of(skf_tokenizer_encode(t, "a")), SKF_I64);
}

TEST(ignore_merges_takes_a_whole_word)
{
    OWNED t = load_changed(BYTE_LEVEL, "\"ignore_merges\": false", "\"ignore_merges\": true");
    ASSERT_VALUES(skf_tokenizer_encode(t, "abc1abca"), 13, 6, 0, 8, 0);
}

TEST(text_is_normalized_and_then_spelled_in_bytes)
{
    OWNED t = load(BYTE_LEVEL);
    ASSERT_VALUES(skf_tokenizer_encode(t, "e\xcc\x81"), 4, 5);
    ASSERT_VALUES(skf_tokenizer_encode(t, "a\0b!", .bytes = 3), 0, 7, 1);
    size_t bytes;
    ck_assert_mem_eq(skf_tokenizer_decode(t, IDS(0, 7, 4, 5), .bytes = &bytes), "a\0é", 5);
    ck_assert_uint_eq(bytes, 4);
}

TEST(a_token_may_hold_a_zero_byte)
{
    OWNED t = load_changed(METASPACE, "\"b\": 2", "\"\\u0000\": 2");
    ASSERT_VALUES(skf_tokenizer_encode(t, "a\0", .bytes = 2), 3, 2);
}

TEST(added_tokens_follow_their_flags)
{
    OWNED t = load(BYTE_LEVEL);
    ASSERT_VALUES(skf_tokenizer_encode(t, "a<|endoftext|>b"), 0, 14, 1);
    ASSERT_VALUES(skf_tokenizer_encode(t, "a  <l> b"), 0, 15, 3, 1);
    ASSERT_VALUES(skf_tokenizer_encode(t, "a <r>  b"), 0, 3, 16, 1);
    ASSERT_VALUES(skf_tokenizer_encode(t, "cc acc"), 17, 3, 0, 2, 2);
    ck_assert_str_eq(skf_tokenizer_decode(t, IDS(0, 14, 15, 99)), "a<l>");
    ck_assert_str_eq(skf_tokenizer_decode(t, IDS(0, 14), .keep_special = true), "a<|endoftext|>");
    OWNED bert = load(WORDPIECE);
    ASSERT_VALUES(skf_tokenizer_encode(bert, "aZED[SEP][sep]", .no_special = true), 4, 11, 2, 0, 0, 0);
}

TEST(a_missing_character_falls_back_to_bytes_or_to_one_unknown_token)
{
    OWNED t = load(BYTE_FALLBACK);
    ASSERT_VALUES(skf_tokenizer_encode(t, "ab é"), 1, 9, 5, 3, 4);
    ASSERT_VALUES(skf_tokenizer_encode(t, "axyb", .no_special = true), 8, 0, 7);
    ck_assert_str_eq(skf_tokenizer_decode(t, IDS(1, 9, 5, 3, 4, 2)), "ab é");
    ck_assert_str_eq(skf_tokenizer_decode(t, IDS(3, 4, 3, 6)), BROKEN BROKEN BROKEN "a");
}

TEST(metaspace_marks_only_the_start_of_the_whole_text)
{
    OWNED t = load(METASPACE);
    ASSERT_VALUES(skf_tokenizer_encode(t, "a aba<s>a"), 3, 3, 2, 1, 4, 1);
    ck_assert_str_eq(skf_tokenizer_decode(t, IDS(3, 3, 2)), "a ab");
}

TEST(wordpiece_takes_the_longest_pieces_or_gives_up_the_word)
{
    OWNED t = load(WORDPIECE);
    ASSERT_VALUES(skf_tokenizer_encode(t, "ABbÉ!\ta中e"), 1, 5, 6, 7, 9, 4, 10, 8, 2);
    ASSERT_VALUES(skf_tokenizer_encode(t, "abx abbbbb abbbbbb", .no_special = true), 0, 5, 6, 6, 6, 6, 0);
    ck_assert_str_eq(skf_tokenizer_decode(t, IDS(1, 5, 6, 9, 4, 2)), "abb! a");
}

TEST(max_length_keeps_the_special_tokens)
{
    OWNED t = load(WORDPIECE);
    ASSERT_VALUES(skf_tokenizer_encode(t, "a e a", .max_length = 4), 1, 4, 8, 2);
    ASSERT_VALUES(skf_tokenizer_encode(t, "a e a", .max_length = 1, .no_special = true), 4);
    skf_tokenizer_encode(t, "a", .max_length = 1);
    ASSERT_ERROR(SKF_EINVAL, "puts 2 tokens around");
}

TEST(a_batch_is_padded_on_either_side)
{
    OWNED t = load(WORDPIECE);
    const char *texts[] = {"a e", ""};
    skf_tensor mask;
    const skf_tensor ids = skf_tokenizer_encode_batch(t, texts, 2, .mask = &mask);
    ASSERT_SHAPE(ids, 2, 4);
    ASSERT_VALUES(ids, 1, 4, 8, 2, 1, 2, 3, 3);
    ASSERT_VALUES(mask, 1, 1, 1, 1, 1, 1, 0, 0);
    OWNED gpt = load(BYTE_LEVEL); /* which pads with its end */
    ASSERT_VALUES(skf_tokenizer_encode_batch(gpt, ((const char *[]){"b", "ba"}), 2, .mask = &mask, .pad_left = true),
                  14, 1, 1, 0);
    ASSERT_VALUES(mask, 0, 1, 1, 1);
    ASSERT_SHAPE(skf_tokenizer_encode_batch(t, NULL, 0), 0, 0);
}

TEST(a_stream_never_splits_a_character)
{
    skf_tokenizer *t = load(BYTE_LEVEL);
    skf_text_stream *stream = skf_text_stream_new(t);
    skf_tokenizer_free(t);
    ck_assert_str_eq(skf_text_stream_next(stream, 4), "");
    ck_assert_str_eq(skf_text_stream_next(stream, 5), "é");
    ck_assert_str_eq(skf_text_stream_next(stream, 4), "");
    ck_assert_str_eq(skf_text_stream_next(stream, 0), BROKEN "a");
    ck_assert_str_eq(skf_text_stream_next(stream, 4), "");
    ck_assert_str_eq(skf_text_stream_end(stream), BROKEN);
    ck_assert_ptr_null(skf_text_stream_next(stream, -100));
    ASSERT_ERROR(SKF_EINVAL, "the id -100 is negative");
    skf_text_stream_free(stream);
}

TEST(a_stream_starts_afresh_after_its_end)
{
    OWNED t = load(BYTE_FALLBACK);
    skf_text_stream *stream = skf_text_stream_new(t);
    for (int text = 0; text < 2; text++) {
        ck_assert_str_eq(skf_text_stream_next(stream, 8), "a");
        ck_assert_str_eq(skf_text_stream_next(stream, 9), " ab");
        ck_assert_str_eq(skf_text_stream_end(stream), "");
    }
    skf_text_stream_free(stream);
}

TEST(invalid_utf8_is_refused_with_its_place)
{
    OWNED t = load(BYTE_LEVEL);
    const char *texts[] = {"aé\xff",         "aé\xc3", "aé\xc0\x80", "aé\xed\xa0\x80", "aé\xf4\x90\x80\x80",
                           "aé\xe0\x9f\xbf", "aé\x80"};
    for (size_t i = 0; i < SKF__COUNT(texts); i++) {
        skf_tokenizer_encode(t, texts[i]);
        ASSERT_ERROR(SKF_EINVAL, "the text is not UTF-8 at byte 3");
    }
    skf_tokenizer_encode_batch(t, ((const char *[]){"a", texts[0]}), 2);
    ASSERT_ERROR(SKF_EINVAL, "text 1 is not UTF-8 at byte 3 (0xff)");
}

TEST(decoding_takes_a_vector_of_integers)
{
    OWNED t = load(BYTE_LEVEL);
    ck_assert_str_eq(skf_tokenizer_decode(t, skf_select(skf_reshape(IDS(0, 1, 2, 3), SKF_DIMS(2, 2)), 1, 0)), "ac");
    skf_tokenizer_decode(t, skf_zeros(SKF_DIMS(2)));
    ASSERT_ERROR(SKF_EDTYPE, "must be integers");
    skf_tokenizer_decode(t, skf_zeros(SKF_DIMS(2, 2), .dtype = SKF_I64));
    ASSERT_ERROR(SKF_ESHAPE, "one row");
}

TEST(roles_come_from_the_other_files_and_survive_saving)
{
    OWNED bare = load(BYTE_FALLBACK);
    ck_assert_int_eq(skf_tokenizer_special(bare, SKF_TOKEN_BOS), 1);
    ck_assert_int_eq(skf_tokenizer_special(bare, SKF_TOKEN_PAD), -1);
    write_text("byte_fallback/tokenizer_config.json",
               JSON_TEXT({"bos_token" : null, "eos_token" : "a", "pad_token" : "b"}));
    write_text("byte_fallback/special_tokens_map.json", JSON_TEXT({"pad_token" : {"content" : "</s>"}}));
    OWNED first = skf_tokenizer_load(temp_path("byte_fallback"));
    skf_tokenizer_save(first, temp_path("new/folder"));
    OWNED t = skf_tokenizer_load(temp_path("new/folder/tokenizer.json"));
    ck_assert_int_eq(skf_tokenizer_special(t, SKF_TOKEN_BOS), -1);
    ck_assert_int_eq(skf_tokenizer_special(t, SKF_TOKEN_EOS), 6);
    ck_assert_int_eq(skf_tokenizer_special(t, SKF_TOKEN_PAD), 2);
    ck_assert_int_eq(skf_tokenizer_special(t, SKF_TOKEN_UNK), 0);
    ck_assert_int_eq(skf_tokenizer_size(t), 10);
    ck_assert_int_eq(skf_tokenizer_id(t, "▁ab"), 9);
    ck_assert_int_eq(skf_tokenizer_id(t, "ab"), -1);
}

static const struct {
    sample_tokenizer_kind kind;
    skf_status status;
    const char *old, *new, *message;
} refusals[] = {
    {BYTE_LEVEL, SKF_EUNSUPPORTED, "BPE", "Unigram", "its model Unigram is not implemented"},
    {BYTE_LEVEL, SKF_EUNSUPPORTED, "NFC", "Precompiled", "its normalizer Precompiled is not"},
    {BYTE_LEVEL, SKF_EUNSUPPORTED, "Digits", "UnicodeScripts", "its pre-tokenizer UnicodeScripts is not"},
    {BYTE_LEVEL, SKF_EUNSUPPORTED, "individual_digits", "roman", "Digits has \"roman\""},
    {BYTE_LEVEL, SKF_EUNSUPPORTED, "\"ignore_merges\": false", "\"dropout\": 0.1", "\"dropout\""},
    {BYTE_LEVEL, SKF_EUNSUPPORTED, "\"ignore_merges\": false", "\"end_of_word_suffix\": \"</w>\"",
     "end_of_word_suffix"},
    {BYTE_LEVEL, SKF_EFORMAT, "false", "0", "needs true or false as \"add_prefix_space\""},
    {BYTE_LEVEL, SKF_EFORMAT, "\"b c\"", "\"c b\"", "needs \"cb\" for merge 0"},
    {BYTE_LEVEL, SKF_EFORMAT, "\"a b\"", "\"ab\"", "two tokens as merge 1"},
    {BYTE_LEVEL, SKF_EFORMAT, "\"b\": 1", "\"b\": 0", "the id 0 to two tokens"},
    {BYTE_LEVEL, SKF_EFORMAT, "\"b\": 1", "\"a\": 1", "\"a\" twice"},
    {BYTE_LEVEL, SKF_EFORMAT, "\"b\": 1", "\"b\": -1", "the id of \"b\""},
    {BYTE_LEVEL, SKF_ELIMIT, "\"b\": 1", "\"b\": 9000000", "14 tokens for ids up to 9000000"},
    {BYTE_LEVEL, SKF_EFORMAT, "<r>", "<l>", "\"<l>\" comes twice"},
    {BYTE_LEVEL, SKF_EFORMAT, "\"model\"", "\"other\"", "has no \"model\""},
    {BYTE_LEVEL, SKF_EFORMAT, "]}}", "]}", "invalid JSON"},
    {BYTE_FALLBACK, SKF_EUNSUPPORTED, "ByteFallback", "CTC", "its decoder CTC is not"},
    {BYTE_FALLBACK, SKF_EUNSUPPORTED, "\"stop\": 0", "\"stop\": 1", "\"stop\""},
    {BYTE_FALLBACK, SKF_EFORMAT, "[1]", "[10]", "an id below 10"},
    {METASPACE, SKF_EFORMAT, "b+", "(b", "cannot compile the regular expression \"(b\""},
    {METASPACE, SKF_EUNSUPPORTED, "first", "last", "\"prepend_scheme\": \"last\""},
    {METASPACE, SKF_EUNSUPPORTED, "{", "{\"normalizer\": {\"type\": \"NFC\"},", "\"first\" after a normalizer"},
};

TEST_LOOP(what_is_wrong_or_not_implemented_is_refused_by_name, SKF__COUNT(refusals))
{
    ck_assert_ptr_null(load_changed(refusals[index].kind, refusals[index].old, refusals[index].new));
    ASSERT_ERROR(refusals[index].status, refusals[index].message);
}

TEST(endless_backtracking_is_an_error)
{
    OWNED t = load_changed(METASPACE, "b+", "(a|aa|a?a)+\\\\1[bc]");
    skf_tokenizer_encode(t, "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa b");
    ASSERT_ERROR(SKF_ELIMIT, "backtracks");
}

static char *repeated(const char *unit, size_t count)
{
    char *text = calloc(count * strlen(unit) + 1, 1), *end = text;
    for (size_t i = 0; end && i < count; i++)
        end = stpcpy(end, unit);
    return text;
}

/* Quadratic work would take minutes. */
TEST_LOOP(a_long_word_takes_no_quadratic_time, 5)
{
    enum { COUNT = 300000 };
    static const struct {
        sample_tokenizer_kind kind;
        const char *unit;
        int64_t tokens;
    } cases[] = {{BYTE_LEVEL, "a", COUNT / 2},
                 {BYTE_LEVEL, " ", COUNT},
                 {BYTE_FALLBACK, " ", COUNT + 2},
                 {WORDPIECE, "b", 3},
                 {WORDPIECE, "\xcc\x81\xcc\xa3", 2}};
    OWNED t = load(cases[index].kind);
    char *text = repeated(cases[index].unit, COUNT);
    ASSERT_SHAPE(skf_tokenizer_encode(t, text), cases[index].tokens);
    free(text);
}

static void *encode_often(void *tokenizer)
{
    skf__token_ids ids = {0};
    bool right = true;
    for (size_t i = 0; right && i < 500; i++)
        right = skf__tokenize(tokenizer, "abc ab", 6, true, 0, &ids, "test") && ids.count == 3 * (i + 1) &&
                memcmp(ids.items + 3 * i, (int32_t[]){0, 8, 11}, 3 * sizeof(int32_t)) == 0;
    skf__free(ids.items);
    return right ? tokenizer : NULL;
}

TEST(threads_share_a_tokenizer)
{
    OWNED t = load(BYTE_LEVEL);
    pthread_t threads[4];
    for (size_t i = 0; i < SKF__COUNT(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, encode_often, t), 0);
    for (size_t i = 0; i < SKF__COUNT(threads); i++) {
        void *result;
        pthread_join(threads[i], &result);
        ck_assert_ptr_eq(result, t);
    }
}
