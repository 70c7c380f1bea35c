"""Times skiff's loader beside torchvision's ImageFolder and DataLoader, with one worker on each core.

torchvision runs both ways that it recommends: Pillow images, and uint8 tensors from its own decoder.
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, RandomSampler
from torchvision.datasets import ImageFolder
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

# name: height, width, files, batch size
PHOTOS = {"imagenet": (375, 500, 512, 32), "camera": (3000, 4000, 16, 2)}
WORKLOADS = ["imagenet-train", "imagenet-jitter", "imagenet-eval", "camera-train"]


def make_photos(folder: Path, height: int, width: int, files: int) -> None:
    """Noise at every scale, which at quality 90 compresses about as photographs do."""
    random = np.random.default_rng(0)
    for index in range(files):
        path = folder / str(index % 4) / f"{index}.jpg"
        if path.exists():
            continue
        pixels = np.full((height, width, 3), 128, np.float32)
        for cell, strength in ((1, 0.12), (4, 0.2), (16, 0.3), (64, 0.6)):
            noise = Image.fromarray(random.integers(0, 256, (height // cell, width // cell, 3), np.uint8))
            pixels += strength * (np.asarray(noise.resize((width, height)), np.float32) - 128)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)


def decode_tensor(path: str) -> torch.Tensor:
    return decode_image(path, ImageReadMode.RGB)


def time_torch(folder: Path, recipe: str, workers: int, batch_size: int, epochs: int, tensors: bool) -> float:
    steps: list[Any] = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    if recipe == "eval":
        steps = [v2.Resize(256), v2.CenterCrop(224)]
    if recipe == "jitter":
        steps.append(v2.ColorJitter(0.4, 0.4, 0.4, 0.1))
    steps += [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    steps.append(v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], inplace=True))
    dataset = ImageFolder(folder, v2.Compose(steps))
    if tensors:
        dataset.loader = decode_tensor
    # One long pass, whose first epoch is not timed, spares DataLoader its pause between epochs.
    sampler = RandomSampler(dataset, num_samples=len(dataset) * (epochs + 1))
    start, images = 0.0, -len(dataset)
    for x, _ in DataLoader(dataset, batch_size, sampler=sampler, num_workers=workers):
        images += len(x)
        if images == 0:
            start = time.perf_counter()
        end = time.perf_counter()
    return images / (end - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the build of loader.c")
    parser.add_argument("folder", type=Path, help="where the photos are made")
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help=" ".join(WORKLOADS))
    parser.add_argument("--epochs", type=int, default=3, help="timed; 0 only makes the photos")
    arguments = parser.parse_args()
    workers = len(os.sched_getaffinity(0))
    for workload in arguments.workloads:
        kind, recipe = workload.split("-")
        height, width, files, batch_size = PHOTOS[kind]
        make_photos(arguments.folder / kind, height, width, files)
        if arguments.epochs == 0:
            continue
        run = (arguments.folder / kind, recipe, workers, batch_size, arguments.epochs)
        rates = {
            "skiff": float(subprocess.check_output([arguments.program, *map(str, run)])),
            "pillow": round(time_torch(*run, tensors=False), 1),
            "tensor": round(time_torch(*run, tensors=True), 1),
        }
        ratio = round(rates["skiff"] / max(rates["pillow"], rates["tensor"]), 2)
        print(json.dumps({"workload": workload, "workers": workers, **rates, "ratio": ratio}), flush=True)


if __name__ == "__main__":
    main()
