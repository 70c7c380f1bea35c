/* Evaluation mode for a while. */
#include "nn/evaluation.h"

#include "core/memory.h"

static bool add_tree(skf_module *m, skf__evaluation *evaluation)
{
    if (!SKF__RESERVE(evaluation->items, evaluation->capacity, evaluation->count + 1))
        return false;
    evaluation->items[evaluation->count++] = (struct skf__evaluated){m, m->training};
    /* A tree that is in evaluation mode already may be shared, and is not written. */
    if (m->training)
        m->training = false;
    for (size_t i = 0; i < m->child_count; i++)
        if (!add_tree(m->children[i], evaluation))
            return false;
    return true;
}

bool skf__begin_evaluation(skf_module *m, skf__evaluation *evaluation)
{
    *evaluation = (skf__evaluation){0};
    return add_tree(m, evaluation);
}

void skf__end_evaluation(skf__evaluation *evaluation)
{
    for (size_t i = 0; i < evaluation->count; i++)
        if (evaluation->items[i].training)
            evaluation->items[i].module->training = true;
    skf__free(evaluation->items);
}
