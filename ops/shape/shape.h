/* The attrs of the ops that join, cut, repeat, pad and resize tensors. */
#ifndef SKF_OPS_SHAPE_SHAPE_H
#define SKF_OPS_SHAPE_SHAPE_H

#include "device/kernels/resample.h"
#include "ops/reduce/axes.h"

/* One cat op joins at most this many parts, whose lengths its gradient needs. skf_cat() joins more in groups. */
enum { SKF__CAT_PARTS = 64 };
typedef struct {
    int32_t axis;
    int64_t lengths[SKF__CAT_PARTS];
} skf__cat_attrs;

/* Of stack, split and unbind. */
typedef struct {
    int32_t axis;
    const int64_t *lengths; /* split: the caller's, or NULL; valid during the call only */
} skf__parts_attrs;

typedef struct {
    skf_dims repeats; /* `infer` gives it at least the input's rank */
} skf__tile_attrs;

typedef struct {
    skf_dims axes; /* as the caller gave them */
    skf__axis_set flipped;
} skf__flip_attrs;

/* Of tril and triu. */
typedef struct {
    int64_t diagonal;
} skf__triangle_attrs;

typedef struct {
    skf_dims before, after; /* `infer` gives them the input's rank */
    skf_border border;
    double value;
} skf__pad_attrs;

/* The op takes [N, C, ...]. */
typedef struct {
    skf_dims size;    /* the caller's, or of rank 0 */
    double scales[3]; /* the caller's, or zeros */
    skf_upsample_mode mode;
    bool align_corners, antialias;
    skf__resample_axis axes[3]; /* from `infer`; the spatial axes are the last ones */
} skf__upsample_attrs;

/* The checks of pad and upsample that need no input, which their layers make too. */
bool skf__check_padding(const skf__pad_attrs *attrs, const char *who);
bool skf__check_upsample_options(const skf_upsample_options *options, const char *who);

#endif
