/* The kernel of linear_cross_entropy: a piece's logits become its loss and its gradients before the next is made. */
#include "device/kernels/softmax.h"
#include "ops/nn/head_loss.h"

enum {
    PIECE_LOGITS = 3 << 22,
    FEWEST_POSITIONS = 128, /* in a piece, or reading the weight would take longer than multiplying by it */
    SLAB_VALUES = 1 << 20,  /* of the weight's gradient, added while they are in the cache */
};

/* The tensors that have a row for each position, or NULL. From LOSSES on they are written. */
enum { X, LABELS, FACTORS, LOSSES, X_GRAD, ROW_TENSORS };

typedef struct {
    const skf__call *call;
    skf__weight weight;
    skf__tensor *bias;
    skf__tensor *rows[ROW_TENSORS];
    int64_t lengths[ROW_TENSORS]; /* of those rows */
    /* Room for one piece: */
    skf__tensor *logits, *logits_grad, *statistics, *sum, *ones;
} work;

static void release_work(work *w)
{
    skf__tensor *const own[] = {w->weight.values, w->weight.scales, w->bias, w->logits,
                                w->logits_grad,   w->statistics,    w->sum,  w->ones};
    for (size_t i = 0; i < SKF__COUNT(own); i++)
        skf__release(own[i]);
    for (int32_t i = 0; i < ROW_TENSORS; i++)
        skf__release(w->rows[i]);
}

static skf__tensor *new_matrix(const work *w, int64_t rows, int64_t length, skf_dtype dtype)
{
    return skf__empty(&SKF_DIMS(rows, length), dtype, w->call->device, skf__row_major());
}

static skf__tensor rows_of(const skf__tensor *t, int64_t length, int64_t first, int64_t count)
{
    const skf__tensor all = skf__as_rows(t, length);
    return skf__part_of(&all, 0, first, count);
}

/* total += grad^T x, or = for the first piece. */
static bool add_product(const work *w, const skf__tensor *total, const skf__tensor *grad, const skf__tensor *x,
                        bool is_first)
{
    const int64_t classes = grad->shape.dim[1], width = x->shape.dim[1];
    const skf__tensor whole = skf__as_rows(total, width);
    if (is_first && total->dtype == x->dtype)
        return skf__multiply_matrices(w->call, &whole, (skf__factors){grad, x, .transposes_a = true});
    const int64_t slab = skf__min(skf__ceil_div(SLAB_VALUES, width), classes);
    SKF__OWNED skf__tensor *room = new_matrix(w, slab, width, x->dtype);
    bool ok = room != NULL;
    for (int64_t first = 0; ok && first < classes; first += slab) {
        const int64_t count = skf__min(slab, classes - first);
        const skf__tensor term = rows_of(room, width, 0, count), part = skf__part_of(&whole, 0, first, count);
        const skf__tensor columns = skf__part_of(grad, 1, first, count);
        ok = skf__multiply_matrices(w->call, &term, (skf__factors){&columns, x, .transposes_a = true}) &&
             (is_first ? skf__copy(&part, &term) : skf__accumulate(&part, &term));
    }
    return ok;
}

static bool add_gradients(const work *w, const skf__tensor *piece, const skf__tensor *grad, bool is_first)
{
    const skf__tensor *weight_grad = w->call->outputs[1 + SKF__HEAD_WEIGHT];
    const skf__tensor *bias_grad = w->call->outputs[1 + SKF__HEAD_BIAS];
    if ((w->rows[X_GRAD] && !skf__multiply_by_weight(w->call, &piece[X_GRAD], grad, w->weight, NULL, true)) ||
        (weight_grad && !add_product(w, weight_grad, grad, &piece[X], is_first)))
        return false;
    SKF__OWNED skf__tensor *ones = bias_grad ? new_matrix(w, grad->shape.dim[0], 1, grad->dtype) : NULL;
    return !bias_grad || (ones && skf__fill(ones, 1) && add_product(w, bias_grad, grad, ones, is_first));
}

static bool run_piece(const work *w, int64_t first, int64_t count)
{
    const skf__head_attrs *attrs = w->call->attrs;
    const int64_t classes = w->logits->shape.dim[1];
    skf__tensor piece[ROW_TENSORS];
    for (int32_t i = 0; i < ROW_TENSORS; i++)
        piece[i] = w->rows[i] ? rows_of(w->rows[i], w->lengths[i], first, count) : *w->ones;
    const skf__tensor logits = rows_of(w->logits, classes, 0, count);
    const skf__labelled_logits input = {.lines = {count, classes, 1},
                                        .dtype = logits.dtype,
                                        .reduction = attrs->sums ? SKF_REDUCE_SUM : SKF_REDUCE_NONE,
                                        .smoothing = attrs->smoothing,
                                        .logits = skf__access(&logits),
                                        .labels = skf__access(&piece[LABELS]),
                                        .statistics = skf__access(w->statistics)};
    const skf__cross_entropy_args loss = {input, w->sum->dtype, skf__access(attrs->sums ? w->sum : &piece[LOSSES])};
    if (!skf__multiply_by_weight(w->call, &logits, &piece[X], w->weight, w->bias, false) ||
        !SKF__RUN(w->call->device, cross_entropy, &loss) ||
        (attrs->sums && !skf__accumulate(w->call->outputs[0], w->sum)))
        return false;
    if (!attrs->gradients)
        return true;
    const skf__tensor grad = rows_of(w->logits_grad, classes, 0, count);
    const skf__cross_entropy_backward_args backward = {input, skf__access(&piece[FACTORS]), skf__access(&grad)};
    return SKF__RUN(w->call->device, cross_entropy_backward, &backward) && add_gradients(w, piece, &grad, first == 0);
}

static bool run_pieces(work *w)
{
    const skf__call *call = w->call;
    const int64_t positions = w->rows[LABELS]->numel, classes = w->weight.values->shape.dim[0];
    if (positions == 0) {
        for (int32_t i = 1; i <= SKF__HEAD_GRADIENTS; i++)
            if (call->outputs[i] && !skf__fill(call->outputs[i], 0))
                return false;
        return true;
    }
    const int64_t pieces = skf__ceil_div(positions, skf__max(PIECE_LOGITS / classes, FEWEST_POSITIONS));
    const int64_t size = skf__ceil_div(positions, pieces);
    const skf_dtype dtype = w->rows[X]->dtype, wide = call->outputs[0]->dtype;
    w->logits = new_matrix(w, size, classes, dtype);
    w->statistics = new_matrix(w, 2 * size + 1, 1, wide);
    w->ones = new_matrix(w, size, 1, wide);
    w->sum = skf__empty(&(skf_dims){0}, wide, call->device, skf__row_major());
    if (!w->logits || !w->statistics || !w->ones || !w->sum || !skf__fill(w->ones, 1))
        return false;
    /* The host's kernel reads each logit just before it writes that one's gradient. */
    const bool needs_room = ((const skf__head_attrs *)call->attrs)->gradients && !call->device->is_host;
    w->logits_grad = needs_room ? new_matrix(w, size, classes, dtype) : skf__retain(w->logits);
    bool ok = w->logits_grad != NULL;
    for (int64_t first = 0; ok && first < positions; first += size)
        ok = run_piece(w, first, skf__min(size, positions - first));
    return ok;
}

/* On the host: copies the rows whose labels count from `all` to `kept`, or back. */
static void move_rows(const skf__tensor *all, const skf__tensor *kept, const skf__tensor *labels, bool back)
{
    const size_t bytes = skf__bytes(all) / (size_t)labels->numel;
    const int64_t *label = skf__access(labels);
    char *whole = skf__access(all), *part = skf__access(kept);
    for (int64_t i = 0; i < labels->numel; i++, whole += bytes)
        if (label[i] != SKF_IGNORE) {
            memcpy(back ? whole : part, back ? part : whole, bytes);
            part += bytes;
        }
}

/* Leaves out the positions that count for nothing, where that takes no wait for a device. */
static bool run_counted(work *w)
{
    const skf__tensor *labels = w->rows[LABELS];
    int64_t counted = labels->numel;
    for (int64_t i = 0; labels->device->is_host && i < labels->numel; i++)
        counted -= ((const int64_t *)skf__access(labels))[i] == SKF_IGNORE;
    if (counted == labels->numel)
        return run_pieces(w);
    skf__tensor *all[ROW_TENSORS];
    memcpy(all, w->rows, sizeof all);
    bool ok = true;
    for (int32_t i = 0; i < ROW_TENSORS; i++) {
        w->rows[i] = all[i] && ok ? new_matrix(w, counted, w->lengths[i], all[i]->dtype) : NULL;
        ok = ok && (w->rows[i] || !all[i]);
        if (w->rows[i] && i < LOSSES)
            move_rows(all[i], w->rows[i], labels, false);
    }
    ok = ok && run_pieces(w);
    for (int32_t i = LOSSES; ok && i < ROW_TENSORS; i++)
        if (all[i] && (ok = skf__fill(all[i], 0)))
            move_rows(all[i], w->rows[i], labels, true);
    for (int32_t i = 0; i < ROW_TENSORS; i++)
        skf__release(all[i]);
    return ok;
}

/* An absent input stays NULL. SKF_DEFAULT_DTYPE keeps the dtype. */
static bool take_input(const skf__call *call, int32_t input, skf_dtype dtype, skf__tensor **dense)
{
    skf__tensor *t = call->inputs[input];
    *dense = t ? skf__dense_as(t, dtype ? dtype : t->dtype, skf__row_major()) : NULL;
    return *dense || !t;
}

bool skf__head_loss_kernel(skf__call *call)
{
    const bool sums = ((const skf__head_attrs *)call->attrs)->sums;
    const skf__tensor *x = call->inputs[SKF__HEAD_X];
    skf__tensor *loss = call->outputs[0], *x_grad = call->outputs[1 + SKF__HEAD_X];
    const int64_t width = x->shape.dim[x->shape.rank - 1];
    __attribute__((cleanup(release_work))) work w = {
        call, .rows = {[LOSSES] = sums ? NULL : skf__retain(loss), [X_GRAD] = x_grad ? skf__retain(x_grad) : NULL},
        .lengths = {[X] = width, [LABELS] = 1, [FACTORS] = 1, [LOSSES] = 1, [X_GRAD] = width}};
    w.weight.values = skf__packed(call->inputs[SKF__HEAD_WEIGHT], skf__row_major());
    w.rows[LABELS] = skf__dense_as(call->inputs[SKF__HEAD_LABELS], SKF_I64, skf__row_major());
    if (!w.weight.values || !w.rows[LABELS] || !take_input(call, SKF__HEAD_SCALES, SKF_DEFAULT_DTYPE, &w.weight.scales))
        return false;
    const skf_dtype dtype = skf__product_dtype(w.weight, x->dtype);
    return take_input(call, SKF__HEAD_X, dtype, &w.rows[X]) && take_input(call, SKF__HEAD_BIAS, dtype, &w.bias) &&
           take_input(call, SKF__HEAD_FACTORS, loss->dtype, &w.rows[FACTORS]) && (!sums || skf__fill(loss, 0)) &&
           run_counted(&w);
}
