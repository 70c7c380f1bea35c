/* The public calls that start a backward pass. */
#include "autograd/engine.h"
#include "core/free_list.h"
#include "ops/dispatch/dispatch.h"
#include "ops/elementwise/convert.h"

skf_tensor skf__conform_gradient(skf_tensor grad, const skf__port *port)
{
    const skf_dims shape = skf_shape(grad);
    return skf__move(skf__same_dims(&shape, &port->shape) ? grad : skf__sum_to(grad, &port->shape), port->dtype,
                     port->device);
}

skf_tensor skf__add_gradients(skf_tensor a, skf_tensor b)
{
    return skf_add(a, b);
}

static bool edge_of(skf_tensor handle, const char *who, const char *what, skf__edge *edge)
{
    const skf__tensor *t = skf__resolve(handle, who);
    if (!t)
        return false;
    skf__note_read(t->storage);
    *edge = (skf__edge){t->node, t->slot};
    return t->requires_grad || skf__fail(SKF_EGRAD, who,
                                         "%s does not require grad: it is frozen, was made with grad "
                                         "off, or comes from no tensor that requires grad",
                                         what);
}

static skf_tensor seed_for(skf__edge root, skf_tensor grad, const char *who)
{
    const skf__port *port = &root.node->ports[root.slot];
    const bool single = skf__product(&port->shape, 0, port->shape.rank) == 1;
    if (skf_is_none(grad)) {
        if (single)
            return skf__full_port(port, 1);
        skf__raise(SKF_EGRAD, who, "an output of shape %s has more than one element, so it needs .grad",
                   SKF__DIMS_TEXT(&port->shape));
        return SKF__POISON;
    }
    const skf__tensor *t = skf__resolve(grad, who);
    if (t && t->is_scalar && single)
        return skf__full_port(port, t->scalar);
    if (t && !skf__same_dims(&t->shape, &port->shape))
        skf__raise(SKF_ESHAPE, who, "the gradient has shape %s, but the output has shape %s", SKF__DIMS_TEXT(&t->shape),
                   SKF__DIMS_TEXT(&port->shape));
    return skf__frozen_copy(t);
}

/* `block` has room for the roots, inputs, seeds and results, and is zeroed. */
static bool run(const skf_tensor *outputs, size_t count, const skf_backward_many_options *options, const char *who,
                void *block)
{
    const size_t input_count = options->input_count;
    skf__edge *roots = block, *inputs = roots + count;
    skf_tensor *seeds = (skf_tensor *)(inputs + input_count);
    skf__tensor **results = (skf__tensor **)(seeds + count);
    const skf_scope scope = skf_scope_begin();
    for (size_t i = 0; i < count && edge_of(outputs[i], who, "the output", &roots[i]); i++)
        seeds[i] = seed_for(roots[i], options->grads ? options->grads[i] : SKF_NONE, who);
    for (size_t i = 0; i < input_count; i++)
        edge_of(options->inputs[i], who, "the input", &inputs[i]);
    const skf__backward_request request = {who,
                                           roots,
                                           seeds,
                                           count,
                                           input_count ? inputs : NULL,
                                           results,
                                           input_count,
                                           .retain_graph = options->retain_graph || options->create_graph,
                                           .create_graph = options->create_graph};
    bool ok = skf_error() == SKF_OK && skf__run_backward(&request);
    skf_scope_end(scope);
    for (size_t i = 0; i < input_count; i++)
        ok = ok && (results[i] || options->allow_unused ||
                    skf__fail(SKF_EGRAD, who, "the output does not depend on the input"));
    for (size_t i = 0; i < input_count; i++) {
        if (ok)
            options->results[i] = results[i] ? skf__handle(results[i]) : SKF_NONE;
        else
            skf__release(results[i]);
    }
    return ok && skf_error() == SKF_OK;
}

/* `options` is NULL if the caller's were refused. Any failure of a pass that accumulates is counted, for optimizers. */
static bool backward(const skf_tensor *outputs, size_t count, const skf_backward_many_options *options, const char *who)
{
    SKF__BLAME(who);
    const size_t most = 1 << 24, inputs = options ? options->input_count : 0;
    bool ok = options && skf__given(outputs, who, "the list of outputs");
    if (ok && (count == 0 || count > most || inputs > most))
        ok = skf__fail(SKF_EINVAL, who, "%zu outputs and %zu inputs: it takes 1 to 2^24 outputs, and as many inputs",
                       count, inputs);
    if (ok && (!options->inputs != !inputs || !options->results != !inputs))
        ok = skf__fail(SKF_EINVAL, who, "give .inputs, .results and .input_count together");
    const bool well_formed = ok;
    const size_t bytes = (count + inputs) * (sizeof(skf__edge) + sizeof(skf_tensor));
    void *block = ok && skf_error() == SKF_OK ? skf__free_list_take(bytes) : NULL;
    ok = block && run(outputs, count, options, who, memset(block, 0, bytes));
    if (block)
        skf__free_list_give(block, bytes);
    for (size_t i = 0; !ok && well_formed && i < inputs; i++)
        options->results[i] = SKF__POISON;
    if (!ok && inputs == 0) {
        skf__self()->failed_backwards++;
        skf__averaging_failed();
    }
    return ok;
}

static bool backward_one(skf_tensor output, const skf_tensor *input, skf_tensor *result,
                         const skf_backward_options *given, const char *who)
{
    const skf_backward_options *options = SKF__READ_OPTIONS(given, who);
    skf_backward_many_options many = {.inputs = input, .results = result, .input_count = input != NULL};
    if (options) {
        many.grads = &options->grad;
        many.retain_graph = options->retain_graph;
        many.create_graph = options->create_graph;
    }
    return backward(&output, 1, &many, who);
}

skf_status skf_backward_with(skf_tensor output, const skf_backward_options *options)
{
    return skf__status(backward_one(output, NULL, NULL, options, "backward"));
}

skf_tensor skf_gradient_with(skf_tensor output, skf_tensor input, const skf_backward_options *options)
{
    skf_tensor result = SKF__POISON;
    backward_one(output, &input, &result, options, "gradient");
    return result;
}

skf_status skf_backward_many_with(const skf_tensor *outputs, size_t count, const skf_backward_many_options *options)
{
    return skf__status(backward(outputs, count, SKF__READ_OPTIONS(options, "backward_many"), "backward_many"));
}
