/* Chooses memory orders by an op's layout class, and reorders its inputs. */
#include "layout/layout.h"

#include "autograd/node.h"
#include "device/data.h"
#include "layout/timing.h"

static bool is_activation(const skf__call *call, int32_t input)
{
    const uint32_t activations = call->op->activations ? call->op->activations : SKF__IN(0);
    return input < SKF__MAX_SAVED_INPUTS && activations & SKF__IN(input) && call->inputs[input];
}

static bool runs_channels_last(const skf__call *call)
{
    const skf__tensor *first = NULL;
    int64_t channels = call->specs[0].ordered || !call->specs[0].dtype ? 0 : call->specs[0].shape.dim[1];
    for (int32_t i = 0; i < call->input_count; i++) {
        if (is_activation(call, i)) {
            first = first ? first : call->inputs[i];
            channels = skf__max(channels, call->inputs[i]->shape.dim[1]);
        }
    }
    if (!first)
        return true;
    const int32_t rank = first->shape.rank;
    if (!(call->flags & SKF__MODE_AUTOTUNE))
        return rank < 3 || (!first->row_major && skf__order_of(first).axis[rank - 1] == 1);
    return !call->op->times_order || skf__conv_prefers_channels_last(call->device, first->dtype, rank - 2, channels);
}

static skf__order heavy_order(const skf__call *call, int32_t rank)
{
    return call->channels_last ? skf__channels_last(rank) : skf__row_major();
}

/* Among inputs of the output's rank, the one with the most distinct elements; the first wins a tie. */
static skf__order order_of_largest(const skf__call *call, int32_t rank)
{
    const skf__tensor *largest = NULL;
    int64_t most = 0;
    for (int32_t i = 0; i < call->input_count; i++) {
        const skf__tensor *t = call->inputs[i];
        if (!t || t->shape.rank != rank)
            continue;
        int64_t distinct = t->numel;
        for (int32_t axis = 0; axis < rank && !t->row_major; axis++)
            distinct /= t->strides[axis] == 0 ? t->shape.dim[axis] : 1;
        if (distinct > most) {
            most = distinct;
            largest = t;
        }
    }
    return largest ? skf__order_of(largest) : skf__row_major();
}

bool skf__replace_with_copy(skf__dispatching *d, int32_t input, skf_dtype dtype, skf__order order)
{
    const skf__tensor *t = d->call.inputs[input];
    skf__tensor *copy = skf__open_call_scope(d) ? skf__convert(t, dtype, d->call.device, order) : NULL;
    if (copy)
        skf__share_history(copy, t);
    return copy && skf__replace_input(d, input, skf__handle(copy));
}

static bool reorder_activations(skf__dispatching *d)
{
    const skf__call *call = &d->call;
    for (int32_t i = 0; i < call->input_count; i++) {
        if (!is_activation(call, i))
            continue;
        const skf__tensor *t = call->inputs[i];
        const skf__order order = heavy_order(call, t->shape.rank);
        if (!skf__is_in_order(t, order) && !skf__replace_with_copy(d, i, t->dtype, order))
            return false;
    }
    return true;
}

bool skf__layout_stage(skf__dispatching *d)
{
    skf__call *call = &d->call;
    const skf__layout_class layout = call->op->layout;
    call->channels_last = layout == SKF__LAYOUT_HEAVY && runs_channels_last(call);
    const skf__tensor *first = call->input_count > 0 ? call->inputs[0] : NULL;
    for (int32_t i = 0; i < call->output_count; i++) {
        skf__spec *spec = &call->specs[i];
        if (spec->ordered || spec->dtype == SKF_DEFAULT_DTYPE)
            continue;
        const int32_t rank = spec->shape.rank;
        if (rank < 2)
            spec->order = skf__row_major();
        else if (layout == SKF__LAYOUT_HEAVY)
            spec->order = heavy_order(call, rank);
        else if (layout == SKF__LAYOUT_AGNOSTIC)
            spec->order = order_of_largest(call, rank);
        else
            spec->order = first && first->shape.rank == rank ? skf__order_of(first) : skf__row_major();
    }
    return layout != SKF__LAYOUT_HEAVY || reorder_activations(d);
}

void skf_set_layout_autotune(bool on)
{
    skf__set_mode(SKF__MODE_AUTOTUNE, on);
}
