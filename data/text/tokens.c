/* A dataset of windows on a memory-mapped file of tokens. */
#include "core/blame.h"
#include "data/dataset.h"
#include "formats/input_file.h"

#include <errno.h>
#include <sys/mman.h>

typedef struct {
    skf__source base;
    uint8_t *mapping;
    size_t mapped_bytes;
    int64_t header_bytes, stride, context;
    int32_t token_bytes;
} token_source;

static bool read_window(const skf__source *base, int64_t index, uint64_t seed, void *const *fields)
{
    (void)seed;
    const token_source *source = (const token_source *)base;
    const uint8_t *next = source->mapping + source->header_bytes + index * source->stride * source->token_bytes;
    int64_t *x = fields[0], *y = fields[1];
    for (int64_t i = 0; i <= source->context; i++) {
        int64_t token = 0;
        for (int32_t byte = 0; byte < source->token_bytes; byte++)
            token |= (int64_t)*next++ << 8 * byte;
        if (i < source->context)
            x[i] = token;
        if (i > 0)
            y[i - 1] = token;
    }
    return true;
}

static void unmap(skf__source *base)
{
    const token_source *source = (const token_source *)base;
    if (source->mapping)
        munmap(source->mapping, source->mapped_bytes);
}

/* Any bytes are tokens, so a wrapped file would train quietly on nonsense. These starts are too long to be chance. */
static bool check_unwrapped(const skf__input_file *file)
{
    static const char *const wrappers[] = {"\x93NUMPY", "\x1f\x8b\x08", "PK\3\4", "version https://git-lfs"};
    char start[32] = {0};
    if (!skf__input_read(file, 0, start, (size_t)skf__min(file->size, sizeof start)))
        return false;
    for (size_t i = 0; i < SKF__COUNT(wrappers); i++)
        if (memcmp(start, wrappers[i], strlen(wrappers[i])) == 0)
            return skf__input_refuse(file, "bare tokens (.header_bytes skips a header)");
    return true;
}

/* Text has almost no control characters, and is UTF-8 or at least has spaces. A tenth of the bytes of real tokens are
 * control characters, and far more with a small vocabulary. */
static bool looks_like_text(const uint8_t *bytes, int64_t count)
{
    int64_t controls = 0, spaces = 0, strays = 0, owed = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint8_t byte = bytes[i];
        const bool is_space = byte == ' ' || (byte >= '\t' && byte <= '\r'), continues = (byte & 0xc0) == 0x80;
        spaces += is_space;
        controls += byte < ' ' && !is_space && byte != '\033';
        strays += continues != (owed > 0) || byte > 0xf4;
        owed = continues ? skf__max(owed - 1, 0) : (byte >= 0xc0) + (byte >= 0xe0) + (byte >= 0xf0);
    }
    return count > 0 && controls * 100 <= count && (strays == 0 || (count >= 128 && spaces * 200 >= count));
}

/* The upper halves of 4-byte tokens are tiny, even with 262,144 of them, while the lower halves vary. */
static bool looks_like_wide_tokens(const uint8_t *bytes, int64_t count)
{
    enum { VARIETY = 16 };
    bool seen[256] = {false};
    int different = 0;
    for (int64_t i = 0; i + 4 <= count; i += 4) {
        if (bytes[i + 2] > 3 || bytes[i + 3] > 0)
            return false;
        different += !seen[bytes[i]];
        seen[bytes[i]] = true;
    }
    return different >= VARIETY;
}

/* For a program that has not said how wide the tokens are. */
static bool check_usual_width(const skf__input_file *file, int64_t header_bytes, const char *path, const char *who)
{
    uint8_t start[8192];
    const int64_t bytes = skf__max(file->size - header_bytes, 0), count = skf__min(bytes, sizeof start);
    if (count > 0 && !skf__input_read(file, header_bytes, start, (size_t)count))
        return false;
    const int width = looks_like_text(start, count)                            ? 1
                      : bytes % 4 == 0 && looks_like_wide_tokens(start, count) ? 4
                                                                               : 2;
    return width == 2 || skf__fail(SKF_EFORMAT, who,
                                   "%s looks like %s, not 2-byte tokens; give .token_bytes = %d, or 2 if it is those",
                                   path, width == 1 ? "text" : "4-byte tokens", width);
}

static bool map_tokens(token_source *source, const char *path, bool width_is_given, const char *who)
{
    if (source->context < 1 || source->stride < 1 || source->header_bytes < 0)
        return skf__fail(SKF_EINVAL, who,
                         "context %lld and stride %lld must be positive, and header_bytes %lld not negative",
                         (long long)source->context, (long long)source->stride, (long long)source->header_bytes);
    if (source->token_bytes != 1 && source->token_bytes != 2 && source->token_bytes != 4)
        return skf__fail(SKF_EINVAL, who, "token_bytes is %d, not 1, 2 or 4", source->token_bytes);
    SKF__INPUT skf__input_file file;
    if (!skf__input_open(&file, path, who) || (source->header_bytes == 0 && !check_unwrapped(&file)) ||
        (!width_is_given && !check_usual_width(&file, source->header_bytes, path, who)))
        return false;
    const int64_t bytes = skf__max(file.size - source->header_bytes, 0), tokens = bytes / source->token_bytes;
    if (bytes % source->token_bytes != 0)
        return skf__fail(SKF_EFORMAT, who, "%s has %lld bytes of tokens, which is no multiple of .token_bytes = %d",
                         path, (long long)bytes, source->token_bytes);
    if (tokens <= source->context)
        return skf__fail(SKF_EFORMAT, who, "%s has %lld tokens, and a sample needs one more than the context of %lld",
                         path, (long long)tokens, (long long)source->context);
    void *mapping = mmap(NULL, (size_t)file.size, PROT_READ, MAP_PRIVATE, file.descriptor, 0);
    if (mapping == MAP_FAILED)
        return skf__fail(errno == ENOMEM ? SKF_ENOMEM : SKF_EIO, who, "cannot map %s: %m", path);
    source->mapping = mapping;
    source->mapped_bytes = (size_t)file.size;
    source->base.length = (tokens - source->context - 1) / source->stride + 1;
    return true;
}

skf_dataset *skf_dataset_tokens_with(const char *path, int64_t context, const skf_dataset_tokens_options *options)
{
    SKF__BLAME("dataset_tokens");
    options = SKF__READ_OPTIONS(options, "dataset_tokens");
    skf_dataset *dataset = options ? skf__dataset_new(sizeof(token_source), unmap) : NULL;
    if (!dataset)
        return NULL;
    token_source *source = (token_source *)dataset->source;
    source->context = context;
    source->stride = options->stride ? options->stride : context;
    source->header_bytes = options->header_bytes;
    source->token_bytes = options->token_bytes ? options->token_bytes : 2;
    source->base.fields[0] = source->base.fields[1] = (skf_field){SKF_DIMS(context), SKF_I64};
    source->base.read = read_window;
    return skf__dataset_finish(dataset, map_tokens(source, path, options->token_bytes != 0, "dataset_tokens"));
}
