/* Describes a backward rule that has run, and checks gradients for NaNs and infinities. */
#include "autograd/watch.h"

#include "core/observe/nan_check.h"

static void note_grads(skf__notes *notes, skf__tensor *const *grads, int32_t count)
{
    for (int32_t i = 0, shown = 0; i < count; i++) {
        if (grads[i]) {
            skf__note(notes, shown++ ? ", " : "");
            skf__note_tensor(notes, grads[i]);
        }
    }
}

void skf__rule_watch_begin(skf__watch *watch, const skf__node *node, skf__tensor *const *grads)
{
    skf__watch_begin(watch, "backward", node->op->name, node->ports[0].device);
    if (watch->described) {
        skf__note(&watch->operands, "(");
        note_grads(&watch->operands, grads, node->output_count);
        skf__note(&watch->operands, ")");
    }
}

static void note_origin(skf__notes *notes, const skf__node *node)
{
    skf__note(notes, "%s", node->op ? node->op->name : "a leaf");
    if (node->module && *node->module)
        skf__note(notes, " in module %s", node->module);
}

static bool check_sent(const skf__watch *watch, const skf__node *node, skf__tensor *const *sent, const char *who)
{
    for (int32_t i = 0; i < node->input_count; i++) {
        uint32_t found = 0;
        if (!skf__find_nonfinite(sent[i], &found))
            return false;
        if (!found)
            continue;
        skf__notes origin = {0};
        note_origin(&origin, node);
        return skf__fail(SKF_ENONFINITE, who, "%s made %s in the gradient of input %d %s of the forward op %s",
                         watch->suspect ? watch->suspect : "the rule", skf__nonfinite_name(found), i,
                         SKF__DIMS_TEXT(&sent[i]->shape), origin.text);
    }
    return true;
}

bool skf__rule_watch_end(skf__watch *watch, const skf__node *node, skf__tensor *const *sent, bool ok, const char *who)
{
    if (ok && watch->described) {
        skf__note(&watch->operands, " -> ");
        note_grads(&watch->operands, sent, node->input_count);
    }
    ok = ok && (!skf__mode(SKF__MODE_CHECK_FINITE) || check_sent(watch, node, sent, who));
    skf__watch_end(watch, "backward of ", node->op->name, node->module, ok);
    return ok;
}

bool skf__check_arrival(const skf__node *node, const skf__tensor *grad, const char *who)
{
    uint32_t found = 0;
    if (!skf__find_nonfinite(grad, &found))
        return false;
    if (!found)
        return true;
    skf__notes origin = {0};
    note_origin(&origin, node);
    return skf__fail(SKF_ENONFINITE, who,
                     "the gradient %s that reaches %s has %s, from the caller's .grad, a hook or a sum of gradients",
                     SKF__DIMS_TEXT(&grad->shape), origin.text, skf__nonfinite_name(found));
}
