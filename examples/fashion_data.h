/* Finding Fashion-MNIST, for the examples that train on it. */
#ifndef EXAMPLES_FASHION_DATA_H
#define EXAMPLES_FASHION_DATA_H

#include <limits.h>
#include <skiff.h>
#include <stdio.h>
#include <unistd.h>

/* Where the Debian package dataset-fashion-mnist puts it. */
#define FASHION_FOLDER "/usr/share/datasets/fashion-mnist"

/* The plain file if there is one, and otherwise the compressed one. */
static inline const char *idx_path(char path[PATH_MAX], const char *folder, const char *part, const char *kind)
{
    snprintf(path, PATH_MAX, "%s/%s-%s-ubyte", folder, part, kind);
    if (access(path, F_OK) != 0)
        snprintf(path, PATH_MAX, "%s/%s-%s-ubyte.gz", folder, part, kind);
    return path;
}

/* `part` is "train" or "t10k". */
static inline skf_dataset *fashion_dataset(const char *folder, const char *part)
{
    char images[PATH_MAX], labels[PATH_MAX];
    return skf_dataset_idx(idx_path(images, folder, part, "images-idx3"),
                           idx_path(labels, folder, part, "labels-idx1"));
}

#endif
