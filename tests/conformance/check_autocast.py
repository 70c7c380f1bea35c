"""Compares the dtypes and values of O1 with PyTorch's CPU autocast, and holds the differences to a known list."""

import importlib
import sys
import warnings

import torch

from cases import FLOATS, TOLERANCES, Case, Draw, as_tuple, assert_close, dtype_name, sk
from tally import Tally
from torch_peer import FAMILIES, TORCH_DTYPES, table, to_numpy, to_torch

CASES_PER_OP = 3
# From bf16 inputs these give f32 here, and bf16 in PyTorch. So does prelu, from f32.
WIDER_HERE = " exp expm1 log log1p log2 log10 pow square rsqrt sum mean var std vector_norm logsumexp cumsum softmax log_softmax "
# From bf16 inputs these give bf16 here, and f32 in PyTorch, except for 3-D reflection and with indices.
WIDER_THERE = " reflect replicate max_pool3d avg_pool3d adaptive_max_pool3d adaptive_avg_pool3d "
# The same, by the start of their labels.
FAMILIES_WIDER_THERE = ("grid_sample/", "filtered_upsample/")
# PyTorch has no bf16 kernel for these, so it gets the same values in f32.
NO_BF16_THERE = ("solve/solve_triangular", "slogdet/", "filtered_upsample/")
# Their cases choose dtypes, values or sizes that have nothing to do with autocast.
LEFT_OUT = ("at_kinks", "unary_special", "binary_special", "promotion", "with_a_number", "casts", "large_")


def compare(case: Case, draw: Draw, label: str, name: str) -> None:
    sk.autocast(level=sk.AMP_O1, dtype=sk.BF16)
    ours = as_tuple(case.ours(*(x and draw.tensor(x) for x in case.inputs)))[0]
    inputs = [None if x is None else to_torch(x) for x in case.inputs]
    widened = draw.dtype == "BF16" and label.startswith(NO_BF16_THERE)
    with torch.autocast("cpu", torch.bfloat16):
        theirs = as_tuple(case.theirs(*(x.float() if widened and x is not None else x for x in inputs)))[0]
    found = (TORCH_DTYPES[dtype_name(ours)], theirs.dtype)
    expected = (theirs.dtype, theirs.dtype)
    if name.startswith("global") and len(sk.shape(ours)) == 5:
        name = name.replace("global", "adaptive") + "3d"
    if label.startswith("scatter_reduce/"):  # its cases have the names of reductions
        name = "scatter_reduce"
    if draw.dtype == "BF16" and label.startswith(FAMILIES_WIDER_THERE):
        expected = (torch.bfloat16, torch.float32)
    elif f" {name} " in (WIDER_HERE if draw.dtype == "BF16" else " prelu "):
        expected = (torch.float32, torch.bfloat16)
    elif f" {name} " in WIDER_THERE and draw.dtype == "BF16":
        expected = (torch.bfloat16, theirs.dtype)
    assert found == expected, f"from {case.inputs} {case.options}, our dtype and PyTorch's are {found}"
    # Each side is allowed its own roundings.
    tolerance = 2 * TOLERANCES["BF16" if torch.bfloat16 in found else "F32"]
    assert_close(f"from {case.inputs} {case.options}, output", sk.numpy(ours), to_numpy(theirs), tolerance, 0.25)


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)
    torch.set_num_threads(1)
    for family in FAMILIES:
        importlib.import_module(family)
    tally = Tally()
    for dtype in ("F32", "BF16"):
        for label, name, draw, maker in table.draw(sys.argv[1:], dtype):
            if maker.__name__.startswith(LEFT_OUT) or int(label.rpartition("/")[2]) >= CASES_PER_OP:
                continue
            case = maker(draw, name)
            floats = [x for x in case.inputs if x and x.dtype in FLOATS]
            if floats and floats[0].dtype == dtype and (not case.native or maker.__name__ == "upsample"):
                with tally.case(f"{label} in {dtype}"), sk.scope():
                    compare(case, draw, label, name)
    tally.finish()


if __name__ == "__main__":
    main()
