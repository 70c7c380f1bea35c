/* The workloads, written with plain public calls. bench/torch_models.py holds their PyTorch twins. */
#include "workloads.h"

#include "formulas.h"
#include "language.h"

#include <string.h>

static skf_module *mlp(void)
{
    return skf_nn_sequential(skf_nn_linear(64, 64), skf_nn_tanh(), skf_nn_linear(64, 64), skf_nn_tanh(),
                             skf_nn_linear(64, 10));
}

static skf_module *convnet(void)
{
    return skf_nn_sequential(
        skf_nn_conv2d(1, 32, .kernel = 3, .padding = 1, .no_bias = true), skf_nn_batch_norm(32), skf_nn_relu(),
        skf_nn_max_pool2d(.kernel = 2), skf_nn_conv2d(32, 64, .kernel = 3, .padding = 1, .no_bias = true),
        skf_nn_batch_norm(64), skf_nn_relu(), skf_nn_max_pool2d(.kernel = 2), skf_nn_flatten(),
        skf_nn_linear(64 * 7 * 7, 128), skf_nn_relu(), skf_nn_dropout(0.25), skf_nn_linear(128, 10));
}

static skf_module *resnet18(void)
{
    return skf_nn_resnet(18, .classes = 10, .small_input = true);
}

static skf_module *resnet50(void)
{
    return skf_nn_resnet(50);
}

static skf_module *mobilenet_v2(void)
{
    return skf_nn_mobilenet_v2();
}

static skf_module *gpt2(void)
{
    return skf_nn_gpt2(.vocabulary = 50304);
}

static skf_module *group_stage(int64_t in, int64_t out, int64_t groups, int32_t stride)
{
    return skf_nn_sequential(skf_nn_conv2d(in, out, .kernel = 3, .stride = stride, .padding = 1),
                             skf_nn_group_norm(groups, out), skf_nn_silu());
}

/* Unlike the published models: group norm, SiLU, biases, and channel counts that fill no vector. */
static skf_module *groupnet(void)
{
    return skf_nn_sequential(group_stage(3, 27, 3, 1), group_stage(27, 45, 5, 2), group_stage(45, 45, 5, 1),
                             group_stage(45, 91, 7, 2), group_stage(91, 91, 7, 1), group_stage(91, 143, 11, 2),
                             skf_nn_global_avg_pool(), skf_nn_flatten(), skf_nn_linear(143, 37));
}

#define DIMS(...)                                                         \
    {                                                                     \
        {__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t) \
    }
#define MODEL(name, ...)         \
    {                            \
#name, name, __VA_ARGS__ \
    }
#define FORMULA(name, a, second, third)                                                  \
    {                                                                                    \
#name, .cpu_input = a, .cuda_input = a, .formula = name, .b = second, .c = third \
    }
#define LANGUAGE(name, task, input)                                   \
    {                                                                 \
#name, NULL, LLAMA_VOCABULARY, input, input, .language = task \
    }

const workload workloads[] = {
    {"chain", NULL, 0, DIMS(1, 16), DIMS(1, 16), .tokens = false},
    MODEL(mlp, 10, DIMS(32, 64), DIMS(32, 64), .tokens = false),
    MODEL(convnet, 10, DIMS(128, 1, 28, 28), DIMS(128, 1, 28, 28), .tokens = false),
    MODEL(resnet18, 10, DIMS(64, 3, 32, 32), DIMS(128, 3, 32, 32), .tokens = false),
    MODEL(resnet50, 1000, DIMS(16, 3, 224, 224), DIMS(256, 3, 224, 224), .tokens = false),
    MODEL(mobilenet_v2, 1000, DIMS(16, 3, 224, 224), DIMS(256, 3, 224, 224), .tokens = false),
    MODEL(gpt2, 50304, DIMS(4, 64), DIMS(16, 1024), .tokens = true),
    MODEL(groupnet, 37, DIMS(32, 3, 64, 64), DIMS(256, 3, 64, 64), .tokens = false),
    MODEL(llama, LLAMA_VOCABULARY, DIMS(2, 128), DIMS(8, 1024), .tokens = true),
    LANGUAGE(smollm, FULL_TRAINING, DIMS(2, 128)),
    LANGUAGE(smollm_lora, LORA_TRAINING, DIMS(2, 128)),
    LANGUAGE(smollm_decode, DECODING, DIMS(1, 1)),
    FORMULA(mish, DIMS(32, 128, 32, 32), DIMS(128, 1, 1), DIMS(32, 128, 1, 1)),
    FORMULA(rms_gate, DIMS(2048, 2048), DIMS(2048, 2048), DIMS(2048)),
    FORMULA(rotary, DIMS(8, 16, 512, 64), DIMS(512, 64), DIMS(512, 64)),
    FORMULA(focal, DIMS(50000, 80), DIMS(50000, 80), DIMS(80)),
    FORMULA(lstm_gates, DIMS(1024, 4096), DIMS(1024, 1024), DIMS(4096)),
    FORMULA(gelu_gate, DIMS(3000, 1000), DIMS(3000, 1000), DIMS(1000)),
    FORMULA(row_norm, DIMS(10000, 300), DIMS(300), DIMS(300)),
    FORMULA(image_norm, DIMS(32, 64, 40, 40), DIMS(64, 1, 1), DIMS(64, 1, 1)),
    FORMULA(pixel_norm, DIMS(32, 64, 40, 40), DIMS(64, 1, 1), DIMS(64, 1, 1)),
    FORMULA(short_softmax, DIMS(200000, 17), DIMS(200000, 17), DIMS(17)),
    FORMULA(cosine, DIMS(1000, 4000), DIMS(1000, 4000), DIMS(4000)),
    FORMULA(huber, DIMS(30000, 100), DIMS(30000, 100), DIMS(30000, 1)),
    {0},
};

/* The most samples that divide the GPU's batch and hold no more values than the CPU's own batch, or else one. */
static int64_t comparable_samples(const workload *chosen, int64_t batch)
{
    int64_t values = 1;
    for (int i = 0; i < chosen->cpu_input.rank; i++)
        values *= chosen->cpu_input.dim[i];
    for (int i = 1; i < chosen->cuda_input.rank; i++)
        values /= chosen->cuda_input.dim[i];
    int64_t samples = values > 1 ? values : 1;
    while (batch % samples != 0)
        samples--;
    return samples;
}

static void stop_dropout(skf_module *m)
{
    if (skf_error() == SKF_OK && strcmp(skf_module_kind(m), "dropout") == 0)
        skf_module_train(m, false);
    for (int64_t i = 0; i < skf_module_child_count(m); i++)
        stop_dropout(skf_module_child_at(m, i));
}

static skf_tensor repeated(skf_tensor samples, int64_t times)
{
    skf_dims repeats = skf_shape(samples);
    for (int i = 0; i < repeats.rank; i++)
        repeats.dim[i] = i == 0 ? times : 1;
    return skf_tile(samples, repeats);
}

/* A formula keeps its own shapes, whatever the batch. */
static job formula_job(job j)
{
    const workload *chosen = j.workload;
    const skf_dtype dtype = j.bf16 ? SKF_BF16 : SKF_F32;
    j.batch = chosen->cpu_input.dim[0];
    j.x = skf_randn(chosen->cpu_input, .dtype = dtype, .requires_grad = true);
    j.weight = skf_randn(chosen->b, .dtype = dtype, .requires_grad = true);
    j.bias = skf_randn(chosen->c, .dtype = dtype, .requires_grad = true);
    SKF_SCOPED;
    j.y = skf_escape(skf_randn(skf_shape(chosen->formula(j.x, j.weight, j.bias)), .dtype = dtype));
    return j;
}

job job_new(const workload *chosen, const job_settings *settings)
{
    skf_dims shape = settings->cuda || settings->comparable ? chosen->cuda_input : chosen->cpu_input;
    job j = {chosen, settings->bf16, .batch = settings->batch ? settings->batch : shape.dim[0]};
    skf_seed(0);
    if (chosen->formula)
        return formula_job(j);
    if (chosen->language)
        return language_job(j, settings);
    if (!chosen->model) {
        shape = SKF_DIMS(j.batch * shape.dim[1]);
        j.weight = skf_randn(shape, .requires_grad = true);
        j.bias = skf_randn(shape, .requires_grad = true);
        j.x = skf_randn(shape, .requires_grad = true);
        return j;
    }
    const int64_t samples = shape.dim[0] = settings->comparable ? comparable_samples(chosen, j.batch) : j.batch;
    j.model = chosen->model();
    if (chosen->tokens) {
        j.x = skf_randint(shape, 0, chosen->classes);
        j.y = skf_randint(SKF_DIMS(samples * shape.dim[1]), 0, chosen->classes);
        j.optimizer = skf_adamw(j.model, settings->lr > 0 ? settings->lr : 1e-4, .weight_decay = 0.01);
    } else {
        j.x = skf_randn(shape);
        j.y = skf_randint(SKF_DIMS(samples), 0, chosen->classes);
        j.optimizer = skf_sgd(j.model, settings->lr > 0 ? settings->lr : 0.01, .momentum = 0.9);
    }
    if (samples == j.batch)
        return j;
    stop_dropout(j.model);
    if (settings->cuda) {
        j.x = repeated(j.x, j.batch / samples);
        j.y = repeated(j.y, j.batch / samples);
    } else {
        j.batch = samples;
    }
    return j;
}

/* 3,000 ops on 16 floats, forward and backward: the cost of the framework alone. */
static skf_tensor chain_step(const job *j)
{
    skf_tensor x = j->x;
    for (int i = 0; i < 1000; i++)
        x = skf_tanh(skf_add(skf_mul(x, j->weight), j->bias));
    const skf_tensor loss = skf_sum(x);
    skf_backward(loss);
    return loss;
}

/* Keeping the result makes sure that it is written. The exponential of its last element stands for a loss. */
static skf_tensor formula_step(const job *j)
{
    const skf_tensor result = skf_keep(j->workload->formula(j->x, j->weight, j->bias));
    skf_backward(result, .grad = j->y);
    skf_tensor last = skf_detach(result);
    skf_drop(result);
    while (skf_shape(last).rank > 0)
        last = skf_select(last, 0, -1);
    return skf_exp(last);
}

static skf_tensor loss_of(const job *j)
{
    SKF_SCOPED;
    if (j->bf16)
        skf_autocast(.dtype = SKF_BF16);
    if (j->workload->language)
        return skf_escape(skf_lm_loss(j->model, j->x, j->y));
    const skf_tensor logits = skf_forward(j->model, j->x);
    return skf_escape(skf_cross_entropy(j->workload->tokens ? skf_flatten(logits, 0, 1) : logits, j->y));
}

static skf_tensor plain_step(const job *j)
{
    if (j->workload->language == DECODING)
        return decoding_step(j);
    if (!j->workload->model && !j->workload->language) {
        skf_clear_grad(j->weight);
        skf_clear_grad(j->bias);
        skf_clear_grad(j->x);
        return j->workload->formula ? formula_step(j) : chain_step(j);
    }
    skf_optimizer_zero_grad(j->optimizer);
    const skf_tensor loss = loss_of(j);
    skf_backward(loss);
    skf_optimizer_step(j->optimizer);
    return loss;
}

/* The batch stays where it is on the device, as it does for the peers, so the step has no inputs to copy. */
static void recorded_step(const skf_tensor *inputs, skf_tensor *outputs, void *user)
{
    (void)inputs;
    outputs[0] = plain_step(user);
}

void job_use_replay(job *j)
{
    j->replay = skf_replay_new(recorded_step, j);
}

skf_tensor job_step(const job *j)
{
    if (!j->replay)
        return plain_step(j);
    skf_tensor loss;
    skf_replay_run(j->replay, NULL, 0, &loss, 1);
    return loss;
}

void job_free(job *j)
{
    skf_replay_free(j->replay);
    skf_optimizer_free(j->optimizer);
    skf_module_free(j->model);
}
