/** @file
 * Exporting a module to ONNX by tracing it. */
#ifndef SKIFF_ONNX_EXPORT_H
#define SKIFF_ONNX_EXPORT_H

#include "module.h"

SKF__BEGIN_DECLS

/** The runtime whose rules a graph follows. */
typedef enum {
    SKF_ONNX_STANDARD, /**< opset 17, or a later one on request */
    SKF_ONNX_TENSORRT, /**< opset 17 */
    SKF_ONNX_POPART    /**< Graphcore IPUs: opset 11 and ai.graphcore 1 */
} skf_onnx_target;

/** The graph that an export is building. */
typedef struct skf_onnx_graph skf_onnx_graph;
/** A value in that graph. Zero stands for an absent one. */
typedef uint32_t skf_onnx_value;

/** How to write one op as ONNX nodes. */
typedef struct {
    const char *op; /**< the name of a custom op, or of a built-in one whose lowering this replaces */
    /** Sets the op's outputs with skf_onnx_node(). `state` is a custom op's, or NULL. It runs once for each call of the
     * op in each trace, and fails the export by leaving an error pending. */
    void (*lower)(skf_onnx_graph *graph, const skf_onnx_value *inputs, skf_onnx_value *outputs, void *state);
} skf_onnx_lowering;

/** Options of skf_onnx_export_with() and skf_onnx_export_many_with(). Lists of names are separated by commas. */
typedef struct {
    SKF__HEADER;
    skf_onnx_target target;   /**< SKF_ONNX_STANDARD */
    bool dynamic_batch;       /**< axis 0 of the inputs may have any length; this traces two more batch sizes */
    const char *input_names;  /**< "input", or "input_0" and so on for several */
    const char *output_names; /**< "output", or "output_0" and so on */
    const char *fixed_inputs; /**< those of the inputs that have no dynamic axis; none */
    const skf_onnx_lowering *lowerings; /**< for custom ops, or in place of built-in ones */
    size_t lowering_count;              /**< of `lowerings` */
    int32_t opset;                      /**< the target's; SKF_ONNX_STANDARD takes 17 to 24 */
    bool fold_batch_norm;               /**< into a convolution that feeds nothing else */
    bool external_data;                 /**< put the weights in PATH.data even if they would fit under 2 GB */
    /** Values that the forward function reads on the host, as with skf_item(), are the same for every input. Without
     * this, reading one that is computed from an input is SKF_EUNSUPPORTED. */
    bool fixed_reads;
    /** Names for the leading axes of each input, which may then have any length: "batch length", or
     * "batch _ height width", where `_` is a fixed axis. Axes of one name have one length. A single list serves all
     * inputs but the fixed ones. This traces up to five more lengths for each name. */
    const char *dynamic_axes;
} skf_onnx_options;
/** Runs m on `example` in evaluation mode, and writes the ops that it called. If the target cannot express some, the
 * error is SKF_EUNSUPPORTED and names them all. On any failure an existing file stays as it was. */
skf_status skf_onnx_export_with(const char *path, skf_module *m, skf_tensor example, const skf_onnx_options *options);
#define skf_onnx_export(...) SKF__CALL3(skf_onnx_export_with, skf_onnx_options, __VA_ARGS__, )

/** Runs a module on several inputs, and sets every output. */
typedef void (*skf_onnx_forward)(skf_module *m, const skf_tensor *inputs, skf_tensor *outputs);
/** The same as skf_onnx_export_with(), for 1 to 1,024 inputs and as many outputs. A NULL `forward` stands for
 * skf_forward_many(). */
skf_status skf_onnx_export_many_with(const char *path, skf_module *m, skf_onnx_forward forward,
                                     const skf_tensor *examples, size_t input_count, size_t output_count,
                                     const skf_onnx_options *options);
#define skf_onnx_export_many(...) SKF__CALL6(skf_onnx_export_many_with, skf_onnx_options, __VA_ARGS__, )

/** Which fields of an attribute hold its value. */
typedef enum { SKF_ONNX_INT, SKF_ONNX_FLOAT, SKF_ONNX_STRING, SKF_ONNX_INTS, SKF_ONNX_FLOATS } skf_onnx_attribute_kind;
/** An attribute of a node. */
typedef struct {
    const char *name;             /**< as the operator spells it */
    skf_onnx_attribute_kind kind; /**< which field holds the value */
    float real;                   /**< for SKF_ONNX_FLOAT */
    int64_t integer;              /**< for SKF_ONNX_INT */
    const char *string;           /**< for SKF_ONNX_STRING */
    const int64_t *integers;      /**< for SKF_ONNX_INTS */
    const float *reals;           /**< for SKF_ONNX_FLOATS */
    size_t count;                 /**< of `integers` or `reals` */
} skf_onnx_attribute;

/** Options of skf_onnx_node_with(). */
typedef struct {
    SKF__HEADER;
    const skf_onnx_attribute *attributes; /**< none */
    size_t attribute_count;               /**< of `attributes` */
    const char *domain;                   /**< ONNX's own */
    int32_t domain_version;               /**< of another domain; 1 */
    skf_onnx_value *outputs;              /**< receives all the outputs of a node that has several */
    size_t output_count;                  /**< 1 */
} skf_onnx_node_options;
/** In a lowering: adds a node, and returns its first output, or zero after an error. Everything is copied. */
skf_onnx_value skf_onnx_node_with(skf_onnx_graph *graph, const char *type, const skf_onnx_value *inputs,
                                  size_t input_count, const skf_onnx_node_options *options);
#define skf_onnx_node(...) SKF__CALL4(skf_onnx_node_with, skf_onnx_node_options, __VA_ARGS__, )
/** In a lowering: a tensor's present values as an initializer. A parameter keeps its name. */
skf_onnx_value skf_onnx_constant(skf_onnx_graph *graph, skf_tensor t);
/** In a lowering: the shape of one of the op's inputs in this trace. */
skf_dims skf_onnx_input_shape(skf_onnx_graph *graph, size_t input);
/** In a lowering: the opset that the graph is written for. */
int32_t skf_onnx_opset(skf_onnx_graph *graph);

SKF__END_DECLS

#endif
