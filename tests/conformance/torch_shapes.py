"""Cases of views, joins, padding, indexing and creation."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from cases import FLOATS, INTEGERS, Case, Draw, Input, sk
from skiff import Tensor
from torch_peer import TORCH_DTYPES, table


def any_values(d: Draw, shape: list[int]) -> Input:
    return d.real(shape) if d.chance(0.75) else d.typed(shape, (*INTEGERS, "BOOL"))


def method_arguments(d: Draw, name: str, shape: list[int]) -> tuple[Any, ...]:
    rank = len(shape)
    axis = d.axis(rank)
    start = d.randint(0, shape[axis])
    target = d.sample([math.prod(shape[:axis]), *shape[axis:]], len(shape[axis:]) + 1)
    if 0 not in shape:
        target[d.randrange(len(target))] = -1
    return {
        "reshape": (target,),
        "flatten": (axis, d.randint(axis % rank, rank - 1)),
        "permute": (d.sample(range(rank), rank),),
        "transpose": (axis, d.axis(rank)),
        "squeeze": (axis,),
        "unsqueeze": (d.axis(rank + 1),),
        "expand": (
            d.several(d.randint(0, 2), 1, 3) + [d.randint(0, 4) if n == 1 else d.choice([n, -1]) for n in shape],
        ),
        "narrow": (axis, start - shape[axis] * (start < shape[axis] and d.chance()), d.randint(0, shape[axis] - start)),
        "select": (axis, d.randrange(-shape[axis], shape[axis]) if shape[axis] else 0),
        "tile": (d.several(d.randint(1, rank + 1), 1, 3),),
        "flip": (d.axes(rank),),
        "tril": (d.randint(-4, 4),),
        "triu": (d.randint(-4, 4),),
    }.get(name, ())


@table.add("reshape flatten clone contiguous permute transpose squeeze unsqueeze expand narrow select", 12)
@table.add("tile flip tril triu", 14)
def method(d: Draw, name: str) -> Case:
    shape = d.shape(2 if name.startswith("tri") else 1, empty=name != "select")
    arguments = method_arguments(d, name, shape)
    return Case(
        [any_values(d, shape)],
        lambda x: getattr(sk, name)(x, *arguments),
        lambda x: getattr(x, name)(*arguments),
        arguments,
    )


@table.add("reorder", 8)
def reorder(d: Draw, name: str) -> Case:
    shape = d.shape(1)
    order = d.sample(range(len(shape)), len(shape))
    return Case([any_values(d, shape)], lambda x: sk.reorder(x, order), torch.clone, order)


@table.add("slice", 24)
def slices(d: Draw, name: str) -> Case:
    shape = d.shape(1)
    axis = d.randrange(len(shape))
    cut = (*d.several(2, -shape[axis] - 2, shape[axis] + 2), d.randint(1, 4))
    index = (*[slice(None)] * axis, slice(*cut))
    return Case([any_values(d, shape)], lambda x: sk.slice(x, axis, *cut), lambda x: x[index], (axis, cut))


@table.add("cat stack", 26)
def join(d: Draw, name: str) -> Case:
    shape, mixed = d.shape(1), d.chance(0.3)
    axis = d.axis(len(shape) + (name == "stack"))
    parts = []
    for _ in range(d.choice([1, 2, 2, 3, 11])):
        if name == "cat":
            shape[axis] = d.randint(0, 5)
        parts.append((d.typed if mixed else d.real)(shape))
    return Case(
        parts,
        lambda *parts: getattr(sk, name)(parts, len(parts), axis),
        lambda *parts: getattr(torch, name)(parts, axis),
        axis,
        native=mixed,
    )


@table.add("split unbind", 14)
def cut(d: Draw, name: str) -> Case:
    shape = d.shape(1)
    axis, lengths = d.axis(len(shape)), d.several(d.randint(1, 6), 0, 4)
    shape[axis] = sum(lengths) if name == "split" else len(lengths)

    def ours(x: Tensor) -> list[Tensor]:
        parts = (sk.headers.types["skf_tensor"] * len(lengths))()
        getattr(sk, name)(x, axis, *([lengths] if name == "split" else []), parts, len(lengths))
        return list(parts)

    return Case([any_values(d, shape)], ours, lambda x: x.split(lengths, axis) if name == "split" else x.unbind(axis))


@table.add("constant reflect replicate circular", 16)
def pad(d: Draw, name: str) -> Case:
    lengths = d.several(d.randint(1, 3), 3, 6)
    reach = [n - 1 if name == "reflect" else n if name == "circular" else n + 2 for n in lengths]
    before, after = ([d.randint(-(name == "constant"), most) for most in reach] for _ in range(2))
    value = d.choice([0, 1.5]) if name == "constant" else 0
    amounts = [amount for pair in reversed(list(zip(before, after, strict=True))) for amount in pair]
    return Case(
        [d.real([d.randint(1, 3), d.randint(1, 10), *lengths])],
        lambda x: sk.pad(x, before, after, border=getattr(sk, f"BORDER_{name.upper()}"), value=value),
        lambda x: F.pad(x, amounts, name, value),
        (before, after),
    )


@table.add("gather scatter_add", 26)
def by_element(d: Draw, name: str) -> Case:
    shape = d.shape(1, empty=False)
    axis, x = d.axis(len(shape)), any_values(d, shape)
    index_shape = [d.randint(1, n) for n in shape]
    index_shape[axis] = d.randint(0, 7)
    inputs = [x, d.index(index_shape, shape[axis])]
    if name == "scatter_add":
        inputs.append(d.typed(index_shape, [x.dtype]))
    return Case(
        inputs, lambda x, *rest: getattr(sk, name)(x, axis, *rest), lambda x, *rest: getattr(x, name)(axis, *rest), axis
    )


@table.add("index_select index_add", 20)
def by_slice(d: Draw, name: str) -> Case:
    shape = d.shape(1, empty=False)
    axis, x = d.axis(len(shape)), any_values(d, shape)
    limit, shape[axis] = shape[axis], d.randint(0, 9)
    inputs = [x, d.index([shape[axis]], limit), *([d.typed(shape, [x.dtype])] if name == "index_add" else [])]
    inputs[1].dtype = d.choice(["I64", "I32"])
    return Case(
        inputs, lambda x, *rest: getattr(sk, name)(x, axis, *rest), lambda x, *rest: getattr(x, name)(axis, *rest), axis
    )


@table.add("one_hot", 8)
def one_hot(d: Draw, name: str) -> Case:
    classes = d.randint(1, 9)
    return Case([d.index(d.shape(0, 3), classes)], lambda x: sk.one_hot(x, classes), lambda x: F.one_hot(x, classes))


@table.add("embedding", 20)
def embedding(d: Draw, name: str) -> Case:
    rows = d.randint(1, 9)
    padding = d.maybe(d.randrange(-rows, rows))
    return Case(
        [d.index(d.shape(0, 2), rows), d.real([rows, d.randint(1, 40)])],
        lambda x, weight: sk.embedding(x, weight, has_padding=padding is not None, padding_index=padding or 0),
        lambda x, weight: F.embedding(x, weight, padding),
        padding,
        orders=2 if padding is None else 1,
    )


@table.add("arange linspace eye", 12)
def creation(d: Draw, name: str) -> Case:
    dtype = d.choice([*FLOATS, "I64", "I32"] if name != "linspace" else FLOATS)
    start, step = (
        (d.randint(-5, 5), d.choice([1, 3, -2]))
        if dtype not in FLOATS
        else (d.uniform(-3, 3), d.choice([0.1, 0.75, -0.3]))
    )
    arguments = {
        "arange": (start, start + step * d.randint(0, 30), step),
        "linspace": (start, d.uniform(-3, 3), d.randint(0, 30)),
        "eye": d.several(2, 0, 6),
    }[name]
    return Case(
        [],
        lambda: getattr(sk, name)(*arguments, dtype=getattr(sk, dtype)),
        lambda: getattr(torch, name)(*arguments, dtype=TORCH_DTYPES[dtype]),
        arguments,
    )
