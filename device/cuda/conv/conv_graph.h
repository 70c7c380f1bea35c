/* A convolution as a graph of cuDNN's operations: the convolution itself, and perhaps a bias and an activation. */
#ifndef SKF_DEVICE_CUDA_CONV_CONV_GRAPH_H
#define SKF_DEVICE_CUDA_CONV_CONV_GRAPH_H

#include "device/cuda/conv/descriptors.h"
#include "device/cuda/runtime/libraries.h"

/* A graph's tensors, whose ids are one more than these. Those after the bias never reach memory. */
enum { X, W, Y, BIAS, PRODUCT, BIASED, TENSORS, IN_MEMORY = BIAS + 1 };
enum { MAX_OPERATIONS = 3 };

/* Every descriptor that a graph is built from, or NULL. */
typedef struct {
    descriptor tensors[TENSORS], settings[MAX_OPERATIONS], operations[MAX_OPERATIONS], whole;
} skf__conv_graph;

/* False if cuDNN refuses any part. The graph starts as zeros, and is to be freed either way. */
bool skf__conv_graph_build(skf__conv_graph *graph, cudnnHandle_t handle, const skf__conv_args *args,
                           const int64_t alignments[IN_MEMORY]);
void skf__conv_graph_free(skf__conv_graph *graph);

#endif
