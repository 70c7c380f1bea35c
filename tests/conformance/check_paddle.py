"""Compares convolutions, pools, norms and dropout's evaluation form with PaddlePaddle, in its conventions."""

import math
import sys
import warnings
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F

from cases import TOLERANCES, Case, Draw, Table, as_tuple, assert_close, gradients, sk
from skiff import Tensor
from tally import Tally
from windows import Window, draw_channels, draw_window

table = Table()


def data_format(rank: int, channels_last: bool) -> str:
    axes = ["", "L", "HW", "DHW"][rank]
    return f"N{axes}C" if channels_last else f"NC{axes}"


def padding_of(window: Window) -> Any:
    """Paddle takes a mode's name, or before and after for each axis in turn."""
    if window.mode != "EXPLICIT":
        return window.mode
    return [pair[0] for pair in window.paddings] if window.symmetric else [n for pair in window.paddings for n in pair]


@table.add("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d", 30)
def convolution(d: Draw, name: str) -> Case:
    rank, transposed = int(name[-2]), "transpose" in name
    window = draw_window(d, rank, lambda kernel: kernel // 2)
    if window.mode == "SAME":
        # Paddle drops the dilation under SAME, and pads a transposed convolution as it would a plain one.
        window.dilations = [1] * rank
        window.strides = [1] * rank if transposed else window.strides
    groups, each_in, each_out = draw_channels(d)
    channels = [groups * each_in, each_out] if transposed else [groups * each_out, each_in]
    bound = 2 / math.sqrt(each_in * math.prod(window.kernels))
    inputs = [
        d.real(window.input_shape(d.randint(1, 3), groups * each_in)),
        d.real([*channels, *window.kernels], -bound, bound),
        d.maybe(d.real([groups * each_out])),
    ]
    ours = {"groups": groups, **window.options()}
    theirs = {"groups": groups, "stride": window.strides, "dilation": window.dilations, "padding": padding_of(window)}
    theirs["data_format"] = data_format(rank, window.channels_last)
    if transposed and window.mode == "EXPLICIT":
        ours["output_paddings"] = theirs["output_padding"] = [d.randrange(stride) for stride in window.strides]
    function = getattr(F, f"conv{rank}d{'_transpose' * transposed}")
    return Case(
        inputs,
        lambda x, weight, bias: getattr(sk, name)(x, weight, bias=bias, **ours),
        lambda x, weight, bias: function(x, weight, bias, **theirs),
        theirs,
    )


@table.add("max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d", 22)
def pool(d: Draw, name: str) -> Case:
    rank = int(name[-2])
    window = draw_window(d, rank, lambda kernel: kernel // 2, dilated=False)
    window.channels_last &= rank > 1
    # Paddle keeps a last window that starts in the end padding, which these never have.
    fits = all(s + after <= k for k, s, (_, after) in zip(window.kernels, window.strides, window.paddings, strict=True))
    shared = {"ceil_mode": window.mode == "EXPLICIT" and fits and d.chance()}
    ours = {"kernels": window.kernels, **shared, **window.options()}
    theirs = {"kernel_size": window.kernels, "stride": window.strides, "padding": padding_of(window), **shared}
    if rank > 1:
        theirs["data_format"] = data_format(rank, window.channels_last)
    if name.startswith("avg"):
        # When Paddle counts padding, it takes the amount after an axis to be the amount before it.
        ours["exclude_padding"] = theirs["exclusive"] = not window.symmetric or d.chance()
    x = d.real_or_tied(window.input_shape(d.randint(1, 3), d.choice([1, 3, 8, 19])))
    return Case([x], lambda x: getattr(sk, name)(x, **ours), lambda x: getattr(F, name)(x, **theirs), theirs)


@table.add(" ".join(f"adaptive_{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3)), 6)
def adaptive_pool(d: Draw, name: str) -> Case:
    rank = int(name[-2])
    lengths = d.several(rank, 2, 24 // rank)
    sizes = [d.randint(1, length) for length in lengths]
    return Case(
        [d.real([d.randint(1, 3), d.randint(1, 19), *lengths])],
        lambda x: getattr(sk, name)(x, sizes=sizes),
        lambda x: getattr(F, name)(x, sizes if rank > 1 else sizes[0]),
        sizes,
    )


def draw_activations(d: Draw, channels: int, channels_last: bool) -> list[int]:
    shape = [d.randint(2, 4), *d.several(d.randint(1, 3), 4, 7)]
    shape.insert(len(shape) if channels_last else 1, channels)
    return shape


@table.add("batch_norm", 36)
def batch_norm(d: Draw, name: str) -> Case:
    """Paddle's momentum is the weight of the old statistics, and its running variance is the biased one."""
    channels, channels_last, momentum, training = d.randint(1, 20), d.chance(0.3), d.choice([0.9, 0.25]), d.chance(0.7)
    shape = draw_activations(d, channels, channels_last)
    statistics = [d.real([channels], 0.5, 2, differentiable=False) for _ in range(2)]
    options = {"momentum": 1 - momentum, "biased_running_var": True, "eval": not training, "eps": 2.0**-17}

    def ours(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor) -> list[Tensor]:
        tensors = {"weight": weight, "bias": bias, "running_mean": mean, "running_var": var}
        return [sk.batch_norm(x, data_format=int(channels_last), **tensors, **options), mean, var]

    def theirs(x: Any, weight: Any, bias: Any, mean: Any, var: Any) -> list[Any]:
        layout = data_format(len(shape) - 2, channels_last)
        return [F.batch_norm(x, mean, var, weight, bias, training, momentum, options["eps"], layout), mean, var]

    return Case([d.real(shape), d.real([channels]), d.real([channels]), *statistics], ours, theirs, options)


@table.add("instance_norm group_norm layer_norm", 16)
def other_norm(d: Draw, name: str) -> Case:
    groups, channels_last, eps = d.randint(1, 4), name == "group_norm" and d.chance(0.3), d.choice([2.0**-17, 2.0**-10])
    channels = groups * d.randint(1, 5)
    shape = draw_activations(d, channels, channels_last)
    each = shape[-d.randint(1, 2) :] if name == "layer_norm" else [channels]
    layout = data_format(len(shape) - 2, channels_last)
    arguments, theirs = {
        "instance_norm": ((), lambda x, w, b: F.instance_norm(x, weight=w, bias=b, eps=eps, data_format=layout)),
        "group_norm": (
            (groups,),
            lambda x, w, b: F.group_norm(x, groups, epsilon=eps, weight=w, bias=b, data_format=layout),
        ),
        "layer_norm": ((-len(each),), lambda x, w, b: F.layer_norm(x, each, w.flatten(), b.flatten(), eps)),
    }[name]
    return Case(
        [d.real(shape), d.real(each), d.real(each)],
        lambda x, w, b: getattr(sk, name)(x, *arguments, weight=w, bias=b, eps=eps, data_format=int(channels_last)),
        theirs,
        (arguments, layout, eps),
    )


@table.add("upscale_in_train downscale_in_infer", 8)
def dropout(d: Draw, name: str) -> Case:
    p = d.choice([0, 0.125, 0.3, 0.5, 1])
    return Case(
        [d.real(d.shape(1, empty=False))],
        lambda x: sk.dropout(x, p, eval=True, downscale_in_eval=name == "downscale_in_infer"),
        lambda x: F.dropout(x, p, training=False, mode=name),
        p,
    )


def compare(case: Case, draw: Draw) -> None:
    ours = [x and draw.tensor(x) for x in case.inputs]
    theirs: list[Any] = [
        x and paddle.to_tensor(x.values.astype(np.float32), stop_gradient=not x.differentiable) for x in case.inputs
    ]
    tracked = [i for i, x in enumerate(case.inputs) if x and x.differentiable]
    for i in tracked:
        sk.set_requires_grad(ours[i], True)
    outputs, expected = as_tuple(case.ours(*ours)), as_tuple(case.theirs(*theirs))
    pairs = [(f"output {i}", *pair) for i, pair in enumerate(zip(outputs, expected, strict=True))]
    if sk.shape(outputs[0]) == tuple(expected[0].shape):
        seed = draw.real(expected[0].shape, -1, 2)
        (expected[0] * paddle.to_tensor(seed.values.astype(np.float32))).sum().backward()
        found = gradients(outputs[:1], [draw.tensor(seed)], [ours[i] for i in tracked])
        pairs += [(f"gradient {i}", gradient, theirs[i].grad) for i, gradient in zip(tracked, found, strict=True)]
    for what, a, b in pairs:
        assert_close(f"with {case.inputs} {case.options}, {what}", sk.numpy(a), b.numpy(), TOLERANCES["F32"], 0.25)


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)
    paddle.set_device("cpu")
    tally = Tally()
    # Paddle holds options such as epsilon in f32, whatever the tensors' dtype.
    for label, name, draw, maker in table.draw(sys.argv[1:], "F32"):
        with tally.case(label), sk.scope():
            compare(maker(draw, name), draw)
    tally.finish()


if __name__ == "__main__":
    main()
