"""Checks an exported file against its target's rules, and runs it with an implementation that is not ours."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_conv_transpose

Array = NDArray[Any]
Runner = Callable[[Sequence[Array]], list[Array]]

onnxruntime.set_default_logger_severity(3)


class GroupNormalization(OpRun):
    """Graphcore's op."""

    op_domain = "ai.graphcore"

    def _run(self, x: Array, scale: Array, bias: Array, num_groups: int, epsilon: float, **_: Any) -> tuple[Array, ...]:
        assert scale.shape == bias.shape == x.shape[1:2]
        groups = x.astype(np.float64).reshape(x.shape[0] * num_groups, -1)
        mean, inverse = groups.mean(1), 1 / np.sqrt(groups.var(1) + epsilon)
        y = ((groups - mean[:, None]) * inverse[:, None]).reshape(x.shape)
        along = (-1,) + (1,) * (x.ndim - 2)
        return tuple(t.astype(x.dtype) for t in (y * scale.reshape(along) + bias.reshape(along), mean, inverse))


class ConvTranspose(op_conv_transpose.ConvTranspose):
    """The evaluator's own, one group at a time, since it fails on several."""

    op_domain = ""

    def _run(self, x: Array, weight: Array, bias: Array | None = None, **given: Any) -> tuple[Array]:  # type: ignore[override]
        count, given["group"] = given["group"], 1
        biases = [None] * count if bias is None else np.split(bias, count)
        groups = zip(np.split(x, count, 1), np.split(weight, count), biases, strict=True)
        run: Any = super()._run
        return (np.concatenate([run(*group, **given)[0] for group in groups], 1),)


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}


def check_popart(model: onnx.ModelProto) -> None:
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    assert opsets in ({"": 11}, {"": 11, "ai.graphcore": 1}), opsets
    for node in model.graph.node:
        given = attributes(node)
        assert "Quantize" not in node.op_type and "Dequantize" not in node.op_type
        assert not given.get("count_include_pad")
        assert node.op_type not in ("ConvTranspose", "MaxPool") or set(given.get("dilations", [1])) == {1}
        if node.domain:
            assert node.op_type == "GroupNormalization" and len(node.input) == len(node.output) == 3
            assert set(given) == {"num_groups", "epsilon"}


def check_tensorrt(model: onnx.ModelProto) -> None:
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    constants = {t.name: t for t in model.graph.initializer}
    producers = {output: node for node in model.graph.node for output in node.output}
    for node in model.graph.node:
        assert node.op_type not in ("GroupNormalization", "Dropout", "QLinearConv", "QLinearMatMul", "ConvInteger")
        assert not attributes(node).get("training_mode")
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            scale, zero = (onnx.numpy_helper.to_array(constants[name]) for name in node.input[1:])
            assert (scale > 0).all() and zero.dtype == np.int8 and not zero.any() and zero.shape == scale.shape
        if node.op_type == "DequantizeLinear":
            assert producers[node.input[0]].op_type == "QuantizeLinear"
            assert producers[node.input[0]].input[1:] == node.input[1:]
        pairs = [producers.get(name) for name in node.input[:2]]
        if node.op_type in ("Conv", "ConvTranspose") and all(p and p.op_type == "DequantizeLinear" for p in pairs):
            activation, weight = (p for p in pairs if p)
            assert not constants[activation.input[1]].dims
            channels = constants[producers[weight.input[0]].input[0]].dims[0]
            per_channel = node.op_type == "Conv" and channels > 1
            assert list(constants[weight.input[1]].dims) == [channels] * per_channel
            assert not per_channel or attributes(weight)["axis"] == 0


def runtime(model: Path | bytes, optimize: bool = True) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")  # its int8 sums must not saturate either
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return lambda inputs: list(session.run(None, dict(zip(names, inputs, strict=True))))


def reference(model: onnx.ModelProto) -> Runner:
    # Before opset 14, the evaluator blends the batch's own statistics in by the momentum, even for inference.
    for node in model.graph.node:
        if node.op_type == "BatchNormalization":
            node.attribute.append(onnx.helper.make_attribute("momentum", 1.0))
    evaluator: Any = ReferenceEvaluator(model, new_ops=[GroupNormalization, ConvTranspose])
    return lambda inputs: list(evaluator.run(None, dict(zip(evaluator.input_names, inputs, strict=True))))


def load(path: Path, target: str, optimize: bool = True) -> Runner:
    """Checks the file, and returns a function that runs it."""
    onnx.checker.check_model(path, full_check=True)
    if target == "POPART":
        model = onnx.load(path)
        check_popart(model)
        return reference(model)
    if target == "TENSORRT":
        check_tensorrt(onnx.load(path))
    return runtime(path, optimize)


def assert_close(actual: Array, expected: Array, tolerance: float = 2e-5) -> None:
    """Errors count against the largest finite expected value."""
    assert actual.dtype == expected.dtype, f"{actual.dtype}, not {expected.dtype}"
    assert actual.shape == expected.shape, f"{actual.shape}, not {expected.shape}"
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
    else:
        largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest)
