/* The geometry of kernels that work along one axis of a dense tensor. */
#ifndef SKF_DEVICE_KERNELS_LINES_H
#define SKF_DEVICE_KERNELS_LINES_H

#include "device/backend.h"

/* The most terms that a kernel adds one after another in f32. Equal terms then leave an error of about 1e-5. */
enum { SKF__LONGEST_RUNNING_SUM = 1024 };

/* Dense memory seen as [outer, length, inner]: outer * inner lines, each of `length` elements that lie `inner` apart.
 * None of the three is zero. Values that belong to whole lines are stored as [outer, inner]. */
typedef struct {
    int64_t outer, length, inner;
} skf__lines;

/* The offset of a line's first element. */
SKF__SHARED int64_t skf__line_start(skf__lines lines, int64_t line)
{
    return line / lines.inner * lines.length * lines.inner + line % lines.inner;
}

#endif
