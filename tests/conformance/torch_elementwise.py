"""Cases of the elementwise ops: values, kinks, NaN and infinities, type promotion and writes in place."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from cases import DTYPES, FLOATS, INTEGERS, Case, Draw, sk
from skiff import Tensor
from torch_peer import TORCH_DTYPES, table

ROUNDINGS = "neg abs sign floor ceil round trunc square"
MATHS = "reciprocal sqrt rsqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh erf sigmoid"
KINKED = "relu relu6 hardsigmoid hardswish"
SMOOTH = "silu gelu gelu_tanh softplus log_sigmoid"
GATES = ("silu", "gelu", "gelu_tanh", "hardswish")
PREDICATES = "logical_not isnan isinf isfinite"
ARITHMETIC = "add sub mul div floor_divide remainder pow atan2 maximum minimum"
COMPARISONS = "eq ne lt le gt ge logical_and logical_or logical_xor"
NUMBERS = (*FLOATS, *INTEGERS)

DOMAINS = {
    **dict.fromkeys(("reciprocal", "sqrt", "rsqrt", "log", "log1p", "log2", "log10"), (0.25, 4)),
    **dict.fromkeys(("asin", "acos", "tan"), (-0.9, 0.9)),
    **dict.fromkeys(("relu6", "hardsigmoid", "hardswish", "softplus", "log_sigmoid"), (-8, 8)),
}
RENAMED: dict[str, Callable[..., Any]] = {
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "log_sigmoid": F.logsigmoid,
    # PyTorch's own f64 kernel holds 1/6 in f32, and has no second derivative.
    "hardsigmoid": lambda x: F.relu6(x + 3) / 6,
}


def peer(name: str) -> Callable[..., Any]:
    return RENAMED.get(name) or getattr(torch, name, None) or getattr(F, name)


@table.add(f"{ROUNDINGS} {MATHS} {KINKED} {SMOOTH}", 8)
def unary(d: Draw, name: str) -> Case:
    return Case([d.real(d.shape(), *DOMAINS.get(name, (-3, 3)))], getattr(sk, name), peer(name))


@table.add(f"{ROUNDINGS} {KINKED} {SMOOTH}", 3)
def at_kinks(d: Draw, name: str) -> Case:
    return Case([d.tied([40], 6)], getattr(sk, name), peer(name))


def gate_with_limits(gate: Callable[..., Any], x: torch.Tensor) -> torch.Tensor:
    """At an infinity skiff gives the limit, 0 or infinity, where PyTorch may give NaN."""
    return torch.where(x.isinf(), x.relu(), gate(x))


@table.add(f"{ROUNDINGS} {MATHS} {KINKED} {SMOOTH} {PREDICATES}", 3)
def unary_special(d: Draw, name: str) -> Case:
    x = d.special([70])
    theirs = partial(gate_with_limits, peer(name)) if name in GATES else peer(name)
    return Case([x], getattr(sk, name), theirs, orders=0, native=True)


@table.add(f"{ROUNDINGS} {MATHS} relu {PREDICATES}", 3)
def unary_integers(d: Draw, name: str) -> Case:
    dtypes = INTEGERS if name in f"{ROUNDINGS} relu".split() else (*INTEGERS, "BOOL")
    return Case([d.typed(d.shape(), dtypes)], getattr(sk, name), peer(name))


@table.add("leaky_relu elu", 12)
def parametric(d: Draw, name: str) -> Case:
    parameter = d.choice([0.01, 0.5, 1.0, 1.5, -0.25])
    x, orders = (d.special([40]), 0) if d.chance(0.2) else (d.real_or_tied(d.shape()), 2)
    return Case([x], lambda x: getattr(sk, name)(x, parameter), lambda x: peer(name)(x, parameter), parameter, orders)


@table.add("prelu", 16)
def prelu(d: Draw, name: str) -> Case:
    shape = d.shape(1, empty=False)
    slopes = shape[1] if len(shape) > 1 and d.chance(0.7) else 1
    # At zero, PyTorch's second derivative is not that of its first.
    x, orders = (d.tied(shape), 1) if d.chance(0.3) else (d.real(shape), 2)
    return Case([x, d.real([slopes])], sk.prelu, F.prelu, orders=orders)


@table.add(f"{ARITHMETIC} {COMPARISONS}", 14)
def binary(d: Draw, name: str) -> Case:
    shape = d.shape()
    first, second = d.broadcastable(shape), d.broadcastable(shape)
    if name in ("div", "floor_divide", "remainder", "pow", "atan2"):
        b = d.input(d.arrays.uniform(0.5, 2, second) * d.choice([-1, 1]))
        inputs = [d.real(first, 0.25 if name == "pow" else -3, 3), b]
    else:
        inputs = [d.tied(first), d.tied(second)] if d.chance() else [d.real(first), d.real(second)]
    # PyTorch gives floor_divide no derivative.
    return Case(inputs, getattr(sk, name), peer(name), orders=0 if name == "floor_divide" else 2)


@table.add(f"{ARITHMETIC} {COMPARISONS}", 4)
def binary_special(d: Draw, name: str) -> Case:
    d.dtype = d.wide
    return Case([d.special([30, 1], 0.8), d.special([30], 0.8)], getattr(sk, name), peer(name), orders=0, native=True)


@table.add("pow", 12)
def powers(d: Draw, name: str) -> Case:
    exponent = d.choice([0, 1, 2, 3, 4])
    if d.chance():
        return Case([d.tied([30])], lambda x: sk.pow(x, exponent), lambda x: x**exponent, exponent)
    return Case([d.tied([30]), d.input([exponent], differentiable=False)], sk.pow, torch.pow, exponent, orders=1)


@table.add(f"{ARITHMETIC} {COMPARISONS}", 24)
def promotion(d: Draw, name: str) -> Case:
    """Any two dtypes, with the rank-0 tensors that count for less."""
    dtypes = NUMBERS if name in ("sub", "floor_divide", "remainder", "pow") else DTYPES
    shapes = [d.choice([[], [19], [3, 19]]) for _ in range(2)]
    divides = name in ("div", "floor_divide", "remainder", "pow", "atan2")
    a, b = d.typed(shapes[0], dtypes, 1 if name == "pow" else -9), d.typed(shapes[1], dtypes, 1 if divides else -9)
    if name == "pow":
        b.values %= 3
    if name not in ("add", "sub", "mul") and "U8" in (a.dtype, b.dtype):
        # Beside u8, PyTorch wraps a negative rank-0 integer around before the op, where ours keeps its value.
        a.values, b.values = (np.abs(x.values) if x.values.ndim == 0 else x.values for x in (a, b))
    return Case([a, b], getattr(sk, name), peer(name), orders=int(name in ("add", "sub", "mul", "div")), native=True)


@table.add("add sub mul div floor_divide remainder pow eq lt ge", 12)
def with_a_number(d: Draw, name: str) -> Case:
    number = d.choice([2, 3, 0.5, 1.25])
    x = d.typed(d.shape(), NUMBERS, 1)
    operator = f"__{'r' * (name in ARITHMETIC and d.chance())}{OPERATORS.get(name, name)}__"
    swapped = operator.startswith("__r")
    return Case(
        [x],
        lambda x: getattr(sk, name)(*((number, x) if swapped else (x, number))),
        lambda x: getattr(x, operator)(number),
        (operator, number),
        orders=0,
        native=True,
    )


OPERATORS = {"div": "truediv", "floor_divide": "floordiv", "remainder": "mod"}


@table.add("where", 24)
def where(d: Draw, name: str) -> Case:
    shape, mixed = d.shape(), d.chance(0.4)
    a, b = ((d.typed if mixed else d.real)(d.broadcastable(shape)) for _ in range(2))
    return Case([d.mask(d.broadcastable(shape)), a, b], sk.where, torch.where, native=mixed, orders=1 if mixed else 2)


@table.add("masked_fill", 16)
def masked_fill(d: Draw, name: str) -> Case:
    shape = d.shape()
    x = d.real(shape) if d.chance(0.7) else d.typed(shape, INTEGERS)
    value = d.choice([0, 1.5, float("-inf"), float("nan")]) if x.dtype in FLOATS else 7
    inputs = [x, d.mask(d.broadcastable(shape))]
    return Case(inputs, lambda x, m: sk.masked_fill(x, m, value), lambda x, m: x.masked_fill(m, value), value)


@table.add("clamp", 24)
def clamp(d: Draw, name: str) -> Case:
    low, high = d.choice([(-1, 1), (None, 0.5), (0, None), (1, -1), (0.5, 2)])
    kind = d.randrange(4)
    x = (
        d.special([40])
        if kind == 0
        else d.typed([40], ("I64", "I32", "I8"))
        if kind == 1
        else d.real_or_tied(d.shape())
    )
    bounds = (float("-inf") if low is None else low, float("inf") if high is None else high)
    return Case([x], lambda x: sk.clamp(x, *bounds), lambda x: x.clamp(low, high), bounds, orders=2 if kind else 0)


@table.add("to", 60)
def casts(d: Draw, name: str) -> Case:
    target = d.choice(DTYPES)
    x = d.typed(d.shape(), low=0 if target == "U8" else -9)
    return Case(
        [x], lambda x: sk.to(x, dtype=getattr(sk, target)), lambda x: x.to(TORCH_DTYPES[target]), target, 1, True
    )


def written(name: str, *arguments: float) -> tuple[Callable[..., Tensor], Callable[..., torch.Tensor]]:
    def ours(x: Tensor, *others: Tensor) -> Tensor:
        target = sk.clone(x)
        getattr(sk, name)(target, *others, *arguments)
        return target

    def theirs(x: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
        return F.silu(x.clone(), inplace=True) if name == "silu_" else getattr(x.clone(), name)(*others, *arguments)

    return ours, theirs


@table.add("neg_ abs_ sqrt_ exp_ log_ tanh_ relu_ sigmoid_ silu_ fill_ clamp_", 5)
def unary_in_place(d: Draw, name: str) -> Case:
    arguments = {"fill_": (1.5,), "clamp_": (-1, 0.5)}.get(name, ())
    x = d.real(d.shape(), *DOMAINS.get(name[:-1], (-2, 2)))
    return Case([x], *written(name, *arguments), orders=d.choice([0, 2, 2]))


@table.add("add_ sub_ mul_ div_ copy_ masked_fill_", 12)
def binary_in_place(d: Draw, name: str) -> Case:
    shape = d.shape()
    if name == "masked_fill_":
        return Case([d.real(shape), d.mask(d.broadcastable(shape))], *written(name, 2.5), orders=d.choice([0, 2]))
    if d.chance():
        return Case([d.real(shape), d.real(d.broadcastable(shape), 0.5, 2)], *written(name))
    x = d.typed(shape, FLOATS if name == "div_" else NUMBERS)
    other = d.typed(d.broadcastable(shape), NUMBERS if x.dtype in FLOATS else INTEGERS, 1)
    return Case([x, other], *written(name), orders=0, native=True)
