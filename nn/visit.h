/* Visiting the modules of a tree under their dotted names. */
#ifndef SKF_NN_VISIT_H
#define SKF_NN_VISIT_H

#include "nn/module.h"

enum { SKF__LONGEST_MODULE_NAME = 1023 };

/* `name` is relative to the top of the walk, whose own is "". Children that it adds or removes are heeded. */
typedef bool (*skf__module_visitor)(skf_module *m, const char *name, void *user);
/* Visits parents first, until a visit returns false, which it then does too. */
bool skf__each_module(skf_module *top, skf__module_visitor visit, void *user, const char *who);
/* SKF_EINVAL unless each glob of an option, which may be NULL, matches a module. If given, `counts` says which modules
 * do, and `kind` is what the message calls them. */
bool skf__check_globs(skf_module *top, const char *globs, bool (*counts)(const skf_module *m), const char *option,
                      const char *kind, const char *who);

#endif
