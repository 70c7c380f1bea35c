/** @file
 * Ops that combine elements along axes. Low-precision inputs are summed in f32 or better, and long sums in blocks. */
#ifndef SKIFF_REDUCE_H
#define SKIFF_REDUCE_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** Options of the reductions. */
typedef struct {
    SKF__HEADER;
    skf_dims axes; /**< all */
    bool keepdim;  /**< reduced axes stay, with length 1 */
} skf_reduce_options;

/** The sum; SKF_I64 for integers and bools. */
skf_tensor skf_sum_with(skf_tensor x, const skf_reduce_options *options);
/** The mean; SKF_F32 for integers and bools. The mean of nothing is NaN. */
skf_tensor skf_mean_with(skf_tensor x, const skf_reduce_options *options);
/** The product; SKF_I64 for integers and bools. */
skf_tensor skf_prod_with(skf_tensor x, const skf_reduce_options *options);
/** The largest element; NaN if any is. The first of a tie gets the gradient. An empty axis is SKF_ESHAPE. */
skf_tensor skf_max_with(skf_tensor x, const skf_reduce_options *options);
/** The smallest element, by the rules of skf_max(). */
skf_tensor skf_min_with(skf_tensor x, const skf_reduce_options *options);
/** skf_max(), but a tie shares the gradient equally. */
skf_tensor skf_amax_with(skf_tensor x, const skf_reduce_options *options);
/** skf_min(), but a tie shares the gradient equally. */
skf_tensor skf_amin_with(skf_tensor x, const skf_reduce_options *options);
/** Whether any element is nonzero, as SKF_BOOL. */
skf_tensor skf_any_with(skf_tensor x, const skf_reduce_options *options);
/** Whether every element is nonzero, as SKF_BOOL. */
skf_tensor skf_all_with(skf_tensor x, const skf_reduce_options *options);
/** log(sum(exp(x))), without overflow. */
skf_tensor skf_logsumexp_with(skf_tensor x, const skf_reduce_options *options);
#define skf_sum(...) SKF__CALL1(skf_sum_with, skf_reduce_options, __VA_ARGS__, )
#define skf_mean(...) SKF__CALL1(skf_mean_with, skf_reduce_options, __VA_ARGS__, )
#define skf_prod(...) SKF__CALL1(skf_prod_with, skf_reduce_options, __VA_ARGS__, )
#define skf_max(...) SKF__CALL1(skf_max_with, skf_reduce_options, __VA_ARGS__, )
#define skf_min(...) SKF__CALL1(skf_min_with, skf_reduce_options, __VA_ARGS__, )
#define skf_amax(...) SKF__CALL1(skf_amax_with, skf_reduce_options, __VA_ARGS__, )
#define skf_amin(...) SKF__CALL1(skf_amin_with, skf_reduce_options, __VA_ARGS__, )
#define skf_any(...) SKF__CALL1(skf_any_with, skf_reduce_options, __VA_ARGS__, )
#define skf_all(...) SKF__CALL1(skf_all_with, skf_reduce_options, __VA_ARGS__, )
#define skf_logsumexp(...) SKF__CALL1(skf_logsumexp_with, skf_reduce_options, __VA_ARGS__, )

/** Options of skf_var() and skf_std(). */
typedef struct {
    SKF__HEADER;
    skf_dims axes; /**< all */
    bool keepdim;  /**< reduced axes stay, with length 1 */
    bool biased;   /**< divide by n, not n - 1 */
} skf_variance_options;
/** The variance, from deviations about the mean. */
skf_tensor skf_var_with(skf_tensor x, const skf_variance_options *options);
/** The standard deviation. Where it is zero, so is its gradient. */
skf_tensor skf_std_with(skf_tensor x, const skf_variance_options *options);
#define skf_var(...) SKF__CALL1(skf_var_with, skf_variance_options, __VA_ARGS__, )
#define skf_std(...) SKF__CALL1(skf_std_with, skf_variance_options, __VA_ARGS__, )

/** Options of skf_vector_norm(). */
typedef struct {
    SKF__HEADER;
    skf_dims axes; /**< all */
    bool keepdim;  /**< reduced axes stay, with length 1 */
    double p;      /**< 2; may be infinite or negative, and 0 counts the nonzero elements */
} skf_vector_norm_options;
/** The vector norm sum(|x|^p)^(1/p). Where it is zero, so is its gradient. */
skf_tensor skf_vector_norm_with(skf_tensor x, const skf_vector_norm_options *options);
#define skf_vector_norm(...) SKF__CALL1(skf_vector_norm_with, skf_vector_norm_options, __VA_ARGS__, )

/** The SKF_I64 position of the first largest element along an axis, which goes. NaN wins. */
skf_tensor skf_argmax(skf_tensor x, int axis);
/** The SKF_I64 position of the first smallest element along an axis, which goes. NaN wins. */
skf_tensor skf_argmin(skf_tensor x, int axis);
/** The running sum along an axis; SKF_I64 for integers and bools. */
skf_tensor skf_cumsum(skf_tensor x, int axis);

/** Options of skf_topk(). */
typedef struct {
    SKF__HEADER;
    bool smallest;       /**< take the smallest, rising */
    skf_tensor *indices; /**< receives the SKF_I64 positions */
} skf_topk_options;
/** The k largest elements along an axis, falling. Ties keep their order and NaN is largest, so with the axis's length
 * for k this is a stable sort. */
skf_tensor skf_topk_with(skf_tensor x, int64_t k, int axis, const skf_topk_options *options);
#define skf_topk(...) SKF__CALL3(skf_topk_with, skf_topk_options, __VA_ARGS__, )

/** exp(x) / sum(exp(x)) along an axis. */
skf_tensor skf_softmax(skf_tensor x, int axis);
/** x - logsumexp(x) along an axis. */
skf_tensor skf_log_softmax(skf_tensor x, int axis);

SKF__END_DECLS

#endif
