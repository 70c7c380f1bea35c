/* Writes the tape as a Graphviz file. */
#include "autograd/graph_task.h"
#include "core/blame.h"
#include "core/files/text_file.h"
#include "core/handle.h"
#include "skiff/debug.h"

enum { MOST_NODES = 100000, MOST_PORTS_SHOWN = 8 };

static void print_node(FILE *out, size_t index, const skf__node *node)
{
    fprintf(out, "  n%zu [label=\"", index);
    skf__print_escaped(out, node->op ? node->op->name : "leaf");
    if (node->module && *node->module) {
        fputs("\\nin ", out);
        skf__print_escaped(out, node->module);
    }
    for (int32_t i = 0; i < node->output_count && i < MOST_PORTS_SHOWN; i++)
        if (node->ports[i].dtype != SKF_DEFAULT_DTYPE)
            fprintf(out, "\\n%s%s", skf__dtype_name(node->ports[i].dtype), SKF__DIMS_TEXT(&node->ports[i].shape));
    size_t saved = 0;
    for (int32_t i = node->spent ? 0 : __builtin_popcount(node->saved_mask); i-- > 0;)
        saved += node->saved[i].value ? skf__bytes(node->saved[i].value) : 0;
    if (node->spent || node->segment)
        fputs(node->spent ? "\\nfreed" : "\\nrecomputed", out);
    else if (saved > 0)
        fprintf(out, "\\nsaves %zu bytes", saved);
    fprintf(out, "\"%s];\n", !node->op ? ", fillcolor=lightblue" : index == 0 ? ", fillcolor=palegreen" : "");
}

static void print_graph(FILE *out, const void *subject)
{
    const skf__graph_task *task = subject;
    fputs("digraph tape {\n  node [shape=box, style=filled, fillcolor=white, fontname=monospace];\n", out);
    for (size_t i = 0; i < task->count; i++) {
        const skf__visit *visit = &task->visits[i];
        print_node(out, i, visit->node);
        for (int32_t input = 0; input < visit->node->input_count; input++) {
            const uint32_t source = task->targets[visit->first_edge + (uint32_t)input];
            if (source != SKF__NO_VISIT)
                fprintf(out, "  n%u -> n%zu [label=%d];\n", source, i, input);
        }
    }
    fputs("}\n", out);
}

skf_status skf_graph_write(const char *path, skf_tensor output)
{
    const char *who = "graph_write";
    SKF__BLAME(who);
    const skf__tensor *t = skf__given(path, who, "the path") ? skf__resolve(output, who) : NULL;
    if (t && !t->requires_grad)
        skf__raise(SKF_EGRAD, who, "the tensor does not require grad, so it has no graph");
    if (!t || skf_error() != SKF_OK)
        return skf_error();
    skf__graph_task task = {0};
    const bool ok = skf__graph_task_make(&task, &(skf__edge){t->node, t->slot}, 1, NULL, 0) &&
                    (task.count <= MOST_NODES ||
                     skf__fail(SKF_ELIMIT, who, "the graph has %zu nodes, more than %d", task.count, MOST_NODES)) &&
                    skf__write_text(path, print_graph, &task, who);
    skf__graph_task_free(&task);
    return skf__status(ok);
}
