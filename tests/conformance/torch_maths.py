"""Cases of Einstein sums, linear algebra, warping and resizing, boxes, the CTC loss and a label to ignore."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torchvision import ops

from cases import Case, Draw, Input, sk
from skiff import Tensor
from torch_layers import draw_reduction
from torch_peer import table

EQUATIONS = [
    *("ij->ji", "ii", "ii->i", "iji->j", "iii->i", "ij->", "ba", "...ij->...ji", "i...->...", "...i->i", "aB", "->"),
    *("i,i", "i,j", "ij,jk", "ij,j->i", "ij,ij->ij", "ij,ji->", "bij,bjk->bki", "bhqd,bhkd->bhqk", "ij,kl->ljk", ",i"),
    *("...ij,...jk->...ik", "...i,i...", "abcd,dcef->fbea", "iij,jkk->ik", "a...b,b->...", " i j , j k -> k i "),
    *("ij,jk,kl->il", "bn,anm,bm->ba", "i,j,k->kji", "ab,cd,bc,da", "ij,j,j,jk->ki", "abcdefg,abcdefgh->habcdef"),
]


@table.add("einsum", 3 * len(EQUATIONS))
def einsum(d: Draw, name: str) -> Case:
    equation = d.choice(EQUATIONS)
    parts = equation.replace(" ", "").partition("->")[0].split(",")
    longest = 2 if len(equation) > 20 else 5
    # PyTorch cannot order three operands if one is empty.
    lengths = {letter: 0 if d.chance(0.03) and len(parts) < 3 else d.randint(1, longest) for letter in equation}
    unnamed = d.several(d.randint(0, 2), 1, 3)

    def shape_of(part: str) -> list[int]:
        own = {letter: 1 if d.chance(0.1) else lengths[letter] for letter in part}
        before, dots, after = part.partition("...")
        return [own[c] for c in before] + (d.broadcastable(unnamed) if dots else []) + [own[c] for c in after]

    return Case(
        [d.real(shape_of(part), -1, 1) for part in parts],
        lambda *operands: sk.einsum(equation, list(operands), len(operands)),
        lambda *operands: torch.einsum(equation, *operands),
        equation,
    )


def matrices(d: Draw, kind: str) -> Input:
    """Singular values from 1 to 2, and sizes to either side of where LAPACK takes over."""
    size = d.choice([0, 1, 2, 3, 5, 16, 17, 40])
    shape = [*d.several(d.randint(0, 2), 1, 3), size, size]
    left, right = (np.linalg.qr(d.arrays.normal(size=shape)).Q for _ in range(2))
    if kind == "triangular":
        return d.input(left / 4 + np.eye(size))
    values = left * d.arrays.uniform(1, 2, [*shape[:-2], 1, size]) @ (left if kind == "definite" else right).mT
    return d.input((values + values.mT) / 2 if kind == "definite" else values)


@table.add("solve solve_triangular", 30)
def solve(d: Draw, name: str) -> Case:
    a = matrices(d, "general" if name == "solve" else "triangular")
    *batch, size, _ = a.values.shape
    leading = [2, *batch] if d.chance(0.2) else d.broadcastable(batch)
    shape = [*leading, size, d.choice([1, 4, 19])]
    if name == "solve":
        return Case([a, d.real(d.choice([shape, [size], [*batch, size]]))], sk.solve, torch.linalg.solve)
    upper = d.chance()
    return Case(
        [a, d.real(shape)],
        lambda a, b: sk.solve_triangular(a, b, upper=upper),
        lambda a, b: torch.linalg.solve_triangular(a, b, upper=upper),
        upper,
    )


@table.add("inverse", 20)
def inverse(d: Draw, name: str) -> Case:
    return Case([matrices(d, "general")], sk.inverse, torch.linalg.inv)


@table.add("cholesky", 20)
def cholesky(d: Draw, name: str) -> Case:
    upper = d.chance()
    return Case(
        [matrices(d, "definite")],
        lambda a: sk.cholesky(a, upper=upper),
        lambda a: torch.linalg.cholesky(a, upper=upper),
        upper,
    )


@table.add("slogdet", 20)
def slogdet(d: Draw, name: str) -> Case:
    def ours(a: Tensor) -> tuple[Tensor, Tensor]:
        sign = sk.struct("tensor")
        return sign, sk.slogdet(a, sign=sign)

    def theirs(a: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        sign, logarithm = torch.linalg.slogdet(a)
        return sign.detach(), logarithm

    return Case([matrices(d, "general")], ours, theirs)


@table.add("linear nearest cubic", 30)
def grid_sample(d: Draw, name: str) -> Case:
    rank = 2 if name == "cubic" else d.randint(2, 3)
    padding, align = d.choice(["zeros", "border", "reflection"]), d.chance()
    batch, points = d.randint(1, 2), d.several(rank, 1, d.choice([4, 20]) if rank == 2 else 4)
    # Odd 128ths are exact in any dtype, and never on a cell's centre or edge, where slopes and the nearest cell jump.
    reach = d.choice([1, 2] if d.dtype == "BF16" else [1, 2, 5])
    grid = d.input((2 * d.arrays.integers(-64 * reach, 64 * reach, [batch, *points, rank]) + 1) / 128)
    options = {"mode": getattr(sk, f"GRID_{name.upper()}"), "padding": getattr(sk, f"GRID_{padding.upper()}")}
    mode = name if name == "nearest" else f"bi{name}"
    return Case(
        [d.real([batch, d.choice([1, 3, 19]), *d.several(rank, 1, 7)], -1, 1), grid],
        lambda x, grid: sk.grid_sample(x, grid, align_corners=align, **options),
        lambda x, grid: F.grid_sample(x, grid, mode, padding, align),
        (mode, padding, align),
    )


@table.add("bicubic bilinear", 30)
def filtered_upsample(d: Draw, name: str) -> Case:
    antialias, align = name == "bilinear" or d.chance(), d.chance(0.3)
    size = d.several(2, 2, 14) if d.chance() else None
    scales = None if size else [d.choice([0.3, 0.5, 1, 1.5, 2.2]) for _ in range(2)]
    mode = sk.UPSAMPLE_CUBIC if name == "bicubic" else sk.UPSAMPLE_LINEAR
    options = {"size": size or [], "scales": scales or [], "mode": mode, "align_corners": align, "antialias": antialias}
    return Case(
        [d.real([d.randint(1, 2), d.choice([1, 3, 19]), *d.several(2, 1 if size else 7, 24)])],
        lambda x: sk.upsample(x, **options),
        lambda x: F.interpolate(x, size, scales, name, align, antialias=antialias),
        options,
    )


@table.add("pixel_shuffle pixel_unshuffle", 10)
def pixel_shuffle(d: Draw, name: str) -> Case:
    factor, (channels, height, width) = d.randint(1, 3), d.several(3, 1, 4)
    last = [channels * factor**2, height, width]
    last = last if name == "pixel_shuffle" else [channels, height * factor, width * factor]
    shape = [*d.several(d.randint(0, 2), 1, 3), *last]
    return Case(
        [d.real(shape) if d.chance(0.7) else d.typed(shape)],
        lambda x: getattr(sk, name)(x, factor),
        lambda x: getattr(F, name)(x, factor),
        factor,
    )


def draw_boxes(d: Draw, count: int, reach: int, smallest: int) -> Any:
    """On a grid of quarters, which every dtype holds."""
    corners = d.arrays.integers(-8, 4 * reach, [count, 2]) / 4
    return np.concatenate([corners, corners + d.arrays.integers(4 * smallest, 3 * reach, [count, 2]) / 4], axis=1)


@table.add("nms", 30)
def nms(d: Draw, name: str) -> Case:
    d.dtype = d.wide
    count, threshold, limit = d.choice([0, 1, 9, 200]), d.choice([0, 0.25, 0.3, 0.5, 1]), d.choice([0, 0, 5])
    classes = d.maybe(d.index([count], 3))
    # torchvision leaves the order of ties between classes open.
    scores = d.real([count]) if classes else d.real_or_tied([count])

    def theirs(boxes: torch.Tensor, scores: torch.Tensor, classes: torch.Tensor | None) -> torch.Tensor:
        apart = boxes if classes is None else boxes + 64 * classes[:, None]
        return ops.nms(apart, scores, threshold)[: limit or None]

    return Case(
        [d.input(draw_boxes(d, count, 12, 0)), scores, classes],
        lambda boxes, scores, classes: sk.nms(boxes, scores, threshold, classes=classes, limit=limit),
        theirs,
        (threshold, limit),
        orders=0,
        native=True,
    )


class Linear(torch.autograd.Function):
    """A linear function with second derivatives, from itself and its transpose."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, function: Any, transpose: Any) -> torch.Tensor:
        context.functions = transpose, function
        return function(x)

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return Linear.apply(grad, *context.functions), None, None


def twice_differentiable(function: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    return Linear.apply(x, function, lambda grad: torch.autograd.functional.vjp(function, x.detach(), grad)[1])


@table.add("roi_align", 40)
def roi_align(d: Draw, name: str) -> Case:
    batch, count, sizes = d.randint(1, 3), d.choice([1, 2, 12]), [d.choice([1, 2, 4]), d.randint(1, 7)]
    scale, samples, aligned = d.choice([0.25, 1, 2]), d.choice([0, 0, 1, 2, 5]), d.chance()
    # A sample that is exactly a cell outside the image counts or not by its rounding, so boxes start off the grid.
    # torchvision fails on a reversed box whose samples it must count.
    corners = draw_boxes(d, count, 12, 0 if aligned and not samples else -2) + (1 / 16 if d.dtype != "BF16" else 0)
    boxes = d.input(np.concatenate([d.arrays.integers(0, batch, [count, 1]), corners], axis=1), differentiable=False)
    return Case(
        [d.real([batch, d.choice([1, 3, 35]), *d.several(2, 1, 14)]), boxes],
        lambda x, boxes: sk.roi_align(x, boxes, sizes=sizes, scale=scale, samples=samples, aligned=aligned),
        lambda x, boxes: twice_differentiable(lambda x: ops.roi_align(x, boxes, sizes, scale, samples, aligned), x),
        (sizes, scale, samples, aligned),
    )


@table.add("ctc_loss", 50)
def ctc_loss(d: Draw, name: str) -> Case:
    """Through log_softmax, which PyTorch's gradient takes for granted. It has no second derivative."""
    d.dtype = d.wide
    steps, batch, classes, longest = d.choice([1, 5, 40]), d.randint(1, 4), d.choice([2, 4, 30]), d.choice([1, 3, 12])
    blank, (code, reduction), form = d.randrange(classes), draw_reduction(d), d.choice(["rows", "joined", "padded"])
    labels = (blank + d.arrays.integers(1, classes, [batch, longest])) % classes
    input_lengths, lengths = d.arrays.integers(1, steps + 1, batch), d.arrays.integers(0, longest + 1, batch)
    used = np.arange(longest) < lengths[:, None]
    targets = labels[used] if form == "joined" else np.where(used, labels, sk.IGNORE)
    options = {"blank": blank, "zero_infinity": bool((input_lengths < 2 * lengths).any()) or d.chance()}

    def ours(x: Tensor, targets: Tensor, steps: Tensor, lengths: Tensor) -> Tensor:
        given = {"input_lengths": steps, "target_lengths": None if form == "padded" else lengths}
        return sk.ctc_loss(sk.log_softmax(x, 2), targets, reduction=code, **given, **options)

    return Case(
        [d.real([steps, batch, classes], -4, 4), *(d.input(x, "I64") for x in (targets, input_lengths, lengths))],
        ours,
        lambda x, targets, *lengths: F.ctc_loss(x.log_softmax(2), targets, *lengths, reduction=reduction, **options),
        (form, reduction, options),
        orders=1,
    )


@table.add("cross_entropy nll_loss", 12)
def ignored_label(d: Draw, name: str) -> Case:
    ignored, (code, reduction) = d.choice([0, 2, 255, -1]), draw_reduction(d)
    labels = np.where(d.arrays.random([3, 6]) < 0.3, ignored, d.arrays.integers(0, 4, [3, 6]))
    labels[0, 0] = 1
    return Case(
        [d.real([3, 4, 6]), d.input(labels, "U8" if ignored >= 0 and d.chance() else "I64")],
        lambda x, y: getattr(sk, name)(x, y, ignore_index=ignored, has_ignore_index=True, reduction=code),
        lambda x, y: getattr(F, name)(x, y.long(), ignore_index=ignored, reduction=reduction),
        (ignored, reduction),
    )
