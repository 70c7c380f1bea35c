/* Stands in for ONNX and for TensorBoard's event files. */
#include "minimal/left_out.h"
#include "skiff/onnx_export.h"
#include "skiff/onnx_import.h"
#include "train/logs/metrics.h"

static void refuse(const char *who)
{
    SKF__LEFT_OUT("protobuf", who, "ONNX");
}

skf_status skf_onnx_export_with(const char *path, skf_module *m, skf_tensor example, const skf_onnx_options *options)
{
    refuse("onnx_export");
    return skf_error();
}

skf_status skf_onnx_export_many_with(const char *path, skf_module *m, skf_onnx_forward forward,
                                     const skf_tensor *examples, size_t input_count, size_t output_count,
                                     const skf_onnx_options *options)
{
    refuse("onnx_export_many");
    return skf_error();
}

skf_onnx_value skf_onnx_node_with(skf_onnx_graph *graph, const char *type, const skf_onnx_value *inputs,
                                  size_t input_count, const skf_onnx_node_options *options)
{
    refuse("onnx_node");
    return 0;
}

skf_onnx_value skf_onnx_constant(skf_onnx_graph *graph, skf_tensor t)
{
    refuse("onnx_constant");
    return 0;
}

skf_dims skf_onnx_input_shape(skf_onnx_graph *graph, size_t input)
{
    refuse("onnx_input_shape");
    return (skf_dims){0};
}

int32_t skf_onnx_opset(skf_onnx_graph *graph)
{
    refuse("onnx_opset");
    return 0;
}

skf_module *skf_onnx_import_with(const char *path, const skf_onnx_import_options *options)
{
    refuse("onnx_import");
    return NULL;
}

skf_module *(skf_onnx_import)(const char *path)
{
    refuse("onnx_import");
    return NULL;
}

skf_status skf_onnx_run(skf_module *m, const skf_tensor *inputs, size_t input_count, skf_tensor *outputs,
                        size_t output_count)
{
    refuse("onnx_run");
    return skf_error();
}

const char *skf_onnx_input_name(skf_module *m, size_t index)
{
    refuse("onnx_input_name");
    return NULL;
}

const char *skf_onnx_output_name(skf_module *m, size_t index)
{
    refuse("onnx_output_name");
    return NULL;
}

bool skf__events_open(skf__log_file *file, const char *folder, int64_t resume_step, double time, const char *who)
{
    return SKF__LEFT_OUT("protobuf", who, "TensorBoard's file, which .no_tensorboard skips,");
}

bool skf__events_add(const skf__log_file *file, const skf__metric *metric, const char *who)
{
    return SKF__LEFT_OUT("protobuf", who, "TensorBoard's file, which .no_tensorboard skips,");
}
