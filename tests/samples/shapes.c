/* Samples of the ops that join, cut, pad, resize and index. */
#include "tests/samples/sample.h"

SAMPLE(cat, skf_cat(x, 3, 1), REAL(IMAGE), REAL(2, 3, 7, 5), REAL(2, 0, 7, 5));
SAMPLE(cat, skf_cat(x, 2, -1), REAL(IMAGE), REAL(2, 20, 7, 2));
SAMPLE(stack, skf_stack(x, 2, 2), REAL(IMAGE), REAL(IMAGE));

/* The middle part goes unused, and so gets no gradient. */
static skf_tensor outer_parts(skf_tensor t, bool unbind)
{
    SKF_SCOPED;
    skf_tensor parts[3];
    if (unbind)
        skf_unbind(t, 1, parts, 3);
    else
        skf_split(t, 1, (const int64_t[]){6, 8, 6}, parts, 3);
    skf_autocast(.level = SKF_AMP_O0);
    return skf_escape(skf_mul(parts[0], parts[2]));
}

SAMPLE(split, outer_parts(x[0], false), REAL(IMAGE));
SAMPLE(unbind, outer_parts(x[0], true), REAL(4, 3, 6, 5));
SAMPLE(tile, skf_tile(x[0], SKF_DIMS(2, 1, 3, 2)), REAL(4, 3, 5));
SAMPLE(flip, skf_flip(x[0], SKF_DIMS(1, -1)), REAL(IMAGE));
SAMPLE(tril, skf_tril(x[0], -1), REAL(IMAGE));
SAMPLE(triu, skf_triu(x[0], 1), REAL(IMAGE));

SAMPLE(pad, skf_pad(x[0], SKF_DIMS(1, 2), SKF_DIMS(0, 3), .value = 1.5), REAL(IMAGE));
SAMPLE(pad, skf_pad(x[0], SKF_DIMS(2, -1, 1), SKF_DIMS(1, 2, -2)), REAL(IMAGE));
SAMPLE(pad, skf_pad(x[0], SKF_DIMS(1, 4), SKF_DIMS(2, 3), .border = SKF_BORDER_REFLECT), REAL(IMAGE));
SAMPLE(pad, skf_pad(x[0], SKF_DIMS(1, 6), SKF_DIMS(2, 0), .border = SKF_BORDER_REPLICATE), REAL(IMAGE));
SAMPLE(pad, skf_pad(x[0], SKF_DIMS(1, 5), SKF_DIMS(2, 3), .border = SKF_BORDER_CIRCULAR), REAL(IMAGE));

SAMPLE(upsample, skf_upsample(x[0], .scale = 2), REAL(IMAGE));
SAMPLE(upsample, skf_upsample(x[0], .size = SKF_DIMS(4, 8)), REAL(IMAGE));
SAMPLE(upsample, skf_upsample(x[0], .size = SKF_DIMS(9, 3), .mode = SKF_UPSAMPLE_NEAREST_EXACT), REAL(IMAGE));
SAMPLE(upsample, skf_upsample(x[0], .scale = 2, .mode = SKF_UPSAMPLE_LINEAR), REAL(IMAGE));
SAMPLE(upsample, skf_upsample(x[0], .size = SKF_DIMS(4, 11), .mode = SKF_UPSAMPLE_LINEAR, .align_corners = true),
       REAL(IMAGE));
SAMPLE(upsample, skf_upsample(x[0], .scale = 1.5, .mode = SKF_UPSAMPLE_LINEAR), REAL(2, 3, 10));
SAMPLE(upsample, skf_upsample(x[0], .scales = {2, 1, 3}, .mode = SKF_UPSAMPLE_LINEAR), REAL(1, 3, 2, 3, 4));
SAMPLE(upsample, skf_upsample(x[0], .scale = 2, .data_format = SKF_NHWC), REAL(2, 4, 3, 10));

SAMPLE(gather, skf_gather(x[0], 1, x[1]), REAL(IMAGE), INDEX(20, 2, 24, 6, 5));
SAMPLE(scatter_add, skf_scatter_add(x[0], 2, x[2], x[1]), REAL(IMAGE), REAL(2, 20, 9, 5), INDEX(7, 2, 20, 9, 5));
SAMPLE(scatter_add, skf_scatter_add(x[0], 0, x[2], x[1]), REAL(4, 5), REAL(6, 6), INDEX(4, 5, 3));
SAMPLE(index_select, skf_index_select(x[0], 1, x[1]), REAL(IMAGE), INDEX(20, 25));
SAMPLE(index_add, skf_index_add(x[0], -1, x[2], x[1]), REAL(IMAGE), REAL(2, 20, 7, 8), INDEX(5, 8));
SAMPLE(one_hot, skf_one_hot(x[0], 6), INDEX(6, 4, 5));
SAMPLE(embedding, skf_embedding(x[1], x[0]), REAL(11, 36), INDEX(11, 4, 8));
