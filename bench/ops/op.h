/* skiff's half of the table of timed ops. Each calls_TOPIC.c has a rows_TOPIC.py with the inputs and PyTorch's half. */
#ifndef SKF_BENCH_OPS_OP_H
#define SKF_BENCH_OPS_OP_H

#include <skiff.h>

typedef struct timed_op {
    const char *name;
    skf_tensor (*call)(const skf_tensor *x);
    struct timed_op *next;
} timed_op;
void register_op(timed_op *op);

/* `OP(name, expression);` adds an op. The expression makes public calls on x[0], x[1] and so on. */
#define OP(name, ...)                                              \
    static skf_tensor call_##name(const skf_tensor *x)             \
    {                                                              \
        return __VA_ARGS__;                                        \
    }                                                              \
    __attribute__((constructor)) static void register_##name(void) \
    {                                                              \
        static timed_op op = {#name, call_##name, NULL};           \
        register_op(&op);                                          \
    }                                                              \
    _Static_assert(1, "an op ends with a semicolon")

#endif
