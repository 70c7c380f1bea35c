/* Describes convolutions and matrix products to oneDNN. */
#include "device/cpu/runtime/onednn.h"

#include "device/cpu/conv/geometry.h"
#include "device/cpu/product/product.h"
#include "device/cpu/runtime/onednn_cache.h"

static dnnl_data_type_t type_of(skf_dtype dtype)
{
    static const dnnl_data_type_t types[] = {SKF__DTYPES(SKF__IN_ONEDNN)};
    return types[dtype];
}

typedef struct {
    dnnl_dims_t strides, gaps, before, after;
} window_dims;

static inline dnnl_status_t describe_window(const skf__window *window, window_dims *dims)
{
    memset(dims, 0, sizeof *dims);
    for (int32_t i = 0; i < window->rank; i++) {
        const skf__window_axis *axis = &window->axis[SKF__WINDOW_AXES - window->rank + i];
        dims->strides[i] = axis->stride;
        dims->gaps[i] = axis->dilation - 1;
        dims->before[i] = axis->before;
        dims->after[i] = skf__max(skf__window_overhang(axis), 0);
        /* Its fast kernels are not to be trusted with windows that see only padding. */
        if (skf__max(dims->before[i], dims->after[i]) >= skf__window_extent(axis) || axis->dilation > axis->input)
            return dnnl_unimplemented;
    }
    return dnnl_success;
}

/* The shapes of a convolution's operands. The spare entries let the weights' be dnnl_dims_t from either of the first
 * two. */
typedef struct {
    window_dims window;
    int32_t rank, skipped; /* the weights have an axis of groups only if there are several */
    dnnl_format_tag_t tag;
    dnnl_dims_t x, y;
    dnnl_dim_t w[DNNL_MAX_NDIMS + 1], w_strides[DNNL_MAX_NDIMS + 1];
} conv_dims;

static dnnl_status_t measure_conv(const skf__conv_args *args, conv_dims *dims)
{
    static const dnnl_format_tag_t tags[2][SKF__WINDOW_AXES] = {{dnnl_ncw, dnnl_nchw, dnnl_ncdhw},
                                                                {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc}};
    const int32_t rank = args->window.rank;
    const int64_t channels = args->in_channels / args->groups, filters = args->out_channels / args->groups;
    const int64_t taps = skf__window_taps(&args->window);
    *dims = (conv_dims){.rank = rank + 2,
                        .skipped = args->groups == 1,
                        .tag = tags[args->channels_last][rank - 1],
                        .x = {args->batch, args->in_channels},
                        .y = {args->batch, args->out_channels},
                        .w = {args->groups, filters, channels},
                        .w_strides = {filters * channels * taps, channels * taps, args->channels_last ? 1 : taps}};
    int64_t step = args->channels_last ? channels : 1;
    for (int32_t i = rank - 1; i >= 0; i--) {
        const skf__window_axis *axis = &args->window.axis[SKF__WINDOW_AXES - rank + i];
        dims->x[2 + i] = axis->input;
        dims->y[2 + i] = axis->output;
        dims->w[3 + i] = axis->kernel;
        dims->w_strides[3 + i] = step;
        step *= axis->kernel;
    }
    /* Its kernels index with 32 bits here and there. */
    if ((args->in_channels * skf__window_inputs(&args->window) | skf__conv_weights(args) |
         args->out_channels * skf__window_outputs(&args->window)) > INT32_MAX / 4)
        return dnnl_unimplemented;
    return describe_window(&args->window, &dims->window);
}

/* The weights as they are, and in whatever layout a kernel likes. */
static dnnl_status_t weight_layouts(const conv_dims *dims, dnnl_data_type_t type, dnnl_memory_desc_t *plain,
                                    dnnl_memory_desc_t *any)
{
    const int32_t rank = dims->rank + 1 - dims->skipped;
    TRY(layout_by_strides(plain, rank, dims->w + dims->skipped, type, dims->w_strides + dims->skipped));
    return layout_by_tag(any, rank, dims->w + dims->skipped, type, dnnl_format_tag_any);
}

#define WINDOW(dims) (dims).window.strides, (dims).window.gaps, (dims).window.before, (dims).window.after

static dnnl_status_t describe_conv(entry *e, dnnl_engine_t engine, const_dnnl_primitive_attr_t attr,
                                   const void *pointer)
{
    const skf__conv_args *args = pointer;
    const dnnl_data_type_t type = type_of(args->dtype);
    conv_dims dims;
    TRY(measure_conv(args, &dims));
    LAYOUT(x);
    LAYOUT(y);
    LAYOUT(w);
    LAYOUT(any_w);
    LAYOUT(bias);
    TRY(layout_by_tag(&x, dims.rank, dims.x, type, dims.tag));
    TRY(layout_by_tag(&y, dims.rank, dims.y, type, dims.tag));
    TRY(weight_layouts(&dims, type, &w, &any_w));
    TRY(layout_by_tag(&bias, 1, (dnnl_dims_t){args->out_channels}, type, dnnl_a));
    const layout_view layouts[] = {VIEW(x), VIEW(w), VIEW(y),
                                   args->bias && args->pass == SKF__CONV_FORWARD ? VIEW(bias) : NULL};
    DESCRIPTION(forward);
    DESCRIPTION(backward);
    TRY(DESCRIBE_CONV(forward, &forward, engine, NULL, attr, dnnl_forward_training, dnnl_convolution_direct, VIEW(x),
                      VIEW(any_w), layouts[BIAS], VIEW(y), WINDOW(dims)));
    if (args->pass == SKF__CONV_INPUT_GRADIENT)
        TRY(DESCRIBE_CONV(backward_data, &backward, engine, forward, attr, dnnl_convolution_direct, VIEW(x),
                          VIEW(any_w), VIEW(y), WINDOW(dims)));
    if (args->pass == SKF__CONV_WEIGHT_GRADIENT)
        TRY(DESCRIBE_CONV(backward_weights, &backward, engine, forward, attr, dnnl_convolution_direct, VIEW(x),
                          VIEW(any_w), NULL, VIEW(y), WINDOW(dims)));
    return skf__onednn_build(e, backward ? backward : forward, layouts, args->pass == SKF__CONV_WEIGHT_GRADIENT);
}

static skf__cache_key conv_key(const skf__conv_args *args, bool variant)
{
    skf__cache_key k = {{args->pass, args->dtype, args->channels_last, variant, args->batch, args->groups,
                         args->in_channels, args->out_channels, args->window.rank}};
    memcpy(&k.word[9], args->window.axis, sizeof args->window.axis);
    return k;
}

/* oneDNN's ReLU would swallow NaN, so the epilogue is ours. */
skf__onednn_result skf__onednn_conv(skf__device *device, const skf__conv_args *args)
{
    const bool forward = args->pass == SKF__CONV_FORWARD, correlates = args->pass == SKF__CONV_WEIGHT_GRADIENT;
    request r = {"conv",
                 conv_key(args, forward && args->bias),
                 describe_conv,
                 args,
                 {args->x, args->w, args->y, (void *)args->bias},
                 (const int32_t[]){forward || correlates ? DNNL_ARG_SRC : DNNL_ARG_DIFF_SRC,
                                   correlates ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS,
                                   forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, DNNL_ARG_BIAS, DNNL_ARG_SCRATCHPAD}};
    const skf__onednn_result result = skf__onednn_run(device, &r);
    if (result != SKF__ONEDNN_DONE || correlates)
        return result;
    return skf__finish_product(device, skf__conv_operand(args, args->pass), forward ? NULL : args->bias, args->epilogue)
               ? SKF__ONEDNN_DONE
               : SKF__ONEDNN_FAILED;
}

static void swap_channel_axes(dnnl_dim_t *dims)
{
    const dnnl_dim_t first = dims[1];
    dims[1] = dims[2];
    dims[2] = first;
}

/* In int8, oneDNN has the input gradient only as a "deconvolution", whose weights count the channels the other way. */
static dnnl_status_t describe_int8_conv(entry *e, dnnl_engine_t engine, const_dnnl_primitive_attr_t attr,
                                        const void *pointer)
{
    const skf__conv_args *args = pointer;
    const bool forward = args->pass == SKF__CONV_FORWARD;
    conv_dims dims;
    TRY(measure_conv(args, &dims));
    /* Its transposed kernels miss cells that no tap reaches at the edges. */
    for (const skf__window_axis *axis = args->window.axis; axis < args->window.axis + SKF__WINDOW_AXES; axis++)
        if (!forward && (skf__window_overhang(axis) < 0 || axis->dilation > 1 || axis->stride > axis->kernel))
            return dnnl_unimplemented;
    if (!forward) {
        swap_channel_axes(dims.w);
        swap_channel_axes(dims.w_strides);
    }
    LAYOUT(read);
    LAYOUT(sums);
    LAYOUT(w);
    LAYOUT(any_w);
    TRY(layout_by_tag(&read, dims.rank, forward ? dims.x : dims.y, type_of(args->dtype), dims.tag));
    TRY(layout_by_tag(&sums, dims.rank, forward ? dims.y : dims.x, dnnl_f32, dims.tag));
    TRY(weight_layouts(&dims, dnnl_s8, &w, &any_w));
    DESCRIPTION(product);
    if (forward)
        TRY(DESCRIBE_CONV(forward, &product, engine, NULL, attr, dnnl_forward_inference, dnnl_convolution_direct,
                          VIEW(read), VIEW(any_w), NULL, VIEW(sums), WINDOW(dims)));
    else
        TRY(DESCRIBE_DECONV(&product, engine, attr, dnnl_forward_inference, dnnl_deconvolution_direct, VIEW(read),
                            VIEW(any_w), NULL, VIEW(sums), WINDOW(dims)));
    const bool exact = args->dtype == SKF_U8 || kernel_name_has(product, "vnni") || kernel_name_has(product, "amx") ||
                       *skf__forced_conv_algorithm() == SKF__CONV_ONEDNN;
    if (!exact || !skf__int8_sums_fit(args) || (kernel_name_has(product, "gemm") && !kernel_name_has(product, "brg")))
        return dnnl_unimplemented;
    return skf__onednn_build(e, product, (const layout_view[]){VIEW(read), VIEW(w), VIEW(sums), NULL}, false);
}

skf__onednn_result skf__onednn_int8_prepare(skf__device *device, const skf__conv_args *args, skf__kept_weights *kept,
                                            bool alone, skf__onednn_product *product)
{
    request r = {"int8", conv_key(args, *skf__forced_conv_algorithm() == SKF__CONV_ONEDNN), describe_int8_conv, args,
                 .data = {[WEIGHTS] = args->w}};
    return skf__onednn_prepare(device, &r, kept, alone, product);
}

/* [batch, rows, columns], where an operand that every product shares has a batch of 1. */
static dnnl_status_t matrices_layout(dnnl_memory_desc_t *layout, const skf__matmul_args *args, const skf__matrices *m,
                                     int64_t rows, int64_t columns)
{
    const int32_t skipped = args->batch_rank == 0;
    const bool shared = skipped || m->batch_strides[0] == 0;
    const dnnl_dim_t dims[DNNL_MAX_NDIMS + 1] = {shared ? 1 : args->batch[0], rows, columns};
    const dnnl_dim_t strides[DNNL_MAX_NDIMS + 1] = {shared ? m->leading * (m->transposed ? columns : rows)
                                                           : m->batch_strides[0],
                                                    m->transposed ? 1 : m->leading, m->transposed ? m->leading : 1};
    return layout_by_strides(layout, 3 - skipped, dims + skipped, type_of(args->dtype), strides + skipped);
}

static dnnl_status_t describe_matmul(entry *e, dnnl_engine_t engine, const_dnnl_primitive_attr_t attr,
                                     const void *pointer)
{
    const skf__matmul_args *args = pointer;
    const skf__matrices dense = {.leading = args->columns, .batch_strides = {args->rows * args->columns}};
    LAYOUT(a);
    LAYOUT(b);
    LAYOUT(out);
    LAYOUT(bias);
    TRY(matrices_layout(&a, args, &args->a, args->rows, args->depth));
    TRY(matrices_layout(&b, args, &args->b, args->depth, args->columns));
    TRY(matrices_layout(&out, args, &dense, args->rows, args->columns));
    TRY(matrices_layout(&bias, args, &(skf__matrices){.leading = args->columns}, 1, args->columns));
    const layout_view layouts[] = {VIEW(a), VIEW(b), VIEW(out), args->bias ? VIEW(bias) : NULL};
    DESCRIPTION(product);
    TRY(DESCRIBE_MATMUL(&product, engine, attr, VIEW(a), VIEW(b), layouts[BIAS], VIEW(out)));
    return skf__onednn_build(e, product, layouts, false);
}

/* Whether the matrices of a batch are one and the same, or lie one after the other. */
static bool is_stacked(const skf__matrices *m, int64_t rows, int64_t columns)
{
    return m->batch_strides[0] == 0 || m->batch_strides[0] == m->leading * (m->transposed ? columns : rows);
}

skf__onednn_result skf__onednn_matmul(skf__device *device, const skf__matmul_args *args)
{
    const skf__matrices *a = &args->a, *b = &args->b;
    const int64_t batch = args->batch_rank ? args->batch[0] : 1;
    if (args->batch_rank > 1 ||
        (args->batch_rank && (!is_stacked(a, args->rows, args->depth) || !is_stacked(b, args->depth, args->columns) ||
                              (a->batch_strides[0] | b->batch_strides[0]) == 0)))
        return SKF__ONEDNN_DECLINED;
    request r = {"matmul",
                 {{-1, args->dtype, args->bias != NULL, args->rows, args->columns, args->depth, args->batch_rank, batch,
                   a->transposed, a->leading, a->batch_strides[0], b->transposed, b->leading, b->batch_strides[0]}},
                 describe_matmul,
                 args,
                 {(void *)a->data, (void *)b->data, args->out, (void *)args->bias},
                 skf__onednn_forward_names};
    const skf__onednn_result result = skf__onednn_run(device, &r);
    const skf__channels out = {args->out, args->dtype, batch * args->rows, args->columns, 1};
    return result != SKF__ONEDNN_DONE || skf__finish_product(device, out, NULL, args->epilogue) ? result
                                                                                                : SKF__ONEDNN_FAILED;
}
