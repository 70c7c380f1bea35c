/* The loop over the places of a fault, and what must hold after each. */
#include "tests/faults/sweep.h"

#include "core/thread.h"
#include "tests/faults/trainee.h"

#include <stdio.h>
#include <unistd.h>

typedef struct {
    const char *name;
    disk_fault disk; /* DISK_SOUND for a lack of memory */
    bool lasting;
    skf_status status;
} fault;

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

/* Says whether the fault struck. */
static bool run_trial(const trial *t, int variant, const fault *f, int64_t allowed, int64_t *failures)
{
    SKF_SCOPED;
    if (t->prepare)
        t->prepare(variant);
    ASSERT_OK();
    const skf__thread *self = skf__self();
    const skf__frame *scope = self->frame;
    const uint32_t modes = self->modes.flags;
    if (f->disk)
        disk_fail_after(f->disk, allowed);
    else
        heap_fail_after(allowed, f->lasting);
    t->attempt(variant);
    const bool struck = f->disk ? disk_failed() : heap_failed(), failed = skf_error() != SKF_OK;
    ck_assert_msg(!failed || (struck && skf_error() == f->status), "variant %d, %s at %lld: error %d, %s", variant,
                  f->name, (long long)allowed, skf_error(), skf_error_message());
    ck_assert_msg(self->frame == scope && self->modes.flags == modes, "variant %d, %s at %lld: the modes changed",
                  variant, f->name, (long long)allowed);
    skf_error_clear();
    t->check(variant, failed);
    ASSERT_OK();
    *failures += failed;
    return struck;
}

static int64_t sweep(const trial *t, int variant, const fault *f)
{
    int64_t failures = 0;
    heap_watch();
    run_trial(t, variant, f, INT64_MAX, &failures); /* makes what is made once for the process */
    const holdings before = take_stock();
    bool struck = true;
    for (int64_t allowed = 0; struck; allowed++) {
        struck = run_trial(t, variant, f, allowed, &failures);
        const holdings after = take_stock();
        ck_assert_msg(after.blocks == before.blocks && after.tensors == before.tensors && after.bytes == before.bytes &&
                          after.free_descriptor == before.free_descriptor,
                      "variant %d, %s at %lld: leaked %lld blocks, %lld tensors and %d descriptors", variant, f->name,
                      (long long)allowed, (long long)(after.blocks - before.blocks),
                      (long long)(after.tensors - before.tensors), after.free_descriptor - before.free_descriptor);
    }
    return failures;
}

int64_t sweep_allocations(const trial *t, int variant)
{
    return sweep(t, variant, &(fault){"one failed allocation", DISK_SOUND, false, SKF_ENOMEM}) +
           sweep(t, variant, &(fault){"no more memory", DISK_SOUND, true, SKF_ENOMEM});
}

int64_t sweep_disk(const trial *t, int variant, disk_fault disk)
{
    static const char *const names[] = {"", "one failed call", "a full disk", "interruptions"};
    return sweep(t, variant, &(fault){names[disk], disk, .status = disk == DISK_INTERRUPTED ? SKF_OK : SKF_EIO});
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
