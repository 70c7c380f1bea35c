/* The op log, and the tape as a graph. */
#include "tests/debug/text.h"

#include <unistd.h>

static const char *log_at(int level)
{
    SKF_SCOPED;
    const skf_tensor x = skf_ones(SKF_DIMS(2, 3, 4, 4), .requires_grad = true);
    skf_autocast(.level = SKF_AMP_O2);
    const int terminal = dup(STDERR_FILENO);
    FILE *file = fopen(temp_path("log"), "w");
    ck_assert_ptr_nonnull(file);
    dup2(fileno(file), STDERR_FILENO);
    skf_set_log(level);
    skf_backward(skf_sum(skf_avg_pool2d(x, .kernel = 2)));
    dup2(terminal, STDERR_FILENO);
    close(terminal);
    fclose(file);
    return text_of(temp_path("log"));
}

TEST(each_level_adds_detail)
{
    ck_assert_str_eq(log_at(0), "");
    const char *text = log_at(1);
    ASSERT_CONTAINS(text, "skiff: avg_pool2d(f32[2, 3, 4, 4]) -> bf16[2, 3, 2, 2] channels-last\n");
    ASSERT_CONTAINS(text, "skiff: backward of sum(f32[]) -> bf16[2, 3, 2, 2]");
    text = log_at(2);
    ASSERT_CONTAINS(text,
                    "; input 0 cast to bf16; input 0 reordered to channels-last; 1 cast; 1 reorder; kernels: map, "
                    "map, pool");
    ck_assert_ptr_null(strstr(text, "skiff:   "));
    ASSERT_CONTAINS(log_at(3), "skiff:   to(f32[2, 3, 4, 4]) -> bf16[2, 3, 4, 4]");
    skf_set_log(4);
    ASSERT_ERROR(SKF_EINVAL, "must be 0 to 3");
}

TEST(the_graph_has_a_node_for_each_op_and_leaf)
{
    skf_module *m = new_root_module("a\"b\\");
    const skf_tensor x = skf_ones(SKF_DIMS(1, 3), .requires_grad = true);
    skf_set_check_finite(true);
    const skf_tensor y = skf_mul(skf_forward(m, x), x);
    skf_module_free(m);
    ck_assert_int_eq(skf_graph_write(temp_path("tape.dot"), y), SKF_OK);
    const char *text = text_of(temp_path("tape.dot"));
    ASSERT_CONTAINS(text, "n0 [label=\"mul\\nf32[1, 3]\\nsaves 24 bytes\"");
    ASSERT_CONTAINS(text, "n1 [label=\"sqrt\\nin 1.a\\\"b\\\\\\n");
    ASSERT_CONTAINS(text, "n4 [label=\"leaf\\nf32[1, 3]\"");
    ASSERT_CONTAINS(text, "n4 -> n0 [label=1];");
    skf_graph_write(temp_path("tape.dot"), skf_detach(y));
    ASSERT_ERROR(SKF_EGRAD, "no graph");
    skf_graph_write(temp_path("missing/tape.dot"), y);
    ASSERT_ERROR(SKF_EIO, "missing/tape.dot");
}
