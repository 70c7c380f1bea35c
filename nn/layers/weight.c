/* Running linear layers and embeddings whose weights are compressed, and either kind as a model's head. */
#include "nn/layers/weight.h"

#include "core/thread.h"
#include "nn/layers/build.h"
#include "ops/nn/head_loss.h"
#include "ops/nn/loss.h"

static skf_tensor member_or_none(skf_module *m, const char *name)
{
    const skf__member *member = skf__find_member(m, name);
    return member ? member->handle : SKF_NONE;
}

skf__member *skf__weight_member(skf_module *m)
{
    skf__member *codes = skf__is_compressed(m) ? skf__find_member(m, SKF__CODES) : NULL;
    return codes ? codes : skf__find_member(m, "weight");
}

skf__layer_weight skf__weight_of(skf_module *m)
{
    const skf__member *member = skf__weight_member(m);
    if (member->is_buffer)
        return (skf__layer_weight){member->handle, member_or_none(m, SKF__SCALES),
                                   m->as_product ? member_or_none(m, "bias") : SKF_NONE};
    if (!m->as_product)
        return (skf__layer_weight){.values = member->handle};
    const skf__product_layer layer = m->as_product(m);
    return (skf__layer_weight){layer.weight, SKF_NONE, layer.bias};
}

int64_t skf__weight_width(skf__layer_weight weight)
{
    return skf_size(weight.values, 1) * (skf_dtype_of(weight.values) == SKF_U8 ? 2 : 1);
}

static skf_tensor compressed_linear_forward(skf_module *self, skf_tensor x)
{
    const skf__layer_weight weight = skf__weight_of(self);
    return skf__compressed_linear(x, weight.values, weight.scales, weight.bias);
}

static skf_tensor compressed_embedding_forward(skf_module *self, skf_tensor indices)
{
    const skf__layer_weight weight = skf__weight_of(self);
    skf__set_mode(SKF__MODE_AUTOCAST, false); /* which could widen the whole table */
    if (skf_is_none(weight.scales))
        return skf_to(skf__embedding_forward(self, indices), .dtype = SKF_F32);
    return skf__decompress(skf_embedding(indices, weight.values), skf_embedding(indices, weight.scales), SKF_F32);
}

void skf__mark_compressed(skf_module *m)
{
    m->forward = m->as_product ? compressed_linear_forward : compressed_embedding_forward;
}

bool skf__is_compressed(const skf_module *m)
{
    return m->forward == compressed_linear_forward || m->forward == compressed_embedding_forward;
}

bool skf__is_linear(const skf_module *m)
{
    if (!m->as_product || m->forward == compressed_linear_forward)
        return m->as_product != NULL;
    return m->members[0].tensor->shape.rank == 2; /* a convolution's weight has more axes */
}

bool skf__is_embedding(const skf_module *m)
{
    return m->forward == skf__embedding_forward || m->forward == compressed_embedding_forward;
}

static bool is_member(const skf__named_tensor *item, const char *name)
{
    const skf__member *member = skf__is_compressed(item->owner) ? skf__find_member(item->owner, name) : NULL;
    return member && member->tensor == item->tensor;
}

bool skf__is_packed(const skf__named_tensor *item)
{
    return is_member(item, SKF__CODES) || is_member(item, SKF__SCALES);
}

int64_t skf__parameter_count(const skf__named_tensor *item)
{
    const skf__tensor *t = item->tensor;
    return !item->is_buffer ? t->numel : is_member(item, SKF__CODES) ? t->numel * (t->dtype == SKF_U8 ? 2 : 1) : 0;
}

const char *skf__weight_format_name(skf_module *m)
{
    const skf_dtype dtype = skf__weight_member(m)->tensor->dtype;
    return dtype == SKF_U8 ? "nf4" : dtype == SKF_I8 ? "int8" : skf__dtype_name(dtype);
}

static bool check_head(const skf_module *head, const char *who)
{
    return skf__given(head, who, "the head") &&
           (skf__is_linear(head) || skf__is_embedding(head) ||
            skf__fail(SKF_EINVAL, who, "the head is a %s, but must be a linear layer or an embedding", head->kind));
}

skf_tensor skf_nn_head(skf_module *head, skf_tensor x)
{
    SKF__BLAME("nn_head");
    if (!check_head(head, "nn_head"))
        return SKF__POISON;
    if (skf__is_linear(head))
        return skf_forward(head, x);
    const skf__layer_weight weight = skf__weight_of(head);
    return skf__is_compressed(head) ? skf__compressed_linear(x, weight.values, weight.scales, SKF_NONE)
                                    : skf_linear(x, weight.values, SKF_NONE);
}

static skf_tensor loss_of_all_logits(skf_module *head, skf_tensor x, skf_tensor labels, const skf_loss_options *options)
{
    const skf_tensor logits = skf_forward(head, x);
    /* Classes go on axis 1. */
    const skf_dims shape = skf_shape(logits);
    skf_dims order = {{0, shape.rank - 1}, shape.rank};
    for (int32_t axis = 2; axis < shape.rank; axis++)
        order.dim[axis] = axis - 1;
    return skf_cross_entropy_with(shape.rank > 2 ? skf_permute(logits, order) : logits, labels, options);
}

skf_tensor skf_nn_head_loss_with(skf_module *head, skf_tensor x, skf_tensor labels, const skf_loss_options *options)
{
    const char *who = "nn_head_loss";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !check_head(head, who) ||
        !(skf_is_none(options->weight) || skf__fail(SKF_EINVAL, who, "weight is an option of skf_cross_entropy only")))
        return SKF__POISON;
    const skf_scope scope = skf_scope_begin();
    if (skf__is_linear(head) && (head->wrapper || head->hook_count > 0))
        return skf__scope_return(scope, loss_of_all_logits(head, x, labels, options));
    const skf__layer_weight weight = skf__weight_of(head);
    labels = skf__counted_labels(labels, options, who);
    const skf_linear_cross_entropy_options settings = {
        .reduction = options->reduction, .label_smoothing = options->label_smoothing, .bias = weight.bias};
    return skf__scope_return(scope, skf__head_loss(x, weight.values, weight.scales, labels, &settings));
}
