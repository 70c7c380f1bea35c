/* The table of op samples. One row gets an op checked against finite differences, in each layout and dtype, with fusion
 * on and off, under autocast and on each device. */
#ifndef SKF_TESTS_SAMPLES_SAMPLE_H
#define SKF_TESTS_SAMPLES_SAMPLE_H

#include "tests/test.h"

enum { SAMPLE_INPUTS = 6 };

/* Floating-point inputs lie on a grid that bf16 and f16 hold exactly, and that has no integer or half on it. */
typedef struct {
    skf_dims shape;
    double low, high; /* the range, without its ends; an index may be `low` */
    skf_dtype dtype;  /* of an index or a mask; the others take the dtype under test */
    bool constant;    /* has no gradient */
    bool wide;        /* stays f32 beside f16 and bf16, as a norm's tensors do */
    bool coarse;      /* neighbours on the grid are so far apart that no rounding makes them tie */
    bool far;         /* takes either sign, so that it lies outside -low..low */
} sample_input;

#define SHAPED(...) .shape = {{__VA_ARGS__}, (int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))}
/* clang-format off */
#define RANGE(from, to, ...) {SHAPED(__VA_ARGS__), .low = from, .high = to}
#define REAL(...) RANGE(-2, 2, __VA_ARGS__)
#define POSITIVE(...) RANGE(0.5, 2, __VA_ARGS__)
#define REAL_SCALAR {.low = 0.5, .high = 2}
#define CONSTANT(from, to, ...) {SHAPED(__VA_ARGS__), .low = from, .high = to, .constant = true}
#define SCALE(...) {SHAPED(__VA_ARGS__), .low = 0.5, .high = 1, .wide = true}
#define SHIFT(...) {SHAPED(__VA_ARGS__), .low = -1, .high = 1, .wide = true}
#define STATISTIC(...) {SHAPED(__VA_ARGS__), .low = 0.5, .high = 2, .constant = true, .wide = true}
#define INDEX(limit, ...) {SHAPED(__VA_ARGS__), .high = limit, .dtype = SKF_I64, .constant = true}
#define MASK(...) {SHAPED(__VA_ARGS__), .high = 2, .dtype = SKF_BOOL, .constant = true}
/* clang-format on */
/* Enough elements for fusion, and channels that fill whole vectors and leave a tail. */
#define IMAGE 2, 20, 7, 5

typedef enum {
    SAMPLE_PLAIN = 0,
    SAMPLE_RANDOM = 1 << 0,  /* draws random numbers, so seed before each call */
    SAMPLE_WRITES = 1 << 1,  /* writes in place, to a clone or to running statistics */
    SAMPLE_PATTERN = 1 << 2, /* several ops in a row, of which `op` is one */
    SAMPLE_READS = 1 << 3,   /* reads an input to find the shape of its result */
} sample_trait;

typedef struct {
    const char *op;   /* the name in its descriptor */
    const char *text; /* of the call */
    const char *file;
    int line;
    uint32_t traits;
    skf_tensor (*call)(const skf_tensor *x);
    sample_input inputs[SAMPLE_INPUTS];
} sample;

/* `SAMPLE(op, expression, inputs...)` adds a row. The expression makes public calls on x[0], x[1] and so on. */
#define SAMPLE(op, expression, ...) SAMPLE_ROW(__COUNTER__, SAMPLE_PLAIN, #op, #expression, (expression), __VA_ARGS__)
#define SAMPLE_WITH(traits, op, expression, ...) \
    SAMPLE_ROW(__COUNTER__, traits, #op, #expression, (expression), __VA_ARGS__)
#define SAMPLE_ROW(number, ...) SAMPLE_NUMBERED(number, __VA_ARGS__)
#define SAMPLE_NUMBERED(number, traits, op, text, expression, ...)                                      \
    static skf_tensor call_##number(__attribute__((unused)) const skf_tensor *x)                        \
    {                                                                                                   \
        return expression;                                                                              \
    }                                                                                                   \
    __attribute__((constructor)) static void register_##number(void)                                    \
    {                                                                                                   \
        static const sample row = {op, text, __FILE__, __LINE__, traits, call_##number, {__VA_ARGS__}}; \
        sample_register(&row);                                                                          \
    }                                                                                                   \
    _Static_assert(1, "a row ends with a semicolon")
/* clang-format off */
#define NO_INPUTS {.high = 0}
/* clang-format on */
void sample_register(const sample *row);

/* The row at this position, or NULL past the end. */
const sample *sample_at(size_t index);
int sample_input_count(const sample *row);
/* An input's values on the CPU, row-major and untracked, in f64 unless it has a dtype. They depend on `seed` alone. */
skf_tensor sample_values(const sample_input *input, uint64_t seed);
/* The dtype that an input has when `tested` is under test. */
skf_dtype sample_dtype(const sample_input *input, skf_dtype tested);
/* Fills x with a row's inputs on the CPU, row-major and untracked. */
void sample_inputs(const sample *row, skf_dtype tested, skf_tensor x[SAMPLE_INPUTS]);

#endif
