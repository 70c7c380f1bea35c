/* Runs a random program: its steps, its loss, its backward passes, and everything that it reads. */
#include "tests/programs/program.h"

#include <stdlib.h>

static record *new_record(program *p, const char *what, int subject)
{
    if (p->record_count == MOST_RECORDS)
        ck_abort_msg("too many records");
    p->records[p->record_count] = (record){what, subject, 0, NULL};
    return &p->records[p->record_count++];
}

static void record_tensor(program *p, const char *what, int subject, skf_tensor t)
{
    record *entry = new_record(p, what, subject);
    if (skf_is_none(t) || skf_error() != SKF_OK)
        return;
    entry->count = skf_numel(t);
    entry->values = read_doubles(t);
}

bool record_status(program *p, const char *what, skf_status status)
{
    new_record(p, what, (int)status);
    if (status == SKF_EGRAD)
        skf_error_clear();
    return status == SKF_OK;
}

skf_tensor new_buffer(program *p, skf_dims shape, double low, double high)
{
    if (p->leaf_count == MOST_LEAVES)
        ck_abort_msg("too many leaves");
    const int layout = chance(p, 0.6) ? below(p, 2) : below(p, LAYOUT_COUNT);
    const skf_tensor values = draw_tensor(&p->state, shape, low, high, p->dtype);
    return p->leaves[p->leaf_count++] = lay_out(values, (memory_layout)layout);
}

skf_tensor new_parameter(program *p, skf_dims shape, double low, double high)
{
    const skf_tensor t = new_buffer(p, shape, low, high);
    skf_set_requires_grad(t, chance(p, 0.9) && p->tracked);
    return t;
}

static skf_tensor watch_gradient(skf_tensor grad, void *user)
{
    const value *v = user;
    record_tensor(v->owner, "the hooked gradient of value", (int)(v - v->owner->values), grad);
    return SKF_NONE;
}

static skf_tensor halve_gradient(skf_tensor grad, void *user)
{
    (void)user;
    return skf_mul(grad, skf_scalar(0.5));
}

skf_tensor remember(program *p, skf_tensor t)
{
    if (p->value_count == MOST_VALUES)
        ck_abort_msg("too many values");
    value *v = &p->values[p->value_count++];
    *v = (value){.owner = p, .tensor = t, .step = p->step};
    const int fate = below(p, 25);
    if (fate == 0)
        record_tensor(p, "the early read of value", p->value_count - 1, t);
    else if (fate <= 2 && skf_requires_grad(t))
        skf_add_hook(t, fate == 1 ? watch_gradient : halve_gradient, v);
    else if (fate <= 4 && skf_requires_grad(t))
        v->retained = skf_retain_grad(t) == SKF_OK;
    return t;
}

skf_tensor partner(program *p, skf_dims shape)
{
    for (int i = p->value_count - 2; i >= 0; i--) {
        if (skf_is_none(p->values[i].tensor))
            continue;
        const skf_dims other = skf_shape(p->values[i].tensor);
        if (other.rank == shape.rank && memcmp(other.dim, shape.dim, sizeof shape.dim) == 0 && chance(p, 0.5))
            return p->values[i].tensor;
    }
    return remember(p, new_parameter(p, shape, -1, 1));
}

void write_behind(program *p)
{
    SKF_SCOPED;
    skf_set_grad(false);
    /* The latest ones are those that a recipe is likely to hold. */
    const bool leaf = chance(p, 0.5);
    const int count = leaf ? p->leaf_count : p->value_count;
    const int position = count - 1 - below(p, count < 4 ? count : 4);
    skf_tensor target = leaf ? p->leaves[position] : p->values[position].tensor;
    if (skf_is_none(target))
        return;
    if (!leaf)
        p->values[position].written = true;
    if (chance(p, 0.3))
        target = skf_slice(target, -1, 0, INT64_MAX, 2);
    record_status(p, "a write gave status",
                  chance(p, 0.5) ? skf_mul_(target, skf_scalar(1.25)) : skf_add_(target, skf_scalar(0.375)));
}

static bool record_backward(program *p, const char *what, skf_status status)
{
    p->refused |= status == SKF_EGRAD;
    return record_status(p, what, status);
}

static skf_tensor loss_of(program *p, skf_tensor y)
{
    const skf_dims shape = skf_shape(y);
    switch (below(p, 4)) {
    case 0:
        return skf_sum(y);
    case 1:
        return skf_mse_loss(y, new_buffer(p, shape, -1, 1), .reduction = SKF_REDUCE_SUM);
    case 2: {
        const skf_dims label_shape = SKF_DIMS(shape.dim[0], shape.dim[2], shape.dim[3]);
        return skf_cross_entropy(y, draw_tensor(&p->state, label_shape, 0, (double)shape.dim[1], SKF_I64),
                                 .reduction = SKF_REDUCE_SUM);
    }
    default:
        return skf_sum(skf_mul(y, new_buffer(p, shape, -1, 1)));
    }
}

/* Adds the squared gradient by the input, as a GAN's gradient penalty does. */
static skf_tensor with_penalty(program *p, skf_tensor loss)
{
    skf_tensor slope = SKF_NONE;
    if (!skf_requires_grad(p->leaves[0]) ||
        !record_backward(p, "the inner backward gave status",
                         skf_backward_many(&loss, 1, .inputs = p->leaves, .input_count = 1, .results = &slope,
                                           .create_graph = true, .allow_unused = true)) ||
        skf_is_none(slope))
        return loss;
    return skf_add(loss, skf_mean(skf_square(slope)));
}

static void run_backward(program *p, skf_tensor y)
{
    skf_tensor loss = loss_of(p, y);
    if (chance(p, 0.3))
        loss = skf_add(loss, loss_of(p, p->values[0].tensor));
    const bool twice = chance(p, 0.15), penalized = chance(p, 0.15);
    if (!skf_requires_grad(loss))
        return;
    if (penalized && p->dtype == SKF_F64)
        loss = with_penalty(p, loss);
    p->finished_backward = record_backward(p, "backward gave status", skf_backward(loss, .retain_graph = twice));
    if (twice && p->finished_backward)
        record_backward(p, "the second backward gave status", skf_backward(loss));
    record_tensor(p, "the loss", 0, loss);
}

/* Half of the steps run as a module's forward does, so that their intermediates lose their handles. */
static skf_tensor take_step_in_scope(program *p, skf_tensor x)
{
    const int first_value = p->value_count, first_leaf = p->leaf_count;
    const bool forgets = chance(p, 0.5);
    SKF_SCOPED;
    const skf_tensor y = take_step(p, x);
    for (int i = first_value; i < p->value_count; i++) {
        value *v = &p->values[i];
        v->tensor = forgets && !v->retained && v->tensor.id != y.id ? SKF_NONE : skf_escape(v->tensor);
    }
    for (int i = first_leaf; i < p->leaf_count; i++)
        p->leaves[i] = skf_escape(p->leaves[i]);
    return skf_escape(y);
}

program *run_program(uint64_t seed, verdicts *shared)
{
    SKF_SCOPED;
    program *p = calloc(1, sizeof *p);
    if (!p)
        abort();
    p->state = seed * 0x2545f4914f6cdd1d;
    p->verdicts = shared;
    p->dtype = chance(p, 0.75) ? SKF_F64 : SKF_F32;
    p->tracked = chance(p, 0.8);
    p->step = "input";
    skf_seed(seed);
    skf_dims shape = SKF_DIMS(2, 0, 0, 0);
    shape.dim[0] += below(p, 2);
    shape.dim[1] = 3 + below(p, 18);
    shape.dim[2] = 6 + below(p, 6);
    shape.dim[3] = 2 + 1100 / (shape.dim[0] * shape.dim[1] * shape.dim[2]) + below(p, 4);
    skf_tensor x = remember(p, new_parameter(p, shape, -2, 2));
    for (int steps = 2 + below(p, 5); steps > 0 && skf_error() == SKF_OK; steps--) {
        x = take_step_in_scope(p, x);
        /* A tracked program's backward pass is likely to refuse after such a write, so few of them get one. */
        if (chance(p, p->tracked ? 0.04 : 0.5))
            write_behind(p);
    }
    p->forward_records = p->record_count;
    if (p->tracked && skf_error() == SKF_OK)
        run_backward(p, x);
    /* As an optimizer would, before the late reads. */
    for (int writes = below(p, 4); writes > 0 && skf_error() == SKF_OK; writes--)
        write_behind(p);
    for (int i = p->value_count - 1; i >= 0; i--) {
        if (i == p->value_count - 1 || chance(p, 0.3) || p->values[i].written)
            record_tensor(p, "the late read of value", i, p->values[i].tensor);
        if (p->values[i].retained)
            record_tensor(p, "the retained gradient of value", i, skf_grad(p->values[i].tensor));
    }
    for (int i = 0; i < p->leaf_count; i++) {
        record_tensor(p, "leaf", i, p->leaves[i]);
        record_tensor(p, "the gradient of leaf", i, skf_grad(p->leaves[i]));
    }
    shared->decided = true;
    return p;
}

void free_program(program *p)
{
    for (int i = 0; i < p->record_count; i++)
        free(p->records[i].values);
    free(p);
}
