/* Weak references to modules, for what may outlive them. */
#include "core/memory.h"
#include "nn/module.h"

skf__module_link *skf__link_module(skf_module *m)
{
    if (!m->link) {
        m->link = skf__malloc(sizeof *m->link);
        if (!m->link)
            return NULL;
        *m->link = (skf__module_link){.refs = 1, .module = m};
    }
    skf__ref(&m->link->refs);
    return m->link;
}

void skf__release_link(void *link)
{
    if (link && skf__unref(&((skf__module_link *)link)->refs))
        skf__free(link);
}

void skf__unlink_module(skf_module *m)
{
    if (m->link) {
        m->link->module = NULL;
        m->link->revision++;
        skf__release_link(m->link);
    }
}

void skf__revise_module(skf_module *m)
{
    for (; m; m = m->parent)
        if (m->link)
            m->link->revision++;
}
