"""Cases of convolutions, pools and upsampling. What PyTorch has no option for is made of its padding and slicing."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from cases import Case, Draw, as_tuple, sk
from skiff import Tensor
from torch_peer import table
from windows import Window, draw_channels, draw_window


def in_format(channels_last: bool, function: Callable[..., Any]) -> Callable[..., Any]:
    if not channels_last:
        return function
    return lambda x, *rest: [y.movedim(1, -1) for y in as_tuple(function(x.movedim(-1, 1), *rest))]


def padded(x: torch.Tensor, paddings: list[list[int]], value: float = 0) -> torch.Tensor:
    return F.pad(x, [amount for pair in reversed(paddings) for amount in pair], value=value)


def draw_batch(d: Draw) -> int:
    return 0 if d.chance(0.05) else d.randint(1, 3)


@table.add("conv1d conv3d", 50)
@table.add("conv2d", 160)
def convolution(d: Draw, name: str) -> Case:
    window = draw_window(d, int(name[-2]), lambda kernel: kernel)
    groups, each_in, each_out = draw_channels(d)
    bound = 2 / math.sqrt(each_in * math.prod(window.kernels))
    weight = d.real([groups * each_out, each_in, *window.kernels], -bound, bound)

    def theirs(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        return getattr(F, name)(padded(x, window.paddings), weight, bias, window.strides, 0, window.dilations, groups)

    return Case(
        [d.real(window.input_shape(draw_batch(d), groups * each_in)), weight, d.maybe(d.real([groups * each_out]))],
        lambda x, weight, bias: getattr(sk, name)(x, weight, bias=bias, groups=groups, **window.options()),
        in_format(window.channels_last, theirs),
        (window, groups),
    )


@table.add("conv_transpose1d conv_transpose3d", 36)
@table.add("conv_transpose2d", 80)
def transposed_convolution(d: Draw, name: str) -> Case:
    rank = int(name[-2])
    window = draw_window(d, rank, lambda kernel: kernel // 2)
    window.sizes = d.several(rank, 2, [12, 7, 3][rank - 1])
    extra = [d.randrange(max(pair)) for pair in zip(window.strides, window.dilations, strict=True)]
    crops = [[-before, more - after] for (before, after), more in zip(window.paddings, extra, strict=True)]
    if window.mode == "SAME":
        extra = []
        totals = [reach - stride for reach, stride in zip(window.reaches, window.strides, strict=True)]
        crops = [[-(max(total, 0) // 2), max(total, 0) // 2 - total] for total in totals]
    groups, each_in, each_out = draw_channels(d)
    bound = 2 / math.sqrt(each_in * math.prod(window.kernels))
    weight = d.real([groups * each_in, each_out, *window.kernels], -bound, bound)

    def theirs(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        y = padded(getattr(F, name)(x, weight, None, window.strides, 0, 0, groups, window.dilations), crops)
        return y if bias is None else y + bias.to(y.dtype).reshape(-1, *[1] * rank)

    return Case(
        [d.real(window.input_shape(draw_batch(d), groups * each_in)), weight, d.maybe(d.real([groups * each_out]))],
        lambda x, w, b: getattr(sk, name)(x, w, bias=b, groups=groups, output_paddings=extra, **window.options()),
        in_format(window.channels_last, theirs),
        (window, groups, extra),
    )


def with_indices(function: Callable[..., Tensor], wanted: bool, **options: Any) -> Callable[[Tensor], Any]:
    def call(x: Tensor) -> Any:
        indices = sk.struct("tensor")
        return (function(x, indices=indices, **options), indices) if wanted else function(x, **options)

    return call


def draw_pool(d: Draw, name: str) -> tuple[Window, bool]:
    """A window, and ceil_mode."""
    window = draw_window(d, int(name[-2]), lambda kernel: kernel // 2, dilated=name.startswith("max"))
    return window, window.mode == "EXPLICIT" and window.symmetric and d.chance(0.4)


@table.add("max_pool1d max_pool2d max_pool3d", 50)
def max_pool(d: Draw, name: str) -> Case:
    window, ceil_mode = draw_pool(d, name)
    shape = window.input_shape(draw_batch(d), d.choice([1, 3, 8, 19, 40]))
    native = window.symmetric and window.mode == "EXPLICIT"
    indices, special = native and d.chance(), d.chance(0.15)
    options = {"kernels": window.kernels, "ceil_mode": ceil_mode, **window.options()}

    def theirs(x: torch.Tensor) -> Any:
        padding = [pair[0] for pair in window.paddings] if native else 0
        x = x if native else padded(x, window.paddings, -math.inf)
        both = getattr(F, name)(x, window.kernels, window.strides, padding, window.dilations, ceil_mode, True)
        return both if indices and not special else both[0]

    ours = with_indices(getattr(sk, name), indices and not special, **options)
    x = d.special(shape, 0.1) if special else d.real_or_tied(shape)
    return Case([x], ours, in_format(window.channels_last, theirs), (window, ceil_mode), 0 if special else 2)


@table.add("avg_pool1d avg_pool2d avg_pool3d", 44)
def average_pool(d: Draw, name: str) -> Case:
    window, ceil_mode = draw_pool(d, name)
    exclude = d.chance()
    pool = getattr(F, name)

    def theirs(x: torch.Tensor) -> torch.Tensor:
        if window.symmetric:
            return pool(
                x, window.kernels, window.strides, [pair[0] for pair in window.paddings], ceil_mode, not exclude
            )
        y, share = (pool(padded(t, window.paddings), window.kernels, window.strides) for t in (x, torch.ones_like(x)))
        return y / share if exclude else y

    options = {"kernels": window.kernels, "ceil_mode": ceil_mode, "exclude_padding": exclude, **window.options()}
    x = d.real(window.input_shape(draw_batch(d), d.choice([1, 3, 8, 19, 40])))
    return Case([x], lambda x: getattr(sk, name)(x, **options), in_format(window.channels_last, theirs), options)


@table.add(" ".join(f"adaptive_{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3)), 14)
@table.add("global_max_pool global_avg_pool", 16)
def adaptive_pool(d: Draw, name: str) -> Case:
    is_global, kind = name.startswith("global"), name.split("_")[1]
    rank = d.randint(1, 3) if is_global else int(name[-2])
    sizes, channels_last, indices = d.several(rank, 1, 7), d.chance(0.25), kind == "max" and d.chance()
    shape = [d.randint(1, 3), *d.several(rank, 1, 24 // rank)]
    shape.insert(len(shape) if channels_last else 1, d.choice([1, 3, 8, 19]))
    pool = getattr(F, f"adaptive_{kind}_pool{rank}d")
    options = {"sizes": [] if is_global else sizes, "data_format": sk.NHWC if channels_last else sk.NCHW}
    theirs = in_format(channels_last, lambda x: pool(x, [1] * rank if is_global else sizes, *[True] * indices))
    return Case([d.real_or_tied(shape)], with_indices(getattr(sk, name), indices, **options), theirs, options)


@table.add("nearest nearest_exact linear", 36)
def upsample(d: Draw, name: str) -> Case:
    rank, channels_last, align = d.randint(1, 3), d.chance(0.25), name == "linear" and d.chance()
    lengths = d.several(rank, 2, 16 // rank)
    shape = [d.randint(1, 2), *lengths]
    shape.insert(len(shape) if channels_last else 1, d.choice([1, 3, 19]))
    size = d.several(rank, 1, 20 // rank) if d.chance() else None
    scales = None if size else [d.choice([0.5, 1, 1.5, 2, 2, 3]) for _ in range(rank)]
    mode = ["linear", "bilinear", "trilinear"][rank - 1] if name == "linear" else name.replace("_", "-")
    options = {
        "size": size or [],
        "scales": scales or [],
        "mode": getattr(sk, f"UPSAMPLE_{name.upper()}"),
        "align_corners": align,
    }
    # PyTorch finds the nearest cell in the input's dtype, and ours always does in f32.
    d.dtype = "F32" if name != "linear" and d.dtype == "F64" else d.dtype
    return Case(
        [d.real(shape)],
        lambda x: sk.upsample(x, data_format=sk.NHWC if channels_last else sk.NCHW, **options),
        in_format(channels_last, lambda x: F.interpolate(x.contiguous(), size, scales, mode, align or None)),
        options,
        native=d.dtype == "F32",
    )
