/* Storing the weights of linear layers and embeddings in 16, 8 or 4 bits, one at a time. */
#include "quantize/compress.h"

#include "autograd/leaf.h"
#include "core/memory.h"
#include "core/thread.h"
#include "device/data.h"
#include "device/kernels/weight.h"
#include "nn/glob.h"
#include "nn/layers/build.h"
#include "nn/layers/weight.h"
#include "nn/lora.h"
#include "nn/visit.h"

static const char who[] = "module_compress";

static const skf_dtype stored_dtypes[] = {[SKF_WEIGHTS_BF16] = SKF_BF16,
                                          [SKF_WEIGHTS_F16] = SKF_F16,
                                          [SKF_WEIGHTS_INT8] = SKF_I8,
                                          [SKF_WEIGHTS_NF4] = SKF_U8};

typedef struct {
    skf_module *top;
    skf_dtype dtype;
    const char *skip;
    const skf__row_source *source; /* NULL: the weight has its values */
    int64_t layers;                /* that have been seen */
    /* Of the weight at hand: */
    skf_module *layer;
    const char *name;
    skf_module **sharers; /* all the layers that have it */
    size_t sharer_count, sharer_capacity;
    bool is_skipped;
} compression;

static const char *label(const skf_module *m, const char *name)
{
    return *name ? name : m->kind;
}

static bool has_tensor(const skf_module *m, const skf__tensor *t)
{
    for (size_t i = 0; i < m->member_count; i++)
        if (m->members[i].tensor == t)
            return true;
    return false;
}

static bool is_swapped(skf_module *m)
{
    return m->as_product && m->as_product(m).swapped;
}

static bool note_skipped(skf_module *m, const char *name, void *user)
{
    compression *c = user;
    c->is_skipped |= has_tensor(m, skf__weight_member(c->layer)->tensor) && skf__any_glob_matches(c->skip, name);
    return true;
}

static bool add_sharer(skf_module *m, const char *name, void *user)
{
    compression *c = user;
    const skf__tensor *weight = skf__weight_member(c->layer)->tensor;
    if (!has_tensor(m, weight))
        return true;
    if (!(skf__is_linear(m) || skf__is_embedding(m)) || skf__weight_member(m)->tensor != weight ||
        is_swapped(m) != is_swapped(c->layer))
        return skf__fail(SKF_EUNSUPPORTED, who,
                         "the weight of \"%s\" is tied to \"%s\", which uses it otherwise; skip it", c->name,
                         label(m, name));
    if (m->wrapper && !skf__adapter_of(m))
        return skf__fail(SKF_EUNSUPPORTED, who, "\"%s\" is quantized for int8 inference; skip it", label(m, name));
    if (!SKF__RESERVE(c->sharers, c->sharer_capacity, c->sharer_count + 1))
        return false;
    c->sharers[c->sharer_count++] = m;
    return true;
}

static bool find_sharers(compression *c)
{
    c->sharer_count = 0;
    if (!skf__weight_member(c->layer)->is_tied)
        return add_sharer(c->layer, c->name, c);
    skf_module *root = c->top;
    while (root->parent)
        root = root->parent;
    return skf__each_module(c->top, note_skipped, c, who) &&
           (c->is_skipped || skf__each_module(root, add_sharer, c, who));
}

static bool does_not_fit(const compression *c)
{
    return skf__fail(SKF_EDTYPE, who, "the weight of \"%s\" holds a number that is not finite, or too large", c->name);
}

static bool narrow(const compression *c, skf__tensor *weight, skf_dtype dtype)
{
    if (weight->dtype == dtype)
        return skf__set_requires_grad(weight, false, who);
    SKF__OWNED skf__tensor *value = skf__convert(weight, dtype, weight->device, skf__order_of(weight));
    const double finite = value ? skf_item(skf_all(skf_isfinite(skf__handle(skf__tensor_alias(value))))) : 0;
    if (!value || skf_error() != SKF_OK || (finite == 0 && !does_not_fit(c)) ||
        !skf__set_requires_grad(weight, false, who))
        return false;
    value->storage->parameter = true;
    skf__adopt(weight, value);
    return true;
}

static skf__tensor *moved_to(skf__tensor *t, skf__device *device)
{
    return t->device == device ? skf__retain(t) : skf__convert(t, t->dtype, device, skf__row_major());
}

static void remove_member(skf_module *m, const char *name)
{
    skf__member *member = skf__find_member(m, name);
    skf__end_borrow(member->handle);
    skf__free(member->name);
    memmove(member, member + 1, (size_t)(&m->members[--m->member_count] - member) * sizeof *member);
    skf__revise_module(m);
}

/* Gives every layer that shares the weight both buffers in its place, or changes none. */
static bool install(const compression *c, skf__tensor *codes, skf__tensor *scales)
{
    const char *const names[] = {SKF__CODES, SKF__SCALES};
    skf__tensor *const tensors[] = {codes, scales};
    size_t added = 0;
    for (; added < 2 * c->sharer_count; added++) {
        skf_module *m = c->sharers[added / 2];
        const bool incomplete = m->incomplete;
        const skf_tensor buffer = skf__add_member(m, names[added % 2], skf__retain(tensors[added % 2]), true, who);
        m->incomplete = incomplete;
        if (skf__is_poison(buffer))
            break;
        m->members[m->member_count - 1].is_tied = c->sharer_count > 1;
    }
    const bool ok = added == 2 * c->sharer_count;
    for (size_t i = 0; i < (ok ? c->sharer_count : added); i++)
        remove_member(c->sharers[ok ? i : i / 2], ok ? "weight" : names[i % 2]);
    return ok;
}

/* On the host, whose backend alone has the kernel. Takes over `values`, which are the rows from `first` on. */
static bool pack_rows(const compression *c, skf__tensor *values, int64_t first, const skf__tensor *codes,
                      const skf__tensor *scales)
{
    if (!values)
        return false;
    const int64_t rows = values->shape.dim[0];
    const skf__tensor own_codes = skf__part_of(codes, 0, first, rows),
                      own_scales = skf__part_of(scales, 0, first, rows);
    bool overflows = false;
    const skf__pack_weight_args args = {
        {c->dtype, rows, values->shape.dim[1], skf__access(&own_codes), skf__access(&own_scales)},
        values->dtype,
        skf__access(values),
        &overflows};
    const bool ok = SKF__RUN(skf__cpu(), pack_weight, &args) && (!overflows || does_not_fit(c));
    skf__release(values);
    return ok;
}

static bool pack(const compression *c, skf__tensor *weight)
{
    const int64_t rows = weight->shape.dim[0], length = weight->shape.dim[1], step = c->source ? c->source->step : rows;
    skf__device *host = skf__cpu();
    SKF__OWNED skf__tensor *codes =
        skf__empty(&SKF_DIMS(rows, length / (c->dtype == SKF_U8 ? 2 : 1)), c->dtype, host, skf__row_major());
    SKF__OWNED skf__tensor *scales =
        skf__empty(&SKF_DIMS(rows, length / SKF__WEIGHT_GROUP), SKF_BF16, host, skf__row_major());
    if (!codes || !scales)
        return false;
    for (int64_t first = 0; first < rows; first += step) {
        skf__tensor *values = c->source ? c->source->read(c->source->user, first, skf__min(step, rows - first))
                              : weight->device == host ? skf__in_order(weight, skf__row_major())
                                                       : skf__convert(weight, weight->dtype, host, skf__row_major());
        if (!pack_rows(c, values, first, codes, scales))
            return false;
    }
    SKF__OWNED skf__tensor *own_codes = moved_to(codes, weight->device);
    SKF__OWNED skf__tensor *own_scales = moved_to(scales, weight->device);
    return own_codes && own_scales && install(c, own_codes, own_scales);
}

static bool compress_weight(const compression *c)
{
    skf__tensor *stored = skf__weight_member(c->layer)->tensor;
    if (stored->storage->optimizers > 0)
        return skf__fail(SKF_EINVAL, who, "an optimizer holds the weight of \"%s\"; make it afterwards", c->name);
    skf__tensor *weight = skf__resolve(skf__weight_of(c->layer).values, who);
    if (!weight || !skf__may_write(stored, who) || !skf__force(stored))
        return false;
    if (skf__is_float(c->dtype))
        return narrow(c, stored, c->dtype);
    return weight->shape.dim[1] % SKF__WEIGHT_GROUP == 0 ? pack(c, weight) : narrow(c, stored, SKF_BF16);
}

static bool compress_layer(skf_module *m, const char *name, void *user)
{
    compression *c = user;
    if (!(skf__is_linear(m) || skf__is_embedding(m)) || skf__is_adapter_part(m))
        return true;
    c->layers++;
    c->layer = m;
    c->name = label(m, name);
    c->is_skipped = skf__any_glob_matches(c->skip, name);
    const skf__member *member = skf__weight_member(m);
    if (c->is_skipped || (member->tensor->dtype == c->dtype && skf__is_compressed(m)))
        return true;
    if (member->is_buffer)
        return skf__fail(SKF_EUNSUPPORTED, who, "\"%s\" is in %s already; load it again to store it otherwise", c->name,
                         skf__weight_format_name(m));
    SKF_SCOPED;
    skf__set_mode(SKF__MODE_GRAD | SKF__MODE_AUTOCAST | SKF__MODE_CHECK_FINITE | SKF__MODE_TRACE, false);
    if (!find_sharers(c) || (!c->is_skipped && !compress_weight(c)))
        return false;
    for (size_t i = 0; i < c->sharer_count; i++)
        skf__mark_compressed(c->sharers[i]);
    return true;
}

bool skf__packs_by_rows(skf_module *layer, skf_weight_format format)
{
    SKF_SCOPED;
    return !skf__is_float(stored_dtypes[format]) && !is_swapped(layer) &&
           skf__weight_member(layer)->tensor->shape.dim[1] % SKF__WEIGHT_GROUP == 0;
}

bool skf__compress_from_rows(skf_module *layer, skf_weight_format format, const skf__row_source *source)
{
    char name[SKF__LONGEST_MODULE_NAME + 1];
    compression c = {layer, stored_dtypes[format], .source = source};
    const bool ok = compress_layer(layer, skf__module_path(layer, name, sizeof name), &c);
    skf__free(c.sharers);
    return ok;
}

skf_status skf_module_compress_with(skf_module *m, skf_weight_format format, const skf_module_compress_options *options)
{
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !skf__given(m, who, "the module") || skf_error() != SKF_OK)
        return skf_error();
    if ((uint32_t)format >= SKF__COUNT(stored_dtypes))
        return skf__status(skf__fail(SKF_EINVAL, who, "%d is not a skf_weight_format", (int)format));
    compression c = {m, stored_dtypes[format], .skip = options->skip};
    const bool ok =
        format == SKF_WEIGHTS_PLAIN ||
        (skf__check_globs(m, c.skip, NULL, "skip", "module", who) && skf__each_module(m, compress_layer, &c, who) &&
         (c.layers > 0 || skf__fail(SKF_EINVAL, who, "the %s has no linear layer or embedding", m->kind)));
    skf__free(c.sharers);
    return skf__status(ok);
}
