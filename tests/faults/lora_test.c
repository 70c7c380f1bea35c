/* Failed allocations while a base is compressed, and while adapters are added, trained, stored and merged. */
#include "tests/faults/sweep.h"

enum { COMPRESS, ADD, LOAD, STEP, SAVE, MERGE, ACTIONS };

static skf_module *model;
static skf_tensor ids, before;
static const char *folder;

static skf_module *tied_model(void)
{
    skf_seed(0);
    skf_module *m = skf_nn_sequential(skf_nn_embedding(6, 32), skf_nn_linear(32, 32), skf_nn_linear(32, 6));
    skf_module_tie(m, "2.weight", "0.weight");
    return m;
}

static void prepare(int action)
{
    model = tied_model();
    if (action == STEP)
        skf_module_compress(model, SKF_WEIGHTS_NF4);
    if (action >= STEP)
        skf_lora_add(model);
    ids = skf_randint(SKF_DIMS(3), 0, 6);
    before = skf_forward(model, ids);
}

static void attempt(int action)
{
    if (action == COMPRESS)
        skf_module_compress(model, SKF_WEIGHTS_INT8);
    if (action == ADD)
        skf_lora_add(model);
    if (action == LOAD)
        skf_lora_load(folder, model);
    if (action == SAVE)
        skf_lora_save(folder, model);
    if (action == MERGE)
        skf_lora_merge(model);
    if (action != STEP)
        return;
    const skf_tensor x = skf_forward(skf_module_child(model, "1"), skf_forward(skf_module_child(model, "0"), ids));
    const skf_tensor labels = skf_masked_fill(ids, skf_eq(ids, skf_max(ids)), SKF_IGNORE);
    skf_backward(skf_nn_head_loss(skf_module_child(model, "2"), x, labels));
}

static void check(int action, bool failed)
{
    ASSERT_CLOSE(skf_forward(model, ids), before, action == COMPRESS ? 0.1 : 0);
    if (action == ADD || action == LOAD) {
        ck_assert_int_eq(skf_module_child_count(skf_module_child(model, "1")), failed ? 0 : 2);
        ck_assert_int_eq(skf_requires_grad(skf_module_tensor(model, "1.weight")), failed);
    }
    skf_module_free(model);
}

TEST_LOOP(a_model_still_computes_the_same_after_any_failed_allocation, ACTIONS)
{
    skf_module *m = tied_model();
    skf_lora_add(m);
    skf_lora_save(folder = temp_path("adapter"), m);
    skf_module_free(m);
    ck_assert_int_gt(sweep_allocations(&(scenario){prepare, attempt, check}, index), 0);
}
