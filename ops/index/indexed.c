/* Taking, putting and adding the cells of a table that positions name, and the gradients of each. */
#include "ops/index/indexed.h"

#include "autograd/engine.h"
#include "ops/dispatch/table.h"
#include "ops/elementwise/convert.h"

static const skf__op op_extract;

/* The table's axes in three groups: those before the positions' in the list, the indexed ones, and those after. */
typedef struct {
    skf_dims axes, shape;
    int32_t first, end; /* of the indexed ones */
} grouping;

static grouping group_axes(const skf_dims *table, const skf__indexed_attrs *attrs)
{
    grouping g = {.axes.rank = table->rank, .shape.rank = table->rank, .first = attrs->leading};
    g.end = g.first + __builtin_popcount(attrs->axes);
    for (int32_t axis = 0, indexed = g.first, kept = 0; axis < table->rank; axis++) {
        kept = kept == g.first ? g.end : kept;
        const int32_t place = skf__has_axis(attrs->axes, axis) ? indexed++ : kept++;
        g.axes.dim[place] = axis;
        g.shape.dim[place] = table->dim[axis];
    }
    return g;
}

static skf_dims list_shape(const skf_dims *table, const skf_dims *positions, const skf__indexed_attrs *attrs)
{
    if (attrs->per_element)
        return *positions;
    const grouping g = group_axes(table, attrs);
    skf_dims list = {0};
    for (int32_t i = 0; i < g.first; i++)
        list.dim[list.rank++] = g.shape.dim[i];
    for (int32_t i = 0; i < positions->rank; i++)
        list.dim[list.rank++] = positions->dim[i];
    for (int32_t i = g.end; i < table->rank; i++)
        list.dim[list.rank++] = g.shape.dim[i];
    return list;
}

static bool infer_list(const skf__call *call, skf_dims *list)
{
    const skf__indexed_attrs *attrs = call->attrs;
    const skf_dims *table = &call->inputs[0]->shape, *positions = &call->inputs[1]->shape;
    if (!attrs->per_element && table->rank - __builtin_popcount(attrs->axes) + positions->rank > SKF_MAX_RANK)
        return skf__fail(SKF_ELIMIT, call->op->name, "the indexed part would have more than %d axes", SKF_MAX_RANK);
    *list = list_shape(table, positions, attrs);
    return skf__check_shape(list, call->op->name);
}

static bool infer_take(skf__call *call)
{
    skf_dims list;
    return infer_list(call, &list) && skf__set_output(call, 0, &list, call->inputs[0]->dtype) &&
           skf__set_order(call, 0, skf__row_major());
}

bool skf__infer_indexed_write(skf__call *call)
{
    const skf__tensor *x = call->inputs[0], *values = call->inputs[2];
    skf_dims list, joint = values->shape;
    if (!infer_list(call, &list))
        return false;
    if (!skf__broadcast(&joint, &list) || !skf__same_dims(&joint, &list))
        return skf__fail(SKF_ESHAPE, call->op->name, "values %s do not broadcast to the indexed part %s",
                         SKF__DIMS_TEXT(&values->shape), SKF__DIMS_TEXT(&list));
    return skf__set_output_in_order(call, &x->shape, x->dtype);
}

static bool infer_extract(skf__call *call)
{
    const skf__tensor *x = call->inputs[0];
    skf_dims list;
    return infer_list(call, &list) && skf__set_output_in_order(call, &x->shape, x->dtype) &&
           skf__set_output(call, 1, &list, x->dtype) && skf__set_order(call, 1, skf__row_major());
}

/* Merges the axes that continue one another in memory. */
static skf__cells cells_of(const skf__tensor *table, const skf_dims *lengths, const grouping *g, int32_t first,
                           int32_t end)
{
    skf__cells cells = {.count = 1};
    for (int32_t i = first; i < end; i++) {
        const int64_t length = lengths->dim[g->axes.dim[i]], stride = table->strides[g->axes.dim[i]];
        if (length == 1)
            continue;
        if (cells.rank == 0 || cells.strides[cells.rank - 1] != stride * length)
            cells.shape[cells.rank++] = 1;
        cells.shape[cells.rank - 1] *= length;
        cells.strides[cells.rank - 1] = stride;
        cells.count *= length;
    }
    return cells;
}

/* t's values, row-major in this shape and dtype, in memory that a write to `table` leaves alone. */
static skf__tensor *listed(skf__tensor *t, const skf_dims *shape, skf_dtype dtype, const skf__tensor *table)
{
    if (t->dtype == dtype && t->row_major && skf__same_dims(&t->shape, shape) && skf__address(t) != skf__address(table))
        return skf__retain(t);
    SKF__OWNED skf__tensor *copy = skf__empty(shape, dtype, t->device, skf__row_major());
    return copy && skf__copy(copy, t) ? skf__retain(copy) : NULL;
}

/* An index that is only expanded over the other axes gives its vector. */
static skf__tensor *dense_positions(const skf__call *call, const skf__tensor *table)
{
    const skf__indexed_attrs *attrs = call->attrs;
    skf__tensor *positions = call->inputs[1];
    if (!attrs->per_element || !skf__repeats_one_line(positions, attrs->leading))
        return listed(positions, &positions->shape, SKF_I64, table);
    return skf__first_line(positions, attrs->leading);
}

static bool exchange(const skf__call *call, const skf__tensor *table, const skf__tensor *positions,
                     const skf__tensor *list)
{
    const skf__indexed_attrs *attrs = call->attrs;
    const grouping g = group_axes(&table->shape, attrs);
    const skf_dims *kept = attrs->per_element ? &list->shape : &table->shape;
    const int64_t count = attrs->per_element ? skf__length(&list->shape, attrs->leading) : positions->numel;
    const skf__indexed_args args = {.exchange = attrs->exchange,
                                    .outer = cells_of(table, kept, &g, 0, g.first),
                                    .indexed = cells_of(table, &table->shape, &g, g.first, g.end),
                                    .inner = cells_of(table, kept, &g, g.end, table->shape.rank),
                                    .count = count,
                                    .positions = skf__access(positions),
                                    .per_element = positions->numel > count,
                                    .dtype = table->dtype,
                                    .table = skf__access(table),
                                    .list = skf__access(list),
                                    .who = call->op->name};
    return SKF__RUN(call->device, indexed, &args);
}

static bool take_kernel(skf__call *call)
{
    SKF__OWNED skf__tensor *positions = dense_positions(call, call->outputs[0]);
    return positions && exchange(call, call->inputs[0], positions, call->outputs[0]);
}

/* Arithmetic happens in the output itself if that has the dtype for it, and otherwise in a copy that has. */
bool skf__indexed_write_kernel(skf__call *call)
{
    const skf__indexed_attrs *attrs = call->attrs;
    skf__tensor *out = call->outputs[0], *values = call->inputs[2];
    const skf_dims shape = list_shape(&out->shape, &call->inputs[1]->shape, attrs);
    if (call->inputs[0] != out && !skf__copy(out, call->inputs[0]))
        return false;
    if (skf__product(&shape, 0, shape.rank) == 0)
        return true;
    SKF__OWNED skf__tensor *positions = dense_positions(call, out);
    if (!positions)
        return false;
    const skf_dtype dtype = attrs->exchange == SKF__PUT   ? out->dtype
                            : attrs->exchange == SKF__ADD ? skf__sum_dtype(out->dtype, positions)
                                                          : skf__compute_dtype(out->dtype);
    SKF__OWNED skf__tensor *table =
        dtype == out->dtype ? skf__retain(out) : skf__dense_as(out, dtype, skf__order_of(out));
    SKF__OWNED skf__tensor *list = table ? listed(values, &shape, dtype, table) : NULL;
    return list && exchange(call, table, positions, list) && (table == out || skf__copy(out, table));
}

static bool extract_kernel(skf__call *call)
{
    const skf__tensor *out = call->outputs[0], *list = call->outputs[1];
    if (out != call->inputs[0] && !skf__copy(out, call->inputs[0]))
        return false;
    if (list->numel == 0)
        return true;
    SKF__OWNED skf__tensor *positions = dense_positions(call, out);
    return positions && exchange(call, out, positions, list);
}

static skf__indexed_attrs attrs_for(const skf__backward *pass, skf__exchange exchange)
{
    skf__indexed_attrs attrs = *(const skf__indexed_attrs *)skf__attrs(pass);
    attrs.exchange = exchange;
    return attrs;
}

/* A table that already has a gradient takes the few elements in place. */
static void take_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    skf__indexed_attrs attrs = attrs_for(pass, SKF__ADD);
    const skf__port *port = skf__input_port(pass, 0);
    const skf_tensor positions = skf__saved(pass, 1);
    if (pass->create_graph || !port->device->is_host) {
        input_grads[0] = SKF__APPLY(&skf__op_index_put, &attrs, skf__full_port(port, 0), positions, grad);
        return;
    }
    skf__tensor *sum = skf__open_partial_grad(pass, 0, false);
    const skf_tensor table = sum ? skf__handle(skf__retain(sum)) : (input_grads[0] = skf__full_port(port, 0));
    skf__dispatch_in_place(&skf__op_index_put, (skf_tensor[]){table, positions, grad}, 3, &attrs);
}

/* Returns the list. */
static skf_tensor extract_in_place(skf__tensor *table, skf_tensor positions, skf__indexed_attrs *attrs)
{
    skf__tensor *inputs[] = {table, skf__resolve(positions, op_extract.name)};
    if (!inputs[1] || !skf__force(inputs[1]))
        return SKF__POISON;
    const skf_dims shape = list_shape(&table->shape, &inputs[1]->shape, attrs);
    SKF__OWNED skf__tensor *list = skf__empty(&shape, table->dtype, table->device, skf__row_major());
    skf__call call = {.op = &op_extract,
                      .attrs = attrs,
                      .device = table->device,
                      .inputs = inputs,
                      .outputs = (skf__tensor *[]){table, list}};
    return skf__handle(list && extract_kernel(&call) ? skf__retain(list) : NULL);
}

/* A gradient that nothing else holds is cleared in place, so a run of writes costs no more than their lists. */
static void put_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const bool adds = ((const skf__indexed_attrs *)skf__attrs(pass))->exchange == SKF__ADD;
    skf__indexed_attrs attrs = attrs_for(pass, adds ? SKF__TAKE : SKF__EXTRACT);
    const skf_tensor inputs[] = {grad, skf__saved(pass, 1)};
    skf_tensor outputs[] = {grad, SKF_NONE};
    skf__tensor *own = !adds && pass->node->ports[0].device == skf__cpu() ? skf__open_own_grad(pass) : NULL;
    if (own)
        outputs[1] = extract_in_place(own, inputs[1], &attrs);
    else if (!adds)
        skf__dispatch(&op_extract, inputs, 2, &attrs, outputs, 2);
    else if (skf__wants(pass, 2))
        outputs[1] = skf__apply(&skf__op_index, inputs, 2, &attrs);
    input_grads[0] = outputs[0];
    input_grads[2] = outputs[1];
}

static void extract_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    skf__indexed_attrs attrs = attrs_for(pass, SKF__PUT);
    const skf__port *ports = pass->node->ports;
    const skf_tensor table = skf_is_none(grad) ? skf__full_port(&ports[0], 0) : grad;
    const skf_tensor list = skf_is_none(pass->grads[1]) ? skf__full_port(&ports[1], 0) : pass->grads[1];
    input_grads[0] =
        SKF__APPLY(attrs.per_element ? &skf__op_scatter : &skf__op_index_put, &attrs, table, skf__saved(pass, 1), list);
}

/* [outer, length, inner], for a table or a list with so many cells along the indexed axes. */
static skf_dims lines_of(const grouping *g, int64_t length)
{
    return SKF_DIMS(skf__product(&g->shape, 0, g->first), length, skf__product(&g->shape, g->end, g->shape.rank));
}

static skf_tensor table_as_lines(skf_tensor x, const grouping *g)
{
    return skf_reshape(skf_permute(x, g->axes), lines_of(g, skf__product(&g->shape, g->first, g->end)));
}

static skf_tensor compose_take(const skf_tensor *inputs, const void *attrs)
{
    const skf_dims table = skf_shape(inputs[0]), positions = skf_shape(inputs[1]);
    const grouping g = group_axes(&table, attrs);
    const skf_tensor lines = table_as_lines(inputs[0], &g);
    const skf_tensor list = skf_index_select(lines, 1, skf_reshape(inputs[1], SKF_DIMS(skf_numel(inputs[1]))));
    return skf_reshape(list, list_shape(&table, &positions, attrs));
}

static skf_tensor compose_put(const skf_tensor *inputs, const void *attrs)
{
    const skf_dims table = skf_shape(inputs[0]), shape = skf_shape(inputs[1]);
    const grouping g = group_axes(&table, attrs);
    const int64_t count = skf_numel(inputs[1]);
    const skf_tensor lines = table_as_lines(inputs[0], &g), values = skf__cast(inputs[2], skf_dtype_of(inputs[0]));
    const skf_tensor list = skf_reshape(skf_expand(values, list_shape(&table, &shape, attrs)), lines_of(&g, count));
    const skf_tensor written =
        ((const skf__indexed_attrs *)attrs)->exchange == SKF__ADD
            ? skf_index_add(lines, 1, skf_reshape(inputs[1], SKF_DIMS(count)), list)
            : skf_scatter(lines, 1, skf_expand(skf_reshape(inputs[1], SKF_DIMS(count, 1)), lines_of(&g, count)), list);
    skf_dims inverse = {.rank = table.rank};
    for (int32_t i = 0; i < table.rank; i++)
        inverse.dim[g.axes.dim[i]] = i;
    return skf_clone(skf_permute(skf_reshape(written, g.shape), inverse));
}

#define INDEXED(op_name) .name = op_name, .attrs_size = sizeof(skf__indexed_attrs), .needs = {SKF__IN(1), 0, SKF__IN(1)}
#define PUTS .infer = skf__infer_indexed_write, .kernel = skf__indexed_write_kernel, .backward = put_backward

const skf__op skf__op_index = {INDEXED("index"), .infer = infer_take, .kernel = take_kernel, .backward = take_backward,
                               .compose = compose_take};
const skf__op skf__op_index_put = {INDEXED("index_put"), PUTS, .compose = compose_put};
const skf__op skf__op_scatter = {INDEXED("scatter"), PUTS};
static const skf__op op_extract = {INDEXED("scatter_backward"), .amp = SKF__AMP_NONE, .infer = infer_extract,
                                   .kernel = extract_kernel, .backward = extract_backward};

skf_tensor skf__values_for(const skf__tensor *x, skf_tensor values, const char *who)
{
    const skf__tensor *t = skf__resolve(values, who);
    if (t && t->is_scalar)
        return (t->is_integer && x->dtype == SKF_I64) || skf__is_float(x->dtype) ||
                       skf__check_holds(x->dtype, t->scalar, who)
                   ? skf__move(values, x->dtype, x->device)
                   : SKF__POISON;
    if (t && skf__dtype_kind(t->dtype) <= skf__dtype_kind(x->dtype))
        return values;
    if (t)
        skf__raise(SKF_EDTYPE, who, "a tensor of %s cannot hold values of %s; cast with skf_to",
                   skf__dtype_name(x->dtype), skf__dtype_name(t->dtype));
    return SKF__POISON;
}

const skf__op *const skf__ops_indexed[] = {&skf__op_index, &skf__op_index_put, &skf__op_scatter, &op_extract, NULL};
