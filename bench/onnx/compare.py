"""Times imported transformers beside ONNX Runtime, in turns of a few calls, and prints the medians."""

import logging
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/conformance"))
from skiff import Skiff

SECONDS = 6  # for each model
SETTLE_SECONDS = 0.05  # for the threads of the side that ran last to stop spinning
SHAPES = {"input_features": (1, 80, 3000)}  # any other input is 32 tokens


def export_models(folder: Path) -> list[Path]:
    """MiniLM-L6 and Whisper tiny's encoder, with random weights, as PyTorch exports them by default."""
    import torch
    import transformers

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    bert = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    minilm = transformers.BertModel(bert, add_pooling_layer=False).eval()
    whisper = transformers.WhisperModel(transformers.WhisperConfig()).encoder.eval()
    for name, model, inputs in [
        ("minilm", minilm, (torch.randint(1000, (1, 32)), torch.ones(1, 32, dtype=torch.long))),
        ("whisper", whisper, (torch.randn(SHAPES["input_features"]),)),
    ]:
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.add_(torch.randn_like(parameter), alpha=0.01)  # the exporter drops biases of zeros
        torch.onnx.export(model, inputs, folder / f"{name}.onnx", verbose=False)
    return sorted(folder.glob("*.onnx"))


def time_turn(call: Callable[[], Any]) -> float:
    time.sleep(SETTLE_SECONDS)
    call()
    count, start = 0, time.perf_counter()
    while count == 0 or time.perf_counter() - start < 0.1:
        call()
        count += 1
    return (time.perf_counter() - start) / count


def compare(sk: Skiff, path: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0))))
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    random = np.random.default_rng(0)
    feed: dict[str, Any] = {
        port.name: random.standard_normal(port.shape, np.float32)
        if port.type == "tensor(float)"
        else np.ones((1, 32), np.int64)
        for port in session.get_inputs()
    }
    net = sk.onnx_import_with(path, allow_folded=True)
    sk.module_train(net, False)
    sk.set_grad(False)
    inputs = [sk.tensor(value) for value in feed.values()]

    def ours() -> Any:
        with sk.scope():
            output = sk.struct("tensor")
            sk.forward_many(net, inputs, len(inputs), output, 1)
            return sk.numpy(output)

    np.testing.assert_allclose(ours(), session.run(None, feed)[0], atol=2e-3)
    turns, start = [], time.perf_counter()
    while time.perf_counter() - start < SECONDS:
        turns.append((time_turn(ours), time_turn(lambda: session.run(None, feed))))
    own, theirs = (statistics.median(side) * 1e3 for side in zip(*turns, strict=True))
    print(f"{path.stem}: {own:.2f} ms, {own / theirs:.2f} times ONNX Runtime's {theirs:.2f} ms")
    sk.module_free(net)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for path in [Path(name) for name in sys.argv[1:]] or export_models(Path(folder)):
            compare(Skiff(), path)


if __name__ == "__main__":
    main()
