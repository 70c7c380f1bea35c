/* The names that the examples' --weights option has for the formats of a frozen model. */
#ifndef EXAMPLES_WEIGHTS_H
#define EXAMPLES_WEIGHTS_H

#include <skiff.h>
#include <string.h>

#define WEIGHT_CHOICES "f32|bf16|int8|nf4"

static inline skf_weight_format weight_format(const char *choice)
{
    return strcmp(choice, "bf16") == 0   ? SKF_WEIGHTS_BF16
           : strcmp(choice, "int8") == 0 ? SKF_WEIGHTS_INT8
           : strcmp(choice, "nf4") == 0  ? SKF_WEIGHTS_NF4
                                         : SKF_WEIGHTS_PLAIN;
}

#endif
