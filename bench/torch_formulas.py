"""The PyTorch twins of formulas.c and llama.c."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

Shape = tuple[int, ...]
Formula = Callable[[Tensor, Tensor, Tensor], Tensor]


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight


def rotary(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    halves = a.chunk(2, -1)
    return a * b + torch.cat([-halves[1], halves[0]], -1) * c


def focal(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    p, t = torch.sigmoid(a), torch.sigmoid(b)
    miss = p * (1 - t) + (1 - p) * t
    return miss.square() * (functional.softplus(a) - a * t) * c


def lstm_gates(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    entry, forget, candidate, output = torch.chunk(a + c, 4, -1)
    cell = torch.sigmoid(forget) * b + torch.sigmoid(entry) * torch.tanh(candidate)
    return torch.sigmoid(output) * torch.tanh(cell)


def gelu_gate(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    x = a + c
    return x * 0.5 * (((x + x * x * x * 0.044715) * 0.79788456).tanh() + 1) * b


def standardized(a: Tensor, b: Tensor, c: Tensor, axes: Shape) -> Tensor:
    centred = a - a.mean(axes, keepdim=True)
    return centred / (centred.square().mean(axes, keepdim=True) + 1e-5).sqrt() * b + c


def short_softmax(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    scores = a + c
    powers = (scores - scores.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True) * b


def cosine(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    x = a * c
    lengths = x.square().sum(-1, keepdim=True) * b.square().sum(-1, keepdim=True)
    return (x * b).sum(-1, keepdim=True) / lengths.sqrt()


def huber(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    error = (a - b).abs()
    return (torch.where(error < 1, error.square() * 0.5, error - 0.5) * c).mean(0)


IMAGES, CHANNELS = (32, 64, 40, 40), (64, 1, 1)
FORMULAS: dict[str, tuple[Formula, Shape, Shape, Shape]] = {
    "mish": (
        lambda a, b, c: a * functional.softplus(a).tanh() * b * c,
        (32, 128, 32, 32),
        (128, 1, 1),
        (32, 128, 1, 1),
    ),
    "rms_gate": (lambda a, b, c: functional.silu(rms_norm(a, c)) * b, (2048, 2048), (2048, 2048), (2048,)),
    "rotary": (rotary, (8, 16, 512, 64), (512, 64), (512, 64)),
    "focal": (focal, (50000, 80), (50000, 80), (80,)),
    "lstm_gates": (lstm_gates, (1024, 4096), (1024, 1024), (4096,)),
    "gelu_gate": (gelu_gate, (3000, 1000), (3000, 1000), (1000,)),
    "row_norm": (lambda a, b, c: standardized(a, b, c, (-1,)), (10000, 300), (300,), (300,)),
    "image_norm": (lambda a, b, c: standardized(a, b, c, (0, 2, 3)).relu(), IMAGES, CHANNELS, CHANNELS),
    "pixel_norm": (lambda a, b, c: standardized(a, b, c, (1,)), IMAGES, CHANNELS, CHANNELS),
    "short_softmax": (short_softmax, (200000, 17), (200000, 17), (17,)),
    "cosine": (cosine, (1000, 4000), (1000, 4000), (4000,)),
    "huber": (huber, (30000, 100), (30000, 100), (30000, 1)),
}


class DecoderBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Linear(576, out, bias=False) for out in (576, 192, 192, 576))
        self.gate, self.up = (nn.Linear(576, 1536, bias=False) for _ in range(2))
        self.down = nn.Linear(1536, 576, bias=False)
        self.first_norm, self.second_norm = (nn.Parameter(torch.ones(576)) for _ in range(2))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        h = rms_norm(x, self.first_norm)
        q, k, v = (layer(h).unflatten(2, (-1, 64)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        q, k = rotary(q, cos, sin), rotary(k, cos, sin)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.o(attended.transpose(1, 2).flatten(2))
        h = rms_norm(x, self.second_norm)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


class Llama(nn.Module):
    """Its logits have one row per token."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(49152, 576)
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.blocks = nn.ModuleList(DecoderBlock() for _ in range(30))
        self.norm = nn.Parameter(torch.ones(576))
        self.angles = nn.Buffer(torch.outer(torch.arange(1024.0), 1e5 ** -(torch.arange(0, 64, 2) / 64)).repeat(1, 2))

    def forward(self, ids: Tensor) -> Tensor:
        x, angles = self.embedding(ids), self.angles[: ids.shape[1]]
        cos, sin = angles.cos(), angles.sin()
        for block in self.blocks:
            x = block(x, cos, sin)
        return functional.linear(rms_norm(x, self.norm), self.embedding.weight).flatten(0, 1)
