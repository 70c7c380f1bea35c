/** @file
 * Importing an ONNX file as a trainable module. */
#ifndef SKIFF_ONNX_IMPORT_H
#define SKIFF_ONNX_IMPORT_H

#include "module.h"

SKF__BEGIN_DECLS

/** Options of skf_onnx_import_with(). */
typedef struct {
    SKF__HEADER;
    /** Batch norms that were exported for evaluation follow skf_module_train(), and update their statistics as PyTorch
     * does. If the exporter has folded them all away, this is SKF_EUNSUPPORTED. */
    bool train_batch_norm;
    bool allow_folded; /**< print no warning about parameters that the exporter has merged or renamed */
} skf_onnx_import_options;
/** Reads an ONNX file, of opset 7 to 29, as a trainable module on the thread's device. The module has the graph's
 * inputs and outputs. Initializers keep their names. Operators that skiff lacks are all named in one
 * SKF_EUNSUPPORTED, and a damaged file is SKF_EFORMAT. */
skf_module *skf_onnx_import_with(const char *path, const skf_onnx_import_options *options);
/** The same with no options. */
skf_module *skf_onnx_import(const char *path);
#define skf_onnx_import(...) SKF__CALL1(skf_onnx_import_with, skf_onnx_import_options, __VA_ARGS__, )
/** Runs an imported graph. The counts must be the graph's. On failure every output is poison. */
skf_status skf_onnx_run(skf_module *m, const skf_tensor *inputs, size_t input_count, skf_tensor *outputs,
                        size_t output_count);
/** The name of an imported graph's input, valid for m's life, or NULL with no error past the last one. */
const char *skf_onnx_input_name(skf_module *m, size_t index);
/** The same for its outputs. */
const char *skf_onnx_output_name(skf_module *m, size_t index);

SKF__END_DECLS

#endif
