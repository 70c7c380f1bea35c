/* Short forms of the calls on cuDNN's backend descriptors. */
#ifndef SKF_DEVICE_CUDA_CONV_DESCRIPTORS_H
#define SKF_DEVICE_CUDA_CONV_DESCRIPTORS_H

#include "core/shape.h"

#include <cudnn.h>

enum { LIST_LENGTH = 64 };

typedef cudnnBackendDescriptor_t descriptor;

static inline bool create(descriptor *made, cudnnBackendDescriptorType_t type)
{
    if (cudnnBackendCreateDescriptor(type, made) == CUDNN_STATUS_SUCCESS)
        return true;
    *made = NULL;
    return false;
}

static inline void discard(descriptor *made)
{
    if (*made)
        cudnnBackendDestroyDescriptor(*made);
    *made = NULL;
}
#define TEMPORARY __attribute__((cleanup(discard)))

/* Room for cuDNN to return a list of descriptors in. */
typedef struct {
    descriptor items[LIST_LENGTH];
} descriptors;
_Static_assert((int)CUDNN_KNOB_TYPE_COUNTS <= (int)LIST_LENGTH, "a list must hold every knob");

static inline bool create_all(descriptors *list, int64_t count, cudnnBackendDescriptorType_t type)
{
    for (int64_t i = 0; i < count; i++)
        if (!create(&list->items[i], type))
            return false;
    return true;
}

static inline void discard_all(descriptors *list)
{
    for (int i = 0; i < LIST_LENGTH; i++)
        discard(&list->items[i]);
}
#define TEMPORARIES __attribute__((cleanup(discard_all)))

static inline bool set(descriptor target, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                       int64_t count, const void *values)
{
    return cudnnBackendSetAttribute(target, name, type, count, values) == CUDNN_STATUS_SUCCESS;
}

static inline bool set_integer(descriptor target, cudnnBackendAttributeName_t name, int64_t value)
{
    return set(target, name, CUDNN_TYPE_INT64, 1, &value);
}

static inline bool set_descriptor(descriptor target, cudnnBackendAttributeName_t name, descriptor value)
{
    return set(target, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &value);
}

/* How many values it got, or -1. */
static inline int64_t get(descriptor source, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                          int64_t room, void *values)
{
    int64_t count = 0;
    const cudnnStatus_t status = cudnnBackendGetAttribute(source, name, type, room, &count, values);
    return status == CUDNN_STATUS_SUCCESS ? skf__min(count, room) : -1;
}

static inline bool finalize(descriptor target)
{
    return cudnnBackendFinalize(target) == CUDNN_STATUS_SUCCESS;
}

#endif
