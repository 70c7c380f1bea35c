/* Turns a graph into ONNX's messages, and writes them. */
#include "core/files/atomic_file.h"
#include "onnx/dtype.h"
#include "onnx/export/emit.h"

#include <inttypes.h>
#include <sys/stat.h>

/* Protobuf's limit is 2 GiB for the whole message. Small tensors stay in it, where shape inference can read them. */
enum {
    MOST_MESSAGE_BYTES = INT32_MAX,
    SMALLEST_EXTERNAL_BYTES = 1024,
    EXTERNAL_ALIGNMENT = 4096,
    SINK_BYTES = 1 << 16
};

/* A message with its defaults, in the graph's memory, or NULL. */
#define MESSAGE(Type, INITIALIZER) ((Type *)skf__graph_allocate(g, &(Type)INITIALIZER, 1, sizeof(Type)))
/* Room for that many pointers to messages. False on failure. */
#define LIST(field, count) (((field) = skf__graph_allocate(g, NULL, count, sizeof *(field))) != NULL)

static char *name_of(skf_onnx_graph *g, skf_onnx_value value)
{
    skf__graph_value *v = &g->values[value];
    if (!v->name)
        v->name = value ? skf__graph_text(g, "/%s_%" PRIu32, v->producer ? v->producer->type : "constant", value) : "";
    return (char *)v->name;
}

static Onnx__AttributeProto *attribute_message(skf_onnx_graph *g, const skf_onnx_attribute *a)
{
    static const Onnx__AttributeProto__AttributeType types[] = {
        [SKF_ONNX_INT] = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT,
        [SKF_ONNX_FLOAT] = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT,
        [SKF_ONNX_STRING] = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING,
        [SKF_ONNX_INTS] = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS,
        [SKF_ONNX_FLOATS] = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS};
    Onnx__AttributeProto *m = MESSAGE(Onnx__AttributeProto, ONNX__ATTRIBUTE_PROTO__INIT);
    if (!m)
        return NULL;
    m->name = (char *)a->name;
    m->has_type = true;
    m->type = types[a->kind];
    m->has_i = a->kind == SKF_ONNX_INT;
    m->i = a->integer;
    m->has_f = a->kind == SKF_ONNX_FLOAT;
    m->f = a->real;
    m->has_s = a->kind == SKF_ONNX_STRING;
    m->s = (ProtobufCBinaryData){m->has_s ? strlen(a->string) : 0, (uint8_t *)a->string};
    m->n_ints = a->kind == SKF_ONNX_INTS ? a->count : 0;
    m->ints = (int64_t *)a->integers;
    m->n_floats = a->kind == SKF_ONNX_FLOATS ? a->count : 0;
    m->floats = (float *)a->reals;
    return m;
}

static Onnx__NodeProto *node_message(skf_onnx_graph *g, const skf__graph_node *node)
{
    size_t attributes = 0;
    for (const skf__graph_attribute *a = node->attributes; a; a = a->next)
        attributes++;
    Onnx__NodeProto *m = MESSAGE(Onnx__NodeProto, ONNX__NODE_PROTO__INIT);
    if (!m || !LIST(m->input, node->input_count) || !LIST(m->output, node->output_count) ||
        !LIST(m->attribute, attributes))
        return NULL;
    m->op_type = (char *)node->type;
    m->domain = (char *)node->domain;
    m->name = (char *)skf__graph_text(g, "%s_%" PRIu32, node->op, node->outputs[0]);
    for (; m->n_input < node->input_count; m->n_input++)
        m->input[m->n_input] = name_of(g, node->inputs[m->n_input]);
    for (; m->n_output < node->output_count; m->n_output++)
        m->output[m->n_output] = name_of(g, node->outputs[m->n_output]);
    m->n_attribute = attributes;
    for (const skf__graph_attribute *a = node->attributes; a; a = a->next)
        m->attribute[--attributes] = attribute_message(g, &a->value);
    return m;
}

static Onnx__ValueInfoProto *port_message(skf_onnx_graph *g, const skf__graph_port *port)
{
    Onnx__ValueInfoProto *m = MESSAGE(Onnx__ValueInfoProto, ONNX__VALUE_INFO_PROTO__INIT);
    Onnx__TypeProto *type = MESSAGE(Onnx__TypeProto, ONNX__TYPE_PROTO__INIT);
    Onnx__TypeProto__Tensor *tensor = MESSAGE(Onnx__TypeProto__Tensor, ONNX__TYPE_PROTO__TENSOR__INIT);
    Onnx__TensorShapeProto *shape = MESSAGE(Onnx__TensorShapeProto, ONNX__TENSOR_SHAPE_PROTO__INIT);
    if (!m || !type || !tensor || !shape || !LIST(shape->dim, SKF_MAX_RANK))
        return NULL;
    m->name = name_of(g, port->value);
    m->type = type;
    type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    type->tensor_type = tensor;
    tensor->has_elem_type = true;
    tensor->elem_type = skf__onnx_type(g->values[port->value].dtype);
    tensor->shape = shape;
    for (int32_t axis = 0; axis < port->shape.rank; axis++) {
        Onnx__TensorShapeProto__Dimension *dim =
            MESSAGE(Onnx__TensorShapeProto__Dimension, ONNX__TENSOR_SHAPE_PROTO__DIMENSION__INIT);
        if (!dim)
            return NULL;
        shape->dim[shape->n_dim++] = dim;
        if (skf__has_axis(port->varying, axis)) {
            dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
            dim->dim_param =
                (char *)(port->names[axis] ? port->names[axis] : skf__graph_text(g, "%s_axis_%d", m->name, axis));
        } else {
            dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
            dim->dim_value = port->shape.dim[axis];
        }
    }
    return m;
}

static size_t file_bytes(const skf__graph_value *v)
{
    return (size_t)v->constant->numel * skf__dtype_size(v->dtype);
}

static bool is_initializer(const skf__graph_value *v)
{
    return v->constant && v->uses > 0;
}

/* With the length of its data, which is filled in or moved out later. */
static Onnx__TensorProto *tensor_message(skf_onnx_graph *g, skf_onnx_value value)
{
    const skf__graph_value *v = &g->values[value];
    Onnx__TensorProto *m = MESSAGE(Onnx__TensorProto, ONNX__TENSOR_PROTO__INIT);
    if (!m)
        return NULL;
    m->name = name_of(g, value);
    m->n_dims = (size_t)v->constant->shape.rank;
    m->dims = skf__graph_allocate(g, v->constant->shape.dim, m->n_dims, sizeof *m->dims);
    m->has_data_type = m->has_raw_data = true;
    m->data_type = skf__onnx_type(v->dtype);
    m->raw_data.len = file_bytes(v);
    if (!v->folded && !v->constant->storage->parameter)
        m->doc_string = SKF__ONNX_NOT_LEARNED;
    return m;
}

static Onnx__GraphProto *graph_message(skf_onnx_graph *g)
{
    const skf__export *job = g->job;
    Onnx__GraphProto *m = MESSAGE(Onnx__GraphProto, ONNX__GRAPH_PROTO__INIT);
    if (!m || !LIST(m->input, job->input_count) || !LIST(m->output, job->output_count) ||
        !LIST(m->node, g->node_count) || !LIST(m->initializer, g->value_count))
        return NULL;
    m->name = (char *)(*job->module->kind ? job->module->kind : "module");
    for (size_t i = 0; i < job->input_count + job->output_count; i++) {
        g->values[g->ports[i].value].name = job->names[i];
        *(i < job->input_count ? &m->input[m->n_input++] : &m->output[m->n_output++]) = port_message(g, &g->ports[i]);
    }
    for (; m->n_node < g->node_count; m->n_node++)
        m->node[m->n_node] = node_message(g, g->nodes[m->n_node]);
    for (skf_onnx_value value = 1; value < g->value_count; value++)
        if (is_initializer(&g->values[value]))
            m->initializer[m->n_initializer++] = tensor_message(g, value);
    return m;
}

static bool import_opset(skf_onnx_graph *g, Onnx__ModelProto *model, const char *domain, int32_t version)
{
    for (size_t i = 0; i < model->n_opset_import; i++)
        if (strcmp(model->opset_import[i]->domain, domain) == 0)
            return model->opset_import[i]->version == version ||
                   skf__fail(SKF_EINVAL, SKF__EXPORT, "the lowerings use two versions of the domain %.100s", domain);
    Onnx__OperatorSetIdProto *m = MESSAGE(Onnx__OperatorSetIdProto, ONNX__OPERATOR_SET_ID_PROTO__INIT);
    if (!m)
        return false;
    m->domain = (char *)domain;
    m->has_version = true;
    m->version = version;
    model->opset_import[model->n_opset_import++] = m;
    return true;
}

static bool describe_model(skf_onnx_graph *g, Onnx__ModelProto *model)
{
    /* The oldest IR version that has each opset, since runtimes refuse newer ones than they know. */
    static const int8_t ir_versions[] = {[11] = 6, [17] = 8, 8, 9, 9, 10, 10, 11, 12};
    model->has_ir_version = true;
    model->ir_version = (int64_t)ir_versions[g->opset];
    model->producer_name = "skiff";
    model->producer_version = SKF_VERSION;
    model->graph = graph_message(g);
    bool ok = LIST(model->opset_import, g->node_count + 1) && import_opset(g, model, "", g->opset);
    for (size_t i = 0; ok && i < g->node_count; i++)
        ok = !g->nodes[i]->domain || import_opset(g, model, g->nodes[i]->domain, g->nodes[i]->domain_version);
    return ok && skf_error() == SKF_OK;
}

/* A model and its data, and the bridge that skf__atomic_close_pairs() may need: the same under another name. */
typedef struct {
    skf__atomic_pair pairs[2];
    size_t count;
} external_files;

/* Appends one tensor to the data files, whose length is `*offset`. */
static bool move_out(skf_onnx_graph *g, Onnx__TensorProto *m, const skf__tensor *host, external_files *files,
                     size_t *offset)
{
    static const char zeros[EXTERNAL_ALIGNMENT];
    const size_t gap = -*offset % EXTERNAL_ALIGNMENT, bytes = m->raw_data.len;
    const char *entries[][2] = {{"location", ""},
                                {"offset", skf__graph_text(g, "%zu", *offset + gap)},
                                {"length", skf__graph_text(g, "%zu", bytes)}};
    if (!LIST(m->external_data, SKF__COUNT(entries)))
        return false;
    for (; m->n_external_data < SKF__COUNT(entries); m->n_external_data++) {
        Onnx__StringStringEntryProto *entry =
            MESSAGE(Onnx__StringStringEntryProto, ONNX__STRING_STRING_ENTRY_PROTO__INIT);
        if (!entry)
            return false;
        entry->key = (char *)entries[m->n_external_data][0];
        entry->value = (char *)entries[m->n_external_data][1];
        m->external_data[m->n_external_data] = entry;
    }
    m->has_raw_data = false;
    m->has_data_location = true;
    m->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    *offset += gap + bytes;
    for (size_t i = 0; i < files->count; i++) {
        skf__atomic_file *data = &files->pairs[i].companion;
        if (!skf__atomic_write(data, zeros, gap) || !skf__atomic_write(data, skf__access(host), bytes))
            return false;
    }
    return true;
}

/* Gives each initializer its bytes: in `external`, one tensor at a time, if that is not NULL. */
static bool place_data(skf_onnx_graph *g, Onnx__TensorProto **messages, external_files *external)
{
    size_t offset = 0;
    for (skf_onnx_value value = 1; value < g->value_count; value++) {
        skf__graph_value *v = &g->values[value];
        if (!is_initializer(v))
            continue;
        Onnx__TensorProto *m = *messages++;
        SKF__OWNED skf__tensor *host = skf__constant_on_host(g, value);
        if (!host)
            return false;
        if (external && m->raw_data.len >= SMALLEST_EXTERNAL_BYTES) {
            if (!move_out(g, m, host, external, &offset))
                return false;
        } else {
            m->raw_data.data = skf__access(host);
            skf__release(v->constant);
            v->constant = skf__retain(host);
        }
    }
    return true;
}

/* Collects protobuf's many small pieces into few writes. */
typedef struct {
    ProtobufCBuffer base;
    skf__atomic_file *file;
    uint8_t *bytes;
    size_t length;
    bool ok;
} sink;

static void flush(sink *s)
{
    s->ok = s->ok && skf__atomic_write(s->file, s->bytes, s->length);
    s->length = 0;
}

static void append(ProtobufCBuffer *buffer, size_t length, const uint8_t *data)
{
    sink *s = (sink *)buffer;
    if (length > SINK_BYTES - s->length)
        flush(s);
    if (length > SINK_BYTES) {
        s->ok = s->ok && skf__atomic_write(s->file, data, length);
    } else if (length > 0) {
        memcpy(s->bytes + s->length, data, length);
        s->length += length;
    }
}

static bool write_message(skf_onnx_graph *g, const Onnx__ModelProto *model, skf__atomic_file *file)
{
    if (onnx__model_proto__get_packed_size(model) > MOST_MESSAGE_BYTES)
        return skf__fail(SKF_ELIMIT, SKF__EXPORT, "the graph takes more than 2 GB without its weights");
    sink s = {{append}, file, skf__graph_allocate(g, NULL, SINK_BYTES, 1), 0, true};
    if (!s.bytes)
        return false;
    onnx__model_proto__pack_to_buffer(model, &s.base);
    flush(&s);
    return s.ok;
}

static void set_location(const Onnx__GraphProto *graph, const char *path)
{
    const char *slash = strrchr(path, '/');
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (graph->initializer[i]->n_external_data > 0)
            graph->initializer[i]->external_data[0]->value = (char *)(slash ? slash + 1 : path);
}

static bool open_pair(external_files *files, const char *path, const char *data_path)
{
    skf__atomic_pair *pair = &files->pairs[files->count];
    if (!skf__atomic_open(&pair->file, path, SKF__EXPORT))
        return false;
    if (!skf__atomic_open(&pair->companion, data_path, SKF__EXPORT))
        return skf__atomic_close(&pair->file, false);
    files->count++;
    return true;
}

/* An earlier bridge may be what the present model refers to. */
static const char *unused_name(skf_onnx_graph *g, const char *stem)
{
    struct stat status;
    const char *name = stem;
    for (size_t i = 1; skf_error() == SKF_OK && lstat(name, &status) == 0; i++)
        name = skf__graph_text(g, "%s.%zu", stem, i);
    return name;
}

static bool write_with_external_data(skf_onnx_graph *g, const Onnx__ModelProto *model, const char *path)
{
    const char *data_path = skf__graph_text(g, "%s.data", path);
    external_files files = {.count = 0};
    if (!open_pair(&files, path, data_path))
        return false;
    bool ok = (!skf__atomic_needs_bridge(files.pairs) || open_pair(&files, path, unused_name(g, data_path))) &&
              place_data(g, model->graph->initializer, &files);
    for (size_t i = 0; ok && i < files.count; i++) {
        set_location(model->graph, files.pairs[i].companion.path);
        ok = write_message(g, model, &files.pairs[i].file);
    }
    return skf__atomic_close_pairs(&files.pairs[0], files.count > 1 ? &files.pairs[1] : NULL, ok);
}

bool skf__write_model(skf_onnx_graph *g, const char *path)
{
    Onnx__ModelProto model = ONNX__MODEL_PROTO__INIT;
    if (!describe_model(g, &model))
        return false;
    if (g->job->options.external_data || onnx__model_proto__get_packed_size(&model) > MOST_MESSAGE_BYTES)
        return write_with_external_data(g, &model, path);
    skf__atomic_file file;
    return skf__atomic_open(&file, path, SKF__EXPORT) &&
           skf__atomic_close(&file, place_data(g, model.graph->initializer, NULL) && write_message(g, &model, &file));
}
