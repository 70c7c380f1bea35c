/* Every op sample is exported and imported again, and gives what it gave. */
#include "tests/samples/trial.h"

#include <string.h>

static const sample *exported_row;

static void call_row(skf_module *m, const skf_tensor *inputs, skf_tensor *outputs)
{
    (void)m;
    outputs[0] = exported_row->call(inputs);
}

static bool is_refused(const sample *row, int32_t opset, skf_tensor x)
{
    static const char *const never[] = {"cholesky", "ctc_loss", "inverse",         "nms",
                                        "slogdet",  "solve",    "solve_triangular"};
    bool listed = strcmp(row->op, "grid_sample") == 0 && opset < 20 && skf_shape(x).rank == 5;
    for (size_t i = 0; i < sizeof never / sizeof *never; i++)
        listed |= strcmp(row->op, never[i]) == 0;
    return listed;
}

/* What the error says of an indexing op that cannot be exported, or NULL. */
static const char *indexing_refusal(const sample *row, skf_onnx_target target, int32_t opset)
{
    if (row->traits & SAMPLE_READS)
        return "reads a value";
    if (strstr(row->op, "_shift"))
        return target == SKF_ONNX_STANDARD ? NULL : "only the standard target shifts";
    const bool takes_integers = strstr(row->op, "bitwise_") && row->inputs[0].dtype != SKF_BOOL;
    return opset < 18 && (takes_integers || strstr(row->text, "SCATTER_AM")) ? "opset 18" : NULL;
}

static void round_trip(const sample *row, int variant)
{
    static const struct {
        skf_onnx_target target;
        int32_t opset;
    } variants[] = {{SKF_ONNX_STANDARD, 0}, {SKF_ONNX_STANDARD, 24}, {SKF_ONNX_TENSORRT, 0}};
    /* Random graphs agree only in distribution, which `make conformance` checks. */
    if (row->traits & SAMPLE_RANDOM)
        return;
    skf_tensor x[SAMPLE_INPUTS] = {skf_ones(SKF_DIMS(1))}, actual = SKF_NONE;
    const size_t count = sample_input_count(row) > 0 ? (size_t)sample_input_count(row) : 1;
    if (sample_input_count(row) > 0)
        sample_inputs(row, SKF_F32, x);
    exported_row = row;
    skf_module *container = skf_module_new(NULL, 0);
    skf_onnx_export_many(temp_path("sample.onnx"), container, call_row, x, count, 1, .target = variants[variant].target,
                         .opset = variants[variant].opset);
    skf_module_free(container);
    if (is_refused(row, variants[variant].opset, x[0])) {
        ASSERT_ERROR(SKF_EUNSUPPORTED, row->op);
        return;
    }
    const char *reason = indexing_refusal(row, variants[variant].target, variants[variant].opset);
    if (reason) {
        ASSERT_ERROR(SKF_EUNSUPPORTED, reason);
        return;
    }
    skf_module *imported = skf_onnx_import(temp_path("sample.onnx"));
    skf_onnx_run(imported, x, count, &actual, 1);
    skf_module_free(imported);
    const skf_tensor expected = row->call(x);
    if (report_error(row, "round trip"))
        return;
    if (skf_dtype_of(actual) != skf_dtype_of(expected))
        report_sample(row, "the imported graph gives another dtype");
    trial ours = {.output = expected}, theirs = {.output = actual};
    for (size_t i = 0; i < count; i++)
        ours.inputs[i] = theirs.inputs[i] = x[i];
    compare_trials(row, "round trip", &theirs, &ours, SKF_F32);
}

TEST_LOOP(every_sample_survives_export_and_import, 3)
{
    walk_samples(round_trip, index);
}

static void attend_causally(skf_module *m, const skf_tensor *inputs, skf_tensor *outputs)
{
    (void)m;
    outputs[0] = skf_attention(inputs[0], inputs[0], inputs[0], .mask = inputs[1], .causal = true);
}

TEST(a_far_mask_does_not_round_exported_scores)
{
    const skf_tensor x[] = {skf_randn(SKF_DIMS(5, 4)),
                            skf_from(SKF_FLOATS(-INFINITY, -1e9F, -1e9F, 0, 1), SKF_DIMS(5))};
    skf_module *container = skf_module_new(NULL, 0);
    skf_onnx_export_many(temp_path("far.onnx"), container, attend_causally, x, 2, 1);
    skf_module_free(container);
    skf_module *imported = skf_onnx_import(temp_path("far.onnx"));
    skf_tensor actual = SKF_NONE, expected;
    skf_onnx_run(imported, x, 2, &actual, 1);
    skf_module_free(imported);
    attend_causally(NULL, x, &expected);
    ASSERT_CLOSE(actual, expected, 1e-6);
}
