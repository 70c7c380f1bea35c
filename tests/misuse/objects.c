/* Modules, optimizers, loaders and the other objects of a round: making them, using them and freeing them. */
#include "tests/misuse/misuse.h"

enum { MOST_OBJECTS = 128 };

static struct owned {
    kind what;
    void *object;
    skf_dims shape; /* of an input, for a module */
} owned[MOST_OBJECTS];
static int owned_count;

void *disown(void *object)
{
    for (int i = 0; i < owned_count; i++)
        if (owned[i].object == object)
            owned[i--] = owned[--owned_count];
    return object;
}

void own(kind what, void *object)
{
    if (!object || (what == MODULE && *skf_module_name(object))) /* a child is its parent's */
        return;
    disown(object);
    ck_assert_int_lt(owned_count, MOST_OBJECTS);
    owned[owned_count++] = (struct owned){what, object, now.shape};
}

/* Returns from the function that makes an object, if one that the round already has is to serve. */
#define MAY_REUSE(what)                   \
    void *const earlier = reusable(what); \
    if (earlier)                          \
    return earlier

static void *reusable(kind what)
{
    for (int tries = 0; now.reuses && tries < 2 * owned_count; tries++) {
        const struct owned *item = &owned[below(owned_count)];
        if (item->what == what) {
            now.shape = what == MODULE ? item->shape : now.shape;
            return item->object;
        }
    }
    return NULL;
}

skf_module *new_network(void)
{
    return skf_nn_sequential(skf_nn_conv2d(2, 3, .kernel = 3, .padding = 1), skf_nn_batch_norm(3), skf_nn_relu(),
                             skf_nn_flatten(), skf_nn_linear(48, 2));
}

static skf_module *new_module(module_kind which)
{
    const int64_t batch = rarely(8) ? below(2) : 2;
    now.shape = which == LINEAR || which == CONTAINER      ? SKF_DIMS(batch, 3)
                : which == RECURRENT || which == ATTENTION ? SKF_DIMS(2, batch, 4)
                                                           : SKF_DIMS(batch, 2, 4, 4);
    switch (which) {
    case LINEAR:
        return skf_nn_linear(3, 2);
    case RECURRENT:
        return skf_nn_lstm(4, 2);
    case ATTENTION:
        return skf_nn_multihead_attention(4, 2);
    case CONTAINER:
        return skf_module_new(NULL, 0);
    case IMPORTED:
        return skf_onnx_import(input_path(ONNX));
    default:
        return new_network();
    }
}

skf_module *module_of(module_kind which)
{
    MAY_REUSE(MODULE);
    if (wild() && one_in(2))
        return NULL;
    which = wild() ? (module_kind)below(MODULE_KINDS) : which;
    skf_error_clear();
    skf_module *m = new_module(which);
    own(MODULE, m);
    if (which == QUANTIZED)
        skf_int8_prepare(m, skf_rand(SKF_DIMS(2, 2, 4, 4)));
    if (now.dtype != SKF_F32)
        skf_module_to(m, .dtype = now.dtype);
    if (rarely(6))
        skf_module_train(m, false);
    if (rarely(8))
        skf_module_freeze(m, true);
    if (rarely(8) && which != CONTAINER)
        skf_module_set_recompute(m, true);
    return m;
}

skf_module *module(void)
{
    return module_of(rarely(2) ? (module_kind)below(MODULE_KINDS) : CONVOLUTIONAL);
}

static void fill_gradients(skf_module *m)
{
    SKF_SCOPED;
    skf_backward(skf_sum(skf_forward(m, skf_rand(now.shape, .dtype = now.dtype))));
    if (now.plain)
        ASSERT_OK();
    skf_error_clear();
}

skf_optimizer *optimizer_of(skf_module *m)
{
    MAY_REUSE(OPTIMIZER);
    if (wild())
        return NULL;
    skf_error_clear();
    const int rule = below(4);
    skf_optimizer *o = rule == 0   ? skf_sgd(m, 0.1, .momentum = 0.9)
                       : rule == 1 ? skf_adamw(m, 0.1)
                       : rule == 2 ? skf_rmsprop(m, 0.1)
                                   : skf_muon(m, 0.1);
    own(OPTIMIZER, o);
    if (!rarely(4))
        fill_gradients(m);
    if (rarely(3))
        skf_optimizer_step(o);
    if (wild())
        skf_module_to(m, .dtype = SKF_F32 + below(4));
    return o;
}

skf_optimizer *optimizer(void)
{
    return optimizer_of(module());
}

skf_scaler *scaler(void)
{
    MAY_REUSE(SCALER);
    skf_scaler *made = wild() ? NULL : skf_scaler_new(.scale = 4, .disabled = rarely(8));
    own(SCALER, made);
    return made;
}

skf_ema *ema_of(skf_module *m)
{
    MAY_REUSE(EMA);
    skf_ema *made = wild() ? NULL : skf_ema_new(m, 0.9, .buffers = flag());
    own(EMA, made);
    if (one_in(2))
        skf_ema_update(made);
    if (wild())
        skf_ema_apply(made);
    if (wild())
        skf_module_to(m, .dtype = SKF_F32 + below(4));
    return made;
}

skf_dataset *dataset(void)
{
    MAY_REUSE(DATASET);
    skf_error_clear();
    skf_dataset *made = NULL;
    if (!wild())
        made = skf_dataset_tensors(skf_rand(SKF_DIMS(5, 2, 4, 4)), skf_randint(SKF_DIMS(5), 0, 2));
    else if (one_in(2))
        made = skf_dataset_tensors(tensor(), optional(now.shape));
    else if (one_in(2))
        made = skf_dataset_folder(input_path(FOLDER));
    own(DATASET, made);
    return made;
}

skf_loader *loader(void)
{
    MAY_REUSE(LOADER);
    skf_dataset *samples = dataset();
    skf_loader *made = skf_loader_new(disown(samples), .batch_size = 2, .workers = rarely(8) ? 1 : SKF_NO_WORKERS);
    own(LOADER, made);
    for (skf_batch batch; rarely(2);)
        skf_loader_next(made, &batch);
    return made;
}

static void use_module(skf_module *m)
{
    const skf_tensor y = TRY(forward, m, now.dtype == SKF_I64 ? indices(now.shape, 2) : tensor());
    const int64_t count = TRY(numel, y);
    if (count >= 0 && count < 1 << 16)
        TRY(backward_with, TRY(sum_with, y, NULL), NULL);
}

static void use_loader(skf_loader *batches)
{
    skf_batch batch;
    for (int i = 0; i < 3 && TRY(loader_next, batches, &batch); i++)
        TRY(item, TRY(sum_with, batch.x, NULL));
}

static void use(struct owned item)
{
    if (item.what == MODULE) {
        now.shape = item.shape;
        use_module(item.object);
    } else if (item.what == OPTIMIZER) {
        TRY(optimizer_step, item.object);
    } else if (item.what == SCALER) {
        TRY(scaler_update, item.object);
    } else if (item.what == EMA) {
        TRY(ema_update, item.object);
    } else if (item.what == PROGRESS) {
        TRY(progress_step, item.object, skf_scalar(1));
    } else if (item.what == METRICS) {
        TRY(metrics_scalar, item.object, &"loss"[0], 1, 1);
    } else if (item.what == LOADER) {
        use_loader(item.object);
    } else if (item.what == DATASET) {
        use_loader(TRY(loader_new_with, disown(item.object),
                       SKF__OPTIONS(skf_loader_options, .batch_size = 2, .workers = SKF_NO_WORKERS)));
    }
}

static void free_object(struct owned item)
{
    switch (item.what) {
#define FREED_BY(KIND, call)         \
    case KIND:                       \
        TRY_VOID(call, item.object); \
        break;
        FREED_BY(MODULE, module_free)
        FREED_BY(OPTIMIZER, optimizer_free)
        FREED_BY(SCALER, scaler_free)
        FREED_BY(EMA, ema_free)
        FREED_BY(DATASET, dataset_free)
        FREED_BY(LOADER, loader_free)
        FREED_BY(PROGRESS, progress_free)
        FREED_BY(METRICS, metrics_free)
        FREED_BY(REPLAY, replay_free)
    default:
        break;
    }
}

/* In a random order, so that each object is also used after those that it was made from have gone. */
void use_and_free_objects(void)
{
    while (owned_count > 0) {
        const struct owned item = owned[below(owned_count)];
        use(item);
        if (item.what != DATASET) { /* which now has a loader */
            disown(item.object);
            free_object(item);
        }
    }
}
