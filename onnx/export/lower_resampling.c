/* Lowerings of pools and upsampling. What a target's own node cannot express exactly is gathered axis by axis. */
#include "onnx/export/table.h"
#include "onnx/export/window.h"
#include "ops/nn/pool.h"
#include "ops/shape/shape.h"

#include <math.h>

static const skf__pooling *pooling_of(const skf_onnx_graph *g)
{
    return &((const skf__pool_attrs *)g->call->attrs)->pooling;
}

static skf_onnx_value gathered_pool(skf_onnx_graph *g, skf_onnx_value x)
{
    const skf__pooling *pooling = pooling_of(g);
    const int32_t rank = pooling->window.rank + 2;
    for (int32_t place = 2; place < rank; place++) {
        const int32_t index = SKF__WINDOW_AXES - rank + place;
        const skf__window_axis *axis = &pooling->window.axis[index];
        void *cells, *divisors;
        const skf_onnx_value windows = skf__emit_array(g, SKF_DIMS(axis->output, axis->kernel), SKF_I64, &cells);
        const skf_onnx_value sizes =
            skf__emit_array(g, skf__along(axis->output, place, rank), skf__dtype_of_result(g), &divisors);
        for (int64_t output = 0; cells && divisors && output < axis->output; output++) {
            const skf__reach reach = skf__pool_span(pooling, index, output);
            skf__store_double(divisors, g->values[sizes].dtype, output, (double)reach.divisor);
            for (int64_t tap = 0; tap < axis->kernel; tap++)
                ((int64_t *)cells)[output * axis->kernel + tap] =
                    tap >= reach.first && tap < reach.end ? reach.start + tap * axis->dilation : axis->input;
        }
        x = skf__emit_gather(g, skf__emit_spare_cell(g, x, rank, place, pooling->max ? -INFINITY : 0), place, windows);
        x = skf__emit_reduce(g, pooling->max ? "ReduceMax" : "ReduceSum", x, 2U << place, false);
        x = pooling->max ? x : NODE("Div", x, sizes);
    }
    return x;
}

/* Lists the row-major positions that one window reads, with its first one again in place of padding. */
static void list_window(const skf__pooling *pooling, int64_t output, int64_t *positions)
{
    const skf__window_axis *axis = pooling->window.axis;
    const skf__reach d = skf__pool_span(pooling, 0, output / axis[2].output / axis[1].output);
    const skf__reach h = skf__pool_span(pooling, 1, output / axis[2].output % axis[1].output);
    const skf__reach w = skf__pool_span(pooling, 2, output % axis[2].output);
    int64_t count = 0;
    for (int64_t i = d.first; i < d.end; i++)
        for (int64_t j = h.first; j < h.end; j++)
            for (int64_t k = w.first; k < w.end; k++)
                positions[count++] =
                    ((d.start + i * axis[0].dilation) * axis[1].input + h.start + j * axis[1].dilation) *
                        axis[2].input +
                    w.start + k * axis[2].dilation;
    for (int64_t tap = count; tap < skf__window_taps(&pooling->window); tap++)
        positions[tap] = count > 0 ? positions[0] : -1;
}

static skf_onnx_value winners(skf_onnx_graph *g, skf_onnx_value x)
{
    const skf__pooling *pooling = pooling_of(g);
    const int64_t outputs = skf__window_outputs(&pooling->window), taps = skf__window_taps(&pooling->window);
    void *data;
    const skf_onnx_value windows = skf__emit_array(g, SKF_DIMS(outputs, taps), SKF_I64, &data);
    for (int64_t output = 0; data && output < outputs; output++)
        list_window(pooling, output, (int64_t *)data + output * taps);
    x = skf__emit_reshape(g, x, SKF_DIMS(pooling->batch, pooling->channels, skf__window_inputs(&pooling->window)));
    skf_onnx_value best = NODE("ArgMax", skf__emit_gather(g, x, 2, windows));
    best = skf__typed(g, WITH_INT(WITH_INT(best, "axis", 3), "keepdims", 0), SKF_I64);
    best = NODE("Add", best, WITH_NUMBER("Mul", skf__emit_positions(g, SKF_DIMS(outputs)), (double)taps));
    const skf_onnx_value list = skf__emit_reshape(g, windows, SKF_DIMS(outputs * taps));
    return skf__emit_reshape(g, skf__emit_gather(g, list, 0, best), *skf__result_shape(g));
}

/* The cells after the input that the last window reads. If sizes vary, it is as many as ceil_mode can need at any size,
 * provided that no window then starts among them. */
static int64_t cells_after(const skf_onnx_graph *g, const skf__window_axis *axis)
{
    const int64_t most = axis->after + axis->stride - 1;
    const bool rounds_up = ((const skf__pool_attrs *)g->call->attrs)->options.ceil_mode;
    return g->job->varies_sizes && rounds_up && most < axis->kernel ? most
                                                                    : skf__max(axis->after, skf__window_overhang(axis));
}

/* Runtimes and opsets disagree about ceil_mode, so a last, partial window becomes padding that counts for nothing. */
static skf_onnx_value pool(skf_onnx_graph *g)
{
    const skf__pooling *pooling = pooling_of(g);
    const skf__target *target = skf__target_of(g);
    const skf_onnx_value x = skf__operand(g, 0);
    if (((const skf__pool_attrs *)g->call->attrs)->positions)
        g->results[2] = winners(g, x);
    skf__window window = pooling->window;
    if (pooling->adaptive && skf__window_outputs(&window) == 1)
        return NODE(pooling->max ? "GlobalMaxPool" : "GlobalAveragePool", x);

    bool counts = !pooling->max && !pooling->exclude_padding, overhangs = false, fits = true;
    if (((const skf__pool_attrs *)g->call->attrs)->options.pad_mode == SKF_PAD_SAME && !counts &&
        skf__pads_itself(g, &window))
        return skf__emit_window(g, NODE(pooling->max ? "MaxPool" : "AveragePool", x), &window, true);
    for (int32_t i = 0; i < window.rank; i++) {
        skf__window_axis *axis = skf__spatial_axis(&window, i);
        axis->stride = pooling->adaptive ? axis->kernel : axis->stride;
        fits &= !pooling->adaptive || axis->input % axis->output == 0;
        fits &= axis->dilation == 1 || (target->dilated_pools && (pooling->max || g->opset >= 19));
        overhangs |= cells_after(g, axis) > axis->after;
    }
    const bool pads_first = counts && (overhangs || !target->counts_padding);
    skf_dims before = {.rank = window.rank + 2}, after = before;
    for (int32_t i = 0; i < window.rank; i++) {
        skf__window_axis *axis = skf__spatial_axis(&window, i);
        const int64_t reach = cells_after(g, axis);
        before.dim[2 + i] = pads_first ? axis->before : 0;
        after.dim[2 + i] = pads_first ? axis->after : 0;
        axis->before -= before.dim[2 + i];
        axis->after = reach - after.dim[2 + i];
        fits &= skf__max(axis->before, axis->after) < axis->kernel && axis->dilation <= axis->input;
    }
    if (!fits)
        return gathered_pool(g, x);
    const skf_onnx_value padded = skf__emit_pad(g, x, &before, &after, "constant", 0);
    const skf_onnx_value y =
        skf__emit_window(g, NODE(pooling->max ? "MaxPool" : "AveragePool", padded), &window, false);
    return counts && !pads_first ? WITH_INT(y, "count_include_pad", 1) : y;
}

static skf_onnx_value gathered_resize(skf_onnx_graph *g, skf_onnx_value x, int32_t place,
                                      const skf__resample_axis *axis, bool blends)
{
    void *lows, *highs, *shares;
    const skf_dims along = skf__along(axis->output, place, skf__result_shape(g)->rank);
    const skf_onnx_value low = skf__emit_array(g, SKF_DIMS(axis->output), SKF_I64, &lows);
    const skf_onnx_value high = skf__emit_array(g, SKF_DIMS(axis->output), SKF_I64, &highs);
    const skf_onnx_value share = skf__emit_array(g, along, skf__dtype_of_result(g), &shares);
    for (int64_t cell = 0; lows && highs && shares && cell < axis->output; cell++) {
        const skf__blend blend = skf__blend_of(axis, cell);
        ((int64_t *)lows)[cell] = blend.first;
        ((int64_t *)highs)[cell] = blend.first + (blend.weight > 0);
        skf__store_double(shares, g->values[share].dtype, cell, blend.weight);
    }
    const skf_onnx_value first = skf__emit_gather(g, x, place, low);
    if (!blends)
        return first;
    return NODE("Add", first, NODE("Mul", NODE("Sub", skf__emit_gather(g, x, place, high), first), share));
}

/* Gathers [..., outputs, taps, ...], and sums the weighted taps. Spare ones have no weight. */
static skf_onnx_value gathered_filter(skf_onnx_graph *g, skf_onnx_value x, int32_t place,
                                      const skf__resample_axis *axis)
{
    const int64_t most = skf__most_taps(axis);
    skf_dims along = skf__along(axis->output, place, skf__result_shape(g)->rank + 1);
    along.dim[1] = most;
    void *cells, *shares;
    const skf_onnx_value windows = skf__emit_array(g, SKF_DIMS(axis->output, most), SKF_I64, &cells);
    const skf_onnx_value share = skf__emit_array(g, along, skf__dtype_of_result(g), &shares);
    double *weights = skf__graph_allocate(g, NULL, (size_t)most, sizeof *weights);
    for (int64_t cell = 0; cells && shares && weights && cell < axis->output; cell++) {
        int64_t *sources = (int64_t *)cells + cell * most;
        const int64_t count = skf__filter_taps(axis, cell, sources, weights);
        for (int64_t tap = 0; tap < most; tap++) {
            sources[tap] = tap < count ? sources[tap] : count > 0 ? sources[0] : 0;
            skf__store_double(shares, g->values[share].dtype, cell * most + tap, tap < count ? weights[tap] : 0);
        }
    }
    return skf__emit_reduce(g, "ReduceSum", NODE("Mul", skf__emit_gather(g, x, place, windows), share), 2U << place,
                            false);
}

/* Runtimes have these filters for images alone. */
static skf_onnx_value filtered_at_any_size(skf_onnx_graph *g)
{
    const skf__upsample_attrs *attrs = g->call->attrs;
    const skf_dims *shape = skf__result_shape(g);
    if (shape->rank != 4 || attrs->size.rank == 0 || (attrs->antialias && (g->opset < 18 || attrs->align_corners)))
        return skf__refuse(
            g,
            "a filter with dynamic sizes needs an image and a .size; antialiasing also opset 18 and no align_corners");
    const skf_onnx_value unused = g->opset < 13 ? skf__emit_full(g, SKF_DIMS(0), SKF_F32, 0) : 0;
    skf_onnx_value y =
        NODE("Resize", skf__operand(g, 0), unused, unused, skf__emit_integers(g, shape->dim, shape->rank));
    y = WITH_STRING(y, "mode", attrs->mode == SKF_UPSAMPLE_CUBIC ? "cubic" : "linear");
    y = WITH_STRING(y, "coordinate_transformation_mode", attrs->align_corners ? "align_corners" : "half_pixel");
    return attrs->antialias
               ? WITH_FLOAT(WITH_INT(WITH_INT(y, "antialias", 1), "exclude_outside", 1), "cubic_coeff_a", -0.5)
               : y;
}

static skf_onnx_value filtered(skf_onnx_graph *g, const skf__resample_axis *axes)
{
    if (g->job->varies_sizes)
        return filtered_at_any_size(g);
    skf_onnx_value x = skf__operand(g, 0);
    for (int32_t place = 2; place < skf__result_shape(g)->rank; place++)
        x = gathered_filter(g, x, place, &axes[place - 2]);
    return x;
}

/* Whether Resize puts its samples where the op does, whatever its arithmetic rounds. */
static bool is_plain(const skf__upsample_attrs *attrs, const skf__resample_axis *axis)
{
    if (attrs->mode == SKF_UPSAMPLE_LINEAR)
        return attrs->align_corners || fabs(axis->step * (double)axis->output - (double)axis->input) < 1e-9;
    bool whole = axis->output % axis->input == 0;
    for (int64_t cell = 0; whole && cell < axis->output; cell++)
        whole = skf__blend_of(axis, cell).first == cell / (axis->output / axis->input);
    return whole;
}

/* The op's own arithmetic, in the graph, since Resize may round an edge the other way. */
static skf_onnx_value nearest_at_any_size(skf_onnx_graph *g, skf_onnx_value x, int32_t place,
                                          const skf__resample_axis *axis)
{
    const skf__upsample_attrs *attrs = g->call->attrs;
    const skf_onnx_value input = skf__emit_full(g, SKF__NO_AXES, SKF_I64, (double)axis->input);
    const skf_onnx_value wide = skf__emit_cast(g, input, SKF_F64), narrow = skf__emit_cast(g, input, SKF_F32);
    const bool sized = attrs->size.rank > 0;
    const skf_onnx_value output = sized
                                      ? skf__emit_full(g, SKF__NO_AXES, SKF_I64, (double)axis->output)
                                      : skf__emit_cast(g, WITH_NUMBER("Mul", wide, attrs->scales[place - 2]), SKF_I64);
    const skf_onnx_value step =
        sized ? NODE("Div", narrow, skf__emit_cast(g, output, SKF_F32)) : skf__emit_number(g, narrow, axis->step);
    skf_onnx_value cells = skf__emit_cast(
        g, NODE("Range", skf__emit_number(g, output, 0), output, skf__emit_number(g, output, 1)), SKF_F32);
    cells = attrs->mode == SKF_UPSAMPLE_NEAREST ? cells : WITH_NUMBER("Add", cells, 0.5);
    cells = NODE("Min", NODE("Mul", cells, step), WITH_NUMBER("Sub", narrow, 1));
    return skf__emit_gather(g, x, place, skf__emit_cast(g, cells, SKF_I64));
}

static skf_onnx_value upsample(skf_onnx_graph *g)
{
    const skf__upsample_attrs *attrs = g->call->attrs;
    const skf_dims *shape = skf__result_shape(g);
    const skf__resample_axis *axes = attrs->axes + (5 - shape->rank);
    if (skf__is_filter(axes))
        return filtered(g, axes);
    const bool linear = attrs->mode == SKF_UPSAMPLE_LINEAR;
    bool plain = skf__is_float(skf__dtype_of_result(g)), whole = true;
    float factors[3];
    /* If sizes vary, the form may depend on the options alone. */
    const bool general = g->job->varies_sizes, sized = attrs->size.rank > 0;
    for (int32_t i = 0; i < shape->rank - 2; i++) {
        const double scale = attrs->scales[i];
        const bool is_exact =
            !sized && (linear ? (float)scale : (double)(1 << ilogb(fmin(fmax(scale, 1), 1024)))) == scale;
        plain &= general ? is_exact || (linear && sized) : is_plain(attrs, &axes[i]);
        whole &= general ? !sized : axes[i].output % axes[i].input == 0;
        factors[i] = general ? (float)scale : (float)axes[i].output / (float)axes[i].input;
    }
    skf_onnx_value x = skf__operand(g, 0);
    if (!plain) {
        for (int32_t i = 0; i < shape->rank - 2; i++)
            x = general && !linear ? nearest_at_any_size(g, x, 2 + i, &axes[i])
                                   : gathered_resize(g, x, 2 + i, &axes[i], linear);
        return x;
    }
    /* Opset 11 wants the inputs that it does not use as empty tensors. */
    const skf_onnx_value unused = g->opset < 13 ? skf__emit_full(g, SKF_DIMS(0), SKF_F32, 0) : 0;
    if (whole) {
        void *data;
        const skf_onnx_value scales = skf__emit_array(g, SKF_DIMS(shape->rank), SKF_F32, &data);
        for (int32_t i = 0; data && i < shape->rank; i++)
            ((float *)data)[i] = i < 2 ? 1 : factors[i - 2];
        x = NODE("Resize", x, unused, scales);
    } else {
        x = NODE("Resize", x, unused, unused, skf__emit_integers(g, shape->dim, shape->rank));
    }
    x = WITH_STRING(x, "coordinate_transformation_mode",
                    !linear                ? "asymmetric"
                    : attrs->align_corners ? "align_corners"
                                           : "half_pixel");
    return WITH_STRING(linear ? x : WITH_STRING(x, "nearest_mode", "floor"), "mode", linear ? "linear" : "nearest");
}

const skf__lowering skf__lower_resampling[] = {
    {"max_pool#d", pool, NULL},          {"adaptive_max_pool#d", pool, NULL},
    {"global_max_pool", pool, NULL},     {"avg_pool#d", pool, NULL},
    {"adaptive_avg_pool#d", pool, NULL}, {"global_avg_pool", pool, NULL},
    {"upsample", upsample, NULL},        {0},
};
