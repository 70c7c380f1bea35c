/* Small PyTorch files and .npz archives, put together byte by byte, for the tests and as the fuzzer's seeds. */
#ifndef SKF_TESTS_SAMPLE_ARCHIVES_H
#define SKF_TESTS_SAMPLE_ARCHIVES_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <zlib.h>

typedef struct {
    const char *name;
    const void *data;
    size_t size;
} sample_member;
#define MEMBER(name, literal) ((sample_member){name, literal, sizeof(literal) - 1})

/* Pieces of pickles. A text starts with its length, and a tuple of numbers is such as "K\2K\3\x86". */
#define PY_TEXT(length, text) "U" length text
#define PY_STORAGE(older)                  \
    "(U\7storagectorch\nFloatStorage\nU\1" \
    "0U\3cpuK\6" older "tQ"
#define PY_VIEW(storage, offset, shape, strides) \
    "ctorch._utils\n_rebuild_tensor_v2\n(" storage "K" offset shape strides "\x89}tR"
#define PY_MATRIX(storage) PY_VIEW(storage, "\0", "K\2K\3\x86", "K\3K\1\x86")
/* {"weight": [[0, 2, 4], [1, 3, 5]], "bias": [4, 5]}, as two views of the storage 0 to 5. */
#define PY_LINEAR(storage, weight, bias)                                                                     \
    "ccollections\nOrderedDict\n)R(" weight PY_VIEW(storage, "\0", "K\2K\3\x86", "K\1K\2\x86") bias PY_VIEW( \
        storage, "\4", "K\2\x85", "K\1\x85") "u"
#define PY_PLAIN_LINEAR(storage) PY_LINEAR(storage, PY_TEXT("\6", "weight"), PY_TEXT("\4", "bias"))

static const float sample_storage[] = {0, 1, 2, 3, 4, 5};

static inline void put_number(FILE *file, uint64_t number, size_t bytes)
{
    fwrite(&number, 1, bytes, file);
}

/* What a member's header and its entry in the directory share, up to the length of the extra field. */
static inline void put_description(FILE *file, const sample_member *member, size_t packed_size)
{
    put_number(file, 20, 4);
    put_number(file, packed_size == member->size ? 0 : Z_DEFLATED, 6);
    put_number(file, crc32(0, member->data, (uInt)member->size), 4);
    put_number(file, packed_size, 4);
    put_number(file, member->size, 4);
    put_number(file, strlen(member->name), 4);
}

/* Of up to eight members. With `deflated`, it packs those that come to less than 64 KiB. */
static inline bool write_zip(const char *path, const sample_member *members, size_t count, bool deflated)
{
    enum { ZLIB_HEADER = 2, ZLIB_FRAME = 6 };
    static uint8_t packed[1 << 16];
    FILE *file = fopen(path, "wb");
    size_t starts[8], sizes[8];
    for (size_t i = 0; i < count; i++) {
        uLongf size = sizeof packed;
        const bool packs = deflated && compress(packed, &size, members[i].data, members[i].size) == Z_OK &&
                           size - ZLIB_FRAME != members[i].size;
        starts[i] = (size_t)ftell(file);
        sizes[i] = packs ? size - ZLIB_FRAME : members[i].size;
        fputs("PK\3\4", file);
        put_description(file, &members[i], sizes[i]);
        fputs(members[i].name, file);
        fwrite(packs ? packed + ZLIB_HEADER : members[i].data, 1, sizes[i], file);
    }
    const size_t directory = (size_t)ftell(file);
    for (size_t i = 0; i < count; i++) {
        fputs("PK\1\2", file);
        put_number(file, 20, 2);
        put_description(file, &members[i], sizes[i]);
        put_number(file, 0, 6);
        put_number(file, starts[i] << 32, 8);
        fputs(members[i].name, file);
    }
    const size_t end = (size_t)ftell(file);
    put_number(file, 0x06054b50, 8);
    put_number(file, count << 16 | count, 4);
    put_number(file, end - directory, 4);
    put_number(file, directory, 6);
    return fclose(file) == 0;
}

/* `value` is a pickle's instructions, up to its end. */
#define WRITE_TORCH(path, value) write_torch(path, MEMBER("net/data.pkl", "\x80\2" value "."))
static inline bool write_torch(const char *path, sample_member pickle)
{
    return write_zip(path, (sample_member[]){pickle, {"net/data/0", sample_storage, sizeof sample_storage}}, 2, false);
}

static inline bool write_old_torch(const char *path)
{
    static const char pickles[] =
        "\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\2M\xe9\3.\x80\2}.\x80\2" PY_PLAIN_LINEAR(
            PY_STORAGE("N")) ".\x80\2]U\1"
                             "0a.";
    FILE *file = fopen(path, "wb");
    fwrite(pickles, 1, sizeof pickles - 1, file);
    put_number(file, 6, 8);
    fwrite(sample_storage, 1, sizeof sample_storage, file);
    return fclose(file) == 0;
}

static inline bool write_npz(const char *path, bool deflated)
{
    const sample_member arrays[] = {
        MEMBER("weight.npy",
               "\x93NUMPY\1\0\x38\0{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3)}\0\0\0\1\0\2\0\3\0\4\0\5"),
        MEMBER("bias.npy", "\x93NUMPY\1\0\x37\0{'descr': '|u1', 'fortran_order': False, 'shape': (2,)}\4\5")};
    return write_zip(path, arrays, 2, deflated);
}

enum { SAMPLE_ARCHIVES = 5 };

/* The weight and the bias of PY_LINEAR in each kind of file. Only in the last are they nested, and behind a prefix. */
static inline bool write_sample_archive(const char *path, int index)
{
    if (index == 0)
        return WRITE_TORCH(path, PY_PLAIN_LINEAR(PY_STORAGE("")));
    if (index < 4)
        return index == 1 ? write_old_torch(path) : write_npz(path, index == 3);
    return WRITE_TORCH(
        path, "}q\0(U\5epochK\3U\4argscargparse\nNamespace\n)\x81}bU\11optimizer}K\0" PY_MATRIX(
                  PY_STORAGE("")) "sU\4selfh\0U\12state_dict" PY_LINEAR(PY_STORAGE(""), PY_TEXT("\15", "module.weight"),
                                                                        PY_TEXT("\13", "module.bias")) "u");
}

#endif
