/* Telling the initializers that were learned from those that were not, by their values and the exporter's notes. */
#include "core/memory.h"
#include "device/data.h"
#include "onnx/import/graph.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define KIND "pkg.torch.export.graph_signature.InputSpec.kind"
#define SOURCES "pkg.onnxscript.optimizer.folded_from"
#define SIGNATURE "pkg.torch.export.ExportedProgram.graph_signature"
#define PERSISTENT "pkg.torch.export.graph_signature.InputSpec.persistent"

/* The numbers of the fields called metadata_props. */
enum { GRAPH_METADATA = 16, VALUE_METADATA = 4 };

/* The sorted names of the parameters that PyTorch's model had, many of which its exporter folds away. */
typedef struct {
    char *text;
    const char **names;
    size_t count, capacity;
} signature;

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Cuts out the text between the next `opening` and the quote after it. */
static const char *next_quoted(char **text, const char *opening)
{
    char *start = *text ? strstr(*text, opening) : NULL, *end = start ? strchr(start + strlen(opening), '\'') : NULL;
    if (!end)
        return NULL;
    *end = '\0';
    *text = end + 1;
    return start + strlen(opening);
}

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* Each line reads "p_fc_weight: PARAMETER target='fc.weight'". */
static void read_signature(const skf__onnx_graph *graph, signature *s, skf__onnx_folding *folding)
{
    char *rest = s->text = skf__onnx_metadata(&graph->proto->base, GRAPH_METADATA, SIGNATURE);
    for (char *line; (line = strsep(&rest, "\n"));) {
        const bool is_parameter = strstr(line, ": PARAMETER "), is_update = strstr(line, ": BUFFER_MUTATION ");
        const char *name = next_quoted(&line, " target='");
        skf__onnx_value *value = name ? skf__onnx_find(graph, name) : NULL;
        if (name && is_parameter && SKF__RESERVE(s->names, s->capacity, s->count + 1))
            s->names[s->count++] = name;
        if (value && is_update)
            value->is_updated = true;
        folding->lost_batch_norms |= name && !value && ends_with(name, "running_mean");
    }
    if (s->count > 0)
        qsort(s->names, s->count, sizeof *s->names, by_text);
}

static bool lists_a_parameter(char *sources, const signature *s)
{
    for (const char *name; (name = next_quoted(&sources, "'"));)
        if (bsearch(&name, s->names, s->count, sizeof *s->names, by_text))
            return true;
    return false;
}

static void read_notes(const skf__onnx_graph *graph, const Onnx__ValueInfoProto *info, const signature *s)
{
    skf__onnx_value *value = skf__onnx_find(graph, info->name);
    if (!value || !value->initializer)
        return;
    char *kind = skf__onnx_metadata(&info->base, VALUE_METADATA, KIND);
    char *sources = skf__onnx_metadata(&info->base, VALUE_METADATA, SOURCES);
    char *persistent = skf__onnx_metadata(&info->base, VALUE_METADATA, PERSISTENT);
    if (kind && strcmp(kind, "PARAMETER") == 0)
        value->origin = SKF__LEARNED;
    else if (kind)
        value->origin = persistent && strcmp(persistent, "True") == 0 ? SKF__IN_STATE
                        : persistent                                  ? SKF__NOT_IN_STATE
                                                                      : SKF__NOT_LEARNED;
    else if (sources && s->count > 0 && !lists_a_parameter(sources, s))
        value->origin = SKF__NOT_LEARNED;
    skf__free(kind);
    skf__free(sources);
    skf__free(persistent);
}

static void note_loss(skf__onnx_folding *folding, const char *name)
{
    if (folding->lost++ == 0)
        snprintf(folding->example, sizeof folding->example, "%.200s", name);
}

/* A parameter that is unused or tied to another is missing from any file. Only the optimizer makes initializers with
 * no note of their kind, or has two norms share one that is equal in both. */
static void compare_with_signature(const skf__onnx_graph *graph, const signature *s, skf__onnx_folding *folding)
{
    folding->parameters = s->count;
    for (size_t i = 0; i < s->count; i++) {
        const skf__onnx_value *value = skf__onnx_find(graph, s->names[i]);
        if (!value || value->origin != SKF__LEARNED)
            note_loss(folding, s->names[i]);
    }
    for (size_t i = 0; i < graph->value_count && folding->lost > 0; i++) {
        const skf__onnx_value *value = &graph->values[i];
        if (value->initializer)
            folding->is_folded |=
                value->origin == SKF__UNTOLD || value->origin == SKF__NOT_LEARNED ||
                (value->reader_count > 1 && ends_with(graph->steps[value->last_reader].op->name, "Normalization"));
    }
}

/* The older exporter names what it has computed from parameters after its reader, as in "onnx::Conv_497". */
static void look_for_made_up_names(const skf__onnx_graph *graph, skf__onnx_folding *folding)
{
    for (size_t i = 0; i < graph->value_count; i++) {
        const skf__onnx_value *value = &graph->values[i];
        if (!value->initializer || value->role != SKF__PARAMETER || value->initializer->n_dims == 0 ||
            !skf__is_float(skf__onnx_dtype(value->initializer->data_type)) || strncmp(value->name, "onnx::", 6) != 0)
            continue;
        note_loss(folding, value->name);
        folding->is_folded = true;
        folding->lost_batch_norms |= strncmp(value->name, "onnx::Conv", 10) == 0;
    }
}

bool skf__onnx_find_origins(const skf__onnx_graph *graph, skf__onnx_folding *folding)
{
    const Onnx__GraphProto *proto = graph->proto;
    signature s = {0};
    read_signature(graph, &s, folding);
    for (size_t i = 0; i < proto->n_input + proto->n_value_info && skf_error() == SKF_OK; i++)
        read_notes(graph, i < proto->n_input ? proto->input[i] : proto->value_info[i - proto->n_input], &s);
    if (s.count > 0)
        compare_with_signature(graph, &s, folding);
    else
        look_for_made_up_names(graph, folding);
    skf__free(s.names);
    skf__free(s.text);
    return skf_error() == SKF_OK;
}

/* Training gives no infinity, and no mixture of exact zeros with numbers that silence a softmax. */
static bool is_mask(const skf__tensor *t)
{
    const double silencing = -100;
    const void *data = skf__access(t);
    bool silences = false, only_silences = true;
    for (int64_t i = 0; i < t->numel; i++) {
        const double x = t->dtype == SKF_F32 ? ((const float *)data)[i] : skf__load_double(data, t->dtype, i);
        if (!isfinite(x))
            return true;
        silences |= x <= silencing;
        only_silences &= x <= silencing || x == 0;
    }
    return silences && only_silences;
}

/* A table of positions has a row for each, of sines and cosines. So its first row is zeros and ones, and down each
 * column a value is the same multiple of the sum of its neighbours. Training would spoil both. */
static bool is_sinusoidal(const skf__tensor *t)
{
    enum { FEWEST_ROWS = 8, ROWS_TRIED = 32 };
    const int64_t width = t->shape.rank > 1 ? t->shape.dim[t->shape.rank - 1] : 0;
    const int64_t rows = width > 0 ? skf__min(t->numel / width, ROWS_TRIED) : 0;
    const double tolerance = skf__is_low(t->dtype) ? 2e-2 : 1e-4;
    bool swings = false;
    for (int64_t column = 0; rows >= FEWEST_ROWS && column < width; column++) {
        double x[ROWS_TRIED], products = 0, squares = 0;
        for (int64_t row = 0; row < rows; row++)
            x[row] = skf__load_double(skf__access(t), t->dtype, row * width + column);
        if (x[0] != 0 && x[0] != 1)
            return false;
        for (int64_t row = 1; row < rows - 1; row++) {
            products += x[row] * (x[row - 1] + x[row + 1]);
            squares += x[row] * x[row];
        }
        const double multiple = squares > 0 ? products / squares : 2; /* twice the cosine of the frequency */
        for (int64_t row = 1; row < rows - 1; row++)
            if (fabs(x[row - 1] + x[row + 1] - multiple * x[row]) > tolerance)
                return false;
        swings |= fabs(multiple) < 1.9;
    }
    return swings;
}

bool skf__onnx_is_learned(const skf__onnx_value *value, const skf__tensor *t)
{
    const bool disowned = value->origin >= SKF__NOT_LEARNED ||
                          strcmp(skf__text(value->initializer->doc_string), SKF__ONNX_NOT_LEARNED) == 0;
    return skf__is_float(t->dtype) && value->role == SKF__PARAMETER && !disowned &&
           (value->origin == SKF__LEARNED || (t->shape.rank > 0 && !is_sinusoidal(t))) && !is_mask(t);
}
