/* The search along a line for a point that meets the strong Wolfe conditions. */
#ifndef SKF_TRAIN_OPTIM_LINE_SEARCH_H
#define SKF_TRAIN_OPTIM_LINE_SEARCH_H

#include "skiff/tensor.h"

/* The function at `length` along the line. */
typedef struct {
    double length, loss, slope;
    skf_tensor gradient;
} skf__line_point;

typedef struct {
    skf__line_point (*evaluate)(void *context, double length); /* may raise an error, which ends the search */
    void *context;
    int64_t trials;   /* the most evaluations after the first */
    double narrowest; /* a bracket of lengths that is not worth cutting again */
} skf__line_search;

/* Starts with `length`, from an origin whose slope is negative. If the trials run out it gives the lowest point so far.
 * It drops the gradients of the points that it has passed, but for the origin's. */
skf__line_point skf__search_line(const skf__line_search *search, skf__line_point origin, double length);

#endif
