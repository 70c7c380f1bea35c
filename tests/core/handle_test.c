/* Handles, scopes, modes and sticky errors. */
#include "tests/test.h"

#include <pthread.h>
#include <string.h>

TEST(a_handle_is_stale_after_its_scope_even_when_its_slot_is_reused)
{
    const skf_scope scope = skf_scope_begin();
    const skf_tensor gone = skf_ones(SKF_DIMS(1));
    skf_scope_end(scope);
    const skf_tensor fresh = skf_zeros(SKF_DIMS(1));
    ck_assert(isnan(skf_item(gone)));
    ASSERT_ERROR(SKF_ESTALE, "item: a tensor handle is stale");
    ASSERT_VALUES(fresh, 0);
    skf_neg((skf_tensor){0x123456789abcdefULL});
    ASSERT_ERROR(SKF_ESTALE, "neg");
}

TEST(escape_reaches_one_scope_out_and_keep_reaches_all)
{
    const skf_scope outer = skf_scope_begin(), inner = skf_scope_begin();
    const skf_tensor t = skf_full(SKF_DIMS(1), 7), escaped = skf_escape(t), kept = skf_keep(t);
    skf_scope_end(inner);
    ASSERT_VALUES(escaped, 7);
    skf_scope_begin(); /* left open */
    skf_scope_end(outer);
    ck_assert_int_eq(skf_numel(escaped), INT64_MIN);
    ASSERT_ERROR(SKF_ESTALE, "numel");
    ASSERT_VALUES(kept, 7);
    skf_drop(kept);
    skf_drop(kept);
    ASSERT_ERROR(SKF_ESTALE, "drop");
    skf_scope_end(inner);
    ASSERT_ERROR(SKF_ESTALE, "already ended");
}

TEST(assign_carries_state_across_steps)
{
    skf_tensor state = SKF_NONE;
    for (int step = 0; step < 5; step++) {
        SKF_SCOPED;
        skf_assign(&state, skf_is_none(state) ? skf_ones(SKF_DIMS(1)) : skf_add(state, state));
    }
    skf_assign(&state, state);
    ASSERT_VALUES(state, 16);
    skf_assign(&state, SKF_NONE);
}

static void count_error(skf_status status, const char *message, void *count)
{
    (void)status, (void)message;
    ++*(int *)count;
}

TEST(the_first_error_sticks_and_poison_flows)
{
    int count = 0;
    skf_on_error(count_error, &count);
    const skf_tensor target = skf_ones(SKF_DIMS(2)), poison = skf_add(target, skf_ones(SKF_DIMS(3)));
    ck_assert(!skf_is_none(poison));
    skf_drop(skf_keep(skf_escape(skf_relu(skf_sum(poison)))));
    ck_assert_int_eq(skf_add_(target, target), SKF_ESHAPE);
    ck_assert_int_eq(count, 1);
    ASSERT_ERROR(SKF_ESHAPE, "add: shapes [2] and [3] do not broadcast");
    ASSERT_VALUES(target, 1, 1);
    skf_relu(poison);
    ASSERT_ERROR(SKF_EINVAL, "relu: a tensor argument is the result of a call that failed");
}

TEST(modes_return_with_the_scope_and_survive_an_error)
{
    const skf_tensor x = skf_ones(SKF_DIMS(1, 2, 3, 3), .requires_grad = true);
    {
        SKF_SCOPED;
        skf_set_grad(false);
        skf_set_layout_autotune(false);
        skf_autocast(.level = SKF_AMP_O2);
        skf_max_pool2d(x, .kernel = 9);
        ASSERT_ERROR(SKF_ESHAPE, "max_pool2d");
        const skf_tensor y = skf_max_pool2d(x, .kernel = 2, .stride = 1);
        ck_assert(!skf_requires_grad(y) && skf_dtype_of(y) == SKF_BF16 && skf_strides(y).dim[1] == 4);
    }
    const skf_tensor y = skf_max_pool2d(x, .kernel = 2, .stride = 1);
    ck_assert(skf_requires_grad(y) && skf_dtype_of(y) == SKF_F32 && skf_strides(y).dim[1] == 1);
}

TEST(options_and_shapes_are_checked)
{
    skf_zeros_with(SKF_DIMS(1), &(skf_tensor_options){.struct_size = SKF_F64});
    ASSERT_ERROR(SKF_EINVAL, "by name");
    skf_zeros(((skf_dims){{2, 3}, 1}));
    ASSERT_ERROR(SKF_EINVAL, "past its end");
    skf_zeros(SKF_DIMS(2, -1));
    ASSERT_ERROR(SKF_ESHAPE, "negative");
    skf_zeros(SKF_DIMS(INT64_C(1) << 40, INT64_C(1) << 40));
    ASSERT_ERROR(SKF_ELIMIT, "elements");
    skf_zeros(SKF_DIMS(1), .dtype = (skf_dtype)42);
    ASSERT_ERROR(SKF_EINVAL, "dtype");
    skf_zeros(SKF_DIMS(1), .device = "gpu");
    ASSERT_ERROR(SKF_EDEVICE, "unknown device \"gpu\"");
    skf_zeros(SKF_DIMS(1), .dtype = SKF_I32, .requires_grad = true);
    ASSERT_ERROR(SKF_EDTYPE, "i32");
    skf_read(skf_zeros_with(SKF_DIMS(2), NULL), (char[4]){0}, 4);
    ASSERT_ERROR(SKF_EINVAL, "8 bytes");
}

TEST(a_missing_gpu_is_a_clear_error)
{
    ck_assert_int_eq(skf_set_device("cuda:999"), SKF_EDEVICE);
    ASSERT_ERROR(SKF_EDEVICE, "set_device");
    ck_assert_str_eq(skf_device_of(skf_zeros(SKF_DIMS(1))), "cpu");
}

static void *use_handles(void *argument)
{
    skf_tensor *handles = argument;
    skf_drop(handles[1]);
    ASSERT_ERROR(SKF_EINVAL, "another thread");
    skf_scope_begin(); /* the thread's exit ends it */
    const skf_tensor doubled = skf_add(handles[0], handles[0]);
    skf_drop(handles[0]);
    handles[0] = skf_keep(doubled);
    return NULL;
}

TEST(kept_handles_cross_threads_and_a_thread_frees_its_own)
{
    const skf_tensor t = skf_ones(SKF_DIMS(5000));
    skf_tensor handles[] = {skf_keep(skf_add(t, t)), t};
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, use_handles, handles), 0);
    pthread_join(thread, NULL);
    ASSERT_VALUES(skf_mean(handles[0]), 4);
    skf_drop(handles[0]);
}
