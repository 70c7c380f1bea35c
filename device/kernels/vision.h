/* The kernels that read images at given points, and that work on boxes. Each takes SKF_F32 or SKF_F64. */
#ifndef SKF_DEVICE_KERNELS_VISION_H
#define SKF_DEVICE_KERNELS_VISION_H

#include "device/backend.h"
#include "skiff/vision.h"

/* The most cells in one channel of an image, and the furthest that a point can be from its origin. */
enum { SKF__FURTHEST_CELL = 1 << 30 };

typedef struct {
    skf_grid_mode mode;
    skf_grid_padding padding;
    bool align_corners;
    int32_t derivatives[3]; /* how often the weights are differentiated by each coordinate of the grid */
} skf__grid_rule;

typedef enum {
    SKF__GRID_READ,   /* fills `samples` */
    SKF__GRID_SPREAD, /* the transpose: adds `samples` to `image` */
    SKF__GRID_SLOPES, /* fills `slopes` with the gradient by the grid of the sum of `samples` times what READ gives */
} skf__grid_pass;

/* No size is zero. */
struct skf__grid_sample_args {
    skf__grid_pass pass;
    skf_dtype dtype;
    skf__grid_rule rule;
    int32_t rank;
    int64_t batch, channels, points, lengths[3]; /* the lengths start with the image's last axis, as a point does */
    bool channels_last;
    void *image, *samples; /* [batch, channels, cells] and [batch, channels, points], unless `channels_last` */
    const void *grid;      /* [batch, points, rank], as `slopes` is */
    void *slopes;
};

typedef struct {
    int64_t bins[2];
    double scale;
    int32_t samples; /* 0 follows the bin's size */
    bool aligned;
} skf__roi_rule;

typedef enum {
    SKF__ROI_READ,    /* fills `bins` with means */
    SKF__ROI_SPREAD,  /* the transpose: adds `bins` to `image` */
    SKF__ROI_WINNERS, /* finds each bin's largest weighted cell: `bins` gets the weight, and `winners` the position */
} skf__roi_pass;

/* No size is zero. A box that names no image, or reaches past SKF__FURTHEST_CELL, is SKF_EINVAL. */
struct skf__roi_align_args {
    skf__roi_pass pass;
    skf_dtype dtype;
    skf__roi_rule rule;
    int64_t shape[4], strides[4]; /* of the image, [batch, channels, height, width] */
    void *image;
    int64_t count;
    const void *boxes; /* [count, 5] */
    void *bins;        /* [count, rows, columns, channels] */
    int64_t *winners;  /* likewise; positions in the row-major image */
};

struct skf__nms_args {
    skf_dtype dtype;
    int64_t count, limit; /* neither is zero */
    double threshold;
    const void *boxes, *scores; /* [count, 4] and [count] */
    const int64_t *classes;     /* NULL, or [count] */
    int64_t *kept;              /* [1 + count]: how many there are, then their positions, then zeros */
};

#endif
