/* Reading and setting a module's state in tests. */
#include "tests/nn/state.h"

#include <stdio.h>

static bool describe(const skf_named_tensor *entry, void *stream)
{
    const skf_dims shape = skf_shape(entry->tensor);
    fprintf(stream, "%s%s[", ftell(stream) ? " " : "", entry->name);
    for (int32_t i = 0; i < shape.rank; i++)
        fprintf(stream, i ? ",%d" : "%d", (int)shape.dim[i]);
    fputs(entry->is_tied ? "]=" : "]", stream);
    return true;
}

const char *state_of(skf_module *m)
{
    static char text[1 << 16];
    text[0] = '\0';
    FILE *stream = fmemopen(text, sizeof text, "w");
    skf_module_visit(m, describe, stream);
    fclose(stream);
    ASSERT_OK();
    return text;
}

void set_tensor(skf_module *m, const char *name, const float *values)
{
    SKF_SCOPED;
    skf_set_grad(false);
    const skf_tensor target = skf_module_tensor(m, name);
    skf_copy_(target, skf_from(values, skf_shape(target)));
}

skf_tensor run_once(skf_module *m, skf_tensor x)
{
    const skf_tensor y = skf_forward(m, x);
    skf_module_free(m);
    return y;
}
