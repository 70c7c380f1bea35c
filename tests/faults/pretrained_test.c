/* Failed allocations while a pretrained model is loaded, saved and run. */
#include "tests/faults/sweep.h"
#include "tests/tiny_models.h"

enum { SAVE = TINY_MODELS, LOSS, GENERATE, ACTIONS };

static const char *folder, *saved;
static skf_module *model;
static skf_tensor result, ids, mask;

static void prepare(int action)
{
    model = action < SAVE ? NULL : skf_nn_pretrained(folder);
    ids = skf_from(((const int64_t[]){3, 1, 0, 9, 2, 6}), SKF_DIMS(2, 3), .dtype = SKF_I64);
    mask = skf_gt(ids, skf_scalar(0));
    skf_seed(0);
}

static skf_tensor run(int action)
{
    return action == LOSS ? skf_lm_loss(model, ids, SKF_NONE, .mask = mask)
                          : skf_generate(model, ids, .mask = mask, .max_tokens = 2, .top_k = 5, .top_p = 0.9);
}

static void attempt(int action)
{
    if (action < SAVE)
        model = skf_nn_pretrained(folder, .weights = action == TINY_LLAMA ? SKF_WEIGHTS_NF4 : SKF_WEIGHTS_PLAIN);
    else if (action == SAVE)
        skf_save_pretrained(saved, model);
    else
        result = run(action);
}

static void check(int action, bool failed)
{
    if (action < SAVE)
        ck_assert(failed == !model);
    if (action > SAVE && !failed) {
        skf_seed(0);
        ASSERT_CLOSE(result, run(action), 1e-5);
    }
    skf_module_free(model);
}

TEST_LOOP(pretrained_models_survive_failed_allocations, ACTIONS)
{
    folder = tiny_model_folder(index < SAVE ? index : TINY_LLAMA);
    saved = temp_path("saved");
    ck_assert_int_gt(sweep_allocations(&(scenario){prepare, attempt, check}, index), 0);
}
