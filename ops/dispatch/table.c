/* Looks ops up in the families' lists. */
#include "ops/dispatch/table.h"

const skf__op *skf__op_at(size_t index)
{
#define FAMILY(family) skf__ops_##family,
    static const skf__op *const *const families[] = {SKF__OP_FAMILIES(FAMILY)};
#undef FAMILY
    for (size_t family = 0; family < SKF__COUNT(families); family++)
        for (const skf__op *const *op = families[family]; *op; op++)
            if (index-- == 0)
                return *op;
    return NULL;
}

const skf__op *skf__find_op(const char *name, size_t length)
{
    const skf__op *op;
    for (size_t i = 0; (op = skf__op_at(i)); i++)
        if (strlen(op->name) == length && memcmp(op->name, name, length) == 0)
            break;
    return op;
}
