/* What export and import agree on: element types, and the mark of a constant. */
#ifndef SKF_ONNX_DTYPE_H
#define SKF_ONNX_DTYPE_H

#include "core/dtype_table.h"
#include "onnx/onnx.pb-c.h"

/* The doc_string that skiff gives an initializer which was no parameter. */
#define SKF__ONNX_NOT_LEARNED "not learned"

/* The TensorProto.DataType of a dtype. */
static inline int32_t skf__onnx_type(skf_dtype dtype)
{
    static const int32_t types[] = {SKF__DTYPES(SKF__IN_ONNX)};
    return types[dtype];
}

/* The dtype that is exactly this TensorProto.DataType, or SKF_DEFAULT_DTYPE. */
static inline skf_dtype skf__onnx_dtype(int64_t type)
{
    for (int dtype = SKF_F32; dtype < SKF__DTYPE_END; dtype++)
        if (skf__onnx_type((skf_dtype)dtype) == type)
            return (skf_dtype)dtype;
    return SKF_DEFAULT_DTYPE;
}

#endif
