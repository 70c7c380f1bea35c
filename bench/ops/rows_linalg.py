"""Products and linear algebra."""

from functools import partial

import torch
from table import row
from torch import linalg, randn


def definite(*shape: int, columns: int = 0) -> list[torch.Tensor]:
    """Positive definite matrices, and with `columns` a right side."""
    a = randn(shape)
    return [a @ a.mT / shape[-1] + torch.eye(shape[-1]), *([randn(*shape[:-1], columns)] if columns else [])]


def add_einsum(name: str, equation: str, *shapes: list[int]) -> None:
    detail = " ".join(map(str, shapes))
    row(name, detail, lambda: [randn(shape) for shape in shapes], partial(torch.einsum, equation), len(shapes))


row("matmul", "[512, 512] [512, 512]", lambda: [randn(512, 512), randn(512, 512)], torch.matmul, gradients=2)
add_einsum("einsum_attention", "bqhd,bkhd->bhqk", [8, 128, 8, 64], [8, 128, 8, 64])
add_einsum("einsum_bilinear", "bn,anm,bm->ba", [256, 64], [32, 64, 64], [256, 64])
add_einsum("einsum_dots", "bi,bi->b", [4096, 256], [4096, 256])
for shape in [(4096, 3, 3), (256, 16, 16), (256, 24, 24), (32, 64, 64), (256, 256), (1024, 1024)]:
    detail = str(list(shape))
    row("solve", f"{detail}, 1 column", partial(definite, *shape, columns=1), linalg.solve, gradients=2)
    row("inverse", detail, partial(definite, *shape), linalg.inv, gradients=1)
    row("cholesky", detail, partial(definite, *shape), linalg.cholesky, gradients=1)
    row("slogdet", detail, partial(definite, *shape), lambda a: linalg.slogdet(a)[1], gradients=1)
triangular = partial(linalg.solve_triangular, upper=False)
row("solve_triangular", "[512, 512], 64 columns", partial(definite, 512, 512, columns=64), triangular, gradients=2)
