"""Indexing, scatters, sorting, bitwise ops and writes to views."""

from functools import partial

import torch
from table import row
from torch import Tensor, rand, randint, randn, randperm

M = 1 << 20


def scatter_reduce(name: str, x: Tensor, source: Tensor, index: Tensor) -> Tensor:
    return x.scatter_reduce(0, index.expand_as(source), source, name, include_self=False)


def scatter_inputs(columns: int, index_columns: int) -> list[Tensor]:
    rows = M // columns
    return [randn(rows // 8, columns), rand(rows, columns) + 0.5, randint(rows // 8, (rows, index_columns))]


def write_rows(method: str, x: Tensor) -> Tensor:
    rows = torch.zeros(64, *x.shape)
    for i in range(64):
        getattr(rows[i], method)(x)
    return rows


def put_in_place(x: Tensor, values: Tensor, index: Tensor) -> Tensor:
    y = x.clone()
    for _ in range(16):
        y[index] = values
    return y


def integers(dtype: torch.dtype, count: int) -> list[Tensor]:
    return [randint(100, (M,)).to(dtype) for _ in range(count)]


def normal(*shape: int) -> list[Tensor]:
    return [randn(shape)]


row("nonzero", "1024 x 1024, half true", lambda: [rand(1024, 1024) < 0.5], torch.nonzero)
row("nonzero", "1M, one in 100 true", lambda: [rand(M) < 0.01], torch.nonzero)
row("masked_select", "1M, half true", lambda: [randn(M), rand(M) < 0.5], torch.masked_select, 1)
row(
    "masked_scatter",
    "1M, half true",
    lambda: [randn(M), randn(M), rand(M) < 0.5],
    lambda x, v, m: x.masked_scatter(m, v),
    2,
)
row("index", "8192 of 16384 rows of 128", lambda: [randn(16384, 128), randint(16384, (8192,))], lambda x, i: x[i], 1)
row("index", "rows of 4 by a mask of 100000", lambda: [randn(100000, 4), rand(100000) < 0.5], lambda x, i: x[i], 1)
row(
    "index_pairs",
    "256k of 1024 x 1024",
    lambda: [randn(1024, 1024), *randint(1024, (2, M // 4))],
    lambda x, i, j: x[i, j],
    1,
)
row("index_pairs", "64 of 64 x 64", lambda: [randn(64, 64), *randint(64, (2, 64))], lambda x, i, j: x[i, j], 1)
row(
    "index_apart",
    "x[i, :, j], 512 of 128^3",
    lambda: [randn(128, 128, 128), *randint(128, (2, 512))],
    lambda x, i, j: x[i, :, j],
    1,
)
row(
    "index_put",
    "4096 of 8192 rows of 128",
    lambda: [randn(8192, 128), randn(4096, 128), randperm(8192)[:4096]],
    lambda x, v, i: x.index_put((i,), v),
    2,
)
row(
    "index_put_mask",
    "1M, half true, one value",
    lambda: [randn(M), rand(M) < 0.5],
    lambda x, m: x.index_put((m,), torch.tensor(2.0)),
    1,
)
row(
    "index_put_add",
    "256k into 512 x 512",
    lambda: [randn(512, 512), randn(M // 4), *randint(512, (2, M // 4))],
    lambda x, v, i, j: x.index_put((i, j), v, accumulate=True),
    2,
)
row(
    "index_put_loop",
    "16 times 64 of 8192 rows of 128, in place",
    lambda: [randn(8192, 128), randn(64, 128), randperm(8192)[:64]],
    put_in_place,
    2,
)
row(
    "scatter",
    "1024 x 512 into 1024 x 1024",
    lambda: [randn(1024, 1024), randn(1024, 512), rand(1024, 1024).argsort()[:, :512]],
    lambda x, v, i: x.scatter(1, i, v),
    2,
)
for name in ("sum", "mean", "amax", "prod"):
    row(f"scatter_{name}", "16384 rows of 64, by row", partial(scatter_inputs, 64, 1), partial(scatter_reduce, name), 2)
    row(
        f"scatter_{name}",
        "16384 rows of 64, by element",
        partial(scatter_inputs, 64, 64),
        partial(scatter_reduce, name),
        2,
    )
for length in (16, 256, 512, 1 << 18):
    row(
        "sort", f"256k, in rows of {length}", partial(normal, (1 << 18) // length, length), lambda x: x.sort().values, 1
    )
row("searchsorted", "256k in 4096", lambda: [randn(4096).sort().values, randn(M // 4)], torch.searchsorted)
row("roll", "8 x 56 x 56 x 96, along two axes", lambda: [randn(8, 56, 56, 96)], lambda x: x.roll((-3, -3), (1, 2)), 1)
row("repeat_twice", "4 x 8 x 256 x 64", lambda: [randn(4, 8, 256, 64)], lambda x: x.repeat_interleave(2, 1), 1)
row("repeat_twice", "1024 x 512, the last axis", lambda: [randn(1024, 512)], lambda x: x.repeat_interleave(2, 1), 1)
row(
    "repeat_interleave",
    "256k, up to 7 times",
    lambda: [randn(M // 4), randint(8, (M // 4,))],
    lambda x, r: x.repeat_interleave(r, 0),
    1,
)
for dtype in (torch.int64, torch.int32, torch.uint8, torch.bool):
    row("bitwise_and", f"1M {dtype}", partial(integers, dtype, 2), torch.bitwise_and)
for dtype in (torch.int32, torch.uint8):
    row("bitwise_shift", f"1M {dtype}", partial(integers, dtype, 1), lambda x: x >> 3)
row("view_copy", "x[i] = y for 64 rows of 32 x 256", lambda: [randn(32, 256)], partial(write_rows, "copy_"), 1)
row("view_add", "x[i] += y for 64 rows of 32 x 256", lambda: [randn(32, 256)], partial(write_rows, "add_"), 1)
