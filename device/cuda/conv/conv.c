/* Routes a convolution: to cuBLASLt if it is 1x1, to cuDNN, on padded copies if need be, or to the plain kernel.
 * Where there are several routes, a large convolution takes the one that measures fastest. */
#include "device/cuda/runtime/libraries.h"
#include "device/kernels/map.h"
#include "device/kernels/matmul.h"

#include <inttypes.h>

enum { BOX_RANK = 2 + SKF__WINDOW_AXES };
/* With fewer elements than this for each processor, any route takes about as long as a launch. */
enum { SMALLEST_RACED = 2048 };

/* Without a measurement, the first that applies is taken, but never the fused one. */
typedef enum { AS_PRODUCT, SEPARATE, FUSED, ROUTES } route;

/* x or w, with its logical axes. */
typedef struct {
    void *data;
    int64_t shape[BOX_RANK];
} box;

static bool is_pointwise(const skf__conv_args *args)
{
    bool pointwise = args->channels_last && args->groups == 1;
    for (int i = 0; i < SKF__WINDOW_AXES; i++) {
        const skf__window_axis *axis = &args->window.axis[i];
        pointwise &= axis->kernel == 1 && axis->stride == 1 && axis->before == 0 && axis->input == axis->output;
    }
    return pointwise;
}

static bool run_pointwise(skf__device *device, const skf__conv_args *args)
{
    const int64_t cells = args->batch * skf__window_inputs(&args->window);
    const int64_t in = args->in_channels, out = args->out_channels;
    const bool forward = args->pass == SKF__CONV_FORWARD, weight = args->pass == SKF__CONV_WEIGHT_GRADIENT;
    /* y = x w^T, dx = dy w, and dw = dy^T x. */
    const skf__matmul_args product = {
        .dtype = args->dtype,
        .flags =
            (args->flags & SKF__MODE_DETERMINISTIC) | (args->flags & SKF__MODE_TF32_CONV ? SKF__MODE_TF32_MATMUL : 0),
        .rows = weight ? out : cells,
        .columns = forward ? out : in,
        .depth = forward  ? in
                 : weight ? cells
                          : out,
        .a = {.data = forward ? args->x : args->y, .transposed = weight, .leading = forward ? in : out},
        .b = {.data = weight ? args->x : args->w, .transposed = forward, .leading = in},
        .out = forward  ? args->y
               : weight ? args->w
                        : args->x,
        .bias = args->bias,
        .epilogue = args->epilogue,
    };
    return skf__cuda_matmul(device, &product);
}

static box box_of(const skf__conv_args *args, bool is_weight)
{
    box result = {is_weight ? args->w : args->x,
                  {is_weight ? args->out_channels : args->batch, args->in_channels / (is_weight ? args->groups : 1)}};
    for (int i = 0; i < SKF__WINDOW_AXES; i++)
        result.shape[2 + i] = is_weight ? args->window.axis[i].kernel : args->window.axis[i].input;
    return result;
}

static int64_t count_of(const box *b)
{
    return b->shape[0] * b->shape[1] * b->shape[2] * b->shape[3] * b->shape[4];
}

/* Gives each cell of `to` the cell of `from` that lies `shift` before it, or zero where there is none. */
static bool copy_box(skf__device *device, const skf__conv_args *args, const box *to, const box *from,
                     const int64_t shift[BOX_RANK])
{
    static const int orders[2][BOX_RANK] = {{0, 1, 2, 3, 4}, {0, 2, 3, 4, 1}};
    const skf_dtype dtype = args->dtype, compute = skf__compute_dtype(dtype);
    skf__map_args copy = {.compute = compute, .rank = BOX_RANK, .out.dtype = dtype, .in[0].dtype = dtype};
    int64_t to_stride = 1, from_stride = 1, to_offset = 0, from_offset = 0, copied = 1;
    for (int place = BOX_RANK - 1; place >= 0; place--) {
        const int axis = orders[args->channels_last][place];
        const int64_t first = skf__max(shift[axis], 0),
                      end = skf__min(to->shape[axis], from->shape[axis] + shift[axis]);
        copy.shape[place] = skf__max(end - first, 0);
        copy.out.strides[place] = to_stride;
        copy.in[0].strides[place] = from_stride;
        to_offset += first * to_stride;
        from_offset += (first - shift[axis]) * from_stride;
        to_stride *= to->shape[axis];
        from_stride *= from->shape[axis];
        copied *= copy.shape[place];
    }
    const skf__map_args clear = {.compute = compute,
                                 .rank = 1,
                                 .shape = {count_of(to)},
                                 .out = {.data = to->data, .dtype = dtype, .strides = {1}},
                                 .in[0].dtype = dtype};
    if (copied < count_of(to) && !skf__cuda_map(device, &clear))
        return false;
    if (copied == 0)
        return true;
    copy.out.data = (char *)to->data + (size_t)to_offset * skf__dtype_size(dtype);
    copy.in[0].data = (char *)from->data + (size_t)from_offset * skf__dtype_size(dtype);
    return skf__cuda_map(device, &copy);
}

/* The same convolution in the form that cuDNN has engines for: even padding, and whole groups of four channels for the
 * tensor cores. `shift` receives the cells of padding that become part of x. */
static skf__conv_args regular_form(const skf__conv_args *args, int64_t shift[BOX_RANK])
{
    skf__conv_args form = *args;
    if (args->in_channels == 3 && args->groups == 1 && args->channels_last && skf__is_low(args->dtype) &&
        skf__cuda_uses(SKF__PATH_PADDING))
        form.in_channels = 4;
    for (int i = 0; i < SKF__WINDOW_AXES; i++) {
        skf__window_axis *axis = &form.window.axis[i];
        const int64_t room = axis->input + 2 * axis->before - skf__window_extent(axis);
        if (room < 0 || room / axis->stride + 1 != axis->output) {
            shift[2 + i] = axis->before;
            axis->input = (axis->output - 1) * axis->stride + skf__window_extent(axis);
            axis->before = 0;
        }
        axis->after = axis->before;
    }
    return form;
}

/* Gives `copy` memory of its own if it is not the same as `original`, and fills it if it is an input. */
static bool stand_in(skf__device *device, const skf__conv_args *args, const box *original, box *copy,
                     const int64_t shift[BOX_RANK], bool is_input, skf__memory *memory)
{
    const bool same_cells = memcmp(original->shape + 2, copy->shape + 2, SKF__WINDOW_AXES * sizeof *copy->shape) == 0 &&
                            (shift[2] | shift[3] | shift[4]) == 0;
    if (same_cells && original->shape[1] == copy->shape[1])
        return true;
    size_t bytes = skf__dtype_size(args->dtype);
    for (int axis = 0; axis < BOX_RANK; axis++)
        if (__builtin_mul_overflow(bytes, (size_t)copy->shape[axis], &bytes))
            return skf__fail(SKF_ELIMIT, "conv", "the padded input is too large");
    *memory = skf__allocate(device, bytes);
    copy->data = memory->data;
    if (!copy->data || !is_input)
        return copy->data != NULL;
    return same_cells ? skf__cuda_widen(device, copy->data, original->data, count_of(copy) / copy->shape[1])
                      : copy_box(device, args, copy, original, shift);
}

static skf__outcome run_cudnn(skf__device *device, const skf__conv_args *args)
{
    static const int64_t none[BOX_RANK];
    int64_t shift[BOX_RANK] = {0};
    skf__conv_args form = regular_form(args, shift);
    const box x = box_of(args, false), w = box_of(args, true);
    box form_x = box_of(&form, false), form_w = box_of(&form, true);
    const bool writes_x = args->pass == SKF__CONV_INPUT_GRADIENT, writes_w = args->pass == SKF__CONV_WEIGHT_GRADIENT;
    SKF__WORKSPACE skf__memory x_memory = {0};
    SKF__WORKSPACE skf__memory w_memory = {0};
    if (!stand_in(device, args, &x, &form_x, shift, !writes_x, &x_memory) ||
        !stand_in(device, args, &w, &form_w, none, !writes_w, &w_memory))
        return SKF__FAILED;
    form.x = form_x.data;
    form.w = form_w.data;
    const skf__outcome outcome = skf__cudnn_conv(device, &form);
    if (outcome != SKF__DONE)
        return outcome;
    const int64_t back[BOX_RANK] = {0, 0, -shift[2], -shift[3], -shift[4]};
    if (writes_x && x_memory.data && !copy_box(device, args, &x, &form_x, back))
        return SKF__FAILED;
    return writes_w && w_memory.data && !copy_box(device, args, &w, &form_w, none) ? SKF__FAILED : SKF__DONE;
}

/* The convolution, and then a pass for the bias and the epilogue. */
static bool run_separately(skf__device *device, const skf__conv_args *args)
{
    skf__conv_args bare = *args;
    bare.bias = NULL;
    bare.epilogue = 0;
    const bool library = skf__cuda_uses(SKF__PATH_CUDNN);
    const skf__outcome outcome = library ? run_cudnn(device, &bare) : SKF__DECLINED;
    if (library && outcome == SKF__DECLINED)
        SKF__WARN_SLOW("conv",
                       "cuDNN has no plan for %" PRId64 " to %" PRId64 " channels of %s in %" PRId64
                       " MiB of workspace (SKIFF_CUDA_WORKSPACE_MB), so a much slower kernel runs",
                       args->in_channels, args->out_channels, skf__dtype_name(args->dtype),
                       skf__cuda_workspace_limit() >> 20);
    skf__cuda_host->note_kernel(outcome == SKF__DECLINED ? "plain" : "cudnn");
    if (outcome == SKF__FAILED || (outcome == SKF__DECLINED && !skf__cuda_plain_conv(device, args)))
        return false;
    const bool forward = args->pass == SKF__CONV_FORWARD;
    const int64_t cells = forward ? skf__window_outputs(&args->window) : skf__window_inputs(&args->window);
    return args->pass == SKF__CONV_WEIGHT_GRADIENT ||
           skf__cuda_epilogue(device, forward ? args->y : args->x, args->dtype,
                              args->batch * (args->channels_last ? cells : 1),
                              forward ? args->out_channels : args->in_channels, args->channels_last ? 1 : cells,
                              args->bias, args->epilogue);
}

static skf__outcome take(skf__device *device, const skf__conv_args *args, route way)
{
    if (way != FUSED)
        return (way == AS_PRODUCT ? run_pointwise : run_separately)(device, args) ? SKF__DONE : SKF__FAILED;
    const skf__outcome outcome = run_cudnn(device, args);
    if (outcome == SKF__DONE)
        skf__cuda_host->note_kernel("cudnn fused");
    return outcome;
}

typedef struct {
    skf__device *device;
    const skf__conv_args *args;
    bool applies[ROUTES];
    skf__cache_key key;
    route way;            /* that is being timed */
    skf__outcome outcome; /* of its last run */
} race;

static bool attempt(void *state, void *workspace)
{
    (void)workspace;
    race *r = state;
    r->outcome = take(r->device, r->args, r->way);
    return r->outcome == SKF__DONE;
}

/* The plan is the winner's place in a table. */
static void *run_race(skf__device *device, const void *problem, bool *failed)
{
    static route routes[ROUTES] = {AS_PRODUCT, SEPARATE, FUSED};
    race r = *(const race *)problem;
    skf__engine_choice choice;
    if (skf__cuda_capturing(device))
        return NULL;
    if (skf__cuda_recall(device, &r.key, &choice) && choice.engine < ROUTES && r.applies[choice.engine])
        return &routes[choice.engine];
    skf__thread *self = skf__cuda_host->self();
    struct skf__notes *notes = self->kernel_notes;
    self->kernel_notes = NULL; /* the log names the winner alone */
    double best = INFINITY;
    choice = (skf__engine_choice){0};
    for (r.way = 0; r.way < ROUTES && r.outcome != SKF__FAILED; r.way++) {
        const double seconds = r.applies[r.way] ? skf__cuda_time(device, 0, attempt, &r) : INFINITY;
        choice.engine = seconds < best ? (int32_t)r.way : choice.engine;
        best = fmin(best, seconds);
    }
    self->kernel_notes = notes;
    *failed = r.outcome == SKF__FAILED;
    if (*failed || best == INFINITY)
        return NULL;
    skf__cuda_remember(device, &r.key, &choice);
    return &routes[choice.engine];
}

static skf__outcome run_winner(skf__device *device, void *winner, const void *problem)
{
    return take(device, ((const race *)problem)->args, *(const route *)winner);
}

static bool is_large(const skf__device *device, const skf__conv_args *args)
{
    const int64_t elements = args->batch * skf__max(args->in_channels * skf__window_inputs(&args->window),
                                                    args->out_channels * skf__window_outputs(&args->window));
    return elements >= (int64_t)skf__gpu_of(device)->processors * SMALLEST_RACED;
}

bool skf__cuda_conv(skf__device *device, const skf__conv_args *args)
{
    static const skf__planner planner = {run_race, run_winner, NULL};
    const bool product = is_pointwise(args) && skf__cuda_uses(SKF__PATH_POINTWISE) && skf__cuda_uses(SKF__PATH_CUBLAS);
    const bool fuses = skf__cudnn_may_fuse(args) && skf__cuda_uses(SKF__PATH_EPILOGUES);
    skf__outcome outcome = SKF__DECLINED;
    if ((product || fuses) && skf__cuda_uses(SKF__PATH_CUDNN) && skf__cuda_tunes(args->flags) &&
        is_large(device, args)) {
        /* Any route runs at any alignment, or declines. */
        static const int64_t alignments[] = {1, 1, 1, 1};
        race r = {
            device, args, {product, true, fuses}, .key = skf__conv_key(args, alignments, skf__cuda_workspace_limit())};
        r.key.word[0] = SKF__KEY_ROUTE;
        r.key.word[SKF__KEY_WORDS - 1] = product + 2 * fuses;
        outcome = skf__cuda_run_plan(device, &planner, &r.key, &r);
    }
    return (outcome == SKF__DECLINED ? take(device, args, product ? AS_PRODUCT : SEPARATE) : outcome) == SKF__DONE;
}
