/* The one table of element types, from which every other list of them is made. */
#ifndef SKF_CORE_DTYPE_TABLE_H
#define SKF_CORE_DTYPE_TABLE_H

#include "skiff/tensor.h"

#include <float.h>

/* The columns:
 *   dtype, name
 *   Stored   the C type of an element in memory
 *   kind     with the size, this gives the type in safetensors, .npy and DLPack (formats/elements.h)
 *   digits   the bits of a significand, or of an integer without its sign
 *   largest  finite value, rounded to a double
 *   coding   SKF__DECODE_coding(element) is its number, and SKF__ENCODE_coding(number) is the way back
 * and then the ends of its names in ONNX, oneDNN, cuBLAS, cuDNN and NCCL. Only a user of a column needs that header. */
/* clang-format off */
#define SKF__DTYPES(X) \
    X(SKF_F32, "f32", float, FLOAT, 24, FLT_MAX, SAME, FLOAT, f32, 32F, FLOAT, Float32) \
    X(SKF_F64, "f64", double, FLOAT, 53, DBL_MAX, SAME, DOUBLE, data_type_undef, 64F, DOUBLE, Float64) \
    X(SKF_F16, "f16", uint16_t, FLOAT, 11, 65504, F16, FLOAT16, f16, 16F, HALF, Float16) \
    X(SKF_BF16, "bf16", uint16_t, BFLOAT, 8, 0x1.fep127, BF16, BFLOAT16, bf16, 16BF, BFLOAT16, Bfloat16) \
    X(SKF_I64, "i64", int64_t, SIGNED, 63, 0x1p63, SAME, INT64, data_type_undef, 64I, INT64, Int64) \
    X(SKF_I32, "i32", int32_t, SIGNED, 31, INT32_MAX, SAME, INT32, s32, 32I, INT32, Int32) \
    X(SKF_I8, "i8", int8_t, SIGNED, 7, INT8_MAX, SAME, INT8, s8, 8I, INT8, Int8) \
    X(SKF_U8, "u8", uint8_t, UNSIGNED, 8, UINT8_MAX, SAME, UINT8, u8, 8U, UINT8, Uint8) \
    X(SKF_BOOL, "bool", uint8_t, BOOL, 1, 1, TRUTH, BOOL, u8, 8U, BOOLEAN, Uint8)
/* clang-format on */

#define SKF__DECODE_SAME(x) (x)
#define SKF__ENCODE_SAME(x) (x)
#define SKF__DECODE_F16(x) skf__from_f16(x)
#define SKF__ENCODE_F16(x) skf__to_f16((float)(x))
#define SKF__DECODE_BF16(x) skf__from_bf16(x)
#define SKF__ENCODE_BF16(x) skf__to_bf16((float)(x))
#define SKF__DECODE_TRUTH(x) ((x) != 0)
#define SKF__ENCODE_TRUTH(x) ((x) != 0)

/* The kinds as promotion ranks them. */
enum { SKF__KIND_BOOL = 1, SKF__KIND_SIGNED = 2, SKF__KIND_UNSIGNED = 2, SKF__KIND_FLOAT = 3, SKF__KIND_BFLOAT = 3 };

#define SKF__COUNT_ROW(...) +1                           /* NOLINT(bugprone-macro-parentheses) */
enum { SKF__DTYPE_END = 1 SKF__DTYPES(SKF__COUNT_ROW) }; /* one more than the last dtype */

/* `static const int32_t types[] = {SKF__DTYPES(SKF__IN_ONNX)};` maps each dtype to that library's. */
#define SKF__IN_ONNX(dtype, n, S, k, d, l, c, onnx, ...) [dtype] = ONNX__TENSOR_PROTO__DATA_TYPE__##onnx,
#define SKF__IN_ONEDNN(dtype, n, S, k, d, l, c, onnx, onednn, ...) [dtype] = dnnl_##onednn,
#define SKF__IN_CUBLAS(dtype, n, S, k, d, l, c, onnx, onednn, cublas, ...) [dtype] = CUDA_R_##cublas,
#define SKF__IN_CUDNN(dtype, n, S, k, d, l, c, onnx, onednn, cublas, cudnn, ...) [dtype] = CUDNN_DATA_##cudnn,
#define SKF__IN_NCCL(dtype, n, S, k, d, l, c, onnx, onednn, cublas, cudnn, type) [dtype] = nccl##type,

#endif
