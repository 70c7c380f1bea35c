/* Listing all the tensors of a tree, and the public calls that go through such a list. */
#include "autograd/leaf.h"
#include "core/hash.h"
#include "core/memory.h"
#include "nn/layers/weight.h"

#include <stdio.h>

static char *join(const char *prefix, const char *name, const char *suffix)
{
    const size_t size = strlen(prefix) + strlen(name) + strlen(suffix) + 1;
    char *joined = skf__malloc(size);
    if (joined)
        snprintf(joined, size, "%s%s%s", prefix, name, suffix);
    return joined;
}

static bool list_members(skf_module *m, const char *prefix, bool buffers, skf__tensor_list *list)
{
    for (size_t i = 0; i < m->member_count; i++) {
        const skf__member *member = &m->members[i];
        if (member->is_buffer != buffers)
            continue;
        char *name = SKF__RESERVE(list->items, list->capacity, list->count + 1) ? join(prefix, member->name, "") : NULL;
        if (!name)
            return false;
        list->items[list->count++] = (skf__named_tensor){name,
                                                         skf__retain(member->tensor),
                                                         member->handle,
                                                         m,
                                                         .is_buffer = buffers,
                                                         .is_counter = member->is_counter,
                                                         .is_unsaved = member->is_unsaved};
    }
    return true;
}

static bool list_tree(skf_module *m, const char *prefix, skf__tensor_list *list)
{
    bool ok = list_members(m, prefix, false, list) && list_members(m, prefix, true, list);
    for (size_t i = 0; ok && i < m->child_count; i++) {
        char *longer = join(prefix, m->children[i]->name, ".");
        ok = longer && list_tree(m->children[i], longer, list);
        skf__free(longer);
    }
    return ok;
}

/* Sets `first`, by way of a half-empty table of the items that come first with their tensors. */
static bool find_ties(skf__tensor_list *list)
{
    const size_t slot_count = 2 * list->count + 1;
    const skf__named_tensor **slots = skf__calloc(slot_count, sizeof *slots);
    if (!slots)
        return false;
    for (size_t i = 0; i < list->count; i++) {
        skf__named_tensor *item = &list->items[i];
        size_t at = skf__mix(0, (uintptr_t)item->tensor) % slot_count;
        while (slots[at] && slots[at]->tensor != item->tensor)
            at = (at + 1) % slot_count;
        slots[at] = slots[at] ? slots[at] : item;
        item->first = (size_t)(slots[at] - list->items);
    }
    skf__free(slots);
    return true;
}

/* Whoever lists a tree goes on to read its tensors without the dispatcher. */
static bool finish_writes(const skf__tensor_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        if (!skf__force(list->items[i].tensor))
            return false;
    return true;
}

bool skf__list_tensors(skf_module *m, const char *who, skf__tensor_list *list)
{
    SKF__BLAME(who);
    if (skf__given(m, who, "the module") && list_tree(m, "", list) && find_ties(list) && finish_writes(list))
        return true;
    skf__tensor_list_free(list);
    return false;
}

void skf__tensor_list_free(skf__tensor_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        skf__free(list->items[i].name);
        skf__release(list->items[i].tensor);
    }
    skf__free(list->items);
    *list = (skf__tensor_list){0};
}

static bool is_distinct_parameter(const skf__tensor_list *list, size_t i)
{
    return !list->items[i].is_buffer && list->items[i].first == i;
}

skf_status skf_module_visit(skf_module *m, bool (*visit)(const skf_named_tensor *entry, void *user), void *user)
{
    SKF__BLAME("module_visit");
    SKF__LISTED skf__tensor_list list = {0};
    if (!visit)
        return skf__status(skf__fail(SKF_EINVAL, "module_visit", "the function is NULL"));
    if (!skf__list_tensors(m, "module_visit", &list))
        return skf_error();
    for (size_t i = 0; i < list.count; i++) {
        SKF_SCOPED;
        const skf__named_tensor *item = &list.items[i];
        if (!visit(&(skf_named_tensor){item->name, item->handle, item->is_buffer, item->first != i}, user))
            break;
    }
    return skf_error();
}

int64_t skf_module_parameters(skf_module *m, skf_tensor *parameters, size_t capacity)
{
    const char *who = "module_parameters";
    SKF__LISTED skf__tensor_list list = {0};
    if ((capacity && !skf__given(parameters, who, "the array")) || !skf__list_tensors(m, who, &list))
        return INT64_MIN;
    size_t count = 0;
    for (size_t i = 0; i < list.count; i++)
        if (is_distinct_parameter(&list, i) && count++ < capacity)
            parameters[count - 1] = list.items[i].handle;
    return (int64_t)count;
}

int64_t skf_module_numel(skf_module *m)
{
    SKF__LISTED skf__tensor_list list = {0};
    if (!skf__list_tensors(m, "module_numel", &list))
        return INT64_MIN;
    int64_t total = 0;
    for (size_t i = 0; i < list.count; i++)
        if (list.items[i].first == i)
            total += skf__parameter_count(&list.items[i]);
    return total;
}

skf_status skf_module_freeze(skf_module *m, bool frozen)
{
    SKF__LISTED skf__tensor_list list = {0};
    bool ok = skf__list_tensors(m, "module_freeze", &list);
    for (size_t i = 0; ok && i < list.count; i++)
        ok = !is_distinct_parameter(&list, i) || skf__set_requires_grad(list.items[i].tensor, !frozen, "module_freeze");
    return skf__status(ok);
}
