"""Shares memory with NumPy and PyTorch through DLPack, in both directions and both versions of it."""

import ctypes
import gc
import itertools
import weakref

import numpy as np
import torch

from skiff import NUMPY_DTYPES, Skiff, SkiffError
from tally import Tally

sk = Skiff()
tally = Tally()

new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
rename_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)
NAMES = {False: b"dltensor", True: b"dltensor_versioned"}
USED_NAMES = {False: b"used_dltensor", True: b"used_dltensor_versioned"}


def borrow(array, versioned):
    capsule = array.__dlpack__(max_version=(1, 0) if versioned else None)
    pointer = capsule_pointer(capsule, NAMES[versioned])
    rename_capsule(capsule, USED_NAMES[versioned])
    return (sk.dlpack_import_versioned if versioned else sk.dlpack_import)(pointer)


class Offer:
    """A skiff tensor as from_dlpack() wants it."""

    def __init__(self, t, versioned):
        self.t, self.versioned = t, versioned

    def __dlpack__(self, **_options):
        export = sk.dlpack_export_versioned if self.versioned else sk.dlpack_export
        return new_capsule(export(self.t), NAMES[self.versioned], None)

    def __dlpack_device__(self):
        return (1, 0) if sk.device_of(self.t) == "cpu" else (2, 0)


VIEWS = {
    "dense": lambda a: a,
    "transposed": lambda a: a.swapaxes(0, 2),
    "sliced": lambda a: a[1:, ::2, 1:3],
    "scalar": lambda a: a[1, 2, 3, ...],
    "empty": lambda a: a[:, :0],
}

for peer, dtype, view, versioned in itertools.product((np, torch), NUMPY_DTYPES.values(), VIEWS, (False, True)):
    with tally.case(f"{peer.__name__} {dtype} {view} versioned={versioned}"):
        base = (np.arange(24) % 5).astype(dtype).reshape(2, 3, 4)
        expected = VIEWS[view](base)
        with sk.scope():
            t = borrow(VIEWS[view](peer.asarray(base)), versioned)
            base[...] = base[::-1]
            np.testing.assert_array_equal(sk.numpy(t), expected, strict=True)
            sk.copy_(t, np.ones((), dtype))
            assert expected.all()
            back = np.asarray(peer.from_dlpack(Offer(t, versioned)))
        np.testing.assert_array_equal(back, expected, strict=True)
        assert back.size == 0 or back.ctypes.data == expected.ctypes.data
        del back
        assert sk.counter(sk.LIVE_TENSORS) == 0

with tally.case("the producer's array lives exactly as long as the tensor"):
    owner = np.ones(3)
    alive = weakref.ref(owner)
    with sk.scope():
        borrow(owner, True)
        del owner
        gc.collect()
        assert alive() is not None
    assert alive() is None

with tally.case("a read-only array is copied"), sk.scope():
    constant = np.broadcast_to(np.arange(3.0), (2, 3))
    t = borrow(constant, True)
    sk.add_(t, 1)
    np.testing.assert_array_equal(sk.numpy(t), constant + 1)

with tally.case("negative strides are refused"), np.testing.assert_raises(SkiffError):
    borrow(np.arange(3.0)[::-1], True)


def check_torch_device(device):
    with tally.case(f"bf16 on {device}, written by both sides"), sk.scope():
        t = sk.ones((2, 3), dtype=sk.BF16, device=device)
        shared = torch.from_dlpack(Offer(t, True))
        assert shared.dtype == torch.bfloat16 and shared.device.type == device
        assert shared.mul_(3).sum().item() == 18
        sk.add_(borrow(shared.T, False), 1)
        np.testing.assert_array_equal(sk.numpy(t), np.full((2, 3), 4))
        assert shared.sum().item() == 24


check_torch_device("cpu")
if torch.cuda.is_available():
    check_torch_device("cuda")
else:
    print("skipped the CUDA case: PyTorch has no CUDA device")
tally.finish()
