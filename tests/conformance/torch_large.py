"""Cases at the sizes of real models, which take the blocked, threaded and Winograd paths that small ones never reach."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from cases import Case, Draw, sk
from torch_peer import table

KERNELS_AND_STRIDES = {"3x3": (3, 1), "strided": (3, 2), "1x1": (1, 1), "stem": (7, 2), "depthwise": (3, 1)}


def draw_image(d: Draw, channels: int) -> list[int]:
    d.dtype = d.choice(["F32", "F32", "F32", "BF16"])
    d.wide = "F32"
    side = d.choice([7, 14, 28] if channels > 100 else [14, 28, 56])
    return [d.randint(1, 4), channels, side + d.randint(0, 3), side + d.randint(0, 3)]


@table.add("strided 1x1 stem depthwise", 5)
@table.add("3x3", 12)
def large_convolution(d: Draw, name: str) -> Case:
    kernel, stride = KERNELS_AND_STRIDES[name]
    channels, out = (d.choice([32, 64, 64, 72, 128, 131]) for _ in range(2))
    channels, groups = 3 if name == "stem" else channels, 1
    if name == "depthwise":
        groups, out, stride = channels, channels, d.randint(1, 2)
    shape, bound = draw_image(d, channels), 2 / kernel / math.sqrt(channels / groups)
    return Case(
        [d.real(shape), d.real([out, channels // groups, kernel, kernel], -bound, bound), d.maybe(d.real([out]))],
        lambda x, w, b: sk.silu(sk.conv2d(x, w, bias=b, stride=stride, padding=kernel // 2, groups=groups)),
        lambda x, w, b: F.silu(F.conv2d(x, w, b, stride, kernel // 2, 1, groups)),
        orders=1,
    )


@table.add("linear matmul", 6)
def large_product(d: Draw, name: str) -> Case:
    rows, depth, columns = d.several(3, 100, 700)
    weight = d.real([columns, depth] if name == "linear" else [2, depth, columns], -0.1, 0.1)
    inputs = [d.real([rows, depth]), weight, *([d.real([columns])] if name == "linear" else [])]
    return Case(inputs, getattr(sk, name), F.linear if name == "linear" else torch.matmul, orders=1)


@table.add("attention", 4)
def large_attention(d: Draw, name: str) -> Case:
    shape, causal = [1, 3, d.randint(200, 530), 64], d.chance(0.7)

    def theirs(*inputs: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(SDPBackend.MATH):
            return F.scaled_dot_product_attention(inputs[0], inputs[1], inputs[2], is_causal=causal)

    return Case([d.real(shape) for _ in range(3)], lambda *x: sk.attention(*x, causal=causal), theirs, causal, 1)


@table.add("batch_norm group_norm", 6)
def large_residual_norm(d: Draw, name: str) -> Case:
    channels = d.choice([24, 64, 144, 256])
    shape = draw_image(d, channels)
    groups = [8] if name == "group_norm" else []

    def theirs(x: Any, weight: Any, bias: Any, skip: Any) -> torch.Tensor:
        y = F.group_norm(x, 8, weight, bias) if groups else F.batch_norm(x, None, None, weight, bias, True)
        return F.relu(y + skip)

    # The skip outweighs the norm, so that no rounding changes the sign of their sum.
    skip = d.input(d.real(shape, 3.5, 5).values * (d.mask(shape).values * 2 - 1))
    return Case(
        [d.real(shape), d.real([channels], -1, 1, dtype="F32"), d.real([channels], -1, 1, dtype="F32"), skip],
        lambda x, w, b, skip: sk.relu(sk.add(getattr(sk, name)(x, *groups, weight=w, bias=b), skip)),
        theirs,
        orders=1,
    )


@table.add("max_pool2d avg_pool2d layer_norm softmax sum cumsum", 3)
def large_pass(d: Draw, name: str) -> Case:
    x, axis = d.real(draw_image(d, 64)), d.axis(4)
    if name.endswith("2d"):
        ours, theirs = getattr(sk, name), getattr(F, name)
        return Case([x], lambda x: ours(x, kernel=3, stride=2, padding=1), lambda x: theirs(x, 3, 2, 1), orders=1)
    if name == "layer_norm":
        return Case([x], lambda x: sk.layer_norm(x, axis), lambda x: F.layer_norm(x, x.shape[axis:]), axis, 1)
    if name == "sum":
        return Case([x], lambda x: sk.sum(x, axes=[axis]), lambda x: x.sum(axis), axis, 1)
    return Case([x], lambda x: getattr(sk, name)(x, axis), lambda x: getattr(x, name)(axis), axis, 1)


@table.add("cross_entropy", 3)
def large_vocabulary(d: Draw, name: str) -> Case:
    rows, classes = d.randint(8, 40), d.randint(5000, 20000)
    return Case(
        [d.real([rows, classes], -8, 8), d.index([rows], classes)],
        lambda x, labels: sk.cross_entropy(x, labels, reduction=sk.REDUCE_SUM),
        lambda x, labels: F.cross_entropy(x, labels, reduction="sum"),
        orders=1,
    )
