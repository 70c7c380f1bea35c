/* Reading back what export wrote. */
#ifndef SKF_TESTS_ONNX_EXPORTED_H
#define SKF_TESTS_ONNX_EXPORTED_H

#include "onnx/onnx.pb-c.h"
#include "tests/test.h"

/* The model in a file. Valid until the next call. */
const Onnx__ModelProto *read_exported(const char *path);
/* The types of its nodes in order, separated by spaces. Valid until the next call. */
const char *node_types(const Onnx__ModelProto *model);
/* These two fail the test if there is no such thing. */
const Onnx__TensorProto *find_initializer(const Onnx__ModelProto *model, const char *name);
const Onnx__AttributeProto *find_attribute(const Onnx__NodeProto *node, const char *name);
/* The values of an initializer that is stored in the file itself. */
skf_tensor initializer_values(const Onnx__ModelProto *model, const char *name);

#endif
