/* Compares a function's gradients with central differences. */
#include "autograd/user_state.h"
#include "core/memory.h"
#include "ops/dispatch/dispatch.h"

#include <inttypes.h>
#include <math.h>

#define WHO "check_gradients"

/* The outputs are reduced to one number with fixed random weights. At second order the function under test is that
 * number's gradient, and the weights of the first order are inputs too. */
typedef struct {
    skf_function function;
    skf_check_gradients_options options;
    skf__random random;
    size_t input_count;
    skf_tensor *variables;  /* the inputs, then a weight for each output */
    skf_tensor *directions; /* second order: a weight for each input's gradient */
    skf_tensor *outputs, *grads, *analytic;
    uint64_t weights_made;
} checker;

static bool is_float(skf_tensor t)
{
    return !skf_is_none(t) && skf__is_float(skf_dtype_of(t));
}

static bool is_tracked(skf_tensor t)
{
    return !skf_is_none(t) && skf_requires_grad(t);
}

static skf_tensor weighted_sum(skf_tensor total, skf_tensor t, skf_tensor weight)
{
    const skf_tensor sum = skf_sum(skf_mul(skf_to(t, .dtype = SKF_F64), weight));
    return skf_add(total, skf_to(sum, .device = "cpu"));
}

/* Sizes from 0.5 to 1.5 and both signs, so that no element's error is scaled away. */
static skf_tensor new_weight(checker *c, skf_tensor like, bool tracked)
{
    skf__self()->random = (skf__random){.seed = 0x5eed, .draw = c->weights_made++};
    const skf_tensor noise = skf_randn(skf_shape(like), .dtype = SKF_F64, .device = skf_device_of(like));
    return skf_to(skf_add(skf_tanh(noise), skf_mul(skf_sign(noise), skf_scalar(0.5))), .requires_grad = tracked);
}

static void run_function(checker *c)
{
    skf__self()->random = c->random;
    memset(c->outputs, 0, c->options.output_count * sizeof *c->outputs);
    c->function(c->variables, c->outputs, c->options.state);
    for (size_t i = 0; i < c->options.output_count; i++)
        if (skf_is_none(c->outputs[i]))
            skf__raise(SKF_EINVAL, WHO, "the function did not set output %zu", i);
}

/* Fills `grads`, with SKF_NONE for zero. */
static void differentiate(skf_tensor total, const skf_tensor *variables, size_t count, skf_tensor *grads, bool graph)
{
    for (size_t i = 0; i < count; i++) {
        grads[i] = SKF_NONE;
        if (skf_error() == SKF_OK && skf_requires_grad(total) && is_tracked(variables[i]))
            skf_backward_many(&total, 1, .inputs = &variables[i], .results = &grads[i], .input_count = 1,
                              .retain_graph = true, .create_graph = graph, .allow_unused = true);
    }
}

static skf_tensor objective(checker *c, int32_t order, bool graph)
{
    const skf_tensor zero = skf_zeros((skf_dims){0}, .dtype = SKF_F64, .device = "cpu");
    skf_tensor total = zero;
    run_function(c);
    for (size_t i = 0; i < c->options.output_count && skf_error() == SKF_OK; i++)
        if (is_float(c->outputs[i]))
            total = weighted_sum(total, c->outputs[i], c->variables[c->input_count + i]);
    if (order == 1)
        return total;
    differentiate(total, c->variables, c->input_count, c->grads, graph);
    total = zero;
    for (size_t i = 0; i < c->input_count; i++)
        if (!skf_is_none(c->grads[i]))
            total = weighted_sum(total, c->grads[i], c->directions[i]);
    return total;
}

/* The objective with one element of a variable moved by about `*step`, which becomes the exact distance. */
static double moved_objective(checker *c, int32_t order, size_t variable, double *values, int64_t element, double *step)
{
    SKF_SCOPED;
    const skf_tensor original = c->variables[variable];
    const skf_dtype dtype = skf_dtype_of(original);
    const double before = values[element];
    values[element] = dtype == SKF_F32 ? (float)(before + *step) : before + *step;
    *step = values[element] - before;
    const skf_tensor moved = skf_from(values, skf_shape(original), .dtype = SKF_F64, .device = "cpu");
    values[element] = before;
    c->variables[variable] = skf_to(moved, .dtype = dtype, .device = skf_device_of(original), .requires_grad = true);
    const double result = skf_item(objective(c, order, false));
    c->variables[variable] = original;
    return result;
}

static bool read_doubles(skf_tensor t, double *values, int64_t count)
{
    SKF_SCOPED;
    return skf_is_none(t) ||
           skf_read(skf_to(skf_detach(t), .dtype = SKF_F64), values, (size_t)count * sizeof *values) == SKF_OK;
}

static void report(const checker *c, int32_t order, size_t variable, int64_t element, double analytic, double numerical)
{
    skf_dims place = skf_shape(c->variables[variable]);
    for (int32_t axis = place.rank; axis-- > 0;) {
        const int64_t length = place.dim[axis];
        place.dim[axis] = element % length;
        element /= length;
    }
    const bool is_input = variable < c->input_count;
    skf__raise(SKF_EGRAD, WHO, "the %s derivative by %s %zu at %s is %.9g, but finite differences give %.9g",
               order == 1 ? "first" : "second", is_input ? "input" : "the gradient of output",
               is_input ? variable : variable - c->input_count, SKF__DIMS_TEXT(&place), analytic, numerical);
}

static void check_variable(checker *c, int32_t order, size_t variable)
{
    const int64_t count = skf_numel(c->variables[variable]);
    double *values = count > 0 ? skf__calloc((size_t)count, 2 * sizeof *values) : NULL;
    if (values && read_doubles(c->variables[variable], values, count) &&
        read_doubles(c->analytic[variable], values + count, count)) {
        const int64_t samples = c->options.samples ? skf__min(c->options.samples, count) : count;
        for (int64_t i = 0; i < samples && skf_error() == SKF_OK; i++) {
            const int64_t element = skf__min((int64_t)(((double)i + 0.5) * (double)count / (double)samples), count - 1);
            double up = c->options.step, down = -c->options.step;
            const double above = moved_objective(c, order, variable, values, element, &up);
            const double below = moved_objective(c, order, variable, values, element, &down);
            const double numerical = (above - below) / (up - down), analytic = values[count + element];
            if (!(isfinite(numerical) && fabs(analytic - numerical) <= c->options.tolerance * (1 + fabs(numerical))))
                report(c, order, variable, element, analytic, numerical);
        }
    }
    skf__free(values);
}

static bool make_variables(checker *c, const skf_tensor *inputs)
{
    bool any_input = false, any_output = false;
    for (size_t i = 0; i < c->input_count; i++) {
        any_input |= is_tracked(inputs[i]);
        c->variables[i] = !is_float(inputs[i]) ? inputs[i]
                                               : skf_to(skf_clone(skf_detach(inputs[i])), .dtype = c->options.dtype,
                                                        .requires_grad = is_tracked(inputs[i]));
        if (is_tracked(inputs[i]))
            c->directions[i] = new_weight(c, inputs[i], false);
    }
    if (!any_input)
        return skf__fail(SKF_EGRAD, WHO, "no input requires grad, so there is nothing to check");
    if (skf_error() == SKF_OK)
        run_function(c);
    for (size_t i = 0; i < c->options.output_count && skf_error() == SKF_OK; i++) {
        any_output |= is_float(c->outputs[i]);
        if (is_float(c->outputs[i]))
            c->variables[c->input_count + i] = new_weight(c, c->outputs[i], true);
    }
    return any_output ? skf_error() == SKF_OK : skf__fail(SKF_EGRAD, WHO, "no output is floating-point");
}

static void check(checker *c, const skf_tensor *inputs)
{
    SKF_SCOPED;
    if (skf_error() != SKF_OK)
        return;
    skf__set_mode(SKF__MODE_GRAD, true);
    skf__set_mode(SKF__MODE_AUTOCAST | SKF__MODE_TF32_CONV | SKF__MODE_TF32_MATMUL, false);
    if (!make_variables(c, inputs))
        return;
    for (int32_t order = 1; order <= c->options.order && skf_error() == SKF_OK; order++) {
        const size_t count = c->input_count + (order == 2 ? c->options.output_count : 0);
        differentiate(objective(c, order, true), c->variables, count, c->analytic, false);
        for (size_t i = 0; i < count && skf_error() == SKF_OK; i++)
            if (is_tracked(c->variables[i]))
                check_variable(c, order, i);
    }
}

static bool complete_options(skf_check_gradients_options *options)
{
    const bool single = options->dtype == SKF_F32;
    options->dtype = options->dtype ? options->dtype : SKF_F64;
    options->output_count += options->output_count == 0;
    options->order += options->order == 0;
    options->step = skf__or_default(options->step, single ? 1e-2 : 1e-6);
    options->tolerance = skf__or_default(options->tolerance, single ? 1e-2 : 1e-6);
    if (options->order != 1 && options->order != 2)
        return skf__fail(SKF_EINVAL, WHO, "the order is %d, but must be 1 or 2", options->order);
    if (!single && options->dtype != SKF_F64)
        return skf__fail(SKF_EINVAL, WHO, "the dtype must be f64 or f32");
    if (!(options->step > 0 && isfinite(options->step) && options->tolerance >= 0 && options->samples >= 0))
        return skf__fail(SKF_EINVAL, WHO, "the step must be positive, and the tolerance and samples not negative");
    return skf__check_operands(options, options->output_count, 1, WHO, "outputs");
}

skf_status skf_check_gradients_with(skf_function function, const skf_tensor *inputs, size_t input_count,
                                    const skf_check_gradients_options *options)
{
    SKF__BLAME(WHO);
    options = SKF__READ_OPTIONS(options, WHO);
    if (!options || !(function || skf__fail(SKF_EINVAL, WHO, "the function is NULL")) ||
        !skf__check_operands(inputs, input_count, 1, WHO, "inputs") || skf_error() != SKF_OK)
        return skf_error();
    checker c = {function, *options, *skf__stream(), .input_count = input_count};
    if (!complete_options(&c.options))
        return skf_error();
    const size_t operands = input_count + c.options.output_count;
    c.variables = skf__calloc(3 * operands + input_count, sizeof *c.variables);
    if (!c.variables)
        return skf_error();
    c.analytic = c.variables + operands;
    c.outputs = c.analytic + operands;
    c.grads = c.outputs + c.options.output_count;
    c.directions = c.grads + input_count;
    check(&c, inputs);
    skf__self()->random = c.random;
    skf__free(c.variables);
    return skf_error();
}
