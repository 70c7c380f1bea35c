/** @file
 * Random tensors and dropout. Each call takes the next draw of the thread's stream, which skf_seed() restarts. An
 * element's random bits depend on the seed, the draw and its logical position, not on threads, layout or device.
 *
 * A thread that has not called skf_seed() gets a stream of its own at its first draw, and so does a forked child.
 * These follow from the main thread's seed, in the order of the first draws or of the forks. So threads that race for
 * their first draws must call skf_seed() themselves, if each is to get the same stream in every run. */
#ifndef SKIFF_RANDOM_H
#define SKIFF_RANDOM_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** Uniform in [0, 1). */
skf_tensor skf_rand_with(skf_dims shape, const skf_tensor_options *options);
/** Uniform in [low, high). */
skf_tensor skf_uniform_with(skf_dims shape, double low, double high, const skf_tensor_options *options);
/** Normal, with mean 0 and standard deviation 1. */
skf_tensor skf_randn_with(skf_dims shape, const skf_tensor_options *options);
/** Normal, with this mean and standard deviation. */
skf_tensor skf_normal_with(skf_dims shape, double mean, double std, const skf_tensor_options *options);
/** Integers, uniform in [low, high), which the dtype must hold exactly. SKF_I64 unless told. */
skf_tensor skf_randint_with(skf_dims shape, int64_t low, int64_t high, const skf_tensor_options *options);
/** 0..count-1 in random order. SKF_I64 unless told. */
skf_tensor skf_randperm_with(int64_t count, const skf_tensor_options *options);
#define skf_rand(...) SKF__CALL1(skf_rand_with, skf_tensor_options, __VA_ARGS__, )
#define skf_uniform(...) SKF__CALL3(skf_uniform_with, skf_tensor_options, __VA_ARGS__, )
#define skf_randn(...) SKF__CALL1(skf_randn_with, skf_tensor_options, __VA_ARGS__, )
#define skf_normal(...) SKF__CALL3(skf_normal_with, skf_tensor_options, __VA_ARGS__, )
#define skf_randint(...) SKF__CALL3(skf_randint_with, skf_tensor_options, __VA_ARGS__, )
#define skf_randperm(...) SKF__CALL1(skf_randperm_with, skf_tensor_options, __VA_ARGS__, )
/** Overwrites target with skf_uniform(), by the rules of skf_copy_(). */
skf_status skf_uniform_(skf_tensor target, double low, double high);
/** Overwrites target with skf_normal(), by the rules of skf_copy_(). */
skf_status skf_normal_(skf_tensor target, double mean, double std);

/** Options of skf_multinomial(). */
typedef struct {
    SKF__HEADER;
    bool replacement; /**< a class can be drawn again */
} skf_multinomial_options;
/** `count` SKF_I64 classes from each row of `weights`, [C] or [N, C], in proportion to their weight. A row with a
 * negative or non-finite weight, or too few positive ones, is SKF_EINVAL. Waits for the device. */
skf_tensor skf_multinomial_with(skf_tensor weights, int64_t count, const skf_multinomial_options *options);
#define skf_multinomial(...) SKF__CALL2(skf_multinomial_with, skf_multinomial_options, __VA_ARGS__, )

/** Options of skf_dropout(). */
typedef struct {
    SKF__HEADER;
    bool eval;              /**< drop nothing */
    bool downscale_in_eval; /**< multiply by 1 - p in evaluation, in place of dividing by it in training */
    skf_dims axes;          /**< along which the choice varies; all. {0, 1} drops whole channels, and {0} samples */
} skf_dropout_options;
/** Zeroes each element with probability p, in 0..1 and to the nearest 1/65536, and divides the rest by 1 - p. */
skf_tensor skf_dropout_with(skf_tensor x, double p, const skf_dropout_options *options);
#define skf_dropout(...) SKF__CALL2(skf_dropout_with, skf_dropout_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
