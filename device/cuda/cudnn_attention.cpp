/* Flash attention through NVIDIA's cudnn-frontend, if the build found its headers. */
#include "device/cuda/libraries.h"

#ifndef SKF__HAVE_CUDNN_FRONTEND

skf__outcome skf__cudnn_attention(skf__device *, const skf__attention_args *, const skf__attention_backward_args *)
{
    return SKF__DECLINED;
}

#else

#include "device/kernels/attention.h"

#include <cudnn_frontend.h>

namespace frontend = cudnn_frontend;
using frontend::graph::Graph;
using Tensor = std::shared_ptr<frontend::graph::Tensor_attributes>;

namespace
{

/* Each is its tensor's place in `Problem::heads`, and one less than its id. */
enum { Q, K, V, OUT, GRAD_OUT, GRAD_Q, GRAD_K, GRAD_V, STATISTICS };

struct Problem {
    const skf__attention_args *args;
    bool backward;
    int count;
    skf__heads heads[STATISTICS];
};

const Tensor &describe(const Tensor &tensor, const Problem &problem, int which)
{
    const skf__attention_args &args = *problem.args;
    tensor->set_uid(which + 1);
    if (which == STATISTICS) {
        tensor->set_dim({args.batch, args.heads, args.queries, 1});
        tensor->set_stride({args.heads * args.queries, args.queries, 1, 1}).set_data_type(frontend::DataType_t::FLOAT);
        return tensor;
    }
    const skf__heads &heads = problem.heads[which];
    const bool by_key = which == K || which == V || which == GRAD_K || which == GRAD_V;
    const bool is_value = which == V || which == OUT || which == GRAD_OUT || which == GRAD_V;
    tensor->set_dim(
        {args.batch, args.heads, by_key ? args.keys : args.queries, is_value ? args.value_width : args.width});
    tensor->set_stride({heads.batch_stride, heads.head_stride, heads.row_stride, 1});
    return tensor;
}

void add_attention(Graph &graph, const Problem &problem)
{
    const skf__attention_args &args = *problem.args;
    graph.set_io_data_type(args.dtype == SKF_BF16 ? frontend::DataType_t::BFLOAT16 : frontend::DataType_t::HALF)
        .set_intermediate_data_type(frontend::DataType_t::FLOAT)
        .set_compute_data_type(frontend::DataType_t::FLOAT);
    const auto input = [&](int which) {
        return graph.tensor(*describe(std::make_shared<frontend::graph::Tensor_attributes>(), problem, which));
    };
    const auto output = [&](const Tensor &tensor, int which) { describe(tensor, problem, which)->set_output(true); };
    const Tensor q = input(Q), k = input(K), v = input(V);
    if (problem.backward) {
        frontend::graph::SDPA_backward_attributes options;
        options.set_attn_scale(static_cast<float>(args.scale)).set_causal_mask(args.causal);
        const auto grads = graph.sdpa_backward(q, k, v, input(OUT), input(GRAD_OUT), input(STATISTICS), options);
        for (int i = 0; i < 3; i++)
            output(grads[i], GRAD_Q + i);
    } else {
        frontend::graph::SDPA_attributes options;
        options.set_generate_stats(true).set_attn_scale(static_cast<float>(args.scale)).set_causal_mask(args.causal);
        const auto results = graph.sdpa(q, k, v, options);
        output(results[0], OUT);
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
        add_attention(*graph, *static_cast<const Problem *>(problem));
        const bool ok = graph->validate().is_good() && graph->build_operation_graph(handle).is_good() &&
                        graph->create_execution_plans({frontend::HeurMode_t::A}).is_good() &&
                        graph->check_support(handle).is_good() && graph->build_plans(handle).is_good();
        return ok ? graph.release() : nullptr;
    } catch (...) {
        return nullptr;
    }
}

skf__outcome run(skf__device *device, void *plan, const void *description)
{
    const Graph &graph = *static_cast<const Graph *>(plan);
    const Problem &problem = *static_cast<const Problem *>(description);
    cudnnHandle_t handle = skf__cudnn_handle(device);
    if (!handle)
        return SKF__FAILED;
    try {
        const auto bytes = static_cast<size_t>(graph.get_workspace_size());
        SKF__WORKSPACE skf__memory workspace = skf__allocate(device, bytes ? bytes : 1);
        if (!workspace.data)
            return SKF__FAILED;
        std::unordered_map<int64_t, void *> pointers = {{STATISTICS + 1, problem.args->log_sum_exp}};
        for (int i = 0; i < problem.count; i++)
            pointers[i + 1] = problem.heads[i].data;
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

/* Rows must start on 16 bytes, and no axis may be broadcast. */
bool suits(const skf__heads &heads)
{
    return skf__alignment(reinterpret_cast<uintptr_t>(heads.data), 16) == 16 && heads.batch_stride > 0 &&
           heads.head_stride > 0 && heads.row_stride > 0 &&
           (heads.batch_stride | heads.head_stride | heads.row_stride) % 8 == 0;
}

} // namespace

skf__outcome skf__cudnn_attention(skf__device *device, const skf__attention_args *args,
                                  const skf__attention_backward_args *backward)
{
    /* cuDNN would drop other weights than skiff's random stream does, and its backward pass adds with atomics. */
    if (!skf__is_low(args->dtype) || args->mask || args->dropout > 0 || skf__gpu_of(device)->architecture < 80 ||
        (backward && args->flags & SKF__MODE_DETERMINISTIC) || !(args->scale > 0) ||
        skf__alignment(reinterpret_cast<uintptr_t>(args->log_sum_exp), 16) != 16)
        return SKF__DECLINED;
    Problem problem = {
        args, backward != nullptr, backward ? STATISTICS : GRAD_OUT, {args->q, args->k, args->v, args->out}};
    if (backward) {
        problem.heads[GRAD_OUT] = backward->grad_out;
        problem.heads[GRAD_Q] = backward->grad_q;
        problem.heads[GRAD_K] = backward->grad_k;
        problem.heads[GRAD_V] = backward->grad_v;
    }
    skf__plan_key key = {{SKF__KEY_ATTENTION, problem.backward, args->dtype, args->batch, args->heads, args->queries,
                          args->keys, args->width, args->value_width, args->causal,
                          skf__float_bits(static_cast<float>(args->scale))}};
    int64_t *strides = &key.word[SKF__KEY_WORDS - 3 * STATISTICS];
    for (int i = 0; i < problem.count; i++) {
        if (!suits(problem.heads[i]))
            return SKF__DECLINED;
        *strides++ = problem.heads[i].batch_stride;
        *strides++ = problem.heads[i].head_stride;
        *strides++ = problem.heads[i].row_stride;
    }
    static const skf__planner planner = {build, run, destroy};
    return skf__cuda_run_plan(device, &planner, &key, &problem);
}

#endif
