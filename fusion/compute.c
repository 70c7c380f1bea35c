/* Computes a deferred buffer: by a tuned kernel, by a program, or by its op's own kernel. */
#include "device/data.h"
#include "fusion/builder.h"
#include "fusion/due.h"
#include "fusion/observe.h"
#include "fusion/patterns.h"

static skf__tensor *room_for(const skf__deferred *recipe)
{
    return skf__empty(&recipe->spec.shape, recipe->spec.dtype, recipe->call.device, recipe->spec.order);
}

static bool run_formula(const skf__deferred *recipe, const skf__tensor *out)
{
    skf__tensor constants[3];
    const skf__tensor *inputs[3] = {NULL};
    for (int32_t i = 0; i < recipe->call.input_count; i++) {
        if (!(inputs[i] = recipe->inputs[i])) {
            constants[i] = (skf__tensor){.numel = 1, .is_scalar = true, .scalar = recipe->constants[i]};
            inputs[i] = &constants[i];
        }
    }
    skf__self()->casts +=
        recipe->formula == SKF__FORMULA_COPY && recipe->inputs[0] && recipe->inputs[0]->dtype != out->dtype;
    return skf__map(recipe->formula, recipe->compute ? recipe->compute : SKF_F32, out, inputs, recipe->parameters);
}

static bool run_cat(const skf__deferred *recipe, const skf__tensor *out)
{
    int64_t start = 0;
    for (int32_t i = 0; i < recipe->call.input_count; start += recipe->cat_lengths[i++]) {
        const skf__tensor place = skf__part_of(out, recipe->cat_axis, start, recipe->cat_lengths[i]);
        if (!(recipe->inputs[i] ? skf__copy(&place, recipe->inputs[i]) : skf__fill(&place, 0)))
            return false;
    }
    return true;
}

/* The input of a formula that nothing else holds, and that the result can take the place of. */
static skf__tensor *spent_input(const skf__deferred *recipe)
{
    for (int32_t i = 0; recipe->kind == SKF__RECIPE_FORMULA && i < recipe->call.input_count; i++) {
        skf__tensor *t = recipe->inputs[i];
        if (t && skf__sole(&t->storage->buffer->refs) && skf__can_donate(t->storage->buffer) &&
            t->dtype == recipe->spec.dtype && skf__same_dims(&t->shape, &recipe->spec.shape) && skf__is_whole(t) &&
            skf__is_in_order(t, recipe->spec.order))
            return skf__retain(t);
    }
    return NULL;
}

/* For a recipe whose inputs are computed. */
static bool run_alone(skf__buffer *buffer)
{
    const skf__deferred *recipe = (const skf__deferred *)buffer->recipe;
    SKF__OBSERVE(recipe, recipe);
    SKF__OWNED skf__tensor *spent = spent_input(recipe);
    SKF__OWNED skf__tensor *out = spent ? skf__retain(spent) : room_for(recipe);
    const bool ok = out && (recipe->kind == SKF__RECIPE_FORMULA ? run_formula(recipe, out)
                            : recipe->kind == SKF__RECIPE_CAT   ? run_cat(recipe, out)
                                                                : skf__run_recipe_kernel(recipe, out, 0, NULL));
    if (ok)
        skf__fulfil(buffer, out);
    return ok;
}

/* Whether it is worth a try as a further output. */
static bool may_join(const skf__builder *b, const skf__buffer *buffer)
{
    for (int32_t i = 0; i < b->value_count; i++)
        if (b->values[i].buffer == buffer && b->values[i].written)
            return false;
    const skf__deferred *recipe = (const skf__deferred *)buffer->recipe;
    return recipe->due && buffer->device == b->values[0].buffer->device;
}

/* Adds the due buffers that share something with the program. Only the outermost computation waits for what blocks one
 * of those, so that no two wait for each other. */
static bool add_due(skf__builder *b, const skf__buffer *root, bool outermost)
{
    const skf__thread *self = skf__self();
    for (int32_t i = self->fusion.due_count - 1; i >= 0; i--) {
        skf__buffer *buffer = self->fusion.due[i].buffer;
        if (!may_join(b, buffer))
            continue;
        const skf__builder_mark mark = skf__builder_here(b);
        b->shared = b->full = false;
        const bool added = skf__add_output(b, buffer);
        if (b->changed || (outermost && b->blocker && !b->full && b->blocker != buffer && b->blocker != root))
            return false;
        if (!added || !b->shared)
            skf__builder_rewind(b, mark);
    }
    return true;
}

static bool launch(skf__builder *b, skf__device *device)
{
    for (int32_t i = 0; i < b->args.operand_count; i++) {
        const skf__value *value = &b->values[b->values[b->operands[i].value].first];
        skf__buffer *memory = !value->recipe ? value->buffer
                              : value->donor ? value->donor
                                             : value->fresh->storage->buffer;
        if (skf__any_recording())
            skf__note_use(memory, NULL);
        b->args.operands[i].data =
            (char *)memory->data + b->operands[i].offset * (int64_t)skf__dtype_size(b->args.operands[i].dtype);
    }
    return SKF__RUN(device, program, &b->args);
}

/* `partial` is an output that other programs write too. */
static bool run_program(skf__builder *b, const skf__buffer *partial)
{
    skf__device *device = b->values[0].buffer->device;
    SKF__OBSERVE(program, b);
    skf__value *outputs[SKF__PROGRAM_OPERANDS];
    int32_t count = 0;
    bool ok = true;
    for (skf__value *value = b->values; value < b->values + b->value_count; value++) {
        if (value->written && value->buffer != partial) {
            outputs[count++] = value;
            ok = ok && (value->donor || (value->fresh = room_for(value->recipe)));
        } else if (value->recipe && b->values + value->first == value && value->recipe->uses < INT16_MAX) {
            value->recipe->uses++;
        }
    }
    ok = ok && launch(b, device);
    /* Retiring a recipe may free a donor, or another output. */
    for (int32_t i = 0; ok && i < count; i++) {
        skf__ref(&outputs[i]->buffer->refs);
        skf__take_bytes(outputs[i]->buffer, outputs[i]->donor ? outputs[i]->donor : outputs[i]->fresh->storage->buffer);
    }
    for (int32_t i = 0; i < count; i++) {
        skf__release(outputs[i]->fresh);
        if (ok) {
            skf__retire_recipe(outputs[i]->buffer);
            skf__buffer_release(outputs[i]->buffer);
        }
    }
    return ok;
}

/* The host takes every sum in a program, so that its bits do not depend on what it is fused with. */
static bool always_fuses(const skf__deferred *recipe)
{
    return recipe->kind == SKF__RECIPE_REDUCTION && recipe->call.device->is_host;
}

static bool is_worth_a_program(const skf__builder *b, const skf__deferred *root)
{
    int32_t count = 0;
    for (int32_t i = 0; i < b->value_count; i++)
        count += b->values[i].recipe && b->values[i].first == i;
    return count > 1 || always_fuses(root);
}

/* One part of a cat, which goes straight into the result. */
typedef struct {
    int32_t index;
    int64_t start;
    skf__tensor *result;
} cat_part;

/* Runs a program for the buffer, or for one part of it. If it cannot, `blocker` is what has to be computed first: the
 * buffer itself, if no program would help. The builder is large, so this stays out of the recursion. */
static __attribute__((noinline)) bool try_program(skf__buffer *buffer, const cat_part *part, bool outermost,
                                                  skf__buffer **blocker)
{
    const skf__deferred *recipe = (const skf__deferred *)buffer->recipe;
    skf__builder b;
    b.shape = *skf__domain_of(recipe);
    b.order = recipe->kind == SKF__RECIPE_REDUCTION ? skf__order_of(recipe->inputs[0]) : recipe->spec.order;
    b.compute = recipe->compute ? recipe->compute : SKF_F32;
    b.whole_axes = part ? UINT32_MAX : 0;
    b.no_rows = false;
    if (part)
        b.shape.dim[recipe->cat_axis] = recipe->cat_lengths[part->index];
    for (bool joins = !part;;) {
        skf__builder_rewind(&b, (skf__builder_mark){0});
        bool built = part ? skf__add_part(&b, buffer, part->start) : skf__add_output(&b, buffer);
        const int32_t own_values = b.value_count;
        built = built && (!joins || add_due(&b, buffer, outermost));
        if (built && (part || is_worth_a_program(&b, recipe)) && skf__keep_values(&b)) {
            if (part)
                b.values[b.values[b.value_count - 1].first].fresh = part->result;
            skf__find_donors(&b);
            if (skf__finish_program(&b))
                return run_program(&b, part ? buffer : NULL);
        }
        if (built && b.blocker && b.value_count > own_values && (!outermost || b.blocker == buffer)) {
            joins = false; /* what blocks it may not be among its own inputs */
        } else if (!b.changed) {
            *blocker = b.blocker ? b.blocker : buffer;
            return true;
        }
    }
}

static bool compute(skf__buffer *buffer, bool outermost);

static bool compute_held(skf__buffer *buffer, bool outermost)
{
    skf__ref(&buffer->refs);
    const bool ok = compute(buffer, outermost);
    skf__buffer_release(buffer);
    return ok;
}

/* For a cat whose parts are too unlike for one program. */
static bool run_parts(skf__buffer *buffer)
{
    const skf__deferred *recipe = (const skf__deferred *)buffer->recipe;
    SKF__OWNED skf__tensor *result = room_for(recipe);
    for (cat_part part = {0, 0, result}; result && !buffer->data;) {
        if (part.index == recipe->call.input_count) {
            skf__fulfil(buffer, result);
            break;
        }
        const skf__tensor *input = recipe->inputs[part.index];
        const skf__tensor place = skf__part_of(result, recipe->cat_axis, part.start, recipe->cat_lengths[part.index]);
        skf__buffer *blocker = NULL;
        if (!(!input                    ? skf__fill(&place, 0)
              : skf__is_deferred(input) ? try_program(buffer, &part, false, &blocker)
                                        : skf__copy(&place, input)))
            return false;
        if (!blocker)
            part.start += recipe->cat_lengths[part.index++];
        else if (!compute_held(blocker == buffer ? input->storage->buffer : blocker, false))
            return false;
    }
    return result != NULL;
}

static skf__buffer *deferred_input(const skf__deferred *recipe)
{
    for (int32_t i = 0; i < recipe->call.input_count; i++)
        if (recipe->inputs[i] && skf__is_deferred(recipe->inputs[i]))
            return recipe->inputs[i]->storage->buffer;
    return NULL;
}

/* Whatever is computed first may write this buffer on the way, so its recipe is looked up afresh each time. */
static bool compute(skf__buffer *buffer, bool outermost)
{
    skf__thread *self = skf__self();
    while (!buffer->data) {
        const skf__deferred *recipe = (const skf__deferred *)buffer->recipe;
        if (skf__has_tuned_kernel(recipe) || skf__has_epilogue(recipe))
            return skf__run_pattern(buffer);
        skf__prune_due(self);
        const bool fuses = recipe->kind != SKF__RECIPE_KERNEL && buffer->device->backend->program &&
                           (deferred_input(recipe) || self->fusion.due_count > recipe->due || always_fuses(recipe));
        skf__buffer *blocker = fuses ? NULL : buffer;
        if (fuses && !try_program(buffer, NULL, outermost, &blocker))
            return false;
        if (blocker == buffer && fuses && recipe->kind == SKF__RECIPE_CAT && deferred_input(recipe))
            return run_parts(buffer);
        if (blocker == buffer && !(blocker = deferred_input(recipe)))
            return run_alone(buffer);
        if (blocker && !compute_held(blocker, false))
            return false;
    }
    return true;
}

bool skf__compute(skf__buffer *buffer)
{
    skf__thread *self = skf__self();
    const bool outermost = !self->fusion.computing;
    const bool is_write = buffer->writer != 0; /* the buffer may end with the recipes that hold it */
    skf__enter_fusion(self, is_write);
    self->fusion.computing = true;
    const bool ok = compute_held(buffer, outermost);
    self->fusion.computing = !outermost;
    if (is_write && outermost) /* another thread may have made the write */
        skf__prune_due(self);
    skf__leave_fusion(self);
    return ok;
}
