"""What the comparisons of single ops share: seeded inputs, the table of cases, and the measure of closeness."""

import os
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from skiff import Skiff, Tensor

T = TypeVar("T")
Array = NDArray[Any]

sk = Skiff()
ROUNDS = int(os.environ.get("SKIFF_CONFORMANCE_ROUNDS", "1"))  # multiplies the number of cases

# As assert_close() measures it: eight roundings of f16 or bf16, and room for long sums in f32 and f64.
TOLERANCES = {"F64": 1e-10, "F32": 5e-5, "F16": 8 * 2.0**-11, "BF16": 8 * 2.0**-8}
FLOATS = tuple(TOLERANCES)
INTEGERS = ("I64", "I32", "I8", "U8")
DTYPES = (*FLOATS, *INTEGERS, "BOOL")


@dataclass
class Input:
    values: Array  # f64 that the dtype holds exactly, or i64
    dtype: str
    differentiable: bool

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.values.shape)}"


@dataclass
class Case:
    """Both functions take the inputs, with None for an absent one, and return a tensor or a tuple of them."""

    inputs: Sequence[Input | None]
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    options: object = ""  # for the report
    orders: int = 2  # of derivatives
    native: bool = False  # the peer's values in the inputs' own dtypes count, and not those in f64


class Draw(random.Random):
    """The random choices of one case."""

    def __init__(self, seed: str, dtype: str | None = None) -> None:
        super().__init__(seed)
        self.arrays = np.random.default_rng(self.getrandbits(64))
        self.dtype = dtype or self.choices(FLOATS, (5, 3, 1, 1))[0]
        self.wide = "F64" if self.dtype == "F64" else "F32"

    def chance(self, probability: float = 0.5) -> bool:
        return self.random() < probability

    def maybe(self, value: T) -> T | None:
        return value if self.chance(0.6) else None

    def several(self, count: int, low: int, high: int) -> list[int]:
        return [self.randint(low, high) for _ in range(count)]

    def shape(self, low_rank: int = 0, high_rank: int = 4, empty: bool = True) -> list[int]:
        """Mostly small. Some have an axis that is longer than a vector, and some an empty one."""
        shape = self.several(self.randint(low_rank, high_rank), 1, 5)
        if shape and self.chance(0.4):
            shape[self.randrange(len(shape))] = self.randint(8, 70)
        if shape and empty and self.chance(0.08):
            shape[self.randrange(len(shape))] = 0
        return shape

    def broadcastable(self, shape: Sequence[int]) -> list[int]:
        kept = shape[self.randint(0, len(shape)) if self.chance(0.3) else 0 :]
        return [1 if self.chance(0.25) else length for length in kept]

    def axis(self, rank: int) -> int:
        return self.randrange(-rank, rank)

    def axes(self, rank: int) -> list[int]:
        return [axis - rank * self.chance() for axis in self.sample(range(rank), self.randint(1, rank))]

    def input(self, values: Any, dtype: str | None = None, differentiable: bool = True) -> Input:
        dtype = dtype or self.dtype
        if dtype not in FLOATS:
            return Input(np.asarray(values, np.int64), dtype, False)
        with np.errstate(over="ignore"):
            rounded = np.asarray(values, {"F64": np.float64, "F16": np.float16}.get(dtype, np.float32))
        if dtype == "BF16":
            rounded = np.asarray(rounded.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
        return Input(rounded.astype(np.float64), dtype, differentiable)

    def real(self, shape: Sequence[int], low: float = -2, high: float = 2, **how: Any) -> Input:
        return self.input(self.arrays.uniform(low, high, shape), **how)

    def tied(self, shape: Sequence[int], reach: int = 2) -> Input:
        """Few distinct values, with zero and the other kinks among them."""
        return self.input(self.arrays.integers(-reach, reach + 1, shape))

    def real_or_tied(self, shape: Sequence[int]) -> Input:
        return self.tied(shape) if self.chance(0.4) else self.real(shape)

    def special(self, shape: Sequence[int], share: float = 0.5) -> Input:
        odd = self.arrays.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -1e4, 1e4, 1e-3], shape)
        return self.input(np.where(self.arrays.random(shape) < share, odd, self.arrays.uniform(-3, 3, shape)))

    def index(self, shape: Sequence[int], limit: int) -> Input:
        return self.input(self.arrays.integers(0, limit, shape), "I64")

    def mask(self, shape: Sequence[int]) -> Input:
        return self.input(self.arrays.integers(0, 2, shape), "BOOL")

    def typed(self, shape: Sequence[int], dtypes: Sequence[str] = DTYPES, low: int = -9) -> Input:
        """Values of any of these dtypes."""
        dtype = self.choice(dtypes)
        if dtype in FLOATS:
            return self.input(self.arrays.integers(4 * low, 40, shape) / 4, dtype)
        low, high = (min(max(low, 0), 1), 2) if dtype == "BOOL" else (max(low, 0) if dtype == "U8" else low, 10)
        return self.input(self.arrays.integers(low, high, shape), dtype)

    def tensor(self, source: Input) -> Tensor:
        """The input as an untracked tensor with random strides."""
        t = sk.tensor(source.values, getattr(sk, source.dtype))
        rank = source.values.ndim
        if rank == 0 or self.chance(0.4):
            return t
        if self.chance(0.75):
            return sk.reorder(
                t, [0, *range(2, rank), 1] if rank > 2 and self.chance() else self.sample(range(rank), rank)
            )
        axis, shape = self.randrange(rank), list(source.values.shape)
        shape[axis] = 2 * shape[axis] + 1
        cells = sk.slice(sk.ones(shape, dtype=sk.dtype_of(t)), axis, 1, shape[axis], 2)
        sk.copy_(cells, t)
        return sk.detach(cells)


Maker = Callable[[Draw, str], Case]


@dataclass
class Table:
    """Makers of cases, each with the ops that it serves and the number of cases for each."""

    rows: list[tuple[str, Maker, int]] = field(default_factory=list)

    def add(self, names: str, count: int) -> Callable[[Maker], Maker]:
        def register(maker: Maker) -> Maker:
            self.rows += [(name, maker, count) for name in names.split()]
            return maker

        return register

    def draw(self, patterns: Sequence[str], dtype: str | None = None) -> Iterator[tuple[str, str, Draw, Maker]]:
        """Each case's label, op and generator, for the labels that contain one of the patterns, if any is given."""
        for name, maker, count in self.rows:
            for number in range(count * ROUNDS):
                label = f"{maker.__name__}/{name}/{number}"
                if not patterns or any(pattern in label for pattern in patterns):
                    yield label, name, Draw(label, dtype), maker


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def dtype_name(t: Tensor) -> str:
    return next(name for name in DTYPES if getattr(sk, name) == sk.dtype_of(t))


def assert_close(what: str, values: Array, expected: Array, tolerance: float, floor: float = 0) -> None:
    """Within tolerance * (|expected| + the median of all |expected| + floor). NaN matches NaN."""
    assert values.shape == expected.shape, f"{what} has shape {values.shape}, not {expected.shape}"
    if expected.dtype.kind == "f":
        finite = np.isfinite(expected)
        scale = np.median(np.abs(expected[finite])) if finite.any() else 0
        with np.errstate(invalid="ignore"):
            near = finite & (np.abs(values - expected) <= tolerance * (np.abs(expected) + scale + floor))
        good = near | (values == expected) | (np.isnan(values) & np.isnan(expected))
    else:
        good = values == expected
    if not good.all():
        place = tuple(int(i) for i in np.argwhere(~good)[0])
        raise AssertionError(f"{what}{list(place)} is {values[place]}, not {expected[place]} ({(~good).sum()} differ)")


def gradients(
    outputs: Sequence[Tensor], seeds: Sequence[Tensor], inputs: Sequence[Tensor], **how: bool
) -> list[Tensor]:
    """The gradient by each input, which is zero for one that no output depends on."""
    pairs = [(output, seed) for output, seed in zip(outputs, seeds, strict=True) if sk.requires_grad(output)]
    results = (sk.headers.types["skf_tensor"] * len(inputs))()
    if pairs:
        tracked, grads = zip(*pairs, strict=True)
        where = {"inputs": list(inputs), "input_count": len(inputs), "results": results}
        sk.backward_many(tracked, len(pairs), grads=grads, allow_unused=True, retain_graph=True, **where, **how)
    return [sk.full_like(x, 0) if sk.is_none(g) else g for x, g in zip(inputs, results, strict=True)]
