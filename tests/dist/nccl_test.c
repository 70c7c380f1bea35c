/* Jobs on emulated GPUs, whose mock NCCL ends a rank that calls it out of order or leaves a job untidily. */
#include "tests/dist/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LAYERS = 3, WIDTH = 4, ROWS = 4, LATE_MICROSECONDS = 30000 };

static skf_tensor dawdle(skf_tensor grad, void *user)
{
    (void)user;
    usleep(LATE_MICROSECONDS);
    return grad;
}

static skf_module *new_stack(void)
{
    skf_module *net = skf_nn_sequential(skf_nn_linear(WIDTH, WIDTH));
    for (int i = 1; i < LAYERS; i++) {
        skf_module_add(net, (char[]){'n', (char)('0' + i), 0}, skf_nn_batch_norm(WIDTH));
        skf_module_add(net, (char[]){'l', (char)('0' + i), 0}, skf_nn_linear(WIDTH, WIDTH));
    }
    return net;
}

static skf_tensor loss_of(skf_module *net, skf_tensor x)
{
    return skf_mean(skf_sin(skf_forward(net, x)));
}

/* A late rank finds the poll of parameters answered at once, and a punctual one only after the first norm. */
static void train_with_norms(bool moved_late)
{
    const skf_tensor x =
        skf_reshape(skf_narrow(skf_flatten(all_images(), 0, -1), 0, 0, 2 * ROWS * WIDTH), SKF_DIMS(2 * ROWS, WIDTH));
    skf_module *alone = new_stack(), *net = new_stack();
    if (!moved_late)
        skf_module_to(net, .device = "cuda");
    skf_distribute(net, .bucket_bytes = 1, .sync_batch_norm = true);
    skf_module_to(net, .device = "cuda");
    skf_tensor expected[4 * LAYERS], actual[4 * LAYERS];
    const int64_t count = skf_module_parameters(alone, expected, 4 * LAYERS);
    skf_module_parameters(net, actual, 4 * LAYERS);
    for (int64_t i = 0; i < count; i++) {
        SKF_SCOPED;
        skf_set_grad(false);
        skf_copy_(expected[i], skf_to(actual[i], .device = "cpu"));
    }
    for (int late = 0; late < 2; late++) {
        skf_backward(loss_of(alone, x));
        const skf_tensor loss = loss_of(net, skf_to(my_share(x), .device = "cuda"));
        if (skf_rank() == late) {
            usleep(LATE_MICROSECONDS);
            skf_add_hook(loss, dawdle, NULL);
        }
        skf_backward(loss);
    }
    for (int64_t i = 0; i < count; i++)
        ASSERT_CLOSE(skf_grad(actual[i]), skf_grad(expected[i]), 1e-4);
    skf_module_free(alone);
    skf_module_free(net);
}

static skf_tensor meet_on_the_host(skf_tensor grad, void *user)
{
    (void)user;
    skf_barrier();
    return grad;
}

/* Backward runs the newest ops first, so rank 0 has the gradients before it meets the others, and rank 1 after. */
static void train_with_other_graphs(void)
{
    skf_module *m = skf_module_new(NULL, 0);
    const skf_tensor a = skf_module_add_parameter(m, "a", skf_ones(SKF_DIMS(2)));
    const skf_tensor b = skf_module_add_parameter(m, "b", skf_ones(SKF_DIMS(3)));
    skf_distribute(m, .bucket_bytes = 1);
    skf_module_to(m, .device = "cuda");
    const skf_tensor factor = skf_scalar(skf_rank() + 1.0);
    /* In the first pass, the first tensor that NCCL meets is a bucket. */
    skf_backward(skf_add(skf_sum(skf_mul(a, factor)), skf_sum(skf_mul(b, factor))));
    for (int pass = 0; pass < 4; pass++) {
        const bool on_host = pass % 2, early = pass >= 2 || skf_rank() == 0;
        skf_tensor terms[3];
        for (int turn = 0; turn < 3; turn++) {
            const int term = early ? turn : (turn + 1) % 3;
            const skf_tensor leaf = term == 0   ? skf_ones(SKF_DIMS(1), .device = "cuda", .requires_grad = true)
                                    : term == 1 ? a
                                                : b;
            const skf_tensor product = skf_mul(leaf, factor);
            terms[term] = skf_sum(term == 0 && !on_host ? skf_all_gather(product) : product);
            if (term == 0 && on_host)
                skf_add_hook(product, meet_on_the_host, NULL);
            else if (term > 0 && skf_rank() == pass / 2)
                skf_add_hook(product, dawdle, NULL);
        }
        skf_backward(skf_add(skf_add(terms[0], terms[1]), terms[2]));
    }
    ASSERT_VALUES(skf_grad(a), 7.5, 7.5);
    ASSERT_VALUES(skf_grad(b), 7.5, 7.5, 7.5);
    skf_module_free(m);
}

enum { NORMS, MOVED_LATE, OTHER_GRAPHS, ONE_BROADCAST, OTHER_SIZES, SCENES };

static void act_out(int scene)
{
    if (scene == NORMS || scene == MOVED_LATE)
        train_with_norms(scene == MOVED_LATE);
    if (scene == OTHER_GRAPHS)
        train_with_other_graphs();
    const skf_tensor t = skf_full(SKF_DIMS(1), skf_rank() + 1, .device = "cuda");
    skf_broadcast_(t, 1);
    ASSERT_VALUES(t, 2);
    if (scene == OTHER_SIZES) {
        skf_all_reduce_(skf_ones(SKF_DIMS(2 + skf_rank()), .device = "cuda"), SKF_RANKS_SUM);
        printf("%s\n", skf_error_message());
        exit(1);
    }
}

TEST_LOOP(ranks_call_nccl_in_one_order_and_leave_cleanly, SCENES)
{
    const char *scene = getenv("ROLE");
    if (scene) {
        if (*scene - '0' == index)
            act_out(index);
        return;
    }
    REQUIRE_MPI();
    if (access(beside_program("libskiff-dist-mock-nccl.so"), R_OK) != 0)
        SKIP("the mock NCCL needs the CUDA backend and NCCL's header");
    char role[16], cuda[4200], dist[4200];
    snprintf(role, sizeof role, "ROLE=%d", index);
    snprintf(cuda, sizeof cuda, "SKIFF_CUDA_LIBRARY=%s", beside_program("libskiff-cuda-mock-nccl.so"));
    snprintf(dist, sizeof dist, "SKIFF_DIST_LIBRARY=%s", beside_program("libskiff-dist-mock-nccl.so"));
    setenv("SKIFF_CACHE_DIR", temp_path("cache"), 1);
    const char *output,
        *settings[] = {"CK_RUN_CASE=ranks_call_nccl_in_one_order_and_leave_cleanly", role, cuda, dist, NULL};
    const int status = launch(2, settings, &output);
    if (index == OTHER_SIZES)
        ck_assert_msg(strstr(output, "rank 0 sums f32[2] on its GPU, but rank 1 sums f32[3]"), "%.3000s", output);
    else
        ck_assert_msg(status == 0 && strstr(output, " passed, 0 failed"), "%.3000s", output);
}
