/* Plan keys, and the file that keeps cuDNN's choice for each. */
#include "device/cuda/runtime/plans.h"

#include "core/error.h"
#include "core/hash.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The file is a list of these. Each is appended by one write, so processes can share it. */
typedef struct {
    skf__cache_key key;
    skf__engine_choice choice;
    uint64_t checksum;
} record;

skf__cache_key skf__conv_key(const skf__conv_args *args, const int64_t alignments[4], int64_t workspace_limit)
{
    skf__cache_key key = {{SKF__KEY_CONV, args->pass, args->dtype, args->channels_last, args->flags, args->batch,
                           args->groups, args->in_channels, args->out_channels, args->window.rank, alignments[0],
                           alignments[1], alignments[2], workspace_limit, args->bias ? alignments[3] : 0,
                           args->epilogue}};
    enum { FIRST_AXIS_WORD = 16 };
    _Static_assert(sizeof args->window.axis < (SKF__KEY_WORDS - FIRST_AXIS_WORD) * sizeof(int64_t), "axes must fit");
    memcpy(&key.word[FIRST_AXIS_WORD], args->window.axis, sizeof args->window.axis);
    return key;
}

bool skf__cache_path(char *path, size_t size, const char *name)
{
    const char *own = secure_getenv("SKIFF_CACHE_DIR"), *shared = secure_getenv("XDG_CACHE_HOME");
    const bool has_shared = shared && *shared;
    const char *root = own ? own : has_shared ? shared : secure_getenv("HOME");
    if (!root || !*root)
        return false;
    const char *below = own ? "" : has_shared ? "/skiff" : "/.cache/skiff";
    const int length = snprintf(path, size, "%s%s/%s", root, below, name);
    return length > 0 && (size_t)length < size;
}

bool skf__plan_file_path(char *path, size_t size, const char *model, int32_t processors, size_t version)
{
    char plain[64] = {0}, name[128];
    for (size_t i = 0; model[i] && i + 1 < sizeof plain; i++) {
        const char c = model[i];
        plain[i] = (char)((c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') ? c : '-');
    }
    snprintf(name, sizeof name, "%s-%dsm-cudnn%zu.plans", plain, processors, version);
    return skf__cache_path(path, size, name);
}

static bool is_sound(const record *saved)
{
    return saved->checksum == skf__hash_words(saved, offsetof(record, checksum)) && saved->choice.engine >= 0 &&
           saved->choice.knob_count >= 0 && saved->choice.knob_count <= SKF__MAX_KNOBS;
}

bool skf__plan_file_find(const char *path, const skf__cache_key *key, skf__engine_choice *choice)
{
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return false;
    bool found = false;
    record batch[16];
    for (size_t seen = 0; seen < SKF__MAX_SAVED_PLANS; seen += SKF__COUNT(batch)) {
        const ssize_t bytes = read(file, batch, sizeof batch);
        for (ssize_t i = 0; i < bytes / (ssize_t)sizeof *batch; i++) {
            if (memcmp(&batch[i].key, key, sizeof *key) == 0 && is_sound(&batch[i])) {
                *choice = batch[i].choice;
                found = true;
            }
        }
        if (bytes != sizeof batch)
            break;
    }
    close(file);
    return found;
}

void skf__make_cache_folders(const char *path)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    for (char *slash = strchr(folder + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(folder, 0700);
        *slash = '/';
    }
}

void skf__plan_file_add(const char *path, const skf__cache_key *key, const skf__engine_choice *choice)
{
    skf__make_cache_folders(path);
    const int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW, 0600);
    if (file < 0)
        return;
    record saved = {*key, *choice, 0};
    saved.checksum = skf__hash_words(&saved, offsetof(record, checksum));
    struct stat status;
    if (fstat(file, &status) == 0 && S_ISREG(status.st_mode)) {
        const size_t bytes = (size_t)status.st_size;
        const bool usable = bytes % sizeof saved == 0 && bytes / sizeof saved < SKF__MAX_SAVED_PLANS;
        /* A write that fails part way leaves a size that the next one notices. */
        if (usable || ftruncate(file, 0) == 0)
            (void)!write(file, &saved, sizeof saved);
    }
    close(file);
}
