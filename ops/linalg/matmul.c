/* Matrix products. linear is x w^T and outer is a^T b over all leading axes, and with matmul they differentiate each
 * other. */
#include "device/kernels/matmul.h"
#include "ops/dispatch/table.h"
#include "ops/linalg/product.h"

#include <inttypes.h>

static const skf__op linear_op, outer_op;

/* How a tensor stands for an operand. */
typedef enum {
    AS_BATCH,  /* its last two axes are a matrix, and the rest a batch */
    AS_ROWS,   /* its last axis is the columns, and all the others are the rows */
    AS_COLUMNS /* the transpose of that */
} reading;

typedef struct {
    skf__tensor *tensor;
    reading how;
} operand;

/* Describes t to the kernel, unless its strides are beyond BLAS. */
static bool describe(const skf__tensor *t, reading how, skf__matrices *m)
{
    const int32_t last = t->shape.rank - 1;
    const int64_t columns = t->shape.dim[last], rows = how == AS_BATCH ? t->shape.dim[last - 1] : t->numel / columns;
    const int64_t column = t->strides[last], row = t->row_major || last == 0 ? columns : t->strides[last - 1];
    const bool in_rows = (column == 1 || columns == 1) && (row >= columns || rows == 1);
    const bool in_columns = (row == 1 || rows == 1) && (column >= rows || columns == 1);
    m->data = skf__access(t);
    m->transposed = in_rows == (how == AS_COLUMNS);
    m->leading = in_rows ? (rows == 1 ? columns : row) : column;
    return (in_rows || in_columns) && (how == AS_BATCH || last < 2 || t->row_major);
}

/* A new reference to the tensor that `m` now describes: the operand, or a copy that the kernel can read. */
static skf__tensor *prepare(operand given, skf_dtype dtype, skf__matrices *m)
{
    if (given.tensor->dtype == dtype && describe(given.tensor, given.how, m))
        return skf__retain(given.tensor);
    SKF__OWNED skf__tensor *copy = skf__empty(&given.tensor->shape, dtype, given.tensor->device, skf__row_major());
    return copy && skf__copy(copy, given.tensor) && describe(copy, given.how, m) ? skf__retain(copy) : NULL;
}

/* t's stride along the batch axis that is `back` places before its matrices. */
static int64_t batch_stride(const skf__tensor *t, reading how, int32_t back)
{
    const int32_t axis = t->shape.rank - 2 - back;
    return how != AS_BATCH || axis < 0 || t->shape.dim[axis] == 1 ? 0 : t->strides[axis];
}

/* Appends a batch axis, or merges it with the one before. */
static void add_batch_axis(skf__matmul_args *args, int64_t length, int64_t a_stride, int64_t b_stride)
{
    if (length == 1)
        return;
    int32_t axis = args->batch_rank - 1;
    if (axis < 0 || args->a.batch_strides[axis] != length * a_stride ||
        args->b.batch_strides[axis] != length * b_stride) {
        axis = args->batch_rank++;
        args->batch[axis] = 1;
    }
    args->batch[axis] *= length;
    args->a.batch_strides[axis] = a_stride;
    args->b.batch_strides[axis] = b_stride;
}

/* Fills output 0, whose first `batch_rank` axes are the batch, with row-major products of these sizes. */
static bool multiply(const skf__call *call, operand left, operand right, int32_t batch_rank, int64_t rows,
                     int64_t columns)
{
    skf__tensor *out = call->outputs[0], *given_bias = call->input_count > 2 ? call->inputs[2] : NULL;
    if (left.tensor->numel == 0)
        return skf__fill_empty_product(call, given_bias, out->shape.rank - 1);
    const skf_dims *shape = &left.tensor->shape;
    skf__matmul_args args = {
        .dtype = skf__is_float(out->dtype) ? out->dtype : SKF_I64,
        .flags = call->flags,
        .rows = rows,
        .columns = columns,
        .depth = left.how == AS_COLUMNS ? left.tensor->numel / rows : shape->dim[shape->rank - 1],
        .epilogue = call->epilogue,
        .plain = skf__access(call->before_epilogue),
    };
    SKF__OWNED skf__tensor *a = prepare(left, args.dtype, &args.a);
    SKF__OWNED skf__tensor *b = prepare(right, args.dtype, &args.b);
    SKF__OWNED skf__tensor *bias = skf__packed(given_bias, skf__row_major());
    SKF__OWNED skf__tensor *result = out->dtype == args.dtype
                                         ? skf__retain(out)
                                         : skf__empty(&out->shape, args.dtype, out->device, skf__row_major());
    if (!a || !b || !result || (given_bias && !bias))
        return false;
    for (int32_t i = 0; i < batch_rank; i++)
        add_batch_axis(&args, out->shape.dim[i], batch_stride(a, left.how, batch_rank - i),
                       batch_stride(b, right.how, batch_rank - i));
    args.out = skf__access(result);
    args.bias = skf__access(bias);
    return SKF__RUN(call->device, matmul, &args) && (result == out || skf__copy(out, result));
}

static int64_t last_length(const skf__tensor *t)
{
    return t->shape.dim[t->shape.rank - 1];
}

static skf_dims batch_shape(const skf__tensor *t)
{
    skf_dims batch = {.rank = (int32_t)skf__max(t->shape.rank - 2, 0)};
    memcpy(batch.dim, t->shape.dim, (size_t)batch.rank * sizeof batch.dim[0]);
    return batch;
}

typedef struct {
    int32_t a_rank, b_rank;
} matmul_attrs;

static bool infer_matmul(skf__call *call)
{
    const skf__tensor *a = call->inputs[0], *b = call->inputs[1];
    *(matmul_attrs *)call->attrs = (matmul_attrs){a->shape.rank, b->shape.rank};
    if (a->shape.rank == 0 || b->shape.rank == 0)
        return skf__fail(SKF_ESHAPE, "matmul", "a is %s and b is %s, but each needs an axis; skf_mul takes scalars",
                         SKF__DIMS_TEXT(&a->shape), SKF__DIMS_TEXT(&b->shape));
    if (!skf__check_same_dtype(call, (const char *const[]){"a", "b"}, 2))
        return false;
    if (a->dtype == SKF_BOOL)
        return skf__fail(SKF_EDTYPE, "matmul", "the operands are bool; convert them to a number type with skf_to");
    const int64_t depth = b->shape.dim[skf__max(b->shape.rank - 2, 0)];
    if (last_length(a) != depth)
        return skf__fail(SKF_ESHAPE, "matmul", "a %s has %" PRId64 " columns, but b %s has %" PRId64 " rows",
                         SKF__DIMS_TEXT(&a->shape), last_length(a), SKF__DIMS_TEXT(&b->shape), depth);
    skf_dims shape = batch_shape(a);
    const skf_dims other = batch_shape(b);
    if (other.rank > 0 && !skf__broadcast(&shape, &other))
        return skf__fail(SKF_ESHAPE, "matmul", "the leading axes of a %s and b %s do not broadcast",
                         SKF__DIMS_TEXT(&a->shape), SKF__DIMS_TEXT(&b->shape));
    if (a->shape.rank > 1)
        shape.dim[shape.rank++] = a->shape.dim[a->shape.rank - 2];
    if (b->shape.rank > 1)
        shape.dim[shape.rank++] = last_length(b);
    return skf__set_output(call, 0, &shape, a->dtype) && skf__set_order(call, 0, skf__row_major());
}

static bool matmul_kernel(skf__call *call)
{
    skf__tensor *a = call->inputs[0], *b = call->inputs[1];
    const int64_t columns = b->shape.rank > 1 ? last_length(b) : 1;
    const operand right = {b, b->shape.rank > 1 ? AS_BATCH : AS_COLUMNS};
    if (b->shape.rank <= 2)
        return multiply(call, (operand){a, AS_ROWS}, right, 0, call->outputs[0]->numel / columns, columns);
    const bool is_vector = a->shape.rank == 1;
    return multiply(call, (operand){a, is_vector ? AS_ROWS : AS_BATCH}, right,
                    (int32_t)skf__max(a->shape.rank, b->shape.rank) - 2,
                    is_vector ? 1 : a->shape.dim[a->shape.rank - 2], columns);
}

/* a^T b, as the gradient of an input that is a matrix, in that matrix's order. */
static skf_tensor outer_for(const skf__backward *pass, int32_t input, skf_tensor a, skf_tensor b)
{
    bool column_major = skf__input_port(pass, input)->order.axis[0] == 1;
    return SKF__APPLY(&outer_op, &column_major, a, b);
}

static void matmul_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const matmul_attrs *attrs = skf__attrs(pass);
    const bool a_is_vector = attrs->a_rank == 1, b_is_vector = attrs->b_rank == 1;
    if (attrs->b_rank == 2) {
        if (skf__wants(pass, 1))
            input_grads[1] = outer_for(pass, 1, skf__saved(pass, 0), grad);
        if (skf__wants(pass, 0))
            input_grads[0] = skf_linear(grad, skf__saved(pass, 1), SKF_NONE);
        return;
    }
    if (b_is_vector)
        grad = skf_unsqueeze(grad, -1);
    if (a_is_vector)
        grad = skf_unsqueeze(grad, -2);
    if (skf__wants(pass, 0)) {
        const skf_tensor b = skf__saved(pass, 1);
        input_grads[0] = skf_matmul(grad, b_is_vector ? skf_unsqueeze(b, 0) : skf_transpose(b, -1, -2));
    }
    if (skf__wants(pass, 1)) {
        const skf_tensor a = skf__saved(pass, 0);
        const skf_tensor grad_b = skf_matmul(a_is_vector ? skf_unsqueeze(a, 1) : skf_transpose(a, -1, -2), grad);
        input_grads[1] = b_is_vector ? skf_squeeze(grad_b, -1) : grad_b;
    }
}

static const skf__op matmul_op = {
    .name = "matmul",
    .attrs_size = sizeof(matmul_attrs),
    .amp = SKF__AMP_ALLOW,
    .needs = {SKF__IN(1), SKF__IN(0)},
    .infer = infer_matmul,
    .kernel = matmul_kernel,
    .backward = matmul_backward,
};

skf_tensor skf_matmul(skf_tensor a, skf_tensor b)
{
    return SKF__APPLY(&matmul_op, &(matmul_attrs){0}, a, b);
}

static bool infer_linear(skf__call *call)
{
    const skf__tensor *x = call->inputs[0], *weight = call->inputs[1];
    if (x->shape.rank == 0 || weight->shape.rank != 2)
        return skf__fail(SKF_ESHAPE, "linear", "input is %s and weight is %s, but they must be [..., in] and [out, in]",
                         SKF__DIMS_TEXT(&x->shape), SKF__DIMS_TEXT(&weight->shape));
    if (last_length(x) != last_length(weight))
        return skf__fail(SKF_ESHAPE, "linear", "input %s has %" PRId64 " features, but weight %s needs %" PRId64,
                         SKF__DIMS_TEXT(&x->shape), last_length(x), SKF__DIMS_TEXT(&weight->shape),
                         last_length(weight));
    skf_dims shape = x->shape;
    shape.dim[shape.rank - 1] = weight->shape.dim[0];
    return skf__check_float(call, 0, "input") &&
           skf__check_same_dtype(call, (const char *const[]){"input", "weight", "bias"}, 3) &&
           skf__check_bias(call, weight->shape.dim[0]) && skf__set_output(call, 0, &shape, x->dtype) &&
           skf__set_order(call, 0, skf__row_major());
}

static bool linear_kernel(skf__call *call)
{
    const int64_t columns = last_length(call->outputs[0]);
    return multiply(call, (operand){call->inputs[0], AS_ROWS}, (operand){call->inputs[1], AS_COLUMNS}, 0,
                    call->outputs[0]->numel / columns, columns);
}

static void linear_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    if (skf__wants(pass, 2))
        input_grads[2] = grad;
    if (skf__wants(pass, 1))
        input_grads[1] = outer_for(pass, 1, grad, skf__saved(pass, 0));
    if (skf__wants(pass, 0))
        input_grads[0] = skf_matmul(grad, skf__saved(pass, 1));
}

static const skf__op linear_op = {
    .name = "linear",
    .amp = SKF__AMP_ALLOW,
    .fusion = SKF__FUSE_PRODUCT,
    .optional = SKF__IN(2),
    .needs = {SKF__IN(1), SKF__IN(0)},
    .infer = infer_linear,
    .kernel = linear_kernel,
    .backward = linear_backward,
};

skf_tensor skf_linear(skf_tensor x, skf_tensor weight, skf_tensor bias)
{
    return SKF__APPLY(&linear_op, NULL, x, weight, bias);
}

static bool infer_outer(skf__call *call)
{
    skf__order order = skf__row_major();
    if (*(const bool *)call->attrs) {
        order.axis[0] = 1;
        order.axis[1] = 0;
    }
    const skf_dims shape = SKF_DIMS(last_length(call->inputs[0]), last_length(call->inputs[1]));
    return skf__check_same_dtype(call, (const char *const[]){"a", "b"}, 2) &&
           skf__set_output(call, 0, &shape, call->inputs[0]->dtype) && skf__set_order(call, 0, order);
}

/* A column-major result is the row-major b^T a. */
static bool outer_kernel(skf__call *call)
{
    const bool column_major = *(const bool *)call->attrs;
    skf__tensor *left = call->inputs[column_major], *right = call->inputs[!column_major];
    return multiply(call, (operand){left, AS_COLUMNS}, (operand){right, AS_ROWS}, 0, last_length(left),
                    last_length(right));
}

static void outer_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    if (skf__wants(pass, 0))
        input_grads[0] = skf_linear(skf__saved(pass, 1), grad, SKF_NONE);
    if (skf__wants(pass, 1))
        input_grads[1] = skf_matmul(skf__saved(pass, 0), grad);
}

static const skf__op outer_op = {
    .name = "linear_weight_gradient",
    .attrs_size = sizeof(bool),
    .amp = SKF__AMP_NONE,
    .needs = {SKF__IN(1), SKF__IN(0)},
    .infer = infer_outer,
    .kernel = outer_kernel,
    .backward = outer_backward,
};

const skf__op *const skf__ops_matmul[] = {&matmul_op, &linear_op, &outer_op, NULL};
