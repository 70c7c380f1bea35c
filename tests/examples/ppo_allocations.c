/* Counts the calls of glibc's allocators, from any library or thread, in the PPO example's simulation loop. */
#define main example_main
#include "../../examples/ppo_cartpole.c" // NOLINT(bugprone-suspicious-include): its functions are static
#undef main

#include <dlfcn.h>
#include <malloc.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

static atomic_long calls;

/* glibc's dlsym allocates nothing when it succeeds. */
#define COUNTED(result, name, parameters, ...)                             \
    __attribute__((visibility("default"))) result name parameters          \
    {                                                                      \
        calls++;                                                           \
        return ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))(__VA_ARGS__); \
    }
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
COUNTED(void *, malloc, (size_t bytes), bytes)
COUNTED(void *, calloc, (size_t count, size_t bytes), count, bytes)
COUNTED(void *, realloc, (void *block, size_t bytes), block, bytes)
COUNTED(void *, aligned_alloc, (size_t alignment, size_t bytes), alignment, bytes)
COUNTED(void *, memalign, (size_t alignment, size_t bytes), alignment, bytes)
COUNTED(int, posix_memalign, (void **block, size_t alignment, size_t bytes), block, alignment, bytes)
COUNTED(void *, valloc, (size_t bytes), bytes)
COUNTED(void *, sbrk, (intptr_t bytes), bytes)
COUNTED(int, munmap, (void *at, size_t bytes), at, bytes)
COUNTED(void *, mmap, (void *at, size_t bytes, int access, int flags, int file, off_t offset), at, bytes, access, flags,
        file, offset)
COUNTED(void *, mmap64, (void *at, size_t bytes, int access, int flags, int file, off64_t offset), at, bytes, access,
        flags, file, offset)
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

void __libc_free(void *block); // NOLINT(bugprone-reserved-identifier): dlsym itself may call free
void free(void *block)
{
    calls += block != NULL;
    __libc_free(block);
}

int main(void)
{
    static rollout r;
    const float upright[SENSORS] = {0};
    cart c;
    reset(&c);
    calls = 0;
    const agent a = new_agent(3e-3);
    act(a.policy, upright);
    const long at_first = calls;

    /* Each rollout but the first follows an update of the weights. */
    long acting = 0;
    for (int round = 0; round < 5; round++) {
        calls = 0;
        simulate(a.policy, &c, &r);
        acting += calls;
        learn(&a, &r);
    }
    free_agent(&a);
    printf("allocator calls: %ld until the first step has ended, and %ld in %d steps\n", at_first, acting, 5 * ROLLOUT);
    return skf_error() != SKF_OK || at_first == 0 || acting != 0;
}
