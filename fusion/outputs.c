/* Decides which values inside a program are written as well, and which outputs take over an input's memory. */
#include "fusion/builder.h"

/* Costs are in simple formulas. Writing a value and reading it back takes about as long as DEAR of those. */
enum { CHEAP = 4, DEAR = 24 };

static int32_t first_of(const skf__builder *b, const skf__buffer *buffer)
{
    for (int32_t i = 0; i < b->value_count; i++)
        if (b->values[i].buffer == buffer)
            return i;
    return -1;
}

/* Counts a recipe's references to the buffers in the program. */
static void count_inputs(const skf__builder *b, const skf__deferred *recipe, int32_t *counts)
{
    for (int32_t i = 0; i < recipe->call.input_count; i++) {
        const int32_t input = recipe->inputs[i] ? first_of(b, recipe->inputs[i]->storage->buffer) : -1;
        if (input >= 0)
            counts[input]++;
    }
}

static int32_t references_to(const skf__buffer *buffer)
{
    return __atomic_load_n(&buffer->refs, __ATOMIC_ACQUIRE);
}

/* How many different elements an access reaches, and whether it repeats along no axes but those of the rows. */
static int64_t elements_reached(const skf__builder *b, const skf__indexing *access, bool *regular)
{
    int64_t count = 1;
    uint32_t repeating = 0;
    for (int32_t axis = 0; axis < b->shape.rank; axis++) {
        count *= access->strides[axis] ? b->shape.dim[axis] : 1;
        repeating |= (uint32_t)(!access->strides[axis] && b->shape.dim[axis] > 1) << axis;
    }
    *regular = repeating == 0 || repeating == b->row_axes;
    return count;
}

/* What computing a value again would take. */
typedef struct {
    int32_t cost;
    int32_t loads[2]; /* of large buffers, or -1; more than two are not told apart */
    size_t pinned;    /* the bytes of the largest of those that might have been freed */
} effort;

static void add_load(effort *e, int32_t load)
{
    if (load >= 0 && e->loads[0] != load && e->loads[1] != load)
        e->loads[e->loads[0] >= 0] = load;
}

static effort effort_of(const skf__value *value, const effort *efforts)
{
    effort e = {skf__formula_cost(value->recipe->formula), {-1, -1}, 0};
    for (int32_t k = 0; k < 3; k++) {
        if (value->parts[k] < 0)
            continue;
        const effort *part = &efforts[value->parts[k]];
        e.cost = (int32_t)skf__min(e.cost + part->cost, SKF__MOST_VALUES * DEAR);
        e.pinned = part->pinned > e.pinned ? part->pinned : e.pinned;
        add_load(&e, part->loads[0]);
        add_load(&e, part->loads[1]);
    }
    return e;
}

/* A handle alone is no sign that a value will be read: every temporary has one until its scope ends. */
static bool is_worth_keeping(const skf__value *value, const effort *e, int32_t inside)
{
    const skf__buffer *buffer = value->buffer;
    const skf__deferred *recipe = value->recipe;
    if (recipe->due || references_to(buffer) == inside)
        return recipe->due;
    const bool several = e->loads[1] >= 0;
    return (buffer->saved || __atomic_load_n(&buffer->readers, __ATOMIC_RELAXED) > inside || recipe->uses > 0) &&
           (e->cost > DEAR || (e->pinned > 0 && (several || e->pinned > buffer->bytes)) ||
            (recipe->uses > 1 && (several || e->cost > CHEAP)));
}

bool skf__keep_values(skf__builder *b)
{
    int32_t inside[SKF__MOST_VALUES] = {0};
    effort efforts[SKF__MOST_VALUES];
    const int32_t count = b->value_count;
    const int64_t domain = skf__product(&b->shape, 0, b->shape.rank);
    for (int32_t i = 0; i < count; i++)
        if (b->values[i].recipe && b->values[i].first == i)
            count_inputs(b, b->values[i].recipe, inside);
    for (int32_t i = 0; i < count; i++) {
        skf__value *value = &b->values[i], *first = &b->values[value->first];
        bool regular;
        const int64_t reached = elements_reached(b, &value->access, &regular);
        if (value->recipe && !first->written) {
            efforts[i] = effort_of(value, efforts);
            const bool covers =
                regular && reached == skf__product(&value->recipe->spec.shape, 0, value->recipe->spec.shape.rank);
            /* A row's values are few, and would need the whole sweep again. */
            const bool per_row = covers && reached < domain && references_to(value->buffer) > inside[value->first];
            if (!per_row && !is_worth_keeping(value, &efforts[i], inside[value->first]))
                continue;
            if (!covers || !skf__store_value(b, i)) {
                b->blocker = value->buffer;
                return false;
            }
            first->written = true;
        }
        const bool lasts = value->recipe || value->buffer->saved || value->is_parameter;
        const bool large = reached == domain;
        efforts[i] = (effort){0, {large ? value->first : -1, -1}, large && !lasts ? value->buffer->bytes : 0};
    }
    return true;
}

/* The one operand through which the program reaches a buffer, or -1. */
static int32_t sole_operand(const skf__builder *b, int32_t value)
{
    int32_t found = -1;
    for (int32_t i = 0; i < b->args.operand_count; i++) {
        if (b->values[b->operands[i].value].first != value)
            continue;
        if (found >= 0)
            return -1;
        found = i;
    }
    return found;
}

static bool is_stored(const skf__builder *b, int32_t step)
{
    for (int32_t i = 0; i < b->args.step_count; i++)
        if (b->args.steps[i].kind == SKF__STEP_STORE && b->args.steps[i].in[0] == step)
            return true;
    return false;
}

static void donate(skf__builder *b, int32_t donor)
{
    const skf__value *input = &b->values[donor];
    bool regular;
    if (!skf__can_donate(input->buffer) || sole_operand(b, donor) < 0 || is_stored(b, input->exact) ||
        elements_reached(b, &input->access, &regular) != skf__product(&b->shape, 0, b->shape.rank))
        return;
    const skf_dtype dtype = b->args.operands[sole_operand(b, donor)].dtype;
    /* The output that is made next after the input's last use can be written in place at once. */
    for (int32_t i = donor + 1; i < b->value_count; i++) {
        skf__value *output = &b->values[i];
        if (!output->written || output->donor || output->fresh || output->buffer->bytes != input->buffer->bytes ||
            output->recipe->spec.dtype != dtype)
            continue;
        /* The value that is stored need not be its buffer's first, nor have that one's access. */
        const int32_t store = sole_operand(b, i);
        if (store >= 0 &&
            memcmp(&b->values[b->operands[store].value].access, &input->access, sizeof input->access) == 0) {
            output->donor = input->buffer;
            b->args.operands[store].overwrites = input->exact;
            return;
        }
    }
}

void skf__find_donors(skf__builder *b)
{
    /* The references that end with the program: those of recipes that are fulfilled, or that nothing else holds. */
    int32_t ending[SKF__MOST_VALUES] = {0};
    for (int32_t i = b->value_count - 1; i >= 0; i--) {
        const skf__value *value = &b->values[i];
        const bool ends = value->first == i && ending[i] == references_to(value->buffer);
        if (value->recipe && (ends || value->written) && !value->fresh)
            count_inputs(b, value->recipe, ending);
        else if (!value->recipe && ends)
            donate(b, i);
    }
}
