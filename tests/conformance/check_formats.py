"""Exchanges files with NumPy and the safetensors package, and reads those of torch.save and Python's csv."""

import argparse
import csv
import itertools
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

from skiff import NUMPY_DTYPES, Skiff, SkiffError
from tally import Tally

sk = Skiff()
tally = Tally()
random = np.random.default_rng(0)
WIDENED = {"int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}
SHAPES = [(), (5,), (0, 3), (2, 3, 4), (2, 1, 2, 1, 2, 1, 2, 3)]


def sample(dtype, shape):
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(random.integers(limits.min, min(limits.max, 2**63 - 1), shape, dtype))
    return np.asarray(random.normal(size=shape) > 0 if dtype == "bool" else random.normal(size=shape), dtype)


def assert_refused(status, text, call, *arguments):
    try:
        call(*arguments)
    except SkiffError as error:
        assert error.status == status and text in str(error), str(error)
    else:
        raise AssertionError("it was accepted")


def check_npy(path):
    dtypes = [*NUMPY_DTYPES.values(), *WIDENED]
    for dtype, shape, order, endian, version in itertools.product(dtypes, SHAPES, "CF", "<>", (1, 2, 3)):
        with tally.case(f"read {endian}{dtype} {shape} {order} version {version}"), sk.scope():
            array = sample(dtype, shape)
            with path.open("wb") as file:
                np.lib.format.write_array(file, array.astype(array.dtype.newbyteorder(endian), order), (version, 0))
            expected = array.astype(WIDENED.get(dtype, dtype))
            np.testing.assert_array_equal(sk.numpy(sk.npy_read(path)), expected, strict=True)
    for dtype, shape in itertools.product(NUMPY_DTYPES.values(), SHAPES):
        with tally.case(f"write {dtype} {shape}"), sk.scope():
            array = sample(dtype, shape)
            sk.npy_write(path, sk.permute(array, range(array.ndim)[::-1]))
            np.testing.assert_array_equal(np.load(path), array.T, strict=True)
    for other in ("complex64", "U3", "object", "datetime64[s]", "longdouble", "f4,i4"):
        with tally.case(f"refuse {other}"):
            np.save(path, np.zeros(2, other))
            assert_refused(sk.EUNSUPPORTED, path.name, sk.npy_read, path)
    with tally.case("refuse npz"):
        np.savez(path.with_suffix(".npz"), x=np.zeros(2))
        assert_refused(sk.EFORMAT, ".npz archive", sk.npy_read, path.with_suffix(".npz"))


def identity(_module, x):
    return x


def check_safetensors(path):
    arrays = {f"{dtype}_é_{len(shape)}": sample(dtype, shape) for dtype in NUMPY_DTYPES.values() for shape in SHAPES}
    module = sk.module_new(identity, 0)
    for name, array in arrays.items():
        sk.module_add_buffer(module, name, np.zeros_like(array))
    with tally.case("safetensors from the package"), sk.scope():
        safetensors.numpy.save_file(arrays, path, {"note": 'a "quoted" line\n'})
        sk.load(path, module)
        for name, array in arrays.items():
            np.testing.assert_array_equal(sk.numpy(sk.module_tensor(module, name)), array, strict=True)
    with tally.case("safetensors to the package"):
        path.unlink()
        sk.save(path, module)
        saved = safetensors.numpy.load_file(path)
        assert saved.keys() == arrays.keys()
        for name, array in arrays.items():
            np.testing.assert_array_equal(saved[name], array, strict=True)
    sk.module_free(module)

    module = sk.module_new(identity, 0)
    weight = sk.module_add_buffer(module, "w", sk.zeros((2, 3), dtype=sk.BF16))
    for dtype in (torch.bfloat16, torch.float16, torch.int16, torch.uint16, torch.uint32, torch.uint64):
        with tally.case(f"safetensors {dtype} through bf16"):
            expected = torch.randint(0, 200, (2, 3)).to(dtype)
            safetensors.torch.save_file({"w": expected}, path)
            sk.load(path, module)
            np.testing.assert_array_equal(sk.numpy(weight), expected.float())
            sk.save(path, module)
            torch.testing.assert_close(safetensors.torch.load_file(path)["w"], expected.bfloat16(), rtol=0, atol=0)
    sk.module_free(module)


def assert_holds(path, arrays):
    for name, array in arrays.items():
        expected = array.astype(WIDENED.get(array.dtype.name, array.dtype.name))
        np.testing.assert_array_equal(sk.numpy(sk.load_tensor(path, name)), expected, name, strict=True)


def check_npz(path):
    forms = itertools.product([*NUMPY_DTYPES.values(), *WIDENED], SHAPES, "CF", "<>")
    arrays = {
        f"é/{dtype} {shape} {order}{endian}": sample(dtype, shape).astype(endian + np.dtype(dtype).str[1:], order)
        for dtype, shape, order, endian in forms
    }
    others = {"names": np.array(["a", "b"]), "records": np.zeros(2, "f4,i4"), "objects": np.array([{}, None])}
    for save in (np.savez, np.savez_compressed):
        with tally.case(save.__name__), sk.scope():
            save(path, allow_pickle=True, **arrays, **others)
            assert_holds(path, arrays)
            for name in others:
                assert_refused(sk.EUNSUPPORTED, name, sk.load_tensor, path, name)


def torch_tensors():
    """Every dtype, and views of one storage."""
    tensors = {f"{d} {s}": torch.from_numpy(sample(d, s)) for d in NUMPY_DTYPES.values() for s in SHAPES}
    base = torch.randn(40, 30, 20)
    noted = torch.randn(2)
    vars(noted)["note"] = "an attribute"
    return tensors | {
        "int16": torch.from_numpy(sample("int16", (5,))),
        "bfloat16": base.bfloat16().transpose(0, 2),
        "base": base,
        "tied": base,
        "row": base[39],
        "slices": base[3::7, 1:, ::3].permute(2, 0, 1),
        "expanded": base[1, 2, :, None].expand(3, 20, 4),
        "windows": base[0, 0].unfold(0, 5, 2),
        "channels last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "parameter": torch.nn.Parameter(base[5]),
        "noted": noted,
    }


def as_arrays(tensors):
    return {k: (v.float() if v.dtype == torch.bfloat16 else v).detach().numpy() for k, v in tensors.items()}


def check_torch_tensors(path):
    tensors = torch_tensors()
    for as_zip, protocol in itertools.product((True, False), (2, 3, 4, 5)):
        with tally.case(f"torch.save zip={as_zip} protocol={protocol}"), sk.scope():
            torch.save(tensors, path, _use_new_zipfile_serialization=as_zip, pickle_protocol=protocol)
            assert_holds(path, as_arrays(tensors))
    with tally.case("torch.save with wide unsigned types, packed again"), sk.scope():
        tensors |= {dtype: torch.from_numpy(sample(dtype, (7,)))[2:] for dtype in WIDENED}
        torch.save(tensors, path)
        packed = path.with_suffix(".bin")
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))
        assert_holds(packed, as_arrays(tensors))
    with tally.case("torch.save of one tensor, without checksums"), sk.scope():
        torch.serialization.set_crc32_options(False)
        torch.save(tensors["base"], path)
        torch.serialization.set_crc32_options(True)
        np.testing.assert_array_equal(sk.numpy(sk.load_tensor(path, None)), tensors["base"])
    refused = {
        "state_dict()": torch.nn.Linear(2, 2),
        "to_dense()": torch.eye(2).to_sparse(),
        "with data": torch.empty(2, device="meta"),
        "resolve_neg()": torch.ones(2, dtype=torch.complex64).conj().imag,
        "complex64": torch.ones(2, dtype=torch.complex64),
        "float8_e4m3fn": torch.ones(2).to(torch.float8_e4m3fn),
    }
    for text, value in refused.items():
        with tally.case(f"refuse torch.save with {text}"):
            torch.save(value, path)
            assert_refused(sk.EUNSUPPORTED, text, sk.load_tensor, path, None)


def check_torch_checkpoints(path):
    theirs, ours = torch.nn.Linear(3, 2), sk.nn_linear(3, 2)
    optimizer = torch.optim.Adam(theirs.parameters())
    rest = {"args": argparse.Namespace(lr=0.1), "best": np.float64(0.5), "rng": torch.get_rng_state(), "tags": {1, 2}}
    keys = ("state_dict", "model", "model_state_dict", "anything")
    for key, prefix, as_zip in itertools.product(keys, ("", "module.", "_orig_mod.module."), (True, False)):
        with tally.case(f"a checkpoint with {key} and {prefix} zip={as_zip}"):
            theirs(torch.randn(3)).sum().backward()
            optimizer.step()
            state = theirs.state_dict(prefix=prefix)
            torch.save(
                {"optimizer": optimizer.state_dict(), key: state, **rest}, path, _use_new_zipfile_serialization=as_zip
            )
            sk.load(path, ours)
            for name, value in theirs.state_dict().items():
                np.testing.assert_array_equal(sk.numpy(sk.module_tensor(ours, name)), value)
    sk.module_free(ours)


def check_csv(path):
    numbers = random.normal(size=(300, 3)) * 10.0 ** random.integers(-12, 12, (300, 3))
    notes = ["", "a, b; c", 'say "hi"', "two\r\nlines", "é\t|"]
    marks = (("", ""), (".", ","))
    forms = itertools.product(",;\t", marks, (csv.QUOTE_MINIMAL, csv.QUOTE_ALL), ("utf-8", "utf-8-sig", "utf-16"))
    for separator, mark, quoting, encoding in forms:
        with tally.case(f"csv {separator!r} {mark} quoting={quoting} {encoding}"), sk.scope():
            with path.open("w", newline="", encoding=encoding) as file:
                writer = csv.writer(file, delimiter=separator, quoting=quoting)  # type: ignore[arg-type]
                writer.writerows([["A title, with a comma"], [], ["note", "a", "b, or c", "d"]])
                for i, row in enumerate(numbers.tolist()):
                    writer.writerow([notes[i % len(notes)], *(repr(x).replace(*mark) for x in row)])
            got = sk.numpy(sk.csv_read(path, 'd,a,"b, or c"', dtype=sk.F64))
            np.testing.assert_array_equal(got, numbers[:, [2, 0, 1]])


with tempfile.TemporaryDirectory() as folder:
    check_npy(Path(folder, "array.npy"))
    check_safetensors(Path(folder, "model.safetensors"))
    check_npz(Path(folder, "arrays.npz"))
    check_torch_tensors(Path(folder, "model.pt"))
    check_torch_checkpoints(Path(folder, "model.pth"))
    check_csv(Path(folder, "table.csv"))
tally.finish()
