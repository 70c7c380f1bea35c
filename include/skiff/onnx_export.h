/** @file
 * Exporting a module to ONNX by tracing it. */
#ifndef SKIFF_ONNX_EXPORT_H
#define SKIFF_ONNX_EXPORT_H

#include "module.h"

SKF_BEGIN_DECLS

/** The runtime whose rules a graph follows. */
typedef enum { SKF_ONNX_STANDARD, SKF_ONNX_TENSORRT, SKF_ONNX_POPART } skf_onnx_target;
/** Options of skf_onnx_export_with(). */
typedef struct {
    SKF__HEADER;
    skf_onnx_target target;
    bool dynamic_batch;
} skf_onnx_options;
/** Runs m on `example` in evaluation mode, and writes the ops that it called. */
skf_status skf_onnx_export_with(const char *path, skf_module *m, skf_tensor example, const skf_onnx_options *options);
#define skf_onnx_export(...) SKF__CALL3(skf_onnx_export_with, skf_onnx_options, __VA_ARGS__, )

SKF_END_DECLS

#endif
