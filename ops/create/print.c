/* Prints a tensor as nested lists. */
#include "core/memory.h"
#include "core/text.h"
#include "ops/dispatch/dispatch.h"

#include <inttypes.h>
#include <stdio.h>

/* A tensor with more than FULL elements shows EDGE positions at each end of a long axis. */
enum { FULL = 1000, EDGE = 3 };

static void print_real(double value, bool is_float)
{
    char text[32] = "";
    skf__append_text(text, sizeof text, is_float ? "%.6g" : "%.0f", value);
    fputs(text, stdout);
}

static void print_element(const skf__tensor *t, const void *data, int64_t index)
{
    if (t->dtype == SKF_BOOL)
        fputs(skf__load_double(data, t->dtype, index) != 0 ? "true" : "false", stdout);
    else if (t->dtype == SKF_I64)
        printf("%" PRId64, ((const int64_t *)data)[index]);
    else
        print_real(skf__load_double(data, t->dtype, index), skf__is_float(t->dtype));
}

static void print_axis(const skf__tensor *t, const void *data, int32_t axis, int64_t index)
{
    if (axis == t->shape.rank) {
        print_element(t, data, index);
        return;
    }
    const int64_t length = t->shape.dim[axis];
    putchar('[');
    for (int64_t i = 0; i < length; i++) {
        if (i > 0 && axis == t->shape.rank - 1)
            fputs(", ", stdout);
        else if (i > 0)
            printf(",\n%*s", axis + 1, "");
        if (t->numel > FULL && length > 2 * EDGE && i == EDGE) {
            fputs("...", stdout);
            i = length - EDGE - 1;
        } else {
            print_axis(t, data, axis + 1, index * length + i);
        }
    }
    putchar(']');
}

void skf_print(skf_tensor t)
{
    SKF__BLAME("print");
    if (skf_is_none(t)) {
        puts("none");
        return;
    }
    const skf__tensor *tensor = skf__resolve(t, "print");
    void *data = tensor ? skf__malloc(skf__bytes(tensor)) : NULL;
    if (data && skf__read_host(tensor, data)) {
        printf("tensor %s %s on %s%s\n", SKF__DIMS_TEXT(&tensor->shape), skf__dtype_name(tensor->dtype),
               tensor->device->name, tensor->requires_grad ? ", requires grad" : "");
        if (tensor->numel > 0)
            print_axis(tensor, data, 0, 0);
        puts(tensor->numel > 0 ? "" : "[]");
    }
    skf__free(data);
}
