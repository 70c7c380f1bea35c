"""Losses, recurrent layers and L-BFGS."""

from functools import partial

import torch
import torch.nn.functional as F
from table import row
from torch import nn, rand, randint, randn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


def speech(steps: int, batch: int, classes: int, labels: int) -> list[torch.Tensor]:
    return [randn(steps, batch, classes), randint(1, classes, [batch, labels])]


def ctc_loss(x: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return F.ctc_loss(x.log_softmax(2), targets, [len(x)] * len(targets), [targets.shape[1]] * len(targets))


def masks() -> list[torch.Tensor]:
    return [randn(4, 21, 128, 128), randint(21, [4, 128, 128]).masked_fill(rand(4, 128, 128) < 0.1, 255)]


def sequences(batch: int) -> list[torch.Tensor]:
    return [randn(50, batch, 128), randint(1, 51, [batch])]


def packed(layer: nn.Module, x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    return pad_packed_sequence(layer(pack_padded_sequence(x, lengths, enforce_sorted=False))[0], total_length=len(x))[0]


def bowl(size: int) -> list[torch.Tensor]:
    return [randn(size, dtype=torch.float64), torch.logspace(-3, 0, size, dtype=torch.float64)]


def minimized(start: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    x = start.clone().requires_grad_()

    def closure() -> torch.Tensor:
        x.grad = None
        loss = (x.square() * weights).sum()
        loss.backward()
        return loss.detach()

    torch.optim.LBFGS([x], line_search_fn="strong_wolfe").step(closure)
    return x


row("ctc_loss", "[200, 32, 32], 40 labels", partial(speech, 200, 32, 32, 40), ctc_loss, gradients=1)
row("ctc_loss", "[100, 8, 1000], 20 labels", partial(speech, 100, 8, 1000, 20), ctc_loss, gradients=1)
row("cross_entropy_ignore", "[4, 21, 128, 128]", masks, partial(F.cross_entropy, ignore_index=255), gradients=1)
gru, lstm = nn.GRU(128, 256), nn.LSTM(128, 256)
for batch in (1, 32):
    row("gru", f"[50, {batch}, 128] to 256", partial(sequences, batch), lambda x, _: gru(x)[0], 1, same_result=False)
for name, layer in (("gru_lengths", gru), ("lstm_lengths", lstm)):
    row(name, "[50, 32, 128] to 256", partial(sequences, 32), partial(packed, layer), gradients=1, same_result=False)
for size in (10_000, 500_000):
    row("lbfgs", f"20 iterations on {size} f64", partial(bowl, size), minimized)
