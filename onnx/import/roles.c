/* Telling the initializers that were learned from those that were not, by their values and the exporter's notes. */
#include "core/memory.h"
#include "device/data.h"
#include "onnx/import/graph.h"

#include <math.h>
#include <stdlib.h>

#define KIND "pkg.torch.export.graph_signature.InputSpec.kind"
#define SOURCES "pkg.onnxscript.optimizer.folded_from"
#define SIGNATURE "pkg.torch.export.ExportedProgram.graph_signature"
#define PARAMETER_LINE ": PARAMETER target='"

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

static void read_signature(const Onnx__GraphProto *proto, signature *s)
{
    char *rest = s->text = skf__onnx_metadata(&proto->base, GRAPH_METADATA, SIGNATURE);
    for (const char *name;
         (name = next_quoted(&rest, PARAMETER_LINE)) && SKF__RESERVE(s->names, s->capacity, s->count + 1);)
        s->names[s->count++] = name;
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
    if (kind)
        value->origin = strcmp(kind, "PARAMETER") == 0 ? SKF__LEARNED : SKF__NOT_LEARNED;
    else if (sources && s->count > 0 && !lists_a_parameter(sources, s))
        value->origin = SKF__NOT_LEARNED;
    skf__free(kind);
    skf__free(sources);
}

bool skf__onnx_find_origins(const skf__onnx_graph *graph)
{
    const Onnx__GraphProto *proto = graph->model->graph;
    signature s = {0};
    read_signature(proto, &s);
    for (size_t i = 0; i < proto->n_input + proto->n_value_info && skf_error() == SKF_OK; i++)
        read_notes(graph, i < proto->n_input ? proto->input[i] : proto->value_info[i - proto->n_input], &s);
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
    const bool disowned = value->origin == SKF__NOT_LEARNED ||
                          strcmp(skf__text(value->initializer->doc_string), SKF__ONNX_NOT_LEARNED) == 0;
    return skf__is_float(t->dtype) && value->role == SKF__PARAMETER && !disowned &&
           (value->origin == SKF__LEARNED || (t->shape.rank > 0 && !is_sinusoidal(t))) && !is_mask(t);
}
