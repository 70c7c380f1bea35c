/* Sampling an image at the points of a grid.
 *
 * Sampling is linear in the image, and spreading is its transpose. The derivative of either by a coordinate is the same
 * op with differentiated weights, so the two give every order of gradient. */
#include "device/kernels/vision.h"
#include "ops/dispatch/staging.h"
#include "ops/dispatch/table.h"
#include "ops/reduce/axes.h"

/* Spreading takes the samples as its SOURCE, and the other two the image. */
enum { SOURCE, GRID, SAMPLES };
/* Fewer channels fill no vector, and are faster plane by plane. */
enum { MANY_CHANNELS = 8 };

typedef struct {
    skf__grid_rule rule;
    skf_dims image_shape; /* these two from the `infer` of sampling */
    bool channels_last;
} grid_attrs;

static const skf__op sample_op, spread_op, slopes_op;

static skf__order order_of(const grid_attrs *attrs)
{
    return attrs->channels_last ? skf__channels_last(attrs->image_shape.rank) : skf__row_major();
}

static bool infer_sample(skf__call *call)
{
    grid_attrs *attrs = call->attrs;
    const char *who = call->op->name;
    const skf__tensor *x = call->inputs[SOURCE], *grid = call->inputs[GRID];
    const int32_t rank = x->shape.rank;
    if (rank < 3 || rank > 5)
        return skf__fail(SKF_ESHAPE, who, "input %s needs a batch, channels and one to three spatial axes",
                         SKF__DIMS_TEXT(&x->shape));
    if (grid->shape.rank != rank || grid->shape.dim[0] != x->shape.dim[0] || grid->shape.dim[rank - 1] != rank - 2)
        return skf__fail(SKF_ESHAPE, who, "input %s needs a grid of rank %d that is [%lld, ..., %d], not %s",
                         SKF__DIMS_TEXT(&x->shape), rank, (long long)x->shape.dim[0], rank - 2,
                         SKF__DIMS_TEXT(&grid->shape));
    const int64_t cells = skf__product(&x->shape, 2, rank);
    if (cells == 0 || cells > SKF__FURTHEST_CELL)
        return skf__fail(cells ? SKF_ELIMIT : SKF_ESHAPE, who, "input %s needs from 1 to 2^30 cells in each channel",
                         SKF__DIMS_TEXT(&x->shape));
    attrs->image_shape = x->shape;
    attrs->channels_last = x->shape.dim[1] >= MANY_CHANNELS && skf__order_of(x).axis[rank - 1] == 1;
    skf_dims shape = x->shape;
    memcpy(shape.dim + 2, grid->shape.dim + 1, (size_t)(rank - 2) * sizeof *shape.dim);
    return skf__check_float(call, SOURCE, "the input") && skf__check_float(call, GRID, "the grid") &&
           skf__check_shape(&shape, who) && skf__set_output(call, 0, &shape, x->dtype) &&
           skf__set_order(call, 0, order_of(attrs));
}

static bool infer_spread(skf__call *call)
{
    const grid_attrs *attrs = call->attrs;
    return skf__set_output(call, 0, &attrs->image_shape, call->inputs[SOURCE]->dtype) &&
           skf__set_order(call, 0, order_of(attrs));
}

static bool infer_slopes(skf__call *call)
{
    const skf__tensor *grid = call->inputs[GRID];
    return skf__set_output(call, 0, &grid->shape, grid->dtype) && skf__set_order(call, 0, skf__row_major());
}

static skf__grid_sample_args describe(const skf__call *call)
{
    const grid_attrs *attrs = call->attrs;
    const skf_dims *image = &attrs->image_shape;
    const skf__tensor *grid = call->inputs[GRID];
    skf__grid_sample_args args = {.pass = call->op == &sample_op   ? SKF__GRID_READ
                                          : call->op == &spread_op ? SKF__GRID_SPREAD
                                                                   : SKF__GRID_SLOPES,
                                  .rule = attrs->rule,
                                  .rank = image->rank - 2,
                                  .batch = image->dim[0],
                                  .channels = image->dim[1],
                                  .points = skf__product(&grid->shape, 1, image->rank - 1),
                                  .channels_last = attrs->channels_last};
    for (int32_t axis = 0; axis < args.rank; axis++)
        args.lengths[axis] = image->dim[image->rank - 1 - axis];
    const int64_t terms = args.pass == SKF__GRID_SPREAD   ? args.points / skf__product(image, 2, image->rank)
                          : args.pass == SKF__GRID_SLOPES ? args.channels
                                                          : 0;
    args.dtype = terms > SKF__LONGEST_RUNNING_SUM
                     ? SKF_F64
                     : skf__compute_dtype(skf__promote(call->inputs[SOURCE]->dtype, grid->dtype));
    return args;
}

static bool grid_kernel(skf__call *call)
{
    skf__tensor *out = call->outputs[0];
    if (call->inputs[SOURCE]->numel == 0)
        return skf__fill(out, 0);
    skf__grid_sample_args args = describe(call);
    const skf__order order = order_of(call->attrs);
    const bool spreads = args.pass == SKF__GRID_SPREAD, slopes = args.pass == SKF__GRID_SLOPES;
    SKF__OWNED skf__tensor *source = skf__dense_as(call->inputs[SOURCE], args.dtype, order);
    SKF__OWNED skf__tensor *grid = skf__dense_as(call->inputs[GRID], args.dtype, skf__row_major());
    SKF__OWNED skf__tensor *samples = slopes ? skf__dense_as(call->inputs[SAMPLES], args.dtype, order) : NULL;
    SKF__OWNED skf__tensor *result = skf__room_as(out, args.dtype, slopes ? skf__row_major() : order);
    if (!source || !grid || (slopes && !samples) || !result || (spreads && !skf__fill(result, 0)))
        return false;
    args.image = skf__access(spreads ? result : source);
    args.samples = skf__access(slopes ? samples : spreads ? source : result);
    args.grid = skf__access(grid);
    args.slopes = slopes ? skf__access(result) : NULL;
    return SKF__RUN(call->device, grid_sample, &args) && skf__deliver(out, result);
}

/* The gradient by the grid of the sum of `samples` times what sampling `image` gives. */
static skf_tensor grid_gradient(const skf__backward *pass, skf_tensor image, skf_tensor samples)
{
    grid_attrs attrs = *(const grid_attrs *)skf__attrs(pass);
    const skf_tensor grid = skf__saved(pass, GRID);
    if (!pass->create_graph)
        return SKF__APPLY(&slopes_op, &attrs, image, grid, samples);
    const int32_t count = attrs.image_shape.rank - 2;
    skf_tensor slopes[3];
    image = skf__cast(image, SKF_F64); /* since the weighted cells cancel */
    for (int32_t axis = 0; axis < count; axis++) {
        grid_attrs steeper = attrs;
        steeper.rule.derivatives[axis]++;
        slopes[axis] = skf_sum(skf_mul(SKF__APPLY(&sample_op, &steeper, image, grid), samples), .axes = SKF_DIMS(1));
    }
    return skf_stack(slopes, (size_t)count, -1);
}

static void grid_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    grid_attrs attrs = *(const grid_attrs *)skf__attrs(pass);
    const bool spread = pass->node->op == &spread_op;
    if (skf__wants(pass, SOURCE))
        input_grads[SOURCE] = SKF__APPLY(spread ? &sample_op : &spread_op, &attrs, grad, skf__saved(pass, GRID));
    if (skf__wants(pass, GRID)) {
        const skf_tensor source = skf__saved(pass, SOURCE);
        input_grads[GRID] = spread ? grid_gradient(pass, grad, source) : grid_gradient(pass, source, grad);
    }
}

static const skf__op sample_op = {
    .name = "grid_sample",
    .attrs_size = sizeof(grid_attrs),
    .amp = SKF__AMP_NORM, /* 16 bits cannot place a point in a large image */
    .needs = {SKF__IN(GRID), SKF__IN(SOURCE) | SKF__IN(GRID)},
    .infer = infer_sample,
    .kernel = grid_kernel,
    .backward = grid_backward,
};

static const skf__op spread_op = {
    .name = "grid_sample_backward",
    .attrs_size = sizeof(grid_attrs),
    .amp = SKF__AMP_NONE,
    .needs = {SKF__IN(GRID), SKF__IN(SOURCE) | SKF__IN(GRID)},
    .infer = infer_spread,
    .kernel = grid_kernel,
    .backward = grid_backward,
};

static const skf__op slopes_op = {
    .name = "grid_sample_grid_gradient",
    .attrs_size = sizeof(grid_attrs),
    .amp = SKF__AMP_NONE,
    .infer = infer_slopes,
    .kernel = grid_kernel,
};

skf_tensor skf_grid_sample_with(skf_tensor x, skf_tensor grid, const skf_grid_sample_options *options)
{
    const char *who = sample_op.name;
    if (!(options = SKF__READ_OPTIONS(options, who)))
        return SKF__POISON;
    grid_attrs attrs = {.rule = {options->mode, options->padding, options->align_corners, {0}}};
    if ((uint32_t)options->mode > SKF_GRID_CUBIC)
        skf__raise(SKF_EINVAL, who, "%d is not a skf_grid_mode", (int)options->mode);
    else if ((uint32_t)options->padding > SKF_GRID_REFLECTION)
        skf__raise(SKF_EINVAL, who, "%d is not a skf_grid_padding", (int)options->padding);
    else
        return SKF__APPLY(&sample_op, &attrs, x, grid);
    return SKF__POISON;
}

const skf__op *const skf__ops_grid_sample[] = {&sample_op, &spread_op, &slopes_op, NULL};
