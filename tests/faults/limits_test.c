/* Files past a limit, and small files that claim a great deal, are refused quickly and in little memory. */
#include "core/observe/profile.h"
#include "core/thread.h"
#include "device/cuda/runtime/plans.h"
#include "formats/safetensors.h"
#include "tests/faults/heap.h"
#include "tests/sample_files.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zlib.h>

#define MIB ((size_t)1 << 20)
#define BYTES(literal) sample_bytes("file", literal, sizeof(literal) - 1)

/* The rest is a hole, which takes no space. */
static const char *lengthened(const char *path, size_t bytes)
{
    ck_assert_int_eq(truncate(path, (off_t)bytes), 0);
    return path;
}

/* `start`, then `count` of `item`, which may number itself with %d, and `end`. */
static const char *safetensors(const char *start, const char *item, int count, const char *end)
{
    FILE *file = fopen(temp_path("file"), "wb");
    fprintf(file, "12345678%s", start);
    for (int i = 0; i < count; i++)
        fprintf(file, item, i);
    fputs(end, file);
    const int64_t length = ftell(file) - 8;
    rewind(file);
    fwrite(&length, sizeof length, 1, file);
    ck_assert_int_eq(fclose(file), 0);
    return temp_path("file");
}

static const char *npy(const char *shape)
{
    char file[256] = "\x93NUMPY\1\0\xf6";
    snprintf(file + 10, sizeof file - 10, "{'descr': '<f4', 'fortran_order': False, 'shape': (%s)}", shape);
    return sample_bytes("file", file, sizeof file);
}

static void put_big_endian(uint8_t *place, uint32_t value, int bytes)
{
    for (int i = 0; i < bytes; i++)
        place[i] = (uint8_t)(value >> 8 * (bytes - 1 - i));
}

/* A header for one bit a pixel, over the data of a tiny picture. */
static const char *png(uint32_t width, uint32_t height)
{
    size_t bytes;
    uint8_t *file = file_contents(sample_png("file", skf_zeros(SKF_DIMS(8, 8))), &bytes);
    put_big_endian(file + 16, width, 4);
    put_big_endian(file + 20, height, 4);
    file[24] = 1;
    put_big_endian(file + 29, (uint32_t)crc32(0, file + 12, 17), 4);
    return sample_bytes("file", file, bytes);
}

enum { BASELINE = 0xc0, PROGRESSIVE = 0xc2, ARITHMETIC_PROGRESSIVE = 0xca };

static const char *jpeg(int frame_marker, uint32_t side)
{
    size_t bytes;
    const bool progressive = frame_marker != BASELINE;
    uint8_t *file = file_contents(sample_jpeg("file", 8, 8, (jpeg_form){.progressive = progressive}), &bytes);
    uint8_t *frame = memmem(file, bytes, progressive ? "\xff\xc2" : "\xff\xc0", 2);
    frame[1] = (uint8_t)frame_marker;
    put_big_endian(frame + 5, side << 16 | side, 4);
    return sample_bytes("file", file, bytes);
}

static const char *jpeg_with_scans(int scans)
{
    size_t bytes;
    uint8_t *file = file_contents(jpeg(PROGRESSIVE, 8), &bytes), *end = file + bytes - 2;
    const uint8_t *scan = memmem(file, bytes, "\xff\xda", 2);
    end = memmem(scan, (size_t)(end - scan), "\xff\xc4", 2); /* the next scan's table */
    const size_t scan_bytes = (size_t)(end - scan);
    for (int i = 1; i < scans; i++)
        end = mempcpy(end, scan, scan_bytes);
    return sample_bytes("file", file, (size_t)((uint8_t *)mempcpy(end, "\xff\xd9", 2) - file));
}

/* Noise does not shrink, so the file is large enough for deflate's best ratio to reach the claim. */
static const char *gzip_of_noise(uint32_t claimed_mib)
{
    gzFile file = gzopen(temp_path("file"), "wb1");
    uint8_t header[16] = {0, 0, 8, 3, [10] = 4, [14] = 4};
    put_big_endian(header + 4, claimed_mib, 4);
    gzwrite(file, header, sizeof header);
    for (uint64_t i = 0, state = 1; i < 130 * claimed_mib; i++, state = state * 6364136223846793005U + 1)
        gzwrite(file, &state, sizeof state);
    ck_assert_int_eq(gzclose(file), Z_OK);
    return temp_path("file");
}

/* Protobuf: a field of three length bytes, which are enough for 2 MiB. */
static void put_field(FILE *file, int number, size_t length)
{
    fwrite((uint8_t[]){number << 3 | 2, length | 128, length >> 7 | 128, length >> 14}, 1, 4, file);
}

#define OPSET "\x42\2\x10\x11"

/* A graph that is `count` times these bytes. */
static const char *onnx(const char *item, size_t bytes, size_t count)
{
    FILE *file = fopen(temp_path("file"), "wb");
    fputs(OPSET, file);
    put_field(file, 7, bytes * count);
    for (size_t i = 0; i < count; i++)
        fwrite(item, 1, bytes, file);
    ck_assert_int_eq(fclose(file), 0);
    return temp_path("file");
}
#define ONNX(literal, count) onnx(literal, sizeof(literal) - 1, count)
/* A graph whose output is the f32 initializer "w", with `length` bytes of fields in all. */
#define ONNX_TENSOR(length, fields) ONNX("\x62\3\n\1w\x2a" length "\x10\1\x42\1w" fields, 1)

/* A model's graph, and then in turn a node, its attribute and that one's graph. */
static const char *nested_onnx(size_t levels)
{
    FILE *file = fopen(temp_path("file"), "wb");
    for (size_t level = 0; level < levels; level++)
        put_field(file, level == 0 ? 7 : (int[]){6, 1, 5}[level % 3], 4 * (levels - level - 1));
    ck_assert_int_eq(fclose(file), 0);
    return temp_path("file");
}

static void read_safetensors(const char *path)
{
    skf__safetensors_close(skf__safetensors_open(path, "load"));
}

static void read_npy(const char *path)
{
    skf_npy_read(path);
}

static void read_idx(const char *path)
{
    skf_dataset_free(skf_dataset_idx(path, NULL));
}

static void read_cifar(const char *path)
{
    skf_dataset_free(skf_dataset_cifar(path));
}

static void read_tokens(const char *path)
{
    skf_dataset_free(skf_dataset_tokens(path, INT64_MAX / 2));
}

static void read_image(const char *path)
{
    skf_image_read(path);
}

static void read_folder(const char *path)
{
    skf_dataset_free(skf_dataset_folder(path));
}

static void read_onnx(const char *path)
{
    skf_module_free(skf_onnx_import(path));
}

/* A cache is never an error: what lies past its limit is not read. */
static void read_plans(const char *path)
{
    ck_assert(!skf__plan_file_find(path, &(skf__cache_key){{SKF__KEY_CONV}}, &(skf__engine_choice){0}));
}

#define FOLDERS_16 "a/a/a/a/a/a/a/a/a/a/a/a/a/a/a/a/"

/* The reader, the file, the status, part of the message, and the MiB that may be asked for. */
/* clang-format off */
#define CASES(X) \
    X(safetensors, lengthened(BYTES("\1\0\0\x10\0\0\0\0{"), 2048 * MIB), SKF_ELIMIT, "header of 268435457 bytes", 1) \
    X(safetensors, BYTES("\0\0\xf0\0\0\0\0\0{}"), SKF_EFORMAT, "truncated", 1) \
    X(safetensors, safetensors("{", "\"\":0,", 1000001, "\"\":0}"), SKF_EFORMAT, "lacks a valid", 6) \
    X(safetensors, safetensors("{\"__metadata__\":{", "\"\":0,", 1000000, "\"\":0}}"), SKF_EFORMAT, "not a string", 6) \
    X(safetensors, safetensors("{", "\"%d\":0,", 300000, "\"last\":0}"), SKF_EFORMAT, "lacks a valid", 16) \
    X(safetensors, safetensors("{\"w\":[", "0,", 900000, "0]}"), SKF_ELIMIT, "longer than its limit", 4) \
    X(safetensors, safetensors("{\"w\":", "[", 100000, ""), SKF_ELIMIT, "nests deeper", 1) \
    X(safetensors, safetensors("{\"w\":{\"shape\":[", "1,", 8, "1]}}"), SKF_ELIMIT, "9 axes", 1) \
    X(safetensors, safetensors("{\"w\":{\"dtype\":\"U8\",\"shape\":[4000000000],\"data_offsets\":[0,4000000000]}}", "", 0, ""), SKF_EFORMAT, "truncated", 1) \
    X(npy, lengthened(BYTES("\x93NUMPY\2\0\1\x40\0\0{"), 2048 * MIB), SKF_ELIMIT, "header of 16385 bytes", 1) \
    X(npy, npy("1, 1, 1, 1, 1, 1, 1, 1, 1"), SKF_ELIMIT, "more axes", 1) \
    X(npy, npy("100000, 1000"), SKF_EFORMAT, "truncated", 1) \
    X(npy, npy("4294967296, 4294967296"), SKF_EFORMAT, "truncated", 1) \
    X(idx, BYTES("\0\0\10\11"), SKF_ELIMIT, "9 axes", 1) \
    X(idx, sample_idx("file.gz", SKF_DIMS(4097, 1024, 1024), NULL), SKF_ELIMIT, "4 GiB", 1) \
    X(idx, sample_idx("file.gz", SKF_DIMS(400, 1024, 1024), NULL), SKF_EFORMAT, "truncated", 1) \
    X(idx, sample_idx("file", SKF_DIMS(400, 1024, 1024), NULL), SKF_EFORMAT, "truncated", 1) \
    X(idx, gzip_of_noise(600), SKF_EFORMAT, "truncated", 8) \
    X(cifar, lengthened(BYTES("\1"), 2048 * MIB), SKF_EFORMAT, "whole number of records", 1) \
    X(tokens, lengthened(BYTES("\1"), 2048 * MIB), SKF_EFORMAT, "needs one more than the context", 1) \
    X(image, lengthened(png(8, 8), 1024 * MIB + 1), SKF_ELIMIT, "limit for an image", 1) \
    X(image, lengthened(png(16385, 16384), MIB / 8), SKF_ELIMIT, "claims 16385 x 16384 pixels", 1) \
    X(image, png((1 << 20) + 1, 1), SKF_ELIMIT, "limit for a side", 1) \
    X(image, png(16384, 16384), SKF_EFORMAT, "cannot hold", 1) \
    X(image, lengthened(png(16384, 16384), MIB / 8), SKF_EFORMAT, "damaged PNG", 1) \
    X(image, jpeg(BASELINE, 16385), SKF_ELIMIT, "claims 16385 x 16385 pixels", 1) \
    X(image, jpeg(BASELINE, 16384), SKF_EFORMAT, "cannot hold", 1) \
    X(image, lengthened(jpeg(BASELINE, 16384), MIB), SKF_EFORMAT, "damaged JPEG", 16) \
    X(image, jpeg(PROGRESSIVE, 16384), SKF_EFORMAT, "cannot hold", 1) \
    X(image, jpeg(ARITHMETIC_PROGRESSIVE, 16384), SKF_EFORMAT, "cannot hold", 1) \
    X(image, jpeg_with_scans(257), SKF_ELIMIT, "progressive scans", 1) \
    X(folder, (sample_bytes("root/" FOLDERS_16 FOLDERS_16 FOLDERS_16 FOLDERS_16 "b.png", "", 0), temp_path("root")), SKF_ELIMIT, "deeper than", 4) \
    X(onnx, lengthened(BYTES(OPSET), 2048 * MIB), SKF_ELIMIT, "2 GiB", 1) \
    X(onnx, nested_onnx(30000), SKF_ELIMIT, "too deeply", 1) \
    X(onnx, ONNX("\n\0", 1000001), SKF_ELIMIT, "", 160) \
    X(onnx, ONNX("\x2a\0", 16385), SKF_ELIMIT, "initializers", 8) \
    X(onnx, ONNX_TENSOR("\x17", "\10\1\10\1\10\1\10\1\10\1\10\1\10\1\10\1\10\1"), SKF_ELIMIT, "8 axes", 1) \
    X(onnx, ONNX_TENSOR("\x0b", "\10\x80\x80\x80\x80\1"), SKF_EFORMAT, "needs 1073741824 bytes", 1) \
    X(onnx, ONNX_TENSOR("\x1f", "\10\x80\x80\x80\x80\1\x70\1\x6a\x10\n\10location\x12\4file"), SKF_EFORMAT, "needs 1073741824 bytes", 1) \
    X(onnx, BYTES(OPSET "\x3a\x80\x80\x80\x80\4"), SKF_EFORMAT, "whole ONNX file", 1) \
    X(plans, lengthened(BYTES("\1"), 16384 * MIB), SKF_OK, "", 1)
/* clang-format on */

typedef struct {
    void (*read)(const char *path);
    const char *path;
    skf_status status;
    const char *text;
    size_t mebibytes;
} refusal;

#define COUNT_CASE(...) +1
enum { CASE_COUNT = 0 CASES(COUNT_CASE) };

static refusal make_case(int index)
{
#define MAKE_CASE(reader, file, ...) \
    if (index-- == 0)                \
        return (refusal){read_##reader, file, __VA_ARGS__};
    CASES(MAKE_CASE)
    abort();
}

TEST_LOOP(nothing_is_allocated_for_what_a_file_only_claims, CASE_COUNT)
{
    const refusal r = make_case(index);
    heap_watch();
    r.read(r.path);
    const size_t requested = heap_requested_bytes();
    ASSERT_ERROR(r.status, r.text);
    ck_assert_msg(requested <= r.mebibytes * MIB, "case %d asked for %zu bytes", index, requested);
}

TEST_LOOP(a_file_is_refused_within_a_second_and_512_mb, CASE_COUNT)
{
#ifdef __SANITIZE_ADDRESS__
    SKIP("AddressSanitizer needs terabytes of address space");
#endif
    const refusal r = make_case(index);
    const rlim_t cap = 512 * MIB;
    const pid_t child = fork(); /* whose processor time starts at zero */
    if (child == 0) {
        if (setrlimit(RLIMIT_AS, &(struct rlimit){cap, cap}) != 0 || setrlimit(RLIMIT_CPU, &(struct rlimit){1, 1}) != 0)
            _exit(EXIT_FAILURE);
        r.read(r.path);
        _exit((int)skf_error());
    }
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_msg(WIFEXITED(status) && WEXITSTATUS(status) == (int)r.status, "case %d: status %#x", index, status);
}

TEST(a_file_at_a_limit_is_read)
{
    read_image(jpeg_with_scans(256));
    read_npy(lengthened(npy("1, 1, 1, 1, 1, 1, 1, 1"), 260));
    ASSERT_OK();
}

TEST(a_large_picture_in_a_tiny_file_is_still_read)
{
    const char *path = sample_png("blank.png", skf_full(SKF_DIMS(2100, 2100), 51, .dtype = SKF_U8));
    ASSERT_NEAR(skf_min(skf_image_read(path)), 1e-6, 0.2);
}

static bool product_uses_openblas(skf_tensor ones)
{
    skf__notes notes = {0};
    skf__self()->kernel_notes = &notes;
    ASSERT_VALUES(skf_min(skf_matmul(ones, ones)), 128);
    skf__self()->kernel_notes = NULL;
    return strstr(notes.text, "openblas");
}

TEST(a_product_without_room_for_openblas_does_without_it_until_there_is)
{
#ifdef __SANITIZE_ADDRESS__
    SKIP("AddressSanitizer needs terabytes of address space");
#endif
    const skf_tensor ones = skf_ones(SKF_DIMS(128, 128), .dtype = SKF_F64);
    struct rlimit before;
    ck_assert_int_eq(getrlimit(RLIMIT_AS, &before), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_AS, &(struct rlimit){300 * MIB, before.rlim_max}), 0);
    ck_assert(!product_uses_openblas(ones));
    ck_assert_int_eq(setrlimit(RLIMIT_AS, &before), 0);
    ck_assert(product_uses_openblas(ones));
}
