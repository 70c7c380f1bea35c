/* .npy files in all their forms. */
#include "core/error.h"
#include "tests/sample_files.h"

#include <stdio.h>
#include <string.h>

static const char *raw_file(int version, const char *header, const void *data, size_t data_bytes)
{
    char bytes[512] = "\x93NUMPY";
    const size_t start = version == 1 ? 10 : 12, size = strlen(header);
    bytes[6] = (char)version;
    bytes[8] = (char)size;
    memcpy(stpcpy(bytes + start, header), data, data_bytes);
    return sample_bytes("raw.npy", bytes, start + size + data_bytes);
}

#define HEADER(descr, fortran, shape) "{'descr': " descr ", 'fortran_order': " fortran ", 'shape': " shape ", }\n"

TEST_LOOP(every_dtype_round_trips, SKF_BOOL)
{
    const skf_dtype dtype = (skf_dtype)(index + 1);
    const skf_tensor t = skf_to(skf_from(SKF_FLOATS(1, 1, 0, 0, 1, 0), SKF_DIMS(2, 3)), .dtype = dtype);
    skf_npy_write(temp_path("a.npy"), skf_transpose(t, 0, 1));
    const skf_tensor back = skf_npy_read(temp_path("a.npy"));
    ASSERT_SHAPE(back, 3, 2);
    ASSERT_VALUES(back, 1, 0, 1, 1, 0, 0);
    ck_assert_int_eq(skf_dtype_of(back), dtype == SKF_BF16 ? SKF_F32 : dtype);
}

TEST(the_header_is_numpys_and_ends_on_64_bytes)
{
    skf_npy_write(temp_path("a.npy"), skf_ones(SKF_DIMS(3)));
    size_t bytes;
    const uint8_t *file = file_contents(temp_path("a.npy"), &bytes);
    const char expected[] = "\x93NUMPY\1\0\x76\0{'descr': '<f4', 'fortran_order': False, 'shape': (3,), } ";
    ck_assert(bytes == 128 + 12 && file[127] == '\n');
    ck_assert_mem_eq(file, expected, sizeof expected - 1);
}

TEST(scalars_and_empty_arrays_round_trip)
{
    skf_npy_write(temp_path("a.npy"), skf_scalar(2.5));
    ck_assert_int_eq(skf_shape(skf_npy_read(temp_path("a.npy"))).rank, 0);
    ASSERT_VALUES(skf_npy_read(temp_path("a.npy")), 2.5);
    skf_npy_write(temp_path("a.npy"), skf_ones(SKF_DIMS(2, 0)));
    ASSERT_SHAPE(skf_npy_read(temp_path("a.npy")), 2, 0);
}

TEST_LOOP(fortran_order_and_big_endian_are_read_in_every_version, 3)
{
    const skf_tensor t =
        skf_npy_read(raw_file(index + 1, HEADER("'>i2'", "True", "(2, 3)"), "\0\1\0\2\0\3\0\4\1\0\xff\xfe", 12));
    ASSERT_SHAPE(t, 2, 3);
    ASSERT_VALUES(t, 1, 3, 256, 2, 4, -2);
}

TEST(other_spellings_and_types_are_read)
{
    ASSERT_VALUES(
        skf_npy_read(raw_file(1, "{\"shape\":(1L,),\"fortran_order\":False,\"descr\":\">f4\"}", "\x3f\xc0\0", 4)), 1.5);
    ASSERT_VALUES(skf_npy_read(raw_file(1, HEADER("'<u2'", "False", "(2,)"), "\xff\xff\1", 4)), 65535, 1);
    ASSERT_VALUES(skf_npy_read(raw_file(1, HEADER("'<u4'", "False", "()"), "\xff\xff\xff\xff", 4)), 4294967295.0);
    ASSERT_VALUES(skf_npy_read(raw_file(1, HEADER("'|b1'", "False", "(2,)"), "\7", 2)), 1, 0);
}

static const struct {
    const char *header;
    skf_status status;
    const char *text;
} refused[] = {
    {HEADER("'<f4'", "False", "(3,)"), SKF_EFORMAT, "truncated"},
    {HEADER("'<f4'", "False", "(999999999999, 999999999999)"), SKF_EFORMAT, "truncated"},
    {HEADER("'<f4'", "False", "(-1,)"), SKF_EFORMAT, "damaged header"},
    {HEADER("'<f4'", "Maybe", "(1,)"), SKF_EFORMAT, "damaged header"},
    {"{'descr': '<f4', 'shape': (1,)}", SKF_EFORMAT, "damaged header"},
    {HEADER("'<f4'", "False", "(1, 1, 1, 1, 1, 1, 1, 1, 1)"), SKF_ELIMIT, "more axes"},
    {HEADER("'<c8'", "False", "(1,)"), SKF_EUNSUPPORTED, "'<c8'"},
    {HEADER("'|O'", "False", "(1,)"), SKF_EUNSUPPORTED, "pickled"},
    {HEADER("[('a', '<f4')]", "False", "(1,)"), SKF_EUNSUPPORTED, "structured"},
    {HEADER("'<u8'", "False", "(1,)"), SKF_EUNSUPPORTED, "too large for i64"},
};

TEST_LOOP(a_bad_header_is_refused, SKF__COUNT(refused))
{
    skf_npy_read(raw_file(1, refused[index].header, "\xff\xff\xff\xff\xff\xff\xff\xff", 8));
    ASSERT_ERROR(refused[index].status, refused[index].text);
}

TEST(other_files_are_refused)
{
    skf_npy_read(raw_file(4, "{}", "", 0));
    ASSERT_ERROR(SKF_EUNSUPPORTED, "version 4");
    skf_npy_read(sample_bytes("a", "\x93NUMPY\2\0\xff\xff\xff\x7f", 12));
    ASSERT_ERROR(SKF_ELIMIT, "claims a header");
    skf_npy_read(sample_bytes("a", "\x93NUMPY\1", 7));
    ASSERT_ERROR(SKF_EFORMAT, "truncated");
    skf_npy_read(sample_bytes("a.npz", "PK\3\4........arr_0.npy", 21));
    ASSERT_ERROR(SKF_EFORMAT, ".npz archive");
    skf_npy_read(NULL);
    ASSERT_ERROR(SKF_EINVAL, "npy_read: path is NULL");
}
