/* Includes the file SKF__TYPED_FILE twice: with T as float, and as double.
 * There, COMPUTE is T's dtype, Index is the integer of T's width, and TYPED(name) is that copy of a name. */
#define T float
#define Index int32_t
#define COMPUTE SKF_F32
#define TYPED(name) name##_f32
#include SKF__TYPED_FILE
#undef T
#undef Index
#undef COMPUTE
#undef TYPED

#define T double
#define Index int64_t
#define COMPUTE SKF_F64
#define TYPED(name) name##_f64
#include SKF__TYPED_FILE
#undef T
#undef Index
#undef COMPUTE
#undef TYPED
#undef SKF__TYPED_FILE
