/* Behaviour that holds on any number of ranks. These run here as a world of one, and from launch_test.c on several. */
#include "tests/dist/job.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#define RANKS ((double)skf_world_size())
#define SUM_OF_RANKS (RANKS * (RANKS - 1) / 2)

TEST_LOOP(all_reduce_works_in_every_dtype, SKF_U8)
{
    const double rank = skf_rank(), expected[] = {[SKF_RANKS_SUM] = SUM_OF_RANKS + RANKS,
                                                  [SKF_RANKS_MEAN] = (RANKS + 1) / 2,
                                                  [SKF_RANKS_MIN] = 1,
                                                  [SKF_RANKS_MAX] = RANKS};
    const skf_dtype dtype = SKF_F32 + index;
    for (skf_rank_reduction reduction = SKF_RANKS_SUM; reduction <= SKF_RANKS_MAX; reduction++) {
        const skf_tensor t = skf_full(SKF_DIMS(2, 2), rank + 1, .dtype = dtype);
        if (reduction == SKF_RANKS_MEAN && dtype > SKF_BF16)
            continue;
        skf_all_reduce_(skf_select(t, 1, 0), reduction);
        ASSERT_VALUES(t, expected[reduction], rank + 1, expected[reduction], rank + 1);
    }
    const skf_tensor extreme = skf_full(SKF_DIMS(1), rank == RANKS - 1 ? NAN : 0);
    skf_all_reduce_(extreme, index % 2 ? SKF_RANKS_MIN : SKF_RANKS_MAX);
    ASSERT_VALUES(extreme, NAN);
    skf_all_reduce_(skf_zeros(SKF_DIMS(0)), SKF_RANKS_SUM);
}

TEST(broadcast_crosses_layouts)
{
    const skf_tensor values = skf_add(skf_reshape(skf_arange(0, 6, 1), SKF_DIMS(2, 3)), skf_scalar(skf_rank()));
    const skf_tensor t = skf_rank() % 2 ? skf_reorder(values, SKF_DIMS(1, 0)) : values;
    skf_broadcast_(t, skf_world_size() - 1);
    ASSERT_VALUES(skf_sub(t, skf_scalar(RANKS - 1)), 0, 1, 2, 3, 4, 5);
    ck_assert(skf_local_rank() == skf_rank() && skf_barrier() == SKF_OK);
}

/* Rank r's loss is (r + 1) * sum of all squares, so each x has the gradient 2 x * sum of (r + 1). */
TEST_LOOP(all_gather_stacks_the_ranks_and_has_a_gradient, 2)
{
    const skf_tensor x = skf_full(SKF_DIMS(1), skf_rank(), .requires_grad = true), all = skf_all_gather(x);
    ASSERT_CLOSE(all, skf_unsqueeze(skf_arange(0, RANKS, 1), 1), 0);
    const skf_tensor loss = skf_mul(skf_sum(skf_square(all)), skf_scalar(skf_rank() + 1));
    ASSERT_VALUES(skf_gradient(loss, x, .create_graph = index), 2 * skf_rank() * (SUM_OF_RANKS + RANKS));
}

enum { PLAIN, SYNC_BATCH_NORM, RECOMPUTED, BF16_WIRE, VARIANTS };

TEST_LOOP(twenty_steps_match_one_process_with_the_whole_batch, VARIANTS)
{
    const bool batch_norm = index == SYNC_BATCH_NORM || index == RECOMPUTED;
    skf_module *nets[] = {new_net(batch_norm, 0), new_net(batch_norm, skf_rank())};
    skf_distribute(nets[1], .bucket_bytes = 64, .sync_batch_norm = batch_norm, .bf16 = index == BF16_WIRE);
    skf_module_set_recompute(nets[1], index == RECOMPUTED);
    for (int shared = 0; shared < 2; shared++) {
        skf_optimizer *optimizer = skf_sgd(nets[shared], 0.05, .momentum = 0.9);
        skf_loader *loader = new_loader(shared);
        train_steps(nets[shared], optimizer, loader, 20);
        skf_loader_free(loader);
        skf_optimizer_free(optimizer);
    }
    assert_same_state(nets[1], nets[0], index == BF16_WIRE ? 5e-3 : 1e-5);
    const skf_tensor all = skf_all_gather(skf_detach(skf_module_tensor(nets[1], "0.weight")));
    ASSERT_CLOSE(skf_select(all, 0, -1), skf_select(all, 0, 0), 0);
    skf_module_free(nets[0]);
    skf_module_free(nets[1]);
}

TEST_LOOP(bf16_gradients_add_up_whether_or_not_each_pass_averages, 2)
{
    skf_module *m = skf_module_new(NULL, 0);
    const skf_tensor w = skf_module_add_parameter(m, "w", skf_ones(SKF_DIMS(1), .dtype = SKF_BF16));
    skf_distribute(m);
    for (int i = 0; i < 32; i++) {
        SKF_SCOPED;
        skf_set_gradient_sync(index || i == 31);
        skf_backward(skf_sum(skf_mul(w, skf_scalar(i == 0 ? 480.0 : 1.0))));
    }
    ASSERT_VALUES(skf_grad(w), 512); /* 511 to the nearest; in bf16 alone, 480 + 1 is 480 */
    skf_module_free(m);
}

TEST(a_reduction_into_a_reshape_that_nothing_reads_is_an_error)
{
    const skf_tensor flat = skf_flatten(skf_ones(SKF_DIMS(2, 2)), 0, 1);
    skf_all_reduce_(flat, SKF_RANKS_SUM);
    skf_drop(flat);
    if (RANKS > 1)
        ASSERT_ERROR(SKF_EINVAL, "all_reduce_: a write is lost");
}

/* Rank 0 has no sample, rank 1 has one, and the last has the rest. */
TEST_LOOP(sync_batch_norm_takes_uneven_shares_in_either_format, 2)
{
    const skf_tensor images = skf_add(skf_to(all_images(), .dtype = SKF_F64), skf_scalar(1000));
    const skf_tensor whole =
        index ? skf_permute(images, SKF_DIMS(0, 2, 3, 1)) : skf_mean(images, .axes = SKF_DIMS(2, 3));
    const int64_t first = skf_rank() > 0 ? skf_rank() - 1 : 0, end = skf_rank() == RANKS - 1 ? SAMPLES : skf_rank();
    skf_tensor results[2][4];
    for (int shared = 0; shared < 2; shared++) {
        const skf_tensor x = skf_to(whole, .requires_grad = true);
        const skf_tensor mean = skf_zeros(SKF_DIMS(2)), variance = skf_ones(SKF_DIMS(2));
        const skf_norm_options *options =
            SKF__OPTIONS(skf_norm_options, .running_mean = mean, .running_var = variance, .data_format = index);
        const skf_tensor y = shared ? skf_sync_batch_norm_with(skf_narrow(x, 0, first, end - first), options)
                                    : skf_batch_norm_with(x, options);
        results[shared][0] = shared ? y : skf_narrow(y, 0, first, end - first);
        results[shared][1] = skf_narrow(skf_gradient(skf_sum(skf_exp(y)), x), 0, first, end - first);
        results[shared][2] = mean;
        results[shared][3] = variance;
    }
    for (int i = 0; i < 4; i++)
        ASSERT_CLOSE(results[1][i], results[0][i], i < 2 ? 1e-9 : 1e-6);
}

/* Parameters "a" to "d" of one element each; "b" is f64. */
static skf_module *new_replica(skf_tensor *parameters)
{
    skf_module *m = skf_module_new(NULL, 0);
    for (int i = 0; i < 4; i++)
        parameters[i] = skf_module_add_parameter(m, (char[]){(char)('a' + i), 0},
                                                 skf_ones(SKF_DIMS(1), .dtype = i == 1 ? SKF_F64 : SKF_F32));
    skf_distribute(m, .bucket_bytes = 1);
    return m;
}

static skf_tensor times(skf_tensor t, double factor)
{
    return skf_mul(t, skf_scalar(factor));
}

TEST(unused_and_frozen_parameters_are_no_trouble)
{
    skf_tensor p[4];
    skf_module *m = new_replica(p);
    skf_set_requires_grad(p[2], false);
    /* The all-gather's backward falls before the last rank's first bucket, and after the others'. */
    const skf_tensor early = skf_rank() == RANKS - 1 ? times(p[1], 8) : p[2];
    const skf_tensor gathered = skf_sum(skf_all_gather(times(skf_ones(SKF_DIMS(1), .requires_grad = true), 1)));
    skf_backward(skf_add(skf_add(early, gathered), times(p[0], skf_rank())));
    ASSERT_VALUES(skf_grad(p[0]), SUM_OF_RANKS / RANKS);
    ASSERT_VALUES(skf_grad(p[1]), 8 / RANKS);
    ck_assert(skf_is_none(skf_grad(p[2])) && skf_is_none(skf_grad(p[3])));
    skf_module_free(m);
}

TEST(gradients_accumulate_without_communication)
{
    skf_tensor p[4];
    skf_module *m = new_replica(p);
    for (int pass = 0; pass <= skf_rank(); pass++) {
        SKF_SCOPED;
        skf_set_gradient_sync(false);
        skf_backward(skf_add(p[0], p[3]));
    }
    ASSERT_VALUES(skf_grad(p[0]), skf_rank() + 1);
    for (int pass = 1; pass <= 2; pass++) {
        skf_backward(times(p[0], 10));
        ASSERT_VALUES(skf_grad(p[0]), (RANKS + 1) / 2 + 10 * pass);
        ASSERT_VALUES(skf_grad(p[3]), (RANKS + 1) / 2);
    }
    skf_module_free(m);
}

TEST(gradients_that_differ_by_rank_are_not_saved)
{
    skf_tensor p[4];
    skf_module *m = new_replica(p);
    skf_optimizer *optimizer = skf_sgd(m, 0.1);
    for (int synchronized = 0; synchronized < 2; synchronized++) {
        SKF_SCOPED;
        skf_set_gradient_sync(synchronized);
        skf_backward(times(p[0], skf_rank()));
        skf_save(temp_path("run"), m, .optimizer = optimizer);
        if (!synchronized && RANKS > 1 && skf_rank() == 0)
            ASSERT_ERROR(SKF_EGRAD, "has not been averaged");
    }
    ck_assert_int_eq(access(temp_path("run"), F_OK) == 0, skf_rank() == 0);
    skf_optimizer_free(optimizer);
    skf_module_free(m);
}

TEST(two_replicas_share_a_pass_and_other_passes_stay_local)
{
    skf_tensor p[4], q[4];
    skf_module *first = new_replica(p), *second = new_replica(q);
    if (skf_rank() == 0) {
        skf_backward(skf_neg(skf_ones(SKF_DIMS(1), .requires_grad = true)));
        ASSERT_VALUES(skf_gradient(times(p[0], 3), p[0]), 3);
    }
    skf_backward(times(skf_mul(p[0], q[3]), skf_rank()));
    ASSERT_VALUES(skf_grad(p[0]), SUM_OF_RANKS / RANKS);
    ASSERT_VALUES(skf_grad(q[3]), SUM_OF_RANKS / RANKS);
    skf_module_free(first);
    skf_module_free(second);
}

TEST(an_overflow_on_one_rank_skips_the_step_on_all)
{
    skf_tensor p[4];
    skf_module *m = new_replica(p);
    skf_module_to(m, .dtype = SKF_F16);
    skf_optimizer *optimizer = skf_sgd(m, 0.25);
    skf_scaler *scaler = skf_scaler_new(.scale = 65536);
    for (int step = 0; step < 2; step++) {
        skf_optimizer_zero_grad(optimizer);
        skf_backward(skf_scaler_scale(scaler, times(skf_to(p[0], .dtype = SKF_F32), step || !skf_rank() ? 1 : 0)));
        skf_scaler_step(scaler, optimizer);
        skf_scaler_update(scaler);
        ck_assert(skf_scaler_value(scaler) == 32768);
        ASSERT_VALUES(p[0], step ? 0.75 : 1);
    }
    skf_scaler_free(scaler);
    skf_optimizer_free(optimizer);
    skf_module_free(m);
}

TEST(dropout_differs_by_rank_and_only_rank_0_writes)
{
    skf_tensor p[4];
    skf_module *m = new_replica(p);
    skf_seed(3);
    const skf_tensor masks = skf_all_gather(skf_dropout(skf_ones(SKF_DIMS(64)), 0.5));
    for (int rank = 1; rank < RANKS; rank++)
        ck_assert(skf_item(skf_sum(skf_ne(skf_select(masks, 0, rank), skf_select(masks, 0, rank - 1)))) > 8);

    FILE *stream = fopen(temp_path("progress"), "w");
    ck_assert_ptr_nonnull(stream);
    skf_progress *progress = skf_progress_new(1, .stream = stream);
    skf_progress_step(progress, SKF_NONE);
    skf_progress_free(progress);
    ck_assert_int_eq(ftell(stream) > 0, skf_rank() == 0);
    fclose(stream);
    skf_metrics *metrics = skf_metrics_new(temp_path("logs"));
    skf_metrics_scalar(metrics, "loss", 0, 1);
    skf_metrics_free(metrics);
    skf_save(temp_path("weights"), m);
    ck_assert_int_eq(access(temp_path("logs"), F_OK) == 0, skf_rank() == 0);
    ck_assert_int_eq(access(temp_path("weights"), F_OK) == 0, skf_rank() == 0);
    skf_module_free(m);
}

/* The sample numbers of an epoch of one batch. */
static skf_tensor epoch_of(skf_loader *loader)
{
    skf_batch batch;
    ck_assert(skf_loader_next(loader, &batch));
    const skf_tensor numbers = skf_clone(batch.x);
    skf_loader_free(loader);
    return numbers;
}

static skf_loader *shuffler(int32_t rank, int32_t size)
{
    return skf_loader_new(skf_dataset_tensors(skf_arange(0, SAMPLES, 1), SKF_NONE), .batch_size = SAMPLES / size,
                          .shuffle = true, .rank = rank, .world_size = size);
}

TEST(shared_loaders_follow_rank_0s_seed_whenever_each_rank_makes_them)
{
    skf_seed(11);
    const skf_tensor expected[] = {epoch_of(shuffler(0, 1)), epoch_of(shuffler(0, 1))};
    skf_seed(11 + (uint64_t)skf_rank());
    if (skf_rank() == 0)
        skf_barrier();
    skf_loader *first = shuffler(skf_rank(), skf_world_size()), *second = shuffler(skf_rank(), skf_world_size());
    if (skf_rank() != 0)
        skf_barrier();
    ASSERT_CLOSE(epoch_of(second), my_share(expected[1]), 0);
    ASSERT_CLOSE(epoch_of(first), my_share(expected[0]), 0);
}

static void *draw_seeded(void *result)
{
    SKF_SCOPED;
    skf_seed(3);
    *(double *)result = skf_item(skf_rand(SKF_DIMS(1)));
    return NULL;
}

TEST(other_threads_differ_by_rank_too)
{
    skf_tensor p[4];
    skf_module *m = new_replica(p);
    double drawn = 0;
    pthread_t thread;
    ck_assert(pthread_create(&thread, NULL, draw_seeded, &drawn) == 0 && pthread_join(thread, NULL) == 0);
    ck_assert(skf_item(skf_sum(skf_eq(skf_all_gather(skf_full(SKF_DIMS(1), drawn)), skf_scalar(drawn)))) == 1);
    skf_module_free(m);
}

TEST(evaluation_counts_every_sample_once_with_rank_0s_statistics)
{
    skf_module *net = new_net(true, 0);
    skf_forward(net, my_share(all_images()));
    skf_module_broadcast(net);
    const skf_tensor means = skf_all_gather(skf_module_tensor(net, "1.running_mean"));
    ASSERT_CLOSE(skf_select(means, 0, -1), skf_select(means, 0, 0), 0);
    skf_module_free(net);

    const skf_tensor seen = skf_zeros(SKF_DIMS(13));
    skf_loader *loader = skf_loader_new(skf_dataset_tensors(skf_eye(13, 13), SKF_NONE), .batch_size = 3,
                                        .rank = skf_rank(), .world_size = skf_world_size());
    for (skf_batch batch; skf_loader_next(loader, &batch);)
        skf_add_(seen, skf_sum(batch.x, .axes = SKF_DIMS(0)));
    skf_loader_free(loader);
    skf_all_reduce_(seen, SKF_RANKS_SUM);
    ASSERT_CLOSE(seen, skf_ones(SKF_DIMS(13)), 0);
}
