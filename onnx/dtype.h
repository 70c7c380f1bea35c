/* What export and import agree on: element types, and the mark of a constant. */
#ifndef SKF_ONNX_DTYPE_H
#define SKF_ONNX_DTYPE_H

#include "onnx/onnx.pb-c.h"
#include "skiff/tensor.h"

/* The doc_string that skiff gives an initializer which was no parameter. */
#define SKF__ONNX_NOT_LEARNED "not learned"

/* The TensorProto.DataType of a dtype. */
static inline int32_t skf__onnx_type(skf_dtype dtype)
{
    static const int32_t types[] = {
        [SKF_F32] = ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT,   [SKF_F64] = ONNX__TENSOR_PROTO__DATA_TYPE__DOUBLE,
        [SKF_F16] = ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT16, [SKF_BF16] = ONNX__TENSOR_PROTO__DATA_TYPE__BFLOAT16,
        [SKF_I64] = ONNX__TENSOR_PROTO__DATA_TYPE__INT64,   [SKF_I32] = ONNX__TENSOR_PROTO__DATA_TYPE__INT32,
        [SKF_I8] = ONNX__TENSOR_PROTO__DATA_TYPE__INT8,     [SKF_U8] = ONNX__TENSOR_PROTO__DATA_TYPE__UINT8,
        [SKF_BOOL] = ONNX__TENSOR_PROTO__DATA_TYPE__BOOL,
    };
    return types[dtype];
}

/* The dtype that is exactly this TensorProto.DataType, or SKF_DEFAULT_DTYPE. */
static inline skf_dtype skf__onnx_dtype(int64_t type)
{
    for (int dtype = SKF_F32; dtype <= SKF_BOOL; dtype++)
        if (skf__onnx_type((skf_dtype)dtype) == type)
            return (skf_dtype)dtype;
    return SKF_DEFAULT_DTYPE;
}

#endif
