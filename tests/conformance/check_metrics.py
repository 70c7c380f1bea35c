"""Event files through TensorBoard's own reader, and scalars.csv through Python's."""

import csv
import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

from skiff import Skiff
from tally import Tally

sk = Skiff()
tally = Tally()
TAG = 'loss/"träin", smoothed'


def log_run(folder: Path, steps: range, slope: float, resume_step: int = 0) -> None:
    metrics = sk.metrics_new(folder, resume_step=resume_step)
    for step in steps:
        sk.metrics_scalar(metrics, TAG, step, slope * step)
    sk.metrics_free(metrics)


def check_scalars(folder: Path, expected: list[tuple[int, float]]) -> None:
    events = event_accumulator.EventAccumulator(str(folder)).Reload()
    assert [(event.step, event.value) for event in events.Scalars(TAG)] == expected
    served = plugin_event_accumulator.EventAccumulator(str(folder)).Reload()
    assert [(event.step, event.tensor_proto.float_val[0]) for event in served.Tensors(TAG)] == expected
    with (folder / "scalars.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [(int(row["step"]), float(row["value"])) for row in rows if row["tag"] == TAG] == expected


def check_image(folder: Path, channels: int) -> None:
    pixels = np.random.default_rng(0).integers(0, 256, (channels, 5, 7), np.uint8)
    metrics = sk.metrics_new(folder)
    sk.metrics_image(metrics, "bytes", 2**40, pixels)
    sk.metrics_image(metrics, "fractions", 2**40, pixels / 255)
    events = event_accumulator.EventAccumulator(str(folder)).Reload()
    sk.metrics_free(metrics)
    for tag in ("bytes", "fractions"):
        (event,) = events.Images(tag)
        assert (event.step, event.height, event.width) == (2**40, 5, 7)
        decoded = np.asarray(Image.open(io.BytesIO(event.encoded_image_string)))
        np.testing.assert_array_equal(decoded.reshape(5, 7, channels), pixels.transpose(1, 2, 0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        run = Path(temporary, "run")
        with tally.case("scalars"):
            log_run(run, range(10), 0.5)
            check_scalars(run, [(step, 0.5 * step) for step in range(10)])
        with tally.case("a resumed run replaces the steps that it repeats"):
            log_run(run, range(6, 12), 2, resume_step=6)
            check_scalars(run, [(step, (0.5 if step < 6 else 2) * step) for step in range(12)])
        for count in (1, 3, 4):
            with tally.case(f"an image with {count} channels"):
                check_image(Path(temporary, str(count)), count)
    tally.finish()
