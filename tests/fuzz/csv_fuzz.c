/* Fuzzes the reader of CSV tables. */
#include "tests/fuzz/fuzz.h"

#include <stdio.h>

bool fuzz_seed(int index, const char *path)
{
    static const char *const tables[] = {"x,y\n1.5,2\n\"-3,000.5e2\",0\n",
                                         "sep=;\nTitle;\n\nx;\"y\"\r\n1.234,5;TRUE\n;\n;1\n",
                                         "x\ty\tz\t\nNA\t1\t1 000\t\ninf\t0\t2\n"};
    FILE *file = index < 3 ? fopen(path, "w") : NULL;
    return file && fputs(tables[index], file) >= 0 && fclose(file) == 0;
}

static void go_on(void)
{
    if (skf_error() != SKF_ENOMEM)
        skf_error_clear();
}

void fuzz_read(const char *path)
{
    skf_csv_read(path, NULL, .no_header = true, .dtype = SKF_I64);
    go_on();
    skf_csv_read(path, NULL, .dtype = SKF_U8);
    go_on();
    fuzz_load(skf_dataset_csv(path, NULL, "y", .classify = true, .allow_missing = true));
}
