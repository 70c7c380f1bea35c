/* The loops of roi_align.simd.c, for one compute type. */

/* The count of samples jumps with the box's size, so this part has the precision of the boxes, as in torchvision. */
static box_axis TYPED(axis_of)(const skf__roi_align_args *args, int64_t index, int axis)
{
    const skf__roi_rule *rule = &args->rule;
    const T *box = (const T *)args->boxes + 5 * index, shift = rule->aligned ? (T)0.5 : 0;
    const volatile T low = box[2 - axis] * (T)rule->scale, high = box[4 - axis] * (T)rule->scale; /* never fused */
    const T start = low - shift, extent = (high - shift) - start;
    const T bin = (!rule->aligned && extent < 1 ? 1 : extent) / (T)rule->bins[axis];
    const int64_t samples = rule->samples > 0 ? rule->samples : bin > 0 ? (int64_t)ceil((double)bin) : 0;
    box_axis result = {start,
                       samples > 0 ? (double)bin / (double)samples : 0,
                       samples,
                       rule->bins[axis],
                       args->shape[2 + axis],
                       .reversed = bin < 0};
    if (result.reversed) {
        result.start += (double)bin * (double)result.bins;
        result.step = -result.step;
    }
    return result;
}

static T *TYPED(image_of)(const skf__roi_align_args *args, int64_t index)
{
    return (T *)args->image + (int64_t)((const T *)args->boxes)[5 * index] * args->strides[0];
}

/* Adds the cells of one bin to it, or the reverse, in `count` channels that lie `stride` apart in the image. */
SKF__SHARED void TYPED(mix_bin)(const skf__roi_align_args *args, tap_range rows, tap_range columns, T *restrict image,
                                int64_t stride, T *restrict bin, int64_t count, bool spreads)
{
    for (const tap *row = rows.begin; row < rows.end; row++) {
        for (const tap *column = columns.begin; column < columns.end; column++) {
            T *cell = image + row->cell * args->strides[2] + column->cell * args->strides[3];
            const T weight = (T)(row->weight * column->weight);
            for (int64_t c = 0; c < count; c++)
                if (spreads)
                    cell[c * stride] += weight * bin[c];
                else
                    bin[c] += weight * cell[c * stride];
        }
    }
}

static void TYPED(mix_box)(const roi_job *job, int32_t thread, int64_t index, int64_t first_channel, int64_t count)
{
    const skf__roi_align_args *args = job->args;
    const int64_t *bins = args->rule.bins, stride = args->strides[1];
    tap_range *rows = job->ranges + thread * (bins[0] + bins[1]), *columns = rows + bins[0];
    const box_axis down = TYPED(axis_of)(args, index, 0), across = TYPED(axis_of)(args, index, 1);
    list_taps(&across, list_taps(&down, job->taps + thread * job->most_taps, rows), columns);
    T *image = TYPED(image_of)(args, index) + first_channel * stride;
    T *bin = (T *)args->bins + index * bins[0] * bins[1] * args->shape[1] + first_channel;
    for (int64_t i = 0; i < bins[0]; i++) {
        for (int64_t j = 0; j < bins[1]; j++, bin += args->shape[1]) {
            const bool spreads = args->pass == SKF__ROI_SPREAD;
            if (!spreads)
                memset(bin, 0, (size_t)count * sizeof *bin);
            if (stride != 1)
                TYPED(mix_bin)(args, rows[i], columns[j], image, stride, bin, count, spreads);
            else if (spreads)
                TYPED(mix_bin)(args, rows[i], columns[j], image, 1, bin, count, true);
            else
                TYPED(mix_bin)(args, rows[i], columns[j], image, 1, bin, count, false);
        }
    }
}

static void TYPED(read_boxes)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const roi_job *job = context;
    for (int64_t index = begin; index < end; index++)
        TYPED(mix_box)(job, thread, index, 0, job->args->shape[1]);
}

/* The items are groups of channels, so that no two threads add to one cell. */
static void TYPED(spread_channels)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const roi_job *job = context;
    const int64_t first = begin * CHANNEL_GROUP, count = skf__min(end * CHANNEL_GROUP, job->args->shape[1]) - first;
    for (int64_t index = 0; index < job->args->count; index++)
        TYPED(mix_box)(job, thread, index, first, count);
}

/* One channel of one bin. A sample outside the image competes as a zero. */
static void TYPED(find_winner)(const skf__roi_align_args *args, const box_axis axes[2], const int64_t bin[2],
                               const T *plane, T *weight, int64_t *cell)
{
    const sample_range rows = samples_inside(&axes[0], bin[0]), columns = samples_inside(&axes[1], bin[1]);
    bool found = rows.end - rows.begin < axes[0].samples || columns.end - columns.begin < axes[1].samples;
    T best = 0;
    *weight = 0;
    *cell = 0;
    for (int64_t i = rows.begin; i < rows.end; i++) {
        for (int64_t j = columns.begin; j < columns.end; j++) {
            tap down[2], across[2];
            neighbours(&axes[0], i, down);
            neighbours(&axes[1], j, across);
            for (int corner = 0; corner < 4; corner++) {
                const tap row = down[corner / 2], column = across[corner % 2];
                const T share = (T)(row.weight * column.weight);
                const T value = share * plane[row.cell * args->strides[2] + column.cell * args->strides[3]];
                if (!found || value > best || value != value) {
                    found = true;
                    best = value;
                    *weight = share;
                    *cell = row.cell * args->shape[3] + column.cell;
                }
            }
        }
    }
}

static void TYPED(find_winners)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__roi_align_args *args = ((const roi_job *)context)->args;
    const int64_t channels = args->shape[1], columns = args->rule.bins[1],
                  size = args->rule.bins[0] * columns * channels;
    for (int64_t index = begin; index < end; index++) {
        const box_axis axes[] = {TYPED(axis_of)(args, index, 0), TYPED(axis_of)(args, index, 1)};
        const int64_t image = (int64_t)((const T *)args->boxes)[5 * index];
        for (int64_t i = 0; i < size; i++) {
            const int64_t c = i % channels, bin[] = {i / channels / columns, i / channels % columns};
            const T *plane = TYPED(image_of)(args, index) + c * args->strides[1];
            int64_t *winner = args->winners + index * size + i;
            TYPED(find_winner)(args, axes, bin, plane, (T *)args->bins + index * size + i, winner);
            *winner += (image * channels + c) * args->shape[2] * args->shape[3];
        }
    }
}
