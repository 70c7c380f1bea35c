/* The parts that every transformer is made of. */
#include "nn/models/transformer.h"

#include "nn/kv_cache.h"

skf_tensor skf__forward_child(skf_module *m, size_t child, const skf_tensor *inputs, size_t count)
{
    while (count > 1 && skf_is_none(inputs[count - 1]))
        count--;
    skf_tensor y;
    if (count == 1)
        return skf_forward(m->children[child], inputs[0]);
    skf_forward_many(m->children[child], inputs, count, &y, 1);
    return y;
}

static void stack_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    skf_tensor own[SKF__BLOCK_INPUTS] = {{0}};
    memcpy(own, inputs, self->input_count * sizeof *inputs);
    const skf_tensor cache = own[SKF__CACHE];
    for (size_t i = 0; i < self->child_count; i++) {
        if (!skf_is_none(cache))
            own[SKF__CACHE] = skf_select(cache, 0, (int64_t)i);
        const skf_tensor y = skf__forward_child(self, i, own, self->input_count);
        own[SKF__STREAM] = i == 0 ? y : skf__then(own[SKF__STREAM], y);
    }
    outputs[0] = own[SKF__STREAM];
}

skf_module *skf__block_stack(size_t input_count)
{
    return skf__layer_of_many("sequential", stack_forward, input_count, 1, NULL, 0);
}

skf_tensor skf__dropped(const skf_module *m, skf_tensor x, double p)
{
    return m->training && p > 0 ? skf__then(x, skf_dropout(x, p)) : x;
}

skf_module *skf__token_embedding(const skf__config *config, int64_t rows, int64_t width, int64_t usual_padding)
{
    const int64_t fallback = skf__has_setting(config, "pad_token_id") ? INT64_MIN : usual_padding;
    const int64_t padding = skf__integer_setting(config, "pad_token_id", fallback, -rows, rows - 1);
    const skf_embedding_options options = {
        .struct_size = sizeof options, .has_padding = true, .padding_index = padding};
    if (skf_error() != SKF_OK)
        return NULL;
    return skf__embedding(skf__initial_normal(SKF_DIMS(rows, width), 1), padding == INT64_MIN ? NULL : &options);
}

skf_tensor skf__key_mask(skf_tensor mask, int64_t rows, int64_t length, const char *who)
{
    if (skf_is_none(mask))
        return mask;
    const skf__tensor *t = skf__resolve(mask, who);
    if (!t || !skf__check_token_mask(t, rows, length, who))
        return SKF__POISON;
    return skf_unsqueeze(skf_unsqueeze(skf_to(mask, .dtype = SKF_BOOL), 1), 1);
}
