"""The table of timed ops, which each rows_TOPIC.py adds to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch


@dataclass
class Row:
    op: str  # the name of an OP() in calls_TOPIC.c
    detail: str
    inputs: Callable[[], Sequence[torch.Tensor]]
    theirs: Callable[..., torch.Tensor]
    gradients: int  # the first so many inputs get one
    same_result: bool


ROWS: list[Row] = []


def row(
    op: str,
    detail: str,
    inputs: Callable[[], Sequence[torch.Tensor]],
    theirs: Callable[..., torch.Tensor],
    gradients: int = 0,
    same_result: bool = True,
) -> None:
    """Adds a forward row, and with `gradients` a second that runs backward too.

    Both sides get the same inputs. Their results must agree, unless each side draws weights of its own.
    """
    ROWS.extend(Row(op, detail, inputs, theirs, count, same_result) for count in sorted({0, gradients}))
