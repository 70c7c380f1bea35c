/* Changes of colour, in place, on `count` pixels of one or three floats in 0..1. */
#ifndef SKF_DATA_IMAGE_COLOR_H
#define SKF_DATA_IMAGE_COLOR_H

#include "device/cpu/arch/isa.h"
#include "skiff/base.h"

/* `amount` is a factor, of which 1 changes nothing, or for the hue a turn, of which 0 does. */
typedef void skf__color_change(float *pixels, int64_t count, int32_t channels, float amount);

typedef struct {
    skf__color_change *brightness, *contrast, *saturation, *hue;
    void (*to_luminance)(float *pixels, int64_t count); /* packs that of RGB pixels at the start */
} skf__color_loops;
extern const skf__color_loops SKF__COPIES(color_loops);

#endif
