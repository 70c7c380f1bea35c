/* Reading ONNX's messages from files, within limits, and its tensors into skiff's. */
#ifndef SKF_ONNX_IMPORT_PROTO_H
#define SKF_ONNX_IMPORT_PROTO_H

#include "onnx/dtype.h"

#define SKF__IMPORT "onnx_import"

/* The file as one message of this type, or NULL after an error. */
void *skf__read_message(const char *path, const ProtobufCMessageDescriptor *type);
void skf__free_message(void *message); /* accepts NULL */

/* The value of a key in a message's list of metadata, to be freed, or NULL. The list is the field with this number,
 * which ONNX's schema may be too old to know. */
char *skf__onnx_metadata(const ProtobufCMessage *message, uint32_t field, const char *key);

/* The file that held some tensors, and how much they have taken from files beside it. Its maker frees `files`. */
typedef struct {
    const char *path;
    struct skf__data_file *files;
    size_t file_count, file_capacity;
} skf__tensor_source;

/* A host tensor. External data must lie in the source's folder. The message loses its raw bytes, so that a model is not
 * in memory twice. */
skf_tensor skf__take_tensor(Onnx__TensorProto *proto, skf__tensor_source *source);

/* An optional string field. */
static inline const char *skf__text(const char *field)
{
    return field ? field : "";
}

#endif
