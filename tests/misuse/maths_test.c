/* Misuse of linear algebra, of the ops on images and boxes, of the CTC loss, of recurrent layers and of L-BFGS. */
#include "tests/misuse/misuse.h"

MISUSE(einsum)
{
    reshape_round(2);
    const char *valid = PICK(const char *, "ij,ij->i", "ij,kj", "...j,...j->...", "ij, ij -> ji", "Ab,...->b");
    const char *invalid =
        PICK(const char *, "ij,jk->ik", "ij,ij->ii", "i.j,ij", "ij,ij->k", "ij,ij->i->j", "ij", "ii,jj", ",", "ij,ij-",
             "ij,...ij...", "abcdefghi,ij", "ij,ij,ij", "ij,kl->ij,kl", "ij,i\377");
    const skf_tensor *operands = parts();
    /* A sum over an expanded operand of 2^44 elements is valid, and needs no memory that could run out first. */
    bool vast = false;
    for (int i = 0; operands && i < MOST_PARTS; i++)
        vast |= skf_numel(operands[i]) > INT32_MAX;
    skf_error_clear();
    TRY(einsum, text(vast ? "...,..." : wild() ? invalid : valid), operands, wild() ? up_to(MOST_PARTS) : 2);
}

/* Positive definite, unless spoiled. */
static skf_tensor matrices(void)
{
    const int64_t size = rarely(8) ? 17 * below(2) : 1 + below(3);
    now.shape = flag() ? SKF_DIMS(size, size) : SKF_DIMS(rarely(8) ? 0 : 2, size, size);
    if (wild())
        return tensor();
    const skf_tensor diagonal = skf_mul(skf_eye(size, size, .dtype = now.dtype), skf_scalar(32));
    return skf_to(skf_add(skf_rand(now.shape, .dtype = now.dtype), diagonal), .requires_grad = flag());
}

static skf_tensor right_side(void)
{
    return shaped(flag() ? SKF_DIMS(length(-1)) : flag() ? SKF_DIMS(length(-1), 5) : SKF_DIMS(3, 1, length(-1), 2));
}

#define TRIANGLE OPTIONS(skf_triangle_options, .upper = flag())
MISUSE_CALL(solve, matrices(), right_side())
MISUSE_CALL(solve_triangular_with, matrices(), right_side(), TRIANGLE)
MISUSE_CALL(inverse, matrices())
MISUSE_CALL(cholesky_with, matrices(), TRIANGLE)

MISUSE(slogdet_with)
{
    skf_tensor sign = SKF_NONE;
    TRY(slogdet_with, matrices(), OPTIONS(skf_slogdet_options, .sign = MAYBE(&sign)));
    follow(sign);
}

MISUSE(grid_sample_with)
{
    const int32_t spatial = 1 + below(3);
    skf_dims grid = reshape_round(2 + spatial);
    for (int32_t i = 1; i <= spatial; i++)
        grid.dim[i] = rarely(8) ? 0 : 1 + below(3);
    grid.dim[spatial + 1] = spatial;
    TRY(grid_sample_with, tensor(), shaped(grid),
        OPTIONS(skf_grid_sample_options, .mode = choice(3), .padding = choice(3), .align_corners = flag()));
}

MISUSE_CALL(pixel_shuffle, shaped(SKF_DIMS(below(3), 8, 2, 3)), number(2))
MISUSE_CALL(pixel_unshuffle, shaped(SKF_DIMS(below(3), 4, 6)), number(2))

MISUSE(nms_with)
{
    const int64_t count = below(6);
    TRY(nms_with, shaped(SKF_DIMS(count, 4)), shaped(SKF_DIMS(count)), real(0.5),
        OPTIONS(skf_nms_options, .classes = flag() ? indices(SKF_DIMS(count), 2) : SKF_NONE,
                .limit = number(below(3))));
}

MISUSE(roi_align_with)
{
    reshape_round(4);
    const skf_tensor corners = skf_uniform(SKF_DIMS(below(4), 4), -3, 6);
    const skf_tensor boxes = wild() ? shaped(SKF_DIMS(2, 5)) : skf_pad(corners, SKF_DIMS(1), SKF_DIMS(0));
    TRY(roi_align_with, tensor(), boxes,
        OPTIONS(skf_roi_align_options, .size = small(2), .sizes = {STRAY, STRAY}, .scale = real(MAYBE(0.5)),
                .samples = small(below(3)), .aligned = flag(), .max = flag()));
}

MISUSE(ctc_loss_with)
{
    const int64_t batch = rarely(8) ? 0 : 2;
    const bool joined = flag();
    const skf_tensor lengths = wild() ? indices(SKF_DIMS(batch), 4) : skf_full(SKF_DIMS(batch), 2, .dtype = SKF_I64);
    TRY(ctc_loss_with, shaped(SKF_DIMS(4, batch, 3)), indices(joined ? SKF_DIMS(2 * batch) : SKF_DIMS(batch, 2), 2),
        OPTIONS(skf_ctc_options, .reduction = choice(3),
                .input_lengths = flag() ? indices(SKF_DIMS(batch), 5) : SKF_NONE,
                .target_lengths = joined || flag() ? lengths : SKF_NONE, .blank = number(2), .zero_infinity = flag()));
}

MISUSE(nn_gru_cell_with)
{
    TRY(nn_gru_cell_with, number(reshape_round(2).dim[1]), number(2),
        OPTIONS(skf_nn_lstm_cell_options, .no_bias = flag()));
}

MISUSE(nn_gru_with)
{
    now.shape = SKF_DIMS(2, below(3), 3);
    TRY(nn_gru_with, number(3), number(2),
        OPTIONS(skf_nn_lstm_options, .dropout = real(MAYBE(0.5)), .layers = small(below(3)), .bidirectional = flag(),
                .batch_first = flag(), .no_bias = flag()));
}

MISUSE(nn_recurrent_forward_with)
{
    skf_module *m = module_of(RECURRENT);
    if (flag())
        own(MODULE, m = skf_nn_gru(4, 2));
    skf_nn_lstm_state state = {optional(SKF_DIMS(1, length(1), 2)), wild() ? tensor() : SKF_NONE};
    TRY(nn_recurrent_forward_with, m, tensor(),
        OPTIONS(skf_nn_recurrent_options, .state = MAYBE(&state),
                .lengths = flag() ? indices(SKF_DIMS(length(1)), length(0) + 1) : SKF_NONE));
    follow(state.h);
}

MISUSE_CALL(lbfgs_with, module(), real(1),
            OPTIONS(skf_lbfgs_options, .iterations = small(2), .evaluations = small(0), .history = small(MAYBE(2)),
                    .tolerance_grad = real(0), .tolerance_change = real(0), .no_line_search = flag()))

typedef struct {
    skf_optimizer *optimizer;
    skf_module *module;
    skf_tensor x, stray;
    int calls, failing_call;
} objective;

static skf_tensor loss_of(void *user)
{
    objective *f = user;
    if (++f->calls != f->failing_call)
        return skf_sum(skf_square(skf_forward(f->module, f->x)));
    now.unruly = true;
    if (one_in(4))
        skf_optimizer_minimize(f->optimizer, loss_of, f);
    else if (one_in(4))
        skf_optimizer_free(f->optimizer);
    return f->stray;
}

MISUSE(optimizer_minimize)
{
    objective f = {.module = module_of(LINEAR)};
    skf_error_clear();
    if (flag())
        own(OPTIMIZER, f.optimizer = skf_lbfgs(f.module, 1, .iterations = 3, .history = 2, .no_line_search = flag()));
    else
        f.optimizer = optimizer_of(f.module);
    f.x = untracked(now.shape);
    f.stray = flag() ? no_tensor() : skf_full(flag() ? SKF_DIMS(1) : SKF_DIMS(2), NAN);
    f.failing_call = wild() ? 1 + below(3) : 0;
    TRY(optimizer_minimize, f.optimizer, OR_NULL(loss_of), &f);
}
