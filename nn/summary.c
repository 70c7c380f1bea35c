/* The table that describes a tree: a row for each module, with its output shape and parameter count. */
#include "core/files/text_file.h"
#include "core/memory.h"
#include "core/thread.h"
#include "nn/evaluation.h"
#include "nn/layers/weight.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

static const char who[] = "module_summary";

typedef struct {
    skf_module *module;
    int32_t depth;
    bool ran;
    skf_dims output;
    int64_t parameters;
} row;

typedef struct {
    skf__module_observer observer;
    row *rows; /* the whole tree, parents first */
    size_t count, capacity;
    size_t cursor; /* near the row that will run next */
    int32_t depth;
    bool has_outputs;
    int64_t total, trainable, buffers, bytes;
} table;

static bool add_rows(table *t, skf_module *m, int32_t depth)
{
    if (!SKF__RESERVE(t->rows, t->capacity, t->count + 1))
        return false;
    const int64_t parameters = depth <= t->depth ? skf_module_numel(m) : 0;
    t->rows[t->count++] = (row){m, depth, .parameters = parameters};
    bool ok = parameters >= 0;
    for (size_t i = 0; ok && i < m->child_count; i++)
        ok = add_rows(t, m->children[i], depth + 1);
    return ok;
}

static bool add_totals(table *t, skf_module *m)
{
    SKF__LISTED skf__tensor_list list = {0};
    if (!skf__list_tensors(m, who, &list))
        return false;
    for (size_t i = 0; i < list.count; i++) {
        const skf__named_tensor *item = &list.items[i];
        if (item->first != i)
            continue;
        t->total += skf__parameter_count(item);
        t->buffers += item->is_buffer && !skf__is_packed(item) ? item->tensor->numel : 0;
        t->trainable += !item->is_buffer && item->tensor->requires_grad ? item->tensor->numel : 0;
        t->bytes += (int64_t)skf__bytes(item->tensor);
    }
    return true;
}

static void on_enter(skf__module_observer *self, skf_module *m)
{
    (void)self;
    (void)m;
}

static void on_leave(skf__module_observer *self, skf_module *m, skf_tensor output)
{
    table *t = (table *)self;
    if (skf_is_none(output) || skf__is_poison(output))
        return;
    for (size_t tried = 0; tried < t->count; tried++, t->cursor = (t->cursor + 1) % t->count)
        if (t->rows[t->cursor].module == m) {
            t->rows[t->cursor].output = skf_shape(output);
            t->rows[t->cursor].ran = true;
            return;
        }
}

static bool run_example(table *t, skf_module *m, skf_tensor example)
{
    SKF_SCOPED;
    skf_set_grad(false);
    skf__evaluation evaluation;
    skf__module_observer *before = skf__observe_modules(&t->observer);
    if (skf__begin_evaluation(m, &evaluation))
        skf_forward(m, example);
    skf__observe_modules(before);
    skf__end_evaluation(&evaluation);
    return skf_error() == SKF_OK;
}

typedef struct {
    char text[32];
} grouped;

static grouped with_commas(int64_t number)
{
    char digits[24];
    const int length = snprintf(digits, sizeof digits, "%" PRId64, number);
    grouped result = {{0}};
    for (int i = 0, used = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0)
            result.text[used++] = ',';
        result.text[used++] = digits[i];
    }
    return result;
}

static const char *name_of(const row *r)
{
    return r->depth ? r->module->name : "(root)";
}

static void print_parameters(FILE *file, skf_module *m)
{
    const skf__member *compressed = skf__is_compressed(m) ? skf__weight_member(m) : NULL;
    for (size_t i = 0; i < m->member_count; i++) {
        const skf__member *member = &m->members[i];
        skf_dims shape = member->tensor->shape;
        if (member == compressed) {
            shape.dim[1] *= member->tensor->dtype == SKF_U8 ? 2 : 1;
            fprintf(file, "  weight %s in %s", SKF__DIMS_TEXT(&shape), skf__weight_format_name(m));
        } else if (!member->is_buffer) {
            fprintf(file, "  %s %s", member->name, SKF__DIMS_TEXT(&shape));
        }
    }
}

static void print_table(FILE *file, const void *subject)
{
    const table *t = subject;
    int name_width = 6, kind_width = 4, output_width = t->has_outputs ? 8 : 0;
    for (const row *r = t->rows; r < t->rows + t->count; r++) {
        if (r->depth > t->depth)
            continue;
        name_width = (int)skf__max(name_width, 2 * r->depth + (int64_t)strnlen(name_of(r), 80));
        kind_width = (int)skf__max(kind_width, (int64_t)strnlen(r->module->kind, 80));
        if (r->ran)
            output_width = (int)skf__max(output_width, 2 + (int64_t)strlen(SKF__DIMS_TEXT(&r->output)));
    }
    fprintf(file, "%-*s  %-*s  %-*s%13s\n", name_width, "module", kind_width, "kind", output_width,
            t->has_outputs ? "output" : "", "parameters");
    for (const row *r = t->rows; r < t->rows + t->count; r++) {
        if (r->depth > t->depth)
            continue;
        fprintf(file, "%*s%-*s  %-*s  %-*s%13s", 2 * r->depth, "", name_width - 2 * r->depth, name_of(r), kind_width,
                r->module->kind, output_width, r->ran ? SKF__DIMS_TEXT(&r->output) : "",
                with_commas(r->parameters).text);
        print_parameters(file, r->module);
        fputc('\n', file);
    }
    fprintf(file, "%s parameters, %s trainable; %s buffer elements; %s bytes in all\n", with_commas(t->total).text,
            with_commas(t->trainable).text, with_commas(t->buffers).text, with_commas(t->bytes).text);
}

static bool write_table(const table *t, const char *path)
{
    if (path)
        return skf__write_text(path, print_table, t, who);
    print_table(stdout, t);
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           skf__fail(SKF_EIO, who, "cannot write standard output: %s", strerror(errno));
}

skf_status skf_module_summary_with(skf_module *m, const skf_module_summary_options *options)
{
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !skf__given(m, who, "the module") || skf_error() != SKF_OK)
        return skf_error();
    const int32_t depth = (int32_t)skf__integer_or_default(options->depth, SKF_MAX_MODULE_DEPTH);
    if (depth < 0)
        return skf__status(skf__fail(SKF_EINVAL, who, "depth is %d, but must not be negative", depth));
    table t = {{on_enter, on_leave}, .depth = depth, .has_outputs = !skf_is_none(options->example)};
    const bool ok = add_rows(&t, m, 0) && add_totals(&t, m) &&
                    (!t.has_outputs || run_example(&t, m, options->example)) && write_table(&t, options->path);
    skf__free(t.rows);
    return skf__status(ok);
}
