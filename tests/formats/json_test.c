/* Whole JSON texts and files give their values, or an error that says where they went wrong. */
#include "formats/json.h"
#include "tests/sample_files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static json_t *parse(const char *text)
{
    return skf__json_parse(text, strlen(text), "config", "load");
}

TEST(a_text_or_a_file_gives_its_value)
{
    SKF__JSON json_t *number = skf__json_parse(" 1234", 3, "config", "load");
    ck_assert_int_eq(json_integer_value(number), 12);
    static const char text[] = "\xef\xbb\xbf{\"eps\": 0.25}\n";
    SKF__JSON json_t *object = skf__json_load(sample_bytes("config.json", text, sizeof text - 1), "load");
    ck_assert(json_real_value(json_object_get(object, "eps")) == 0.25);
}

TEST(an_error_names_the_text_the_cause_and_the_line)
{
    ck_assert_ptr_null(parse("{\n\"a\": 1,\n\"a\": 2}"));
    ck_assert_ptr_nonnull(strstr(skf_error_message(), "in line 3"));
    ASSERT_ERROR(SKF_EFORMAT, "config has invalid JSON: duplicate object key");
    ck_assert_ptr_null(parse("1 2"));
    ASSERT_ERROR(SKF_EFORMAT, "more follows");
    ck_assert_ptr_null(parse(""));
    ASSERT_ERROR(SKF_EFORMAT, "end of file");
    ck_assert_ptr_null(skf__json_load(temp_path("missing"), "load"));
    ASSERT_ERROR(SKF_EIO, "No such file");
}

static int allowed, refusals;

static void *scarce_malloc(size_t bytes)
{
    if (allowed-- > 0 || refusals-- <= 0)
        return malloc(bytes);
    errno = ENOMEM;
    return NULL;
}

/* A number follows the long string, since reading one clears errno. */
TEST_LOOP(a_failed_allocation_gives_an_error_or_the_right_value, 2)
{
    static const char text[] =
        "{\"a key that is long enough to be moved\": [\"and a value that is longer still, so that "
        "it has to be moved once more\", 7]}";
    SKF__JSON json_t *expected = json_loads(text, 0, NULL);
    json_set_alloc_funcs(scarce_malloc, free);
    int place = 0, errors = 0;
    do {
        allowed = place++;
        refusals = index ? 1000 : 1;
        SKF__JSON json_t *value = parse(text);
        ck_assert(value ? json_equal(value, expected) : skf_error() == SKF_ENOMEM);
        errors += !value;
        skf_error_clear();
    } while (allowed < 0);
    ck_assert_int_gt(place, 10);
    ck_assert_int_eq(errors, index ? place - 1 : 0);
}

TEST(an_integer_past_64_bits_is_rounded)
{
    SKF__JSON json_t *value = parse("[7, 1000000000000000019884624838656]");
    ck_assert(json_number_value(json_array_get(value, 0)) == 7 && json_number_value(json_array_get(value, 1)) == 1e30);
    ck_assert(!parse("1e999"));
    ASSERT_ERROR(SKF_EFORMAT, "overflow");
}
