/* The loss, the cache, sampling and generation, against plain forward passes and arithmetic. */
#include "tests/tiny_models.h"

#define IDS(...) \
    skf_from(((const int64_t[]){__VA_ARGS__}), SKF_DIMS(sizeof((int64_t[]){__VA_ARGS__}) / 8), .dtype = SKF_I64)

static skf_tensor two_rows(skf_tensor t)
{
    return skf_reshape(t, SKF_DIMS(2, -1));
}

static skf_tensor loss_of_logits(skf_module *m, skf_tensor ids)
{
    const skf_tensor logits = skf_slice(skf_forward(m, ids), 0, 0, -1, 1);
    return skf_cross_entropy(logits, skf_slice(ids, 0, 1, INT64_MAX, 1), .reduction = SKF_REDUCE_SUM);
}

static void leave_as_is(const skf_module_call *call, void *calls)
{
    (void)call;
    ++*(int *)calls;
}

TEST_LOOP(the_loss_of_padded_rows_is_that_of_each_alone, 2 * TINY_DECODERS)
{
    skf_module *m = skf_nn_pretrained(tiny_model_folder(index / 2), .recompute = true);
    int calls = 0;
    if (index % 2)
        skf_module_add_hook(skf_module_child(m, "lm_head"), leave_as_is, &calls);
    const skf_tensor weight = skf_module_tensor(m, "lm_head.weight");
    const skf_tensor loss = skf_lm_loss(m, two_rows(IDS(0, 0, 3, 1, 4, 9, 2, 6, 5, 0)), SKF_NONE,
                                        .mask = two_rows(IDS(0, 0, 1, 1, 1, 1, 1, 1, 1, 0)));
    ck_assert_int_eq(calls, index % 2);
    const skf_tensor expected =
        skf_div(skf_add(loss_of_logits(m, IDS(3, 1, 4)), loss_of_logits(m, IDS(9, 2, 6, 5))), skf_scalar(5));
    ASSERT_CLOSE(loss, expected, 1e-5);
    ASSERT_CLOSE(skf_gradient(loss, weight), skf_gradient(expected, weight), 1e-4);
    skf_module_free(m);
}

TEST_LOOP(a_cache_gives_the_logits_of_a_whole_pass, TINY_DECODERS)
{
    skf_module *m = skf_nn_pretrained(tiny_model_folder(index));
    const int64_t length = index == TINY_GPT2 ? TINY_CONTEXT : 50;
    const skf_tensor ids = skf_randint(SKF_DIMS(2, length), 0, TINY_VOCABULARY), all = skf_forward(m, ids);
    skf_kv_cache *cache = skf_kv_cache_new();
    for (int64_t at = 0, count = 5; at < length; at += count, count = at == 5 ? 2 : 1)
        ASSERT_CLOSE(skf_lm_next(m, cache, skf_narrow(ids, 1, at, count)), skf_select(all, 1, at + count - 1), 1e-4);
    skf_kv_cache_truncate(cache, 4);
    skf_lm_next(m, cache, two_rows(IDS(1, TINY_VOCABULARY)));
    ASSERT_ERROR(SKF_EINVAL, "lm_next");
    skf_lm_next(m, cache, skf_narrow(ids, 0, 0, 1));
    ASSERT_ERROR(SKF_ESHAPE, "truncate it to 0");
    const skf_tensor padded = skf_lm_next(m, cache, skf_narrow(ids, 1, 4, 2), .mask = two_rows(IDS(1, 0, 1, 1)));
    ASSERT_CLOSE(skf_select(padded, 0, 0), skf_select(skf_select(all, 0, 0), 0, 4), 1e-4);
    ASSERT_CLOSE(skf_select(padded, 0, 1), skf_select(skf_select(all, 0, 1), 0, 5), 1e-4);
    skf_kv_cache_free(cache);
    skf_module_free(m);
}

TEST(a_cache_moves_only_when_its_room_doubles)
{
    skf_set_grad(false);
    skf_kv_cache *cache = skf_kv_cache_new();
    const skf_tensor x = skf_ones(SKF_DIMS(1, 4, 1, 512));
    int64_t moves = 0, room = 0;
    for (int i = 0; i < 300; i++) {
        SKF_SCOPED;
        const skf_tensor entries = skf_kv_cache_extend(cache, SKF_DIMS(1, 1, 4, 1, 512));
        const int64_t before = skf_counter(SKF_LIVE_BYTES);
        skf_reset_peak_bytes();
        const skf_tensor y =
            skf_attention(x, x, skf_full_like(x, i), .causal = true, .cache = skf_select(entries, 0, 0));
        ASSERT_NEAR(skf_mean(y), 1e-5, i / 2.0);
        ck_assert_int_lt(skf_counter(SKF_PEAK_BYTES) - before, 1 << 20);
        moves += skf_strides(entries).dim[3] != room;
        room = skf_strides(entries).dim[3];
    }
    ck_assert_int_le(moves, 6);
    skf_kv_cache_free(cache);
}

static skf_tensor greedy_without_a_cache(skf_module *m, skf_tensor ids, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        ids = skf_cat((skf_tensor[]){ids, skf_argmax(skf_narrow(skf_forward(m, ids), 0, -1, 1), 1)}, 2, 0);
    return skf_narrow(ids, 0, -count, count);
}

TEST_LOOP(a_batch_of_unequal_prompts_goes_on_as_each_would_alone, TINY_DECODERS)
{
    skf_module *m = skf_nn_pretrained(tiny_model_folder(index));
    const skf_tensor expected[] = {greedy_without_a_cache(m, IDS(3, 1), 6),
                                   greedy_without_a_cache(m, IDS(9, 2, 6, 5), 6)};
    skf_module_train(m, true);
    ASSERT_CLOSE(skf_generate(m, two_rows(IDS(3, 1, -1, -1, -1, -1, 9, 2, 6, 5)), .max_tokens = 6,
                              .mask = two_rows(IDS(1, 1, 0, 0, 0, 0, 1, 1, 1, 1))),
                 skf_stack(expected, 2, 0), 0);
    ck_assert(skf_module_is_training(m));
    ASSERT_CLOSE(skf_generate(m, IDS(3, 1), .max_tokens = 6, .top_k = 1), expected[0], 0);
    ASSERT_SHAPE(skf_generate(m, IDS(3, 1), .max_tokens = 0), 0);
    skf_module_free(m);
}

typedef struct {
    int64_t tokens[2][8], counts[2];
} heard;

static bool hear_three_of_the_first(int64_t row, int64_t token, void *user)
{
    heard *h = user;
    h->tokens[row][h->counts[row]++] = token;
    return row != 0 || h->counts[0] < 3;
}

TEST(a_row_ends_at_a_stop_or_when_the_callback_says)
{
    const char *folder = temp_path("model");
    write_tiny_config(folder, TINY_MISTRAL, ", \"pad_token_id\": 22");
    skf_module *m = skf_nn_pretrained(folder, .untrained = true);
    const skf_tensor prompts = two_rows(IDS(3, 1, 9, 2));
    heard h = {0};
    skf_tensor lengths;
    const skf_tensor tokens =
        skf_generate(m, prompts, .max_tokens = 5, .on_token = hear_three_of_the_first, .user = &h, .lengths = &lengths);
    const int64_t *a = h.tokens[0], *b = h.tokens[1];
    ASSERT_VALUES(lengths, 3, 5);
    ASSERT_CLOSE(tokens, two_rows(IDS(a[0], a[1], a[2], 22, 22, b[0], b[1], b[2], b[3], b[4])), 0);
    const int64_t stops[] = {a[0], b[0]};
    ASSERT_CLOSE(skf_generate(m, prompts, .stops = stops, .stop_count = 2), two_rows(IDS(a[0], b[0])), 0);
    skf_module_free(m);
}

TEST(learned_positions_end_each_row_apart)
{
    skf_module *m = skf_nn_gpt2(.vocabulary = 7, .context = 6, .width = 8, .layers = 1, .heads = 2);
    skf_tensor lengths;
    skf_generate(m, two_rows(IDS(1, 2, 3, 4, 0, 0, 0, 5)), .mask = two_rows(IDS(1, 1, 1, 1, 0, 0, 0, 1)),
                 .lengths = &lengths);
    ASSERT_VALUES(lengths, 3, 6);
    skf_generate(m, IDS(1, 1, 1, 1, 1, 1, 1));
    ASSERT_ERROR(SKF_ESHAPE, "at most the context, 6");
    skf_module_free(m);
}

static skf_tensor shares(skf_tensor tokens)
{
    return skf_mean(skf_one_hot(tokens, 4), .axes = SKF_DIMS(0));
}

/* With 20,000 draws, the tolerance is over four standard errors. */
TEST(sampling_follows_its_distribution)
{
    const skf_tensor logits =
        skf_expand(skf_log(skf_from(SKF_FLOATS(0.2F, 0.4F, 0.1F, 0.3F), SKF_DIMS(1, 4))), SKF_DIMS(20000, 4));
    ASSERT_VALUES(shares(skf_sample_tokens(logits)), 0, 1, 0, 0);
    ASSERT_VALUES(shares(skf_sample_tokens(logits, .temperature = 0, .top_k = 3)), 0, 1, 0, 0);
    ASSERT_VALUES(shares(skf_sample_tokens(logits, .temperature = 1e-200)), 0, 1, 0, 0);
    ASSERT_NEAR(shares(skf_sample_tokens(logits, .temperature = 0.5)), 0.012, 4 / 30.0, 16 / 30.0, 1 / 30.0, 9 / 30.0);
    ASSERT_NEAR(shares(skf_sample_tokens(logits, .top_k = 3)), 0.012, 2 / 9.0, 4 / 9.0, 0, 3 / 9.0);
    ASSERT_NEAR(shares(skf_sample_tokens(logits, .top_p = 0.6)), 0.012, 0, 4 / 7.0, 0, 3 / 7.0);
    ASSERT_NEAR(shares(skf_sample_tokens(logits, .top_k = 3, .top_p = 0.75)), 0.012, 0, 4 / 7.0, 0, 3 / 7.0);
    skf_sample_tokens(skf_from(SKF_FLOATS(1, NAN), SKF_DIMS(1, 2)));
    ASSERT_ERROR(SKF_EINVAL, "NaN");
}
