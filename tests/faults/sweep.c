/* The loop over the places of a fault, and what must hold after each. */
#include "tests/faults/sweep.h"

#include "device/allocator.h"
#include "device/device.h"
#include "tests/faults/trainee.h"

#include <stdio.h>
#include <unistd.h>

enum { LASTING_INTERVAL = 8 };

typedef struct {
    disk_fault disk; /* DISK_SOUND for a lack of memory */
    bool lasting;    /* of that */
    int64_t allowed;
} fault;

typedef enum { UNREACHED, HARMLESS, FAILED } outcome;

typedef struct {
    size_t blocks;
    int64_t tensors, bytes;
    int free_descriptor;
} holdings;

static holdings take_stock(void)
{
    const int lowest = dup(STDERR_FILENO);
    close(lowest);
    return (holdings){heap_live_blocks(), skf_counter(SKF_LIVE_TENSORS), skf_counter(SKF_LIVE_BYTES), lowest};
}

#define REQUIRE(condition, format, ...)                                                                \
    ck_assert_msg(condition, "variant %d, disk fault %d%s after %lld calls: " format, variant, f.disk, \
                  f.lasting ? ", lasting," : "", (long long)f.allowed, __VA_ARGS__)

static outcome play(const scenario *s, int variant, fault f)
{
    SKF_SCOPED;
    if (s->prepare)
        s->prepare(variant);
    ASSERT_OK();
    const skf__thread *self = skf__self();
    const skf__frame *scope = self->frame;
    const uint32_t modes = self->modes.flags;
    if (f.disk)
        disk_fail_after(f.disk, f.allowed);
    else
        heap_fail_after(f.allowed, f.lasting);
    s->attempt(variant);
    const bool struck = f.disk ? disk_failed() : heap_failed(), failed = skf_error() != SKF_OK;
    REQUIRE(!failed || (struck && skf_error() == (f.disk ? SKF_EIO : SKF_ENOMEM)), "%s", skf_error_message());
    REQUIRE(self->frame == scope && self->modes.flags == modes, "the modes went from %#x to %#x", modes,
            self->modes.flags);
    skf_error_clear();
    s->check(variant, failed);
    ASSERT_OK();
    return failed ? FAILED : struck ? HARMLESS : UNREACHED;
}

static outcome play_and_audit(const scenario *s, int variant, fault f)
{
    const holdings before = take_stock();
    const outcome result = play(s, variant, f);
    const holdings after = take_stock();
    REQUIRE(after.blocks == before.blocks && after.tensors == before.tensors && after.bytes == before.bytes &&
                after.free_descriptor == before.free_descriptor,
            "leaked %lld blocks, %lld tensors and %d descriptors", (long long)(after.blocks - before.blocks),
            (long long)(after.tensors - before.tensors), after.free_descriptor - before.free_descriptor);
    return result;
}

/* The sanitizers make a sweep five times as slow, so there it samples all but the first places, unless told not to. */
static int64_t stride_from(int64_t allowed)
{
#ifdef __SANITIZE_ADDRESS__
    return allowed < 32 || skf__switch("EVERY_FAULT", false) ? 1 : 11;
#else
    (void)allowed;
    return 1;
#endif
}

static int64_t sweep(const scenario *s, int variant, disk_fault disk)
{
    heap_watch();
    /* Emptying the cache would otherwise return its segment each time, and most of the time would go on new ones. */
    SKF__WORKSPACE __attribute__((unused)) skf__memory anchor = skf__allocate(skf__cpu(), 1);
    play(s, variant, (fault){disk, false, INT64_MAX}); /* makes what is made once for the process */
    int64_t failures = 0;
    for (int64_t allowed = 0;; allowed += stride_from(allowed)) {
        const outcome result = play_and_audit(s, variant, (fault){disk, false, allowed});
        if (result == UNREACHED)
            return failures;
        failures += result == FAILED ? stride_from(allowed) : 0;
        if (disk == DISK_SOUND && (result == HARMLESS || allowed % LASTING_INTERVAL == 0))
            failures += play_and_audit(s, variant, (fault){disk, true, allowed}) == FAILED;
    }
}

int64_t sweep_allocations(const scenario *s, int variant)
{
    return sweep(s, variant, DISK_SOUND);
}

int64_t sweep_disk(const scenario *s, int variant, disk_fault disk)
{
    return sweep(s, variant, disk);
}

uint64_t hash_file(uint64_t hash, const char *path)
{
    char chunk[1 << 14];
    FILE *file = fopen(path, "rb");
    if (!file)
        return hash_bytes(hash, "missing", 7);
    for (size_t bytes = sizeof chunk; bytes == sizeof chunk;)
        hash = hash_bytes(hash, chunk, bytes = fread(chunk, 1, sizeof chunk, file));
    fclose(file);
    return hash;
}
