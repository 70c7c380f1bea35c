/* The functions of protobuf-c, which is loaded on first use. */
#ifndef SKF_FORMATS_PROTOBUF_H
#define SKF_FORMATS_PROTOBUF_H

#include "core/library.h"

#include <protobuf-c/protobuf-c.h>

/* clang-format off */
#define SKF__PROTOBUF_FUNCTIONS(X) \
    X(protobuf_c_message_get_packed_size) X(protobuf_c_message_pack) X(protobuf_c_message_pack_to_buffer) \
    X(protobuf_c_message_unpack) X(protobuf_c_message_free_unpacked) X(protobuf_c_message_descriptor_get_field)
/* clang-format on */

typedef struct {
    SKF__PROTOBUF_FUNCTIONS(SKF__POINTER_TO)
} skf__protobuf_functions;

/* Comes before any message is packed or unpacked. False after an error. */
bool skf__require_protobuf(const char *who);
const skf__protobuf_functions *skf__protobuf(void);

/* mk/protobuf.mk puts this header in front of the code that protoc-c writes. */
#ifdef SKF__GENERATED
#define protobuf_c_message_get_packed_size skf__protobuf()->protobuf_c_message_get_packed_size
#define protobuf_c_message_pack skf__protobuf()->protobuf_c_message_pack
#define protobuf_c_message_pack_to_buffer skf__protobuf()->protobuf_c_message_pack_to_buffer
#define protobuf_c_message_unpack skf__protobuf()->protobuf_c_message_unpack
#define protobuf_c_message_free_unpacked skf__protobuf()->protobuf_c_message_free_unpacked
#endif

#endif
