/* Device names, the thread's device, and its counters. */
#include "device/device.h"

#include "core/free_list.h"
#include "core/op.h"
#include "core/sync.h"
#include "core/tensor.h"
#include "device/allocator.h"
#include "device/cpu/runtime/cpu.h"
#include "device/registry.h"

int32_t skf__host_program_elements = SKF__HOST_PROGRAM_ELEMENTS;

static skf__device cpu = {.is_host = true, .name = "cpu"};

static void start_cpu(void)
{
    __atomic_store_n(&cpu.backend, skf__cpu_backend(), __ATOMIC_RELEASE);
}

skf__device *skf__cpu(void)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    if (SKF__UNLIKELY(!__atomic_load_n(&cpu.backend, __ATOMIC_ACQUIRE)))
        skf__once(&once, start_cpu);
    return &cpu;
}

static skf__device *current_device(void)
{
    skf__device *device = skf__self()->modes.device;
    return device ? device : skf__cpu();
}

skf__device *skf__find_device(const char *name, const char *who)
{
    if (!name)
        return current_device();
    return strcmp(name, "cpu") == 0 ? skf__cpu() : skf__registered_device(name, current_device(), who);
}

skf_status skf_set_device(const char *name)
{
    skf__device *device = skf__given(name, "set_device", "the name") ? skf__find_device(name, "set_device") : NULL;
    if (device)
        skf__change_modes()->device = device->is_host ? NULL : device;
    return skf__status(device != NULL);
}

int64_t skf_counter(skf_counter_id which)
{
    switch (which) {
    case SKF_LIVE_TENSORS:
        return skf__live_tensors();
    case SKF_LIVE_BYTES:
        return __atomic_load_n(&current_device()->live_bytes, __ATOMIC_RELAXED);
    case SKF_PEAK_BYTES:
        return __atomic_load_n(&current_device()->peak_bytes, __ATOMIC_RELAXED);
    case SKF_KERNELS:
        return skf__self()->kernels;
    case SKF_CASTS:
        return skf__self()->casts;
    case SKF_RELAYOUTS:
        return skf__self()->relayouts;
    }
    skf__raise(SKF_EINVAL, "counter", "%d is not a counter", (int)which);
    return INT64_MIN;
}

void skf_reset_peak_bytes(void)
{
    __atomic_store_n(&current_device()->peak_bytes, skf_counter(SKF_LIVE_BYTES), __ATOMIC_RELAXED);
}

void skf_empty_cache(void)
{
    skf__trim_cache(current_device());
    skf__free_list_drain();
}

skf_status skf_synchronize(void)
{
    skf__device *device = current_device();
    return skf__status(skf__finish_due() && device->backend->synchronize(device));
}
