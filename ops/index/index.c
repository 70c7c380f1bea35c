/* The ops that read or add to the positions that an index names. Each kind is the other's gradient. */
#include "ops/index/index.h"

#include "autograd/engine.h"
#include "device/kernels/index.h"
#include "ops/dispatch/table.h"

static const skf__op op_gather, op_index_select, op_embedding, op_gather_backward;

static const char *blamed(const skf__call *call)
{
    const skf__index_attrs *attrs = call->attrs;
    return attrs->who ? attrs->who : call->op->name;
}

static bool check_has_positions(const skf__tensor *index, int64_t length, const char *who)
{
    return length > 0 || index->numel == 0 ||
           skf__fail(SKF_EINVAL, who, "every index is out of range for an axis of length 0");
}

bool skf__check_per_element(const skf_dims *table, const skf__tensor *index, int32_t axis, const char *who)
{
    bool fits = index->shape.rank == table->rank;
    for (int32_t other = 0; other < table->rank; other++)
        fits &= other == axis || index->shape.dim[other] <= table->dim[other];
    if (!fits)
        return skf__fail(SKF_ESHAPE, who,
                         "index %s needs the rank of input %s, and to be no longer except along axis %d",
                         SKF__DIMS_TEXT(&index->shape), SKF__DIMS_TEXT(table), axis);
    return check_has_positions(index, skf__length(table, axis), who);
}

/* Checks the index against the table, and gives the shape of the list that it pairs with the table. */
static bool infer_list(skf__call *call, skf_dims *list)
{
    skf__index_attrs *attrs = call->attrs;
    const char *who = blamed(call);
    const skf_dims *table = &call->inputs[0]->shape;
    const skf__tensor *index = call->inputs[1];
    if (!skf__check_integers(index, who, "the index") ||
        !skf__resolve_axis(attrs->axis, table->rank, who, &attrs->axis))
        return false;
    *list = attrs->per_element ? index->shape : *table;
    if (attrs->per_element)
        return skf__check_per_element(table, index, attrs->axis, who);
    if (index->shape.rank > 1 || table->rank == 0)
        return skf__fail(SKF_ESHAPE, who, "needs an input with an axis and a vector of indices, not %s and %s",
                         SKF__DIMS_TEXT(table), SKF__DIMS_TEXT(&index->shape));
    list->dim[attrs->axis] = index->numel;
    return check_has_positions(index, table->dim[attrs->axis], who);
}

/* t cut down to `shape` along every axis but `spared`. */
static skf__tensor corner_of(const skf__tensor *t, const skf_dims *shape, int32_t spared)
{
    skf__tensor corner = skf__part_of(t, 0, 0, t->shape.dim[0]);
    for (int32_t axis = 0; axis < shape->rank; axis++)
        corner.shape.dim[axis] = axis == spared ? t->shape.dim[axis] : shape->dim[axis];
    skf__tensor_update(&corner);
    return corner;
}

/* A new reference to that corner's values, dense in this dtype and order: t itself, if it already is that. */
static skf__tensor *dense_corner(skf__tensor *t, const skf_dims *shape, int32_t spared, skf_dtype dtype,
                                 skf__order order)
{
    const skf__tensor corner = corner_of(t, shape, spared);
    return corner.numel == t->numel ? skf__dense_as(t, dtype, order) : skf__convert(&corner, dtype, t->device, order);
}

bool skf__repeats_one_line(const skf__tensor *index, int32_t axis)
{
    for (int32_t other = 0; other < index->shape.rank; other++)
        if (other != axis && index->shape.dim[other] > 1 && index->strides[other] != 0)
            return false;
    return index->numel > skf__length(&index->shape, axis);
}

skf__tensor *skf__first_line(const skf__tensor *index, int32_t axis)
{
    const skf__tensor line = corner_of(index, &(skf_dims){{1, 1, 1, 1, 1, 1, 1, 1}, index->shape.rank}, axis);
    SKF__OWNED skf__tensor *copy = skf__empty(&line.shape, SKF_I64, index->device, skf__row_major());
    return copy && skf__copy(copy, &line) ? skf__retain(copy) : NULL;
}

static skf__tensor *dense_index(const skf__call *call)
{
    const skf__index_attrs *attrs = call->attrs;
    if (attrs->per_element && skf__repeats_one_line(call->inputs[1], attrs->axis))
        return skf__first_line(call->inputs[1], attrs->axis);
    return skf__dense_as(call->inputs[1], SKF_I64, attrs->per_element ? call->specs[0].order : skf__row_major());
}

static skf__indexing indexing_of(const skf__call *call, const skf__tensor *table, const skf__tensor *index)
{
    const skf__index_attrs *attrs = call->attrs;
    const bool skips = attrs->skips && call->op != &op_embedding;
    const int64_t count = attrs->per_element ? skf__length(&index->shape, attrs->axis) : index->numel;
    return (skf__indexing){.table = skf__lines_along(&table->shape, call->specs[0].order, attrs->axis),
                           .count = count,
                           .index = skf__access(index),
                           .per_element = index->numel > count,
                           .skipped = skips ? attrs->skipped : -1,
                           .who = blamed(call)};
}

static bool infer_gather(skf__call *call)
{
    skf_dims list;
    return infer_list(call, &list) && skf__set_output_in_order(call, &list, call->inputs[0]->dtype);
}

static bool gather_kernel(skf__call *call)
{
    const skf__index_attrs *attrs = call->attrs;
    skf__tensor *x = call->inputs[0], *out = call->outputs[0];
    const skf_dims *used = attrs->per_element ? &out->shape : &x->shape;
    SKF__OWNED skf__tensor *table = dense_corner(x, used, attrs->axis, x->dtype, call->specs[0].order);
    SKF__OWNED skf__tensor *index = dense_index(call);
    if (!table || !index)
        return false;
    const skf__gather_args args = {indexing_of(call, table, index), x->dtype, skf__access(table), skf__access(out)};
    return SKF__RUN(call->device, gather, &args);
}

/* A table that already has a gradient takes the few elements in place, and the result is SKF_NONE. */
static skf_tensor table_gradient(const skf__backward *pass, skf_tensor grad, skf_tensor index)
{
    skf__tensor *sum = skf__mode(SKF__MODE_FUSION) ? skf__open_partial_grad(pass, 0, false) : NULL;
    if (!sum)
        return skf__gather_backward(grad, index, skf__input_port(pass, 0), skf__attrs(pass));
    skf__index_attrs attrs = *(const skf__index_attrs *)skf__attrs(pass);
    attrs.shape = sum->shape;
    attrs.order = skf__order_of(sum);
    skf__dispatch_in_place(&op_gather_backward, (skf_tensor[]){skf__handle(skf__retain(sum)), index, grad}, 3, &attrs);
    return SKF_NONE;
}

static void gather_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    input_grads[0] = table_gradient(pass, grad, skf__saved(pass, 1));
}

static bool infer_embedding(skf__call *call)
{
    skf__index_attrs *attrs = call->attrs;
    const char *who = call->op->name;
    const skf__tensor *weight = call->inputs[0], *indices = call->inputs[1];
    if (!skf__check_integers(indices, who, "the indices, which come first,"))
        return false;
    if (weight->shape.rank != 2)
        return skf__fail(SKF_ESHAPE, who, "weight %s is not [rows, width]", SKF__DIMS_TEXT(&weight->shape));
    if (indices->shape.rank == SKF_MAX_RANK)
        return skf__fail(SKF_ELIMIT, who, "the result would have more than %d axes", SKF_MAX_RANK);
    const int64_t rows = weight->shape.dim[0];
    if (attrs->skips && (attrs->skipped < -rows || attrs->skipped >= rows))
        return skf__fail(SKF_EINVAL, who, "padding_index %lld is not a row of weight %s", (long long)attrs->skipped,
                         SKF__DIMS_TEXT(&weight->shape));
    attrs->skipped += attrs->skipped < 0 ? rows : 0;
    skf_dims shape = indices->shape;
    shape.dim[shape.rank++] = weight->shape.dim[1];
    return check_has_positions(indices, rows, who) && skf__set_output(call, 0, &shape, weight->dtype) &&
           skf__set_order(call, 0, skf__row_major());
}

static void embedding_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf__port *weight = skf__input_port(pass, 0);
    const skf_tensor indices = skf_reshape(skf__saved(pass, 1), SKF_DIMS(-1));
    const skf_tensor rows = skf_reshape(grad, SKF_DIMS(skf_numel(indices), weight->shape.dim[1]));
    input_grads[0] = table_gradient(pass, rows, indices);
}

static bool infer_scatter(skf__call *call)
{
    const skf__index_attrs *attrs = call->attrs;
    const skf__tensor *x = call->inputs[0], *source = call->inputs[2];
    skf_dims list;
    if (!infer_list(call, &list))
        return false;
    bool fits = source->shape.rank == list.rank;
    for (int32_t axis = 0; axis < list.rank; axis++)
        fits &=
            attrs->per_element ? source->shape.dim[axis] >= list.dim[axis] : source->shape.dim[axis] == list.dim[axis];
    if (!fits)
        return skf__fail(SKF_ESHAPE, call->op->name, "source %s must be %s%s", SKF__DIMS_TEXT(&source->shape),
                         attrs->per_element ? "at least " : "", SKF__DIMS_TEXT(&list));
    if (source->dtype != x->dtype && !(skf__is_float(x->dtype) && skf__is_float(source->dtype)))
        return skf__fail(SKF_EDTYPE, call->op->name, "cannot add a source of %s to an input of %s",
                         skf__dtype_name(source->dtype), skf__dtype_name(x->dtype));
    return skf__set_output_in_order(call, &x->shape, skf__promote(x->dtype, source->dtype));
}

static bool infer_gather_backward(skf__call *call)
{
    const skf__index_attrs *attrs = call->attrs;
    return skf__set_output(call, 0, &attrs->shape, call->inputs[2]->dtype) && skf__set_order(call, 0, attrs->order);
}

/* Counts the positions by a hash of them, which can only overstate how often one of them comes. */
static bool may_be_crowded(const skf__tensor *positions)
{
    enum { BUCKET_BITS = 13 };
    uint16_t counts[1 << BUCKET_BITS] = {0};
    const uint64_t *values = skf__access(positions);
    for (int64_t i = 0; i < positions->numel; i++)
        if (++counts[values[i] * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)] > SKF__LONGEST_RUNNING_SUM)
            return true;
    return false;
}

skf_dtype skf__sum_dtype(skf_dtype dtype, const skf__tensor *positions)
{
    const bool widens = skf__compute_dtype(dtype) == SKF_F32 && positions->numel > SKF__LONGEST_RUNNING_SUM &&
                        (!positions->device->is_host || may_be_crowded(positions));
    return widens ? SKF_F64 : skf__compute_dtype(dtype);
}

/* Any cell may be named by the whole list, so a long list is summed in f64. A list of moderate length is not, if the
 * copy of the table would cost far more than the sums, and nor is one line that is seen to be spread out. */
static skf_dtype scatter_dtype(skf_dtype dtype, const skf__tensor *index, int64_t count, int64_t length)
{
    enum { SPARSEST = 16, LONGEST_SPARSE_LIST = 1 << 16 };
    const bool is_long = count > SKF__LONGEST_RUNNING_SUM && (count > length / SPARSEST || count > LONGEST_SPARSE_LIST);
    if (!skf__is_float(dtype) || !is_long)
        return skf__compute_dtype(dtype);
    return index->numel == count ? skf__sum_dtype(dtype, index) : SKF_F64;
}

/* Sums in the output itself if that has the dtype of the sums, and otherwise in a copy that has. */
static bool scatter_kernel(skf__call *call)
{
    const skf__index_attrs *attrs = call->attrs;
    const skf__order order = call->specs[0].order;
    skf__tensor *out = call->outputs[0], *source = call->inputs[2];
    if (call->inputs[0] != out && !(call->inputs[0] ? skf__copy(out, call->inputs[0]) : skf__fill(out, 0)))
        return false;
    if (call->inputs[1]->numel == 0)
        return true;
    const skf_dims *used = attrs->per_element ? &call->inputs[1]->shape : &source->shape;
    SKF__OWNED skf__tensor *index = dense_index(call);
    if (!index)
        return false;
    const int64_t count = attrs->distinct ? 1 : skf__length(used, attrs->axis);
    const skf_dtype sums = scatter_dtype(out->dtype, index, count, skf__length(&out->shape, attrs->axis));
    SKF__OWNED skf__tensor *table = dense_corner(out, used, attrs->axis, sums, order);
    SKF__OWNED skf__tensor *list = dense_corner(source, used, -1, out->dtype, order);
    if (!table || !list)
        return false;
    const skf__scatter_add_args args = {indexing_of(call, table, index), list->dtype, sums, skf__access(table),
                                        skf__access(list)};
    const skf__tensor corner = corner_of(out, used, attrs->axis);
    return SKF__RUN(call->device, scatter_add, &args) && (table == out || skf__copy(&corner, table));
}

static void scatter_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    if (skf__wants(pass, 0))
        input_grads[0] = grad;
    if (!skf__wants(pass, 2))
        return;
    skf__index_attrs attrs = *(const skf__index_attrs *)skf__attrs(pass);
    const skf_tensor used =
        SKF__APPLY(attrs.per_element ? &op_gather : &op_index_select, &attrs, grad, skf__saved(pass, 1));
    const skf_dims shape = skf_shape(used), *source = &skf__input_port(pass, 2)->shape;
    skf_dims unused = *source;
    for (int32_t axis = 0; axis < unused.rank; axis++)
        unused.dim[axis] -= shape.dim[axis];
    input_grads[2] = skf__same_dims(&shape, source) ? used : skf_pad(used, (skf_dims){.rank = unused.rank}, unused);
}

#define INDEXING(op, ...) \
    static const skf__op op_##op = {.name = #op, .attrs_size = sizeof(skf__index_attrs), __VA_ARGS__}
#define READS .needs = {SKF__IN(1)}, .kernel = gather_kernel
#define ADDS .needs = {[2] = SKF__IN(1)}, .kernel = scatter_kernel, .backward = scatter_backward

INDEXING(gather, READS, .infer = infer_gather, .backward = gather_backward);
INDEXING(index_select, READS, .infer = infer_gather, .backward = gather_backward);
INDEXING(embedding, READS, .infer = infer_embedding, .backward = embedding_backward);
INDEXING(scatter_add, ADDS, .infer = infer_scatter);
INDEXING(index_add, ADDS, .infer = infer_scatter);
INDEXING(gather_backward, ADDS, .infer = infer_gather_backward, .optional = SKF__IN(0), .amp = SKF__AMP_NONE);

skf_tensor skf__gather(skf_tensor x, int axis, skf_tensor index, const char *who)
{
    skf__index_attrs attrs = {.axis = axis, .per_element = true, .who = who};
    return SKF__APPLY(&op_gather, &attrs, x, index);
}

skf_tensor skf__gather_backward(skf_tensor grad, skf_tensor index, const skf__port *table,
                                const skf__index_attrs *attrs)
{
    skf__index_attrs copy = *attrs;
    copy.shape = table->shape;
    copy.order = table->order;
    return SKF__APPLY(&op_gather_backward, &copy, SKF_NONE, index, grad);
}

skf_tensor skf_gather(skf_tensor x, int axis, skf_tensor index)
{
    return skf__gather(x, axis, index, NULL);
}

skf_tensor skf_index_select(skf_tensor x, int axis, skf_tensor index)
{
    return SKF__APPLY(&op_index_select, &(skf__index_attrs){.axis = axis}, x, index);
}

skf_tensor skf_scatter_add(skf_tensor x, int axis, skf_tensor index, skf_tensor source)
{
    skf__index_attrs attrs = {.axis = axis, .per_element = true};
    return SKF__APPLY(&op_scatter_add, &attrs, x, index, source);
}

skf_tensor skf_index_add(skf_tensor x, int axis, skf_tensor index, skf_tensor source)
{
    return SKF__APPLY(&op_index_add, &(skf__index_attrs){.axis = axis}, x, index, source);
}

skf_tensor skf_embedding_with(skf_tensor indices, skf_tensor weight, const skf_embedding_options *options)
{
    if (!(options = SKF__READ_OPTIONS(options, op_embedding.name)))
        return SKF__POISON;
    skf__index_attrs attrs = {.skips = options->has_padding || options->padding_index != 0,
                              .skipped = skf__integer_or_default(options->padding_index, 0)};
    return SKF__APPLY(&op_embedding, &attrs, weight, indices);
}

static bool infer_one_hot(skf__call *call)
{
    const int64_t classes = ((const skf__one_hot_attrs *)call->attrs)->classes;
    const char *who = call->op->name;
    skf_dims shape = call->inputs[0]->shape;
    if (classes < 1)
        return skf__fail(SKF_EINVAL, who, "needs at least one class, not %lld", (long long)classes);
    if (shape.rank == SKF_MAX_RANK)
        return skf__fail(SKF_ELIMIT, who, "the result would have more than %d axes", SKF_MAX_RANK);
    shape.dim[shape.rank++] = classes;
    return skf__check_integers(call->inputs[0], who, "the labels") && skf__check_shape(&shape, who) &&
           skf__set_output(call, 0, &shape, SKF_I64) && skf__set_order(call, 0, skf__row_major());
}

static bool one_hot_kernel(skf__call *call)
{
    const skf__tensor *out = call->outputs[0];
    SKF__OWNED skf__tensor *labels = skf__dense_as(call->inputs[0], SKF_I64, skf__row_major());
    SKF__OWNED skf__tensor *ones = labels ? skf__empty(&labels->shape, SKF_U8, call->device, skf__row_major()) : NULL;
    if (!ones || !skf__fill(ones, 1) || !skf__fill(out, 0))
        return false;
    const skf__indexing indexing = {.table = {labels->numel, out->numel / labels->numel, 1},
                                    .count = 1,
                                    .index = skf__access(labels),
                                    .per_element = true,
                                    .skipped = -1,
                                    .who = call->op->name};
    const skf__scatter_add_args args = {indexing, SKF_U8, SKF_I64, skf__access(out), skf__access(ones)};
    return SKF__RUN(call->device, scatter_add, &args);
}

static const skf__op op_one_hot = {
    .name = "one_hot",
    .attrs_size = sizeof(skf__one_hot_attrs),
    .amp = SKF__AMP_NONE,
    .infer = infer_one_hot,
    .kernel = one_hot_kernel,
};

skf_tensor skf_one_hot(skf_tensor labels, int64_t classes)
{
    return SKF__APPLY(&op_one_hot, &(skf__one_hot_attrs){classes}, labels);
}

const skf__op *const skf__ops_index[] = {&op_gather,    &op_index_select,    &op_embedding, &op_scatter_add,
                                         &op_index_add, &op_gather_backward, &op_one_hot,   NULL};
