/* The loops of ctc.simd.c, for one compute type. */

/* Sums the ways into each state. The sums grow with the steps and need f64, but their differences do not. */
static void TYPED(advance)(const ctc_walk *walk, double *restrict next)
{
    const double *restrict from = walk->from, *restrict skips = walk->skips;
    for (int64_t s = 0, states = walk->states; s < states; s++) {
        const double stay = from[s], move = from[s - 1], skip = from[s - 2] + skips[s];
        const double larger = stay > move ? stay : move, peak = larger > skip ? larger : skip;
        const double base = peak == -INFINITY ? 0 : peak;
        const T sum = EXP((T)(stay - base)) + EXP((T)(move - base)) + EXP((T)(skip - base));
        next[s] = peak + LOG(sum == 0 ? 1 : sum);
    }
}

static void TYPED(emit)(const ctc_walk *walk, const T *row, const double *reached)
{
    for (int64_t s = 0; s < walk->states; s++)
        walk->from[s] = reached[s] + row[walk->symbols[s]];
}

static void TYPED(find_losses)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const skf__ctc_args *args = ((const ctc_job *)context)->args;
    const int64_t width = 2 * args->labels + 1;
    for (int64_t index = begin; index < end; index++) {
        const ctc_walk walk = start_walk(context, thread, index, false);
        for (int64_t step = 0; step < args->input_lengths[index]; step++) {
            TYPED(advance)(&walk, walk.reached);
            const T *row = (const T *)args->log_probabilities + step * args->step_stride + index * args->batch_stride;
            TYPED(emit)(&walk, row, walk.reached);
            memcpy(args->alphas + (index * args->steps + step) * width, walk.from,
                   (size_t)walk.states * sizeof(double));
        }
        const double last = walk.from[walk.states - 1], before = walk.from[walk.states - 2];
        const double peak = last > before ? last : before;
        ((T *)args->losses)[index] =
            last == -INFINITY && before == -INFINITY ? INFINITY : (T)(0 - peak - log1p(exp(-fabs(last - before))));
    }
}

/* Subtracts `grad` times the probability that the path is at each class, from one step's row. */
static void TYPED(subtract_posterior)(const ctc_walk *walk, const double *alphas, T grad, T *row)
{
    const int64_t states = walk->states;
    double *restrict joint = walk->joint, peak = -INFINITY, total = 0, blanks = 0;
#pragma omp simd reduction(max : peak)
    for (int64_t s = 0; s < states; s++) {
        joint[s] = walk->reached[s] + alphas[states - 1 - s];
        peak = joint[s] > peak ? joint[s] : peak;
    }
#pragma omp simd reduction(+ : total)
    for (int64_t s = 0; s < states; s++) {
        joint[s] = EXP((T)(joint[s] - peak));
        total += joint[s];
    }
    const double factor = grad / total;
    for (int64_t s = 0; s < states; s += 2)
        blanks += joint[s];
    row[walk->symbols[0]] = (T)(-factor * blanks);
    for (int64_t s = 1; s < states; s += 2)
        row[walk->symbols[s]] -= (T)(factor * joint[s]);
}

/* The same walk, from the end of the steps and of the target, gives the probability of all paths out of each state. */
static void TYPED(find_gradients)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const skf__ctc_args *args = ((const ctc_job *)context)->args;
    const int64_t width = 2 * args->labels + 1;
    for (int64_t index = begin; index < end; index++) {
        const ctc_walk walk = start_walk(context, thread, index, true);
        const T grad = ((const T *)args->grad)[index];
        for (int64_t step = args->steps - 1; step >= 0; step--) {
            const int64_t offset = step * args->step_stride + index * args->batch_stride;
            T *row = memset((T *)args->gradient + offset, 0, (size_t)args->classes * sizeof(T));
            if (step >= args->input_lengths[index] || grad == 0)
                continue;
            TYPED(advance)(&walk, walk.reached);
            TYPED(subtract_posterior)(&walk, args->alphas + (index * args->steps + step) * width, grad, row);
            TYPED(emit)(&walk, (const T *)args->log_probabilities + offset, walk.reached);
        }
    }
}
