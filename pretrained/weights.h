/* Giving a blank model its values, one tensor at a time. */
#ifndef SKF_PRETRAINED_WEIGHTS_H
#define SKF_PRETRAINED_WEIGHTS_H

#include "formats/safetensors.h"
#include "pretrained/family.h"

typedef struct {
    const skf__family *family;
    const skf__safetensors *file; /* NULL if all is drawn at random */
    const char *source, *who;
    skf_dtype dtype;
    skf__device *device;
    skf_weight_format format;
    double deviation;     /* of the weights that are drawn */
    bool chooses_classes; /* so a classifier of another shape is no fault */
} skf__filling;

/* After a failure the model is fit only to be freed. */
bool skf__fill_model(skf_module *m, const skf__filling *filling);

#endif
