"""Fits y = 2a - 3b + 1 through ctypes, with the library whose path is the argument."""

import ctypes as c
import sys
from typing import Any


class Handle(c.Structure):
    _fields_ = (("id", c.c_uint64),)


class Dims(c.Structure):
    _fields_ = (("dim", c.c_int64 * 8), ("rank", c.c_int32))


class SgdOptions(c.Structure):
    _fields_ = (
        ("reserved", c.c_uint32),
        ("struct_size", c.c_uint32),
        ("momentum", c.c_double),
        ("weight_decay", c.c_double),
        ("nesterov", c.c_bool),
        ("dampening", c.c_double),
        ("tensors", c.c_void_p),
        ("tensor_count", c.c_size_t),
    )


library = c.CDLL(sys.argv[1])


def call(name: str, result: Any, *arguments: Any) -> Any:
    function = getattr(library, f"skf_{name}")
    function.restype = result
    return function(*arguments)


def matrix(rows: list[list[float]]) -> Handle:
    values = [value for row in rows for value in row]
    return call("from_with", Handle, (c.c_float * len(values))(*values), Dims((len(rows), len(rows[0])), 2), None)


x, y = matrix([[0, 0], [0, 1], [1, 0], [1, 1]]), matrix([[1], [-2], [3], [0]])
net = c.c_void_p(call("nn_linear_with", c.c_void_p, c.c_int64(2), c.c_int64(1), None))
sgd = SgdOptions(struct_size=c.sizeof(SgdOptions), momentum=0.8)
optimizer = c.c_void_p(call("sgd_with", c.c_void_p, net, c.c_double(0.1), c.byref(sgd)))
for _ in range(200):
    scope = call("scope_begin", Handle)
    loss = call("mse_loss_with", Handle, call("forward", Handle, net, x), y, None)
    call("optimizer_zero_grad", None, optimizer)
    call("backward_with", c.c_int, loss, None)
    call("optimizer_step", c.c_int, optimizer)
    call("scope_end", None, scope)

weight = (c.c_float * 2)()
call("read", c.c_int, call("module_tensor", Handle, net, b"weight"), weight, c.c_size_t(c.sizeof(weight)))
call("optimizer_free", None, optimizer)
call("module_free", None, net)
print(f"weights {weight[0]:.3f} {weight[1]:.3f}")
sys.exit(call("error", c.c_int) != 0 or not (abs(weight[0] - 2) < 1e-3 and abs(weight[1] + 3) < 1e-3))
