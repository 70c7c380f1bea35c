/* Changes of colour, in place, on `count` pixels of one or three floats in 0..1. */
#ifndef SKF_DATA_IMAGE_COLOR_H
#define SKF_DATA_IMAGE_COLOR_H

#include "skiff/base.h"

/* A factor of 1 changes nothing, and neither does a turn of 0. */
void skf__adjust_brightness(float *pixels, int64_t count, int32_t channels, float factor);
void skf__adjust_contrast(float *pixels, int64_t count, int32_t channels, float factor);
void skf__adjust_saturation(float *pixels, int64_t count, int32_t channels, float factor);
void skf__adjust_hue(float *pixels, int64_t count, int32_t channels, float turn);
/* Packs the luminance of RGB pixels at the start. */
void skf__to_luminance(float *pixels, int64_t count);

#endif
