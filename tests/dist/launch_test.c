/* Jobs under mpirun. A test that finds a role in its environment is one of the ranks that it started. */
#include "tests/dist/job.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

TEST_LOOP(the_rank_tests_pass_on_two_and_on_four_ranks, 2)
{
    REQUIRE_MPI();
    const char *output;
    const int ranks = 2 << index, status = launch(ranks, (const char *[]){"CK_RUN_SUITE=ranks_test", NULL}, &output);
    int reports = 0;
    for (const char *at = output; (at = strstr(at, " passed, 0 failed, 0 skipped")); at++)
        reports++;
    ck_assert_msg(status == 0 && reports == ranks && !strstr(output, " 0 passed"), "%.3000s", output);
}

static skf_module *trained(const char *path, bool shared, int steps)
{
    skf_module *net = new_net(true, 0);
    if (shared)
        skf_distribute(net, .sync_batch_norm = true);
    skf_optimizer *optimizer = skf_sgd(net, 0.05, .momentum = 0.9);
    skf_loader *loader = new_loader(shared);
    if (path && access(path, F_OK) == 0)
        skf_load(path, net, .optimizer = optimizer, .loader = loader);
    train_steps(net, optimizer, loader, steps);
    if (path)
        skf_save(path, net, .optimizer = optimizer, .loader = loader);
    skf_loader_free(loader);
    skf_optimizer_free(optimizer);
    return net;
}

TEST(a_checkpoint_resumes_on_another_number_of_ranks)
{
    if (getenv("ROLE")) {
        skf_module_free(trained(getenv("ROLE"), true, 7));
        return;
    }
    REQUIRE_MPI();
    char role[600];
    const char *path = temp_path("checkpoint"), *output;
    snprintf(role, sizeof role, "ROLE=%s", path);
    const char *settings[] = {"CK_RUN_CASE=a_checkpoint_resumes_on_another_number_of_ranks", role, NULL};
    for (int ranks = 2; ranks <= 4; ranks += 2)
        ck_assert_msg(launch(ranks, settings, &output) == 0, "%.3000s", output);
    skf_module *resumed = trained(path, false, 6), *straight = trained(NULL, false, 20);
    assert_same_state(resumed, straight, 1e-5);
    skf_module_free(resumed);
    skf_module_free(straight);
}

enum { OTHER_MODEL, OTHER_CALL, ERROR, EARLY_EXIT, SILENCE, DEATH, NEW_PART, FAULTS };

/* Rank 1 is at fault. It stays alive where it can, so that it is not mpirun that ends the others. */
static _Noreturn void act_out(int fault)
{
    const bool guilty = skf_rank() == 1;
    skf_module *net = new_net(fault == OTHER_MODEL && guilty, 0);
    skf_distribute(net);
    skf_optimizer *optimizer = skf_sgd(net, 0.05);
    skf_loader *loader = new_loader(true);
    train_steps(net, optimizer, loader, 1);
    if (fault == OTHER_CALL)
        skf_all_reduce_(skf_ones(SKF_DIMS(2 + guilty)), SKF_RANKS_SUM);
    if (guilty && fault == ERROR)
        skf_backward(skf_reshape(skf_ones(SKF_DIMS(2)), SKF_DIMS(3)));
    if (guilty && fault == EARLY_EXIT)
        exit(0);
    if (guilty && fault == DEATH)
        raise(SIGKILL);
    if (guilty && fault == NEW_PART)
        skf_module_add(net, "extra", skf_nn_linear(3, 3));
    if (!guilty || fault != SILENCE)
        train_steps(net, optimizer, loader, 1);
    if (guilty)
        sleep(1000);
    printf("status %d: %s\n", skf_error(), skf_error_message());
    exit(skf_error() != SKF_OK);
}

TEST_LOOP(a_fault_on_one_rank_ends_the_job_with_a_message, FAULTS)
{
    const char *fault = getenv("ROLE");
    if (fault)
        act_out(*fault - '0');
    REQUIRE_MPI();
    static const char *const messages[] = {
        [OTHER_MODEL] = "rank 0 has a parameter f32[16] \"0.bias\", but rank 1 has a parameter f32[16] \"1.weight\"",
        [OTHER_CALL] = "rank 0 sums f32[2] on its CPU, but rank 1 sums f32[3]",
        [ERROR] = "backward: rank 1 has failed: reshape: ",
        [EARLY_EXIT] = "backward: rank 1 has exited",
        [SILENCE] = "after 1 s (SKIFF_TIMEOUT) some rank has not answered",
        [DEATH] = "rank 1",
        [NEW_PART] = "call skf_distribute again"};
    char role[16];
    snprintf(role, sizeof role, "ROLE=%d", index);
    const char *output, *settings[] = {"CK_RUN_CASE=a_fault_on_one_rank_ends_the_job_with_a_message", role,
                                       index == SILENCE ? "SKIFF_TIMEOUT=1" : NULL, NULL};
    ck_assert_int_ne(launch(2, settings, &output), 0);
    ck_assert_msg(strstr(output, messages[index]) && !strstr(output, "time limit"), "%.3000s", output);
}

TEST(a_launcher_without_the_library_is_an_error_and_not_a_world_of_one)
{
    setenv("OMPI_COMM_WORLD_SIZE", "2", 1);
    setenv("SKIFF_DIST_LIBRARY", temp_path("missing.so"), 1);
    skf_barrier();
    ASSERT_ERROR(SKF_EUNSUPPORTED, "cannot join the others: libskiff-dist.so did not load");
}

TEST(a_world_of_one_refuses_bad_arguments_and_carries_on)
{
    skf_broadcast_(skf_ones(SKF_DIMS(1)), 1);
    ASSERT_ERROR(SKF_EINVAL, "there is no rank 1 among 1");
    skf_all_reduce_(skf_ones(SKF_DIMS(1), .dtype = SKF_I64), SKF_RANKS_MEAN);
    ASSERT_ERROR(SKF_EDTYPE, "the mean needs floating point");
    skf_all_reduce_(skf_ones(SKF_DIMS(1), .requires_grad = true), SKF_RANKS_SUM);
    ASSERT_ERROR(SKF_EGRAD, "not recorded");
    skf_all_reduce_(skf_ones(SKF_DIMS(1)), (skf_rank_reduction)4);
    ASSERT_ERROR(SKF_EINVAL, "not a skf_rank_reduction");
    skf_all_gather(SKF_NONE);
    ASSERT_ERROR(SKF_EINVAL, "all_gather: a tensor argument is SKF_NONE");
    skf_distribute(NULL);
    ASSERT_ERROR(SKF_EINVAL, "distribute: the module is NULL");
    ck_assert(skf_world_size() == 1 && skf_barrier() == SKF_OK);
}
