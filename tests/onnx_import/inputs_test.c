/* Inputs of another shape than the declared one: right, or refused. */
#include "core/error.h"
#include "tests/onnx_import/model.h"
#include "tests/test.h"

#include <stdio.h>

/* A graph of x [declared, 4], with f32 ones "w" [4, 4] and "rows" [declared, 4], the number "quarter", and the integers
 * "a" and "b". */
typedef struct {
    const char *nodes;
    int64_t declared, given;
    skf_dims a, b;
    int64_t sum; /* of the output for ones, or 0 if the input is refused */
} batch_case;

static void add_integers(model *m, const char *name, const skf_dims *list)
{
    Onnx__TensorProto *t = model_weight(m, name, NULL, (int64_t[]){list->rank}, 1);
    t->data_type = ONNX__TENSOR_PROTO__DATA_TYPE__INT64;
    t->int64_data = (int64_t *)list->dim;
    t->n_int64_data = (size_t)list->rank;
}

static skf_module *import_declared(model *m, skf_dims declared)
{
    Onnx__TensorShapeProto__Dimension dims[SKF_MAX_RANK], *list[SKF_MAX_RANK];
    for (int32_t i = 0; i < declared.rank; i++) {
        onnx__tensor_shape_proto__dimension__init(list[i] = &dims[i]);
        dims[i].value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        dims[i].dim_value = declared.dim[i];
    }
    Onnx__TensorShapeProto shape = ONNX__TENSOR_SHAPE_PROTO__INIT;
    Onnx__TypeProto__Tensor tensor = ONNX__TYPE_PROTO__TENSOR__INIT;
    Onnx__TypeProto type = ONNX__TYPE_PROTO__INIT;
    shape.dim = list;
    shape.n_dim = (size_t)declared.rank;
    tensor.has_elem_type = 1;
    tensor.elem_type = ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT;
    tensor.shape = &shape;
    type.value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    type.tensor_type = &tensor;
    m->values[0][0].type = &type;
    const char *path = model_write(m, temp_path("model.onnx"));
    m->values[0][0].type = NULL;
    return skf_onnx_import(path);
}

static const float ones[] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

#define LIST(...)                                                                          \
    {                                                                                      \
        .rank = sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), .dim = { __VA_ARGS__ } \
    }
static const batch_case cases[] = {
    {"MatMul x w > y", 4, 1, .sum = 16},
    {"MatMul x w > y", 4, 7, .sum = 112},
    {"Add x rows > y", 1, 3, .sum = 24},
    {"ReduceSum x > y", 1, 3, .sum = 12},
    {"Transpose x > t; MatMul t x > y", 4, 2, .sum = 32},
    {"Reshape x a > t; Reshape t b > y", 2, 3, LIST(-1, 2), LIST(-1, 4), 12},
    {"Transpose x > t; Reshape t a > u; Reshape u b > y", 2, 3, LIST(-1), LIST(4, -1), 12},
    {"Shape x > s; Reshape x s > y", 2, 5, .sum = 20},
    {"Mul x quarter > y", 4, 2, .sum = 2},
    {"ReduceSum x > t; Mul t quarter > y", 3, 2, .sum = 2},
    {"ReduceSum x > t; Mul t quarter > y", 4, 2, .sum = 0},
    {"Mul quarter x > t; ReduceSum t > y", 2, 3, .sum = 0},
    {"Transpose x > t; MatMul t x > u; Cast to=1 a > n; Div u n > y", 4, 2, LIST(3), .sum = 0},
    {"Add x rows > t; ReduceMax t > y", 4, 1, .sum = 0},
    {"Add x rows > y", 4, 2, .sum = 0},
    {"Reshape x a > t; Softmax t > u; Reshape u b > y", 2, 4, LIST(2, -1), LIST(-1, 4), 0},
    {"Reshape x a > t; Softmax t > u; Reshape u b > y", 1, 4, LIST(1, -1), LIST(-1, 4), 0},
    {"Reshape x a > t; Reshape t b > y", 2, 4, LIST(-1), LIST(2, -1), 0},
    {"Slice x a b > y", 2, 4, LIST(0), LIST(2), 0},
    {"Gather x a > y", 2, 4, LIST(0, 1), .sum = 0},
    {"Expand x a > y", 2, 1, LIST(2, 4), .sum = 0},
};

TEST_LOOP(another_batch_size_is_right_or_refused, SKF__COUNT(cases))
{
    const batch_case *c = &cases[index];
    char text[256];
    snprintf(text, sizeof text, "x; %s; y", c->nodes);
    model m;
    model_init(&m, text);
    model_weight(&m, "w", ones, (int64_t[]){4, 4}, 2);
    model_weight(&m, "rows", ones, (int64_t[]){c->declared, 4}, 2);
    static const float quarter = 0.25F;
    model_weight(&m, "quarter", &quarter, NULL, 0);
    add_integers(&m, "a", &c->a);
    add_integers(&m, "b", &c->b);
    skf_module *net = import_declared(&m, SKF_DIMS(c->declared, 4));
    skf_forward(net, skf_ones(SKF_DIMS(c->declared, 4)));
    ASSERT_OK();
    snprintf(text, sizeof text, "input \"x\" has shape [%d, 4], but the graph takes [%d, 4]", (int)c->given,
             (int)c->declared);
    for (int time = 0; time < 2; time++) {
        const skf_tensor y = skf_forward(net, skf_ones(SKF_DIMS(c->given, 4)));
        if (c->sum)
            ASSERT_VALUES(skf_sum(y), (double)c->sum);
        else
            ASSERT_ERROR(SKF_ESHAPE, text);
    }
    skf_forward(net, skf_ones(SKF_DIMS(c->declared, 1)));
    ASSERT_ERROR(SKF_ESHAPE, ", 1], but the graph takes");
    skf_module_free(net);
}

TEST_LOOP(a_stored_state_serves_its_own_batch_or_else_is_for_one_sequence, 2)
{
    const int64_t declared = index ? 16 : 1, given = index ? 1 : 16;
    model m;
    model_init(&m, "x; GRU x w w none none h > y; y");
    m.nodes[0].input[3] = m.nodes[0].input[4] = "";
    model_weight(&m, "w", ones, (int64_t[]){1, 3, 1}, 3);
    model_weight(&m, "h", ones, (int64_t[]){1, declared, 1}, 3);
    skf_module *net = import_declared(&m, SKF_DIMS(5, declared, 1));
    const skf_tensor y = skf_forward(net, skf_ones(SKF_DIMS(5, given, 1)));
    if (index)
        ASSERT_ERROR(SKF_ESHAPE, "input \"x\" has shape [5, 1, 1], but the graph takes [5, 16, 1]");
    else
        ASSERT_SHAPE(y, 5, 1, 16, 1);
    skf_module_free(net);
}
