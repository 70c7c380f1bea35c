"""Calls every public function with seeded wrong shapes, dtypes, axes, options and handles.

Each function is a process of its own. It passes if nothing crashes, hangs or leaks, and every failure has a message.
What a call returns is also read, differentiated or run. Arguments name the functions to try."""

import ctypes
import math
import os
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
from typing import Any

from skiff import Skiff
from tally import Tally

ROUNDS = int(os.environ.get("MISUSE_ROUNDS", "150"))
SMALL = [0, 1, 1, 2, 2, 3, 4, -1]
EXTREME = [-2, 9, -100, 2**31 - 1, -(2**31), 2**62, 2**63 - 1, -(2**63)]
REALS = [0.0, 0.5, 0.5, 1.0, 2.0, -1.0, 1e30, math.nan, math.inf]
# These change the process, print, reach the network, or take memory whose size only the caller knows.
LEFT_OUT = (
    r"skf_(_.*|on_error|set_allocator|print|profile.*|load_pretrained.*|pretrained.*|hub.*|nn_(resnet|mob|gpt).*)"
)


class Misuse:
    def __init__(self, sk: Skiff, name: str) -> None:
        self.sk, self.types, self.random = sk, sk.headers.types, random.Random(name)
        self.shape: list[int] = []

    def call(self, name: str, *arguments: Any) -> Any:
        function = self.sk.library[name]
        function.restype, function.argtypes = self.sk.headers.prototypes[name]
        return function(*arguments)

    def tensor(self) -> Any:
        sk, pick = self.sk, self.random
        kind = pick.randrange(30)
        if kind < 3:
            return self.types["skf_tensor"]([0, 2**64 - 1, 0x7700000005][kind])
        if kind == 3:
            return sk.scalar(pick.choice(REALS))
        if pick.random() < 0.4:
            self.shape = [
                pick.choice([0, 1, 2, 2, 2, 3, 3, 4]) for _ in range(pick.choice([0, 1, 1, 2, 2, 3, 4, 4, 5, 8]))
            ]
        dtype = pick.choice([sk.F32] * 8 + [sk.I64] + list(range(1, 10)))
        t = sk.full(
            self.shape, pick.choice([0, 1, 1, 5, -1]), dtype=dtype, requires_grad=dtype <= sk.BF16 and kind > 12
        )
        return sk.transpose(t, 0, -1) if kind % 7 == 0 else t

    def value(self, ctype: Any) -> Any:
        pick = self.random
        if ctype is self.types["skf_tensor"]:
            return self.tensor()
        if ctype is self.types["skf_dims"]:
            rank = pick.choice([0, 1, 1, 2, 2, 3, 4, 8])
            entries = tuple(self.value(ctypes.c_int64) for _ in range(rank))
            return ctype(entries, rank if pick.random() < 0.95 else pick.choice([-1, 0, 9]))
        if ctype in (ctypes.c_double, ctypes.c_float):
            return pick.choice(REALS)
        if ctype is ctypes.c_size_t:
            return pick.randrange(4)
        if ctype is ctypes.c_char_p:
            return pick.choice([None, b"", b"cpu", b"no/such.name"])
        if issubclass(ctype, ctypes.Array):
            return ctype(
                *(self.value(ctype._type_) if pick.random() < 0.7 else ctype()[0] for _ in range(ctype._length_))
            )
        if issubclass(ctype, ctypes.Structure):
            made, fields = ctype(), [field[:2] for field in ctype._fields_]
            for name, kind in pick.sample(fields, min(pick.randrange(4), len(fields))):
                setattr(made, name, self.value(kind))
            if hasattr(made, "kernel") and pick.random() < 0.6:
                made.kernel = pick.choice([1, 2])
            if hasattr(made, "struct_size"):
                made.struct_size = ctypes.sizeof(ctype) if pick.random() < 0.97 else 3
            return made
        if hasattr(ctype, "contents"):
            target = ctype._type_
            return (
                ctype()
                if pick.random() < 0.1
                else (target * 8)(*(self.value(target) for _ in range(1 if hasattr(target, "struct_size") else 8)))
            )
        if ctype is ctypes.c_void_p or hasattr(ctype, "_argtypes_"):
            return ctype()
        return pick.choice(SMALL if pick.random() < 0.9 else EXTREME)

    def use(self, name: str, result: Any) -> None:
        """Failures here are as welcome as results."""
        if name.startswith("skf_nn_") or name == "skf_module_new":
            module, result = result, self.call("skf_forward", result, self.tensor())
            self.call("skf_module_free", module)
        if name == "skf_keep":
            self.call("skf_drop", result)
        elif isinstance(result, self.types["skf_tensor"]) and 0 <= self.call("skf_numel", result) < 10**6:
            total = self.call("skf_sum_with", result, None)
            self.call("skf_item", total)
            self.call("skf_backward_with", total, None)

    def run(self, name: str) -> None:
        library = self.sk.library
        for _ in range(ROUNDS):
            with self.sk.scope():
                result = self.call(name, *map(self.value, self.sk.headers.prototypes[name][1]))
                assert not library.skf_error() or re.match(rb"\S+: .", library.skf_error_message())
                library.skf_error_clear()
                self.use(name, result)
                library.skf_error_clear()
        # Objects other than modules are not freed here, and may hold tensors.
        holds = self.sk.headers.prototypes[name][0] is ctypes.c_void_p and not name.startswith("skf_nn_")
        assert holds or name in ("skf_assign", "skf_escape") or self.sk.counter(self.sk.LIVE_TENSORS) == 0, (
            "tensors leaked"
        )


def run_in_child(sk: Skiff, name: str) -> int:
    child = os.fork()
    if child == 0:
        try:
            signal.alarm(60)
            if "libasan" not in os.environ.get("LD_PRELOAD", ""):
                resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
            Misuse(sk, name).run(name)
        except Exception:  # noqa: BLE001
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def main() -> None:
    sk, tally = Skiff(), Tally()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or [name for name in sk.headers.prototypes if not re.fullmatch(LEFT_OUT, name)]:
            with tally.case(name):
                status = run_in_child(sk, name)
                assert status == 0, f"it ended with status {status}"
    tally.finish()


if __name__ == "__main__":
    main()
