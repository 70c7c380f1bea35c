"""The PyTorch twins of the workloads in workloads.c."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_formulas import Llama


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 10))


def convnet() -> nn.Module:
    net = nn.Sequential()
    for before, after in ((1, 32), (32, 64)):
        net.append(nn.Conv2d(before, after, 3, padding=1, bias=False)).append(nn.BatchNorm2d(after))
        net.append(nn.ReLU(inplace=True)).append(nn.MaxPool2d(2))
    return net + nn.Sequential(nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Dropout(0.25), nn.Linear(128, 10))


def groupnet() -> nn.Module:
    net, before = nn.Sequential(), 3
    for after, groups, stride in ((27, 3, 1), (45, 5, 2), (45, 5, 1), (91, 7, 2), (91, 7, 1), (143, 11, 2)):
        net.append(nn.Sequential(nn.Conv2d(before, after, 3, stride, 1), nn.GroupNorm(groups, after), nn.SiLU()))
        before = after
    return net + nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(before, 37))


def published(name: str, **options: Any) -> nn.Module:
    from torchvision.models import get_model  # slow to import, so only for those that need it

    return get_model(name, **options)


def small_resnet18() -> nn.Module:
    net = published("resnet18", num_classes=10)
    net.conv1, net.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    return net


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.join = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.join(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt2(nn.Module):
    """The 124M model with a tied head and a padded vocabulary. Its logits have one row per token."""

    def __init__(self) -> None:
        super().__init__()
        self.wte, self.wpe = nn.Embedding(50304, 768), nn.Embedding(1024, 768)
        self.body = nn.Sequential(*(TransformerBlock(768, 12) for _ in range(12)), nn.LayerNorm(768))
        nn.init.normal_(self.wte.weight, std=0.02)

    def forward(self, ids: Tensor) -> Tensor:
        hidden = self.body(self.wte(ids) + self.wpe.weight[: ids.shape[1]])
        return torch.flatten(functional.linear(hidden, self.wte.weight), 0, 1)


@dataclass(frozen=True)
class Workload:
    model: Callable[[], nn.Module]
    classes: int
    cpu_input: tuple[int, ...]
    cuda_input: tuple[int, ...]
    tokens: bool = False


WORKLOADS = {
    "mlp": Workload(mlp, 10, (32, 64), (32, 64)),
    "convnet": Workload(convnet, 10, (128, 1, 28, 28), (128, 1, 28, 28)),
    "resnet18": Workload(small_resnet18, 10, (64, 3, 32, 32), (128, 3, 32, 32)),
    "resnet50": Workload(lambda: published("resnet50"), 1000, (16, 3, 224, 224), (256, 3, 224, 224)),
    "mobilenet_v2": Workload(lambda: published("mobilenet_v2"), 1000, (16, 3, 224, 224), (256, 3, 224, 224)),
    "gpt2": Workload(Gpt2, 50304, (4, 64), (16, 1024), tokens=True),
    "groupnet": Workload(groupnet, 37, (32, 3, 64, 64), (256, 3, 64, 64)),
    "llama": Workload(Llama, 49152, (2, 128), (8, 1024), tokens=True),
}
