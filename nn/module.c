/* Trees of modules: making, joining, searching and freeing them. Their bounded depth makes recursion safe. */
#include "core/memory.h"
#include "nn/layers/build.h"

#include <inttypes.h>
#include <stdio.h>

skf_module *skf_module_new(skf_tensor (*forward)(skf_module *self, skf_tensor x), size_t state_bytes)
{
    SKF__BLAME("module_new");
    skf_module *m = skf__calloc(1, sizeof *m);
    void *state = m && state_bytes ? skf__calloc(1, state_bytes) : NULL;
    if (!m || (state_bytes && !state)) {
        skf__free(m);
        return NULL;
    }
    *m = (skf_module){
        .forward = forward, .input_count = 1, .output_count = 1, .state = state, .kind = "module", .training = true};
    return m;
}

skf_module *skf_module_new_many(skf_forward_function forward, size_t input_count, size_t output_count,
                                size_t state_bytes)
{
    enum { MOST_TENSORS = 1024 };
    const char *who = "module_new_many";
    SKF__BLAME(who);
    if (!forward) {
        skf__raise(SKF_EINVAL, who, "the forward function is NULL");
        return NULL;
    }
    if (input_count - 1 >= MOST_TENSORS || output_count - 1 >= MOST_TENSORS) {
        skf__raise(SKF_EINVAL, who, "a module has 1 to %d inputs and as many outputs, not %zu and %zu", MOST_TENSORS,
                   input_count, output_count);
        return NULL;
    }
    return skf__layer_of_many("module", forward, input_count, output_count, NULL, state_bytes);
}

static void destroy(skf_module *m)
{
    skf__forget_settings(m);
    skf__unlink_module(m);
    if (m->replica)
        m->replica->release(m->replica);
    if (m->wrapper)
        m->wrapper->release(m->wrapper);
    if (m->on_free)
        m->on_free(m->state);
    if (m->destroy)
        m->destroy(m->state);
    for (size_t i = 0; i < m->child_count; i++)
        destroy(m->children[i]);
    for (size_t i = 0; i < m->member_count; i++) {
        skf__end_borrow(m->members[i].handle);
        skf__free(m->members[i].name);
    }
    skf__free(m->hooks);
    skf__free(m->children);
    skf__free(m->members);
    skf__free(m->state);
    skf__free(m->own_kind);
    skf__free(m->name);
    skf__free(m);
}

void skf_module_free(skf_module *m)
{
    if (m && m->parent)
        skf__raise(SKF_EINVAL, "module_free", "\"%s\" belongs to its parent, and is freed with it", m->name);
    else if (m)
        destroy(m);
}

void *skf_module_state(skf_module *m)
{
    return skf__given(m, "module_state", "the module") ? m->state : NULL;
}

skf_status skf_module_on_free(skf_module *m, void (*destroy_state)(void *state))
{
    if (!skf__given(m, "module_on_free", "the module"))
        return skf_error();
    m->on_free = destroy_state;
    return SKF_OK;
}

skf_status skf_module_set_kind(skf_module *m, const char *kind)
{
    const char *who = "module_set_kind";
    SKF__BLAME(who);
    char *copy = skf__given(m, who, "the module") && skf__given(kind, who, "the kind") ? skf__strdup(kind) : NULL;
    if (!copy)
        return skf_error();
    skf__free(m->own_kind);
    m->kind = m->own_kind = copy;
    return SKF_OK;
}

const char *skf_module_kind(skf_module *m)
{
    return skf__given(m, "module_kind", "the module") ? m->kind : NULL;
}

const char *skf_module_name(skf_module *m)
{
    if (!skf__given(m, "module_name", "the module"))
        return NULL;
    return m->name ? m->name : "";
}

static skf_module *own_child(const skf_module *m, const char *name, size_t length)
{
    for (size_t i = 0; i < m->child_count; i++)
        if (strncmp(m->children[i]->name, name, length) == 0 && m->children[i]->name[length] == '\0')
            return m->children[i];
    return NULL;
}

skf_module *skf__find_module(skf_module *m, const char *dotted_name, size_t length)
{
    for (const char *dot; m && (dot = memchr(dotted_name, '.', length)); dotted_name = dot + 1) {
        m = own_child(m, dotted_name, (size_t)(dot - dotted_name));
        length -= (size_t)(dot - dotted_name) + 1;
    }
    return m ? own_child(m, dotted_name, length) : NULL;
}

bool skf__module_ignores(skf_module *m, const char *dotted_name)
{
    while (m && !(m->ignores && m->ignores(dotted_name))) {
        const char *dot = strchr(dotted_name, '.');
        if (!dot)
            return false;
        m = own_child(m, dotted_name, (size_t)(dot - dotted_name));
        dotted_name = dot + 1;
    }
    return m != NULL;
}

const char *skf__module_path(const skf_module *m, char *text, size_t size)
{
    text[0] = '\0';
    if (m->parent) {
        const size_t used = strlen(skf__module_path(m->parent, text, size));
        snprintf(text + used, size - used, "%s%s", used ? "." : "", m->name);
    }
    return text;
}

static skf_module *descendant(skf_module *m, const char *dotted_name, const char *who)
{
    if (!skf__given(m, who, "the module") || !skf__given(dotted_name, who, "the name"))
        return NULL;
    skf_module *found = skf__find_module(m, dotted_name, strlen(dotted_name));
    if (!found)
        skf__raise(SKF_EINVAL, who, "the %s has no child \"%s\"", m->kind, dotted_name);
    return found;
}

skf_module *skf_module_child(skf_module *m, const char *dotted_name)
{
    return descendant(m, dotted_name, "module_child");
}

int64_t skf_module_child_count(skf_module *m)
{
    return skf__given(m, "module_child_count", "the module") ? (int64_t)m->child_count : INT64_MIN;
}

skf_module *skf_module_child_at(skf_module *m, int64_t index)
{
    if (!skf__given(m, "module_child_at", "the module"))
        return NULL;
    const int64_t count = (int64_t)m->child_count;
    if (index >= -count && index < count)
        return m->children[index < 0 ? index + count : index];
    skf__raise(SKF_EINVAL, "module_child_at", "index %" PRId64 " is outside %" PRId64 " children", index, count);
    return NULL;
}

bool skf__check_new_name(skf_module *m, const char *name, const char *who)
{
    if (!skf__given(m, who, "the module") || !skf__given(name, who, "the name"))
        return false;
    if (!*name || strchr(name, '.'))
        return skf__fail(SKF_EINVAL, who, "the name \"%s\" must not be empty or hold a dot", name);
    if (own_child(m, name, strlen(name)) || skf__find_member(m, name))
        return skf__fail(SKF_EINVAL, who, "the %s already has \"%s\"", m->kind, name);
    return true;
}

static int32_t height(const skf_module *m)
{
    int32_t tallest = 0;
    for (size_t i = 0; i < m->child_count; i++)
        tallest = (int32_t)skf__max(tallest, height(m->children[i]));
    return tallest + 1;
}

/* Whether the caller can give `child` away. If not, it is not ours to free either. `parent` may be NULL. */
static bool check_free_standing(const skf_module *parent, const skf_module *child, const char *who)
{
    if (!skf__given(child, who, "the child"))
        return false;
    if (child->parent)
        return skf__fail(SKF_EINVAL, who, "the %s already has a parent, as \"%s\"; tie tensors to share them",
                         child->kind, child->name);
    for (; parent; parent = parent->parent)
        if (parent == child)
            return skf__fail(SKF_EINVAL, who, "the child contains its parent");
    return true;
}

static bool check_depth(const skf_module *parent, const skf_module *child, const char *who)
{
    int32_t levels = height(child);
    for (; parent; parent = parent->parent)
        levels++;
    return levels <= SKF_MAX_MODULE_DEPTH ||
           skf__fail(SKF_ELIMIT, who, "the tree would be %d levels deep, past %d", levels, SKF_MAX_MODULE_DEPTH);
}

/* Returns whether any of the tree's tensors may have another name. */
static bool mark_replaced(const skf_module *m, bool replaced)
{
    bool any_tied = false;
    for (size_t i = 0; i < m->member_count; i++) {
        m->members[i].tensor->storage->replaced = replaced;
        any_tied = any_tied || m->members[i].is_tied;
    }
    for (size_t i = 0; i < m->child_count; i++)
        any_tied = mark_replaced(m->children[i], replaced) || any_tied;
    return any_tied;
}

static bool attach(skf_module *parent, const char *name, skf_module *child, const char *who)
{
    if (!check_depth(parent, child, who) ||
        !SKF__RESERVE(parent->children, parent->child_capacity, parent->child_count + 1))
        return false;
    child->name = skf__strdup(name);
    if (!child->name)
        return false;
    child->parent = parent;
    parent->children[parent->child_count++] = child;
    mark_replaced(child, false);
    skf__revise_module(parent);
    return true;
}

skf_module *skf_module_add(skf_module *parent, const char *name, skf_module *child)
{
    const char *who = "module_add";
    SKF__BLAME(who);
    if (check_free_standing(parent, child, who)) {
        if (skf__check_new_name(parent, name, who) && attach(parent, name, child, who))
            return child;
        destroy(child);
    }
    if (parent)
        parent->incomplete = true;
    return NULL;
}

static const skf_module *root_of(const skf_module *m)
{
    while (m->parent)
        m = m->parent;
    return m;
}

/* Gives `child` the place and the name of `old`, which becomes a root. */
static void exchange(skf_module *old, skf_module *child)
{
    skf_module **place = old->parent->children;
    while (*place != old)
        place++;
    *place = child;
    child->parent = old->parent;
    child->name = old->name;
    old->parent = NULL;
    old->name = NULL;
    mark_replaced(mark_replaced(old, true) ? root_of(child) : child, false);
    skf__revise_module(child->parent);
}

skf_module *skf_module_replace(skf_module *parent, const char *name, skf_module *child)
{
    const char *who = "module_replace";
    if (!check_free_standing(parent, child, who))
        return NULL;
    skf_module *old = descendant(parent, name, who);
    if (!old || !check_depth(old->parent, child, who)) {
        destroy(child);
        return NULL;
    }
    exchange(old, child);
    destroy(old);
    return child;
}

static skf_tensor refuse_to_run(skf_module *self, skf_tensor x)
{
    (void)self, (void)x;
    skf__raise(SKF_EINVAL, "forward", "the module has been taken out; fill its place with skf_module_replace");
    return SKF__POISON;
}

skf_module *skf_module_take(skf_module *parent, const char *name)
{
    const char *who = "module_take";
    SKF__BLAME(who);
    skf_module *taken = descendant(parent, name, who);
    skf_module *vacancy = taken ? skf__layer("vacancy", refuse_to_run, NULL, 0) : NULL;
    if (!vacancy)
        return NULL;
    vacancy->input_count = taken->input_count;
    vacancy->output_count = taken->output_count;
    exchange(taken, vacancy);
    return taken;
}

/* Frees the layers that have no parent, once each however often they are listed, by chaining them up first. */
static void destroy_strays(skf_module *const *layers, size_t count)
{
    skf_module end = {0}, *chain = &end;
    for (size_t i = 0; i < count; i++)
        if (layers[i] && !layers[i]->parent) {
            layers[i]->parent = chain;
            chain = layers[i];
        }
    while (chain != &end) {
        skf_module *stray = chain;
        chain = stray->parent;
        stray->parent = NULL;
        destroy(stray);
    }
}

skf_module *skf_nn_sequential_of(skf_module *const *layers, size_t count)
{
    const char *who = "nn_sequential";
    SKF__BLAME(who);
    if (count && !skf__given(layers, who, "the list of layers"))
        return NULL;
    skf_module *m = skf__layer("sequential", skf__sequential_forward, NULL, 0);
    bool ok = m != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        char name[24];
        snprintf(name, sizeof name, "%zu", i);
        ok = (layers[i] || skf__fail(SKF_EINVAL, who, "layer %zu is NULL", i)) &&
             check_free_standing(m, layers[i], who) && attach(m, name, layers[i], who);
    }
    if (ok)
        return m;
    destroy_strays(layers, count);
    skf_module_free(m);
    return NULL;
}

void skf_module_train(skf_module *m, bool training)
{
    if (!skf__given(m, "module_train", "the module"))
        return;
    if (m->training != training) /* so that threads sharing a model may all ask for the mode it is in */
        m->training = training;
    for (size_t i = 0; i < m->child_count; i++)
        skf_module_train(m->children[i], training);
}
