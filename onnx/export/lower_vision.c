/* Lowerings of the ops that read images at points and in boxes. */
#include "device/kernels/vision.h"
#include "onnx/export/table.h"

/* Runtimes have no GridSample for one axis, so a line is an image of one row. */
static skf_onnx_value grid_sample(skf_onnx_graph *g)
{
    const skf__grid_rule *rule = g->call->attrs;
    const int32_t axes = skf__result_shape(g)->rank - 2;
    if (rule->derivatives[0] || rule->derivatives[1] || rule->derivatives[2])
        return skf__refuse(g, "its derivative");
    if (g->opset < (axes == 3 ? 20 : 16))
        return skf__refuse(g, axes == 3 ? "of volumes before opset 20" : "before opset 16");
    skf_onnx_value x = skf__operand(g, 0), grid = skf__operand_as(g, 1, skf__dtype_of_result(g));
    if (axes == 1) {
        x = skf__emit_axis(g, "Unsqueeze", x, 2);
        grid = skf__emit_pad(g, skf__emit_axis(g, "Unsqueeze", grid, 1), &SKF_DIMS(0, 0, 0, 0), &SKF_DIMS(0, 0, 0, 1),
                             "constant", 0);
    }
    static const char *const modes[][2] = {[SKF_GRID_LINEAR] = {"bilinear", "linear"},
                                           [SKF_GRID_NEAREST] = {"nearest", "nearest"},
                                           [SKF_GRID_CUBIC] = {"bicubic", "cubic"}};
    static const char *const paddings[] = {
        [SKF_GRID_ZEROS] = "zeros", [SKF_GRID_BORDER] = "border", [SKF_GRID_REFLECTION] = "reflection"};
    skf_onnx_value y = WITH_STRING(NODE("GridSample", x, grid), "mode", modes[rule->mode][g->opset >= 20]);
    y = WITH_INT(WITH_STRING(y, "padding_mode", paddings[rule->padding]), "align_corners", rule->align_corners);
    return axes == 1 ? skf__emit_axis(g, "Squeeze", y, 2) : y;
}

/* The form that takes the largest is a composite, whose parts this replaces. */
static skf_onnx_value roi_align(skf_onnx_graph *g)
{
    const skf__roi_rule *rule = g->call->attrs;
    if (g->call->output_count > 1)
        return g->results[1] = skf__refuse(g, "its positions");
    if (g->opset < 16)
        return skf__refuse(g, "before opset 16");
    const skf_onnx_value x = skf__operand(g, 0), boxes = skf__operand_as(g, 1, skf__dtype_of_result(g));
    const skf_onnx_value images =
        skf__emit_gather(g, skf__operand(g, 1), 1, skf__emit_full(g, SKF__NO_AXES, SKF_I64, 0));
    skf_onnx_value y = NODE("RoiAlign", x, skf__emit_slice(g, boxes, 1, 1, 5, 1), skf__emit_cast(g, images, SKF_I64));
    y = WITH_INT(WITH_INT(y, "output_height", rule->bins[0]), "output_width", rule->bins[1]);
    y = WITH_FLOAT(WITH_INT(y, "sampling_ratio", rule->samples), "spatial_scale", rule->scale);
    y = WITH_STRING(y, "coordinate_transformation_mode", rule->aligned ? "half_pixel" : "output_half_pixel");
    return WITH_STRING(y, "mode", g->call->op->kernel ? "avg" : "max");
}

const skf__lowering skf__lower_vision[] = {
    {"grid_sample", grid_sample, NULL},
    {"roi_align", roi_align, NULL},
    {"nms", NULL, "its length depends on the values"},
    {0},
};
