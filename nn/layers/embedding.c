/* The embedding layer. */
#include "nn/layers/build.h"
#include "nn/layers/weight.h"

#include <inttypes.h>

skf_tensor skf__embedding_forward(skf_module *self, skf_tensor indices)
{
    return skf_embedding_with(indices, self->members[0].handle, self->state);
}

skf_module *skf__embedding(skf_tensor initial, const skf_embedding_options *options)
{
    skf_module *m = skf__layer("embedding", skf__embedding_forward, options, options ? sizeof *options : 0);
    skf__add_initialized(m, "weight", initial, skf__row_major());
    return skf__finish(m);
}

static skf_tensor initial_rows(int64_t rows, int64_t width, const skf_embedding_options *options)
{
    const skf_scope scope = skf_scope_begin();
    const skf_tensor weight = skf_randn(SKF_DIMS(rows, width));
    const bool ok = !options->has_padding || skf_fill_(skf_select(weight, 0, options->padding_index), 0) == SKF_OK;
    return skf__scope_return(scope, ok ? weight : SKF__POISON);
}

skf_module *skf_nn_embedding_with(int64_t rows, int64_t width, const skf_embedding_options *options)
{
    const char *who = "nn_embedding";
    SKF__BLAME(who);
    skf_embedding_options copy;
    if (!SKF__COPY_OPTIONS(&copy, options, who) || !skf__check_count(rows, who, "rows") ||
        !skf__check_count(width, who, "width"))
        return NULL;
    copy.has_padding = copy.has_padding || copy.padding_index != 0;
    copy.padding_index = skf__integer_or_default(copy.padding_index, 0);
    if (copy.padding_index < -rows || copy.padding_index >= rows) {
        skf__raise(SKF_EINVAL, who, "padding_index %" PRId64 " is outside %" PRId64 " rows", copy.padding_index, rows);
        return NULL;
    }
    return skf__embedding(initial_rows(rows, width, &copy), &copy);
}
