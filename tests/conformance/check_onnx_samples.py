"""Exports every op sample for every target, and compares the graph's results with ours at three batch sizes."""

import ctypes
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnx_targets import Array, assert_close, load
from skiff import Skiff, SkiffError
from tally import Tally

sk = Skiff()
tally = Tally()
Handle = sk.headers.types["skf_tensor"]
library = ctypes.CDLL(str(Path(sk.library._name).with_name("libsamples.so")))
RANDOM, READS = 1, 8
VARIANTS = [("STANDARD", 0), ("STANDARD", 21), ("TENSORRT", 0), ("POPART", 0)]
NEVER = {"ctc_loss", "nms", "solve", "solve_triangular", "inverse", "slogdet", "cholesky"}
REFUSED = {
    "STANDARD": {"randint", "randperm", "multinomial"},
    "TENSORRT": {"randint", "randperm", "multinomial", "dropout"},
    "POPART": {"randint", "randperm", "multinomial", "dropout", "scatter_add", "index_add", "fake_quantize"},
}


class Sample(ctypes.Structure):
    """The start of a row of tests/samples/sample.h."""

    _fields_ = (
        ("op", ctypes.c_char_p),
        ("text", ctypes.c_char_p),
        ("file", ctypes.c_char_p),
        ("line", ctypes.c_int),
        ("traits", ctypes.c_uint32),
        ("call", ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.POINTER(Handle))),
    )


def samples() -> Iterator[Sample]:
    library.sample_at.restype = ctypes.POINTER(Sample)
    for index in itertools.count():
        if not (row := library.sample_at(ctypes.c_size_t(index))):
            return
        yield row.contents


def inputs_of(row: Sample) -> list[Array]:
    """A row without inputs gets one that it ignores."""
    handles = (Handle * 16)()
    library.sample_inputs(ctypes.byref(row), sk.F32, handles)
    return [sk.numpy(t) for t in handles[: library.sample_input_count(ctypes.byref(row))]] or [np.ones(2, np.float32)]


def ours(row: Sample, inputs: Sequence[Array]) -> Array:
    return sk.numpy(Handle(row.call((Handle * len(inputs))(*map(sk.tensor, inputs)))))


def with_batch(row: Sample, inputs: list[Array], fixed: set[int], batch: int) -> list[Array] | None:
    """The inputs at another batch size, if the sample takes them."""
    resized = [x if i in fixed else x[np.arange(1, batch + 1) % len(x)] for i, x in enumerate(inputs)]
    try:
        ours(row, resized)
    except SkiffError:
        return None
    return resized


def indexing_refusal(row: Sample, target: str, opset: int) -> str:
    """What the error says of an indexing op that cannot be exported, which is not always the sample's own."""
    if row.traits & READS:
        return "reads a value"
    if row.op.endswith(b"shift"):
        return "" if target == "STANDARD" else "only the standard target shifts"
    if opset < 18 and (row.op in (b"bitwise_and", b"bitwise_xor", b"bitwise_not") or b"SCATTER_AM" in row.text):
        return "opset 18"
    adds = row.op == b"scatter_reduce" or b".accumulate" in row.text or b".output_size" in row.text
    return "opset 1" if adds and target == "POPART" else ""


def check(row: Sample, target: str, opset: int, path: Path) -> bool:
    """Returns whether the batch was dynamic."""
    inputs = inputs_of(row)
    batch = inputs[0].shape[:1]
    fixed = {i for i, x in enumerate(inputs) if x.shape[:1] != batch}
    others = [with_batch(row, inputs, fixed, size) for size in (batch[0] + 3, 1)] if any(batch) else [None]
    dynamic = others[0] is not None

    def forward(_: int, x: Any, y: Any) -> None:
        y[0] = Handle(row.call(x))

    refused = row.op.decode() in REFUSED[target] | NEVER or (row.op == b"attention" and row.traits & RANDOM)
    if row.op in (b"grid_sample", b"roi_align"):
        refused = target == "POPART" or (inputs[0].ndim == 5 and opset < 20)
    reason = indexing_refusal(row, target, opset)
    refused = refused or reason
    try:
        sk.onnx_export_many(
            path, container, forward, inputs, len(inputs), 1,
            target=getattr(sk, f"ONNX_{target}"), opset=opset, dynamic_batch=dynamic,
            input_names=",".join(f"x{i}" for i in range(len(inputs))), fixed_inputs=",".join(f"x{i}" for i in fixed),
        )  # fmt: skip
    except SkiffError as error:
        assert refused and error.status == sk.EUNSUPPORTED and (reason or row.op.decode()) in str(error), str(error)
        return False
    assert not refused, "was not refused"
    run = load(path, target)
    for case in [inputs, *filter(None, others if dynamic else [])]:
        actual, expected = run(case)[0], ours(row, case)
        if not row.traits & RANDOM:
            assert_close(actual, expected)
            continue
        # Only the distributions can agree: by their quantiles' worst distance, which chance keeps under this bound.
        assert actual.shape == expected.shape and actual.dtype == expected.dtype
        below = [np.searchsorted(np.sort(t, axis=None), expected, side="right") / t.size for t in (actual, expected)]
        assert np.abs(below[0] - below[1]).max() < (0.5 if b"axes" in row.text else 0.17)
    return dynamic


container = sk.module_new(None, 0)
dynamic_count = 0
with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
    for sample, (name, version) in itertools.product(samples(), VARIANTS):
        with tally.case(f"{sample.file.decode()}:{sample.line} {sample.op.decode()} {name} {version}"), sk.scope():
            dynamic_count += check(sample, name, version, Path(folder, "sample.onnx"))
print(f"{dynamic_count} of the graphs had a dynamic batch")
tally.finish()
