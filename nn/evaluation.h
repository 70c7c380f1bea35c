/* Evaluation mode for a while. */
#ifndef SKF_NN_EVALUATION_H
#define SKF_NN_EVALUATION_H

#include "nn/module.h"

/* Every module of a tree, parents first, with the mode that it had. */
typedef struct {
    struct skf__evaluated {
        skf_module *module;
        bool training;
    } * items;
    size_t count, capacity;
} skf__evaluation;

/* Puts a tree in evaluation mode. Call skf__end_evaluation() even if it fails. */
bool skf__begin_evaluation(skf_module *m, skf__evaluation *evaluation);
/* Gives each module its own mode back. */
void skf__end_evaluation(skf__evaluation *evaluation);

#endif
