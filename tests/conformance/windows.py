"""Random geometries of convolutions and pools, for the comparisons with both peers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cases import Draw, sk


@dataclass
class Window:
    sizes: list[int]
    kernels: list[int]
    strides: list[int]
    dilations: list[int]
    paddings: list[list[int]]  # before and after; what SAME and VALID come to
    mode: str
    channels_last: bool

    @property
    def reaches(self) -> list[int]:
        return [dilation * (kernel - 1) + 1 for kernel, dilation in zip(self.kernels, self.dilations, strict=True)]

    @property
    def symmetric(self) -> bool:
        return all(before == after for before, after in self.paddings)

    def input_shape(self, batch: int, channels: int) -> list[int]:
        return [batch, *self.sizes, channels] if self.channels_last else [batch, channels, *self.sizes]

    def options(self) -> dict[str, Any]:
        return {
            "strides": self.strides,
            "dilations": self.dilations,
            "pad_mode": getattr(sk, f"PAD_{self.mode}"),
            "paddings": self.paddings if self.mode == "EXPLICIT" else [],
            "data_format": sk.NHWC if self.channels_last else sk.NCHW,
        }


def draw_window(d: Draw, rank: int, most_padding: Callable[[int], int], dilated: bool = True) -> Window:
    """A window that fits its input. `most_padding` gives the limit for a kernel's length."""
    common = d.chance(0.4)
    kernels = [d.choice([1, 2, 3, 3, 3])] * rank if common else d.several(rank, 1, 5 - rank // 3)
    strides = [d.choice([1, 1, 2])] * rank if common else d.several(rank, 1, 3)
    dilations = d.several(rank, 1, 2) if dilated and not common else [1] * rank
    mode = d.choice(["EXPLICIT"] * 4 + ["SAME", "VALID"])
    window = Window([], kernels, strides, dilations, [], mode, d.chance(0.25))
    symmetric = d.chance(0.7)
    for kernel, stride, reach in zip(kernels, strides, window.reaches, strict=True):
        size = reach + d.randint(0, [24, 11, 3][rank - 1])
        before, after = d.several(2, 0, most_padding(kernel))
        total = max((math.ceil(size / stride) - 1) * stride + reach - size, 0)
        amounts = {"EXPLICIT": [before, before if symmetric else after], "SAME": [total // 2, total - total // 2]}
        window.sizes.append(size)
        window.paddings.append(amounts.get(mode, [0, 0]))
    return window


def draw_channels(d: Draw) -> tuple[int, int, int]:
    """Groups, and the input and output channels of each: plain, first-layer, wide, grouped or depthwise."""
    return d.choice(
        [
            (1, d.randint(1, 9), d.randint(1, 9)),
            (1, d.choice([1, 3]), d.choice([8, 16, 24])),
            (1, d.randint(14, 40), d.randint(14, 40)),
            (d.randint(2, 4), d.randint(1, 5), d.randint(1, 5)),
            (d.randint(2, 36), 1, d.choice([1, 1, 2])),
        ]
    )
