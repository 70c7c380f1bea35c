/* Quantized modules: in integers where that is possible, and otherwise simulated, with the same numbers. */
#include "quantize/quantizer.h"

#include "core/memory.h"
#include "core/sync.h"
#include "core/thread.h"
#include "nn/layers/build.h"
#include "ops/dispatch/dispatch.h"
#include "quantize/fake_quantize.h"

typedef struct {
    skf__module_wrapper base;
    skf_int8_mode mode;
    skf_tensor buffers[SKF__SIDES]; /* borrowed from the module, or SKF_NONE */
    double scales[SKF__SIDES];      /* to write there */
    skf__mutex lock;                /* of `weight`, for threads that share the module */
    skf__int8_weight *weight;
} quantizer;

static bool uses_integers(const quantizer *q)
{
    return q->mode == SKF_INT8_ON && !skf__mode(SKF__MODE_GRAD | SKF__MODE_AUTOCAST | SKF__MODE_TRACE);
}

static skf_tensor quantized(const quantizer *q, int side, skf_tensor t)
{
    if (skf_is_none(q->buffers[side]))
        return t;
    const skf_tensor rounded = uses_integers(q) ? skf__int8_round(t, q->buffers[side]) : SKF_NONE;
    return skf_is_none(rounded) ? skf_fake_quantize(t, q->buffers[side]) : rounded;
}

/* A new reference to the layer's weight in int8, which follows the weight as that changes. */
static skf__int8_weight *current_weight(quantizer *q, const skf__product_layer *layer)
{
    const skf__tensor *source = skf__resolve(layer->weight, "int8");
    skf__mutex_lock(&q->lock);
    skf__int8_weight *weight = source && skf__int8_weight_is_current(q->weight, source) ? q->weight : NULL;
    if (weight)
        skf__ref(&weight->refs);
    skf__mutex_unlock(&q->lock);
    if (weight || !(weight = skf__int8_weight_new(layer)))
        return weight;
    skf__ref(&weight->refs);
    skf__mutex_lock(&q->lock);
    skf__int8_weight *old = q->weight;
    q->weight = weight;
    skf__mutex_unlock(&q->lock);
    skf__int8_weight_release(old);
    return weight;
}

/* The parameter itself is rounded, so that an exported graph has its quantizer right after it. */
static skf_tensor rounded_weight(const skf__product_layer *layer)
{
    const skf_tensor scales = skf__weight_scales(layer->weight, layer->transposed);
    if (!layer->swapped)
        return skf_fake_quantize(layer->weight, scales);
    return skf_transpose(skf_fake_quantize(skf_transpose(layer->weight, 0, 1), scales, .axis = 1), 0, 1);
}

static skf_tensor run_product(quantizer *q, const skf__product_layer *layer, skf_tensor x)
{
    if (uses_integers(q) && skf__has_int8_kernel(layer)) {
        skf__int8_weight *integers = current_weight(q, layer);
        const skf_tensor y = integers ? skf__int8_product(layer, integers, x, q->buffers[SKF__INPUT]) : SKF__POISON;
        skf__int8_weight_release(integers);
        if (!skf_is_none(y))
            return y;
    }
    const skf_tensor weight = rounded_weight(layer);
    if (!layer->convolve)
        return skf_linear(skf_fake_quantize(x, q->buffers[SKF__INPUT]), weight, layer->bias);
    /* Permuted first, so that in an exported graph nothing comes between the quantizer and the convolution. */
    skf_conv_options options = *layer->options;
    options.data_format = SKF_NCHW;
    x = skf_fake_quantize(skf__from_format(x, layer->options->data_format, "int8"), q->buffers[SKF__INPUT]);
    return skf__to_format(layer->convolve(x, weight, &options), layer->options->data_format);
}

static skf_tensor forward(skf__module_wrapper *wrapper, skf_module *m, skf_tensor x)
{
    quantizer *q = (quantizer *)wrapper;
    if (q->mode == SKF_INT8_OFF)
        return m->forward(m, x);
    if (skf_is_none(q->buffers[SKF__INPUT]) || !m->as_product)
        return quantized(q, SKF__OUTPUT, m->forward(m, quantized(q, SKF__INPUT, x)));
    const skf__product_layer layer = m->as_product(m);
    return quantized(q, SKF__OUTPUT, run_product(q, &layer, x));
}

static void release(skf__module_wrapper *wrapper)
{
    quantizer *q = (quantizer *)wrapper;
    skf__int8_weight_release(q->weight);
    skf__free(q);
}

/* The device of the nearest tensor: a block may have none of its own. */
static const char *device_of(const skf_module *m)
{
    const char *device = m->member_count > 0 && !m->members[0].is_counter ? m->members[0].tensor->device->name : NULL;
    for (size_t i = 0; !device && i < m->child_count; i++)
        device = device_of(m->children[i]);
    return device;
}

static skf_tensor find_buffer(skf_module *m, const char *name, const char *who)
{
    const skf__member *member = skf__find_member(m, name);
    if (member && (!member->is_buffer || member->tensor->shape.rank != 0 || !skf__is_float(member->tensor->dtype))) {
        skf__raise(SKF_EINVAL, who, "a %s already has a tensor called \"%s\"", m->kind, name);
        return SKF__POISON;
    }
    if (member)
        return member->handle;
    SKF_SCOPED;
    const char *device = device_of(m);
    for (const skf_module *around = m->parent; around && !device; around = around->parent)
        device = device_of(around);
    const bool incomplete = m->incomplete;
    const skf_tensor buffer = skf_module_add_buffer(m, name, skf_ones((skf_dims){.rank = 0}, .device = device));
    m->incomplete = incomplete;
    return buffer;
}

skf__module_wrapper *skf__new_quantizer(skf_module *m, const double scales[SKF__SIDES], const char *who)
{
    static const char *const names[] = {"input_scale", "output_scale"};
    quantizer *q = skf__calloc(1, sizeof *q);
    if (!q)
        return NULL;
    *q = (quantizer){{forward, release}, .lock = SKF__MUTEX_INIT};
    for (int side = 0; side < SKF__SIDES; side++) {
        q->scales[side] = scales[side];
        q->buffers[side] = scales[side] != 0 ? find_buffer(m, names[side], who) : SKF_NONE;
    }
    if (skf_error() == SKF_OK)
        return &q->base;
    release(&q->base);
    return NULL;
}

bool skf__install_quantizer(skf_module *m, skf__module_wrapper *wrapper)
{
    const quantizer *q = (quantizer *)wrapper;
    if (m->wrapper)
        m->wrapper->release(m->wrapper);
    m->wrapper = wrapper;
    for (int side = 0; q && side < SKF__SIDES; side++) {
        skf__tensor *buffer = skf_is_none(q->buffers[side]) ? NULL : skf__resolve(q->buffers[side], "int8");
        if (buffer && !(skf__begin_write(buffer, "int8_calibrate") && skf__fill(buffer, q->scales[side])))
            return false;
    }
    return true;
}

static int64_t set_mode(skf_module *m, skf_int8_mode mode)
{
    int64_t count = m->wrapper && m->wrapper->forward == forward;
    if (count)
        ((quantizer *)m->wrapper)->mode = mode;
    for (size_t i = 0; i < m->child_count; i++)
        count += set_mode(m->children[i], mode);
    return count;
}

skf_status skf_int8_set_mode(skf_module *m, skf_int8_mode mode)
{
    const char *who = "int8_set_mode";
    return skf__status(
        skf__given(m, who, "the module") &&
        ((uint32_t)mode <= SKF_INT8_OFF || skf__fail(SKF_EINVAL, who, "%d is not a skf_int8_mode", (int)mode)) &&
        (set_mode(m, mode) > 0 || skf__fail(SKF_EINVAL, who, "the module is not quantized; calibrate it first")));
}
