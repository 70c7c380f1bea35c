/** @file
 * CSV tables as spreadsheets save them, with columns chosen by name.
 *
 * The separator, the decimal mark and the header's line are found from the file, and empty rows are left out. Whatever
 * could be read in two ways is an error that gives the line, the column and the option that settles it. */
#ifndef SKIFF_CSV_H
#define SKIFF_CSV_H

#include "data.h"

SKF__BEGIN_DECLS

/** Options of skf_csv_read_with() and skf_dataset_csv_with(). */
typedef struct {
    SKF__HEADER;
    skf_dtype dtype;     /**< SKF_F32. A number that it cannot hold is SKF_EDTYPE */
    char separator;      /**< whichever of ',', ';', a tab and '|' the header has */
    char decimal;        /**< '.' or ','; whichever the numbers show */
    int64_t header_line; /**< counting from 1; the first that names the columns */
    bool no_header;      /**< every row is data, and the columns are called "1", "2" and so on */
    bool allow_missing;  /**< an empty cell, or one such as "NA", is NaN and not an error. It needs a float dtype */
    bool classify;       /**< skf_dataset_csv(): y is one column of labels */
    /** With `classify`, the names of the classes in the order of their numbers. Any other label is then an error. */
    const char *const *classes;
    size_t class_count; /**< of `classes` */
} skf_csv_options;

/** Reads [rows, columns] onto the thread's device. `columns` is a comma-separated list of names, with double quotes
 * around any that has a comma, or NULL for all the columns that have names. TRUE and FALSE are 1 and 0. */
skf_tensor skf_csv_read_with(const char *path, const char *columns, const skf_csv_options *options);
#define skf_csv_read(...) SKF__CALL2(skf_csv_read_with, skf_csv_options, __VA_ARGS__, )

/** The rows of a table. x: [N, columns of `x`], or with NULL of all but those of `y`. y: [N, columns of `y`], or none
 * with NULL. With `classify`, y is i64 [N]: whole numbers from 0 as they are, and names numbered in byte order. */
skf_dataset *skf_dataset_csv_with(const char *path, const char *x, const char *y, const skf_csv_options *options);
#define skf_dataset_csv(...) SKF__CALL3(skf_dataset_csv_with, skf_csv_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
