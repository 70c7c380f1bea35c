/* Datasets of text: what each kind of record becomes, and files as people save them. */
#include "tests/data/batches.h"
#include "tests/letters.h"

#include <stdio.h>

enum { I = SKF_IGNORE, AB = LETTERS_AB, E = LETTERS_EOS, P = LETTERS_PAD, C = LETTERS_CLS, S = LETTERS_SEP };

static bool is_framed;

static skf_dataset *read_bytes(const char *name, const void *data, size_t bytes,
                               const skf_dataset_text_options *options)
{
    skf_tokenizer *tokenizer = letters(is_framed);
    skf_dataset *dataset = skf_dataset_text_with(sample_bytes(name, data, bytes), tokenizer, options);
    skf_tokenizer_free(tokenizer);
    return dataset;
}
#define OPTIONS(...) (&(skf_dataset_text_options){.struct_size = sizeof(skf_dataset_text_options), __VA_ARGS__})
#define READ(...) READ_WITH(__VA_ARGS__, )
#define READ_WITH(name, literal, ...) read_bytes(name, literal, sizeof(literal) - 1, OPTIONS(__VA_ARGS__))

/* JSON with ' for each ". */
static skf_dataset *read_json(const char *text, const skf_dataset_text_options *options)
{
    char json[1024];
    const int bytes = snprintf(json, sizeof json, "%s", text);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    return read_bytes("data.jsonl", json, (size_t)bytes, options);
}
#define JSON(...) JSON_WITH(__VA_ARGS__, )
#define JSON_WITH(text, ...) read_json(text, OPTIONS(__VA_ARGS__))

static void catch_warnings(void)
{
    ck_assert(freopen(temp_path("warnings"), "w", stderr));
}

static void assert_warned(const char *text)
{
    size_t bytes;
    fflush(stderr);
    const char *warnings = (const char *)file_contents(temp_path("warnings"), &bytes);
    ck_assert_msg(strstr(warnings, text), "no \"%s\" in \"%s\"", text, warnings);
}

TEST(each_token_predicts_the_next_and_padding_predicts_nothing)
{
    const skf_batch batch = whole(JSON("{'text': 'xyz', 'id': 18446744073709551616}\n{'text': 'q<eos>'}\n"));
    ASSERT_SHAPE(batch.x, 2, 3);
    ASSERT_VALUES(batch.x, 'x', 'y', 'z', 'q', P, P);
    ASSERT_VALUES(batch.y, 'y', 'z', E, E, I, I);
    ASSERT_VALUES(batch.mask, 1, 1, 1, 1, 0, 0);
    ASSERT_VALUES(whole(JSON("{'text': 'xyz'}", .no_eos = true)).y, 'y', 'z');
}

TEST(only_a_completion_is_learned)
{
    const skf_batch batch = whole(JSON("{'prompt': 'xyz', 'completion': 'q'}\n{'prompt': 'xa', 'completion': 'bc'}\n"
                                       "{'prompt': 'xy', 'completion': '', 'text': 'unused'}"));
    ASSERT_VALUES(batch.x, 'x', 'y', 'z', 'q', 'x', AB, 'c', P, 'x', 'y', P, P);
    ASSERT_VALUES(batch.y, I, I, 'q', E, AB, 'c', E, I, I, E, I, I);
    is_framed = true;
    ASSERT_VALUES(whole(JSON("{'q': 'x', 'a': 'y'}", .prompt_key = "q", .completion_key = "a", .no_eos = true)).y, I,
                  'y', S);
}

TEST(a_document_becomes_windows_that_predict_each_token_once)
{
    const skf_batch batch = whole(READ("book.txt", "123\n567", .max_length = 3, .too_long = SKF_LONG_CUT));
    ASSERT_VALUES(batch.x, '1', '2', '3', '\n', '5', '6', '7', P, P);
    ASSERT_VALUES(batch.y, '2', '3', '\n', '5', '6', '7', E, I, I);
    ASSERT_VALUES(whole(READ("lines.txt", "12\n \n\n3", .format = SKF_TEXT_LINES)).y, '2', E, E, I);
}

TEST(packing_divides_texts_but_keeps_a_completion_with_its_prompt)
{
    skf_batch batch = whole(JSON("{'text': '12'}{'text': '34567'}{'text': '8'}", .max_length = 4, .pack = true));
    ASSERT_VALUES(batch.x, '1', '2', E, '3', '4', '5', '6', '7', '8', P, P, P);
    ASSERT_VALUES(batch.y, '2', E, I, '4', '5', '6', '7', E, E, I, I, I);
    batch = whole(JSON("{'prompt': '1', 'completion': '2'}{'prompt': '3', 'completion': '4'}"
                       "{'prompt': '5', 'completion': '6'}",
                       .max_length = 6, .pack = true));
    ASSERT_VALUES(batch.x, '1', '2', E, '3', '4', '5', '6', P, P, P);
    ASSERT_VALUES(batch.y, '2', E, I, '4', E, '6', E, I, I, I);
}

#define PAIRS                                                                                                        \
    "{'prompt': '1', 'completion': '23'}\n\n{'prompt': '4', 'completion': '567'}\n{'prompt': 'wxyz', 'completion': " \
    "''}"

TEST(a_long_record_is_never_shortened_in_silence)
{
    catch_warnings();
    JSON(PAIRS, .max_length = 3);
    ASSERT_ERROR(SKF_ELIMIT, "line 3: the record has 5 tokens, and max_length is 3");
    ASSERT_VALUES(whole(JSON(PAIRS, .max_length = 3, .too_long = SKF_LONG_CUT)).y, '2', '3', E, '5', '6', '7');
    assert_warned("cutting 1 record of more than 3 tokens, the first in line 3");
    assert_warned("leaving out 1 record whose prompt alone fills a sample, the first in line 4");
    ASSERT_VALUES(whole(JSON(PAIRS, .max_length = 3, .too_long = SKF_LONG_SKIP)).y, '2', '3', E);
    assert_warned("leaving out 2 records of more than 3 tokens");
    ASSERT_VALUES(whole(JSON("{'text': ''}\n{'text': '1234'}", .max_length = 3)).y, '2', '3', '4', E, I, I);
    assert_warned("dividing 1 record of more than 3 tokens, the first in line 2");
    assert_warned("leaving out 1 record with nothing to learn from, the first in line 1");
    JSON(PAIRS, .max_length = 2, .too_long = SKF_LONG_SKIP);
    ASSERT_ERROR(SKF_EFORMAT, "has no samples that fit");
}

#define REVIEWS "{'text': 'xyz', 'label': 'good'}\n{'text': '', 'label': 'bad'}\n{'text': 'q', 'label': 'good'}"

TEST(labels_are_numbers_or_names)
{
    catch_warnings();
    is_framed = true;
    skf_dataset *dataset = JSON(REVIEWS, .classify = true, .max_length = 4, .too_long = SKF_LONG_CUT);
    ck_assert_int_eq(skf_dataset_classes(dataset), 2);
    ck_assert_str_eq(skf_dataset_class_name(dataset, 0), "bad");
    const skf_batch batch = whole(dataset);
    ASSERT_VALUES(batch.x, C, 'x', 'y', S, C, S, P, P, C, 'q', S, P);
    ASSERT_SHAPE(batch.y, 3);
    ASSERT_VALUES(batch.y, 1, 0, 1);
    assert_warned("cutting 1 record");
    const char *const classes[] = {"good", "middling", "bad"};
    ASSERT_VALUES(whole(JSON(REVIEWS, .classify = true, .classes = classes, .class_count = 3)).y, 0, 2, 0);
    JSON(REVIEWS, .classify = true, .classes = classes, .class_count = 2);
    ASSERT_ERROR(SKF_EFORMAT, "line 2: the label \"bad\" is not one of the classes");
    JSON(REVIEWS, .classify = true, .max_length = 4);
    ASSERT_ERROR(SKF_ELIMIT, "line 1: the record has 5 tokens");
    dataset = JSON("{'s': 'x', 'y': 4}{'s': 'x', 'y': 2.0}{'s': 'x', 'y': true}", .classify = true, .text_key = "s",
                   .label_key = "y");
    ck_assert_int_eq(skf_dataset_classes(dataset), 5);
    ASSERT_VALUES(whole(dataset).y, 4, 2, 1);
}

TEST(a_bad_record_is_an_error_with_its_line)
{
    const char *const cases[][2] = {
        {"{'text': 'x'\n{'text': 'y'}", "invalid JSON in the record of line 3"},
        {"plain words", "invalid JSON in the record of line 3"},
        {"'text'", "line 3: the record is a string, not an object"},
        {"{'text': null, 'label': 0}", "line 3: \"text\" is null, not a string"},
        {"{'prompt': 'x', 'completion': 4}", "line 3: \"completion\" is a number"},
        {"{'prompt': 'x', 'answer': 'y'}",
         "needs \"text\", or \"prompt\" and \"completion\", but has \"prompt\", \"answer\""},
        {"{'messages': []}", "no chat template"},
        {"{'text': 'caf\xe9'}", "line 3 has the byte 0xe9"},
        {"{'text': 'x'}", "line 3: the record needs \"text\" and \"label\""},
        {"{'text': 'x', 'label': -1}", "line 3: the label -1 is not a whole number"},
        {"{'text': 'x', 'label': 0.5}", "line 3: the label 0.5 is not a whole number"},
        {"{'text': 'x', 'label': [1]}", "line 3: the label is neither"},
        {"{'text': 'x', 'label': '1'}", "line 3: the label is a string, unlike those before it"}};
    for (int i = 0; i < 13; i++) {
        char text[128];
        snprintf(text, sizeof text, "{'text': 'x', 'label': 0}\r\n\r\n%s\r\n", cases[i][0]);
        JSON(text, .classify = i >= 8);
        ASSERT_ERROR(SKF_EFORMAT, cases[i][1]);
    }
    JSON("[{'text': 'x'}\n{'text': 'y'}]");
    ASSERT_ERROR(SKF_EFORMAT, "line 2: the array needs a ','");
    JSON("[{'text': 'x'}]\n[]");
    ASSERT_ERROR(SKF_EFORMAT, "line 2: more follows the array");
}

TEST(json_reads_alike_however_it_was_saved)
{
    const char *const forms[] = {"\xef\xbb\xbf{'text': '\xc3\xa9'}\r\n\r\n  \r\n\xef\xbb\xbf{'text': 'x'}\r\n",
                                 "{'text': '\\u00e9'}\r{'text': 'x'}",
                                 "[\n  {\n    'text': '\xc3\xa9'\n  },\n  {'text': 'x'},\n]\n"};
    for (int i = 0; i < 3; i++)
        ASSERT_VALUES(whole(JSON(forms[i])).x, 0xc3, 0xa9, 'x', P);
    ASSERT_VALUES(whole(READ("misnamed.txt", " [ {\"text\": \"x\"}]")).x, 'x');
    ASSERT_VALUES(whole(READ("prose.txt", "[{x")).x, '[', '{', 'x');
}

TEST(text_reads_alike_in_each_marked_encoding)
{
    skf_dataset *const forms[] = {READ("a", "\xef\xbb\xbf\xc3\xa9\r\nx"), READ("b", "\xff\xfe\xe9\0\r\0\n\0x\0"),
                                  READ("c", "\xfe\xff\0\xe9\0\n\0x"),
                                  READ("d", "\xff\xfe\0\0\xe9\0\0\0\n\0\0\0x\0\0\0")};
    for (int i = 0; i < 4; i++)
        ASSERT_VALUES(whole(forms[i]).x, 0xc3, 0xa9, '\n', 'x');
}

TEST(other_files_are_refused_by_their_kind)
{
    READ("a", "x\0y\0");
    ASSERT_ERROR(SKF_EFORMAT, "UTF-16 without a byte-order mark");
    READ("b", "\xff\xfex\0\n\0y");
    ASSERT_ERROR(SKF_EFORMAT, "starts as UTF-16, but line 2 is not");
    READ("c.jsonl.gz", "\x1f\x8b\x08");
    ASSERT_ERROR(SKF_EFORMAT, "compressed with gzip");
    READ("d", "PAR1\x15\0");
    ASSERT_ERROR(SKF_EFORMAT, "a Parquet file");
    READ("e.CSV", "text,label\n");
    ASSERT_ERROR(SKF_EFORMAT, "is a table");
    READ("f", "version https://git-lfs.github.com/spec/v1\n");
    ASSERT_ERROR(SKF_EFORMAT, "a Git LFS pointer");
    READ("g", " \n");
    ASSERT_ERROR(SKF_EFORMAT, "has no samples");
    READ("h", "words", .classify = true);
    ASSERT_ERROR(SKF_EFORMAT, "has no labels");
}

static skf_loader *shuffled(const char *text)
{
    return skf_loader_new(read_bytes("lines", text, strlen(text), OPTIONS(.format = SKF_TEXT_LINES)), .batch_size = 2,
                          .shuffle = true);
}

TEST(a_run_resumes_on_the_same_text_alone)
{
    skf_module *m = skf_nn_relu();
    skf_loader *first = shuffled("1\n22\n333\n4444\n55555\n666666"),
               *again = shuffled("1\r\n22\r\n333\r\n4444\r\n55555\r\n666666\r\n");
    skf_loader *other = shuffled("1\n22\n333\n4444\n55555\n666667");
    skf_batch batch, resumed;
    ck_assert(skf_loader_next(first, &batch));
    skf_save(temp_path("run"), m, .loader = first);
    skf_load(temp_path("run"), m, .loader = again);
    for (int i = 0; i < 2; i++) {
        ck_assert(skf_loader_next(first, &batch) && skf_loader_next(again, &resumed));
        ASSERT_CLOSE(resumed.y, batch.y, 0);
    }
    ck_assert(!skf_loader_next(again, &resumed));
    skf_load(temp_path("run"), m, .loader = other);
    ASSERT_ERROR(SKF_EINVAL, "was saved with other data");
    skf_loader_free(first);
    skf_loader_free(again);
    skf_loader_free(other);
    skf_module_free(m);
}
