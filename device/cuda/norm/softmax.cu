/* Softmax and cross-entropy, forward and backward. */
#include "device/cuda/runtime/teams.cuh"
#include "device/kernels/softmax.h"

template <typename T> struct Spread {
    T peak, total; /* max(x), and sum(exp(x - peak)) */
};

/* What to subtract before exp(): the peak, unless there has been nothing but -infinity. */
template <typename T> DEVICE T offset_for(T peak)
{
    return peak == -(T)INFINITY ? 0 : peak;
}

/* One pass: the total is rescaled whenever the peak rises. It is in f64, since one thread can have a long share. */
template <typename T, int V> DEVICE Spread<T> spread_of(const void *x, skf_dtype dtype, const Line &line)
{
    T peak = -(T)INFINITY;
    double total = 0;
    FOR_PACKS (place, line, V) {
        const Pack<T, V> values = load_part<T, V>(x, dtype, line, place, -(T)INFINITY);
        const T before = peak;
        FOR_LANES (i, V)
            peak = fmax(peak, values[i]);
        const T offset = offset_for(peak);
        T sum = 0;
        FOR_LANES (i, V)
            sum += exp(SKF__FROM_PEAK(values[i], offset));
        if (peak > before)
            total *= exp(before - peak);
        total += sum;
    }
    const T overall = team_reduce(line, peak, Peak());
    const T sum = team_reduce(line, (T)total * exp(SKF__FROM_PEAK(peak, offset_for(overall))), Sum());
    return {overall, SKF__SETTLED_TOTAL(sum, overall)};
}

template <typename T, int V>
static __global__ void __launch_bounds__(LARGEST_BLOCK)
    softmax_kernel(ARGUMENT Teams teams, ARGUMENT skf__softmax_args args)
{
    FOR_EACH_LINE (number, teams) {
        const Line line = line_of(teams, number);
        const Spread<T> spread = spread_of<T, V>(args.x, args.dtype, line);
        const T log_total = log(spread.total), share = 1 / spread.total;
        FOR_PACKS (place, line, V) {
            Pack<T, V> x = load_part<T, V>(args.x, args.dtype, line, place, 0);
            FOR_LANES (i, V)
                x[i] = args.log ? SKF__FROM_PEAK(x[i], spread.peak) - log_total
                                : exp(SKF__FROM_PEAK(x[i], spread.peak)) * share;
            store_part(args.y, args.y_dtype, line, place, x);
        }
    }
}

bool skf__cuda_softmax(skf__device *device, const skf__softmax_args *args)
{
    const skf_dtype dtype = args->y_dtype == SKF_F64 ? SKF_F64 : args->dtype;
    const Teams teams = plan_teams(args->lines, dtype != SKF_F64 && allows_vectors({args->x, args->y}));
    return launch(device, INSTANCE(softmax_kernel, dtype, teams.wide), teams.blocks, teams.threads, teams, *args);
}

template <typename T, int V>
static __global__ void __launch_bounds__(LARGEST_BLOCK)
    softmax_backward_kernel(ARGUMENT Teams teams, ARGUMENT skf__softmax_backward_args args)
{
    FOR_EACH_LINE (number, teams) {
        const Line line = line_of(teams, number);
        double share = 0;
        T sum = 0;
        ROLLED
        for (int pass = 0; pass < 2; pass++) {
            FOR_PACKS (place, line, V) {
                const Pack<T, V> y = load_part<T, V>(args.y, args.y_dtype, line, place, 0);
                Pack<T, V> grad = load_part<T, V>(args.grad, args.grad_dtype, line, place, 0);
                if (pass == 0) {
                    T part = 0;
                    FOR_LANES (i, V)
                        part += args.log ? grad[i] : grad[i] * y[i];
                    share += part;
                    continue;
                }
                FOR_LANES (i, V)
                    grad[i] = args.log ? grad[i] - exp(y[i]) * sum : y[i] * (grad[i] - sum);
                store_part(args.x_grad, args.dtype, line, place, grad);
            }
            if (pass == 0)
                sum = team_reduce(line, (T)share, Sum());
        }
    }
}

bool skf__cuda_softmax_backward(skf__device *device, const skf__softmax_backward_args *args)
{
    const skf_dtype dtype = args->y_dtype == SKF_F64 || args->grad_dtype == SKF_F64 ? SKF_F64 : args->dtype;
    const Teams teams =
        plan_teams(args->lines, dtype != SKF_F64 && allows_vectors({args->y, args->grad, args->x_grad}));
    return launch(device, INSTANCE(softmax_backward_kernel, dtype, teams.wide), teams.blocks, teams.threads, teams,
                  *args);
}

template <typename T> DEVICE T class_weight(const skf__labelled_logits &input, int64_t label)
{
    return input.weight ? ((const T *)input.weight)[label] : 1;
}

/* With a mean or a sum, `losses` receives each line's loss. */
template <typename T, int V>
static __global__ void __launch_bounds__(LARGEST_BLOCK)
    cross_entropy_kernel(ARGUMENT Teams teams, ARGUMENT skf__cross_entropy_args args, void *losses,
                         skf__cuda_notes *notes, const char *who)
{
    const skf__labelled_logits &input = args.input;
    T *statistics = (T *)input.statistics;
    FOR_EACH_LINE (number, teams) {
        const Line line = line_of(teams, number);
        const int64_t label = input.labels[number];
        Spread<T> spread = {0, 1};
        T loss = 0;
        if (holds(line, label)) {
            spread = spread_of<T, V>(input.logits, input.dtype, line);
            const T log_total = log(spread.total);
            const auto term = [&](T target, int64_t place) -> T {
                const T logit = load_real<T>(input.logits, input.dtype, line.start + place * line.stride);
                return target == 0 ? 0 : target * (log_total - SKF__FROM_PEAK(logit, spread.peak));
            };
            if (input.smoothing != 0) {
                const T share = (T)(input.smoothing / (double)line.length);
                double terms = 0;
                FOR_PACKS (place, line, 1)
                    terms += term(share * class_weight<T>(input, place), place);
                loss = team_reduce(line, (T)terms, Sum());
            }
            loss += term((T)(1 - input.smoothing) * class_weight<T>(input, label), label);
        }
        if (line.member != 0)
            continue;
        if (!holds(line, label) && label != SKF_IGNORE)
            note_fault(notes, who, SKF__CUDA_BAD_LABEL, label, line.length);
        statistics[number] = spread.peak;
        statistics[teams.count + number] = spread.total;
        if (losses) {
            ((T *)losses)[number] = loss;
        } else {
            store_real(args.loss, args.loss_dtype, number, loss);
            if (number == 0)
                statistics[2 * teams.count] = 1;
        }
    }
}

template <typename T>
static __global__ void __launch_bounds__(LARGEST_BLOCK)
    total_loss_kernel(ARGUMENT skf__cross_entropy_args args, int64_t count, const void *losses)
{
    const skf__labelled_logits &input = args.input;
    double loss = 0, weight = 0;
    FOR_EACH (number, count) {
        const int64_t label = input.labels[number];
        loss += ((const T *)losses)[number];
        weight += label >= 0 && label < input.lines.length ? class_weight<T>(input, label) : 0;
    }
    loss = block_reduce(loss, Sum());
    weight = block_reduce(weight, Sum());
    const double factor = input.reduction != SKF_REDUCE_MEAN ? 1 : weight == 0 ? 0 : 1 / weight;
    if (threadIdx.x == 0) {
        ((T *)input.statistics)[2 * count] = (T)factor;
        store_real(args.loss, args.loss_dtype, 0, loss * factor);
    }
}

bool skf__cuda_cross_entropy(skf__device *device, const skf__cross_entropy_args *args)
{
    const skf_dtype dtype = args->input.dtype;
    const Teams teams = plan_teams(args->input.lines, dtype != SKF_F64 && allows_vectors({args->input.logits}));
    const bool reduces = args->input.reduction != SKF_REDUCE_NONE;
    SKF__WORKSPACE skf__memory losses = {};
    if (reduces &&
        !(losses = skf__allocate(device, (size_t)teams.count * skf__dtype_size(skf__compute_dtype(dtype)))).data)
        return false;
    return launch(device, INSTANCE(cross_entropy_kernel, dtype, teams.wide), teams.blocks, teams.threads, teams, *args,
                  losses.data, skf__gpu_of(device)->notes, "cross_entropy") &&
           (!reduces || launch(device, dtype == SKF_F64 ? total_loss_kernel<double> : total_loss_kernel<float>, 1,
                               LARGEST_BLOCK, *args, teams.count, losses.data));
}

template <typename T, int V>
static __global__ void __launch_bounds__(LARGEST_BLOCK)
    cross_entropy_backward_kernel(ARGUMENT Teams teams, ARGUMENT skf__cross_entropy_backward_args args)
{
    const skf__labelled_logits &input = args.input;
    const T *statistics = (const T *)input.statistics;
    FOR_EACH_LINE (number, teams) {
        const Line line = line_of(teams, number);
        const int64_t label = input.labels[number];
        const bool counts = holds(line, label);
        const T share = (T)(input.smoothing / (double)line.length);
        const T own = counts ? (T)(1 - input.smoothing) * class_weight<T>(input, label) : 0;
        T smoothed = (T)input.smoothing;
        if (input.weight && share != 0) {
            double shares = 0;
            FOR_PACKS (place, line, 1)
                shares += share * class_weight<T>(input, place);
            smoothed = team_reduce(line, (T)shares, Sum());
        }
        const T grad =
            ((const T *)args.grad)[input.reduction == SKF_REDUCE_NONE ? number : 0] * statistics[2 * teams.count];
        const T peak = statistics[number], mass = (own + smoothed) / statistics[teams.count + number];
        FOR_PACKS (place, line, V) {
            Pack<T, V> x = load_part<T, V>(input.logits, input.dtype, line, place, 0);
            const auto lane_of_label = (int32_t)smaller<int64_t>(larger<int64_t>((counts ? label : 0) - place, -1), V);
            FOR_LANES (i, V) {
                T target = i == lane_of_label ? own : 0;
                if (share != 0 && holds(line, place + i))
                    target += share * class_weight<T>(input, place + i);
                x[i] = counts ? grad * (exp(SKF__FROM_PEAK(x[i], peak)) * mass - target) : 0;
            }
            store_part(args.logits_grad, input.dtype, line, place, x);
        }
    }
}

bool skf__cuda_cross_entropy_backward(skf__device *device, const skf__cross_entropy_backward_args *args)
{
    const skf_dtype dtype = args->input.dtype;
    const Teams teams =
        plan_teams(args->input.lines, dtype != SKF_F64 && allows_vectors({args->input.logits, args->logits_grad}));
    return launch(device, INSTANCE(cross_entropy_backward_kernel, dtype, teams.wide), teams.blocks, teams.threads,
                  teams, *args);
}
