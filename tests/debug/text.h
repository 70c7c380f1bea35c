/* What the tests of diagnostics share: reading what was written, and a module to watch. */
#ifndef SKF_TESTS_DEBUG_TEXT_H
#define SKF_TESTS_DEBUG_TEXT_H

#include "tests/test.h"

#include <stdio.h>
#include <string.h>

/* A small file's contents, valid until the next call. */
static inline const char *text_of(const char *path)
{
    static char text[1 << 16];
    FILE *file = fopen(path, "r");
    ck_assert_ptr_nonnull(file);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

#define ASSERT_CONTAINS(text, part) ck_assert_msg(strstr(text, part), "no \"%s\" in: %.1500s", part, text)

static inline skf_tensor root_forward(skf_module *self, skf_tensor x)
{
    (void)self;
    return skf_sqrt(x);
}

/* sqrt(relu(x)), whose root is in the module "1.NAME". */
static inline skf_module *new_root_module(const char *name)
{
    skf_module *inner = skf_nn_sequential(skf_nn_relu());
    skf_module_add(inner, name, skf_module_new(root_forward, 0));
    return skf_nn_sequential(skf_nn_flatten(), inner);
}

#endif
