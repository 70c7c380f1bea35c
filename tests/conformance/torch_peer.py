"""Runs a case on both sides, and compares dtypes, values, gradients and second gradients with PyTorch's."""

from collections.abc import Sequence

import torch

from cases import FLOATS, TOLERANCES, Array, Case, Draw, Input, Table, as_tuple, assert_close, dtype_name, gradients, sk
from skiff import Tensor

TORCH_DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}

# Importing these modules fills the table.
FAMILIES = (
    "torch_indexing",
    "torch_elementwise",
    "torch_reductions",
    "torch_shapes",
    "torch_windows",
    "torch_layers",
    "torch_large",
    "torch_maths",
)
table = Table()


def to_torch(source: Input, widen: bool = False) -> torch.Tensor:
    return torch.tensor(source.values).to(TORCH_DTYPES["F64" if widen and source.dtype in FLOATS else source.dtype])


def to_numpy(t: torch.Tensor) -> Array:
    return (t.detach().double() if t.is_floating_point() else t).numpy(force=True)


def torch_gradients(
    outputs: Sequence[torch.Tensor], seeds: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    tracked = [i for i, output in enumerate(outputs) if output.requires_grad]
    if not tracked:
        return [torch.zeros_like(x) for x in inputs]
    chosen = [outputs[i] for i in tracked]
    seeds = [seeds[i].to(outputs[i].dtype) for i in tracked]
    return list(torch.autograd.grad(chosen, inputs, seeds, create_graph=True, materialize_grads=True))


class Comparison:
    def __init__(self, case: Case, draw: Draw) -> None:
        self.case, self.draw = case, draw
        self.ours: list[Tensor] = []
        self.theirs: list[torch.Tensor] = []
        self.tolerance = max((TOLERANCES.get(x.dtype, 0) for x in case.inputs if x), default=0)

    def pair(self, source: Input) -> tuple[Tensor, torch.Tensor]:
        """An input on both sides. One that is differentiated by joins `ours` and `theirs`."""
        ours, theirs = self.draw.tensor(source), to_torch(source, widen=not self.case.native)
        if source.differentiable and self.case.orders > 0 and (not self.ours or self.draw.chance(0.85)):
            sk.set_requires_grad(ours, True)
            self.ours.append(ours)
            self.theirs.append(theirs.requires_grad_())
        return ours, theirs

    def weights(self, tensors: Sequence[Tensor], differentiable: bool) -> tuple[list[Tensor], list[torch.Tensor]]:
        sources = [
            self.draw.real(sk.shape(t), -1, 2, dtype=dtype_name(t), differentiable=differentiable) for t in tensors
        ]
        pairs = [self.pair(source) for source in sources]
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    def compare(self, what: str, ours: Sequence[Tensor], theirs: Sequence[torch.Tensor], factor: int = 1) -> None:
        # What cancels to nothing in theory keeps the rounding of its terms, which are about 1.
        for i, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            assert_close(f"{what} {i}", sk.numpy(a), to_numpy(b), factor * self.tolerance, floor=0.25)

    def check_dtypes(self, outputs: Sequence[Tensor]) -> None:
        try:
            expected = as_tuple(self.case.theirs(*(x and to_torch(x) for x in self.case.inputs)))
            dtypes = [t.dtype for t in expected]
        except RuntimeError:
            # PyTorch's CPU lacks some kernels in low precision, and the result has the inputs' dtype.
            if self.draw.dtype not in ("F16", "BF16"):
                raise
            dtypes = [TORCH_DTYPES[self.draw.dtype if dtype_name(t) in FLOATS else dtype_name(t)] for t in outputs]
        # There is no 16-bit integer here, so i8 with u8 gives i32.
        dtypes = [torch.int32 if dtype == torch.int16 else dtype for dtype in dtypes]
        found = [TORCH_DTYPES[dtype_name(t)] for t in outputs]
        assert found == dtypes, f"dtypes are {found}, not {dtypes}"

    def run(self) -> None:
        pairs = [self.pair(x) if x else (None, None) for x in self.case.inputs]
        theirs = as_tuple(self.case.theirs(*(pair[1] for pair in pairs)))
        ours = as_tuple(self.case.ours(*(pair[0] for pair in pairs)))
        self.check_dtypes(ours)
        self.tolerance = max(self.tolerance, *(TOLERANCES.get(dtype_name(t), 0) for t in ours))
        self.compare("output", ours, theirs)
        if not self.ours:
            return
        inputs, their_inputs = list(self.ours), list(self.theirs)
        seeds, their_seeds = self.weights(ours, differentiable=True)
        their_first = torch_gradients(theirs, their_seeds, their_inputs)
        self.compare("gradient", gradients(ours, seeds, inputs), their_first)
        if self.case.orders < 2 or self.tolerance > TOLERANCES["F32"]:
            return
        first = gradients(ours, seeds, inputs, create_graph=True)
        self.compare("recorded gradient", first, their_first)
        directions, their_directions = self.weights(first, differentiable=False)
        their_second = torch_gradients(their_first, their_directions, self.theirs)
        self.compare("second gradient", gradients(first, directions, self.ours), their_second, factor=4)


def compare_with_torch(case: Case, draw: Draw) -> None:
    with sk.scope():
        sk.set_layout_autotune(draw.chance(0.7))
        sk.set_fusion(draw.chance(0.7))
        try:
            Comparison(case, draw).run()
        except Exception as error:
            error.args = (f"{error}; inputs {case.inputs} {case.options}",)
            raise
