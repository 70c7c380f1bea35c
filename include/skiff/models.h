/** @file
 * Ready models, named and initialized so that published weights load as they are. */
#ifndef SKIFF_MODELS_H
#define SKIFF_MODELS_H

#include "module.h"

SKF__BEGIN_DECLS

/** Options of skf_nn_resnet_with(). */
typedef struct {
    SKF__HEADER;
    int64_t classes;  /**< 1000 */
    bool small_input; /**< a 3x3 stem of stride 1 and no pool, for 32x32 images */
} skf_nn_resnet_options;
/** torchvision's ResNet of depth 18, 34, 50, 101 or 152: [N, 3, H, W] to [N, classes]. The head is "fc". */
skf_module *skf_nn_resnet_with(int depth, const skf_nn_resnet_options *options);
#define skf_nn_resnet(...) SKF__CALL1(skf_nn_resnet_with, skf_nn_resnet_options, __VA_ARGS__, )

/** Options of skf_nn_mobilenet_v2_with(). */
typedef struct {
    SKF__HEADER;
    int64_t classes; /**< 1000 */
    double width;    /**< multiplies the channel counts; 1, and at most 64 */
    double dropout;  /**< before the head; 0.2 */
} skf_nn_mobilenet_options;
/** torchvision's MobileNetV2: [N, 3, H, W] to [N, classes]. The head is "classifier.1". */
skf_module *skf_nn_mobilenet_v2_with(const skf_nn_mobilenet_options *options);
#define skf_nn_mobilenet_v2(...) SKF__CALL0(skf_nn_mobilenet_v2_with, skf_nn_mobilenet_options, __VA_ARGS__)

/** Options of skf_nn_gpt2_with(). The defaults are those of the 124M model. */
typedef struct {
    SKF__HEADER;
    int64_t vocabulary; /**< 50257 */
    int64_t context;    /**< the longest sequence; 1024 */
    int64_t width;      /**< 768 */
    int32_t layers;     /**< 12, and at most 4096 */
    int32_t heads;      /**< 12 */
    double dropout;     /**< of embeddings, attention weights and residual branches; 0 */
} skf_nn_gpt2_options;
/** GPT-2 with the names and [in, out] weight shapes of its published weights: token ids [N, T], and a mask as in
 * skf_nn_pretrained(), to logits [N, T, vocabulary]. The head is "wte.weight" itself. */
skf_module *skf_nn_gpt2_with(const skf_nn_gpt2_options *options);
#define skf_nn_gpt2(...) SKF__CALL0(skf_nn_gpt2_with, skf_nn_gpt2_options, __VA_ARGS__)

SKF__END_DECLS

#endif
