/* A step of L-BFGS. It works on a copy of the memory, and puts the parameters back if anything fails. */
#include "autograd/leaf.h"
#include "core/hash.h"
#include "core/memory.h"
#include "skiff.h"
#include "train/optim/line_search.h"
#include "train/optim/optimizer.h"

/* A pair with less curvature would spoil the guess at the Hessian. */
static const double LEAST_CURVATURE = 1e-10;

typedef struct {
    skf_optimizer *optimizer;
    skf_loss_function loss;
    void *user;
    const char *who;
    double rate;
    bool autocasts; /* in the loss function, and never outside it */
    int64_t evaluations;
    skf__lbfgs_memory memory;
    skf_dtype dtype;
    skf__device *device;
    int64_t size; /* of a vector */
    size_t count;
    skf_tensor *parameters, *saved, *parts; /* `count` of each: the trained ones, their first values, and room */
    double *shares;                         /* room for one for each pair */
    skf_tensor position, direction;         /* of the line that is being searched */
    double written;                         /* the length along it at which the parameters are */
} step;

void skf__lbfgs_forget(skf__lbfgs_memory *memory)
{
    for (size_t i = 0; i < memory->count; i++) {
        skf__release(memory->pairs[i].move);
        skf__release(memory->pairs[i].change);
    }
    skf__release(memory->move);
    skf__release(memory->gradient);
    skf__free(memory->pairs);
    *memory = (skf__lbfgs_memory){0};
}

static skf_tensor handle_of(skf__tensor *t)
{
    return skf__handle(t ? skf__retain(t) : NULL);
}

/* Makes `*place` a computed vector, or NULL after an error. */
static void remember(const step *s, skf__tensor **place, skf_tensor vector)
{
    skf__tensor *t = skf__resolve(vector, s->who);
    skf__release(*place);
    *place = t && skf__force(t) ? skf__retain(t) : NULL;
}

static double dot(skf_tensor a, skf_tensor b)
{
    SKF_SCOPED;
    return skf_item(skf_sum(skf_mul(a, b)));
}

static double largest(skf_tensor vector)
{
    SKF_SCOPED;
    return skf_numel(vector) > 0 ? skf_item(skf_max(skf_abs(vector))) : 0;
}

/* a + factor b. */
static skf_tensor moved(skf_tensor a, double factor, skf_tensor b)
{
    const skf_scope scope = skf_scope_begin();
    return skf__scope_return(scope, skf_add(a, skf_mul(b, skf_scalar(factor))));
}

/* The parameters or their gradients, end to end. */
static skf_tensor flattened(const step *s, bool gradients)
{
    const skf_scope scope = skf_scope_begin();
    for (size_t i = 0; i < s->count; i++) {
        const skf_tensor t = gradients ? skf_grad(s->parameters[i]) : s->parameters[i];
        s->parts[i] = skf_reshape(skf_is_none(t) ? skf_full_like(s->parameters[i], 0) : t, SKF_DIMS(-1));
    }
    return skf__scope_return(scope, skf_cat(s->parts, s->count, 0));
}

static void move_to(step *s, double length)
{
    if (length == s->written)
        return;
    SKF_SCOPED;
    const skf_tensor values = length == 0 ? s->position : moved(s->position, length, s->direction);
    int64_t start = 0;
    for (size_t i = 0; i < s->count && skf_error() == SKF_OK; i++) {
        const int64_t size = skf_numel(s->parameters[i]);
        skf_copy_(s->parameters[i], skf_view(skf_narrow(values, 0, start, size), skf_shape(s->parameters[i])));
        start += size;
    }
    s->written = length;
}

static skf__line_point evaluate_here(step *s)
{
    s->evaluations++;
    skf__set_mode(SKF__MODE_AUTOCAST, s->autocasts);
    skf__line_point point = {s->written, skf__evaluate_loss(s->optimizer, s->loss, s->user, s->who), NAN, SKF__POISON};
    skf__set_mode(SKF__MODE_AUTOCAST, false);
    if (skf__step_device(s->optimizer, s->who))
        point.gradient = flattened(s, true);
    return point;
}

static skf__line_point evaluate(void *context, double length)
{
    step *s = context;
    move_to(s, length);
    skf__line_point point = evaluate_here(s);
    point.slope = dot(point.gradient, s->direction);
    return point;
}

static void learn_from_last_move(step *s, skf_tensor gradient)
{
    SKF_SCOPED;
    skf__lbfgs_memory *memory = &s->memory;
    const skf_tensor move = handle_of(memory->move), change = skf_sub(gradient, handle_of(memory->gradient));
    const double curvature = dot(move, change), square = dot(change, change);
    if (!(curvature > LEAST_CURVATURE && isfinite(curvature) && square > 0 && isfinite(square)))
        return;
    if (memory->count == (size_t)s->optimizer->lbfgs.history) {
        skf__release(memory->pairs[0].move);
        skf__release(memory->pairs[0].change);
        memmove(memory->pairs, memory->pairs + 1, --memory->count * sizeof *memory->pairs);
    }
    skf__lbfgs_pair *pair = &memory->pairs[memory->count++];
    *pair = (skf__lbfgs_pair){.curvature = curvature};
    remember(s, &pair->move, move);
    remember(s, &pair->change, change);
    memory->scale = curvature / square;
}

static void add_multiple(skf_tensor vector, double factor, skf__tensor *other)
{
    SKF_SCOPED;
    skf_add_(vector, skf_mul(handle_of(other), skf_scalar(factor)));
}

static double dot_with(skf_tensor vector, skf__tensor *other)
{
    SKF_SCOPED;
    return dot(vector, handle_of(other));
}

/* Minus the gradient times the guess at the inverse Hessian, by the two-loop recursion. */
static skf_tensor find_direction(const step *s, skf_tensor gradient)
{
    const skf__lbfgs_pair *pairs = s->memory.pairs;
    const skf_tensor vector = skf_neg(gradient);
    for (size_t i = s->memory.count; i-- > 0;) {
        s->shares[i] = dot_with(vector, pairs[i].move) / pairs[i].curvature;
        add_multiple(vector, -s->shares[i], pairs[i].change);
    }
    if (s->memory.count > 0)
        skf_mul_(vector, skf_scalar(s->memory.scale));
    for (size_t i = 0; i < s->memory.count; i++)
        add_multiple(vector, s->shares[i] - dot_with(vector, pairs[i].change) / pairs[i].curvature, pairs[i].move);
    return vector;
}

static bool check_finite(const step *s, const skf__line_point *point)
{
    return (isfinite(point->loss) && isfinite(largest(point->gradient))) ||
           skf__fail(SKF_ENONFINITE, s->who, "the loss is %g, and L-BFGS needs it and its gradient to be finite",
                     point->loss);
}

/* Moves along one direction from `*here`, whose gradient it replaces. Returns whether another would be worthwhile. */
static bool iterate(step *s, skf__line_point *here, bool is_last)
{
    SKF_SCOPED;
    const skf__lbfgs_settings *settings = &s->optimizer->lbfgs;
    skf__line_point origin = {0, here->loss, .gradient = here->gradient};
    double length = s->rate;
    if (s->memory.move)
        learn_from_last_move(s, origin.gradient);
    else
        length *= fmin(1, 1 / skf_item(skf_sum(skf_abs(origin.gradient))));
    s->direction = find_direction(s, origin.gradient);
    s->position = flattened(s, false);
    s->written = 0;
    origin.slope = dot(origin.gradient, s->direction);
    const bool descends = origin.slope <= -settings->tolerance_change && origin.slope < 0 && length > 0;
    const double reach = largest(s->direction);
    skf__line_point next = origin;
    if (descends && settings->searches) {
        const skf__line_search search = {evaluate, s, settings->evaluations - s->evaluations,
                                         settings->tolerance_change / reach};
        next = skf__search_line(&search, origin, length);
    } else if (descends && is_last) {
        next.length = length;
    } else if (descends) {
        next = evaluate(s, length);
        check_finite(s, &next);
    }
    move_to(s, next.length);
    remember(s, &s->memory.move, skf_mul(s->direction, skf_scalar(next.length)));
    remember(s, &s->memory.gradient, origin.gradient);
    *here = (skf__line_point){.loss = next.loss, .gradient = skf_escape(next.gradient)};
    skf_drop(origin.gradient);
    return skf_error() == SKF_OK && s->evaluations < settings->evaluations &&
           largest(here->gradient) > settings->tolerance_grad && next.length * reach > settings->tolerance_change &&
           fabs(next.loss - origin.loss) >= settings->tolerance_change;
}

static bool list_parameters(step *s)
{
    const skf_optimizer *o = s->optimizer;
    uint64_t digest = 0;
    for (size_t i = 0; i < o->slot_count; i++) {
        skf__tensor *parameter = o->slots[i].parameter;
        if (!parameter->requires_grad || parameter->numel == 0)
            continue;
        if (skf__is_low(parameter->dtype))
            return skf__fail(SKF_EDTYPE, s->who, "\"%s\" is %s, but lbfgs needs f32 or f64", o->slots[i].name,
                             skf__dtype_name(parameter->dtype));
        if (!skf__share_device(&s->device, parameter, o->slots[i].name, s->who))
            return false;
        s->dtype = skf__promote(s->dtype, parameter->dtype);
        s->size += parameter->numel;
        s->parameters[s->count] = handle_of(parameter);
        s->saved[s->count++] = skf__handle(skf__snapshot(parameter));
        digest = skf__mix(skf__mix(digest, i + 1), (uint64_t)parameter->numel);
    }
    s->memory.trained = (double)(digest >> 11);
    return skf_error() == SKF_OK && (s->count > 0 || skf__fail(SKF_EGRAD, s->who, "no parameter requires a gradient"));
}

/* A remembered vector on the parameters' device, and in their dtype. */
static skf__tensor *followed(const step *s, skf__tensor *vector)
{
    return vector->dtype == s->dtype && vector->device == s->device
               ? skf__retain(vector)
               : skf__convert(vector, s->dtype, s->device, skf__row_major());
}

/* What was learned about another set of trained parameters is left behind. */
static bool copy_memory(step *s)
{
    const skf__lbfgs_memory *old = &s->optimizer->memory;
    const size_t history = (size_t)s->optimizer->lbfgs.history;
    skf__lbfgs_memory *memory = &s->memory;
    if (!SKF__RESERVE(memory->pairs, memory->capacity, history))
        return false;
    if (!old->move || old->trained != memory->trained || old->move->numel != s->size)
        return true;
    memory->scale = old->scale;
    memory->move = followed(s, old->move);
    memory->gradient = followed(s, old->gradient);
    for (size_t i = old->count > history ? old->count - history : 0; i < old->count; i++)
        memory->pairs[memory->count++] = (skf__lbfgs_pair){followed(s, old->pairs[i].move),
                                                           followed(s, old->pairs[i].change), old->pairs[i].curvature};
    return skf_error() == SKF_OK;
}

static bool count_step(skf_optimizer *o, const char *who)
{
    skf__update_status status;
    if (!skf__read_host(o->counters.status, &status) || !skf__begin_write(o->counters.status, who))
        return false;
    status.step++;
    return skf__write_host(o->counters.status, &status);
}

/* The write gate is shut while an error is pending, so the error waits aside. */
static void restore_parameters(const step *s)
{
    skf__thread *self = skf__self();
    const skf_status pending = self->error;
    self->error = SKF_OK;
    for (size_t i = 0; i < s->count; i++)
        skf__overwrite(skf__resolve(s->parameters[i], s->who), skf__resolve(s->saved[i], s->who), s->who);
    self->error = self->error == SKF_OK ? pending : self->error;
}

static double run(step *s)
{
    const skf__lbfgs_settings *settings = &s->optimizer->lbfgs;
    skf__line_point here = evaluate_here(s);
    const double first = here.loss;
    if (!check_finite(s, &here))
        return NAN;
    bool goes_on = largest(here.gradient) > settings->tolerance_grad;
    for (int64_t i = 1; goes_on && i <= settings->iterations; i++)
        goes_on = iterate(s, &here, i == settings->iterations);
    if (skf_error() != SKF_OK || skf_synchronize() != SKF_OK || !count_step(s->optimizer, s->who)) {
        restore_parameters(s);
        return NAN;
    }
    const skf__lbfgs_memory old = s->optimizer->memory;
    s->optimizer->memory = s->memory;
    s->memory = old;
    return first;
}

double skf__lbfgs_step(skf_optimizer *o, skf_loss_function loss, void *user, const char *who)
{
    step s = {o, loss, user, who, skf_optimizer_lr(o, 0), .autocasts = skf__mode(SKF__MODE_AUTOCAST)};
    SKF_SCOPED;
    skf__set_mode(SKF__MODE_GRAD | SKF__MODE_AUTOCAST, false);
    skf__begin_run(o);
    s.parameters = skf__calloc(3 * o->slot_count, sizeof *s.parameters);
    s.shares = skf__calloc((size_t)o->lbfgs.history, sizeof *s.shares);
    double first = NAN;
    if (s.parameters && s.shares) {
        s.saved = s.parameters + o->slot_count;
        s.parts = s.saved + o->slot_count;
        first = list_parameters(&s) && copy_memory(&s) ? run(&s) : NAN;
    }
    skf__lbfgs_forget(&s.memory);
    skf__free(s.shares);
    skf__free(s.parameters);
    return first;
}
