/* Non-maximum suppression on the CPU, class by class. */
#include "device/cpu/arch/simd.h"
#include "device/cpu/runtime/scratch.h"
#include "device/kernels/vision.h"

#include <stdlib.h>

typedef struct {
    int64_t class, position;
    double score;
} ranked_box;

#define SKF__TEMPLATE "device/cpu/vision/nms.inc"
#include "device/cpu/arch/instantiate.h"

/* NaN is the highest score, as in a sort. */
static int by_score(const void *left, const void *right)
{
    const ranked_box *a = left, *b = right;
    const int order = isnan(a->score) || isnan(b->score) ? !isnan(a->score) - !isnan(b->score)
                                                         : (a->score < b->score) - (a->score > b->score);
    return order ? order : (a->position > b->position) - (a->position < b->position);
}

static int by_class(const void *left, const void *right)
{
    const ranked_box *a = left, *b = right;
    return a->class == b->class ? by_score(a, b) : a->class < b->class ? -1 : 1;
}

bool SKF__SIMD(nms)(skf__device *device, const skf__nms_args *args)
{
    SKF__SCRATCH(ranked_box, boxes, device, args->count);
    SKF__SCRATCH(double, room, device, 6 * args->count);
    if (!boxes || !room)
        return false;
    for (int64_t i = 0; i < args->count; i++)
        boxes[i] =
            (ranked_box){args->classes ? args->classes[i] : 0, i, skf__load_double(args->scores, args->dtype, i)};
    qsort(boxes, (size_t)args->count, sizeof *boxes, by_class);
    int64_t kept = 0;
    for (int64_t first = 0, end = 0; first < args->count; first = end) {
        while (end < args->count && boxes[end].class == boxes[first].class)
            end++;
        kept += PICK(suppress, args->dtype)(args, boxes + first, end - first, room, boxes + kept);
    }
    if (args->classes)
        qsort(boxes, (size_t)kept, sizeof *boxes, by_score);
    args->kept[0] = skf__min(kept, args->limit);
    for (int64_t i = 0; i < args->count; i++)
        args->kept[1 + i] = i < args->kept[0] ? boxes[i].position : 0;
    return true;
}
