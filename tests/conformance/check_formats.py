"""Exchanges .npy files with NumPy, and safetensors files with the safetensors package."""

import itertools
import tempfile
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
    for as_zip in (True, False):
        with tally.case(f"the advice for a pickle works, zip={as_zip}"):
            pickle = path.with_name("model.pt")
            torch.save({"w": torch.ones(3, 2).T}, pickle, _use_new_zipfile_serialization=as_zip)
            assert_refused(sk.EFORMAT, "save_file" if as_zip else "weights_only=False", sk.load, pickle, module)
            state = torch.load(pickle, map_location="cpu", weights_only=as_zip)
            safetensors.torch.save_file({k: v.clone().contiguous() for k, v in state.items()}, path)
            sk.load(path, module)
    sk.module_free(module)


with tempfile.TemporaryDirectory() as folder:
    check_npy(Path(folder, "array.npy"))
    check_safetensors(Path(folder, "model.safetensors"))
tally.finish()
