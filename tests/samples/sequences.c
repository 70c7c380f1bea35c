/* Samples of the losses over sequences, and of a label to ignore. */
#include "tests/samples/sample.h"

SAMPLE(cross_entropy, skf_cross_entropy(x[0], x[1], .ignore_index = 0), REAL(30, 3), INDEX(3, 30));

#define LENGTHS(from, to, count)                                                   \
    {                                                                              \
        SHAPED(count), .low = from, .high = to, .dtype = SKF_I64, .constant = true \
    }

/* Nine classes keep the sweeps from lengthening the steps, each of which takes a recorded gradient several ops. */
SAMPLE(ctc_loss, skf_ctc_loss(x[0], x[1], .blank = 8), RANGE(-2, 0, 6, 2, 9), INDEX(4, 2, 3));
SAMPLE(ctc_loss,
       skf_ctc_loss(x[0], x[1], .input_lengths = x[2], .target_lengths = x[3], .blank = 8, .zero_infinity = true,
                    .reduction = SKF_REDUCE_NONE),
       RANGE(-2, 0, 5, 7, 9), INDEX(2, 7, 4), LENGTHS(1, 6, 7), LENGTHS(0, 4, 7));
