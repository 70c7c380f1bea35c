/* The map kernel: walks strided operands in runs, converts each to the compute type, and applies a formula. */
#include "device/kernels/map.h"

#include "device/cpu/map/bitwise.h"
#include "device/cpu/product/block.h"

/* TILE bounds both sides of a block in which operands that run along different axes stay in the cache. */
enum { RUN = SKF__RUN_LENGTH, TILE = 64, SHORT_ROW = 8 };

/* The work is a grid of blocks, of `rows` along `across` by `length` along `along`, for each place on the other axes.
 */
typedef struct {
    const skf__map_args *args;
    int32_t inputs;
    int32_t along, across; /* `across` is -1 at rank 1 */
    int64_t length, rows;
    bool transposes; /* it copies f32 that is dense across to f32 that is dense along */
    int64_t blocks[SKF_MAX_RANK];
    bool *divided_by_zero;      /* atomic; NULL unless the formula divides integers */
    skf__bitwise_loop *bitwise; /* if the formula runs in the output's dtype */
} walk;

typedef struct {
    _Alignas(64) double runs[SKF__MAP_INPUTS + 1][RUN];
} scratch;

/* With no conversion, bits move as they are. */
static void move(void *to, int64_t to_stride, const void *from, int64_t from_stride, size_t size, int64_t count)
{
#define MOVE(Bits)                      \
    for (int64_t i = 0; i < count; i++) \
    memcpy((Bits *)to + i * to_stride, (const Bits *)from + i * from_stride, sizeof(Bits))
    if (to_stride == 1 && from_stride == 1)
        memmove(to, from, size * (size_t)count);
    else if (size == 4)
        MOVE(uint32_t);
    else if (size == 2)
        MOVE(uint16_t);
    else if (size == 8)
        MOVE(uint64_t);
    else
        MOVE(uint8_t);
#undef MOVE
}

static void spread(void *run, skf_dtype compute, const void *value, skf_dtype dtype, int64_t count)
{
    union {
        uint32_t narrow;
        uint64_t wide;
    } bits;
    memmove(&bits, SKF__SIMD(load)(&bits, compute, value, dtype, 0, 1), skf__dtype_size(compute));
    if (compute == SKF_F32)
        for (int64_t i = 0; i < count; i++)
            memcpy((uint32_t *)run + i, &bits.narrow, sizeof bits.narrow);
    else
        for (int64_t i = 0; i < count; i++)
            memcpy((uint64_t *)run + i, &bits.wide, sizeof bits.wide);
}

/* `offsets` has one entry for each input, and then the output's. */
static void map_run(const walk *w, scratch *space, const int64_t *offsets, int64_t count)
{
    const skf__map_args *args = w->args;
    void *out = skf__element(args->out.data, args->out.dtype, offsets[SKF__MAP_INPUTS]);
    const int64_t stride = args->out.strides[w->along];
    const bool copies = args->formula == SKF__FORMULA_COPY;
    const void *values[SKF__MAP_INPUTS] = {NULL};
    for (int32_t i = 0; i < w->inputs; i++) {
        const skf__operand *in = &args->in[i];
        values[i] = space->runs[i];
        if (!in->data)
            continue;
        const void *data = skf__element(in->data, in->dtype, offsets[i]);
        if (copies && in->dtype == args->out.dtype) {
            move(out, stride, data, in->strides[w->along], skf__dtype_size(in->dtype), count);
            return;
        }
        void *run = copies ? skf__staging(space->runs[i], args->compute, out, args->out.dtype, stride) : space->runs[i];
        if (in->strides[w->along] == 0) {
            spread(run, args->compute, data, in->dtype, count);
            values[i] = run;
        } else {
            values[i] = SKF__SIMD(load)(run, args->compute, data, in->dtype, in->strides[w->along], count);
        }
    }
    for (int64_t i = 0; w->divided_by_zero && w->inputs > 1 && i < count; i++)
        if (skf__divides_by_zero(args->formula, ((const int64_t *)values[0])[i], ((const int64_t *)values[1])[i]))
            __atomic_store_n(w->divided_by_zero, true, __ATOMIC_RELAXED);
    if (!copies) {
        void *result = skf__staging(space->runs[SKF__MAP_INPUTS], args->compute, out, args->out.dtype, stride);
        SKF__SIMD(formula)
        (args->formula, args->compute, result, values[0], values[1], values[2], args->p, args->q, count);
        values[0] = result;
    }
    SKF__SIMD(store)(out, args->out.dtype, stride, values[0], args->compute, count);
}

static skf__bitwise_loop *find_bitwise(const skf__map_args *args, int32_t inputs)
{
    const skf_dtype dtype = args->out.dtype;
    for (int32_t i = 0; i < inputs; i++) {
        const skf__operand *in = &args->in[i];
        if (args->compute != SKF_I64 ||
            (in->data ? in->dtype != dtype : !skf__holds(dtype, (double)in->constant.integer)))
            return NULL;
    }
    return args->out.strides[args->rank - 1] == 1 ? SKF__SIMD(bitwise_loop)(args->formula, dtype) : NULL;
}

static void map_bits(const walk *w, scratch *space, const int64_t *offsets, int64_t count)
{
    const skf__map_args *args = w->args;
    const skf_dtype dtype = args->out.dtype;
    const void *values[2] = {space->runs[0], space->runs[1]};
    for (int32_t i = 0; i < w->inputs; i++) {
        const skf__operand *in = &args->in[i];
        if (in->data && in->strides[w->along] == 1)
            values[i] = skf__element(in->data, dtype, offsets[i]);
        else if (in->data)
            move(space->runs[i], 1, skf__element(in->data, dtype, offsets[i]), in->strides[w->along],
                 skf__dtype_size(dtype), count);
    }
    w->bitwise(skf__element(args->out.data, dtype, offsets[SKF__MAP_INPUTS]), values[0], values[1], count);
}

static void advance(const walk *w, int64_t *offsets, int32_t axis, int64_t steps)
{
    for (int32_t i = 0; i < w->inputs; i++)
        offsets[i] += steps * w->args->in[i].strides[axis];
    offsets[SKF__MAP_INPUTS] += steps * w->args->out.strides[axis];
}

static void map_blocks(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const walk *w = context;
    const skf__map_args *args = w->args;
    scratch space;
    for (int32_t i = 0; i < w->inputs; i++) {
        if (args->in[i].data)
            continue;
        void *run = space.runs[w->bitwise ? SKF__MAP_INPUTS : i];
        spread(run, args->compute, &args->in[i].constant, args->compute == SKF_I64 ? SKF_I64 : SKF_F64, w->length);
        if (w->bitwise)
            SKF__SIMD(store)(space.runs[i], args->out.dtype, 1, run, SKF_I64, w->length);
    }
    for (int64_t block = begin; block < end; block++) {
        int64_t offsets[SKF__MAP_INPUTS + 1] = {0}, count = 0, rows = 1, rest = block;
        for (int32_t axis = args->rank - 1; axis >= 0; axis--) {
            int64_t position = axis > 0 ? rest % w->blocks[axis] : rest;
            rest = axis > 0 ? rest / w->blocks[axis] : 0;
            if (axis == w->along) {
                position *= w->length;
                count = skf__min(w->length, args->shape[axis] - position);
            } else if (axis == w->across) {
                position *= w->rows;
                rows = skf__min(w->rows, args->shape[axis] - position);
            }
            advance(w, offsets, axis, position);
        }
        if (w->transposes) {
            const int64_t out_leading = args->out.strides[w->across], leading = args->in[0].strides[w->along];
            float *out = (float *)args->out.data + offsets[SKF__MAP_INPUTS];
            SKF__SIMD(transpose)(out, out_leading, (float *)args->in[0].data + offsets[0], leading, count, rows);
            continue;
        }
        for (int64_t row = 0; row < rows; row++) {
            if (row > 0)
                advance(w, offsets, w->across, 1);
            if (w->bitwise)
                map_bits(w, &space, offsets, count);
            else
                map_run(w, &space, offsets, count);
        }
    }
}

/* An axis other than the last along which an input is dense, or -1. */
static int32_t transposed_axis(const skf__map_args *args, int32_t inputs)
{
    for (int32_t i = 0; i < inputs; i++)
        for (int32_t axis = 0; axis < args->rank - 1; axis++)
            if (args->in[i].data && args->in[i].strides[axis] == 1 && args->in[i].strides[args->rank - 1] > 1)
                return axis;
    return -1;
}

static __attribute__((noinline)) bool map_strided(const skf__map_args *args, int32_t inputs)
{
    const int32_t last = args->rank - 1, transposed = transposed_axis(args, inputs);
    walk w = {.args = args, .inputs = inputs, .along = last, .across = transposed >= 0 ? transposed : last - 1};
    if (last > 0 && args->shape[last] < SHORT_ROW && args->shape[w.across] > args->shape[last]) {
        w.along = w.across;
        w.across = last;
    }
    const bool tiled = transposed >= 0 && args->shape[w.across] >= SHORT_ROW;
    w.length = skf__min(args->shape[w.along], tiled ? TILE : RUN);
    w.rows = last > 0 ? skf__min(args->shape[w.across], skf__max(4 * RUN / w.length, SHORT_ROW)) : 1;
    w.transposes = tiled && args->formula == SKF__FORMULA_COPY && args->in[0].dtype == SKF_F32 &&
                   args->out.dtype == SKF_F32 && args->in[0].strides[w.across] == 1 && args->out.strides[w.along] == 1;
    w.bitwise = w.along == last ? find_bitwise(args, inputs) : NULL;
    int64_t blocks = 1;
    for (int32_t axis = 0; axis <= last; axis++) {
        w.blocks[axis] = skf__ceil_div(args->shape[axis], axis == w.along ? w.length : axis == w.across ? w.rows : 1);
        blocks *= w.blocks[axis];
    }
    const char *division = skf__integer_division(args);
    bool divided_by_zero = false;
    w.divided_by_zero = division ? &divided_by_zero : NULL;
    skf__parallel_for(blocks, w.length * w.rows, map_blocks, &w);
    return !divided_by_zero || skf__fail(SKF_EINVAL, division, "an integer is divided by zero");
}

bool SKF__SIMD(map)(skf__device *device, const skf__map_args *args)
{
    (void)device;
    const int32_t inputs = skf__formula_inputs(args->formula);
    bool tiny = args->rank == 1 && args->shape[0] <= 8 * RUN && args->out.dtype == args->compute &&
                args->out.strides[0] == 1 && !skf__integer_division(args);
    const void *values[SKF__MAP_INPUTS] = {NULL};
    for (int32_t i = 0; i < inputs; i++) {
        values[i] = args->in[i].data;
        tiny = tiny && values[i] && args->in[i].dtype == args->compute && args->in[i].strides[0] == 1;
    }
    if (!tiny)
        return map_strided(args, inputs);
    const int64_t count = args->shape[0];
    void *out = args->out.data;
    SKF__SIMD(formula)(args->formula, args->compute, out, values[0], values[1], values[2], args->p, args->q, count);
    return true;
}
