/* Facts about element types, and conversions of single elements. */
#ifndef SKF_CORE_DTYPE_H
#define SKF_CORE_DTYPE_H

#include "core/dtype_table.h"

#include <string.h>

/* Marks a function that a GPU's kernels share with the CPU. */
#ifdef __CUDACC__
#define SKF__SHARED static inline __host__ __device__
#else
#define SKF__SHARED static inline __attribute__((always_inline))
#endif

/* These fold into a few instructions, with no table in memory. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define SKF__SIZE_BITS(row, name, Stored, ...) \
    | ((sizeof(Stored) > 1U) + (sizeof(Stored) > 2U) + (sizeof(Stored) > 4U) + 0U) << 2 * (row)
#define SKF__OR_FLOAT(row, name, Stored, kind, ...) || (SKF__KIND_##kind == SKF__KIND_FLOAT && dtype == (row))
#define SKF__OR_LOW(row, name, Stored, kind, ...) \
    || (SKF__KIND_##kind == SKF__KIND_FLOAT && sizeof(Stored) == 2 && dtype == (row))
#define SKF__IF_LARGEST(row, name, Stored, kind, digits, largest, ...) dtype == (row) ? (double)(largest):
/* NOLINTEND(bugprone-macro-parentheses) */

SKF__SHARED size_t skf__dtype_size(skf_dtype dtype)
{
    return (size_t)1 << ((0U SKF__DTYPES(SKF__SIZE_BITS)) >> (2 * (uint32_t)dtype & 31) & 3);
}

SKF__SHARED bool skf__is_float(skf_dtype dtype)
{
    return false SKF__DTYPES(SKF__OR_FLOAT);
}

SKF__SHARED bool skf__is_low(skf_dtype dtype)
{
    return false SKF__DTYPES(SKF__OR_LOW);
}

SKF__SHARED double skf__dtype_largest(skf_dtype dtype)
{
    return SKF__DTYPES(SKF__IF_LARGEST) 0;
}

/* The type that kernels compute and sum in: SKF_F32, SKF_F64 or SKF_I64. */
SKF__SHARED skf_dtype skf__compute_dtype(skf_dtype dtype)
{
    return dtype == SKF_F64 ? SKF_F64 : skf__is_float(dtype) ? SKF_F32 : SKF_I64;
}

SKF__SHARED uint32_t skf__float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

SKF__SHARED float skf__bits_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

SKF__SHARED float skf__from_bf16(uint16_t bits)
{
    return skf__bits_float((uint32_t)bits << 16);
}

/* Rounds to nearest, ties to even. */
SKF__SHARED uint16_t skf__to_bf16(float value)
{
    const uint32_t bits = skf__float_bits(value);
    return (uint16_t)((value != value ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

float skf__from_f16(uint16_t bits);
uint16_t skf__to_f16(float value);

/* Element `index` of host memory. Storing converts as a cast does. */
double skf__load_double(const void *data, skf_dtype dtype, int64_t index);
void skf__store_double(void *data, skf_dtype dtype, int64_t index, double value);

/* Truncates. NaN and values out of range, which C leaves undefined, give INT64_MIN. */
SKF__SHARED int64_t skf__to_integer(double value)
{
    return value > -9223372036854775808.0 && value < 9223372036854775808.0 ? (int64_t)value : INT64_MIN;
}

const char *skf__dtype_name(skf_dtype dtype);            /* "f32" */
bool skf__check_dtype(skf_dtype dtype, const char *who); /* accepts SKF_DEFAULT_DTYPE */
/* The smallest dtype that holds both, by PyTorch's table. SKF_DEFAULT_DTYPE yields to the other. */
skf_dtype skf__promote(skf_dtype a, skf_dtype b);
/* The dtype when a skf_scalar() meets an operand of `dtype`, or none for SKF_DEFAULT_DTYPE. */
skf_dtype skf__promote_scalar(skf_dtype dtype, bool is_integer);

/* `value` once it has been stored in `dtype`. */
double skf__rounded(skf_dtype dtype, double value);
/* Whether `value` is in the range of `dtype`: a finite number stays finite, and an integer part does not wrap. */
bool skf__holds(skf_dtype dtype, double value);
bool skf__check_holds(skf_dtype dtype, double value, const char *who);

/* No dtype, bool, integers and floats, in rising order. */
int skf__dtype_kind(skf_dtype dtype);
int skf__dtype_digits(skf_dtype dtype);
/* The ends of the widest range in which it holds every integer. */
void skf__whole_range(skf_dtype dtype, int64_t *lowest, int64_t *highest);

#endif
