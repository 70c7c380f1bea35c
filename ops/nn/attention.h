/* The attrs of the attention op, whose inputs are q, k, v and an optional mask. Output 1 is for backward. */
#ifndef SKF_OPS_NN_ATTENTION_H
#define SKF_OPS_NN_ATTENTION_H

#include "core/thread.h"

typedef struct {
    double scale, dropout; /* defaults are resolved */
    skf__random draw;      /* if dropout is not zero */
    bool causal;
} skf__attention_attrs;

#endif
