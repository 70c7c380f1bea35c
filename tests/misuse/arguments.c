/* Numbers, lists, options, text and paths, each valid unless it is spoiled. */
#include "tests/misuse/misuse.h"
#include "tests/numbers.h"
#include "tests/sample_files.h"

#include <string.h>

int below(int64_t limit)
{
    return limit > 0 ? draw_below(&now.random, limit) : 0;
}

bool one_in(int count)
{
    return below(count) == 0;
}

bool rarely(int count)
{
    return !now.plain && one_in(count);
}

bool wild(void)
{
    return draw_between(&now.random, 0, 1) < now.wildness;
}

int32_t small(int32_t valid)
{
    if (!wild())
        return valid;
    return one_in(2) ? below(8) - 2 : PICK(int32_t, 9, -100, 257, 1 << 16, 1 << 30, INT32_MAX, INT32_MIN);
}

int64_t number(int64_t valid)
{
    if (!wild())
        return valid;
    return one_in(2) ? below(8) - 2
                     : PICK(int64_t, 9, -100, 257, INT32_MAX, INT32_MIN, INT64_C(1) << 32, INT64_C(1) << 40,
                            INT64_C(1) << 59, INT64_C(1) << 62, INT64_MAX, INT64_MIN, INT64_MIN + 1);
}

double real(double valid)
{
    if (!wild())
        return valid;
    return PICK(double, 0, -0.0, SKF_ZERO, 5e-324, 1e-30, 0.5, 1, -1, 2, 1e10, 0x1p63, 1e300, -1e300, DBL_MAX, NAN,
                INFINITY, -INFINITY);
}

bool flag(void)
{
    return one_in(2);
}

int choice(int count)
{
    return wild() ? PICK(int, -1, count, 1000, INT32_MAX, INT32_MIN) : below(count);
}

size_t up_to(size_t count)
{
    return wild() ? (size_t)below((int64_t)count) : count;
}

size_t limited(size_t count)
{
    return wild() ? PICK(size_t, SIZE_MAX, SIZE_MAX / 8 + 1, (size_t)1 << 32) : up_to(count);
}

skf_dims dims(skf_dims valid)
{
    if (!wild())
        return valid;
    const double wildness = now.wildness;
    now.wildness = 1;
    const int way = below(8);
    if (way == 0) {
        valid.rank = PICK(int32_t, -1, 0, SKF_MAX_RANK + 1, INT32_MAX, INT32_MIN);
    } else if (way == 1) {
        valid.dim[SKF_MAX_RANK - 1] = 1;
    } else if (way < 4) {
        valid = (skf_dims){.rank = below(SKF_MAX_RANK + 1)};
        for (int32_t i = 0; i < valid.rank; i++)
            valid.dim[i] = one_in(4) ? number(0) : below(4);
    } else {
        valid.dim[below(valid.rank)] = number(0);
    }
    now.wildness = wildness;
    return valid;
}

int axis(void)
{
    return small(below(now.shape.rank) - (one_in(2) ? now.shape.rank : 0));
}

skf_dims axes(void)
{
    skf_dims chosen = {0};
    for (int32_t i = 0; i < now.shape.rank; i++)
        if (one_in(2))
            chosen.dim[chosen.rank++] = one_in(2) ? i : i - now.shape.rank;
    return dims(chosen);
}

skf_dims permutation(void)
{
    skf_dims order = {.rank = now.shape.rank};
    for (int32_t i = 0; i < order.rank; i++) {
        const int other = below(i + 1);
        order.dim[i] = order.dim[other];
        order.dim[other] = i;
    }
    return dims(order);
}

skf_dtype dtype(skf_dtype valid)
{
    return wild() ? (skf_dtype)choice(SKF_BOOL + 1) : valid;
}

const char *text(const char *valid)
{
    static char endless[5000];
    if (!wild())
        return valid;
    memset(endless, 'n', sizeof endless - 1);
    return PICK(const char *, NULL, "", "0", "0.weight", "1", "weight", "no such.name", ".", "*", ",,", "=",
                "0=1,=", "%s%n", "\"\n\xff", endless);
}

/* Never a real GPU, whose runtime would take longer to start than the whole test takes. */
const char *device(void)
{
    return wild()      ? PICK(const char *, "", "CPU", "cpu:1", "tpu", "cuda:", "cuda:x", "cuda:-1")
           : one_in(2) ? "cpu"
                       : NULL;
}

const void *spoil_options(void *options)
{
    struct {
        SKF__HEADER;
    } header;
    if (!wild())
        return options;
    memcpy(&header, options, sizeof header);
    header.struct_size = PICK(uint32_t, 0, 3, header.struct_size - 1, header.struct_size + 1, UINT32_MAX);
    memcpy(options, &header, sizeof header);
    return one_in(2) ? options : NULL;
}

static const char *network_file(file_kind which)
{
    skf_module *m = new_network();
    const char *path = temp_path(which == ONNX ? "network.onnx" : "network.safetensors");
    if (which == ONNX)
        skf_onnx_export(path, m, skf_zeros(SKF_DIMS(2, 2, 4, 4)), .dynamic_batch = true);
    else
        skf_save(path, m);
    skf_module_free(m);
    return path;
}

static const char *make_file(file_kind which)
{
    SKF_SCOPED;
    static const uint8_t zeros[2 * 3073];
    switch (which) {
    case NPY:
        skf_npy_write(temp_path("array.npy"), skf_ones(SKF_DIMS(3, 2, 4, 4)));
        return temp_path("array.npy");
    case PNG:
        return sample_png("images/a/1.png", sample_picture(6, 5));
    case JPEG:
        return sample_jpeg("images/b/2.jpg", 6, 5, (jpeg_form){0});
    case IDX_IMAGES:
        return sample_idx("images.idx", SKF_DIMS(3, 4, 4), zeros);
    case IDX_LABELS:
        return sample_idx("labels.idx", SKF_DIMS(3), zeros);
    case CIFAR:
        return sample_bytes("data_batch_1.bin", zeros, sizeof zeros);
    case FOLDER:
        make_file(PNG);
        make_file(JPEG);
        return temp_path("images");
    default:
        return network_file(which);
    }
}

/* None has the form of a hub's "owner/model". */
static const char *bad_path(void)
{
    static char endless[5000] = "./";
    memset(endless + 2, 'n', sizeof endless - 3);
    return PICK(const char *, NULL, "", ".", "./no/such/folder", endless);
}

const char *input_path(file_kind which)
{
    static const char *made[FILE_KINDS];
    if (wild()) {
        if (one_in(2))
            return bad_path();
        which = below(FILE_KINDS);
    }
    if (!made[which]) {
        skf_error_clear();
        made[which] = make_file(which);
        ASSERT_OK();
    }
    return made[which];
}

const char *output_path(void)
{
    return wild() ? bad_path() : "./output";
}
