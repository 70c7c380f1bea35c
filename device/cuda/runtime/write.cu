/* Uploads that travel in a kernel's arguments. */
#include "device/cuda/runtime/kernel.cuh"

template <size_t CAPACITY> struct Parcel {
    uint32_t words[CAPACITY / sizeof(uint32_t)];
};

template <size_t CAPACITY>
static __global__ void write_kernel(uint8_t *destination, int64_t bytes, ARGUMENT Parcel<CAPACITY> parcel)
{
    FOR_EACH (word, (bytes + 3) / 4) {
        const uint32_t bits = parcel.words[word];
        for (int64_t byte = word * 4; byte < smaller(word * 4 + 4, bytes); byte++)
            destination[byte] = (uint8_t)(bits >> (byte % 4 * 8));
    }
}

template <size_t CAPACITY> static bool write_parcel(skf__device *device, void *to, const void *from, size_t bytes)
{
    Parcel<CAPACITY> parcel = {};
    memcpy(&parcel, from, bytes);
    return launch_each(device, write_kernel<CAPACITY>, (int64_t)bytes / 4, (uint8_t *)to, (int64_t)bytes, parcel);
}

bool skf__cuda_write(skf__device *device, void *destination, const void *host, size_t bytes)
{
    constexpr size_t SMALL = 2048, LARGE = 32000; /* since CUDA 12.1, a kernel's arguments can take 32,764 bytes */
    for (size_t done = 0; done < bytes; done += LARGE) {
        const size_t part = smaller(bytes - done, LARGE);
        const auto write = part <= SMALL ? write_parcel<SMALL> : write_parcel<LARGE>;
        if (!write(device, (char *)destination + done, (const char *)host + done, part))
            return false;
    }
    return true;
}
