/* The export calls: their options, and the order of the stages. */
#include "core/blame.h"
#include "core/memory.h"
#include "core/thread.h"
#include "formats/protobuf.h"
#include "nn/evaluation.h"
#include "onnx/export/table.h"

enum { MOST_PORTS = 1024 };

static bool check_options(skf_onnx_options *options)
{
    const skf__target *target = skf__find_target(options->target);
    if (!target)
        return skf__fail(SKF_EINVAL, SKF__EXPORT, "%d is not a skf_onnx_target", (int)options->target);
    options->opset = options->opset ? options->opset : target->opset;
    if (options->opset < target->opset || options->opset > target->last_opset)
        return skf__fail(SKF_EINVAL, SKF__EXPORT, "the opset is %d, but the %s target takes %d to %d", options->opset,
                         target->name, target->opset, target->last_opset);
    for (size_t i = 0; i < options->lowering_count; i++)
        if (!options->lowerings || !options->lowerings[i].op || !options->lowerings[i].lower)
            return skf__fail(SKF_EINVAL, SKF__EXPORT, "lowering %zu needs an op's name and a function", i);
    return true;
}

/* Takes the next name off a list, without the spaces around it. The list is NULL after its last name. */
static const char *next_name(skf_onnx_graph *g, const char **list)
{
    const char *name = *list + strspn(*list, " "), *comma = strchr(name, ',');
    size_t length = strcspn(name, ",");
    while (length > 0 && name[length - 1] == ' ')
        length--;
    *list = comma ? comma + 1 : NULL;
    return skf__graph_text(g, "%.*s", (int)length, name);
}

static bool read_names(skf_onnx_graph *g, const char *list, const char *stem, const char **names, size_t count)
{
    const bool given = list != NULL;
    size_t named = 0;
    for (; named < count && (list || !given); named++)
        names[named] = given ? next_name(g, &list) : count == 1 ? stem : skf__graph_text(g, "%s_%zu", stem, named);
    if (named < count || list)
        skf__raise(SKF_EINVAL, SKF__EXPORT, ".%s_names must list %zu", stem, count);
    return named == count && skf_error() == SKF_OK;
}

static bool check_name(const skf__export *job, size_t index)
{
    const char *name = job->names[index];
    if (!*name || *name == '/')
        return skf__fail(SKF_EINVAL, SKF__EXPORT, "the name of an input or an output is empty or starts with a slash");
    bool taken = false;
    for (size_t i = 0; i < index; i++)
        taken |= strcmp(job->names[i], name) == 0;
    for (size_t i = 0; i < job->parameters.count; i++)
        taken |= strcmp(job->parameters.items[i].name, name) == 0;
    return !taken ||
           skf__fail(
               SKF_EINVAL, SKF__EXPORT,
               "the name \"%.200s\" is taken by another input, output or parameter; set .input_names or .output_names",
               name);
}

/* The names live in the first graph's memory. */
static bool name_ports(skf_onnx_graph *g, skf__export *job)
{
    job->names = skf__graph_allocate(g, NULL, job->input_count + job->output_count, sizeof *job->names);
    job->fixed = skf__graph_allocate(g, NULL, job->input_count, sizeof *job->fixed);
    if (!job->names || !job->fixed || !read_names(g, job->options.input_names, "input", job->names, job->input_count) ||
        !read_names(g, job->options.output_names, "output", job->names + job->input_count, job->output_count))
        return false;
    for (size_t i = 0; i < job->input_count + job->output_count; i++)
        if (!check_name(job, i))
            return false;
    for (const char *list = job->options.fixed_inputs; list && *list;) {
        const char *name = next_name(g, &list);
        size_t input = 0;
        while (input < job->input_count && strcmp(job->names[input], name) != 0)
            input++;
        if (input == job->input_count)
            return skf__fail(SKF_EINVAL, SKF__EXPORT, ".fixed_inputs names \"%.200s\", which is not an input", name);
        job->fixed[input] = true;
    }
    return true;
}

static bool check_examples(skf__export *job, const skf_tensor *examples)
{
    for (size_t i = 0; i < job->input_count; i++) {
        const skf__tensor *t = skf__resolve(examples[i], SKF__EXPORT);
        if (!t)
            return false;
        job->keeps_f16 |= t->dtype == SKF_F16;
    }
    return true;
}

static bool run_stages(skf_onnx_graph *graphs, skf__export *job, const skf_tensor *examples, const char *path)
{
    skf_onnx_graph *g = &graphs[1];
    return skf__graph_begin(graphs, job) && name_ports(graphs, job) && check_examples(job, examples) &&
           skf__read_dynamic_axes(graphs, examples) && skf__trace_dynamically(graphs, examples) &&
           (!job->options.fold_batch_norm || skf__fold_batch_norms(g)) && skf__write_model(g, path);
}

static skf_status export_module(const char *path, skf_module *m, skf_onnx_forward forward, const skf_tensor *examples,
                                size_t input_count, size_t output_count, const skf_onnx_options *options)
{
    skf__export job = {.module = m, .forward = forward, .input_count = input_count, .output_count = output_count};
    if (input_count - 1 >= MOST_PORTS || output_count - 1 >= MOST_PORTS)
        skf__raise(SKF_EINVAL, SKF__EXPORT, "a graph has 1 to %d inputs and as many outputs, not %zu and %zu",
                   MOST_PORTS, input_count, output_count);
    if (skf__mode(SKF__MODE_TRACE))
        skf__raise(SKF_EINVAL, SKF__EXPORT, "it cannot run inside a forward pass that is being traced");
    if (skf_error() != SKF_OK || !skf__given(path, SKF__EXPORT, "the path") ||
        !skf__given(examples, SKF__EXPORT, "examples") || !SKF__COPY_OPTIONS(&job.options, options, SKF__EXPORT) ||
        !check_options(&job.options) || !skf__require_protobuf(SKF__EXPORT) ||
        !skf__list_tensors(m, SKF__EXPORT, &job.parameters))
        return skf_error();
    skf_onnx_graph graphs[1 + SKF__MOST_TRACES] = {0};
    const skf__random random = *skf__stream();
    skf__evaluation evaluation;
    if (skf__begin_evaluation(m, &evaluation))
        run_stages(graphs, &job, examples, path);
    skf__end_evaluation(&evaluation);
    skf__self()->random = random;
    for (size_t i = 0; i < SKF__COUNT(graphs); i++)
        skf__graph_free(&graphs[i]);
    skf__tensor_list_free(&job.parameters);
    return skf_error();
}

skf_status skf_onnx_export_with(const char *path, skf_module *m, skf_tensor example, const skf_onnx_options *options)
{
    SKF__BLAME(SKF__EXPORT);
    return export_module(path, m, NULL, &example, 1, 1, options);
}

skf_status skf_onnx_export_many_with(const char *path, skf_module *m, skf_onnx_forward forward,
                                     const skf_tensor *examples, size_t input_count, size_t output_count,
                                     const skf_onnx_options *options)
{
    SKF__BLAME("onnx_export_many");
    return export_module(path, m, forward, examples, input_count, output_count, options);
}
