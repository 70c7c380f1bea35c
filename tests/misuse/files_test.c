/* Misuse of the readers of archives, masks and tables. */
#include "tests/misuse/misuse.h"
#include "tests/sample_archives.h"
#include "tests/sample_files.h"

MISUSE(load_tensor)
{
    const char *path = temp_path("archive");
    write_sample_archive(path, (int)below(SAMPLE_ARCHIVES - 1));
    TRY(load_tensor, wild() ? input_path(WEIGHTS) : OR_NULL(path), wild() ? "" : OR_NULL("bias"));
}

static const char *mask(void)
{
    return sample_bytes("masks/1.pgm", "P2 2 1 9\n1 2", 12);
}

MISUSE_CALL(mask_read, wild() ? input_path(JPEG) : OR_NULL(mask()))

MISUSE(dataset_masks_with)
{
    mask();
    sample_bytes("photos/1.pgm", "P2 2 1 9\n3 4", 12);
    TRY(dataset_masks_with, wild() ? input_path(FOLDER) : OR_NULL(temp_path("photos")),
        wild() ? input_path(PNG) : OR_NULL(temp_path("masks")),
        OPTIONS(skf_dataset_masks_options, .image_suffix = wild() ? "1" : NULL,
                .mask_suffix = wild() ? "longer than a name" : NULL, .binary = flag(), .skip_unpaired = flag()));
}

static const char *table(void)
{
    return wild() ? input_path(NPY) : sample_bytes("table.csv", "x,y\n1,0\n0,1", 11);
}

static const char *columns(const char *usual)
{
    return wild() ? PICK(const char *, NULL, "", ",", "\"x", "z", "x\ny", "x,y") : usual;
}

#define CSV_OPTIONS(classifies)                                                                               \
    OPTIONS(skf_csv_options, .dtype = dtype(SKF_F32), .separator = (char)small(0), .decimal = (char)small(0), \
            .header_line = number(below(2)), .no_header = wild(), .allow_missing = flag(), .classify = classifies)

MISUSE_CALL(csv_read_with, table(), columns("y"), CSV_OPTIONS(wild()))
MISUSE_CALL(dataset_csv_with, table(), columns("x"), columns("y"), CSV_OPTIONS(flag()))
