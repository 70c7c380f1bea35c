/* Flash attention through NVIDIA's cudnn-frontend, if the build found its headers. */
#include "device/cuda/product/flash.h"

#ifndef SKF__HAVE_CUDNN_FRONTEND

const skf__planner *const skf__cudnn_attention = nullptr;

#else

#include <cudnn_frontend.h>

namespace frontend = cudnn_frontend;
using frontend::graph::Graph;
using frontend::graph::Tensor_attributes;
using Tensor = std::shared_ptr<Tensor_attributes>;

namespace
{

/* The tensors after those of `skf__flash::of`. Each one's id is one more than its number. */
enum { STATISTICS = SKF__FLASH_HEADS, BIAS, KEPT, QUERY_LENGTHS, KEY_LENGTHS, TENSORS };

std::vector<int64_t> shape_of(const skf__flash &call, int which)
{
    switch (which) {
    case STATISTICS:
        return {call.batch, call.heads, call.queries, 1};
    case BIAS:
        return {call.bias_batch, call.bias_heads, call.queries, call.keys};
    case KEPT:
        return {call.batch, call.heads, call.queries, call.keys};
    case QUERY_LENGTHS:
    case KEY_LENGTHS:
        return {call.batch, 1, 1, 1};
    default:
        return {call.batch, call.heads, skf__flash_length(&call, which), skf__flash_width(&call, which)};
    }
}

Tensor_attributes &describe(Tensor_attributes &tensor, const skf__flash &call, int which)
{
    const std::vector<int64_t> shape = shape_of(call, which);
    tensor.set_uid(which + 1).set_dim(shape);
    if (which == STATISTICS || which >= QUERY_LENGTHS)
        tensor.set_data_type(which == STATISTICS ? frontend::DataType_t::FLOAT : frontend::DataType_t::INT32);
    if (which >= SKF__FLASH_HEADS)
        return tensor.set_stride({shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1});
    return tensor.set_stride({call.of[which].batch_stride, call.of[which].head_stride, call.of[which].row_stride, 1});
}

void add_attention(Graph &graph, const skf__flash &call)
{
    graph.set_io_data_type(call.dtype == SKF_BF16 ? frontend::DataType_t::BFLOAT16 : frontend::DataType_t::HALF)
        .set_intermediate_data_type(frontend::DataType_t::FLOAT)
        .set_compute_data_type(frontend::DataType_t::FLOAT);
    const auto input = [&](int which) {
        Tensor_attributes tensor;
        return graph.tensor(describe(tensor, call, which));
    };
    const auto scalar = [&](float value) { return graph.tensor(Tensor_attributes(value)); };
    const auto output = [&](const Tensor &tensor, int which) { describe(*tensor, call, which).set_output(true); };
    const auto set_scores = [&](auto &options) {
        options.set_attn_scale(call.scale).set_causal_mask(call.causal);
        if (call.bias_batch)
            options.set_bias(input(BIAS));
        if (skf__flash_has_lengths(&call))
            options.set_padding_mask(true).set_seq_len_q(input(QUERY_LENGTHS)).set_seq_len_kv(input(KEY_LENGTHS));
    };
    const Tensor q = input(SKF__Q), k = input(SKF__K), v = input(SKF__V);
    if (call.backward) {
        frontend::graph::SDPA_backward_attributes options;
        set_scores(options.set_deterministic_algorithm(call.deterministic));
        if (call.kept_share > 0)
            options.set_dropout(input(KEPT), scalar(1 / call.kept_share), scalar(call.kept_share));
        const auto grads =
            graph.sdpa_backward(q, k, v, input(SKF__OUT), input(SKF__GRAD_OUT), input(STATISTICS), options);
        for (int i = 0; i < 3; i++)
            output(grads[i], SKF__GRAD_Q + i);
    } else {
        frontend::graph::SDPA_attributes options;
        set_scores(options.set_generate_stats(true));
        if (call.kept_share > 0)
            options.set_dropout(input(KEPT), scalar(1 / call.kept_share));
        const auto results = graph.sdpa(q, k, v, options);
        output(results[0], SKF__OUT);
        output(results[1], STATISTICS);
    }
}

void *build(skf__device *device, const void *problem, bool *failed)
{
    cudnnHandle_t handle = skf__cudnn_handle(device);
    *failed = handle == nullptr;
    if (*failed)
        return nullptr;
    try {
        auto graph = std::make_unique<Graph>();
        add_attention(*graph, *static_cast<const skf__flash *>(problem));
        const bool ok =
            graph->validate().is_good() && graph->build_operation_graph(handle).is_good() &&
            graph->create_execution_plans({frontend::HeurMode_t::A, frontend::HeurMode_t::FALLBACK}).is_good() &&
            graph->check_support(handle).is_good() && graph->build_plans(handle).is_good();
        return ok ? graph.release() : nullptr;
    } catch (...) {
        return nullptr;
    }
}

skf__outcome run(skf__device *device, void *plan, const void *problem)
{
    const Graph &graph = *static_cast<const Graph *>(plan);
    const skf__flash &call = *static_cast<const skf__flash *>(problem);
    cudnnHandle_t handle = skf__cudnn_handle(device);
    if (!handle)
        return SKF__FAILED;
    try {
        SKF__WORKSPACE skf__memory workspace = skf__allocate(device, static_cast<size_t>(graph.get_workspace_size()));
        if (!workspace.data)
            return SKF__FAILED;
        void *const others[] = {call.log_sum_exp, call.bias, call.kept, call.lengths[0], call.lengths[1]};
        std::unordered_map<int64_t, void *> pointers;
        for (int i = 0; i < TENSORS; i++)
            if (void *data = i < SKF__FLASH_HEADS ? call.of[i].data : others[i - SKF__FLASH_HEADS])
                pointers[i + 1] = data;
        auto status = graph.execute(handle, pointers, workspace.data);
        if (status.is_good())
            return SKF__DONE;
        skf__raise(SKF_EDEVICE, device->name, "flash attention failed: %s", status.get_message().c_str());
    } catch (const std::exception &error) {
        skf__raise(SKF_EDEVICE, device->name, "flash attention failed: %s", error.what());
    }
    return SKF__FAILED;
}

void destroy(void *plan)
{
    delete static_cast<Graph *>(plan);
}

const skf__planner planner = {build, run, destroy};

} // namespace

const skf__planner *const skf__cudnn_attention = &planner;

#endif
