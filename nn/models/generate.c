/* The loop that continues a batch of prompts, a token at a time. */
#include "core/memory.h"
#include "nn/evaluation.h"
#include "nn/kv_cache.h"
#include "nn/models/sample.h"
#include "nn/models/transformer.h"

#include <inttypes.h>

enum { USUAL_TOKENS = 128 };

static const char who[] = "generate";

typedef struct {
    int64_t prompt_length, length;
    bool ended;
} row;

typedef struct {
    skf_module *model;
    const skf__decoder *decoder;
    const skf_generate_options *options;
    skf_sample_tokens_options sampling;
    const char *device;
    skf_kv_cache *cache;
    row *rows;
    int64_t row_count, running, steps;
    int64_t *tokens; /* [steps][row_count] */
    size_t capacity;
} generation;

static void release(generation *g)
{
    skf_kv_cache_free(g->cache);
    skf__free(g->rows);
    skf__free(g->tokens);
}

/* Moves the padding of each row to its start, and drops what all rows have. `ids` and `real` are [rows][width]. */
static bool align_rows(generation *g, int64_t *ids, int64_t *real, int64_t width, int64_t *longest)
{
    for (int64_t i = 0; i < g->row_count; i++, ids += width, real += width) {
        int64_t start = width;
        for (int64_t at = width; at-- > 0;)
            if (real[at])
                ids[--start] = ids[at];
        if (start == width)
            return skf__fail(SKF_EINVAL, who, "prompt %" PRId64 " is all padding", i);
        for (int64_t at = 0; at < width; at++) {
            real[at] = at >= start;
            ids[at] = real[at] ? ids[at] : 0;
        }
        g->rows[i].prompt_length = width - start;
        *longest = skf__max(*longest, width - start);
    }
    return true;
}

/* So that a window counts only a row's own tokens. `*mask` becomes none if no padding is left. */
static bool align_prompts(generation *g, skf_tensor *ids, skf_tensor *mask)
{
    const skf_dims shape = skf_shape(*ids);
    for (int64_t i = 0; i < g->row_count; i++)
        g->rows[i].prompt_length = shape.dim[1];
    if (skf_is_none(*mask))
        return true;
    const skf__tensor *given = skf__resolve(*mask, who);
    const size_t count = (size_t)skf_numel(*ids);
    int64_t *values = given && skf__check_token_mask(given, shape.dim[0], shape.dim[1], who)
                          ? skf__calloc(count, 2 * sizeof *values)
                          : NULL;
    int64_t longest = 0;
    if (values && skf_read(*ids, values, count * sizeof *values) == SKF_OK &&
        skf_read(*mask, values + count, count * sizeof *values) == SKF_OK &&
        align_rows(g, values, values + count, shape.dim[1], &longest)) {
        const skf_tensor both =
            skf_from(values, SKF_DIMS(2, shape.dim[0], shape.dim[1]), .dtype = SKF_I64, .device = g->device);
        *ids = skf_narrow(skf_select(both, 0, 0), 1, -longest, longest);
        *mask = SKF_NONE;
        for (int64_t i = 0; i < g->row_count && skf_is_none(*mask); i++)
            if (g->rows[i].prompt_length < longest)
                *mask = skf_narrow(skf_select(both, 0, 1), 1, -longest, longest);
    }
    skf__free(values);
    return skf_error() == SKF_OK;
}

static bool is_stop(const generation *g, int64_t token)
{
    const skf_generate_options *o = g->options;
    const int64_t *stops = o->stops ? o->stops : g->decoder->stops;
    const size_t count = o->no_stops ? 0 : o->stops ? o->stop_count : g->decoder->stop_count;
    for (size_t i = 0; i < count; i++)
        if (stops[i] == token)
            return true;
    return false;
}

static void take_token(generation *g, int64_t index, int64_t token)
{
    SKF_SCOPED;
    row *r = &g->rows[index];
    r->length++;
    const bool goes_on = !g->options->on_token || g->options->on_token(index, token, g->options->user);
    const bool is_full = g->decoder->context > 0 && r->prompt_length + r->length > g->decoder->context;
    r->ended = !goes_on || is_full || is_stop(g, token);
    g->running -= r->ended;
}

/* The last step's tokens, as [N, 1]. Rows that have ended go on as padding if positions could run out. */
static skf_tensor last_tokens(const generation *g, skf_tensor *mask)
{
    const skf_dims shape = SKF_DIMS(g->row_count, 1);
    int64_t *values = skf__calloc((size_t)g->row_count, 2 * sizeof *values);
    if (!values)
        return SKF__POISON;
    int64_t *running = values + g->row_count;
    for (int64_t i = 0; i < g->row_count; i++) {
        running[i] = !g->rows[i].ended;
        values[i] = running[i] ? g->tokens[(g->steps - 1) * g->row_count + i] : 0;
    }
    if (g->decoder->context > 0 && g->running < g->row_count)
        *mask = skf_from(running, shape, .dtype = SKF_I64, .device = g->device);
    const skf_tensor ids = skf_from(values, shape, .dtype = SKF_I64, .device = g->device);
    skf__free(values);
    return ids;
}

static bool step(generation *g, skf_tensor prompts, skf_tensor prompt_mask)
{
    SKF_SCOPED;
    if (!SKF__RESERVE(g->tokens, g->capacity, (g->steps + 1) * g->row_count))
        return false;
    skf_tensor mask = g->steps == 0 ? prompt_mask : SKF_NONE;
    const skf_tensor ids = g->steps == 0 ? prompts : last_tokens(g, &mask);
    const skf_tensor chosen = skf_sample_tokens_with(skf_lm_next(g->model, g->cache, ids, .mask = mask), &g->sampling);
    int64_t *tokens = g->tokens + g->steps++ * g->row_count;
    skf_read(chosen, tokens, (size_t)g->row_count * sizeof *tokens);
    for (int64_t i = 0; i < g->row_count && skf_error() == SKF_OK; i++)
        if (g->rows[i].ended)
            tokens[i] = g->decoder->padding;
        else
            take_token(g, i, tokens[i]);
    return skf_error() == SKF_OK;
}

static skf_tensor lengths_of(const generation *g)
{
    int64_t *lengths = skf__calloc((size_t)g->row_count, sizeof *lengths);
    if (!lengths)
        return SKF__POISON;
    for (int64_t i = 0; i < g->row_count; i++)
        lengths[i] = g->rows[i].length;
    const skf_tensor t = skf_from(lengths, SKF_DIMS(g->row_count), .dtype = SKF_I64, .device = g->device);
    skf__free(lengths);
    return t;
}

static skf_tensor run(generation *g, skf_tensor ids, skf_tensor mask, int64_t max_tokens)
{
    g->row_count = g->running = skf_size(ids, 0);
    if (skf_error() != SKF_OK || !(g->rows = skf__calloc((size_t)g->row_count, sizeof *g->rows)) ||
        !(g->cache = skf_kv_cache_new()) || !align_prompts(g, &ids, &mask))
        return SKF__POISON;
    skf__evaluation evaluation;
    bool ok = skf__begin_evaluation(g->model, &evaluation);
    while (ok && g->running > 0 && g->steps < max_tokens)
        ok = step(g, ids, mask);
    skf__end_evaluation(&evaluation);
    if (!ok)
        return SKF__POISON;
    const skf_dims shape = SKF_DIMS(g->steps, g->row_count);
    const skf_tensor by_step = g->steps > 0 ? skf_from(g->tokens, shape, .dtype = SKF_I64, .device = g->device)
                                            : skf_zeros(shape, .dtype = SKF_I64, .device = g->device);
    return skf_contiguous(skf_transpose(by_step, 0, 1));
}

static bool check_call(const skf__tensor *prompts, const skf_generate_options *options, int64_t max_tokens)
{
    if (skf__is_float(prompts->dtype) || prompts->dtype == SKF_BOOL)
        return skf__fail(SKF_EDTYPE, who, "the prompts are %s, but must be integers", skf__dtype_name(prompts->dtype));
    if (prompts->shape.rank < 1 || prompts->shape.rank > 2 || prompts->numel == 0)
        return skf__fail(SKF_ESHAPE, who, "the prompts are %s, but must be [T] or [N, T], with at least one token",
                         SKF__DIMS_TEXT(&prompts->shape));
    if (max_tokens < 0)
        return skf__fail(SKF_EINVAL, who, "max_tokens is %" PRId64 ", but must not be negative", max_tokens);
    return !options->stops == !options->stop_count || skf__fail(SKF_EINVAL, who, "stops and stop_count go together");
}

skf_tensor skf_generate_with(skf_module *model, skf_tensor prompts, const skf_generate_options *options)
{
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options)
        return SKF__POISON;
    if (options->lengths)
        *options->lengths = SKF__POISON;
    __attribute__((cleanup(release)))
    generation g = {model, skf__decoder_of(model, who), options,
                    .sampling = {0, sizeof g.sampling, options->temperature, options->top_k, options->top_p}};
    const skf__tensor *t = g.decoder ? skf__resolve(prompts, who) : NULL;
    const int64_t max_tokens = skf__integer_or_default(options->max_tokens, USUAL_TOKENS);
    if (!t || !check_call(t, options, max_tokens) || !skf__check_sampling(&g.sampling, who))
        return SKF__POISON;
    g.device = t->device->name;
    const skf_scope scope = skf_scope_begin();
    const bool is_batch = t->shape.rank == 2;
    const skf_tensor mask = is_batch || skf_is_none(options->mask) ? options->mask : skf_unsqueeze(options->mask, 0);
    const skf_tensor tokens = run(&g, is_batch ? prompts : skf_unsqueeze(prompts, 0), mask, max_tokens);
    if (options->lengths && skf_error() == SKF_OK)
        *options->lengths = skf_escape(lengths_of(&g));
    return skf__scope_return(scope, skf_error() != SKF_OK ? SKF__POISON
                                    : is_batch            ? tokens
                                                          : skf_flatten(tokens, 0, 1));
}
