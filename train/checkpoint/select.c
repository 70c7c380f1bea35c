/* Which of a module's tensors a checkpoint takes, and under which names. */
#include "core/memory.h"
#include "nn/glob.h"
#include "nn/layers/weight.h"
#include "train/checkpoint/checkpoint.h"

#include <stdio.h>

static bool check_renames(const char *rules, const char *who)
{
    for (skf__glob rule; skf__next_glob(&rules, &rule);)
        if (!memchr(rule.text, '=', (size_t)rule.length))
            return skf__fail(SKF_EINVAL, who, "rename has \"%.*s\", where it needs old=new", rule.length, rule.text);
    return true;
}

char *skf__renamed(const char *rules, const char *name)
{
    for (skf__glob rule; skf__next_glob(&rules, &rule);) {
        const size_t old = strcspn(rule.text, "=");
        if (strncmp(name, rule.text, old) != 0)
            continue;
        const size_t size = strlen(name) + (size_t)rule.length;
        char *text = skf__malloc(size);
        if (text)
            snprintf(text, size, "%.*s%s", rule.length - (int)old - 1, rule.text + old + 1, name + old);
        return text;
    }
    return skf__strdup(name);
}

bool skf__check_selection(const skf__checkpoint *checkpoint)
{
    const skf__tensor_list *model = &checkpoint->model;
    const char *only = checkpoint->options.only;
    if (only && !only[strspn(only, ", ")])
        return skf__fail(SKF_EINVAL, checkpoint->who, "only names nothing");
    for (skf__glob glob; skf__next_glob(&only, &glob);) {
        size_t i = 0;
        while (i < model->count && !skf__glob_matches(glob, model->items[i].name))
            i++;
        if (i == model->count)
            return skf__fail(SKF_EINVAL, checkpoint->who, "only has \"%.*s\", which matches no tensor of the module",
                             glob.length, glob.text);
    }
    return check_renames(checkpoint->options.rename, checkpoint->who);
}

bool skf__takes_name(const skf__checkpoint *checkpoint, const char *name)
{
    const skf_checkpoint_options *options = &checkpoint->options;
    return !skf__any_glob_matches(options->skip, name) &&
           (!options->only || skf__any_glob_matches(options->only, name));
}

bool skf__takes_tensor(const skf__checkpoint *checkpoint, const skf__named_tensor *item)
{
    const bool is_frozen = item->is_buffer ? skf__is_packed(item) : !item->tensor->requires_grad;
    const bool is_constant = item->is_unsaved && !item->tensor->requires_grad;
    return !is_constant && !(checkpoint->options.skip_frozen && is_frozen) && skf__takes_name(checkpoint, item->name);
}
