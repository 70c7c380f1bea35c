"""Runs the finetune and classify examples: published weights, a kill, an exact resume, and the result in PyTorch."""

import csv
import logging
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchvision.models import resnet18
from torchvision.transforms import v2

from skiff import ROOT
from tally import Tally

tally = Tally()
logging.getLogger("tensorboard").setLevel(logging.ERROR)
PROGRAMS = Path(os.environ.get("SKIFF_LIB", ROOT / "build/lib/libskiff.so")).parent.parent / "bin"
CLASSES = ["checks", "level stripes", "upright stripes"]
SIZE, STEPS = 64, 24


def make_photos(root):
    random = np.random.default_rng(0)
    for index in range(60):
        rows, columns = np.sin(np.indices(random.integers(70, 140, 2).tolist()) * random.uniform(0.3, 0.6))
        pattern = (rows * columns, rows, columns)[index % 3][..., None] * random.uniform(40, 120, 3)
        path = root / CLASSES[index % 3] / f"{index}.{'png' if index % 2 else 'JPG'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((128 + pattern + random.normal(0, 8, pattern.shape)).clip(0, 255).astype(np.uint8)).save(path)


def finetune(photos, out):
    options = f"--size {SIZE} --batch 8 --epochs 4 --save-every 2 --device cpu".split()
    return subprocess.Popen([PROGRAMS / "finetune", photos, "--out", out, *options], stdout=subprocess.PIPE, text=True)


def points(out):
    """Tag, step and value of each row of the CSV file."""
    with (out / "scalars.csv").open() as file:
        return [(row["tag"], row["step"], row["value"]) for row in csv.DictReader(file)]


def kill_after(process, out, rows):
    curves = out / "scalars.csv"
    while process.poll() is None and not (curves.exists() and len(points(out)) >= rows):
        time.sleep(0.005)
    process.kill()
    assert process.wait() == -signal.SIGKILL


with tempfile.TemporaryDirectory() as folder:
    photos, whole, broken = (Path(folder, name) for name in ("photos", "whole", "broken"))
    make_photos(photos)

    with tally.case("the published model learns the new classes"):
        output = finetune(photos, whole).communicate()[0]
        assert float(re.findall(r"accuracy ([\d.]+)%", output)[-1]) > 90, output
        assert (whole / "classes.txt").read_text().splitlines() == CLASSES

    with tally.case("a run that was killed three times ends with the same weights and curves"):
        for rows in (4, 8, 17):
            kill_after(finetune(photos, broken), broken, rows)
        assert "resuming after step" in finetune(photos, broken).communicate()[0]
        assert (broken / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()
        assert points(broken) == points(whole)
        losses = EventAccumulator(str(broken)).Reload().Scalars("train/loss")
        assert [point.step for point in losses] == list(range(1, STEPS + 1))

    with tally.case("PyTorch loads the result, and agrees with classify"):
        model = resnet18(num_classes=len(CLASSES)).eval()
        model.load_state_dict(safetensors.torch.load_file(whole / "model.safetensors"), strict=True)
        steps = [v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Resize(SIZE * 100 // 95, Image.Resampling.BICUBIC)]
        steps += [v2.CenterCrop(SIZE), v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
        for photo in sorted(photos.glob("*/?.*")):
            command = [PROGRAMS / "classify", photo, "--weights", whole, "--labels", whole / "classes.txt"]
            output = subprocess.check_output([*map(str, command), "--size", str(SIZE), "--device", "cpu"], text=True)
            ours = {name: float(percent) for percent, name in re.findall(r"([\d.]+)% +\d+  (.*)", output)}
            theirs = model(v2.Compose(steps)(Image.open(photo))[None]).softmax(1)[0].detach() * 100
            np.testing.assert_allclose([ours[name] for name in CLASSES], theirs, atol=0.1)
tally.finish()
