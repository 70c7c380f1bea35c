/* What optimizers, averages and clipping share: the update kernel's counters on a device, and its list of tensors. */
#ifndef SKF_TRAIN_OPTIM_UPDATE_H
#define SKF_TRAIN_OPTIM_UPDATE_H

#include "core/handle.h"
#include "device/data.h"
#include "device/kernels/optimizer.h"

#define SKF__DOUBLES(type) ((int64_t)(sizeof(type) / sizeof(double)))

/* f64 vectors on one device: a skf__update_status, the skf__update_groups, and a count for each slot. */
typedef struct {
    skf__tensor *status, *groups, *steps;
} skf__counters;

/* Makes zeroed counters, or gives them more slots and other groups. On failure they are as they were. */
bool skf__counters_resize(skf__counters *counters, skf__device *device, const skf__update_group *groups,
                          size_t group_count, size_t slot_count);
/* Moves them to `device`, passes the write gate, and points `args` at them. */
bool skf__counters_bind(skf__counters *counters, skf__device *device, skf__optimizer_args *args, const char *who);
void skf__counters_free(skf__counters *counters);

/* A new f64 vector with these values. */
skf__tensor *skf__doubles(const void *values, int64_t count, skf__device *device);
/* One element of a vector as a scalar on its device: in the same storage, and as a copy. */
skf__tensor *skf__element_of(const skf__tensor *vector, int64_t index);
skf__tensor *skf__element_copy(const skf__tensor *vector, int64_t index, skf_dtype dtype);
/* Moves a vector to a device, if it is not there. */
bool skf__move_vector(skf__tensor **vector, skf__device *device);
/* Gives `*state` the shape, order and device of `like` and its compute dtype. NULL becomes zeros. */
bool skf__follow(skf__tensor **state, const skf__tensor *like);

/* Raises SKF_EDEVICE unless t is on `*device`, which NULL leaves open. */
bool skf__share_device(skf__device **device, const skf__tensor *t, const char *name, const char *who);
/* Starts the next entry of a list, for a `grad` that is not empty. */
skf__update_tensor *skf__add_update(skf__update_tensor *tensors, int32_t *count, skf__update_rule rule,
                                    const skf__tensor *grad);
/* Fills `raw_norm` if `args` says that it is measured. */
bool skf__measure(skf__device *device, const skf__optimizer_args *args);

/* Raises SKF_EINVAL unless the option called `what` is finite and in low..high. */
bool skf__check_range(double value, double low, double high, const char *who, const char *what);

#endif
