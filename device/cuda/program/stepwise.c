/* Runs a program one step at a time, with each value in workspace. */
#include "device/cuda/program/program.h"
#include "device/kernels/map.h"

typedef struct {
    skf__device *device;
    const skf__program_args *args;
    skf__operand values[SKF__PROGRAM_STEPS]; /* with strides along the domain's axes */
    skf__memory rooms[SKF__PROGRAM_STEPS];
} machine;

/* A set of the domain's axes has a bit for each. */
static uint32_t axes_of(const machine *m, const int64_t *strides)
{
    uint32_t axes = 0;
    for (int32_t axis = 0; axis < m->args->rank; axis++)
        axes |= (uint32_t)(strides[axis] != 0) << axis;
    return axes;
}

static skf__operand as_operand(const skf__program_operand *operand)
{
    skf__operand result = {.data = operand->data, .dtype = operand->dtype};
    memcpy(result.strides, operand->strides, sizeof result.strides);
    return result;
}

/* Dense along `inner` and then along `outer`. Returns the count of elements, or 0 after raising an error. */
static int64_t make_room(const machine *m, skf_dtype dtype, uint32_t outer, uint32_t inner, skf__memory *room,
                         skf__operand *value)
{
    *value = (skf__operand){.dtype = dtype};
    int64_t count = 1;
    for (int32_t pass = 0; pass < 2; pass++) {
        for (int32_t axis = SKF_MAX_RANK - 1; axis >= 0; axis--) {
            if ((pass ? outer : inner) >> axis & 1) {
                value->strides[axis] = count;
                count *= m->args->shape[axis];
            }
        }
    }
    *room = skf__allocate(m->device, (size_t)count * skf__dtype_size(dtype));
    value->data = room->data;
    return room->data ? count : 0;
}

/* Runs the map over the axes along which its output moves. */
static bool run_map(const machine *m, skf__map_args map)
{
    map.compute = m->args->compute;
    map.rank = m->args->rank;
    for (int32_t axis = 0; axis < map.rank; axis++)
        map.shape[axis] = map.out.strides[axis] ? m->args->shape[axis] : 1;
    return skf__cuda_map(m->device, &map);
}

static bool compute(machine *m, int32_t i)
{
    const skf__step *step = &m->args->steps[i];
    const bool rounds = step->kind == SKF__STEP_ROUND;
    skf__map_args map = {rounds ? SKF__FORMULA_COPY : (skf__formula)step->code, .p = step->p, .q = step->q};
    uint32_t axes = 0;
    for (int32_t k = 0; k < skf__step_inputs(step); k++) {
        map.in[k] = m->values[step->in[k]];
        axes |= axes_of(m, map.in[k].strides);
    }
    if (!make_room(m, rounds ? (skf_dtype)step->code : m->args->compute, axes, 0, &m->rooms[i], &m->values[i]))
        return false;
    map.out = m->values[i];
    return run_map(m, map);
}

/* The reduce kernel wants the terms of each result side by side. */
static bool reduce(machine *m, int32_t i)
{
    const skf__program_args *args = m->args;
    const skf__step *step = &args->steps[i];
    const skf__program_operand *out = step->kind == SKF__STEP_ACCUMULATE ? &args->operands[step->code] : NULL;
    const uint32_t all = (1U << args->rank) - 1, kept = out ? axes_of(m, out->strides) : all >> 1;
    SKF__WORKSPACE skf__memory room = {0};
    skf__map_args copy = {.in = {m->values[step->in[0]]}};
    const int64_t terms = make_room(m, args->compute, kept, all & ~kept, &room, &copy.out);
    const int64_t results = terms ? make_room(m, args->compute, kept, 0, &m->rooms[i], &m->values[i]) : 0;
    return results && run_map(m, copy) &&
           skf__cuda_reduce(m->device, &(skf__reduce_args){(skf__reducer)step->reducer,
                                                           {results, terms / results, 1},
                                                           room.data,
                                                           m->values[i].data,
                                                           args->compute,
                                                           args->compute,
                                                           step->p,
                                                           step->q != 0});
}

static bool run_step(machine *m, int32_t i)
{
    const skf__step *step = &m->args->steps[i];
    switch ((skf__step_kind)step->kind) {
    case SKF__STEP_LOAD:
        m->values[i] = as_operand(&m->args->operands[step->code]);
        break;
    case SKF__STEP_CONSTANT:
        m->values[i] = (skf__operand){.constant.real = step->p};
        break;
    case SKF__STEP_FORMULA:
    case SKF__STEP_ROUND:
        return compute(m, i);
    case SKF__STEP_REDUCE:
    case SKF__STEP_ACCUMULATE:
        return reduce(m, i);
    case SKF__STEP_STORE:
        m->values[i] = m->values[step->in[0]];
        break;
    }
    return true;
}

/* The outputs are written last, once nothing can run out of memory. */
bool skf__cuda_run_stepwise(skf__device *device, const skf__program_args *args)
{
    skf__cuda_host->note_kernel("stepwise");
    machine m = {.device = device, .args = args};
    int32_t last_use[SKF__PROGRAM_STEPS] = {0};
    for (int32_t i = 0; i < args->step_count; i++) {
        const skf__step *step = &args->steps[i];
        const int32_t use = step->kind == SKF__STEP_STORE ? args->step_count : i;
        for (int32_t k = 0; k < skf__step_inputs(step); k++)
            last_use[step->in[k]] = (int32_t)skf__max(last_use[step->in[k]], use);
    }
    bool ok = true;
    for (int32_t i = 0; ok && i < args->step_count; i++) {
        ok = run_step(&m, i);
        for (int32_t k = 0; k < skf__step_inputs(&args->steps[i]); k++) {
            const int32_t input = args->steps[i].in[k];
            if (last_use[input] == i) {
                skf__deallocate(&m.rooms[input]);
                m.rooms[input] = (skf__memory){0};
            }
        }
    }
    for (int32_t i = 0; ok && i < args->step_count; i++)
        if (args->steps[i].kind >= SKF__STEP_STORE)
            ok = run_map(&m,
                         (skf__map_args){.out = as_operand(&args->operands[args->steps[i].code]), .in = {m.values[i]}});
    for (int32_t i = 0; i < args->step_count; i++)
        skf__deallocate(&m.rooms[i]);
    return ok;
}
