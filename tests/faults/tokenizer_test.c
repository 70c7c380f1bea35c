/* A tokenizer's whole life, with each allocation and each use of the disk failing in turn. */
#include "tests/faults/sweep.h"
#include "tests/sample_files.h"
#include "tests/sample_tokenizers.h"

#include <stdio.h>
#include <string.h>

static const char *path, *folder;
static char found[256], expected[sizeof found];

static void note(const char *text)
{
    snprintf(found + strlen(found), sizeof found - strlen(found), "%s|", text ? text : "");
}

static void attempt(int kind)
{
    (void)kind;
    SKF_SCOPED;
    const char *texts[] = {"ab abbe\xcc\x81 <s>Zed 中!", "b"};
    skf_tensor mask;
    found[0] = '\0';
    skf_tokenizer *tokenizer = skf_tokenizer_load(path);
    note(skf_tokenizer_decode(tokenizer, skf_tokenizer_encode(tokenizer, texts[0]), .keep_special = true));
    const skf_tensor batch = skf_tokenizer_encode_batch(tokenizer, texts, 2, .mask = &mask);
    note(skf_tokenizer_decode(tokenizer, skf_select(batch, 0, 1), .keep_special = true));
    skf_text_stream *stream = skf_text_stream_new(tokenizer);
    for (int64_t id = 0; id < 5; id++)
        note(skf_text_stream_next(stream, id));
    note(skf_text_stream_end(stream));
    skf_text_stream_free(stream);
    skf_tokenizer_save(tokenizer, folder);
    skf_tokenizer_free(tokenizer);
}

static void check(int kind, bool failed)
{
    ck_assert_msg(failed || strcmp(found, expected) == 0, "tokenizer %d gave %s, not %s", kind, found, expected);
}

static void set_up(sample_tokenizer_kind kind)
{
    static const char config[] = JSON_TEXT({"pad_token" : "a"});
    path = sample_tokenizer(kind);
    sample_bytes("wordpiece/tokenizer_config.json", config, sizeof config - 1);
    folder = temp_path("saved");
    attempt(kind);
    ASSERT_OK();
    memcpy(expected, found, sizeof found);
}

TEST_LOOP(a_tokenizer_without_memory_gives_an_error_or_the_right_text, SAMPLE_TOKENIZERS)
{
    set_up((sample_tokenizer_kind)index);
    ck_assert_int_gt(sweep_allocations(&(scenario){NULL, attempt, check}, index), 20);
}

TEST(a_tokenizer_on_a_failing_disk_gives_an_error_or_the_right_text)
{
    set_up(WORDPIECE);
    ck_assert_int_gt(sweep_disk(&(scenario){NULL, attempt, check}, WORDPIECE, DISK_FLAKY), 2);
}
