/** @file
 * Layers, with PyTorch's initialization and state-dict names. Their tensors are f32, on the thread's device. */
#ifndef SKIFF_LAYERS_H
#define SKIFF_LAYERS_H

#include "index.h"
#include "module.h"
#include "pool.h"
#include "shape.h"

SKF__BEGIN_DECLS

/** Runs layers in turn. It owns them, as children "0", "1", ..., and also runs any that skf_module_add() appends. */
skf_module *skf_nn_sequential_of(skf_module *const *layers, size_t count);
/** skf_nn_sequential_of() on the layers that are its arguments. */
#define skf_nn_sequential(...) SKF__LIST_CALL(skf_nn_sequential_of, skf_module *, __VA_ARGS__)

/** Options of skf_nn_linear_with(). */
typedef struct {
    SKF__HEADER;
    bool no_bias; /**< leave out the bias */
} skf_nn_linear_options;
/** [..., in] to [..., out], with "weight" [out, in] and "bias" [out]. */
skf_module *skf_nn_linear_with(int64_t in, int64_t out, const skf_nn_linear_options *options);
#define skf_nn_linear(...) SKF__CALL2(skf_nn_linear_with, skf_nn_linear_options, __VA_ARGS__, )

/** Indices [...] to rows [..., width] of "weight" [rows, width]. A padding row starts as zeros. */
skf_module *skf_nn_embedding_with(int64_t rows, int64_t width, const skf_embedding_options *options);
#define skf_nn_embedding(...) SKF__CALL2(skf_nn_embedding_with, skf_embedding_options, __VA_ARGS__, )

/** Options of the convolution layers: those of skf_conv_options, and the kernel's size. */
typedef struct {
    SKF__HEADER;
    int32_t kernel, kernels[3];                 /**< required */
    int32_t stride, strides[3];                 /**< 1 */
    int32_t padding, paddings[3][2];            /**< zeros to add, as {before, after} per axis */
    int32_t dilation, dilations[3];             /**< 1 */
    int32_t output_padding, output_paddings[3]; /**< transposed only: cells to append */
    int32_t groups;                             /**< 1; it divides both channel counts */
    skf_pad_mode pad_mode;                      /**< SKF_PAD_EXPLICIT; SAME and VALID take no explicit padding */
    skf_data_format data_format;                /**< SKF_NCHW */
    bool no_bias;                               /**< leave out the bias */
} skf_nn_conv_options;
/** skf_conv1d_with() as a layer, with "weight" and "bias". Every convolution layer keeps its weight channels-last. */
skf_module *skf_nn_conv1d_with(int64_t in, int64_t out, const skf_nn_conv_options *options);
/** skf_conv2d_with() as a layer. */
skf_module *skf_nn_conv2d_with(int64_t in, int64_t out, const skf_nn_conv_options *options);
/** skf_conv3d_with() as a layer. */
skf_module *skf_nn_conv3d_with(int64_t in, int64_t out, const skf_nn_conv_options *options);
/** skf_conv_transpose1d_with() as a layer. */
skf_module *skf_nn_conv_transpose1d_with(int64_t in, int64_t out, const skf_nn_conv_options *options);
/** skf_conv_transpose2d_with() as a layer. */
skf_module *skf_nn_conv_transpose2d_with(int64_t in, int64_t out, const skf_nn_conv_options *options);
/** skf_conv_transpose3d_with() as a layer. */
skf_module *skf_nn_conv_transpose3d_with(int64_t in, int64_t out, const skf_nn_conv_options *options);
#define skf_nn_conv1d(...) SKF__CALL2(skf_nn_conv1d_with, skf_nn_conv_options, __VA_ARGS__, )
#define skf_nn_conv2d(...) SKF__CALL2(skf_nn_conv2d_with, skf_nn_conv_options, __VA_ARGS__, )
#define skf_nn_conv3d(...) SKF__CALL2(skf_nn_conv3d_with, skf_nn_conv_options, __VA_ARGS__, )
#define skf_nn_conv_transpose1d(...) SKF__CALL2(skf_nn_conv_transpose1d_with, skf_nn_conv_options, __VA_ARGS__, )
#define skf_nn_conv_transpose2d(...) SKF__CALL2(skf_nn_conv_transpose2d_with, skf_nn_conv_options, __VA_ARGS__, )
#define skf_nn_conv_transpose3d(...) SKF__CALL2(skf_nn_conv_transpose3d_with, skf_nn_conv_options, __VA_ARGS__, )

/** skf_max_pool1d_with() as a layer. No pooling layer takes `indices`. */
skf_module *skf_nn_max_pool1d_with(const skf_pool_options *options);
/** skf_max_pool2d_with() as a layer. */
skf_module *skf_nn_max_pool2d_with(const skf_pool_options *options);
/** skf_max_pool3d_with() as a layer. */
skf_module *skf_nn_max_pool3d_with(const skf_pool_options *options);
/** skf_avg_pool1d_with() as a layer. */
skf_module *skf_nn_avg_pool1d_with(const skf_pool_options *options);
/** skf_avg_pool2d_with() as a layer. */
skf_module *skf_nn_avg_pool2d_with(const skf_pool_options *options);
/** skf_avg_pool3d_with() as a layer. */
skf_module *skf_nn_avg_pool3d_with(const skf_pool_options *options);
#define skf_nn_max_pool1d(...) SKF__CALL0(skf_nn_max_pool1d_with, skf_pool_options, __VA_ARGS__)
#define skf_nn_max_pool2d(...) SKF__CALL0(skf_nn_max_pool2d_with, skf_pool_options, __VA_ARGS__)
#define skf_nn_max_pool3d(...) SKF__CALL0(skf_nn_max_pool3d_with, skf_pool_options, __VA_ARGS__)
#define skf_nn_avg_pool1d(...) SKF__CALL0(skf_nn_avg_pool1d_with, skf_pool_options, __VA_ARGS__)
#define skf_nn_avg_pool2d(...) SKF__CALL0(skf_nn_avg_pool2d_with, skf_pool_options, __VA_ARGS__)
#define skf_nn_avg_pool3d(...) SKF__CALL0(skf_nn_avg_pool3d_with, skf_pool_options, __VA_ARGS__)

/** skf_adaptive_max_pool1d_with() as a layer. */
skf_module *skf_nn_adaptive_max_pool1d_with(const skf_adaptive_pool_options *options);
/** skf_adaptive_max_pool2d_with() as a layer. */
skf_module *skf_nn_adaptive_max_pool2d_with(const skf_adaptive_pool_options *options);
/** skf_adaptive_max_pool3d_with() as a layer. */
skf_module *skf_nn_adaptive_max_pool3d_with(const skf_adaptive_pool_options *options);
/** skf_adaptive_avg_pool1d_with() as a layer. */
skf_module *skf_nn_adaptive_avg_pool1d_with(const skf_adaptive_pool_options *options);
/** skf_adaptive_avg_pool2d_with() as a layer. */
skf_module *skf_nn_adaptive_avg_pool2d_with(const skf_adaptive_pool_options *options);
/** skf_adaptive_avg_pool3d_with() as a layer. */
skf_module *skf_nn_adaptive_avg_pool3d_with(const skf_adaptive_pool_options *options);
/** skf_global_max_pool_with() as a layer. */
skf_module *skf_nn_global_max_pool_with(const skf_adaptive_pool_options *options);
/** skf_global_avg_pool_with() as a layer. */
skf_module *skf_nn_global_avg_pool_with(const skf_adaptive_pool_options *options);
#define skf_nn_adaptive_max_pool1d(...) \
    SKF__CALL0(skf_nn_adaptive_max_pool1d_with, skf_adaptive_pool_options, __VA_ARGS__)
#define skf_nn_adaptive_max_pool2d(...) \
    SKF__CALL0(skf_nn_adaptive_max_pool2d_with, skf_adaptive_pool_options, __VA_ARGS__)
#define skf_nn_adaptive_max_pool3d(...) \
    SKF__CALL0(skf_nn_adaptive_max_pool3d_with, skf_adaptive_pool_options, __VA_ARGS__)
#define skf_nn_adaptive_avg_pool1d(...) \
    SKF__CALL0(skf_nn_adaptive_avg_pool1d_with, skf_adaptive_pool_options, __VA_ARGS__)
#define skf_nn_adaptive_avg_pool2d(...) \
    SKF__CALL0(skf_nn_adaptive_avg_pool2d_with, skf_adaptive_pool_options, __VA_ARGS__)
#define skf_nn_adaptive_avg_pool3d(...) \
    SKF__CALL0(skf_nn_adaptive_avg_pool3d_with, skf_adaptive_pool_options, __VA_ARGS__)
#define skf_nn_global_max_pool(...) SKF__CALL0(skf_nn_global_max_pool_with, skf_adaptive_pool_options, __VA_ARGS__)
#define skf_nn_global_avg_pool(...) SKF__CALL0(skf_nn_global_avg_pool_with, skf_adaptive_pool_options, __VA_ARGS__)

/** Options of the batch, group, layer and RMS norm layers. */
typedef struct {
    SKF__HEADER;
    double eps;                  /**< 1e-5 */
    double momentum;             /**< 0.1, the weight of the new batch */
    bool no_affine;              /**< no "weight" and no "bias" */
    skf_data_format data_format; /**< SKF_NCHW */
    bool no_bias;                /**< "weight" alone, as RMS norm always has */
    bool no_running_stats;       /**< batch norm: use the batch's statistics in evaluation too */
    bool biased_running_var;     /**< batch norm: as in skf_norm_options */
} skf_nn_norm_options;
/** Batch norm at any rank, with the buffers "running_mean", "running_var" and "num_batches_tracked". */
skf_module *skf_nn_batch_norm_with(int64_t channels, const skf_nn_norm_options *options);
/** Group norm at any rank. */
skf_module *skf_nn_group_norm_with(int64_t groups, int64_t channels, const skf_nn_norm_options *options);
/** Layer norm over the last axes, which have this shape. */
skf_module *skf_nn_layer_norm_with(skf_dims shape, const skf_nn_norm_options *options);
/** RMS norm over the last axes, which have this shape. */
skf_module *skf_nn_rms_norm_with(skf_dims shape, const skf_nn_norm_options *options);
#define skf_nn_batch_norm(...) SKF__CALL1(skf_nn_batch_norm_with, skf_nn_norm_options, __VA_ARGS__, )
#define skf_nn_group_norm(...) SKF__CALL2(skf_nn_group_norm_with, skf_nn_norm_options, __VA_ARGS__, )
#define skf_nn_layer_norm(...) SKF__CALL1(skf_nn_layer_norm_with, skf_nn_norm_options, __VA_ARGS__, )
#define skf_nn_rms_norm(...) SKF__CALL1(skf_nn_rms_norm_with, skf_nn_norm_options, __VA_ARGS__, )

/** Options of skf_nn_instance_norm_with(), which by default has no tensors, as in PyTorch. */
typedef struct {
    SKF__HEADER;
    double eps;                  /**< 1e-5 */
    double momentum;             /**< 0.1 */
    bool affine;                 /**< have "weight" and "bias" */
    bool running_stats;          /**< have batch norm's buffers, and use them in evaluation */
    skf_data_format data_format; /**< SKF_NCHW */
} skf_nn_instance_norm_options;
/** Instance norm at any rank. */
skf_module *skf_nn_instance_norm_with(int64_t channels, const skf_nn_instance_norm_options *options);
#define skf_nn_instance_norm(...) SKF__CALL1(skf_nn_instance_norm_with, skf_nn_instance_norm_options, __VA_ARGS__, )

/** Options of skf_nn_dropout_with(). */
typedef struct {
    SKF__HEADER;
    bool downscale_in_eval; /**< as in skf_dropout_options */
    skf_dims axes;          /**< the same: {0, 1} drops whole channels, and {0} samples */
} skf_nn_dropout_options;
/** Zeroes elements with probability p, in training mode. */
skf_module *skf_nn_dropout_with(double p, const skf_nn_dropout_options *options);
#define skf_nn_dropout(...) SKF__CALL1(skf_nn_dropout_with, skf_nn_dropout_options, __VA_ARGS__, )

/** skf_relu() as a layer. */
skf_module *skf_nn_relu(void);
/** skf_relu6() as a layer. */
skf_module *skf_nn_relu6(void);
/** skf_sigmoid() as a layer. */
skf_module *skf_nn_sigmoid(void);
/** skf_tanh() as a layer. */
skf_module *skf_nn_tanh(void);
/** skf_silu() as a layer. */
skf_module *skf_nn_silu(void);
/** skf_gelu() as a layer. */
skf_module *skf_nn_gelu(void);
/** skf_gelu_tanh() as a layer. */
skf_module *skf_nn_gelu_tanh(void);
/** skf_hardsigmoid() as a layer. */
skf_module *skf_nn_hardsigmoid(void);
/** skf_hardswish() as a layer. */
skf_module *skf_nn_hardswish(void);
/** skf_softplus() as a layer. */
skf_module *skf_nn_softplus(void);
/** skf_log_sigmoid() as a layer. */
skf_module *skf_nn_log_sigmoid(void);
/** skf_leaky_relu() as a layer. */
skf_module *skf_nn_leaky_relu(double slope);
/** skf_elu() as a layer. */
skf_module *skf_nn_elu(double alpha);
/** skf_softmax() as a layer. */
skf_module *skf_nn_softmax(int axis);
/** skf_log_softmax() as a layer. */
skf_module *skf_nn_log_softmax(int axis);
/** skf_prelu() as a layer, with 1 slope or one per channel in "weight", each 0.25 at first. */
skf_module *skf_nn_prelu(int64_t slopes);

/** Returns its input. */
skf_module *skf_nn_identity(void);
/** Merges all axes but the first. */
skf_module *skf_nn_flatten(void);
/** Cuts one axis into this shape, of which one entry may be -1. */
skf_module *skf_nn_unflatten(int axis, skf_dims shape);
/** skf_upsample_with() as a layer. */
skf_module *skf_nn_upsample_with(const skf_upsample_options *options);
/** skf_pad_with() as a layer. */
skf_module *skf_nn_pad_with(skf_dims before, skf_dims after, const skf_pad_options *options);
#define skf_nn_upsample(...) SKF__CALL0(skf_nn_upsample_with, skf_upsample_options, __VA_ARGS__)
#define skf_nn_pad(...) SKF__CALL2(skf_nn_pad_with, skf_pad_options, __VA_ARGS__, )

/** Options of skf_nn_multihead_attention_with(). */
typedef struct {
    SKF__HEADER;
    double dropout;                 /**< of the attention weights, in training mode */
    int64_t key_width, value_width; /**< of the inputs that give keys and values; the width */
    bool batch_first;               /**< inputs are [N, T, width], not [T, N, width] */
    bool causal;                    /**< position i attends to positions 0..i only, in every call */
    bool no_bias;                   /**< leave out the bias */
} skf_nn_attention_options;
/** Multi-head attention, with "in_proj_weight", "in_proj_bias" and the child "out_proj". skf_forward() is
 * self-attention. An input [T, width] is one sequence. */
skf_module *skf_nn_multihead_attention_with(int64_t width, int64_t heads, const skf_nn_attention_options *options);
#define skf_nn_multihead_attention(...) \
    SKF__CALL2(skf_nn_multihead_attention_with, skf_nn_attention_options, __VA_ARGS__, )
/** Runs a multi-head attention layer on three inputs. `mask` is SKF_NONE or broadcasts to [N, heads, queries, keys]. As
 * in skf_attention_options, true lets a query attend to a key: the reverse of PyTorch's layer. */
skf_tensor skf_nn_attention_forward(skf_module *m, skf_tensor query, skf_tensor key, skf_tensor value, skf_tensor mask);

/** Options of skf_nn_lstm_with(). */
typedef struct {
    SKF__HEADER;
    double dropout;     /**< between layers, in training mode */
    int32_t layers;     /**< 1, and at most 1024 */
    bool bidirectional; /**< also run backwards, which doubles the output's width */
    bool batch_first;   /**< x and the output are [N, T, ...], not [T, N, ...] */
    bool no_bias;       /**< leave out the bias */
} skf_nn_lstm_options;
/** An LSTM: [T, N, in] to [T, N, directions * hidden], or the same without N. skf_forward() starts from zeros. */
skf_module *skf_nn_lstm_with(int64_t in, int64_t hidden, const skf_nn_lstm_options *options);
/** Options of skf_nn_lstm_cell_with(). */
typedef struct {
    SKF__HEADER;
    bool no_bias; /**< leave out the bias */
} skf_nn_lstm_cell_options;
/** One step of an LSTM: [N, in] to [N, hidden], or the same without N. */
skf_module *skf_nn_lstm_cell_with(int64_t in, int64_t hidden, const skf_nn_lstm_cell_options *options);
#define skf_nn_lstm(...) SKF__CALL2(skf_nn_lstm_with, skf_nn_lstm_options, __VA_ARGS__, )
#define skf_nn_lstm_cell(...) SKF__CALL2(skf_nn_lstm_cell_with, skf_nn_lstm_cell_options, __VA_ARGS__, )
/** What an LSTM carries from step to step. Both are [N, hidden] for a cell and [layers * directions, N, hidden] for an
 * LSTM. SKF_NONE stands for zeros. */
typedef struct {
    skf_tensor h, c; /**< the hidden state and the cell state */
} skf_nn_lstm_state;
/** Runs an LSTM or a cell from `*state`, and overwrites that with new handles to the last state. NULL is zeros. */
skf_tensor skf_nn_lstm_forward(skf_module *m, skf_tensor x, skf_nn_lstm_state *state);

/** A GRU, with the shapes and the options of an LSTM. */
skf_module *skf_nn_gru_with(int64_t in, int64_t hidden, const skf_nn_lstm_options *options);
/** One step of a GRU: [N, in] to [N, hidden], or the same without N. */
skf_module *skf_nn_gru_cell_with(int64_t in, int64_t hidden, const skf_nn_lstm_cell_options *options);
#define skf_nn_gru(...) SKF__CALL2(skf_nn_gru_with, skf_nn_lstm_options, __VA_ARGS__, )
#define skf_nn_gru_cell(...) SKF__CALL2(skf_nn_gru_cell_with, skf_nn_lstm_cell_options, __VA_ARGS__, )

/** Options of skf_nn_recurrent_forward(). */
typedef struct {
    SKF__HEADER;
    skf_nn_lstm_state *state; /**< as in skf_nn_lstm_forward(); a GRU has only `h` */
    /** Integers [N], from 0 to T: the steps of each sequence that count. Past them the output is zero, the input is not
     * read, and the state stays. A backward direction starts at each sequence's own end. Keep them on the CPU, whatever
     * the layer's device, and padding costs no time. */
    skf_tensor lengths;
} skf_nn_recurrent_options;
/** Runs an LSTM, a GRU or a cell of either. As a module, each takes x, its state and, except for a cell, the lengths.
 */
skf_tensor skf_nn_recurrent_forward_with(skf_module *m, skf_tensor x, const skf_nn_recurrent_options *options);
#define skf_nn_recurrent_forward(...) SKF__CALL2(skf_nn_recurrent_forward_with, skf_nn_recurrent_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
