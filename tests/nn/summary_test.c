/* The table that describes a module. */
#include "tests/test.h"

#include <stdio.h>

static const char *summary_of(skf_module *m, skf_tensor example, int32_t depth)
{
    static char text[4096];
    const char *path = temp_path("summary.txt");
    if (depth)
        skf_module_summary(m, .example = example, .depth = depth, .path = path);
    else
        skf_module_summary(m, .example = example, .path = path);
    ASSERT_OK();
    FILE *file = fopen(path, "r");
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

static skf_module *model(void)
{
    skf_module *stem = skf_nn_sequential(skf_nn_conv2d(1, 4, .kernel = 3), skf_nn_batch_norm(4));
    skf_module_set_kind(stem, "stem");
    skf_module_freeze(stem, true);
    return skf_nn_sequential(stem, skf_nn_flatten(), skf_nn_linear(144, 10));
}

TEST(a_summary_gives_shapes_and_counts_and_changes_nothing)
{
    skf_module *m = model();
    ck_assert_str_eq(summary_of(m, skf_randn(SKF_DIMS(2, 1, 8, 8)), 0),
                     "module  kind        output           parameters\n"
                     "(root)  sequential  [2, 10]               1,498\n"
                     "  0     stem        [2, 4, 6, 6]             48\n"
                     "    0   conv2d      [2, 4, 6, 6]             40  weight [4, 1, 3, 3]  bias [4]\n"
                     "    1   batch_norm  [2, 4, 6, 6]              8  weight [4]  bias [4]\n"
                     "  1     flatten     [2, 144]                  0\n"
                     "  2     linear      [2, 10]               1,450  weight [10, 144]  bias [10]\n"
                     "1,498 parameters, 1,450 trainable; 9 buffer elements; 6,032 bytes in all\n");
    ck_assert(skf_module_is_training(skf_module_child(m, "0.1")));
    ASSERT_VALUES(skf_module_tensor(m, "0.1.running_mean"), 0, 0, 0, 0);
    skf_module_free(m);
}

TEST(a_summary_stops_at_a_depth_and_reports_failures)
{
    skf_module *m = model();
    const char *text = summary_of(m, SKF_NONE, 1);
    ck_assert(strstr(text, "stem") && !strstr(text, "conv2d") && !strstr(text, "output"));
    skf_module_summary(m, .path = temp_path("no/such/folder"));
    ASSERT_ERROR(SKF_EIO, "cannot write");
    skf_module_summary(m, .example = skf_ones(SKF_DIMS(2, 3, 8, 8)));
    ASSERT_ERROR(SKF_ESHAPE, "conv2d");
    ck_assert(skf_module_is_training(m));
    skf_module_free(m);
}
