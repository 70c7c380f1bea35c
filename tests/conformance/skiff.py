"""A ctypes binding for the checks, which reads its prototypes, enums and structs from the public headers.

    sk = Skiff()
    with sk.scope():
        x = sk.tensor(array, requires_grad=True)
        y = sk.conv2d(x, weight_array, stride=2, pad_mode=sk.PAD_SAME)
        print(sk.numpy(y))

`sk.name` is `skf_name` or `skf_name_with`, whose options are keywords; `sk.NAME` is `SKF_NAME`; `sk.struct("batch")` is
a new `skf_batch`. An array, a number or None stands for a tensor, a sequence for dims or a C array, a struct for a
pointer to it, and a Python function for a callback. A failed call raises SkiffError, and leaves no error pending.
"""

import ctypes
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

ROOT = Path(__file__).resolve().parents[2]

SCALARS: dict[str, Any] = {
    "void": None,
    "bool": ctypes.c_bool,
    "char": ctypes.c_char,
    "int": ctypes.c_int,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    **{f"{u}int{bits}_t": getattr(ctypes, f"c_{u}int{bits}") for u in ("", "u") for bits in (8, 16, 32, 64)},
}
NUMPY_DTYPES = {
    "F32": "float32",
    "F64": "float64",
    "F16": "float16",
    "I64": "int64",
    "I32": "int32",
    "I8": "int8",
    "U8": "uint8",
    "BOOL": "bool",
}

Tensor = Any  # a skf_tensor, whose class exists only once the headers have been read


class SkiffError(Exception):
    """A failed call, with its skf_status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def split_outside_brackets(text: str, separator: str) -> list[str]:
    parts, depth = [""], 0
    for character in text:
        depth += (character in "({") - (character in ")}")
        if character == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


class Headers:
    """The types, constants and prototypes that the public headers declare."""

    def __init__(self, include: Path) -> None:
        self.types = dict(SCALARS)
        self.constants: dict[str, float] = {"SKF_ZERO": sys.float_info.min}
        self.prototypes: dict[str, tuple[Any, list[Any]]] = {}
        self.seen: set[Path] = set()
        for path in sorted(include.glob("skiff/*.h")):
            self.read(path)

    def read(self, path: Path) -> None:
        if path in self.seen:
            return
        self.seen.add(path)
        text = re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL).replace("\\\n", "")
        for name in re.findall(r'#include "(.*)"', text):
            self.read(path.parent / name)
        for name, value in re.findall(r"^#define (SKF_\w+) \(?(-?\d+)\)?\s*$", text, flags=re.MULTILINE):
            self.constants[name] = int(value)
        text = re.sub(r"^#.*|SKF__(BEGIN|END)_DECLS", "", text, flags=re.MULTILINE)
        text = " ".join(text.replace("SKF__HEADER", "uint32_t reserved, struct_size").split())
        for statement in split_outside_brackets(text, ";"):
            self.declare(statement)

    def declare(self, statement: str) -> None:
        if match := re.fullmatch(r"typedef enum \w* ?{(.*)} (\w+)", statement):
            value = -1
            for member in split_outside_brackets(match[1], ","):
                name, _, given = member.partition(" = ")
                value = int(given, 0) if given else value + 1
                self.constants[name] = value
            self.types[match[2]] = ctypes.c_int
        elif match := re.fullmatch(r"typedef struct \w* ?{(.*)} (\w+)", statement):
            fields = [field for line in split_outside_brackets(match[1], ";") for field in self.variables(line)]
            self.types[match[2]] = type(match[2], (ctypes.Structure,), {"_fields_": fields})
        elif match := re.fullmatch(r"typedef (.*\(.*)", statement):
            self.types.update(self.variables(match[1]))
        elif match := re.fullmatch(r"([\w *]+?)(skf_\w+)\((.*)\)", statement):
            self.prototypes[match[2]] = (self.type_of(match[1]), self.parameters(match[3]))

    def type_of(self, text: str) -> Any:
        """The ctypes type of `const T *const *`. What the headers keep opaque is a void pointer."""
        base = re.sub(r"\b(const|struct)\b|\*", "", text).strip()
        ctype = self.types.get(base)
        for _ in range(text.count("*")):
            if ctype is None or ctype is ctypes.c_char:
                ctype = ctypes.c_char_p if ctype else ctypes.c_void_p
            else:
                ctype = ctypes.POINTER(ctype)
        return ctype

    def parameters(self, text: str) -> list[Any]:
        return [self.variables(one)[0][1] for one in split_outside_brackets(text, ",") if one != "void"]

    def variables(self, text: str) -> list[tuple[str, Any]]:
        """The names and types in `T a, *b, c[3][2]` or `R (*f)(parameters)`."""
        if match := re.fullmatch(r"([^(]*)\(\*(\w+)\)\((.*)\)", text):
            return [(match[2], ctypes.CFUNCTYPE(self.callback_result(match[1]), *self.parameters(match[3])))]
        base, declarators = re.findall(r"^((?:const |struct )*\w+) ?(.*)", text)[0]
        found = []
        for declarator in declarators.split(","):
            ctype = self.type_of(base + "*" * declarator.count("*"))
            for length in reversed(re.findall(r"\[(\w+)\]", declarator)):
                ctype = ctype * int(self.constants.get(length, length))
            found.append((re.findall(r"\w+", declarator.partition("[")[0])[-1], ctype))
        return found

    def callback_result(self, text: str) -> Any:
        # ctypes callbacks cannot return a struct, and a handle travels in the same register as its id.
        return ctypes.c_uint64 if text.strip() == "skf_tensor" else self.type_of(text)


class Skiff:
    """The library at SKIFF_LIB, or in build/lib."""

    def __init__(self) -> None:
        self.headers = Headers(ROOT / "include")
        self.library = ctypes.CDLL(os.environ.get("SKIFF_LIB", str(ROOT / "build/lib/libskiff.so")))
        self.library.skf_on_error(None, None)
        self.library.skf_error_message.restype = ctypes.c_char_p
        self.callbacks: dict[Callable[..., Any], Any] = {}  # the library may call them at any later time

    def __getattr__(self, name: str) -> Any:
        value = self.headers.constants.get(f"SKF_{name}")
        found = self.bind(name) if value is None else value
        setattr(self, name, found)
        return found

    def bind(self, name: str) -> Callable[..., Any]:
        candidates = [f"skf_{name}", f"skf_{name}_with", f"skf_{name.rstrip('_')}_with"]
        symbol = next((symbol for symbol in candidates if symbol in self.headers.prototypes), None)
        if symbol is None:
            raise AttributeError(f"no public header declares skf_{name} or SKF_{name}")
        function = self.library[symbol]
        function.restype, parameters = self.headers.prototypes[symbol]
        function.argtypes = parameters

        def call(*arguments: Any, **options: Any) -> Any:
            if symbol.endswith("_with") and len(arguments) < len(parameters):
                arguments = (*arguments, self.convert(options, parameters[-1]._type_))
            elif options:
                raise TypeError(f"{symbol} takes no options")
            result = function(*(self.convert(*pair) for pair in zip(arguments, parameters, strict=True)))
            if status := self.library.skf_error():
                message = self.library.skf_error_message().decode(errors="replace")
                self.library.skf_error_clear()
                raise SkiffError(status, message)
            if isinstance(result, self.headers.types["skf_dims"]):
                return tuple(result.dim[: result.rank])
            return result.decode() if isinstance(result, bytes) else result

        return call

    def convert(self, value: Any, ctype: Any) -> Any:
        """A Python value as an argument or field of this type."""
        if isinstance(value, ctype):
            return value
        if ctype is self.headers.types["skf_tensor"]:
            if value is None:
                return ctype()
            if isinstance(value, int):
                return self.scalar_integer(value)
            return self.scalar(value) if isinstance(value, float) else self.tensor(value)
        if ctype is self.headers.types["skf_dims"]:
            return ctype(tuple(value), len(value))
        if issubclass(ctype, ctypes.Structure):
            types = {field[0]: field[1] for field in ctype._fields_}
            size = {"struct_size": ctypes.sizeof(ctype)} if "struct_size" in types else {}
            return ctype(**size, **{key: self.convert(item, types[key]) for key, item in value.items()})
        if issubclass(ctype, ctypes.Array):
            return ctype(*(self.convert(item, ctype._type_) for item in value))
        if ctype is ctypes.c_char_p:
            return None if value is None else os.fsencode(value)
        if ctype is ctypes.c_void_p:
            return value.ctypes.data if isinstance(value, np.ndarray) else value
        if hasattr(ctype, "_argtypes_"):
            return ctype() if value is None else self.callback(value, ctype)
        if hasattr(ctype, "contents"):
            if isinstance(value, list | tuple):
                return self.convert(value, ctype._type_ * len(value))
            return ctypes.pointer(value) if isinstance(value, ctype._type_) else value
        return value.item() if isinstance(value, np.generic) else value

    def callback(self, function: Callable[..., Any], ctype: Any) -> Any:
        def call(*arguments: Any) -> Any:
            result = function(*arguments)
            return getattr(result, "id", result) or 0

        return self.callbacks.setdefault(function, ctype(call))

    def struct(self, name: str, **fields: Any) -> Any:
        """A new `skf_NAME`, such as a "tensor" or a "batch" for a call to fill."""
        ctype = self.headers.types[f"skf_{name}"]
        return self.convert(fields, ctype) if fields else ctype()

    def tensor(self, values: ArrayLike, dtype: int = 0, requires_grad: bool = False) -> Tensor:
        """A copy of an array, in the array's dtype unless told."""
        array = np.asarray(values, order="C")
        own = next(getattr(self, name) for name, numpy_name in NUMPY_DTYPES.items() if array.dtype == numpy_name)
        return self.to(getattr(self, "from")(array, array.shape, dtype=own), dtype=dtype, requires_grad=requires_grad)

    def numpy(self, t: Tensor) -> NDArray[Any]:
        """A copy of a tensor. NumPy has no bf16, so that comes as float32."""
        dtype = self.dtype_of(t)
        if dtype == self.BF16:
            bits = np.empty(self.shape(t), np.uint16)
            self.read(t, bits, bits.nbytes)
            return np.asarray(bits.astype(np.uint32) << np.uint32(16)).view(np.float32)
        array = np.empty(self.shape(t), next(v for name, v in NUMPY_DTYPES.items() if getattr(self, name) == dtype))
        self.read(t, array, array.nbytes)
        return array

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Owns the handles made, and the modes set, inside it."""
        scope = self.scope_begin()
        try:
            yield
        finally:
            self.scope_end(scope)
