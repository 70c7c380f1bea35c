/* Turns autocast on, and reads its lists of op names. */
#include "amp/amp.h"
#include "core/blame.h"
#include "core/memory.h"
#include "device/device.h"

enum { MOST_NAMES = 512, MOST_LISTS = 4096 };

typedef struct {
    const skf__op *ops[MOST_NAMES];
    size_t count;
} op_list;

/* Appends the named ops. Those before `first` are on the other list. */
static bool read_names(op_list *list, const char *names)
{
    const size_t first = list->count;
    for (const char *name = names; name && *(name += strspn(name, ", \t"));) {
        const size_t length = strcspn(name, ", \t");
        const skf__op *op = skf__find_op(name, length);
        if (!op)
            return skf__fail(SKF_EINVAL, "autocast", "there is no op named \"%.*s\"",
                             (int)skf__min((int64_t)length, 100), name);
        size_t at = 0;
        while (at < list->count && list->ops[at] != op)
            at++;
        if (at < first)
            return skf__fail(SKF_EINVAL, "autocast", "%s is on both the allow list and the block list", op->name);
        if (at == list->count && at < MOST_NAMES)
            list->ops[list->count++] = op;
        name += length;
    }
    return true;
}

/* Modes are copied freely, so each distinct pair of lists is kept once, for good. */
static const skf__amp_lists *intern(const op_list *list, size_t allowed)
{
    static skf__amp_lists *known;
    const size_t bytes = list->count * sizeof(skf__op *);
    size_t count = 0;
    for (const skf__amp_lists *lists = __atomic_load_n(&known, __ATOMIC_ACQUIRE); lists; lists = lists->next, count++)
        if (lists->allowed == allowed && lists->blocked == list->count - allowed &&
            memcmp(lists->ops, list->ops, bytes) == 0)
            return lists;
    if (count >= MOST_LISTS) {
        skf__raise(SKF_ELIMIT, "autocast", "the process has already used %d distinct pairs of lists", MOST_LISTS);
        return NULL;
    }
    skf__amp_lists *lists = skf__malloc(sizeof *lists + bytes);
    if (!lists)
        return NULL;
    *lists = (skf__amp_lists){__atomic_load_n(&known, __ATOMIC_ACQUIRE), allowed, list->count - allowed};
    memcpy(lists->ops, list->ops, bytes);
    while (!__atomic_compare_exchange_n(&known, &lists->next, lists, true, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        continue;
    return lists;
}

static void notice_if_slow(skf_dtype dtype)
{
    static bool noticed[2];
    skf__device *device = skf__find_device(NULL, "autocast");
    if (!device->backend->accelerates(device, dtype) &&
        !__atomic_exchange_n(&noticed[dtype == SKF_BF16], true, __ATOMIC_RELAXED))
        skf__warn("autocast", "%s has no fast %s arithmetic, so it works by way of f32 and may be slower than f32",
                  device->name, skf__dtype_name(dtype));
}

static bool autocast(const skf_autocast_options *options)
{
    const skf_dtype dtype = options->dtype == SKF_DEFAULT_DTYPE ? SKF_BF16 : options->dtype;
    if ((uint32_t)options->level > SKF_AMP_O2)
        return skf__fail(SKF_EINVAL, "autocast", "%d is not an AMP level", (int)options->level);
    if (!skf__is_low(dtype))
        return skf__fail(SKF_EINVAL, "autocast",
                         "the dtype is %s, but must be bf16 or f16; .level = SKF_AMP_O0 turns "
                         "autocast off",
                         skf__dtype_name(dtype));
    op_list list;
    list.count = 0;
    if (!read_names(&list, options->allow))
        return false;
    const size_t allowed = list.count;
    if (!read_names(&list, options->block))
        return false;
    const skf__amp_lists *lists = list.count ? intern(&list, allowed) : NULL;
    if (list.count && !lists)
        return false;
    skf__modes *modes = skf__change_modes();
    modes->amp_level = options->level;
    modes->amp_dtype = dtype;
    modes->amp_lists = lists;
    skf__set_mode(SKF__MODE_AUTOCAST, options->level != SKF_AMP_O0);
    if (options->level != SKF_AMP_O0)
        notice_if_slow(dtype);
    return true;
}

skf_status skf_autocast_with(const skf_autocast_options *options)
{
    SKF__BLAME("autocast");
    options = SKF__READ_OPTIONS(options, "autocast");
    return skf__status(options && autocast(options));
}
