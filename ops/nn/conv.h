/* The attrs of the convolution ops, whose inputs are x, the weight and an optional bias. */
#ifndef SKF_OPS_NN_CONV_H
#define SKF_OPS_NN_CONV_H

#include "core/op.h"
#include "ops/nn/window.h"

/* conv1d to conv3d and conv_transpose1d to conv_transpose3d. A transposed op's x has the window's `output` lengths and
 * its result the `input` lengths, so its output padding is `after` less skf__window_overhang(). */
typedef struct {
    skf__window window; /* SAME and VALID are resolved to explicit padding */
    int64_t groups;
    bool same;   /* the padding is what SKF_PAD_SAME gives for this input */
    bool direct; /* see skf__conv_args */
} skf__conv_attrs;

#endif
