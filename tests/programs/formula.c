/* Runs a random formula: its steps in their scopes, its backward passes, and everything that it reads. */
#include "tests/programs/formula.h"

#include <stdlib.h>

static sight *new_sight(formula *f, const char *what)
{
    if (f->sight_count == MOST_SIGHTS)
        ck_abort_msg("too many sights");
    f->sights[f->sight_count] = (sight){.what = what, .step = f->step};
    return &f->sights[f->sight_count++];
}

void see_tensor(formula *f, const char *what, skf_tensor t, bool exact)
{
    sight *s = new_sight(f, what);
    if (skf_is_none(t) || skf_error() != SKF_OK)
        return;
    s->exact = exact;
    s->count = skf_numel(t);
    s->values = read_doubles(t);
}

bool see_status(formula *f, const char *what, skf_status status)
{
    if (status != SKF_OK)
        new_sight(f, what)->status = (int)status;
    if (status == SKF_EGRAD)
        skf_error_clear();
    return status == SKF_OK;
}

static skf_tensor wrapped_input(formula *f, skf_dims shape)
{
    const int64_t length = f->wrapped_lengths[f->wrapped_count] = count_elements(shape);
    float *values = f->wrapped[f->wrapped_count++] = malloc((size_t)length * sizeof *values);
    if (!values)
        abort();
    for (int64_t i = 0; i < length; i++)
        values[i] = (float)draw_between(&f->state, -2, 2);
    return skf_wrap(values, shape);
}

skf_tensor new_input(formula *f, skf_dims shape)
{
    if ((f->dtype == SKF_F32 || f->mixed) && f->wrapped_count < MOST_WRAPPED && happens(f, 0.05))
        return wrapped_input(f, shape);
    const int layout = happens(f, 0.6) ? ROW_MAJOR : pick(f, LAYOUT_COUNT);
    SKF_SCOPED;
    skf_tensor t = lay_out(draw_tensor(&f->state, shape, -2, 2, f->dtype), (memory_layout)layout);
    t = layout == STRIDED ? t : skf_clone(t); /* a write to a reordered tensor has to be read */
    /* Nothing else holds the others, so that results may take their memory. */
    if (f->input_count < MOST_INPUTS && happens(f, f->tracked ? 0.7 : 0.3)) {
        skf_set_requires_grad(t, f->tracked);
        f->inputs[f->input_count++] = skf_keep(t);
    }
    return skf_escape(t);
}

static skf_tensor watch_gradient(skf_tensor grad, void *user)
{
    see_tensor(user, "a hooked gradient", grad, false);
    return SKF_NONE;
}

static skf_tensor halve_gradient(skf_tensor grad, void *user)
{
    (void)user;
    return skf_mul(grad, skf_scalar(0.5));
}

static void pool_remove(formula *f, int index)
{
    memmove(&f->pool[index], &f->pool[index + 1], (size_t)(--f->pool_count - index) * sizeof *f->pool);
}

skf_tensor pool_add(formula *f, skf_tensor t, bool writable)
{
    if (f->pool_count == POOL)
        pool_remove(f, pick(f, POOL / 2));
    f->pool[f->pool_count++] = (entry){t, writable, f->depth};
    if (happens(f, f->reading))
        see_tensor(f, "an early read", t, true);
    if (happens(f, f->reading) && skf_requires_grad(t))
        skf_add_hook(t, happens(f, 0.5) ? watch_gradient : halve_gradient, f);
    return t;
}

entry pool_pick(formula *f)
{
    const int reach = happens(f, 0.6) ? 1 : happens(f, 0.6) ? 4 : POOL;
    return f->pool[f->pool_count - 1 - pick(f, reach < f->pool_count ? reach : f->pool_count)];
}

static void drop_one(formula *f)
{
    const int index = pick(f, f->pool_count - 1);
    skf_drop(f->pool[index].tensor);
    pool_remove(f, index);
}

static void change_wrapped_memory(formula *f)
{
    const int index = pick(f, f->wrapped_count);
    for (int64_t i = 0; i < f->wrapped_lengths[index]; i++)
        f->wrapped[index][i] = 0.5F - f->wrapped[index][i];
}

static void take_steps(formula *f, int count);

/* As a module's forward does, so that most intermediates lose their handles. */
static void take_steps_in_scope(formula *f, int count)
{
    SKF_SCOPED;
    f->depth++;
    take_steps(f, count);
    f->depth--;
    for (int i = f->pool_count - 1, last = i; i >= 0; i--) {
        entry *e = &f->pool[i];
        if (e->depth > f->depth && (i == last || happens(f, 0.2)))
            *e = (entry){skf_escape(e->tensor), e->writable, f->depth};
        else if (e->depth > f->depth)
            pool_remove(f, i);
    }
}

static void take_steps(formula *f, int count)
{
    for (const int end = f->step + count; f->step < end && skf_error() == SKF_OK; f->step++) {
        if (f->depth < 3 && happens(f, 0.3))
            take_steps_in_scope(f, 1 + pick(f, happens(f, 0.6) ? 1 : end - f->step));
        else
            extend_formula(f);
        if (f->pool_count > 2 && happens(f, 0.15))
            drop_one(f);
        if (f->wrapped_count > 0 && happens(f, 0.1))
            change_wrapped_memory(f);
    }
}

static skf_tensor loss_of(formula *f, skf_tensor y)
{
    if (happens(f, 0.3))
        return skf_sum(y);
    return skf_sum(skf_mul(y, draw_tensor(&f->state, skf_shape(y), -1, 1, f->dtype)));
}

static void differentiate(formula *f)
{
    skf_tensor loss = loss_of(f, f->pool[f->pool_count - 1].tensor);
    for (int more = pick(f, 4); more > 0; more--)
        loss = skf_add(loss, loss_of(f, pool_pick(f).tensor));
    const bool twice = happens(f, 0.15), penalized = happens(f, 0.3) && f->coarsest == SKF_F64;
    if (!skf_requires_grad(loss))
        return;
    skf_tensor slope = SKF_NONE;
    if (penalized &&
        !see_status(f, "the inner backward pass",
                    skf_backward_many(&loss, 1, .inputs = &f->inputs[pick(f, f->input_count)], .input_count = 1,
                                      .results = &slope, .create_graph = true, .allow_unused = true)))
        return;
    if (!skf_is_none(slope))
        loss = skf_add(loss, skf_sum(skf_square(slope)));
    f->finished_backward = see_status(f, "the backward pass", skf_backward(loss, .retain_graph = twice));
    if (twice && f->finished_backward)
        see_status(f, "the second backward pass", skf_backward(loss));
}

/* Equal lengths let a transpose meet its source. */
static skf_dims draw_shape(formula *f)
{
    static const int64_t lengths[] = {1, 1, 2, 3, 4, 5, 8, 12, 16, 17, 32, 33, 48, 64, 100, 257, 768, 1000};
    const int kind = pick(f, 40);
    if (kind == 0)
        return SKF_DIMS(1 + pick(f, 3), 16382 + pick(f, 5) * (1 + 100 * pick(f, 2)));
    if (kind <= 6) {
        const int64_t side = 32 + pick(f, 20);
        return SKF_DIMS(side, side);
    }
    skf_dims shape = {.rank = 1 + pick(f, 4)};
    const int64_t wanted = kind <= 8 ? 30000 : 1024 + pick(f, 3000);
    do {
        for (int32_t axis = 0; axis < shape.rank; axis++)
            shape.dim[axis] = lengths[pick(f, sizeof lengths / sizeof *lengths)];
    } while (count_elements(shape) > 2 * wanted);
    shape.dim[pick(f, shape.rank)] *= 1 + wanted / count_elements(shape);
    return shape;
}

static void run_in_scope(formula *f)
{
    SKF_SCOPED;
    const skf_dims shape = draw_shape(f);
    pool_add(f, new_input(f, shape), true);
    take_steps(f, count_elements(shape) < 10000 && happens(f, 0.05) ? 200 : 3 + pick(f, 25));
    if (f->tracked && skf_error() == SKF_OK)
        differentiate(f);
    for (int reads = 0; f->pool_count > 0; reads++) {
        const int index = reads == 0 && happens(f, 0.7) ? f->pool_count - 1 : pick(f, f->pool_count);
        if (reads == 0 || happens(f, 0.5))
            see_tensor(f, "a late read", f->pool[index].tensor, true);
        skf_drop(f->pool[index].tensor);
        pool_remove(f, index);
    }
}

formula *run_formula(uint64_t seed)
{
    static const skf_dtype dtypes[] = {SKF_F32, SKF_F32, SKF_F32, SKF_F64, SKF_F64, SKF_F64, SKF_BF16, SKF_F16};
    SKF_SCOPED;
    formula *f = calloc(1, sizeof *f);
    if (!f)
        abort();
    f->state = seed * 0x2545f4914f6cdd1d;
    f->dtype = dtypes[pick(f, sizeof dtypes / sizeof *dtypes)];
    f->mixed = happens(f, 0.25);
    f->coarsest = f->mixed ? SKF_BF16 : f->dtype;
    f->tracked = happens(f, 0.5);
    f->reading = happens(f, 0.5) ? 0 : 0.06;
    run_in_scope(f);
    for (int i = 0; i < f->input_count; i++) {
        see_tensor(f, "an input", f->inputs[i], true);
        if (f->finished_backward)
            see_tensor(f, "an input's gradient", skf_grad(f->inputs[i]), false);
        skf_drop(f->inputs[i]);
    }
    return f;
}

void free_formula(formula *f)
{
    for (int i = 0; i < f->sight_count; i++)
        free(f->sights[i].values);
    for (int i = 0; i < f->wrapped_count; i++)
        free(f->wrapped[i]);
    free(f);
}
