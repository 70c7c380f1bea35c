/* Packing sequences into rows, and a recurrence whose batch shrinks as they end. */
#include "nn/layers/packing.h"

#include "core/handle.h"
#include "core/memory.h"

static skf_tensor vector_of(const int64_t *values, int64_t count, const char *device)
{
    return skf_from(values, SKF_DIMS(count), .dtype = SKF_I64, .device = device);
}

bool skf__plan_packing(skf__packed_batch *packing, const int64_t *lengths, int64_t steps, int64_t batch,
                       const char *device)
{
    int64_t total = 0;
    for (int64_t i = 0; i < batch; i++)
        total += lengths[i];
    int64_t *live = skf__calloc((size_t)(2 * (steps + 1 + batch) + total), sizeof *live);
    if (!live)
        return false;
    int64_t *next = live + steps + 1, *ranked = next + steps + 1, *unranked = ranked + batch, *rows = unranked + batch;
    for (int64_t i = 0; i < batch; i++)
        next[lengths[i]]++;
    for (int64_t step = steps - 1; step >= 0; step--)
        live[step] = live[step + 1] + next[step + 1];
    /* A sequence of some length ranks after those that are live at the step past its end. */
    memcpy(next, live, (size_t)(steps + 1) * sizeof *next);
    for (int64_t i = 0; i < batch; i++) {
        unranked[i] = next[lengths[i]]++;
        ranked[unranked[i]] = i;
    }
    for (int64_t step = 0, row = 0; step < steps; step++)
        for (int64_t rank = 0; rank < live[step]; rank++)
            rows[row++] = step * batch + ranked[rank];
    *packing = (skf__packed_batch){steps,
                                   batch,
                                   live,
                                   vector_of(rows, total, device),
                                   vector_of(ranked, batch, device),
                                   vector_of(unranked, batch, device)};
    return true;
}

void skf__packed_batch_free(skf__packed_batch *packing)
{
    skf__free(packing->live);
}

skf_tensor skf__pack_batch(const skf__packed_batch *packing, skf_tensor x)
{
    return skf_index_select(skf_flatten(x, 0, 1), 0, packing->rows);
}

skf_tensor skf__unpack_batch(const skf__packed_batch *packing, skf_tensor rows)
{
    const int64_t width = skf_size(rows, 1);
    const skf_tensor zeros = skf_zeros(SKF_DIMS(packing->steps * packing->batch, width), .dtype = skf_dtype_of(rows),
                                       .device = skf_device_of(rows));
    return skf_reshape(skf_index_add(zeros, 0, packing->rows, rows), SKF_DIMS(packing->steps, packing->batch, width));
}

static skf__cell_state reordered(skf__cell_state state, skf_tensor order)
{
    return (skf__cell_state){skf_index_select(state.h, 0, order),
                             skf_is_none(state.c) ? SKF_NONE : skf_index_select(state.c, 0, order)};
}

static skf_tensor leading(skf_tensor all, int64_t count)
{
    return skf_is_none(all) || skf_size(all, 0) == count ? all : skf_narrow(all, 0, 0, count);
}

/* `all` with its first rows replaced. */
static skf_tensor updated(skf_tensor all, skf_tensor first)
{
    if (skf_is_none(first) || skf_size(first, 0) == skf_size(all, 0))
        return first;
    return skf_cat((const skf_tensor[]){first, skf_slice(all, 0, skf_size(first, 0), skf_size(all, 0), 1)}, 2, 0);
}

skf_tensor skf__recur_packed(const skf__cell *cell, const skf__packed_batch *packing, skf_tensor rows, bool backwards,
                             skf__cell_state *state)
{
    const int64_t count = packing->steps;
    skf_tensor *steps = skf__calloc((size_t)count, sizeof *steps);
    if (!steps)
        return state->h = state->c = SKF__POISON;
    skf_split(skf_linear(rows, cell->input_weight, cell->input_bias), 0, packing->live, steps, (size_t)count);
    /* `running` has the live sequences, and is written into `all` whenever their number changes. */
    skf__cell_state all = reordered(*state, packing->ranked), running = all;
    for (int64_t i = 0, live = packing->batch; i < count && skf_error() == SKF_OK; i++) {
        const int64_t time = backwards ? count - 1 - i : i;
        if (packing->live[time] != live) {
            live = packing->live[time];
            all = (skf__cell_state){updated(all.h, running.h), updated(all.c, running.c)};
            running = (skf__cell_state){leading(all.h, live), leading(all.c, live)};
        }
        SKF_SCOPED;
        const skf__cell_state next = cell->step(cell, steps[time], running);
        running = (skf__cell_state){skf_escape(next.h), skf_escape(next.c)};
        steps[time] = running.h;
    }
    *state = reordered((skf__cell_state){updated(all.h, running.h), updated(all.c, running.c)}, packing->unranked);
    const skf_tensor shown = skf_error() == SKF_OK ? skf_cat(steps, (size_t)count, 0) : SKF__POISON;
    skf__free(steps);
    return shown;
}
