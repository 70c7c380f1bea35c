/* The attrs of the ops that make a tensor from a rule or at random, and what their files share. */
#ifndef SKF_OPS_CREATE_GENERATE_H
#define SKF_OPS_CREATE_GENERATE_H

#include "device/kernels/random.h"
#include "ops/reduce/axes.h"

/* Of arange, linspace, eye, rand, uniform, randn, normal, randint and randperm, which have no inputs. */
typedef struct {
    skf_dims shape;
    skf__placement place;
    skf__random_args fill; /* without its count, dtype and address */
} skf__generate_attrs;

typedef struct {
    int64_t count;
    bool replacement;
} skf__multinomial_attrs;

/* The op is dropout in training. In evaluation, skf_dropout() is the identity or a mul. */
typedef struct {
    double p, scale;
    skf_dims axes; /* as the caller gave them */
    skf__axis_set varying;
    skf__random draw;
} skf__dropout_attrs;

/* The `infer` and the usual `kernel` of an op with skf__generate_attrs. */
bool skf__infer_generated(skf__call *call);
bool skf__generate_kernel(skf__call *call);
#define SKF__GENERATOR(op, fills)                                              \
    static const skf__op op_##op = {.name = #op,                               \
                                    .attrs_size = sizeof(skf__generate_attrs), \
                                    .amp = SKF__AMP_NONE,                      \
                                    .infer = skf__infer_generated,             \
                                    .kernel = fills}
/* Runs such an op, and makes its result a leaf if the placement asks for one. */
skf_tensor skf__generate(const skf__op *op, skf__generate_attrs *attrs);
/* SKF_EDTYPE unless the dtype holds every integer from `first` to `last` exactly. */
bool skf__check_holds_range(skf_dtype dtype, int64_t first, int64_t last, const char *who);

#endif
