"""Imports models that PyTorch exported, and compares logits and gradients with PyTorch's."""

import logging
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import safetensors.torch
import torch
import torchvision
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from PIL import Image

from onnx_operators import OPERATORS, check_operator
from skiff import ROOT, Skiff, SkiffError
from tally import Tally

COORDINATE_MODES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]


class FirstOutput(torch.nn.Module):
    def __init__(self, layer: torch.nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: torch.Tensor) -> Any:
        return self.layer(x)[0]


class Attention(torch.nn.Module):
    """With a mask, a table and a constant, of which the exporter folds some, and weights that it transposes."""

    table: torch.Tensor
    mask: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.query, self.key = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
        self.register_buffer("table", torch.randn(8, 4))
        self.register_buffer("mask", torch.full((8, 8), -torch.inf).triu(1))
        self.shift = torch.randn(4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.table[:5] + self.shift
        scores: torch.Tensor = self.query(x) @ self.key(x).transpose(1, 2) + self.mask[:5, :5]
        return scores.softmax(-1) @ x


class Mixed(torch.nn.Module):
    """Has all that the exporter folds, renames or leaves out, and attention and stochastic depth, which it spells out."""

    order: torch.Tensor
    scale: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.conv, self.norm = torch.nn.Conv1d(3, 8, 3, bias=False), torch.nn.BatchNorm1d(8, momentum=0.3)
        self.first, self.second = torch.nn.LayerNorm(8), torch.nn.LayerNorm(8)
        self.qkv, self.head, self.twin = torch.nn.Linear(8, 24), torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)
        self.twin.weight = self.head.weight
        self.depth = torchvision.ops.StochasticDepth(0.5, "row")
        self.register_buffer("order", torch.randperm(5))
        self.register_buffer("scale", torch.rand(8), persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.first(self.norm(self.conv(x)).transpose(1, 2)[:, self.order] * self.scale)
        q, k, v = self.qkv(x).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4).unbind()
        mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        y: torch.Tensor = self.twin(self.head(self.second(x + self.depth(mixed))))
        return y


def make_model(name: str) -> torch.nn.Module:
    """In f64, so that no rounding moves a value across a ReLU's corner, with statistics that keep activations alive."""
    model: torch.nn.Module = getattr(torchvision.models, name)(num_classes=7).double()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum, module.eps = 1.0, 2.0**-16  # an eps that ONNX's f32 attribute holds exactly
            torch.nn.init.uniform_(module.weight, 0.5, 1.5)
            torch.nn.init.normal_(module.bias, std=0.2)
    with torch.no_grad():
        model(torch.randn(4, 3, 64, 64, dtype=torch.float64))
    return model.eval()


def check(sk: Skiff, name: str, dynamo: bool, path: Path) -> None:
    model = make_model(name)
    x = torch.randn(2, 3, 64, 64, dtype=torch.float64, requires_grad=True)
    labels = torch.tensor([1, 5])
    # Folding would merge each batch norm into its convolution, and leave no parameters to compare by name.
    torch.onnx.export(model, (x,), path, dynamo=dynamo, optimize=False, do_constant_folding=False, verbose=False)
    logits = model(x)
    torch.nn.functional.cross_entropy(logits, labels).backward()
    net = sk.onnx_import(str(path))
    with sk.scope():
        ours = sk.tensor(x.detach().numpy(), requires_grad=True)
        result = sk.forward(net, ours)
        sk.backward(sk.cross_entropy(result, labels.numpy()))
        np.testing.assert_allclose(sk.numpy(result), logits.detach(), rtol=1e-8, atol=1e-10)
        np.testing.assert_allclose(sk.numpy(sk.grad(ours)), np.asarray(x.grad), rtol=1e-6, atol=1e-10)
        for key, parameter in model.named_parameters():
            gradient = sk.numpy(sk.grad(sk.module_tensor(net, key)))
            np.testing.assert_allclose(gradient, np.asarray(parameter.grad), rtol=1e-6, atol=1e-10, err_msg=key)
        assert sk.module_numel(net) == sum(parameter.numel() for parameter in model.parameters())
    sk.module_free(net)


def check_recurrent(sk: Skiff, kind: str, path: Path) -> None:
    layer = getattr(torch.nn, kind)(3, 4, num_layers=2, bidirectional=True).double()
    x = torch.randn(5, 2, 3, dtype=torch.float64, requires_grad=True)
    torch.onnx.export(FirstOutput(layer).eval(), (x,), path, dynamo=False, do_constant_folding=False)
    y = layer(x)[0]
    y.square().sum().backward()
    net = sk.onnx_import(str(path))
    with sk.scope():
        ours = sk.tensor(x.detach().numpy(), requires_grad=True)
        result = sk.forward(net, ours)
        sk.backward(sk.sum(sk.square(result)))
        np.testing.assert_allclose(sk.numpy(result), y.detach(), atol=1e-12)
        np.testing.assert_allclose(sk.numpy(sk.grad(ours)), np.asarray(x.grad), atol=1e-12)
        for key, parameter in layer.named_parameters():
            gradient = sk.numpy(sk.grad(sk.module_tensor(net, f"layer.{key}")))
            np.testing.assert_allclose(gradient, np.asarray(parameter.grad), atol=1e-12, err_msg=key)
    sk.module_free(net)


def check_constants(sk: Skiff, path: Path) -> None:
    model, x = Attention().eval(), torch.randn(2, 5, 4)
    torch.onnx.export(model, (x,), path, verbose=False)
    net = sk.onnx_import_with(path, allow_folded=True)
    ours, theirs = sk.sgd(net, 0.1, weight_decay=0.5), torch.optim.SGD(model.parameters(), 0.1, weight_decay=0.5)
    for _ in range(3):
        with sk.scope():
            loss, expected = sk.mean(sk.square(sk.forward(net, x.numpy()))), model(x).square().mean()
            np.testing.assert_allclose(sk.item(loss), expected.item(), rtol=1e-5)
            sk.optimizer_zero_grad(ours)
            sk.backward(loss)
            sk.optimizer_step(ours)
        theirs.zero_grad()
        expected.backward()
        theirs.step()
    sk.optimizer_free(ours)
    sk.module_free(net)


def import_and_listen(sk: Skiff, path: Path, **options: bool) -> tuple[Any, str]:
    """The module, and what the import printed."""
    original = os.dup(sys.stderr.fileno())
    with tempfile.TemporaryFile("w+") as heard:
        os.dup2(heard.fileno(), sys.stderr.fileno())
        try:
            net = sk.onnx_import_with(path, **options)
        finally:
            os.dup2(original, sys.stderr.fileno())
            os.close(original)
        heard.seek(0)
        return net, heard.read()


def check_recipe(sk: Skiff, path: Path) -> None:
    """The manual's way there and back gives the weights and statistics that training in PyTorch does."""
    model, weights = Mixed(), path.with_suffix(".safetensors")
    batch = torch.export.Dim("batch")
    torch.onnx.export(
        model.eval(), (torch.randn(2, 3, 7),), path, optimize=False, dynamic_shapes=[{0: batch}], verbose=False
    )
    net, printed = import_and_listen(sk, path, train_batch_norm=True)
    assert not printed, printed
    model.train().depth.eval()
    ours, theirs = sk.sgd(net, 0.1), torch.optim.SGD(model.parameters(), 0.1)
    for x in torch.randn(3, 4, 3, 7):
        with sk.scope():
            sk.optimizer_zero_grad(ours)
            sk.backward(sk.mean(sk.square(sk.forward(net, x.numpy()))))
            sk.optimizer_step(ours)
        theirs.zero_grad()
        model(x).square().mean().backward()
        theirs.step()
    sk.save(weights, net)
    sk.load(weights, net)
    back = Mixed()
    safetensors.torch.load_model(back, weights)
    for name, tensor in model.state_dict().items():
        if not name.endswith("num_batches_tracked"):
            np.testing.assert_allclose(back.state_dict()[name], tensor, atol=1e-5, err_msg=name)
    sk.optimizer_free(ours)
    sk.module_free(net)


def check_folded(sk: Skiff, path: Path) -> None:
    """The default export of a model in training warns, drops paths at random, and stops that in evaluation."""
    model, x = Mixed(), torch.randn(16, 3, 7)
    torch.onnx.export(model, (x,), path, verbose=False)
    net, printed = import_and_listen(sk, path)
    assert "has been folded" in printed and "optimize=False" in printed, printed
    quiet, printed = import_and_listen(sk, path, allow_folded=True)
    assert not printed, printed
    with sk.scope():
        assert not np.allclose(sk.numpy(sk.forward(net, x.numpy())), sk.numpy(sk.forward(net, x.numpy())))
        sk.module_train(net, False)
        np.testing.assert_allclose(sk.numpy(sk.forward(net, x.numpy())), model.eval()(x).detach(), atol=1e-5)
    sk.module_free(net)
    sk.module_free(quiet)


def check_other_batches(sk: Skiff, model: torch.nn.Module, exported: int, dynamo: bool, path: Path) -> None:
    """Each batch size is refused with both shapes, or gives PyTorch's result."""
    torch.onnx.export(model.eval(), (torch.randn(exported, 5, 4),), path, dynamo=dynamo, verbose=False)
    net = sk.onnx_import_with(path, allow_folded=True)
    for batch in (1, 4, 8):
        x = torch.randn(batch, 5, 4)
        with sk.scope():
            try:
                np.testing.assert_allclose(sk.numpy(sk.forward(net, x.numpy())), model(x).detach(), atol=1e-5)
            except SkiffError as error:
                assert batch != exported and f"[{batch}, 5, 4], but the graph takes [{exported}, 5, 4]" in str(error)
    sk.module_free(net)


def check_resize(sk: Skiff, rng: np.random.Generator, path: Path) -> None:
    """A Resize with random attributes, against ONNX's reference evaluator."""
    mode = str(rng.choice(["nearest", "linear", "cubic"]))
    coordinates = str(rng.choice(COORDINATE_MODES))
    attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": coordinates, "axes": [2, 1]}
    if mode == "nearest":
        attributes["nearest_mode"] = str(rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]))
    else:
        attributes |= {"antialias": int(rng.integers(2)), "exclude_outside": int(rng.integers(2))}
    settings: dict[str, Any] = {"roi": None, "scales": None, "sizes": None}
    if coordinates == "tf_crop_and_resize":
        settings["roi"] = np.concatenate([rng.uniform(-0.2, 0.4, 2), rng.uniform(0.6, 1.2, 2)])
        attributes["extrapolation_value"] = 9.0
    # The evaluator aligns corners and crops to a fractional length, where the specification has the whole one.
    if coordinates in ("align_corners", "tf_crop_and_resize"):
        settings["sizes"] = 2 ** rng.integers(1, 4, 2) + 1
    elif rng.random() < 0.5:
        settings["scales"] = rng.uniform(0.3, 2.5, 2).astype(np.float32)
    else:
        settings["sizes"] = rng.integers(2, 20, 2)
        attributes["keep_aspect_ratio_policy"] = str(rng.choice(["stretch", "not_larger", "not_smaller"]))
    node = helper.make_node(
        "Resize", ["x", *("" if v is None else k for k, v in settings.items())], ["y"], **attributes
    )
    stored = [numpy_helper.from_array(value, name) for name, value in settings.items() if value is not None]
    values = [[helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, None)] for name in "xy"]
    graph = helper.make_graph([node], "resize", values[0], values[1], stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)])
    onnx.save(model, path)
    x = rng.normal(size=(1, 8, 16))
    net = sk.onnx_import(str(path))
    with sk.scope():
        expected = next(iter(ReferenceEvaluator(model).run(None, {"x": x})))
        np.testing.assert_allclose(
            sk.numpy(sk.forward(net, x)), expected, atol=1e-5, err_msg=f"{attributes} {settings}"
        )
    sk.module_free(net)


def check_example(folder: Path) -> None:
    """The example learns to tell red noise from blue, and ONNX Runtime agrees from the file that it writes."""
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 100, (2, 8, 32, 32, 3), dtype=np.uint8)
    for label in range(2):
        pixels[label, ..., 2 * label] += 150
        (folder / "photos" / str(label)).mkdir(parents=True)
        for index, image in enumerate(pixels[label]):
            Image.fromarray(image).save(folder / "photos" / str(label) / f"{index}.png")
    model = torchvision.models.resnet18(num_classes=16).eval()
    torch.onnx.export(model, (torch.zeros(4, 3, 32, 32),), folder / "in.onnx", dynamo=False)
    program = Path(os.environ.get("SKIFF_LIB", ROOT / "build/lib/libskiff.so")).parent.parent / "bin/onnx_finetune"
    options = ["--size", "32", "--batch", "4", "--epochs", "4", "--out", "out.onnx"]
    subprocess.run([str(program), "in.onnx", "photos", *options], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    session = onnxruntime.InferenceSession(folder / "out.onnx")
    x = (pixels[:, :2].reshape(4, 32, 32, 3).transpose(0, 3, 1, 2).astype(np.float32) / 255 - 0.45) / 0.225
    assert session.run(None, {session.get_inputs()[0].name: x})[0].argmax(1).tolist() == [0, 0, 1, 1]


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    sk, tally = Skiff(), Tally()
    with tempfile.TemporaryDirectory() as folder:
        for name, dynamo in [("resnet18", True), ("resnet18", False), ("mobilenet_v2", False)]:
            with tally.case(f"{name}, dynamo={dynamo}"):
                check(sk, name, dynamo, Path(folder) / f"{name}_{dynamo}.onnx")
        for kind in ("RNN", "GRU", "LSTM"):
            with tally.case(kind):
                check_recurrent(sk, kind, Path(folder) / f"{kind}.onnx")
        with tally.case("constants are not trained"):
            check_constants(sk, Path(folder) / "attention.onnx")
        with tally.case("weights go back to PyTorch by name"):
            check_recipe(sk, Path(folder) / "recipe.onnx")
        with tally.case("a folded file"):
            check_folded(sk, Path(folder) / "folded.onnx")
        for name, (_, count) in OPERATORS.items():
            for seed in range(count):
                with tally.case(f"{name}, seed {seed}"):
                    check_operator(sk, name, seed, Path(folder) / "operator.onnx")
        gru = FirstOutput(torch.nn.GRU(4, 4, batch_first=True))
        encoder = torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        for layer, exported, dynamo in [(gru, 4, True), (gru, 1, False), (encoder, 1, True), (Attention(), 4, False)]:
            with tally.case(f"{type(layer).__name__} exported at batch {exported}"):
                check_other_batches(sk, layer, exported, dynamo, Path(folder) / "batches.onnx")
        for seed in range(60):
            with tally.case(f"Resize, seed {seed}"):
                check_resize(sk, np.random.default_rng(seed), Path(folder) / "resize.onnx")
        with tally.case("the onnx_finetune example"):
            check_example(Path(folder))
    tally.finish()


if __name__ == "__main__":
    main()
