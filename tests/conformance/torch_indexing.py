"""Cases of indexing by tensors and masks, scatters, sorting, bitwise ops and writes to views."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from cases import FLOATS, INTEGERS, Case, Draw, Input, sk
from skiff import Tensor
from torch_peer import table, to_torch
from torch_shapes import any_values


def like(d: Draw, x: Input, shape: list[int]) -> Input:
    return d.real(shape) if x.dtype in FLOATS else d.typed(shape, [x.dtype])


def subscripts(d: Draw, shape: list[int]) -> list[Input | None]:
    """Integers of any rank, `:` and at most one mask."""
    common, masked = [*d.several(d.randint(0, 1), 1, 3), d.randint(0, 6)], d.chance(0.35)
    found: list[Input | None] = []
    axis = 0
    while axis < len(shape) and (not found or d.chance(0.75)):
        covered = 1
        if d.chance(0.3):
            found.append(None)
        elif masked and d.chance() and not any(x and x.dtype == "BOOL" for x in found):
            covered = d.randint(1, len(shape) - axis)
            found.append(d.mask(shape[axis : axis + covered]))
        else:
            own = [] if d.chance(0.15) else [*common[:-1], 1] if masked else d.broadcastable(common)
            found.append(d.input(d.arrays.integers(-shape[axis], shape[axis], own), d.choice(["I64", "I32"])))
        axis += covered
    return found


def key(indices: Any) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


@table.add("index", 60)
def take(d: Draw, name: str) -> Case:
    shape = d.shape(1, empty=False)
    return Case(
        [any_values(d, shape), *subscripts(d, shape)],
        lambda x, *indices: sk.index(x, indices, len(indices)),
        lambda x, *indices: x[key(indices)],
    )


@table.add("index_put index_put_", 40)
def put(d: Draw, name: str) -> Case:
    shape, accumulate = d.shape(1, empty=False), d.chance()
    x, indices = any_values(d, shape), subscripts(d, shape)
    cells = torch.arange(math.prod(shape)).view(shape)[key(index and to_torch(index) for index in indices)]

    def ours(x: Tensor, values: Tensor, *indices: Tensor) -> Tensor:
        x = sk.clone(x)
        result = getattr(sk, name)(x, indices, len(indices), values, accumulate=accumulate)
        return x if name.endswith("_") else result

    def theirs(x: torch.Tensor, values: torch.Tensor, *indices: torch.Tensor) -> torch.Tensor:
        if accumulate:  # index_put itself takes no `:`
            flat = x.flatten().index_put((cells.flatten(),), values.expand(cells.shape).flatten(), accumulate=True)
            return flat.view(shape)
        x = x.clone()
        x[key(indices)] = values
        return x

    # PyTorch leaves open which of several values wins, and gives them all a gradient.
    distinct = accumulate or len(cells.unique()) == cells.numel()
    values = like(d, x, d.broadcastable(list(cells.shape)) if distinct and d.chance(0.8) else [])
    return Case([x, values, *indices], ours, theirs, accumulate, orders=2 * distinct)


@table.add("nonzero masked_select masked_scatter", 16)
def masks(d: Draw, name: str) -> Case:
    shape = d.shape() if d.chance(0.8) else [3, d.randint(20, 50), 70]
    x = any_values(d, shape)
    inputs = {
        "nonzero": [d.special(shape) if d.chance() else d.typed(shape, low=0)],
        "masked_select": [like(d, x, d.broadcastable(shape)), d.mask(d.broadcastable(shape))],
        "masked_scatter": [x, d.mask(d.broadcastable(shape)), like(d, x, [2, math.prod(shape)])],
    }[name]
    return Case(inputs, getattr(sk, name), getattr(torch, name), orders=2 * (name != "nonzero"))


@table.add("scatter scatter_", 20)
def overwrite(d: Draw, name: str) -> Case:
    shape = d.shape(1, empty=False)
    axis, x, distinct = d.axis(len(shape)), any_values(d, shape), d.chance(0.7)
    used = [d.randint(1, n) for n in shape]
    positions = np.argsort(d.arrays.random(shape), axis)[tuple(slice(n) for n in used)]
    index = d.input(positions, "I64") if distinct else d.index(used, shape[axis])

    def ours(x: Tensor, index: Tensor, source: Tensor) -> Tensor:
        x = sk.clone(x)
        result = getattr(sk, name)(x, axis, index, source)
        return x if name.endswith("_") else result

    return Case([x, index, like(d, x, used)], ours, lambda x, *rest: x.scatter(axis, *rest), axis, orders=2 * distinct)


@table.add("sum prod mean amax amin", 24)
def scatter_reduce(d: Draw, name: str) -> Case:
    shape, excludes = d.shape(1, empty=False), d.chance()
    axis, expanded = d.axis(len(shape)), d.chance(0.3)
    used = list(shape) if expanded else [d.randint(1, n) for n in shape]
    used[axis] = d.randint(1, 7)
    if expanded and d.chance(0.2):  # enough for threads to share the rows
        shape, axis, used = [300, 40], 0, [1700, 40]
    x, source, tied = d.real(shape), d.real(used), d.chance(0.4)
    if tied:  # PyTorch counts an excluded element that ties, and so loses part of the gradient
        x, source = x if excludes else d.tied(shape), d.tied(used)
    if d.chance(0.2):
        x = d.typed(shape, INTEGERS, low=0 if name == "mean" else -9)
        x.dtype = "I64" if name == "mean" else x.dtype
        source = d.typed(used, [x.dtype])
    index = d.index([n if i == axis % len(used) or not expanded else 1 for i, n in enumerate(used)], shape[axis])
    reduction = getattr(sk, f"SCATTER_{name.upper()}")
    return Case(
        [x, index, source],
        lambda x, index, source: sk.scatter_reduce(
            x, axis, sk.expand(index, used), source, reduction, exclude_self=excludes
        ),
        lambda x, index, source: x.scatter_reduce(axis, index.expand(used), source, name, include_self=not excludes),
        (axis, excludes),
        orders=1 if tied and name == "prod" else 2,  # PyTorch has no second gradient of a product with zeros
    )


@table.add("sort", 40)
def sort(d: Draw, name: str) -> Case:
    shape = d.shape() if d.chance(0.7) else [2, d.choice([31, 80, 81, 272, 273, 1500])]
    axis, descending = d.axis(max(len(shape), 1)), d.chance()

    def ours(x: Tensor) -> tuple[Tensor, Tensor]:
        return sk.sort(x, axis, descending=descending), sk.argsort(x, axis, descending=descending)

    def theirs(x: torch.Tensor) -> torch.Tensor:
        return x.sort(dim=axis, descending=descending, stable=True).values

    x = d.special(shape) if d.chance(0.25) else d.typed(shape) if d.chance(0.33) else d.real_or_tied(shape)
    if d.chance():
        return Case([x], lambda x: ours(x)[0], theirs, (axis, descending))
    return Case([x], ours, lambda x: tuple(x.sort(dim=axis, descending=descending, stable=True)), (axis, descending), 0)


@table.add("searchsorted", 30)
def searchsorted(d: Draw, name: str) -> Case:
    rows, right, sorts = d.several(d.randint(0, 2), 1, 4), d.chance(), d.chance(0.3)
    table_ = d.typed([*rows, d.choice([0, 1, 2, 7, 64, 100])], (*FLOATS, *INTEGERS))
    shape = [*rows, d.randint(0, 90)] if rows else d.shape()
    values = d.special(shape) if d.chance(0.3) else d.typed(shape, (*FLOATS, *INTEGERS))
    sorter = d.input(np.argsort(table_.values), "I64") if sorts else None
    table_.values = table_.values if sorts else np.sort(table_.values)
    return Case(
        [table_, values, sorter],
        lambda x, values, sorter: sk.searchsorted(x, values, right=right, sorter=sorter),
        lambda x, values, sorter: torch.searchsorted(x, values, right=right, sorter=sorter),
        right,
        orders=0,
    )


@table.add("roll", 20)
def roll(d: Draw, name: str) -> Case:
    shape = d.shape()
    axes = [d.axis(len(shape)) for _ in range(d.randint(0, len(shape)))]
    shifts = d.several(max(len(axes), 1), -80, 80)
    return Case(
        [any_values(d, shape)], lambda x: sk.roll(x, shifts, axes), lambda x: x.roll(shifts, axes), (shifts, axes)
    )


@table.add("repeat_interleave", 24)
def repeat_interleave(d: Draw, name: str) -> Case:
    shape = d.shape(1)
    axis, each = d.axis(len(shape)), d.randint(0, 4)
    return Case(
        [any_values(d, shape), d.maybe(d.index([d.choice([1, shape[axis], shape[axis]])], 4))],
        lambda x, repeats: sk.repeat_interleave(x, each if repeats is None else repeats, axis),
        lambda x, repeats: x.repeat_interleave(each if repeats is None else repeats, axis),
        (axis, each),
    )


@table.add("bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_left_shift bitwise_right_shift", 16)
def bitwise(d: Draw, name: str) -> Case:
    shifts, shape = name.endswith("shift"), d.shape(1)
    dtype = d.choice(INTEGERS if shifts else (*INTEGERS, "BOOL"))
    limits = np.iinfo({"I64": "int64", "I32": "int32", "I8": "int8"}.get(dtype, "uint8"))
    a = d.mask(shape) if dtype == "BOOL" else d.input(d.arrays.integers(limits.min, limits.max, shape), dtype)
    other = d.broadcastable(shape) or [1]
    b = d.typed(other, [dtype if d.chance(0.7) else d.choice(["I64", "I32"])])
    if shifts:
        b.values = d.arrays.integers(-2 * (b.dtype != "U8"), d.choice([9, 34, 70]), other)
    if name != "bitwise_not" and d.chance(0.25):
        number = d.randint(0, 70)
        return Case([a], lambda a: getattr(sk, name)(a, number), lambda a: getattr(torch, name)(a, number), number)
    return Case([a] if name == "bitwise_not" else [a, b], getattr(sk, name), getattr(torch, name))


View = Callable[[Any], Any]


def view_of(d: Draw, shape: list[int]) -> tuple[View, View, list[int]]:
    """One view on each side, and its shape."""
    axis, other = d.randrange(len(shape)), d.randrange(len(shape))
    start, step = d.randrange(shape[axis]), d.randint(1, 3)
    choices: list[tuple[View, View]] = [
        (lambda x: sk.transpose(x, axis, other), lambda x: x.transpose(axis, other)),
        (lambda x: sk.slice(x, axis, start, 99, step), lambda x: x[(slice(None),) * axis + (slice(start, 99, step),)]),
        (lambda x: sk.narrow(x, axis, 0, start + 1), lambda x: x.narrow(axis, 0, start + 1)),
        (lambda x: sk.unsqueeze(sk.select(x, axis, start), other), lambda x: x.select(axis, start).unsqueeze(other)),
    ]
    ours, theirs = d.choice(choices)
    return ours, theirs, list(theirs(torch.empty(shape)).shape)


@table.add("views", 60)
def writes(d: Draw, name: str) -> Case:
    """Views and writes in any order. Every view is an output, so each must have followed the writes after it."""
    shapes = [d.shape(1, 3, empty=False) if d.chance(0.7) else [3, 20, 40]]
    inputs = [d.real(shapes[0], -1, 1, differentiable=d.chance(0.7))]
    steps: list[tuple[int, Any]] = []
    for _ in range(d.randint(2, 8)):
        target = d.randrange(len(shapes))
        if d.chance():
            *views, shape = view_of(d, shapes[target])
            steps.append((target, views))
            shapes.append(shape)
        else:
            steps.append((target, d.choice(["copy_", "copy_", "add_", "sub_"])))
            inputs.append(d.real(d.broadcastable(shapes[target]), -1, 1))

    def run(side: int, x: Any, *sources: Any) -> list[Any]:
        library, left = (sk, torch.Tensor)[side], list(sources)
        tensors = [library.clone(x)]
        for target, step in steps:
            if isinstance(step, str):
                getattr(library, step)(tensors[target], library.sin(left.pop(0)))
            else:
                tensors.append(step[side](tensors[target]))
        return [library.sin(t) for t in tensors]

    return Case(inputs, lambda *x: run(0, *x), lambda *x: run(1, *x))
