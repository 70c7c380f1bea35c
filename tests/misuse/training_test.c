/* Misuse of optimizers, schedules, loss scaling, averages, checkpoints, logs and collectives, in a world of one. */
#include "tests/misuse/misuse.h"

static const skf_tensor *leaves(void)
{
    static skf_tensor made[2];
    made[0] = leaf();
    made[1] = wild() ? made[0] : leaf();
    skf_backward(skf_sum(skf_add(made[0], made[1])));
    return OR_NULL(made);
}

static skf_module *with_gradients(void)
{
    skf_module *m = module();
    skf_backward(skf_sum(skf_forward(m, tensor())), .create_graph = rarely(8));
    return m;
}

#define TENSORS .tensors = leaves(), .tensor_count = up_to(2)
#define BETAS .betas = {real(MAYBE(0.5)), real(0.9)}
#define ADAM \
    OPTIONS(skf_adam_options, BETAS, .eps = real(0), .weight_decay = real(MAYBE(0.1)), .amsgrad = flag(), TENSORS)
MISUSE_CALL(sgd_with, with_gradients(), real(0.1),
            OPTIONS(skf_sgd_options, .momentum = real(0.9), .weight_decay = real(0), .nesterov = flag(),
                    .dampening = real(0), TENSORS))
MISUSE_CALL(adam_with, with_gradients(), real(0.1), ADAM)
MISUSE_CALL(adamw_with, with_gradients(), real(0.1), ADAM)
MISUSE_CALL(rmsprop_with, with_gradients(), real(0.1),
            OPTIONS(skf_rmsprop_options, .alpha = real(0), .eps = real(0), .momentum = real(MAYBE(0.9)),
                    .weight_decay = real(0), .centered = flag(), TENSORS))
MISUSE_CALL(muon_with, with_gradients(), real(0.1),
            OPTIONS(skf_muon_options, .momentum = real(0), .weight_decay = real(0), BETAS, .eps = real(0),
                    .iterations = small(1), .no_nesterov = flag(), .match_adamw = flag(), TENSORS))

#define CLIP OPTIONS(skf_clip_options, .norm = real(1), .value = real(MAYBE(1)))
MISUSE_CALL(optimizer_add_group_with, optimizer(),
            OPTIONS(skf_optimizer_group_options, .names = text(MAYBE("0,*.bias")), .vectors = flag(), TENSORS,
                    .lr = real(0.5), .weight_decay = real(0), .momentum = real(0), .eps = real(0),
                    .betas = {real(0), real(0)}, .alpha = real(0), .adamw = wild()))
MISUSE_CALL(optimizer_set_lr, optimizer(), small(MAYBE(SKF_ALL_GROUPS)), real(0.1))
MISUSE_CALL(optimizer_lr, optimizer(), small(0))
MISUSE_CALL(optimizer_steps, optimizer())
MISUSE_CALL(optimizer_set_clip_with, optimizer(), CLIP)
MISUSE_CALL(optimizer_grad_norm, optimizer())
MISUSE_CALL(optimizer_step, optimizer())
MISUSE_VOID(optimizer_zero_grad, optimizer())
MISUSE_VOID(optimizer_free, disown(optimizer()))
MISUSE_CALL(clip_grad_with, with_gradients(), CLIP)

#define WARMUP .warmup = number(MAYBE(2)), .warmup_start = real(0)
#define DECAY OPTIONS(skf_schedule_options, WARMUP, .min_lr = real(MAYBE(0.01)))
MISUSE_CALL(schedule_constant_with, optimizer(), OPTIONS(skf_schedule_options, WARMUP, .min_lr = real(0)))
MISUSE_CALL(schedule_cosine_with, optimizer(), number(5), DECAY)
MISUSE_CALL(schedule_linear_with, optimizer(), number(5), DECAY)
MISUSE_CALL(schedule_step_decay_with, optimizer(), number(2), real(0.5), OPTIONS(skf_schedule_options, WARMUP))
MISUSE_CALL(schedule_one_cycle_with, optimizer(), number(10),
            OPTIONS(skf_one_cycle_options, .rise = real(0), .start_divisor = real(0), .end_divisor = real(0),
                    .momentums = {real(0), real(0)}, .constant_momentum = flag()))

MISUSE_CALL(scaler_new_with, OPTIONS(skf_scaler_options, .scale = real(0), .growth = real(0), .backoff = real(0),
                                     .interval = number(1), .floor = real(0), .disabled = flag()))
MISUSE_CALL(scaler_scale, scaler(), tensor())
MISUSE_CALL(scaler_step, scaler(), optimizer())
MISUSE_CALL(scaler_value, scaler())
MISUSE_VOID(scaler_free, disown(scaler()))

MISUSE(scaler_unscale)
{
    skf_scaler *s = scaler();
    skf_optimizer *o = optimizer();
    for (int i = 0; i < 1 + wild(); i++)
        TRY(scaler_unscale, s, o);
    TRY(scaler_step, wild() ? scaler() : s, o);
}

MISUSE(scaler_update)
{
    skf_scaler *s = scaler();
    if (!wild())
        skf_scaler_step(s, optimizer());
    TRY(scaler_update, s);
}

MISUSE_CALL(ema_new_with, module(), real(0.9), OPTIONS(skf_ema_options, .buffers = flag(), .warmup = flag()))
MISUSE_CALL(ema_update, ema_of(module()))
MISUSE_CALL(ema_apply, ema_of(module()))
MISUSE_VOID(ema_free, disown(ema_of(module())))

MISUSE(ema_restore)
{
    skf_ema *ema = ema_of(module());
    if (!wild())
        skf_ema_apply(ema);
    TRY(ema_restore, ema);
}

/* Some of the parts of a run, which may belong to another module. */
static skf_checkpoint_options parts_of_run(skf_module *m)
{
    static double epoch;
    static skf_checkpoint_value value;
    static skf_optimizer *second;
    skf_checkpoint_options options = *SKF__OPTIONS(skf_checkpoint_options, .values = &value, .optimizers = &second);
    value = (skf_checkpoint_value){text("epoch"), OR_NULL(&epoch)};
    options.value_count = flag();
    options.optimizer = MAYBE(optimizer_of(wild() ? module() : m));
    second = wild() ? options.optimizer : optimizer_of(m);
    options.optimizer_count = flag();
    options.loader = MAYBE(loader());
    options.scaler = MAYBE(scaler());
    options.ema = MAYBE(ema_of(wild() ? module() : m));
    options.values = OR_NULL(options.values);
    options.optimizers = OR_NULL(options.optimizers);
    static const char *class_name;
    class_name = text("cat");
    options.classes = OR_NULL(&class_name);
    options.class_count = flag();
    return options;
}

MISUSE_COSTLY(save_with, 2)
{
    skf_module *m = module();
    skf_checkpoint_options options = parts_of_run(m);
    options.rename = text(MAYBE("=model."));
    options.only = text(NULL);
    options.skip_frozen = flag();
    TRY(save_with, output_path(), m, spoil_options(&options));
}

#define LOADING .rename = text(NULL), .skip = text(MAYBE("4")), .partial = flag()

MISUSE_COSTLY(load_with, 2)
{
    skf_module *m = module();
    skf_checkpoint_options options = parts_of_run(m);
    const bool saved = skf_save_with("run", m, &options) == SKF_OK;
    if (wild())
        options = parts_of_run(m = module());
    options.rename = text(NULL);
    options.skip = text(NULL);
    options.partial = flag();
    TRY(load_with, saved && !wild() ? "run" : input_path(WEIGHTS), m, spoil_options(&options));
}

MISUSE_CALL(load_pretrained_with, input_path(WEIGHTS), module(), OPTIONS(skf_checkpoint_options, LOADING))

static skf_progress *progress(void)
{
    skf_progress *made = wild() ? NULL : skf_progress_new(below(3), .interval = SKF_ZERO);
    own(PROGRESS, made);
    return made;
}

MISUSE_CALL(progress_new_with, number(3),
            OPTIONS(skf_progress_options, .label = text("label"), .done = number(0), .batch_size = number(MAYBE(2)),
                    .interval = real(MAYBE(SKF_ZERO))))
MISUSE_CALL(progress_step, progress(), optional(SKF_DIMS(1)))
MISUSE_VOID(progress_free, disown(progress()))

static skf_metrics *metrics(void)
{
    skf_metrics *made = wild() ? NULL : skf_metrics_new("logs", .no_tensorboard = rarely(4), .no_csv = rarely(4));
    own(METRICS, made);
    return made;
}

MISUSE_CALL(metrics_new_with, wild() ? output_path() : "logs",
            OPTIONS(skf_metrics_options, .no_tensorboard = rarely(4), .no_csv = rarely(4),
                    .resume_step = number(MAYBE(1))))
MISUSE_CALL(metrics_scalar, metrics(), text("loss"), number(1), real(1))
MISUSE_CALL(metrics_image, metrics(), text("picture"), number(1),
            shaped(flag() ? SKF_DIMS(2, 3, 4, 4) : reshape_round(2)))
MISUSE_VOID(metrics_free, disown(metrics()))

MISUSE_BARE(rank)
MISUSE_BARE(world_size)
MISUSE_BARE(local_rank)
MISUSE_BARE(barrier)
MISUSE_CALL(all_reduce_, untracked(now.shape), choice(4))
MISUSE_CALL(broadcast_, untracked(now.shape), small(0))
MISUSE_CALL(all_gather, tensor())
MISUSE_CALL(distribute_with, module(),
            OPTIONS(skf_distribute_options, .bucket_bytes = number(MAYBE(16)), .bf16 = flag(),
                    .sync_batch_norm = flag()))
