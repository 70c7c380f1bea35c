/* Matching a file's names with a module's, and saying how they differ. */
#include "core/memory.h"
#include "train/checkpoint/checkpoint.h"

#include <stdio.h>
#include <stdlib.h>

enum { LIST_BYTES = 1100 };

/* The names of one kind of mismatch: as many as fit in a message, and a count of the rest. */
typedef struct {
    char text[LIST_BYTES + 32];
    size_t length, count, left_out;
} name_list;

typedef struct {
    const skf__named_tensor *item;
    const skf__stored_tensor *stored; /* the file's tensor of this name */
    bool skipped, fits;
    bool covered;       /* of the first name of a tensor: one of its names is in the file */
    skf__tensor *value; /* of the same: what has been read for it */
    const char *source;
} match;

typedef struct {
    skf__loading *loading;
    skf_module *module;
    bool has_leftovers; /* without which no name needs a search of the tree */
    match *matches;     /* in the module's order */
    match **by_name;
    size_t count;
    name_list missing, unexpected, misshaped;
} matching;

static void note(name_list *list, const char *name, const skf_dims *shape, const skf_dims *wanted)
{
    char *end = list->text + list->length;
    const size_t room = LIST_BYTES - list->length;
    const size_t length =
        (size_t)snprintf(end, room, "%s\"%.400s\" %s%s%s", list->count ? ", " : "", name, SKF__DIMS_TEXT(shape),
                         wanted ? " for the module's " : "", wanted ? SKF__DIMS_TEXT(wanted) : "");
    list->count++;
    if (length < room && list->left_out == 0)
        list->length += length;
    else
        snprintf(end, sizeof list->text - list->length, " and %zu more", ++list->left_out);
}

static int compare_matches(const void *a, const void *b)
{
    return strcmp((*(match *const *)a)->item->name, (*(match *const *)b)->item->name);
}

static int compare_name(const void *name, const void *entry)
{
    return strcmp(name, (*(match *const *)entry)->item->name);
}

static bool has_leftovers(const skf_module *m)
{
    bool found = m->ignores != NULL;
    for (size_t i = 0; !found && i < m->child_count; i++)
        found = has_leftovers(m->children[i]);
    return found;
}

static bool place(matching *state, const skf__stored_tensor *stored, const char *name)
{
    const skf__checkpoint *checkpoint = &state->loading->checkpoint;
    if (!skf__takes_name(checkpoint, name))
        return true;
    match **found = bsearch(name, state->by_name, state->count, sizeof *state->by_name, compare_name);
    if (!found) {
        if (!state->has_leftovers || !skf__module_ignores(state->module, name))
            note(&state->unexpected, name, &stored->shape, NULL);
        return true;
    }
    match *entry = *found;
    if (entry->skipped)
        return true;
    if (entry->stored)
        return skf__fail(SKF_EINVAL, checkpoint->who, "rename turns both \"%s\" and \"%s\" into \"%s\"",
                         entry->stored->name, stored->name, name);
    entry->stored = stored;
    entry->fits = skf__same_dims(&stored->shape, &entry->item->tensor->shape);
    if (!entry->fits)
        note(&state->misshaped, name, &stored->shape, &entry->item->tensor->shape);
    state->matches[entry->item->first].covered = true;
    return true;
}

static bool pair_names(matching *state)
{
    const skf__checkpoint *checkpoint = &state->loading->checkpoint;
    const skf__safetensors *file = state->loading->file;
    for (size_t i = 0; i < state->count; i++) {
        match *entry = state->by_name[i] = &state->matches[i];
        entry->item = &checkpoint->model.items[i];
        entry->skipped = !skf__takes_tensor(checkpoint, entry->item);
    }
    qsort(state->by_name, state->count, sizeof *state->by_name, compare_matches);
    for (size_t i = 0; i < file->count; i++) {
        if (skf__is_state_name(file->tensors[i].name))
            continue;
        char *name = skf__renamed(checkpoint->options.rename, file->tensors[i].name);
        const bool placed = name && place(state, &file->tensors[i], name);
        skf__free(name);
        if (!placed)
            return false;
    }
    for (size_t i = 0; i < state->count; i++) {
        const skf__named_tensor *item = state->matches[i].item;
        if (!state->matches[i].skipped && !state->matches[item->first].covered && !item->is_counter)
            note(&state->missing, item->name, &item->tensor->shape, NULL);
    }
    return true;
}

static bool report(const matching *state)
{
    const skf__checkpoint *checkpoint = &state->loading->checkpoint;
    const name_list *lists[] = {&state->missing, &state->unexpected, &state->misshaped};
    const char *const kinds[] = {"missing", "unexpected", "mis-shaped"};
    char text[3 * (sizeof lists[0]->text + 16)];
    size_t length = 0, fitting = 0;
    for (size_t i = 0; i < SKF__COUNT(lists); i++)
        if (lists[i]->count > 0)
            length += (size_t)snprintf(text + length, sizeof text - length, "%s%s %s", length ? "; " : "", kinds[i],
                                       lists[i]->text);
    for (size_t i = 0; i < state->count; i++)
        fitting += state->matches[i].fits;
    if (length == 0)
        return true;
    if (checkpoint->options.partial && fitting > 0) {
        skf__warn(checkpoint->who, "taking %zu of %zu tensors from %s: %s", fitting, state->count, checkpoint->path,
                  text);
        return true;
    }
    const skf_status status = state->missing.count + state->unexpected.count > 0 ? SKF_EFORMAT : SKF_ESHAPE;
    const bool needs_key = fitting == 0 && state->loading->file->is_nested && !checkpoint->options.key;
    return skf__fail(status, checkpoint->who, "%s does not fit the module%s: %s", checkpoint->path,
                     needs_key ? " (the option key chooses among its dicts)" : "", text);
}

static bool same_values(const skf__tensor *a, const skf__tensor *b)
{
    return a->dtype == b->dtype && memcmp(skf__access(a), skf__access(b), skf__bytes(a)) == 0;
}

static bool read_match(matching *state, const match *entry)
{
    const skf__checkpoint *checkpoint = &state->loading->checkpoint;
    match *first = &state->matches[entry->item->first];
    SKF__OWNED skf__tensor *value = skf__safetensors_read(state->loading->file, entry->stored);
    if (!value || !skf__check_fit(state->loading, entry->stored->name, value, entry->item->tensor->dtype))
        return false;
    if (first->value)
        return same_values(first->value, value) ||
               skf__fail(SKF_EFORMAT, checkpoint->who,
                         "\"%s\" and \"%s\" are tied in the module, but differ in %s; skip one of them", first->source,
                         entry->item->name, checkpoint->path);
    first->value = skf__retain(value);
    first->source = entry->item->name;
    return skf__stage(state->loading, entry->item->tensor, skf__retain(value));
}

bool skf__stage_model(skf__loading *loading, skf_module *m)
{
    matching state = {.loading = loading, .module = m, .count = loading->checkpoint.model.count};
    state.has_leftovers = has_leftovers(m);
    state.matches = skf__calloc(state.count + 1, sizeof *state.matches);
    state.by_name = skf__calloc(state.count + 1, sizeof *state.by_name);
    bool ok = state.matches && state.by_name && skf__check_selection(&loading->checkpoint) && pair_names(&state) &&
              report(&state);
    for (size_t i = 0; ok && i < state.count; i++)
        ok = !state.matches[i].fits || read_match(&state, &state.matches[i]);
    for (size_t i = 0; state.matches && i < state.count; i++)
        skf__release(state.matches[i].value);
    skf__free(state.matches);
    skf__free(state.by_name);
    return ok;
}
