/* Safetensors files round-trip, and damaged ones are refused when they are opened. */
#include "core/handle.h"
#include "formats/safetensors.h"
#include "tests/sample_files.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *raw_file(const char *header, const void *data, size_t data_bytes)
{
    const uint64_t size = strlen(header);
    char *bytes = calloc(1, 9 + size + data_bytes);
    memcpy(bytes, &size, 8);
    memcpy(bytes + 8, header, size + 1);
    if (data)
        memcpy(bytes + 8 + size, data, data_bytes);
    const char *path = sample_bytes("raw.safetensors", bytes, 8 + size + data_bytes);
    free(bytes);
    return path;
}

static skf_tensor read_named(const skf__safetensors *file, const char *name)
{
    const skf__stored_tensor *stored = skf__safetensors_find(file, name);
    ck_assert_ptr_nonnull(stored);
    return skf__handle(skf__safetensors_read(file, stored));
}

TEST(every_dtype_round_trips_aligned_and_in_logical_order)
{
    const skf_tensor values = skf_transpose(skf_from(SKF_FLOATS(1, 0, 1, 1, 0, 0, 0, 1, 1), SKF_DIMS(3, 3)), 0, 1);
    skf__safetensors_entry entries[SKF_BOOL];
    for (skf_dtype dtype = SKF_F32; dtype <= SKF_BOOL; dtype++)
        entries[SKF_BOOL - dtype] =
            (skf__safetensors_entry){skf__dtype_name(dtype), skf__resolve(skf_to(values, .dtype = dtype), "test")};
    ck_assert(skf__safetensors_write(temp_path("a"), entries, SKF_BOOL, &(skf__metadata){"k\"", "é\n\\"}, 1, "save"));
    skf__safetensors *file = skf__safetensors_open(temp_path("a"), "load");
    ASSERT_OK();
    for (skf_dtype dtype = SKF_F32; dtype <= SKF_BOOL; dtype++) {
        const skf_tensor t = read_named(file, skf__dtype_name(dtype));
        ck_assert_int_eq(skf_dtype_of(t), dtype);
        ck_assert_int_eq(skf__safetensors_find(file, skf__dtype_name(dtype))->offset % (int64_t)skf__dtype_size(dtype),
                         0);
        ASSERT_VALUES(t, 1, 1, 0, 0, 0, 1, 1, 0, 1);
    }
    ck_assert_str_eq(skf__safetensors_metadata(file, "k\""), "é\n\\");
    ck_assert(!skf__safetensors_find(file, "other") && !skf__safetensors_metadata(file, "other"));
    skf__safetensors_close(file);
}

TEST(a_file_with_only_metadata_round_trips)
{
    ck_assert(skf__safetensors_write(temp_path("a"), NULL, 0, &(skf__metadata){"format", "pt"}, 1, "save"));
    skf__safetensors *file = skf__safetensors_open(temp_path("a"), "load");
    ck_assert(file && file->count == 0);
    ck_assert_str_eq(skf__safetensors_metadata(file, "format"), "pt");
    skf__safetensors_close(file);
}

TEST(scalars_empty_tensors_and_foreign_dtypes_are_read)
{
    const char *header = "{\"s\":{\"dtype\":\"I16\",\"shape\":[],\"data_offsets\":[0,2]},"
                         "\"e\":{\"dtype\":\"F32\",\"shape\":[0,3],\"data_offsets\":[0,0]},"
                         "\"q\":{\"dtype\":\"F8_E4M3\",\"shape\":[1],\"data_offsets\":[2,3]}}  ";
    skf__safetensors *file = skf__safetensors_open(raw_file(header, "\xfe\xff", 3), "load");
    ASSERT_OK();
    ASSERT_VALUES(read_named(file, "s"), -2);
    ASSERT_SHAPE(read_named(file, "e"), 0, 3);
    read_named(file, "q");
    ASSERT_ERROR(SKF_EUNSUPPORTED, "\"q\" is F8_E4M3");
    skf__safetensors_close(file);
}

#define ENTRY(name, shape, offsets) \
    "\"" name "\":{\"dtype\":\"F32\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"
static const struct {
    const char *header;
    size_t data_bytes;
    skf_status status;
    const char *text;
} damaged[] = {
    {"{" ENTRY("w", "1000,1000", "0,4") "}", 4, SKF_EFORMAT, "\"w\" is F32 [1000, 1000], which does not fit"},
    {"{" ENTRY("w", "2", "0,8") "}", 7, SKF_EFORMAT, "truncated"},
    {"{" ENTRY("w", "2", "0,8") "}", 9, SKF_EFORMAT, "1 bytes after"},
    {"{" ENTRY("w", "1", "4,8") "}", 8, SKF_EFORMAT, "belong to no tensor"},
    {"{" ENTRY("a", "2", "0,8") "," ENTRY("b", "1", "4,8") "}", 8, SKF_EFORMAT, "overlaps"},
    {"{" ENTRY("a", "1", "0,4") "," ENTRY("a", "1", "4,8") "}", 8, SKF_EFORMAT, "duplicate"},
    {"{" ENTRY("w", "-1", "0,4") "}", 4, SKF_EFORMAT, "lacks a valid"},
    {"{" ENTRY("w", "1.0", "0,4") "}", 4, SKF_EFORMAT, "lacks a valid"},
    {"{" ENTRY("w", "0", "0") "}", 0, SKF_EFORMAT, "lacks a valid"},
    {"{" ENTRY("w", "4611686018427387904,4", "0,0") "}", 0, SKF_EFORMAT, "does not fit"},
    {"{" ENTRY("w", "1,1,1,1,1,1,1,1,1", "0,4") "}", 4, SKF_ELIMIT, "9 axes"},
    {"{\"w\":{\"dtype\":\"F33\",\"shape\":[],\"data_offsets\":[0,4]}}", 4, SKF_EFORMAT, "unknown dtype"},
    {"{\"__metadata__\":{\"a\":1}}", 0, SKF_EFORMAT, "not a string"},
    {"{\"__metadata__\":3}", 0, SKF_EFORMAT, "not an object"},
    {"{\"w\":", 0, SKF_EFORMAT, "damaged header"},
    {"{\"w\":{\"dtype\":\"U8\",\"shape\":[0],\"shape\":[0],\"data_offsets\":[0,0]}}", 0, SKF_EFORMAT, "duplicate"},
    {"{" ENTRY("w", "9223372036854775808", "0,0") "}", 0, SKF_EFORMAT, "too big integer"},
    {"{" ENTRY("w", "01", "0,4") "}", 4, SKF_EFORMAT, "damaged header"},
    {"{" ENTRY("w", "1,", "0,4") "}", 4, SKF_EFORMAT, "damaged header"},
    {"{" ENTRY("\\ud83d", "0", "0,0") "}", 0, SKF_EFORMAT, "damaged header"},
    {"{" ENTRY("\\u0000", "0", "0,0") "}", 0, SKF_EFORMAT, "damaged header"},
    {"{" ENTRY("\\x", "0", "0,0") "}", 0, SKF_EFORMAT, "damaged header"},
    {"{" ENTRY("\xc0\xaf", "0", "0,0") "}", 0, SKF_EFORMAT, "damaged header"},
    {"{\"w\\", 0, SKF_EFORMAT, "damaged header"},
    {"{" ENTRY("w", "0", "0,0") ",}", 0, SKF_EFORMAT, "a string is expected"},
    {"{\"w\" {}}", 0, SKF_EFORMAT, "':' is expected"},
    {"{" ENTRY("a", "0", "0,0") ENTRY("b", "0", "0,0") "}", 0, SKF_EFORMAT, "',' or '}' is expected"},
    {"{}{}", 0, SKF_EFORMAT, "damaged header"},
    {"{\"__metadata__\":{\"a\":\"1\",\"a\":\"2\"}}", 0, SKF_EFORMAT, "duplicate"},
    {"{\"__metadata__\":null,\"__metadata__\":{}}", 0, SKF_EFORMAT, "duplicate"},
    {"[]", 0, SKF_EFORMAT, "is not a safetensors file"},
};

TEST_LOOP(a_damaged_header_is_refused, SKF__COUNT(damaged))
{
    ck_assert_ptr_null(skf__safetensors_open(raw_file(damaged[index].header, NULL, damaged[index].data_bytes), "load"));
    ASSERT_ERROR(damaged[index].status, damaged[index].text);
}

TEST(a_header_may_have_spaces_escapes_and_unknown_fields)
{
    const char *header = "{ \"__metadata__\" : null ,\n\t\"\\u0041\\u00e9\\u20AC\\ud83d\\ude00\\/\\t\" : {"
                         "\"more\": [[], {\"a\": [true, false, null, -1.5e+3]}, \"]\"], "
                         "\"shape\" : [ 1 , 2 ] , \"data_offsets\": [0, 2], \"dtype\": \"U8\" } }\r\n";
    skf__safetensors *file = skf__safetensors_open(raw_file(header, "\3\4", 2), "load");
    ASSERT_OK();
    ASSERT_SHAPE(read_named(file, "Aé€\xf0\x9f\x98\x80/\t"), 1, 2);
    skf__safetensors_close(file);
}

TEST(a_file_holds_a_million_tensors_and_no_more)
{
    enum { MILLION = 1000000 };
    static const char entry[] = "\"%06d\":{\"dtype\":\"U8\",\"shape\":[0],\"data_offsets\":[0,0]},";
    char *header = malloc((MILLION + 1) * (sizeof entry + 2)), *end = stpcpy(header, "{");
    for (int i = 0; i < MILLION; i++)
        end += sprintf(end, entry, i);
    stpcpy(end, "\"__metadata__\":{}}");
    skf__safetensors *file = skf__safetensors_open(raw_file(header, NULL, 0), "load");
    ck_assert(file && file->count == MILLION && skf__safetensors_find(file, "999999"));
    skf__safetensors_close(file);
    end[sprintf(end, entry, MILLION) - 1] = '}';
    ck_assert_ptr_null(skf__safetensors_open(raw_file(header, NULL, 0), "load"));
    ASSERT_ERROR(SKF_ELIMIT, "1000000 tensors");
    free(header);
}

TEST(metadata_has_a_limit_too)
{
    char *header = malloc(7000000), *end = stpcpy(header, "{\"__metadata__\":{");
    for (int i = 0; i < 1000000; i++)
        end = stpcpy(end, "\"\":\"\",");
    stpcpy(end, "\"\":\"\"}}");
    ck_assert_ptr_null(skf__safetensors_open(raw_file(header, NULL, 0), "load"));
    ASSERT_ERROR(SKF_ELIMIT, "1000000 items");
    free(header);
}

TEST(other_formats_are_named)
{
    static const char zip[] = "PK\3\4\0\0\10\10\0\0\0\0model/data.pkl", old[] = "\x80\2\x8a\nl\xfc\x9c"
                                                                                "F\xf9 j";
    skf__safetensors_open(sample_bytes("model.pt", zip, sizeof zip), "load");
    ASSERT_ERROR(SKF_EFORMAT, "it is a PyTorch file");
    skf__safetensors_open(sample_bytes("model.bin", old, sizeof old), "load");
    ASSERT_ERROR(SKF_EFORMAT, "Python pickle");
    skf__safetensors_open(sample_bytes("lfs", "version https://git-lfs", 23), "load");
    ASSERT_ERROR(SKF_EFORMAT, "git lfs pull");
    skf__safetensors_open(sample_bytes("nothing", "", 0), "load");
    ASSERT_ERROR(SKF_EFORMAT, "it is empty");
    skf__safetensors_open(temp_path("missing"), "load");
    ASSERT_ERROR(SKF_EIO, "No such file");
    skf__safetensors_open(temp_path(""), "load");
    ASSERT_ERROR(SKF_EIO, "a folder");
}

TEST(a_header_whose_length_looks_like_a_pickle_is_read)
{
    char header[0x281];
    snprintf(header, sizeof header, "%-640s", "{}");
    skf__safetensors *file = skf__safetensors_open(raw_file(header, NULL, 0), "load");
    ck_assert_ptr_nonnull(file);
    skf__safetensors_close(file);
}

TEST(names_must_be_unique_utf8)
{
    const skf__tensor *t = skf__resolve(skf_ones(SKF_DIMS(1)), "test");
    ck_assert(
        !skf__safetensors_write(temp_path("a"), (skf__safetensors_entry[]){{"w", t}, {"w", t}}, 2, NULL, 0, "save"));
    ASSERT_ERROR(SKF_EINVAL, "used twice");
    ck_assert(!skf__safetensors_write(temp_path("a"), &(skf__safetensors_entry){"\xe9", t}, 1, NULL, 0, "save"));
    ASSERT_ERROR(SKF_EINVAL, "not UTF-8");
    ck_assert_int_ne(access(temp_path("a"), F_OK), 0);
}
