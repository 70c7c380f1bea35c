/* Making a module a replica, and keeping the list of replicas. */
#include "dist/replica.h"

#include "autograd/leaf.h"
#include "core/blame.h"
#include "core/hash.h"
#include "core/memory.h"
#include "core/random.h"
#include "core/sync.h"
#include "device/data.h"
#include "dist/collectives.h"
#include "nn/module.h"

enum { DEFAULT_BUCKET_BYTES = 8 << 20 };

typedef struct replica {
    skf__module_attachment attachment;
    struct replica *next;
    skf_module *module;
    uint64_t fingerprint;
    size_t count;
    skf__shared_parameter parameters[];
} replica;

static skf__mutex lock = SKF__MUTEX_INIT;
static replica *replicas; /* newest first; changed under the lock, and atomic */

/* Changes when a parameter of the tree is added, replaced or tied. */
static uint64_t fingerprint_of(const skf_module *m, uint64_t hash)
{
    for (size_t i = 0; i < m->member_count; i++)
        if (!m->members[i].is_buffer)
            hash = skf__mix(hash, (uintptr_t)m->members[i].tensor);
    for (size_t i = 0; i < m->child_count; i++)
        hash = fingerprint_of(m->children[i], hash);
    return hash;
}

static uint32_t visit_of(const skf__graph_task *task, const skf__tensor *t)
{
    const uint32_t visit = t->node ? skf__graph_task_find(task, t->node) : SKF__NO_VISIT;
    return visit != SKF__NO_VISIT && task->kept[task->visits[visit].first_port] ? visit : SKF__NO_VISIT;
}

static bool list_locked(const skf__graph_task *task, bool sends, skf__shared_parameter **list, size_t *count)
{
    size_t total = 0;
    bool reached = false;
    for (replica *r = replicas; r; r = r->next) {
        bool here = false;
        for (skf__shared_parameter *p = r->parameters; p < r->parameters + r->count; p++) {
            p->visit = visit_of(task, p->tensor);
            p->unsent = p->visit != SKF__NO_VISIT || (p->unsent && skf__grad_of(p->tensor));
            here |= p->visit != SKF__NO_VISIT;
        }
        if (here && r->fingerprint != fingerprint_of(r->module, 0))
            return skf__fail(SKF_EINVAL, "backward", "the %s has gained or lost parameters; call skf_distribute again",
                             r->module->kind);
        reached |= here;
        total += r->count;
    }
    if (!reached || !sends)
        return true;
    *list = skf__calloc(total, sizeof **list);
    for (replica *r = replicas; r && *list; r = r->next) {
        for (skf__shared_parameter *p = r->parameters; p < r->parameters + r->count; p++) {
            skf__retain(p->tensor);
            (*list)[(*count)++] = *p;
            p->unsent = false;
        }
    }
    return *list != NULL;
}

bool skf__list_shared(const skf__graph_task *task, bool sends, skf__shared_parameter **list, size_t *count)
{
    *list = NULL;
    *count = 0;
    skf__mutex_lock(&lock);
    const bool ok = list_locked(task, sends, list, count);
    skf__mutex_unlock(&lock);
    return ok;
}

void skf__shared_list_free(skf__shared_parameter *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        skf__release(list[i].tensor);
    skf__free(list);
}

bool skf__has_replicas(void)
{
    return __atomic_load_n(&replicas, __ATOMIC_ACQUIRE) != NULL;
}

bool skf__has_local_gradient(const skf__tensor *parameter)
{
    bool is_local = false;
    skf__mutex_lock(&lock);
    for (const replica *r = replicas; r; r = r->next)
        for (const skf__shared_parameter *p = r->parameters; p < r->parameters + r->count; p++)
            is_local |= p->tensor == parameter && p->unsent;
    skf__mutex_unlock(&lock);
    return is_local;
}

static void release_replica(skf__module_attachment *attachment)
{
    replica *r = (replica *)attachment, **link = &replicas;
    skf__mutex_lock(&lock);
    while (*link != r)
        link = &(*link)->next;
    __atomic_store_n(link, r->next, __ATOMIC_RELEASE);
    skf__mutex_unlock(&lock);
    for (size_t i = 0; i < r->count; i++)
        skf__release(r->parameters[i].tensor);
    skf__free(r);
}

static bool agree(skf__world *world, skf__label label, skf_status mismatch, const char *who)
{
    return skf__transfer_run(world, &(skf__transfer_request){.label = label, .mismatch = mismatch, .who = who});
}

/* All comparisons come before the first write. */
static bool broadcast_tensors(skf__world *world, const skf__tensor_list *list, const char *who)
{
    for (size_t i = 0; i < list->count; i++) {
        const skf__named_tensor *item = &list->items[i];
        const skf__tensor *t = item->tensor;
        const skf__label label = skf__label_of("has a %s %s%s \"%s\"",
                                               item->first != i  ? "tied tensor"
                                               : item->is_buffer ? "buffer"
                                                                 : "parameter",
                                               skf__dtype_name(t->dtype), SKF__DIMS_TEXT(&t->shape), item->name);
        if (!agree(world, label, SKF_ESHAPE, who))
            return false;
    }
    if (!agree(world, (skf__label){"has no more tensors"}, SKF_ESHAPE, who))
        return false;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].first == i && !skf__broadcast_tensor(world, list->items[i].tensor, 0, who))
            return false;
    return true;
}

skf_status skf_module_broadcast(skf_module *m)
{
    const char *who = "module_broadcast";
    SKF__BLAME(who);
    SKF__LISTED skf__tensor_list list = {0};
    const bool listed = skf__list_tensors(m, who, &list);
    skf__world *world = skf__enter_collective(who);
    return skf__status(
        skf__leave_collective(listed && world && (!world->transport || broadcast_tensors(world, &list, who))));
}

static bool add_replica(skf__world *world, skf_module *m, const skf__tensor_list *list,
                        const skf_distribute_options *options, const char *who)
{
    SKF__OWNED skf__tensor *orders =
        skf__empty(&SKF_DIMS((int64_t)list->count, SKF_MAX_RANK), SKF_U8, skf__cpu(), skf__row_major());
    for (size_t i = 0; orders && i < list->count; i++)
        ((skf__order *)skf__access(orders))[i] = skf__order_of(list->items[i].tensor);
    replica *r = orders && skf__broadcast_tensor(world, orders, 0, who)
                     ? skf__malloc(sizeof *r + list->count * sizeof *r->parameters)
                     : NULL;
    if (!r)
        return false;
    *r = (replica){{release_replica}, .module = m, .fingerprint = fingerprint_of(m, 0)};
    for (size_t i = list->count; i-- > 0;)
        if (list->items[i].first == i && !list->items[i].is_buffer)
            r->parameters[r->count++] = (skf__shared_parameter){
                skf__retain(list->items[i].tensor), ((const skf__order *)skf__access(orders))[i],
                options->bucket_bytes ? (size_t)options->bucket_bytes : DEFAULT_BUCKET_BYTES, options->bf16,
                .unsent = true};
    if (m->replica)
        m->replica->release(m->replica);
    m->replica = &r->attachment;
    skf__mutex_lock(&lock);
    r->next = replicas;
    __atomic_store_n(&replicas, r, __ATOMIC_RELEASE);
    skf__mutex_unlock(&lock);
    return true;
}

static void set_batch_norm(skf_module *m, bool synchronized)
{
    m->batch_norm = synchronized ? skf_sync_batch_norm_with : NULL;
    for (size_t i = 0; i < m->child_count; i++)
        set_batch_norm(m->children[i], synchronized);
}

static bool distribute(skf__world *world, skf_module *m, const skf_distribute_options *options, const char *who)
{
    SKF__LISTED skf__tensor_list list = {0};
    if (options->bucket_bytes < 0)
        return skf__fail(SKF_EINVAL, who, "bucket_bytes is negative");
    if (!skf__list_tensors(m, who, &list) || !world->transport)
        return skf_error() == SKF_OK;
    const skf__label label = skf__label_of("distributes with bucket_bytes=%lld, bf16=%d, sync_batch_norm=%d",
                                           (long long)options->bucket_bytes, options->bf16, options->sync_batch_norm);
    if (!agree(world, label, SKF_EINVAL, who) || !broadcast_tensors(world, &list, who) ||
        !add_replica(world, m, &list, options, who))
        return false;
    set_batch_norm(m, options->sync_batch_norm);
    skf__separate_draws(world->place.rank);
    return true;
}

skf_status skf_distribute_with(skf_module *m, const skf_distribute_options *options)
{
    const char *who = "distribute";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    skf__world *world = skf__enter_collective(who);
    return skf__status(skf__leave_collective(world && options && distribute(world, m, options, who)));
}

void skf_set_gradient_sync(bool on)
{
    skf__set_mode(SKF__MODE_LOCAL_GRADIENTS, !on);
}
