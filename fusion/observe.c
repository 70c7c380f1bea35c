/* Describes recipes and programs by their ops and operands. */
#include "fusion/observe.h"

void skf__observe_recipe(skf__observed_work *work, const skf__deferred *recipe)
{
    skf__notes *operands = &work->observation.operands;
    skf__observe_deferred_begin(&work->observation, recipe->name, false, recipe->call.device);
    skf__note(operands, "(");
    skf__note_tensors(operands, recipe->inputs, recipe->call.input_count);
    skf__note(operands, ")");
}

void skf__observe_program(skf__observed_work *work, const skf__builder *b)
{
    skf__notes ops = {0};
    const skf__deferred *last = NULL;
    int32_t count = 0, outputs = 0;
    for (int32_t i = 0; i < b->value_count; i++) {
        if (b->values[i].recipe && b->values[i].first == i) {
            last = b->values[i].recipe;
            skf__note(&ops, count++ ? " %s" : "%s", last->name);
        }
    }
    if (count == 1) {
        skf__observe_recipe(work, last);
        return;
    }
    for (int32_t i = 0; i < b->args.operand_count; i++)
        outputs += b->operands[i].is_output;
    skf__observe_deferred_begin(&work->observation, ops.text, true, b->values[0].buffer->device);
    skf__note(&work->observation.operands, "(%s%s, %d in, %d out)", skf__dtype_name(b->compute),
              SKF__DIMS_TEXT(&b->shape), b->args.operand_count - outputs, outputs);
}
