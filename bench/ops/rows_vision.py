"""Warping, resizing and boxes."""

from functools import partial

import torch
import torch.nn.functional as F
from table import row
from torch import rand, randint, randn
from torchvision import ops


def warp(*shape: int) -> list[torch.Tensor]:
    """Images, and a grid that turns and shifts them a little."""
    rank = len(shape) - 2
    theta = torch.eye(rank, rank + 1) + randn(shape[0], rank, rank + 1) / 10
    return [randn(shape), F.affine_grid(theta, list(shape), align_corners=False)]


def boxes(count: int) -> torch.Tensor:
    corners = rand(count, 2) * 400
    return torch.cat([corners, corners + 10 + rand(count, 2) * 100], 1)


def scored(count: int, classes: int = 0) -> list[torch.Tensor]:
    return [boxes(count), torch.randperm(count) / count, *([randint(classes, [count])] if classes else [])]


def regions(count: int) -> list[torch.Tensor]:
    return [randn(2, 256, 64, 64), torch.cat([randint(2, [count, 1]), boxes(count)], 1)]


sample = partial(F.grid_sample, align_corners=False)
for shape in [(8, 3, 224, 224), (4, 64, 64, 64), (2, 8, 32, 32, 32)]:
    row("grid_sample", str(list(shape)), partial(warp, *shape), sample, gradients=2)
cubic = partial(sample, mode="bicubic", padding_mode="reflection")
row("grid_sample_cubic", "[4, 3, 224, 224]", partial(warp, 4, 3, 224, 224), cubic, gradients=2)

double = partial(F.interpolate, scale_factor=2, mode="bicubic")
row("upsample_cubic", "[4, 3, 224, 224], doubled", lambda: [randn(4, 3, 224, 224)], double, gradients=1)
row("upsample_cubic", "[4, 64, 32, 32], doubled", lambda: [randn(4, 64, 32, 32)], double, gradients=1)
shrink = partial(F.interpolate, size=224, mode="bilinear", antialias=True)
row("upsample_antialias", "[2, 3, 768, 1024] to 224", lambda: [randn(2, 3, 768, 1024)], shrink, gradients=1)
row("pixel_shuffle", "[4, 64, 64, 64]", lambda: [randn(4, 64, 64, 64)], lambda x: F.pixel_shuffle(x, 2), gradients=1)
row("pixel_unshuffle", "[4, 16, 128, 128]", lambda: [randn(4, 16, 128, 128)], lambda x: F.pixel_unshuffle(x, 2), 1)

for count in (100, 5000):
    row("nms", f"{count} boxes", partial(scored, count), partial(ops.nms, iou_threshold=0.5))
row("nms_classes", "5000 boxes, 80 classes", partial(scored, 5000, 80), partial(ops.batched_nms, iou_threshold=0.5))
align = partial(ops.roi_align, output_size=7, spatial_scale=0.125, sampling_ratio=2)
for count in (4, 256):
    row("roi_align", f"[2, 256, 64, 64], {count} boxes", partial(regions, count), align, gradients=1)
