/** @file
 * Importing an ONNX file as a trainable module. */
#ifndef SKIFF_ONNX_IMPORT_H
#define SKIFF_ONNX_IMPORT_H

#include "module.h"

SKF_BEGIN_DECLS

/** Reads an ONNX file as a trainable module. skf_forward() runs a graph that has one input and one output. */
skf_module *skf_onnx_import(const char *path);
/** Runs an imported graph that has any number of inputs and outputs. */
skf_status skf_onnx_run(skf_module *m, const skf_tensor *inputs, size_t n_inputs, skf_tensor *outputs,
                        size_t n_outputs);

SKF_END_DECLS

#endif
