/* Visiting the modules of a tree under their dotted names. */
#include "nn/visit.h"

#include "nn/glob.h"

#include <stdio.h>

typedef struct {
    skf__module_visitor visit;
    void *user;
    const char *who;
    char name[SKF__LONGEST_MODULE_NAME + 1];
} walk;

static bool visit_tree(walk *w, skf_module *m, size_t length)
{
    bool ok = w->visit(m, w->name, w->user);
    for (size_t i = 0; ok && i < m->child_count; i++) {
        const size_t room = sizeof w->name - length;
        const size_t added = (size_t)snprintf(w->name + length, room, "%s%s", length ? "." : "", m->children[i]->name);
        ok = added < room ? visit_tree(w, m->children[i], length + added)
                          : skf__fail(SKF_ELIMIT, w->who, "the name \"%.40s...\" is longer than %d bytes", w->name,
                                      SKF__LONGEST_MODULE_NAME);
    }
    return ok;
}

bool skf__each_module(skf_module *top, skf__module_visitor visit, void *user, const char *who)
{
    return visit_tree(&(walk){visit, user, who, ""}, top, 0);
}

typedef struct {
    skf__glob glob;
    bool (*counts)(const skf_module *m);
    bool found;
} search;

static bool keep_searching(skf_module *m, const char *name, void *user)
{
    search *s = user;
    s->found = (!s->counts || s->counts(m)) && skf__glob_matches(s->glob, name);
    return !s->found;
}

bool skf__check_globs(skf_module *top, const char *globs, bool (*counts)(const skf_module *m), const char *option,
                      const char *kind, const char *who)
{
    for (search s = {.counts = counts}; skf__next_glob(&globs, &s.glob);)
        if (skf__each_module(top, keep_searching, &s, who) || !s.found)
            return skf__fail(SKF_EINVAL, who, "%s has \"%.*s\", which matches no %s; in a name, * stands for any text",
                             option, s.glob.length, s.glob.text, kind);
    return true;
}
