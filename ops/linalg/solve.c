/* Linear systems, inverses, determinants and Cholesky factors.
 *
 * An op that needs a's LU factors takes them beside a itself, which is there for its history alone. So gradients of
 * every order solve with the factors that the forward pass made. */
#include "device/kernels/linalg.h"
#include "ops/dispatch/staging.h"
#include "ops/dispatch/table.h"
#include "ops/elementwise/elementwise.h"
#include "ops/linalg/product.h"

enum { MATRIX, RIGHT_SIDE, FACTORS, PIVOTS };
/* The outputs of slogdet. lu_factor has the last two. */
enum { OUT_LOG, OUT_SIGN, OUT_FACTORS, OUT_PIVOTS, FACTOR_OUTPUTS };

typedef struct {
    bool transposed; /* a stands for its transpose */
    bool upper;      /* solve_triangular and cholesky */
} solve_attrs;

static const skf__op solve_op, inverse_op, slogdet_op;

static bool check_square(const skf__tensor *a, const char *who)
{
    const skf_dims *shape = &a->shape;
    if (shape->rank < 2 || shape->dim[shape->rank - 1] != shape->dim[shape->rank - 2])
        return skf__fail(SKF_ESHAPE, who, "a is %s, but must be square matrices [..., n, n]", SKF__DIMS_TEXT(shape));
    return skf__is_float(a->dtype) ||
           skf__fail(SKF_EDTYPE, who, "a is %s, but must be floating-point", skf__dtype_name(a->dtype));
}

static skf_dims without_last(const skf_dims *shape, int32_t count)
{
    return skf__reduced_shape(shape, 0, ~skf__all_axes(shape->rank - count));
}

static int64_t side_of(const skf__tensor *a)
{
    return a->shape.dim[a->shape.rank - 1];
}

static int64_t matrix_count(const skf__tensor *a)
{
    return skf__product(&a->shape, 0, a->shape.rank - 2);
}

static skf_tensor flipped(skf_tensor m)
{
    return skf_transpose(m, -1, -2);
}

static bool set_row_major(skf__call *call, int32_t output, const skf_dims *shape, skf_dtype dtype)
{
    return skf__set_output(call, output, shape, dtype) && skf__set_order(call, output, skf__row_major());
}

static bool infer_factors(skf__call *call)
{
    const skf__tensor *a = call->inputs[MATRIX];
    if (!check_square(a, call->op->name))
        return false;
    const skf_dims rows = without_last(&a->shape, 1), batch = without_last(&a->shape, 2);
    if (call->op == &slogdet_op) {
        set_row_major(call, OUT_LOG, &batch, a->dtype);
        set_row_major(call, OUT_SIGN, &batch, a->dtype);
    }
    return set_row_major(call, call->output_count - 2, &a->shape, skf__compute_dtype(a->dtype)) &&
           set_row_major(call, call->output_count - 1, &rows, SKF_I32);
}

static bool factors_kernel(skf__call *call)
{
    const skf__tensor *factors = call->outputs[call->output_count - 2];
    const bool measures = call->op == &slogdet_op;
    if (factors->numel == 0)
        return !measures || (skf__fill(call->outputs[OUT_LOG], 0) && skf__fill(call->outputs[OUT_SIGN], 1));
    const skf_dtype dtype = factors->dtype;
    SKF__OWNED skf__tensor *logs = measures ? skf__room_as(call->outputs[OUT_LOG], dtype, skf__row_major()) : NULL;
    SKF__OWNED skf__tensor *signs = logs ? skf__room_as(call->outputs[OUT_SIGN], dtype, skf__row_major()) : NULL;
    if ((measures && !signs) || !skf__copy(factors, call->inputs[MATRIX]))
        return false;
    const skf__factor_args args = {.dtype = dtype,
                                   .count = matrix_count(factors),
                                   .size = side_of(factors),
                                   .matrices = skf__access(factors),
                                   .pivots = skf__access(call->outputs[call->output_count - 1]),
                                   .logs = skf__access(logs),
                                   .signs = skf__access(signs)};
    return SKF__RUN(call->device, factor, &args) &&
           (!measures || (skf__deliver(call->outputs[OUT_LOG], logs) && skf__deliver(call->outputs[OUT_SIGN], signs)));
}

static const skf__op lu_factor_op = {
    .name = "lu_factor",
    .amp = SKF__AMP_NONE,
    .infer = infer_factors,
    .kernel = factors_kernel,
};

static void slogdet_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf_tensor inverse =
        SKF__APPLY(&inverse_op, &(solve_attrs){.transposed = true}, skf__saved(pass, MATRIX), SKF_NONE,
                   skf_detach(skf__saved_output(pass, OUT_FACTORS)), skf__saved_output(pass, OUT_PIVOTS));
    input_grads[MATRIX] = skf_mul(inverse, skf_unsqueeze(skf_unsqueeze(grad, -1), -1));
}

static const skf__op slogdet_op = {
    .name = "slogdet",
    .amp = SKF__AMP_BLOCK,
    .auxiliary = SKF__OUT(OUT_SIGN) | SKF__OUT(OUT_FACTORS),
    .needs = {SKF__IN(MATRIX) | SKF__OUT(OUT_FACTORS) | SKF__OUT(OUT_PIVOTS)},
    .infer = infer_factors,
    .kernel = factors_kernel,
    .backward = slogdet_backward,
};

skf_tensor skf_slogdet_with(skf_tensor a, const skf_slogdet_options *options)
{
    if (!(options = SKF__READ_OPTIONS(options, slogdet_op.name)))
        return SKF__POISON;
    skf_tensor outputs[FACTOR_OUTPUTS];
    if (skf__dispatch(&slogdet_op, &a, 1, NULL, outputs, FACTOR_OUTPUTS))
        for (int32_t i = options->sign ? OUT_FACTORS : OUT_SIGN; i < FACTOR_OUTPUTS; i++)
            skf_drop(outputs[i]);
    if (options->sign)
        *options->sign = outputs[OUT_SIGN];
    return outputs[OUT_LOG];
}

/* The shape of x, where b is matrices. */
static bool solution_shape(const skf__tensor *a, const skf__tensor *b, const char *who, skf_dims *shape)
{
    const int32_t rank = b->shape.rank;
    if (rank < 2 || b->shape.dim[rank - 2] != side_of(a))
        return skf__fail(SKF_ESHAPE, who, "a is %s, so b needs %lld rows, but it is %s", SKF__DIMS_TEXT(&a->shape),
                         (long long)side_of(a), SKF__DIMS_TEXT(&b->shape));
    *shape = without_last(&a->shape, 2);
    const skf_dims batch = without_last(&b->shape, 2);
    if (!skf__broadcast(shape, &batch))
        return skf__fail(SKF_ESHAPE, who, "the leading axes of a %s and b %s do not broadcast",
                         SKF__DIMS_TEXT(&a->shape), SKF__DIMS_TEXT(&b->shape));
    shape->dim[shape->rank++] = side_of(a);
    shape->dim[shape->rank++] = side_of(b);
    return true;
}

static bool infer_solve(skf__call *call)
{
    const skf__tensor *a = call->inputs[MATRIX], *b = call->inputs[RIGHT_SIDE];
    skf_dims shape = a->shape;
    return skf__check_same_dtype(call, (const char *const[]){"a", "b"}, 2) &&
           (!b || solution_shape(a, b, call->op->name, &shape)) && set_row_major(call, 0, &shape, a->dtype);
}

static bool fill_identities(const skf__tensor *x)
{
    skf__tensor diagonals = *x;
    diagonals.shape = SKF_DIMS(matrix_count(x), side_of(x));
    memset(diagonals.strides, 0, sizeof diagonals.strides);
    diagonals.strides[0] = side_of(x) * side_of(x);
    diagonals.strides[1] = side_of(x) + 1;
    skf__tensor_update(&diagonals);
    return skf__fill(x, 0) && skf__fill(&diagonals, 1);
}

static bool solve_kernel(skf__call *call)
{
    const solve_attrs *attrs = call->attrs;
    skf__tensor *out = call->outputs[0];
    const skf__tensor *b = call->inputs[RIGHT_SIDE];
    const bool factored = call->input_count > FACTORS;
    const skf_dtype dtype = skf__compute_dtype(out->dtype);
    SKF__OWNED skf__tensor *a = skf__dense_as(call->inputs[factored ? FACTORS : MATRIX], dtype, skf__row_major());
    SKF__OWNED skf__tensor *x = a ? skf__room_as(out, dtype, skf__row_major()) : NULL;
    if (!x || !(b ? skf__copy(x, b) : fill_identities(x)))
        return false;
    skf__substitute_args args = {.dtype = dtype,
                                 .size = side_of(a),
                                 .columns = side_of(x),
                                 .batch_rank = x->shape.rank - 2,
                                 .a = {skf__access(a), attrs->transposed, side_of(a), {0}},
                                 .a_count = matrix_count(a),
                                 .pivots = factored ? skf__access(call->inputs[PIVOTS]) : NULL,
                                 .upper = attrs->upper,
                                 .x = skf__access(x),
                                 .singular = attrs->transposed ? SKF_EGRAD : SKF_EINVAL, /* only gradients transpose */
                                 .who = call->op->name};
    for (int32_t axis = 0; axis < args.batch_rank; axis++) {
        args.batch[axis] = x->shape.dim[axis];
        args.a.batch_strides[axis] = skf__broadcast_stride(a, axis, x->shape.rank);
    }
    return SKF__RUN(call->device, substitute, &args) && skf__deliver(out, x);
}

static void solve_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const bool transposed = ((const solve_attrs *)skf__attrs(pass))->transposed;
    const skf_tensor by_b = SKF__APPLY(&solve_op, &(solve_attrs){.transposed = !transposed}, skf__saved(pass, MATRIX),
                                       grad, skf__saved(pass, FACTORS), skf__saved(pass, PIVOTS));
    if (skf__wants(pass, RIGHT_SIDE))
        input_grads[RIGHT_SIDE] = by_b;
    if (skf__wants(pass, MATRIX)) {
        const skf_tensor x = skf__saved_output(pass, 0), negated = skf_neg(by_b);
        input_grads[MATRIX] = transposed ? skf_matmul(x, flipped(negated)) : skf_matmul(negated, flipped(x));
    }
}

#define FACTORED (SKF__IN(MATRIX) | SKF__IN(FACTORS) | SKF__IN(PIVOTS))

static const skf__op solve_op = {
    .name = "solve",
    .attrs_size = sizeof(solve_attrs),
    .amp = SKF__AMP_BLOCK,
    .needs = {FACTORED | SKF__OUT(0), FACTORED},
    .infer = infer_solve,
    .kernel = solve_kernel,
    .backward = solve_backward,
};

static void inverse_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf_tensor y = flipped(skf__widened(skf__saved_output(pass, 0)));
    const skf_tensor product = skf_neg(skf_matmul(y, skf_matmul(skf__widened(grad), y)));
    input_grads[MATRIX] = ((const solve_attrs *)skf__attrs(pass))->transposed ? flipped(product) : product;
}

static const skf__op inverse_op = {
    .name = "inverse",
    .attrs_size = sizeof(solve_attrs),
    .amp = SKF__AMP_BLOCK,
    .optional = SKF__IN(RIGHT_SIDE),
    .needs = {SKF__OUT(0)},
    .infer = infer_solve,
    .kernel = solve_kernel,
    .backward = inverse_backward,
};

static void solve_triangular_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    solve_attrs attrs = *(const solve_attrs *)skf__attrs(pass);
    attrs.transposed = !attrs.transposed;
    const skf_tensor by_b = SKF__APPLY(pass->node->op, &attrs, skf__saved(pass, MATRIX), grad);
    if (skf__wants(pass, RIGHT_SIDE))
        input_grads[RIGHT_SIDE] = by_b;
    if (skf__wants(pass, MATRIX)) {
        const skf_tensor x = skf__saved_output(pass, 0), negated = skf_neg(by_b);
        const skf_tensor whole = attrs.transposed ? skf_matmul(negated, flipped(x)) : skf_matmul(x, flipped(negated));
        input_grads[MATRIX] = (attrs.upper ? skf_triu : skf_tril)(whole, 0);
    }
}

static const skf__op solve_triangular_op = {
    .name = "solve_triangular",
    .attrs_size = sizeof(solve_attrs),
    .amp = SKF__AMP_BLOCK,
    .needs = {SKF__IN(MATRIX) | SKF__OUT(0), SKF__IN(MATRIX)},
    .infer = infer_solve,
    .kernel = solve_kernel,
    .backward = solve_triangular_backward,
};

static skf_tensor apply_with_factors(const skf__op *op, skf_tensor a, skf_tensor b)
{
    skf_tensor factors[2];
    skf__dispatch(&lu_factor_op, &a, 1, NULL, factors, 2);
    return SKF__APPLY(op, &(solve_attrs){0}, a, b, factors[0], factors[1]);
}

static skf_tensor solve_with(const skf__op *op, skf_tensor a, skf_tensor b, bool upper)
{
    const skf__tensor *matrix = skf__resolve(a, op->name), *side = matrix ? skf__resolve(b, op->name) : NULL;
    if (!side || !check_square(matrix, op->name))
        return SKF__POISON;
    const skf_dims rows = without_last(&matrix->shape, 1);
    const bool vectors = side->shape.rank == 1 ? side->numel == side_of(matrix) : skf__same_dims(&side->shape, &rows);
    const skf_scope scope = skf_scope_begin();
    b = vectors ? skf_unsqueeze(b, -1) : b;
    /* a's gradient sums products of two solutions, which cancel, so those are kept in f32. Autocast sees to that
     * itself. */
    const bool widens = skf__is_low(matrix->dtype) && side->dtype == matrix->dtype && !skf__mode(SKF__MODE_AUTOCAST);
    a = widens ? skf__widened(a) : a;
    b = widens ? skf__widened(b) : b;
    skf_tensor x =
        op == &solve_op ? apply_with_factors(op, a, b) : SKF__APPLY(op, &(solve_attrs){.upper = upper}, a, b);
    x = widens ? skf__cast(x, matrix->dtype) : x;
    return skf__scope_return(scope, vectors ? skf_clone(skf_squeeze(x, -1)) : x);
}

skf_tensor skf_solve(skf_tensor a, skf_tensor b)
{
    SKF__BLAME(solve_op.name);
    return solve_with(&solve_op, a, b, false);
}

skf_tensor skf_solve_triangular_with(skf_tensor a, skf_tensor b, const skf_triangle_options *options)
{
    SKF__BLAME(solve_triangular_op.name);
    options = SKF__READ_OPTIONS(options, solve_triangular_op.name);
    return options ? solve_with(&solve_triangular_op, a, b, options->upper) : SKF__POISON;
}

skf_tensor skf_inverse(skf_tensor a)
{
    SKF__BLAME(inverse_op.name);
    const skf__tensor *matrix = skf__resolve(a, inverse_op.name);
    if (!matrix || !check_square(matrix, inverse_op.name))
        return SKF__POISON;
    const skf_scope scope = skf_scope_begin();
    return skf__scope_return(scope, apply_with_factors(&inverse_op, a, SKF_NONE));
}

/* The order in which the wanted triangle is the lower one of row-major matrices. */
static skf__order cholesky_order(const skf__call *call)
{
    const int32_t last = call->inputs[MATRIX]->shape.rank - 1;
    skf__order order = skf__row_major();
    if (((const solve_attrs *)call->attrs)->upper) {
        order.axis[last - 1] = (uint8_t)last;
        order.axis[last] = (uint8_t)(last - 1);
    }
    return order;
}

static bool infer_cholesky(skf__call *call)
{
    const skf__tensor *a = call->inputs[MATRIX];
    return check_square(a, call->op->name) && skf__set_output(call, 0, &a->shape, a->dtype) &&
           skf__set_order(call, 0, cholesky_order(call));
}

static bool cholesky_kernel(skf__call *call)
{
    skf__tensor *out = call->outputs[0];
    SKF__OWNED skf__tensor *factor = skf__room_as(out, skf__compute_dtype(out->dtype), cholesky_order(call));
    if (!factor || !skf__copy(factor, call->inputs[MATRIX]))
        return false;
    const skf__factor_args args = {factor->dtype, matrix_count(out), side_of(out), .matrices = skf__access(factor)};
    return SKF__RUN(call->device, factor, &args) && skf__deliver(out, factor);
}

/* L^-T S L^-1 / 2, where S is the lower triangle of L^T grad with its mirror image. */
static void cholesky_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const bool upper = ((const solve_attrs *)skf__attrs(pass))->upper;
    const skf_tensor given = skf__widened(skf__saved_output(pass, 0)), lower = upper ? flipped(given) : given;
    const skf_tensor product = skf_matmul(flipped(lower), skf__widened(upper ? flipped(grad) : grad));
    const skf_tensor mirrored = skf_add(skf_tril(product, 0), flipped(skf_tril(product, -1)));
    solve_attrs attrs = {.transposed = true};
    const skf_tensor left = SKF__APPLY(&solve_triangular_op, &attrs, lower, skf__times(mirrored, 0.5));
    input_grads[MATRIX] = SKF__APPLY(&solve_triangular_op, &attrs, lower, flipped(left));
}

static const skf__op cholesky_op = {
    .name = "cholesky",
    .attrs_size = sizeof(solve_attrs),
    .amp = SKF__AMP_BLOCK,
    .needs = {SKF__OUT(0)},
    .infer = infer_cholesky,
    .kernel = cholesky_kernel,
    .backward = cholesky_backward,
};

skf_tensor skf_cholesky_with(skf_tensor a, const skf_triangle_options *options)
{
    options = SKF__READ_OPTIONS(options, cholesky_op.name);
    return options ? skf__apply(&cholesky_op, &a, 1, &(solve_attrs){.upper = options->upper}) : SKF__POISON;
}

const skf__op *const skf__ops_solve[] = {&lu_factor_op,        &slogdet_op,  &solve_op, &inverse_op,
                                         &solve_triangular_op, &cholesky_op, NULL};
