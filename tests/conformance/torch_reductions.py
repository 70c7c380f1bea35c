"""Cases of reductions, and of the ops that work along one axis."""

from typing import Any

import torch

from cases import INTEGERS, Case, Draw, Input, sk
from skiff import Tensor
from torch_peer import table


def values_for(d: Draw, shape: list[int], integers: bool = False) -> tuple[Input, int]:
    """An input, and the orders of derivative that make sense at it."""
    kind = d.randrange(6)
    if kind == 0:
        return d.special(shape, 0.1), 0
    if kind == 1 and integers:
        return d.typed(shape, (*INTEGERS, "BOOL")), 0
    return d.real_or_tied(shape), 2


def merged(x: torch.Tensor, axes: list[int]) -> torch.Tensor:
    """x with the axes moved to the end and made one, for the ops that PyTorch has along a single axis."""
    ordered = sorted(axis % x.ndim for axis in axes)
    return x.movedim(ordered, list(range(-len(axes), 0))).flatten(-len(axes))


@table.add("sum mean prod max min amax amin any all logsumexp", 30)
def reduction(d: Draw, name: str) -> Case:
    shape = d.shape(1, empty=name in ("sum", "mean", "prod", "any", "all", "logsumexp"))
    if name == "prod":
        shape = [min(length, 3) for length in shape[:3]]
    x, orders = values_for(d, shape, integers=name not in ("mean", "logsumexp"))
    if name == "prod" and x.dtype == "F16":
        x = d.real(shape, -1.2, 1.2)
    axes, keepdim = d.axes(len(shape)) if d.chance(0.8) else [], d.chance()
    chosen = axes or list(range(len(shape)))

    def theirs(x: torch.Tensor) -> torch.Tensor:
        if name not in ("prod", "max", "min"):
            y = getattr(torch, name)(x, chosen, keepdim=keepdim)
            return y.bool() if name in ("any", "all") else y
        y = merged(x, chosen).prod(-1) if name == "prod" else getattr(merged(x, chosen), name)(-1).values
        return y.reshape(x.sum(chosen, keepdim=keepdim).shape)

    return Case([x], lambda x: getattr(sk, name)(x, axes=axes, keepdim=keepdim), theirs, (axes, keepdim), orders)


@table.add("sum mean prod max amin any logsumexp vector_norm", 1)
def of_a_scalar(d: Draw, name: str) -> Case:
    special = {"logsumexp": lambda x: x.logsumexp(0), "vector_norm": torch.linalg.vector_norm}
    return Case([d.real([])], getattr(sk, name), special.get(name, lambda x: getattr(x, name)()))


@table.add("var std", 30)
def spread(d: Draw, name: str) -> Case:
    shape = [length + 1 for length in d.shape(1, empty=False)]
    axes, keepdim, biased = d.axes(len(shape)), d.chance(), d.chance()
    # Near a zero deviation the derivatives of std have no bound, so neighbours here are far apart or equal.
    x, orders = (
        values_for(d, shape) if name == "var" else (d.real(shape), 2) if d.dtype == "F64" else (d.tied(shape), 1)
    )
    return Case(
        [x],
        lambda x: getattr(sk, name)(x, axes=axes, keepdim=keepdim, biased=biased),
        lambda x: getattr(torch, name)(x, axes, keepdim=keepdim, correction=0 if biased else 1),
        (axes, keepdim, biased),
        orders,
    )


@table.add("vector_norm", 50)
def vector_norm(d: Draw, name: str) -> Case:
    p = d.choice([2, 2, 1, 3, 1.5, 0, -1, float("inf"), float("-inf")])
    shape = d.shape(1, empty=p in (1, 2, 3))
    axes, keepdim = d.axes(len(shape)), d.chance()
    # At a zero PyTorch's second derivative is NaN.
    x, orders = (
        (d.tied(shape), 1)
        if p >= 0 and d.chance(0.4)
        else (d.input(d.real(shape, 0.25).values * (d.mask(shape).values * 2 - 1)), 2)
    )
    return Case(
        [x],
        lambda x: sk.vector_norm(x, axes=axes, keepdim=keepdim, p=p or sk.ZERO),
        lambda x: torch.linalg.vector_norm(x, p, axes, keepdim),
        (p, axes, keepdim),
        orders,
    )


def with_limits(logits: torch.Tensor, axis: int) -> torch.Tensor:
    """In skiff a line's only infinite logit takes all the weight, unless the line has a NaN. PyTorch gives NaN."""
    peaks = logits.isposinf()
    decided = (peaks.sum(axis, keepdim=True) == 1) & ~logits.isnan().any(axis, keepdim=True)
    return logits.masked_fill(decided, -torch.inf).masked_fill(decided & peaks, 0)


@table.add("argmax argmin cumsum softmax log_softmax", 26)
def along_an_axis(d: Draw, name: str) -> Case:
    shape = d.shape(1, empty=not name.startswith("arg"))
    x, orders = values_for(d, shape, integers="softmax" not in name)
    if x.dtype == "BOOL" and name != "cumsum":
        x.dtype = "U8"
    axis = d.axis(len(shape))

    def theirs(x: torch.Tensor) -> Any:
        return getattr(torch, name)(with_limits(x, axis) if "softmax" in name else x, axis)

    return Case([x], lambda x: getattr(sk, name)(x, axis), theirs, axis, orders)


@table.add("topk", 30)
def topk(d: Draw, name: str) -> Case:
    shape = d.shape(1)
    x, orders = values_for(d, shape, integers=True)
    axis, smallest = d.axis(len(shape)), d.chance()
    k = d.randint(0, shape[axis])

    def ours(x: Tensor) -> tuple[Tensor, Tensor]:
        indices = sk.struct("tensor")
        return sk.topk(x, k, axis, smallest=smallest, indices=indices), indices

    def theirs(x: torch.Tensor) -> list[Any]:
        # torch.topk leaves the order of ties open.
        return [part.narrow(axis, 0, k) for part in x.sort(dim=axis, descending=not smallest, stable=True)]

    return Case([x], ours, theirs, (k, axis, smallest), orders)
