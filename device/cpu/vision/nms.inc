/* The loop of nms.simd.c, for one compute type. */

/* Goes through `count` ranked boxes of one class, and appends those that it keeps at `kept`, which is not past them.
 * `room` holds six numbers for each. Returns how many it kept. */
static int64_t TYPED(suppress)(const skf__nms_args *args, const ranked_box *boxes, int64_t count, void *room,
                               ranked_box *kept)
{
    T *restrict left = room, *restrict top = left + count, *restrict right = top + count;
    T *restrict bottom = right + count, *restrict area = bottom + count, *restrict dropped = area + count;
    for (int64_t i = 0; i < count; i++) {
        const T *box = (const T *)args->boxes + 4 * boxes[i].position;
        left[i] = box[0];
        top[i] = box[1];
        right[i] = box[2];
        bottom[i] = box[3];
        area[i] = (box[2] - box[0]) * (box[3] - box[1]);
        dropped[i] = 0;
    }
    /* A T exceeds the threshold exactly if it exceeds the largest T that does not. */
    const T nearest = (T)args->threshold;
    const T threshold = nearest > args->threshold ? (T)nextafterf((float)nearest, -INFINITY) : nearest;
    int64_t found = 0;
    for (int64_t i = 0; i < count && found < args->limit; i++) {
        if (dropped[i] != 0)
            continue;
        kept[found++] = boxes[i];
        const T x1 = left[i], y1 = top[i], x2 = right[i], y2 = bottom[i], own = area[i];
        for (int64_t j = i + 1; j < count; j++) {
            const T width = (x2 < right[j] ? x2 : right[j]) - (x1 > left[j] ? x1 : left[j]);
            const T height = (y2 < bottom[j] ? y2 : bottom[j]) - (y1 > top[j] ? y1 : top[j]);
            const T shared = (width > 0) & (height > 0) ? width * height : 0;
            dropped[j] = shared / (own + area[j] - shared) > threshold ? 1 : dropped[j];
        }
    }
    return found;
}
