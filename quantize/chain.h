/* A chain is a deferred int8 product with the norms, sums, activations, max pool and flattening that have followed it.
 * An op that can join one gets a longer copy as its recipe, so chains never nest. One kernel runs it all, into f32 for
 * whoever reads the tensor, or straight into int8 for the next quantized layer.
 *
 * The first use of a chain takes it, whether or not the caller still holds its tensor. A second use has to run the
 * product again; the layer notes that fork, and for a while its chains end there, in f32. */
#ifndef SKF_QUANTIZE_CHAIN_H
#define SKF_QUANTIZE_CHAIN_H

#include "device/kernels/int8.h"
#include "fusion/stage.h"

/* A weight in int8, which threads may share. */
typedef struct {
    int32_t refs;
    skf__tensor *source; /* a snapshot, whose buffer a write to the weight would leave */
    skf__tensor *integers, *scales;
    skf__kept_weights kept;
    int32_t fork, fork_calls; /* the length at which a chain was used twice, and for how long to expect that; atomic */
} skf__int8_weight;
void skf__int8_weight_release(skf__int8_weight *weight); /* accepts NULL */

/* A dense tensor's elements in int8, in its order. */
typedef struct {
    skf__tensor *bytes; /* with SKF__INT8_SLACK more */
    float scale;
    bool negative; /* some are */
} skf__quantized;

/* The attrs of an op of class SKF__FUSE_CHAIN, whose inputs are the bytes to read and any bias. */
typedef struct {
    skf__int8_weight *weight; /* NULL: there is no product, and the tensor is `result` times its scale */
    skf__int8_args args;      /* of which the pointers are set as it runs */
    skf__tensor *coefficients[SKF__INT8_STEPS], *addends[SKF__INT8_STEPS];
    int32_t length, longest; /* in ops after the product */
    bool taken;
    skf__quantized result; /* if a quantized layer has read it */
} skf__chain;

/* A chain of just the product. It borrows the weight. */
skf__chain skf__start_chain(skf__int8_weight *weight, const skf__conv_args *geometry, const skf__quantized *x);
/* For the descriptors of such ops. */
bool skf__chain_kernel(skf__call *call);
void skf__chain_retain(void *chain);
void skf__chain_release(void *chain);
extern const skf__chain_rules skf__int8_chain_rules;

/* Quantizes a dense f32 tensor by `x->scale`. The bytes are a new reference, or NULL if t holds a NaN. */
bool skf__quantize(const skf__tensor *t, skf__quantized *x);

#endif
