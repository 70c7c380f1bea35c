/** @file
 * Named options. `skf_f(a, .name = value)` is a macro over the exported `skf_f_with(a, &options)`.
 *
 * In the macro, an option that is left out takes its default, and a zero that is written out is zero wherever zero
 * makes sense. In a struct that you fill yourself, as in NULL options, a zero field means the default, and SKF_ZERO
 * means zero. */
#ifndef SKIFF_OPTIONS_H
#define SKIFF_OPTIONS_H

#include <float.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/** Stands for zero in a `double` option whose default is not zero. */
#define SKF_ZERO DBL_MIN

/** @cond */
/* An option given without its name lands on `struct_size`, which the library checks. */
#define SKF__HEADER uint32_t reserved, struct_size
#define SKF__CALL0(fn, type, ...) fn(SKF__OPTIONS(type, __VA_ARGS__))
#define SKF__CALL1(fn, type, a, ...) fn(a, SKF__OPTIONS(type, __VA_ARGS__))
#define SKF__CALL2(fn, type, a, b, ...) fn(a, b, SKF__OPTIONS(type, __VA_ARGS__))
#define SKF__CALL3(fn, type, a, b, c, ...) fn(a, b, c, SKF__OPTIONS(type, __VA_ARGS__))
#define SKF__CALL4(fn, type, a, b, c, d, ...) fn(a, b, c, d, SKF__OPTIONS(type, __VA_ARGS__))
#define SKF__CALL5(fn, type, a, b, c, d, e, ...) fn(a, b, c, d, e, SKF__OPTIONS(type, __VA_ARGS__))
#define SKF__CALL6(fn, type, a, b, c, d, e, f, ...) fn(a, b, c, d, e, f, SKF__OPTIONS(type, __VA_ARGS__))

/* The options in which zero makes sense and is not the default. */
/* clang-format off */
#define SKF__ZEROS_skf_adam_options(F, t) F(t, eps, REAL) SKF__PAIR(F, t, betas)
#define SKF__ZEROS_skf_attention_options(F, t) F(t, scale, REAL)
#define SKF__ZEROS_skf_check_gradients_options(F, t) F(t, tolerance, REAL)
#define SKF__ZEROS_skf_embedding_options(F, t) F(t, padding_index, INT64)
#define SKF__ZEROS_skf_generate_options(F, t) F(t, max_tokens, INT64) F(t, temperature, REAL) F(t, top_p, REAL)
#define SKF__ZEROS_skf_init_options(F, t) F(t, gain, REAL)
#define SKF__ZEROS_skf_lbfgs_options(F, t) F(t, tolerance_grad, REAL) F(t, tolerance_change, REAL)
#define SKF__ZEROS_skf_loader_options(F, t) F(t, seed, INT64) F(t, workers, INT32)
#define SKF__ZEROS_skf_loss_options(F, t) F(t, ignore_index, INT64)
#define SKF__ZEROS_skf_module_summary_options(F, t) F(t, depth, INT32)
#define SKF__ZEROS_skf_muon_options(F, t) F(t, momentum, REAL) F(t, eps, REAL) F(t, iterations, INT32) SKF__PAIR(F, t, betas)
#define SKF__ZEROS_skf_nms_options(F, t) F(t, limit, INT64)
#define SKF__ZEROS_skf_nn_instance_norm_options(F, t) F(t, eps, REAL) F(t, momentum, REAL)
#define SKF__ZEROS_skf_nn_mobilenet_options(F, t) F(t, dropout, REAL)
#define SKF__ZEROS_skf_nn_norm_options(F, t) F(t, eps, REAL) F(t, momentum, REAL)
#define SKF__ZEROS_skf_norm_options(F, t) F(t, eps, REAL) F(t, momentum, REAL)
#define SKF__ZEROS_skf_normalize_options(F, t) F(t, mean[0], REAL)
#define SKF__ZEROS_skf_one_cycle_options(F, t) F(t, rise, REAL) SKF__PAIR(F, t, momentums)
#define SKF__ZEROS_skf_optimizer_group_options(F, t) \
    F(t, lr, REAL) F(t, weight_decay, REAL) F(t, momentum, REAL) F(t, eps, REAL) F(t, alpha, REAL) SKF__PAIR(F, t, betas)
#define SKF__ZEROS_skf_profile_options(F, t) F(t, max_events, INT64)
#define SKF__ZEROS_skf_progress_options(F, t) F(t, interval, REAL)
#define SKF__ZEROS_skf_random_flip_options(F, t) F(t, probability, REAL)
#define SKF__ZEROS_skf_rmsprop_options(F, t) F(t, alpha, REAL) F(t, eps, REAL)
#define SKF__ZEROS_skf_sample_tokens_options(F, t) F(t, temperature, REAL) F(t, top_p, REAL)
#define SKF__ZEROS_skf_vector_norm_options(F, t) F(t, p, REAL)
#define SKF__PAIR(F, t, pair) F(t, pair[0], REAL) F(t, pair[1], SECOND)
/* clang-format on */

/* Those fields start as SKF__OMITTED. Once the caller's options have overridden some, skf__settle() turns the rest into
 * 0, and each 0 into SKF_ZERO or SKF__INTEGER_ZERO. */
#define SKF__INTEGER_ZERO INT32_MIN
#define SKF__OMITTED (INT32_MIN + 1)
typedef enum { SKF__END, SKF__REAL, SKF__SECOND, SKF__INT32, SKF__INT64 } skf__field_kind;
typedef struct {
    skf__field_kind kind;
    size_t offset;
    const char *name;
} skf__field;
#define SKF__LOCATE(type, name, kind) {SKF__##kind, offsetof(type, name), #name},

#ifndef __cplusplus
/* C pads `.betas = {0.5}` with a zero, so only the text of the options tells it from `.betas = {0.5, 0}`. */
static inline int skf__omits_second(const char *text, const char *name)
{
    const size_t length = __builtin_strcspn(name, "[");
    for (; *text; text++) {
        if (__builtin_strncmp(text, name, length) != 0)
            continue;
        const char *at = text + length + __builtin_strspn(text + length, " =");
        if (*at != '{')
            continue;
        for (int depth = 0; *at && (depth += (*at == '{' || *at == '(') - (*at == '}' || *at == ')')) > 0; at++) {
            const char *next = at + 1 + (at[1] == ' ');
            if (depth == 1 && (*at == ',' ? *next != '}' : *at == '{' && next[0] == '[' && next[1] == '1'))
                return 0;
        }
        return 1;
    }
    return 0;
}

static inline void *skf__settle(int before, void *options, int after, const char *text, const skf__field *field)
{
    (void)before, (void)after;
    for (; field->kind != SKF__END; field++) {
        void *at = (char *)options + field->offset;
        double *real = (double *)at;
#define SKF__SETTLE(value, zero) (*(value) = *(value) == SKF__OMITTED ? 0 : *(value) == 0 ? (zero) : *(value))
        if (field->kind == SKF__INT32)
            SKF__SETTLE((int32_t *)at, SKF__INTEGER_ZERO);
        else if (field->kind == SKF__INT64)
            SKF__SETTLE((int64_t *)at, SKF__INTEGER_ZERO);
        else /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it misses C's padding of a pair */
            SKF__SETTLE(real, field->kind == SKF__SECOND && skf__omits_second(text, field->name) ? 0 : SKF_ZERO);
#undef SKF__SETTLE
    }
    return options;
}

/* A pragma needs a block, and a compound literal among the options must not be in one, since it would end there. So the
 * warning is turned off and on in blocks of their own, to either side. */
#define SKF__ALLOW_OVERRIDES                                  \
    __extension__({                                           \
        _Pragma("GCC diagnostic push")                        \
        _Pragma("GCC diagnostic ignored \"-Woverride-init\"") \
        0;                                                    \
    })
#define SKF__WARN_AS_BEFORE           \
    __extension__({                   \
        _Pragma("GCC diagnostic pop") \
        0;                            \
    })
#define SKF__PRESET(type, name, kind) .name = (__typeof__(((type *)0)->name))SKF__OMITTED,
#define SKF__PLAIN_OPTIONS(type, ...) (&(type){.struct_size = sizeof(type), .reserved = 0, __VA_ARGS__})
#define SKF__PRESET_OPTIONS(type, ...)                                                                        \
    ((type *)skf__settle(                                                                                     \
        SKF__ALLOW_OVERRIDES,                                                                                 \
        &(type){SKF__ZEROS_##type(SKF__PRESET, type).struct_size = sizeof(type), .reserved = 0, __VA_ARGS__}, \
        SKF__WARN_AS_BEFORE, #__VA_ARGS__,                                                                    \
        (const skf__field[]){SKF__ZEROS_##type(SKF__LOCATE, type){SKF__END, 0, ""}}))
#else
#include "cxx_options.h"
#endif

/* A type that is in the list expands to commas, which move SKF__PRESET_OPTIONS into second place. */
#define SKF__PROBE(type, name, kind) , SKF__PRESET_OPTIONS,
#define SKF__SECOND_OF(first, second, ...) second
#define SKF__CHOOSE(...) SKF__SECOND_OF(__VA_ARGS__)
#define SKF__OPTIONS(type, ...) SKF__CHOOSE(SKF__ZEROS_##type(SKF__PROBE, ), SKF__PLAIN_OPTIONS, )(type, __VA_ARGS__)
/** @endcond */

#endif
