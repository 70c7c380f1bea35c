/* Misuse of modules, of the layers that have no window, and of quantization and ONNX. */
#include "tests/misuse/misuse.h"

MISUSE_BARE(nn_relu)
MISUSE_BARE(nn_relu6)
MISUSE_BARE(nn_sigmoid)
MISUSE_BARE(nn_tanh)
MISUSE_BARE(nn_silu)
MISUSE_BARE(nn_gelu)
MISUSE_BARE(nn_gelu_tanh)
MISUSE_BARE(nn_hardsigmoid)
MISUSE_BARE(nn_hardswish)
MISUSE_BARE(nn_softplus)
MISUSE_BARE(nn_log_sigmoid)
MISUSE_BARE(nn_identity)
MISUSE_BARE(nn_flatten)

MISUSE_CALL(nn_leaky_relu, real(0.1))
MISUSE_CALL(nn_elu, real(1))
MISUSE_CALL(nn_softmax, axis())
MISUSE_CALL(nn_log_softmax, axis())
MISUSE_CALL(nn_prelu, number(length(1)))
MISUSE_CALL(nn_unflatten, small(-1), dims(SKF_DIMS(1, -1)))
MISUSE_CALL(nn_pad_with, dims(SKF_DIMS(1)), dims(SKF_DIMS(1)),
            OPTIONS(skf_pad_options, .border = choice(4), .value = real(0)))
MISUSE_CALL(nn_dropout_with, real(0.5), OPTIONS(skf_nn_dropout_options, .downscale_in_eval = flag(), .axes = axes()))
MISUSE_CALL(nn_linear_with, number(length(-1)), number(2), OPTIONS(skf_nn_linear_options, .no_bias = flag()))

MISUSE(nn_lstm_cell_with)
{
    TRY(nn_lstm_cell_with, number(reshape_round(2).dim[1]), number(2),
        OPTIONS(skf_nn_lstm_cell_options, .no_bias = flag()));
}

MISUSE(nn_lstm_with)
{
    now.shape = SKF_DIMS(2, below(3), 3);
    TRY(nn_lstm_with, number(3), number(2),
        OPTIONS(skf_nn_lstm_options, .dropout = real(MAYBE(0.5)), .layers = small(below(3)), .bidirectional = flag(),
                .batch_first = flag(), .no_bias = flag()));
}

MISUSE(nn_multihead_attention_with)
{
    now.shape = SKF_DIMS(2, below(3), 4);
    TRY(nn_multihead_attention_with, number(4), number(2),
        OPTIONS(skf_nn_attention_options, .dropout = real(MAYBE(0.5)), .key_width = number(0), .value_width = number(0),
                .batch_first = flag(), .causal = flag(), .no_bias = flag()));
}

MISUSE(nn_embedding_with)
{
    now.dtype = SKF_I64;
    TRY(nn_embedding_with, number(3), number(2),
        OPTIONS(skf_embedding_options, .has_padding = flag(), .padding_index = number(below(3) - 1)));
}

MISUSE_COSTLY(nn_gpt2_with, 2)
{
    now.dtype = SKF_I64;
    now.shape = SKF_DIMS(2, below(5));
    /* The defaults, which zero or no options would give, take long to initialize. */
    skf_nn_gpt2_options options =
        *SKF__OPTIONS(skf_nn_gpt2_options, .vocabulary = number(3), .context = number(3), .width = number(4),
                      .layers = small(1), .heads = small(2), .dropout = real(MAYBE(0.5)));
    options.width += options.width == 0;
    TRY(nn_gpt2_with, spoil_options(&options) ? &options : &(skf_nn_gpt2_options){0});
}

MISUSE_COSTLY(nn_resnet_with, 50)
{
    now.shape = SKF_DIMS(below(2), 3, 2, 2);
    TRY(nn_resnet_with, small(18), OPTIONS(skf_nn_resnet_options, .classes = number(2), .small_input = flag()));
}

MISUSE_COSTLY(nn_mobilenet_v2_with, 20)
{
    now.shape = SKF_DIMS(below(3), 3, 2, 2);
    TRY(nn_mobilenet_v2_with,
        OPTIONS(skf_nn_mobilenet_options, .classes = number(2), .width = real(0.1), .dropout = real(0)));
}

static skf_module *some_child(skf_module *m)
{
    return skf_module_child_count(m) > 0 ? skf_module_child_at(m, 0) : NULL;
}

/* A module to give away: a new one, NULL, or one that `parent` holds or is. */
static skf_module *child_for(skf_module *parent)
{
    if (!wild())
        return skf_nn_relu();
    return flag() ? parent : some_child(parent);
}

MISUSE(nn_sequential_of)
{
    skf_module *held = some_child(module()), *first = disown(module());
    skf_module *const layers[] = {first, wild() ? PICK(skf_module *, first, held, NULL) : skf_nn_relu()};
    if (!wild()) {
        TRY(nn_sequential_of, layers, 2);
        return;
    }
    TRY(nn_sequential_of, NULL, up_to(2));
    own(MODULE, layers[0]);
    own(MODULE, layers[1]);
}

static skf_tensor unruly_forward(skf_module *self, skf_tensor x)
{
    (void)self;
    if (rarely(4))
        skf_scope_begin();
    now.unruly |= rarely(4);
    return now.unruly ? no_tensor() : x;
}

static void destroy_state(void *state)
{
    (void)state;
}

static bool visitor(const skf_named_tensor *entry, void *user)
{
    (void)user;
    if (rarely(8))
        skf_drop(entry->tensor);
    return !rarely(4);
}

#define OF_MODULE(name) MISUSE_CALL(name, module())
/* clang-format off */
OF_MODULE(module_state) OF_MODULE(module_kind) OF_MODULE(module_name) OF_MODULE(module_child_count)
OF_MODULE(module_numel) OF_MODULE(module_is_training) OF_MODULE(module_keep_f32) OF_MODULE(module_broadcast)
/* clang-format on */
MISUSE_CALL(module_new, OR_NULL(unruly_forward), (size_t)number(MAYBE(8)))
MISUSE_CALL(module_on_free, module(), OR_NULL(destroy_state))
MISUSE_CALL(module_set_kind, module(), text("kind"))
MISUSE_CALL(forward, module(), tensor())
MISUSE_CALL(module_child, module(), text("0"))
MISUSE_CALL(module_child_at, module(), number(-1))
MISUSE_CALL(module_add_parameter, module(), text("added"), tensor())
MISUSE_CALL(module_add_buffer, module(), text("added"), tensor())
MISUSE_CALL(module_tensor, module(), text("0.weight"))
MISUSE_CALL(module_tie, module(), text(PICK(const char *, "1.bias", "4.added")), text("0.bias"))
MISUSE_CALL(module_visit, module(), OR_NULL(visitor), NULL)
MISUSE_VOID(module_train, module(), flag())
MISUSE_CALL(module_freeze, module(), flag())
MISUSE_CALL(module_set_recompute, module(), flag())
MISUSE_CALL(module_to_with, module(),
            OPTIONS(skf_module_to_options, .dtype = dtype(MAYBE(SKF_F64)), .device = device()))
MISUSE_CALL(module_to_o2, module(), dtype(SKF_BF16))
MISUSE_CALL(module_summary_with, module(),
            OPTIONS(skf_module_summary_options, .example = optional(now.shape), .depth = small(below(2)),
                    .path = MAYBE(output_path())))

MISUSE(module_free)
{
    skf_module *m = module();
    follow(skf_forward(m, tensor()));
    now.unruly = true; /* a checkpointed module cannot run again */
    TRY_VOID(module_free, wild() ? some_child(m) : disown(m));
}

MISUSE(module_add)
{
    skf_module *parent = module();
    TRY(module_add, parent, text("added"), child_for(parent));
}

MISUSE(module_replace)
{
    skf_module *parent = module();
    follow(skf_forward(parent, tensor()));
    now.unruly = true;
    TRY(module_replace, parent, text(rarely(4) ? "out_proj" : PICK(const char *, "0", "2", "4")), child_for(parent));
}

MISUSE(module_take)
{
    skf_module *parent = module();
    now.unruly = true;
    TRY(module_take, parent, text(PICK(const char *, "0", "2", "4")));
}

static void forward_both(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    outputs[0] = unruly_forward(self, inputs[0]);
}
MISUSE_CALL(module_new_many, OR_NULL(forward_both), limited(2), limited(1), (size_t)number(MAYBE(8)))

MISUSE(forward_many)
{
    skf_module *m = flag() ? module() : module_of(RECURRENT);
    const skf_tensor inputs[3] = {tensor(), wild() ? tensor() : SKF_NONE};
    skf_tensor outputs[3] = {{0}};
    TRY(forward_many, m, OR_NULL(inputs), wild() ? up_to(3) : 1, OR_NULL(outputs), wild() ? up_to(3) : 1);
    follow(outputs[0]);
}

static void look_on(const skf_module_call *call, void *user)
{
    (void)call, (void)user;
}
MISUSE_CALL(module_add_hook_with, module(), OR_NULL(look_on), NULL, OPTIONS(skf_module_hook_options, .before = flag()))

MISUSE(module_remove_hook)
{
    skf_module *m = module();
    skf_module_add_hook(m, look_on, NULL);
    skf_error_clear();
    TRY(module_remove_hook, m, OR_NULL(look_on), wild() ? m : NULL);
}

MISUSE(module_parameters)
{
    skf_tensor parameters[3] = {{0}};
    TRY(module_parameters, module(), OR_NULL(parameters), up_to(3));
    follow(parameters[0]);
}

MISUSE_CALL(nn_attention_forward, module_of(ATTENTION), tensor(), tensor(), tensor(),
            flag() ? optional(SKF_DIMS(2, 2)) : like(SKF_DIMS(2, 2), SKF_BOOL))

MISUSE(nn_lstm_forward)
{
    skf_module *m = module_of(RECURRENT);
    const skf_dims shape = SKF_DIMS(1, length(1), 2);
    skf_nn_lstm_state state = {optional(shape), SKF_NONE};
    state.c = optional(shape);
    TRY(nn_lstm_forward, m, tensor(), MAYBE(&state));
    follow(state.c);
}

#define INT8 \
    OPTIONS(skf_int8_options, .percentile = real(MAYBE(99)), .batches = number(below(2)), .skip = text(MAYBE("0")))

MISUSE_COSTLY(int8_prepare_with, 2)
{
    TRY(int8_prepare_with, module(), tensor(), INT8);
}

MISUSE_COSTLY(int8_calibrate_with, 2)
{
    TRY(int8_calibrate_with, module(), loader(), INT8);
}

MISUSE_COSTLY(int8_set_mode, 2)
{
    TRY(int8_set_mode, module_of(QUANTIZED), choice(3));
}

#undef skf_onnx_import /* the function of that name is exported too */
MISUSE_CALL(onnx_import, (module_of(CONVOLUTIONAL), input_path(ONNX)))
MISUSE_CALL(onnx_import_with, (module_of(CONVOLUTIONAL), input_path(ONNX)),
            SKF__OPTIONS(skf_onnx_import_options, .train_batch_norm = flag(), .allow_folded = flag()))
MISUSE_CALL(onnx_input_name, module_of(IMPORTED), (size_t)number(0))
MISUSE_CALL(onnx_output_name, module_of(IMPORTED), (size_t)number(0))

MISUSE(onnx_run)
{
    skf_tensor outputs[3] = {{0}};
    TRY(onnx_run, module_of(IMPORTED), parts(), wild() ? up_to(3) : 1, OR_NULL(outputs), wild() ? up_to(3) : 1);
    follow(outputs[0]);
}

/* A call to try inside a lowering. */
static void (*in_lowering)(skf_onnx_graph *graph, const skf_onnx_value *inputs);

static void lower(skf_onnx_graph *graph, const skf_onnx_value *inputs, skf_onnx_value *outputs, void *state)
{
    (void)state;
    if (in_lowering)
        in_lowering(graph, inputs);
    outputs[0] = (skf_onnx_value)small((int32_t)skf_onnx_node(graph, "Relu", inputs, 1));
}

static const skf_onnx_options *export_options(void)
{
    static skf_onnx_lowering lowering;
    static skf_onnx_options options;
    lowering = (skf_onnx_lowering){text("relu"), OR_NULL(lower)};
    options = *SKF__OPTIONS(skf_onnx_options, .target = choice(3), .dynamic_batch = flag(),
                            .dynamic_axes = flag() ? NULL : text("batch"), .input_names = text(MAYBE("x")),
                            .output_names = text(MAYBE("y")), .fixed_inputs = text(NULL),
                            .lowerings = OR_NULL(&lowering), .lowering_count = flag(), .opset = STRAY,
                            .fold_batch_norm = flag(), .external_data = flag(), .fixed_reads = flag());
    return spoil_options(&options);
}

MISUSE_COSTLY(onnx_export_with, 2)
{
    TRY(onnx_export_with, output_path(), module(), tensor(), export_options());
}

static void run_exported(skf_module *m, const skf_tensor *inputs, skf_tensor *outputs)
{
    outputs[0] = rarely(8) ? no_tensor() : rarely(8) ? inputs[0] : skf_forward(m, inputs[0]);
}

MISUSE_COSTLY(onnx_export_many_with, 2)
{
    TRY(onnx_export_many_with, output_path(), module(), OR_NULL(run_exported), parts(), wild() ? limited(2) : 1,
        wild() ? limited(2) : 1, export_options());
}

static void inside_lowering(void (*call)(skf_onnx_graph *graph, const skf_onnx_value *inputs))
{
    skf_module *m = skf_nn_relu();
    own(MODULE, m);
    in_lowering = call;
    enter_callback();
    skf_onnx_export("output", m, skf_ones(SKF_DIMS(2)), .lowerings = &(skf_onnx_lowering){"relu", lower},
                    .lowering_count = 1);
    leave_callback();
    in_lowering = NULL;
}

static const skf_onnx_node_options *node_options(void)
{
    static skf_onnx_attribute attribute;
    static skf_onnx_value outputs[2];
    static skf_onnx_node_options options;
    static const int64_t integers[2];
    static const float reals[2];
    attribute = (skf_onnx_attribute){text("name"), choice(5),         (float)real(1), number(1),
                                     text("text"), OR_NULL(integers), OR_NULL(reals), up_to(2)};
    options = *SKF__OPTIONS(skf_onnx_node_options, .attributes = OR_NULL(&attribute), .attribute_count = flag(),
                            .domain = text(MAYBE("mine")), .domain_version = STRAY, .outputs = OR_NULL(outputs),
                            .output_count = limited((size_t)below(3)));
    return spoil_options(&options);
}

#define IN_LOWERING(name, ...)                                                  \
    static void try_##name(skf_onnx_graph *graph, const skf_onnx_value *inputs) \
    {                                                                           \
        (void)inputs;                                                           \
        TRY_VOID(name, __VA_ARGS__);                                            \
    }                                                                           \
    MISUSE(name)                                                                \
    {                                                                           \
        inside_lowering(try_##name);                                            \
    }
IN_LOWERING(onnx_node_with, OR_NULL(graph), text("Neg"),
            OR_NULL(&(skf_onnx_value){(skf_onnx_value)small((int32_t)inputs[0])}), limited(1), node_options())
IN_LOWERING(onnx_constant, OR_NULL(graph), untracked(now.shape))
IN_LOWERING(onnx_input_shape, OR_NULL(graph), (size_t)number(0))
IN_LOWERING(onnx_opset, OR_NULL(graph))
