/* Reading ONNX's messages from files, within limits, and its tensors into skiff's. */
#ifndef SKF_ONNX_IMPORT_PROTO_H
#define SKF_ONNX_IMPORT_PROTO_H

#include "onnx/dtype.h"

#define SKF__IMPORT "onnx_import"

/* The file as one message of this type, or NULL after an error. */
void *skf__read_message(const char *path, const ProtobufCMessageDescriptor *type);
void skf__free_message(void *message); /* accepts NULL */

/* A host tensor. `path` is the file that held the message, and external data must lie in its folder. The message loses
 * its raw bytes, so that a model is not in memory twice. */
skf_tensor skf__take_tensor(Onnx__TensorProto *proto, const char *path);

/* An optional string field. */
static inline const char *skf__text(const char *field)
{
    return field ? field : "";
}

#endif
