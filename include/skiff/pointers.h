/** @file
 * How skf_from(), skf_read() and skf_wrap() tell the type of the elements that they are pointed at. */
#ifndef SKIFF_POINTERS_H
#define SKIFF_POINTERS_H

/** @cond */
#define SKF__TYPED_CALL(fn, type, data, shape, ...) SKF__TYPED(fn, data, shape, SKF__OPTIONS(type, __VA_ARGS__))

#ifndef __cplusplus
/* clang-format off */
#define SKF__INTEGER_DTYPE(type) (sizeof(type) == 8 ? SKF_I64 : SKF_I32)

/* Declares `inner`, which points at what an array of arrays starts with, or else is `outer`. Class 5 is a pointer. */
#define SKF__FIRST_ROW(outer, inner) \
    __auto_type inner = __builtin_choose_expr(__builtin_classify_type(*outer) == 5, *outer, outer);

/* fn(pointer, type, ...), where `type` is the dtype that the pointer tells, negated if it is unsigned, or else 0. The
 * names are numbered so that a call among the arguments shadows none. */
#define SKF__TYPED(fn, data, ...) SKF__TYPED_AS(SKF__PASTE_VALUES(skf__data_, __COUNTER__), fn, data, __VA_ARGS__)
#define SKF__PASTE_VALUES(a, b) SKF__PASTE(a, b)
#define SKF__TYPED_AS(...) SKF__TYPED_NAMED(__VA_ARGS__)
#define SKF__TYPED_NAMED(p, fn, data, ...) __extension__({ \
    __auto_type p = (data); \
    __auto_type p##_1 = _Generic(p, void *: "", const void *: "", default: p); \
    SKF__FIRST_ROW(p##_1, p##_2) SKF__FIRST_ROW(p##_2, p##_3) SKF__FIRST_ROW(p##_3, p##_4) \
    SKF__FIRST_ROW(p##_4, p##_5) SKF__FIRST_ROW(p##_5, p##_6) SKF__FIRST_ROW(p##_6, p##_7) \
    SKF__FIRST_ROW(p##_7, p##_8) \
    fn(p, _Generic(*p##_8, float: SKF_F32, double: SKF_F64, \
                   int: SKF_I32, long: SKF__INTEGER_DTYPE(long), long long: SKF_I64, \
                   unsigned: -SKF_I32, unsigned long: -SKF__INTEGER_DTYPE(long), unsigned long long: -SKF_I64, \
                   default: 0), __VA_ARGS__); \
})
/* clang-format on */
#endif
/** @endcond */

#endif
