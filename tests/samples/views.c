/* Samples of views, reshapes and casts. */
#include "tests/samples/sample.h"

SAMPLE(reshape, skf_reshape(x[0], SKF_DIMS(2, 4, 5, -1)), REAL(IMAGE));
SAMPLE(reshape, skf_reshape(x[0], SKF_DIMS(7, 200)), REAL(IMAGE));
SAMPLE(view, skf_view(x[0], SKF_DIMS(-1, 4, 5, 1, 6)), REAL(3, 20, 6));
SAMPLE(flatten, skf_flatten(x[0], 1, 3), REAL(IMAGE));
SAMPLE(flatten, skf_flatten(x[0], -2, -1), REAL(IMAGE));
SAMPLE(clone, skf_clone(x[0]), REAL(IMAGE));
SAMPLE(contiguous, skf_contiguous(x[0]), REAL(IMAGE));
SAMPLE(reorder, skf_reorder(x[0], SKF_DIMS(3, 0, 2, 1)), REAL(IMAGE));
SAMPLE(permute, skf_permute(x[0], SKF_DIMS(0, 2, -1, 1)), REAL(IMAGE));
SAMPLE(transpose, skf_transpose(x[0], 1, -1), REAL(IMAGE));
SAMPLE(squeeze, skf_squeeze(x[0], 1), REAL(4, 1, 6));
SAMPLE(unsqueeze, skf_unsqueeze(x[0], -2), REAL(IMAGE));
SAMPLE(expand, skf_expand(x[0], SKF_DIMS(2, -1, 7, 5)), REAL(20, 1, 5));
SAMPLE(narrow, skf_narrow(x[0], 1, 3, 16), REAL(IMAGE));
SAMPLE(slice, skf_slice(x[0], 2, 1, -1, 2), REAL(IMAGE));
SAMPLE(slice, skf_slice(x[0], 1, 9, 3, 1), REAL(IMAGE));
SAMPLE(select, skf_select(x[0], -1, -2), REAL(IMAGE));

static skf_tensor through_another_dtype(skf_tensor t)
{
    /* From f64 there is no exact way out, and rounding would spoil the finite differences. */
    return skf_to(skf_to(t, .dtype = SKF_F64), .dtype = skf_dtype_of(t));
}

SAMPLE(to, through_another_dtype(x[0]), REAL(IMAGE));
SAMPLE(to, skf_to(x[0], .dtype = SKF_I32), RANGE(-8, 8, IMAGE));
