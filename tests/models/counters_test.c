/* A training step moves and casts its activations no more than it must. */
#include "tests/models/networks.h"

typedef struct {
    int64_t relayouts, forward_casts, backward_casts;
} counts;

/* The second step's, since the first may time both memory orders. */
static counts count_step(skf_module *model, skf_tensor images, skf_tensor labels)
{
    skf_optimizer *optimizer = skf_sgd(model, 0.01, .momentum = 0.9);
    counts counted;
    for (int step = 0; step < 2; step++) {
        SKF_SCOPED;
        const int64_t relayouts = skf_counter(SKF_RELAYOUTS), casts = skf_counter(SKF_CASTS);
        skf_optimizer_zero_grad(optimizer);
        const skf_tensor loss = skf_cross_entropy(skf_forward(model, images), labels);
        counted.forward_casts = skf_counter(SKF_CASTS) - casts;
        skf_backward(loss);
        counted.backward_casts = skf_counter(SKF_CASTS) - casts - counted.forward_casts;
        skf_optimizer_step(optimizer);
        counted.relayouts = skf_counter(SKF_RELAYOUTS) - relayouts;
    }
    ASSERT_OK();
    skf_optimizer_free(optimizer);
    skf_module_free(model);
    return counted;
}

static counts count_resnet18_step(memory_layout layout)
{
    return count_step(skf_nn_resnet(18, .classes = CLASSES), lay_out(skf_randn(SKF_DIMS(2, 3, 64, 64)), layout),
                      skf_randint(SKF_DIMS(2), 0, CLASSES));
}

static counts count_unet_step(memory_layout layout)
{
    return count_step(unet(16), lay_out(skf_randn(SKF_DIMS(2, 3, 32, 32)), layout),
                      skf_randint(SKF_DIMS(2, 32, 32), 0, CLASSES));
}

TEST_LOOP(a_resnet18_step_reorders_its_input_alone, 2)
{
    ck_assert_int_eq(count_resnet18_step(index ? CHANNELS_LAST : ROW_MAJOR).relayouts, index ? 0 : 1);
}

TEST_LOOP(a_unet_step_reorders_its_input_alone, 4)
{
    if (index & 2)
        skf_autocast();
    ck_assert_int_eq(count_unet_step(index & 1 ? CHANNELS_LAST : ROW_MAJOR).relayouts, index & 1 ? 0 : 1);
}

TEST(under_o1_a_resnet18_step_casts_only_its_input_and_its_weights)
{
    /* Of 20 convolutions, and the head's weight and bias. */
    const int64_t weights = 22;
    skf_autocast(.level = SKF_AMP_O1);
    const counts counted = count_resnet18_step(ROW_MAJOR);
    ck_assert_int_le(counted.relayouts, 1);
    ck_assert_int_le(counted.forward_casts, 1 + weights);
    ck_assert_int_ge(counted.forward_casts, 1);
    ck_assert_int_le(counted.backward_casts, weights);
}

/* With the weights' casts cached and their gradients unwanted, every cast that is left is an activation's. */
TEST(under_o1_no_activation_is_cast_between_the_first_convolution_and_the_head)
{
    skf_module *model = skf_nn_resnet(18, .classes = CLASSES);
    skf_autocast(.level = SKF_AMP_O1);
    const skf_tensor images = skf_randn(SKF_DIMS(2, 3, 64, 64), .requires_grad = true);
    skf_forward(model, images);
    const int64_t casts = skf_counter(SKF_CASTS);
    const skf_tensor logits = skf_forward(model, skf_flip(images, SKF_DIMS(0)));
    const skf_tensor loss = skf_cross_entropy(logits, skf_randint(SKF_DIMS(2), 0, CLASSES));
    ck_assert(skf_dtype_of(logits) == SKF_BF16 && skf_dtype_of(loss) == SKF_F32);
    ck_assert_int_eq(skf_counter(SKF_CASTS) - casts, 1);
    ck_assert(isfinite(skf_item(skf_max(skf_gradient(loss, images)))));
    ck_assert_int_eq(skf_counter(SKF_CASTS) - casts, 2);
    skf_module_free(model);
}
