"""Trains four small models for ten steps in PyTorch, in f64, and writes their losses and final weights for the tests.

The first weights and the batches come from a generator that tests/numbers.c repeats, so no file has to hold them.
"""

import math
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock
from transformers import GPT2Config, GPT2Model

FOLDER = Path(__file__).resolve().parent.parent / "tests/models/references"
STEPS = 10
WORD = 2**64


class SplitMix:
    def __init__(self, seed: int) -> None:
        self.state = seed

    def fraction(self) -> float:
        bits = self.state = (self.state + 0x9E3779B97F4A7C15) % WORD
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % WORD
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % WORD
        return ((bits ^ bits >> 31) >> 11) * 2.0**-53

    def tensor(self, shape: tuple[int, ...], low: float, high: float) -> Tensor:
        return torch.tensor([low + (high - low) * self.fraction() for _ in range(math.prod(shape))]).reshape(shape)


def resnet() -> nn.Module:
    shortcut = nn.Sequential(nn.Conv2d(8, 12, 1, 2, bias=False), nn.BatchNorm2d(12))
    stem = (nn.Conv2d(3, 8, 3, 1, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    head = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 5))
    return nn.Sequential(*stem, BasicBlock(8, 8), BasicBlock(8, 12, 2, shortcut), *head)


class UNet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.top = self.stage(3, width)
        self.middle = self.stage(width, 2 * width)
        self.bottom = self.stage(2 * width, 2 * width)
        self.merge_middle = self.stage(4 * width, 2 * width)
        self.up = nn.ConvTranspose2d(2 * width, width, 2, 2)
        self.merge_top = self.stage(2 * width, width)
        self.head = nn.Conv2d(width, 5, 1)

    @staticmethod
    def stage(channels: int, out: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(channels, out, 3, 1, 1), nn.GroupNorm(2, out), nn.SiLU())

    def forward(self, x: Tensor) -> Tensor:
        top = self.top(x)
        middle = self.middle(F.max_pool2d(top, 2))
        bottom = F.interpolate(self.bottom(F.avg_pool2d(middle, 2)), scale_factor=2, mode="bilinear")
        middle = self.merge_middle(torch.cat([middle, bottom], 1))
        return self.head(self.merge_top(torch.cat([top, self.up(middle)], 1)))


class Recurrent(nn.LSTM):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x)[0]


def lstm() -> nn.Module:
    layers = Recurrent(6, 7, 2, batch_first=True, bidirectional=True)
    return nn.Sequential(nn.Embedding(13, 6), layers, nn.Linear(14, 13))


class Gpt(GPT2Model):
    def __init__(self) -> None:
        dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
        sizes = {"vocab_size": 13, "n_positions": 24, "n_embd": 12, "n_layer": 2, "n_head": 3}
        super().__init__(GPT2Config.from_dict({**sizes, **dropouts, "bos_token_id": 0, "eos_token_id": 0}))

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return F.linear(super().forward(x).last_hidden_state, self.wte.weight)


def image_loss(model: nn.Module, random: SplitMix) -> Tensor:
    logits = model(random.tensor((4, 3, 16, 16), -1, 1))
    return F.cross_entropy(logits, random.tensor((4, *logits.shape[2:]), 0, 5).long())


def token_loss(model: nn.Module, random: SplitMix) -> Tensor:
    tokens = random.tensor((4, 25), 0, 13).long()
    return F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())


def train(name: str, model: nn.Module, loss_of: Callable[[nn.Module, SplitMix], Tensor], adamw: bool) -> None:
    random = SplitMix(1)
    for parameter in model.parameters():
        reach = 1 if parameter.ndim == 1 else 1.5 / math.sqrt(parameter[0].numel())
        parameter.data = random.tensor(parameter.shape, -reach, reach)
    # A larger eps keeps Adam from blowing up the rounding noise of gradients that are zero in theory.
    optimizer = (
        torch.optim.AdamW(model.parameters(), 0.01, eps=1e-4, weight_decay=0.1)
        if adamw
        else torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=0.01)
    )
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(model.train(), random)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    save_file({**model.state_dict(), "losses": torch.tensor(losses)}, FOLDER / f"{name}.safetensors")


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)
    FOLDER.mkdir(exist_ok=True)
    train("resnet", resnet(), image_loss, adamw=False)
    train("unet", UNet(4), image_loss, adamw=False)
    train("lstm", lstm(), token_loss, adamw=True)
    train("gpt", Gpt(), token_loss, adamw=True)


if __name__ == "__main__":
    main()
