/* Runs one forward pass, and lowers each op as the dispatcher reports it. Ops on constants alone usually leave no node:
 * their results are constants too. */
#include "core/memory.h"
#include "core/thread.h"
#include "onnx/export/table.h"
#include "ops/dispatch/custom.h"

#include <stdio.h>

typedef struct {
    skf__tracer slot;
    skf_onnx_graph *g;
    bool custom_op_read; /* the custom op that is running has read a traced value on the host */
} tracer;

static void mark(const skf_onnx_graph *g, skf__tensor *t, skf_onnx_value value)
{
    g->values[value].has_shape = value != 0;
    g->values[value].shape = t->shape;
    t->trace = g->serial << SKF__VALUE_BITS | value;
}

static bool is_constant_call(const skf_onnx_graph *g, const skf__call *call)
{
    for (int32_t i = 0; i < call->input_count; i++) {
        const skf__tensor *t = call->inputs[i];
        if (t && (skf__traced_value(g, t) || skf__parameter_name(g, t)))
            return false;
    }
    return true;
}

static bool is_random(const skf__call *call, const skf__lowering *row)
{
    return !call->op->is_custom && row &&
           (call->input_count == 0 || strcmp(row->op, "dropout") == 0 || strcmp(row->op, "multinomial") == 0);
}

static const skf_onnx_lowering *find_users_lowering(const skf_onnx_options *options, const char *op)
{
    for (size_t i = 0; i < options->lowering_count; i++)
        if (strcmp(options->lowerings[i].op, op) == 0)
            return &options->lowerings[i];
    return NULL;
}

static void lower_by_user(skf_onnx_graph *g, const skf_onnx_lowering *lowering)
{
    const skf__call *call = g->call;
    skf_onnx_value *inputs = skf__graph_allocate(g, NULL, (size_t)call->input_count, sizeof *inputs);
    for (int32_t i = 0; inputs && i < call->input_count; i++)
        inputs[i] = skf__operand(g, i);
    SKF_SCOPED;
    if (skf_error() != SKF_OK)
        return;
    skf__set_mode(SKF__MODE_TRACE, false);
    skf__change_modes()->tracer = NULL;
    void *state = call->op->is_custom ? skf_context_state(((const skf__custom_attrs *)call->attrs)->context) : NULL;
    lowering->lower(g, inputs, g->results, state);
    for (int32_t i = 0; i < call->output_count; i++) {
        if (g->results[i] >= g->value_count) {
            skf__raise(SKF_EINVAL, SKF__EXPORT, "the lowering of %s gave an output that is not in the graph",
                       call->op->name);
            g->results[i] = 0;
        }
    }
}

/* The ops inside a custom op stand for it, unless its results came by way of the host. */
static bool is_transparent(const tracer *self, const skf__call *call)
{
    bool traced = !self->custom_op_read;
    for (int32_t i = 0; i < call->output_count; i++)
        traced &= !call->outputs[i] || skf__traced_value(self->g, call->outputs[i]);
    return traced;
}

static void mark_outputs(skf_onnx_graph *g)
{
    for (int32_t i = 0; i < g->call->output_count; i++) {
        skf__tensor *t = g->call->outputs[i];
        if (!t)
            continue;
        const skf_onnx_value value = g->results[i] ? g->results[i] : skf__refuse(g, "one of its outputs");
        mark(g, t, g->values[value].dtype ? skf__emit_cast(g, value, t->dtype) : skf__typed(g, value, t->dtype));
    }
}

static void lower(tracer *self, const skf__call *call)
{
    skf_onnx_graph *g = self->g;
    const skf_onnx_lowering *users = find_users_lowering(&g->job->options, call->op->name);
    const skf__lowering *row = call->op->is_custom ? NULL : skf__find_lowering(g->job->options.target, call->op->name);
    const bool keeps_node = is_random(call, row) || (g->job->traces_constants && row && row->lower);
    if (!users && ((is_constant_call(g, call) && !keeps_node) || (call->op->is_custom && is_transparent(self, call))))
        return;
    g->results = skf__graph_allocate(g, NULL, (size_t)call->output_count, sizeof *g->results);
    if (!g->results)
        return;
    if (users) {
        lower_by_user(g, users);
    } else if (row && row->lower) {
        g->row_type = row->type;
        g->results[0] = row->lower(g);
    } else if (row || call->op->kernel || call->op->is_custom) {
        const skf_onnx_value refused = skf__refuse(g, row                   ? row->type
                                                      : call->op->is_custom ? "a custom op; give it one of .lowerings"
                                                                            : NULL);
        for (int32_t i = 0; i < call->output_count; i++)
            g->results[i] = refused;
    }
    if (g->results[0] || call->op->kernel || users)
        mark_outputs(g);
}

static bool on_op(skf__tracer *slot, const skf__call *call)
{
    tracer *self = (tracer *)slot;
    if (skf_error() != SKF_OK)
        return false;
    self->g->call = call;
    lower(self, call);
    self->g->call = NULL;
    if (!(call->flags & SKF__MODE_CUSTOM))
        self->custom_op_read = false;
    return skf_error() == SKF_OK;
}

/* What depends on no input reads the same for every example. */
static bool on_host_read(skf__tracer *slot, const skf__tensor *t, const char *who)
{
    tracer *self = (tracer *)slot;
    const skf_onnx_graph *g = self->g;
    const skf_onnx_value value = skf__traced_value(g, t);
    if (skf__mode(SKF__MODE_CUSTOM)) {
        self->custom_op_read = true;
        return true;
    }
    return !value || !g->values[value].variable || g->job->options.fixed_reads ||
           skf__fail(SKF_EUNSUPPORTED, SKF__EXPORT,
                     "skf_%s reads a value that changes with the input, and the graph would keep this example's; "
                     "use ops such as skf_where(), or set .fixed_reads if it is always the same",
                     who);
}

/* A module stored in low precision can only run under autocast, whose casts leave no node. */
static void set_modes(tracer *self)
{
    skf__set_mode(SKF__MODE_GRAD | SKF__MODE_AUTOCAST, false);
    skf__set_mode(SKF__MODE_TRACE, true);
    skf__modes *modes = skf__change_modes();
    modes->tracer = &self->slot;
    const skf__tensor_list *parameters = &self->g->job->parameters;
    for (size_t i = 0; i < parameters->count; i++) {
        if (skf__is_low(parameters->items[i].tensor->dtype)) {
            modes->flags |= SKF__MODE_AUTOCAST;
            modes->amp_level = SKF_AMP_O2;
            modes->amp_dtype = parameters->items[i].tensor->dtype;
            modes->amp_lists = NULL;
        }
    }
}

/* The forward function gets a copy, which it may write. */
static skf_tensor open_input(skf_onnx_graph *g, size_t index, skf_tensor example)
{
    const skf__tensor *given = skf__resolve(example, SKF__EXPORT);
    const skf_onnx_value value = given && skf__force(given) ? skf__emit_value(g, given->dtype) : 0;
    skf__tensor *t = value ? skf__snapshot(given) : NULL;
    if (t) {
        t->is_scalar = false;
        mark(g, t, value);
        g->values[value].variable = true;
        g->ports[index] = (skf__graph_port){.value = value, .shape = t->shape};
    }
    return skf__handle(t);
}

static bool close_output(skf_onnx_graph *g, size_t index, skf_tensor output)
{
    if (skf_is_none(output))
        return skf__fail(SKF_EINVAL, SKF__EXPORT, "the forward function did not set \"%s\"", g->job->names[index]);
    const skf__tensor *t = skf__resolve(output, SKF__EXPORT);
    if (!t)
        return false;
    skf_onnx_value value = skf__traced_value(g, t);
    value = value ? value : skf__capture(g, t);
    bool has_own_node = g->values[value].producer != NULL;
    for (size_t i = 0; i < index; i++)
        has_own_node &= g->ports[i].value != value;
    g->ports[index] = (skf__graph_port){.value = has_own_node ? value : NODE("Identity", value), .shape = t->shape};
    return skf_error() == SKF_OK;
}

static bool check_refusals(const skf_onnx_graph *g)
{
    char list[SKF__MESSAGE_BYTES / 2] = "";
    size_t length = 0;
    for (size_t i = 0; i < g->node_count && length < sizeof list; i++) {
        bool listed = g->nodes[i]->type != NULL;
        for (size_t j = 0; j < i && !listed; j++)
            listed = !g->nodes[j]->type && strcmp(g->nodes[j]->op, g->nodes[i]->op) == 0;
        if (!listed)
            length +=
                (size_t)snprintf(list + length, sizeof list - length, "%s%s", length ? ", " : "", g->nodes[i]->op);
    }
    return length == 0 || skf__fail(SKF_EUNSUPPORTED, SKF__EXPORT, "the %s target has no lowering for %s",
                                    skf__target_of(g)->name, list);
}

bool skf__trace(skf_onnx_graph *g, const skf_tensor *inputs)
{
    /* A tensor that outlives its trace keeps its mark, which another trace must not take for its own. */
    static uint32_t traces;
    g->serial = __atomic_fetch_add(&traces, 1, __ATOMIC_RELAXED) % ((1U << (32 - SKF__VALUE_BITS)) - 1) + 1;
    const skf__export *job = g->job;
    const size_t ports = job->input_count + job->output_count;
    skf_tensor *tensors = skf__graph_allocate(g, NULL, ports, sizeof *tensors);
    tracer self = {{on_op, on_host_read}, g, false};
    SKF_SCOPED;
    for (size_t i = 0; tensors && i < job->input_count; i++)
        tensors[i] = open_input(g, i, inputs[i]);
    if (!tensors || skf_error() != SKF_OK)
        return false;
    set_modes(&self);
    if (job->forward)
        job->forward(job->module, tensors, tensors + job->input_count);
    else
        skf_forward_many(job->module, tensors, job->input_count, tensors + job->input_count, job->output_count);
    for (size_t i = job->input_count; i < ports; i++)
        if (skf_error() != SKF_OK || !close_output(g, i, tensors[i]))
            return false;
    skf__prune(g);
    return check_refusals(g);
}
