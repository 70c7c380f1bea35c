"""Exports whole models for every target, and compares the graphs' results with ours at two batch sizes."""

import itertools
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnx_targets import Array, assert_close, load, runtime
from skiff import Skiff, SkiffError, Tensor
from tally import Tally

sk = Skiff()
tally = Tally()
random = np.random.default_rng(0)
TARGETS = ("STANDARD", "TENSORRT", "POPART")
Module = Any


def sequential(*layers: Module) -> Module:
    return sk.nn_sequential_of(list(layers), len(layers))


def function(forward: Callable[[Tensor], Tensor], **children: Module) -> Module:
    def call(_: Module, x: Tensor) -> Tensor:
        """With no result it fails, as it must at the sizes that it cannot take."""
        with suppress(SkiffError):
            return forward(x)

    module = sk.module_new(call, 0)
    for name, child in children.items():
        sk.module_add(module, name, child)
    return module


def convnet() -> Module:
    def stage(inputs: int, outputs: int) -> list[Module]:
        conv = sk.nn_conv2d(inputs, outputs, kernel=3, padding=1, no_bias=True)
        return [conv, sk.nn_batch_norm(outputs), sk.nn_relu(), sk.nn_max_pool2d(kernel=2)]

    head = [sk.nn_flatten(), sk.nn_linear(64 * 7 * 7, 128), sk.nn_relu(), sk.nn_dropout(0.25), sk.nn_linear(128, 10)]
    return sequential(*stage(1, 32), *stage(32, 64), *head)


class Taps:
    """Follows each batch norm of a model with a module that changes nothing, unless `pending` has a value for it."""

    def __init__(self) -> None:
        self.pending: list[Array] = []
        self.pairs: list[tuple[Array, Array]] = []

    def tap(self, x: Tensor) -> Tensor:
        if not self.pending:
            return x
        self.pairs.append((self.pending[0], sk.numpy(x)))
        return sk.tensor(self.pending.pop(0))

    def insert(self, module: Module) -> Module:
        for i in range(sk.module_child_count(module)):
            child = sk.module_child_at(module, i)
            if sk.module_kind(child) == "batch_norm":
                norm = sk.nn_batch_norm(sk.numel(sk.module_tensor(child, "weight")))
                sk.module_replace(module, sk.module_name(child), sequential(norm, function(self.tap)))
            else:
                self.insert(child)
        return module


taps = Taps()


def unet() -> Module:
    def block(inputs: int, outputs: int) -> Module:
        return sequential(
            sk.nn_conv2d(inputs, outputs, kernel=3, padding=1), sk.nn_group_norm(4, outputs), sk.nn_silu()
        )

    def level(inputs: int, width: int, inner: Module) -> Module:
        up = sk.nn_conv_transpose2d(2 * width, width, kernel=3, stride=2, padding=1, output_padding=1)
        encode, decode = block(inputs, width), block(2 * width, width)
        below = sequential(sk.nn_max_pool2d(kernel=2), inner, up, sk.nn_batch_norm(width))

        def forward(x: Tensor) -> Tensor:
            skip = sk.forward(encode, x)
            return sk.forward(decode, sk.cat([skip, sk.forward(below, skip)], 2, 1))

        return function(forward, encode=encode, below=below, decode=decode)

    return sequential(level(1, 8, level(8, 16, block(16, 32))), sk.nn_conv2d(8, 1, kernel=1))


def channels_last() -> Module:
    """Also SAME and uneven padding, a grouped transposed convolution, and dropout that scales in evaluation."""
    nhwc = {"data_format": sk.NHWC}
    return sequential(
        sk.nn_conv2d(3, 6, kernel=4, stride=2, pad_mode=sk.PAD_SAME, **nhwc),
        sk.nn_batch_norm(6, **nhwc),
        sk.nn_conv2d(6, 6, kernel=3, paddings=[[1, 1], [0, 0]], **nhwc),
        sk.nn_conv_transpose2d(6, 6, kernel=3, stride=2, groups=6, output_padding=1, **nhwc),
        sk.nn_batch_norm(6, **nhwc),
        sk.nn_dropout(0.25, downscale_in_eval=True),
    )


def batch_arithmetic() -> Module:
    """Uses the batch size in each way that export can follow."""
    layer = sk.nn_linear(6, 6)

    def forward(x: Tensor) -> Tensor:
        batch = sk.size(x, 0)
        rows = sk.reshape(sk.forward(layer, sk.reshape(x, [batch * 4, 6])), [batch, 4, 6])
        square = sk.matmul(sk.reshape(rows, [batch, 24]), sk.transpose(sk.reshape(rows, [batch, 24]), 0, 1))
        square = sk.reshape(sk.reshape(square, [batch * batch]), [batch, batch])
        state = sk.add(sk.ones([batch, 6]), sk.unsqueeze(sk.arange(0, batch, 1), 1))
        sk.add_(state, sk.select(rows, 1, 2))
        scaled = sk.add(sk.mul(sk.sum(square, axes=[1], keepdim=True), 1 / batch), 0.5 * batch + 1)
        return sk.cat([sk.mul(state, scaled), sk.narrow(state, 0, batch - 1, 1)], 2, 0)

    return function(forward, layer=layer)


def images(*shape: int) -> Callable[[int], Array]:
    return lambda batch: random.standard_normal((batch, *shape), np.float32)


def tokens(batch: int) -> Array:
    return random.integers(0, 50, (batch, 12))


MODELS: dict[str, tuple[Callable[[], Module], Callable[[int], Array]]] = {
    "convnet": (convnet, images(1, 28, 28)),
    "ResNet-50": (lambda: taps.insert(sk.nn_resnet(50)), images(3, 32, 32)),
    "MobileNetV2": (lambda: taps.insert(sk.nn_mobilenet_v2()), images(3, 32, 32)),
    "U-Net": (unet, images(1, 12, 12)),
    "GPT": (lambda: sk.nn_gpt2(vocabulary=50, context=16, width=32, layers=2, heads=4, dropout=0.1), tokens),
    "channels last": (channels_last, images(9, 11, 3)),
    "batch arithmetic": (batch_arithmetic, images(4, 6)),
}


def settle(module: Module, make_input: Callable[[int], Array]) -> None:
    """Gives the norms statistics of their own, and leaves the module in evaluation mode."""
    for _ in range(12):
        with sk.scope():
            sk.set_grad(False)
            sk.forward(module, make_input(6))
    sk.module_train(module, False)


def export(path: Path, module: Module, example: Array, target: str, **options: Any) -> None:
    sk.onnx_export(path, module, example, target=getattr(sk, f"ONNX_{target}"), dynamic_batch=True, **options)


def node_types(path: Path) -> list[str]:
    return [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]


def check_model(name: str, module: Module, make_input: Callable[[int], Array], path: Path) -> None:
    cases = [(x, sk.numpy(sk.forward(module, x))) for x in (make_input(1), make_input(4))]
    variants: list[tuple[str, dict[str, Any]]] = [(target, {}) for target in TARGETS]
    for target, options in [*variants, ("STANDARD", {"fold_batch_norm": True, "external_data": True, "opset": 24})]:
        with tally.case(f"{name} {target} {options}"):
            export(path, module, make_input(1 if options else 2), target, **options)
            run = load(path, target)
            for x, expected in cases:
                assert_close(run([x])[0], expected, 1e-4)
            assert not options or "BatchNormalization" not in node_types(path)
            assert name != "channels last" or node_types(path).count("Transpose") == 2


def check_other_sizes(name: str, module: Module, make_input: Callable[[int], Array], path: Path) -> None:
    """At lengths and image sizes that no trace had."""
    if name == "GPT":
        axes, cases = "batch length", [random.integers(0, 50, shape) for shape in ((3, 1), (5, 16))]
    else:
        sizes = ((20, 44), (4, 8)) if name == "U-Net" else ((45, 70), (19, 18))
        axes, cases = "batch _ height width", [images(make_input(1).shape[1], *size)(3) for size in sizes]
    if name == "channels last":
        axes, cases = "batch height width", [x.transpose(0, 2, 3, 1)[..., :3] for x in cases]
    for target in TARGETS[: 2 if name == "MobileNetV2" else 3]:
        with tally.case(f"{name} {target} with the axes {axes}"):
            export(path, module, make_input(1), target, dynamic_axes=axes)
            run = load(path, target)
            for x in cases:
                assert_close(run([x])[0], sk.numpy(sk.forward(module, x)), 1e-4)


def check_low_precision(path: Path) -> None:
    for dtype, example_dtype in itertools.product((sk.BF16, sk.F16), (np.float32, np.float16)):
        with tally.case(f"weights of dtype {dtype}, input of {example_dtype.__name__}"):
            module, x = convnet(), images(1, 28, 28)(3).astype(example_dtype)
            settle(module, images(1, 28, 28))
            sk.module_to_o2(module, dtype)
            export(path, module, x, "STANDARD")
            sk.module_to(module, dtype=sk.F32)
            expected = sk.numpy(sk.forward(module, x.astype(np.float32)))
            actual = load(path, "STANDARD")([x])[0]
            assert_close(actual.astype(np.float32), expected, 1e-5 if example_dtype == np.float32 else 1e-2)
            assert example_dtype != np.float32 or "Cast" not in node_types(path)
            sk.module_free(module)


def check_pairs(graph: onnx.GraphProto) -> None:
    makers = {output: node.op_type for node in graph.node for output in node.output}
    for node in graph.node:
        operands = [makers.get(value) for value in node.input[:2]]
        assert node.op_type not in ("Conv", "ConvTranspose", "Gemm") or set(operands) == {"DequantizeLinear"}
        assert node.op_type != "Add" or "BatchNormalization" not in operands or "DequantizeLinear" in operands
        assert node.op_type != "MatMul" or operands.count("DequantizeLinear") != 1
        assert node.op_type != "QuantizeLinear" or operands[0] != "DequantizeLinear"


def check_each_layer(module: Module, x: Array, model: onnx.ModelProto) -> None:
    """Our model goes on from the runtime's value after each batch norm. Only exact ops lie between there and the next
    quantizer, so both round the same numbers, and every layer of every sample must agree."""
    norms = [node.output[0] for node in model.graph.node if node.op_type == "BatchNormalization"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in norms)
    output, *taps.pending = runtime(model.SerializeToString(), optimize=False)([x])
    taps.pairs = []
    ours = sk.numpy(sk.forward(module, x))
    assert len(taps.pairs) == len(norms)
    for theirs, own in [*taps.pairs, (output, ours)]:
        assert_close(theirs, own, 1e-5)


def check_int8(name: str, module: Module, make_input: Callable[[int], Array], path: Path) -> None:
    """Against our integer kernels. f32 rounding now and then puts a value on the other side of a tie, and later layers
    spread that one step, so some samples differ. The rest agree to f32's precision, as few would if a scale or a pair
    were wrong.

    A sample that differs has at worst had every later value rounded afresh, which makes it another int8 rounding of the
    same f32 result. Two such roundings are no further apart than twice the furthest that one strays from f32."""
    x = make_input(16)
    sk.set_grad(False)
    unrounded = sk.numpy(sk.forward(module, x))
    sk.int8_prepare(module, x)
    expected = sk.numpy(sk.forward(module, x))
    bound = 2 * np.abs(expected - unrounded).max() / np.abs(expected).max()
    for target, optimize in (("TENSORRT", False), ("STANDARD", False), ("STANDARD", True)):
        with tally.case(f"{name} int8 {target} {optimize=}"):
            export(path, module, x[:2], target)
            run = load(path, target, optimize)
            for parts in (np.split(x, 1), np.split(x, len(x))):
                actual = np.concatenate([run([part])[0] for part in parts])
                errors = np.abs(actual - expected).reshape(len(x), -1).max(1) / np.abs(expected).max()
                assert (errors < 1e-5).mean() >= (0.25 if name == "ResNet-50" else 0.5), errors
                assert errors.max() <= bound, (errors, bound)
            model = onnx.load(path)
            check_pairs(model.graph)
            if name in ("ResNet-50", "MobileNetV2") and target == "TENSORRT":
                check_each_layer(module, x, model)


with tempfile.TemporaryDirectory() as folder:
    file = Path(folder, "model.onnx")
    for model_name, (make_module, inputs) in MODELS.items():
        with sk.scope():
            model = make_module()
            settle(model, inputs)
            check_model(model_name, model, inputs, file)
            if model_name in ("MobileNetV2", "U-Net", "GPT", "channels last"):
                check_other_sizes(model_name, model, inputs, file)
            if model_name != "batch arithmetic":
                check_int8(model_name, model, inputs, file)
            sk.module_free(model)
    check_low_precision(file)
tally.finish()
