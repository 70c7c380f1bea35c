/* Whole checkpoints: exact resumption, and what a kill leaves behind. */
#include "tests/train/training.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    skf_module *net;
    skf_tensor temperature; /* outside the module, with an optimizer of its own */
    skf_optimizer *optimizers[2];
    skf_scaler *scaler;
    skf_ema *ema;
    skf_loader *loader;
    double step;
} run;

enum { SGD, ADAMW_O2, RMSPROP, MUON, VARIANTS };

static run start(int variant, uint64_t seed)
{
    skf_seed(0);
    skf_dataset *data = skf_dataset_tensors(skf_randn(SKF_DIMS(20, 2, 3, 3)), skf_randint(SKF_DIMS(20), 0, 3));
    skf_seed(seed);
    run r = {.loader = skf_loader_new(data, .batch_size = 4, .shuffle = true)};
    r.net = skf_nn_sequential(skf_nn_conv2d(2, 4, .kernel = 2), skf_nn_batch_norm(4), skf_nn_relu(), skf_nn_flatten(),
                              skf_nn_dropout(0.3), skf_nn_linear(16, 3));
    if (variant == ADAMW_O2)
        skf_module_to_o2(r.net, SKF_BF16);
    r.optimizers[0] = variant == SGD        ? skf_sgd(r.net, 0.1, .momentum = 0.9)
                      : variant == ADAMW_O2 ? skf_adamw(r.net, 0.01, .amsgrad = true)
                      : variant == RMSPROP  ? skf_rmsprop(r.net, 0.01, .centered = true)
                                            : skf_muon(r.net, 0.02);
    skf_optimizer_add_group(r.optimizers[0], .vectors = true, .lr = 0.003);
    skf_optimizer_set_clip(r.optimizers[0], .norm = 1);
    skf_schedule_one_cycle(r.optimizers[0], 14);
    r.temperature = skf_ones(SKF_DIMS(1), .requires_grad = true);
    r.optimizers[1] = skf_adam(NULL, 0.01, .tensors = &r.temperature, .tensor_count = 1);
    r.scaler = skf_scaler_new(.interval = 4);
    r.ema = skf_ema_new(r.net, 0.9, .buffers = true, .warmup = true);
    ASSERT_OK();
    return r;
}

static void train_until(run *r, int variant, int last)
{
    for (skf_batch batch; r->step < last && skf_error() == SKF_OK;) {
        if (!skf_loader_next(r->loader, &batch))
            continue;
        SKF_SCOPED;
        skf_autocast(.level = variant == ADAMW_O2 ? SKF_AMP_O2 : SKF_AMP_O0);
        const skf_tensor loss = skf_cross_entropy(skf_mul(skf_forward(r->net, batch.x), r->temperature), batch.y);
        for (int i = 0; i < 2; i++)
            skf_optimizer_zero_grad(r->optimizers[i]);
        skf_backward(skf_scaler_scale(r->scaler, loss));
        for (int i = 0; i < 2; i++)
            skf_scaler_step(r->scaler, r->optimizers[i]);
        skf_scaler_update(r->scaler);
        skf_ema_update(r->ema);
        r->step++;
    }
}

static void stop(run *r)
{
    skf_loader_free(r->loader);
    skf_ema_free(r->ema);
    skf_scaler_free(r->scaler);
    for (int i = 0; i < 2; i++)
        skf_optimizer_free(r->optimizers[i]);
    skf_module_free(r->net);
}

static skf_status transfer(__typeof__(skf_save_with) *call, const char *name, run *r)
{
    const skf_checkpoint_value step = {"step", &r->step};
    return call(temp_path(name), r->net,
                SKF__OPTIONS(skf_checkpoint_options, .optimizer = r->optimizers[0], .optimizers = &r->optimizers[1],
                             .optimizer_count = 1, .loader = r->loader, .scaler = r->scaler, .ema = r->ema,
                             .values = &step, .value_count = 1));
}

static void assert_same_file(const char *name, const char *other)
{
    ASSERT_OK();
    size_t bytes, other_bytes;
    char *a = read_file(temp_path(name), &bytes), *b = read_file(temp_path(other), &other_bytes);
    ck_assert_msg(bytes == other_bytes && memcmp(a, b, bytes) == 0, "%s and %s differ", name, other);
    free(a);
    free(b);
}

TEST_LOOP(another_process_resumes_mid_epoch_with_the_same_bits, VARIANTS)
{
    temp_path("");
    const pid_t child = fork();
    if (child == 0) {
        capture_stderr(); /* the notice about slow bf16 */
        run first = start(index, 1);
        train_until(&first, index, 7);
        transfer(skf_save_with, "middle", &first);
        train_until(&first, index, 14);
        _exit(transfer(skf_save_with, "unbroken", &first));
    }
    int status;
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
    capture_stderr();
    run second = start(index, 2);
    train_until(&second, index, index % 2 ? 0 : 3); /* loading replaces a fresh state, and a used one */
    transfer(skf_load_with, "middle", &second);
    ck_assert_double_eq(second.step, 7);
    train_until(&second, index, 14);
    transfer(skf_save_with, "resumed", &second);
    free(captured_stderr());
    assert_same_file("unbroken", "resumed");
    stop(&second);
}

TEST(a_checkpoint_from_before_the_first_step_clears_the_moments)
{
    run r = start(SGD, 1);
    transfer(skf_save_with, "start", &r);
    for (int i = 0; i < 2; i++) {
        train_until(&r, SGD, 3);
        transfer(skf_save_with, i ? "again" : "once", &r);
        transfer(skf_load_with, "start", &r);
    }
    assert_same_file("once", "again");
    stop(&r);
}

TEST(a_checkpoint_gives_its_model_alone_and_refuses_other_state)
{
    run r = start(SGD, 1), other = start(RMSPROP, 2);
    train_until(&r, SGD, 2);
    transfer(skf_save_with, "sgd", &r);
    transfer(skf_save_with, "before", &other);
    transfer(skf_load_with, "sgd", &other);
    ASSERT_ERROR(SKF_EFORMAT, "state of sgd, but optimizer 0 is rmsprop");
    skf_optimizer *ungrouped = skf_sgd(other.net, 1), *smaller = skf_sgd(skf_module_child(other.net, "0"), 1);
    skf_load(temp_path("sgd"), other.net, .optimizer = ungrouped);
    ASSERT_ERROR(SKF_ESHAPE, "groups");
    skf_load(temp_path("sgd"), other.net, .optimizer = smaller);
    ASSERT_ERROR(SKF_EFORMAT, "6 parameters, but optimizer 0 has 2");
    skf_save(temp_path("weights"), r.net);
    skf_load(temp_path("weights"), other.net, .loader = other.loader);
    ASSERT_ERROR(SKF_EFORMAT, "not saved with this loader");
    transfer(skf_save_with, "after", &other);
    assert_same_file("before", "after");
    skf_load(temp_path("sgd"), other.net);
    assert_same_state(r.net, other.net, 0);
    skf_optimizer_free(ungrouped);
    skf_optimizer_free(smaller);
    stop(&r);
    stop(&other);
}

TEST(ten_thousand_layers_resume_with_adamw_and_an_average)
{
    skf_module *net = skf_module_new(NULL, 0), *block = NULL;
    for (int i = 0; i < 10000; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        block = i % 100 ? block : skf_module_add(net, name, skf_module_new(NULL, 0));
        skf_module *layer = skf_module_add(block, name, skf_nn_linear(1, 1));
        SKF_SCOPED;
        skf_backward(skf_sum(skf_forward(layer, skf_ones(SKF_DIMS(1, 1)))));
    }
    skf_optimizer *o = skf_adamw(net, 0.1);
    skf_ema *ema = skf_ema_new(net, 0.5);
    const char *const names[] = {"saved", "loaded"};
    for (int i = 0; i < 2; i++) {
        skf_optimizer_step(o);
        skf_ema_update(ema);
        if (i == 1)
            skf_load(temp_path("saved"), net, .optimizer = o, .ema = ema);
        skf_save(temp_path(names[i]), net, .optimizer = o, .ema = ema);
    }
    assert_same_file("saved", "loaded");
    skf_ema_free(ema);
    skf_optimizer_free(o);
    skf_module_free(net);
}

TEST(a_kill_at_any_moment_leaves_a_whole_checkpoint)
{
    skf_module *m = holder(skf_zeros(SKF_DIMS(200000)));
    double count = 0;
    const skf_checkpoint_value value = {"count", &count};
    const char *path = temp_path("last");
    skf_save(path, m, .values = &value, .value_count = 1);
    for (int round = 0; round < 20; round++) {
        const pid_t child = fork();
        while (child == 0) {
            SKF_SCOPED;
            skf_fill_(skf_detach(weight(m)), ++count);
            if (skf_save(path, m, .values = &value, .value_count = 1) != SKF_OK || count > 1e4)
                _exit(1);
        }
        ck_assert_int_gt(child, 0);
        usleep(1500 * round);
        kill(child, SIGKILL);
        int status;
        ck_assert(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
        skf_load(path, m, .values = &value, .value_count = 1);
        ASSERT_CLOSE(weight(m), skf_full_like(weight(m), count), 0);
    }
    skf_module_free(m);
}

/* Each step takes three batches. The checkpoint comes after `stop` of them, if that is not 0. */
static skf_tensor accumulated_run(skf_dtype dtype, int stop)
{
    skf_module *net = NULL;
    skf_optimizer *optimizer = NULL;
    for (int batch = 0; batch < 9; batch++) {
        if (!net || batch == stop) {
            if (net)
                skf_save(temp_path("run"), net, .optimizer = optimizer);
            skf_optimizer_free(optimizer);
            skf_module_free(net);
            skf_seed((uint64_t)batch);
            net = skf_nn_linear(5, 3);
            skf_module_to(net, .dtype = dtype);
            optimizer = skf_sgd(net, 0.1, .momentum = 0.9);
            if (batch > 0)
                skf_load(temp_path("run"), net, .optimizer = optimizer);
            ck_assert_int_eq(skf_is_none(skf_grad(skf_module_tensor(net, "weight"))), batch % 3 == 0);
        }
        SKF_SCOPED;
        if (batch % 3 == 0)
            skf_optimizer_zero_grad(optimizer);
        skf_backward(skf_sum(skf_square(skf_forward(net, skf_randn(SKF_DIMS(4, 5), .dtype = dtype)))));
        if (batch % 3 == 2)
            skf_optimizer_step(optimizer);
    }
    const skf_tensor weight = skf_clone(skf_detach(skf_module_tensor(net, "weight")));
    skf_optimizer_free(optimizer);
    skf_module_free(net);
    ASSERT_OK();
    return weight;
}

TEST_LOOP(a_run_resumes_between_accumulated_batches, 6)
{
    const skf_dtype dtype = index % 2 ? SKF_BF16 : SKF_F32;
    ASSERT_CLOSE(accumulated_run(dtype, 3 + index / 2), accumulated_run(dtype, 0), 0);
}
