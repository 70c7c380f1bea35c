/* Trains a small convnet on Fashion-MNIST, saves it, and reports its test accuracy. Under mpirun the ranks share each
 * batch. */
#include "arguments.h"
#include "fashion_convnet.h"
#include "fashion_data.h"

enum { BATCH = 128, SAVE_EVERY = 100 };

static void train(skf_module *net, skf_optimizer *optimizer, skf_scaler *scaler, skf_loader *loader, int64_t steps,
                  const char *checkpoint)
{
    const int64_t per_epoch = skf_loader_batches(loader);
    skf_schedule_one_cycle(optimizer, steps);
    if (checkpoint && access(checkpoint, F_OK) == 0)
        skf_load(checkpoint, net, .optimizer = optimizer, .scaler = scaler, .loader = loader);
    for (int64_t done = skf_loader_epoch(loader) * per_epoch + skf_loader_position(loader);
         done < steps && skf_error() == SKF_OK;) {
        char label[64];
        snprintf(label, sizeof label, "epoch %" PRId64 "/%" PRId64, done / per_epoch + 1, (steps - 1) / per_epoch + 1);
        const int64_t left = steps - done / per_epoch * per_epoch;
        skf_progress *progress = skf_progress_new(left < per_epoch ? left : per_epoch, .label = label,
                                                  .done = done % per_epoch, .batch_size = BATCH);
        for (skf_batch batch; done < steps && skf_loader_next(loader, &batch); done++) {
            SKF_SCOPED; /* frees this step's tensors at the closing brace */
            const skf_tensor loss = skf_cross_entropy(skf_forward(net, batch.x), batch.y);
            skf_optimizer_zero_grad(optimizer);
            skf_backward(skf_scaler_scale(scaler, loss));
            skf_scaler_step(scaler, optimizer);
            skf_scaler_update(scaler);
            skf_progress_step(progress, loss);
            if (checkpoint && (done + 1) % SAVE_EVERY == 0)
                skf_save(checkpoint, net, .optimizer = optimizer, .scaler = scaler, .loader = loader);
        }
        skf_progress_free(progress);
    }
}

static double accuracy(skf_module *net, skf_loader *loader)
{
    const skf_tensor correct = skf_zeros(SKF_DIMS(1), .dtype = SKF_I64);
    skf_module_broadcast(net);
    skf_module_train(net, false);
    for (skf_batch batch; skf_loader_next(loader, &batch);) {
        SKF_SCOPED;
        skf_set_grad(false);
        skf_add_(correct, skf_sum(skf_eq(skf_argmax(skf_forward(net, batch.x), 1), batch.y)));
    }
    skf_all_reduce_(correct, SKF_RANKS_SUM);
    return skf_item(correct) / (double)skf_loader_samples(loader);
}

int main(int argc, char **argv)
{
    const char *device = "auto", *dtype = "f32", *amp = "O1", *data = FASHION_FOLDER,
               *out = "fashion_mnist.safetensors", *checkpoint = NULL;
    int64_t epochs = 5, steps = 0, seed = 0;
    const argument arguments[] = {
        {"--device", "cpu, cuda, cuda:N or auto", .text = &device},
        {"--dtype", "what to compute in; f16 turns on loss scaling", .text = &dtype, .choices = "f32|bf16|f16"},
        {"--amp", "with bf16 or f16; O2 also stores the weights in it", .text = &amp, .choices = "O1|O2"},
        {"--epochs", "passes over the training set", .count = &epochs},
        {"--steps", "train for this many batches instead", .count = &steps},
        {"--seed", "of the weights, the shuffling and dropout", .count = &seed},
        {"--data", "the folder of the four IDX files", .text = &data},
        {"--out", "where to save the weights", .text = &out},
        {"--checkpoint", "a file to resume from, and to write every 100 steps", .text = &checkpoint},
        {0}};
    parse_arguments(argc, argv, "Trains a convnet on Fashion-MNIST and reports its test accuracy.", arguments);
    skf_set_device(device);
    skf_seed((uint64_t)seed);

    const int32_t rank = skf_rank(), ranks = skf_world_size();
    skf_loader *training = skf_loader_new(fashion_dataset(data, "train"), .batch_size = (BATCH + ranks - 1) / ranks,
                                          .shuffle = true, .seed = (uint64_t)seed, .rank = rank, .world_size = ranks);
    skf_loader *test =
        skf_loader_new(fashion_dataset(data, "t10k"), .batch_size = 250, .rank = rank, .world_size = ranks);
    skf_module *net = fashion_convnet();
    skf_distribute(net);
    skf_optimizer *optimizer = skf_adamw(net, 3e-3, .weight_decay = 0.05);
    skf_scaler *scaler = skf_scaler_new(.disabled = strcmp(dtype, "f16") != 0);
    if (strcmp(dtype, "f32") != 0) {
        const skf_dtype low = strcmp(dtype, "f16") == 0 ? SKF_F16 : SKF_BF16;
        const bool o2 = strcmp(amp, "O2") == 0;
        skf_autocast(.level = o2 ? SKF_AMP_O2 : SKF_AMP_O1, .dtype = low);
        if (o2)
            skf_module_to_o2(net, low);
    }

    if (skf_loader_batches(training) > 0 && (steps || epochs))
        train(net, optimizer, scaler, training, steps ? steps : epochs * skf_loader_batches(training), checkpoint);
    const double right = accuracy(net, test);
    if (skf_save(out, net) == SKF_OK && rank == 0)
        printf("saved %s\ntest accuracy: %.2f%%\n", out, 100 * right);

    skf_scaler_free(scaler);
    skf_optimizer_free(optimizer);
    skf_module_free(net);
    skf_loader_free(test);
    skf_loader_free(training);
    return skf_error() != SKF_OK;
}
