/* Misuse of pretrained models, their cache and generation. */
#include "tests/misuse/misuse.h"
#include "tests/tiny_models.h"

static const char *folder_of(tiny_model which)
{
    write_tiny_config("tiny", which, "");
    return "tiny";
}

static skf_module *model_of(tiny_model which)
{
    if (wild())
        return module();
    skf_module *m = skf_nn_pretrained(folder_of(which), .untrained = true);
    skf_error_clear();
    now.dtype = SKF_I64;
    now.shape = SKF_DIMS(2, 3);
    own(MODULE, m);
    return m;
}

static skf_module *decoder(void)
{
    return model_of(below(TINY_DECODERS));
}

static skf_tensor ids(void)
{
    return indices(SKF_DIMS(2, 3), TINY_VOCABULARY);
}

static skf_tensor mask(void)
{
    return flag() ? SKF_NONE : wild() ? tensor() : skf_ones(SKF_DIMS(2, 3), .dtype = SKF_BOOL);
}

MISUSE_COSTLY(nn_pretrained_with, 4)
{
    now.dtype = SKF_I64;
    now.shape = SKF_DIMS(2, 3);
    TRY(nn_pretrained_with, text(folder_of(below(TINY_VIT))),
        OPTIONS(skf_nn_pretrained_options, .dtype = dtype(SKF_F32), .device = device(), .weights = choice(5),
                .classes = number(0), .recompute = flag(), .untrained = !wild()));
}

MISUSE_COSTLY(save_pretrained, 4)
{
    TRY(save_pretrained, wild() ? output_path() : "saved", decoder());
}

MISUSE_COSTLY(lm_loss_with, 4)
{
    TRY(lm_loss_with, decoder(), ids(), flag() ? SKF_NONE : ids(),
        OPTIONS(skf_lm_loss_options, .mask = mask(), .reduction = choice(3), .label_smoothing = real(MAYBE(0.1))));
}

MISUSE_COSTLY(lm_next_with, 4)
{
    skf_kv_cache *cache = skf_kv_cache_new();
    skf_module *m = decoder();
    for (int i = 0; i < 2; i++)
        TRY(lm_next_with, m, OR_NULL(cache), ids(), OPTIONS(skf_lm_next_options, .mask = mask()));
    skf_kv_cache_free(cache);
}

static bool go_on(int64_t row, int64_t token, void *calls)
{
    (void)row, (void)token;
    return ++*(int *)calls < 6;
}

MISUSE_COSTLY(generate_with, 4)
{
    int calls = 0;
    skf_tensor lengths;
    const int64_t stops[] = {3};
    TRY(generate_with, decoder(), ids(),
        OPTIONS(skf_generate_options, .max_tokens = number(2), .temperature = real(MAYBE(0.5)),
                .top_k = number(below(3)), .top_p = real(MAYBE(0.5)), .mask = mask(), .stops = OR_NULL(stops),
                .stop_count = up_to(1), .no_stops = flag(), .on_token = go_on, .user = &calls,
                .lengths = MAYBE(&lengths)));
}

MISUSE_CALL(sample_tokens_with, shaped(SKF_DIMS(2, 5)),
            OPTIONS(skf_sample_tokens_options, .temperature = real(MAYBE(0.5)), .top_k = number(below(3)),
                    .top_p = real(MAYBE(0.5))))

MISUSE(kv_cache_new)
{
    skf_kv_cache_free(__extension__({ JUDGE(kv_cache_new, ()); }));
}

MISUSE(kv_cache_free)
{
    TRY_VOID(kv_cache_free, OR_NULL(skf_kv_cache_new()));
}

/* A round for a call on a cache that has three positions. */
#define MISUSE_CACHE(name, ...)                              \
    MISUSE(name)                                             \
    {                                                        \
        skf_kv_cache *cache = skf_kv_cache_new();            \
        skf_kv_cache_extend(cache, SKF_DIMS(1, 2, 1, 3, 4)); \
        skf_error_clear();                                   \
        TRY(name, __VA_ARGS__);                              \
        skf_kv_cache_free(cache);                            \
    }
MISUSE_CACHE(kv_cache_length, OR_NULL(cache))
MISUSE_CACHE(kv_cache_mask, OR_NULL(cache))
MISUSE_CACHE(kv_cache_truncate, OR_NULL(cache), number(below(4)))
MISUSE_CACHE(kv_cache_extend_with, OR_NULL(cache), dims(SKF_DIMS(1, 2, 1, 3, 4)),
             OPTIONS(skf_kv_cache_extend_options, .mask = mask(), .dtype = dtype(SKF_F32), .device = device()))
