"""PyTorch's side of compare.py. Like `bench --serve`, it runs a first step, then a timed window for each step count on
standard input, and prints a JSON line after each."""

import argparse
import json
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch_formulas import FORMULAS
from torch_language import SHAPES, language_step
from torch_models import WORKLOADS

Step = Callable[[], None]
COMPILE_MODES = {"compile": "default", "compile_graphs": "reduce-overhead"}


class FlopCount(TorchFunctionMode):
    """Counts two operations per multiply-add of each convolution, linear layer and attention, once for the forward pass
    and once for each operand's gradient. Convolutions count as direct ones, and causal attention as a triangle. It
    also counts the elements of those ops' operands and results, once for each of the three passes."""

    def __init__(self) -> None:
        super().__init__()
        self.total = self.elements = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (functional.conv2d, functional.linear):
            x, weight = args[:2]
            passes = 1 + result.requires_grad * (weight.requires_grad + x.requires_grad)
            self.total += 2 * result.numel() * math.prod(weight.shape[1:]) * passes
            self.elements += (3 if weight.requires_grad and passes > 1 else passes) * (
                x.numel() + weight.numel() + result.numel()
            )
        elif func is functional.scaled_dot_product_attention:
            self.total += 2 * result.numel() * (args[1].shape[-2] + 1) * 3
            self.elements += 3 * (sum(t.numel() for t in args[:3]) + result.numel())
        return result


def chain_step(device: str, batch: int) -> Step:
    leaves = [torch.randn(16 * batch, device=device, requires_grad=True) for _ in range(3)]

    def step() -> None:
        for leaf in leaves:
            leaf.grad = None
        weight, bias, x = leaves
        for _ in range(1000):
            x = (x * weight + bias).tanh()
        x.sum().backward()

    return step


def formula_step(args: argparse.Namespace) -> tuple[Step, int, int]:
    """The step, its batch, and the elements that it must move: it reads the inputs twice and the result's gradient
    once, and writes the result and the gradients."""
    formula, *shapes = FORMULAS[args.workload]
    dtype = torch.bfloat16 if args.dtype == "bf16" else torch.float32
    inputs = [torch.randn(shape, device=args.device, dtype=dtype, requires_grad=True) for shape in shapes]
    grad = torch.randn_like(formula(*inputs))
    run = torch.compile(formula, mode=COMPILE_MODES[args.mode]) if args.mode in COMPILE_MODES else formula

    def step() -> None:
        for leaf in inputs:
            leaf.grad = None
        run(*inputs).backward(grad)

    return step, len(inputs[0]), 3 * sum(t.numel() for t in inputs) + 2 * grad.numel()


def model_step(args: argparse.Namespace) -> tuple[Step, int, int]:
    """The same, where the elements are those that the optimizer reads and writes."""
    workload, device = WORKLOADS[args.workload], args.device
    shape = workload.cuda_input if device == "cuda" else workload.cpu_input
    shape = (args.batch or shape[0], *shape[1:])
    model = workload.model().to(device)
    x = torch.randint(workload.classes, shape, device=device) if workload.tokens else torch.randn(shape, device=device)
    y = torch.randint(workload.classes, (x.numel() if workload.tokens else len(x),), device=device)
    if x.dim() == 4 and args.mode != "eager":
        x = x.to(memory_format=torch.channels_last)
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = (
        torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
        if workload.tokens
        else torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=True)
    )

    def plain_loss(inputs: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=args.dtype == "bf16"):
            return functional.cross_entropy(model(inputs), labels)

    loss = torch.compile(plain_loss, mode=COMPILE_MODES[args.mode]) if args.mode in COMPILE_MODES else plain_loss

    def step() -> None:
        optimizer.zero_grad()
        loss(x, y).backward()
        optimizer.step()

    return step, shape[0], (7 if workload.tokens else 5) * sum(p.numel() for p in model.parameters())


def window(step: Step, steps: int, device: str) -> float:
    """The mean seconds of a step."""
    start = time.perf_counter()
    for _ in range(steps):
        step()
    if device == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / steps


def report(row: dict[str, Any], seconds: float) -> None:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    row |= {"step_ms": seconds * 1e3, "peak_rss_mib": int(status["VmHWM"].split()[0]) >> 10}
    if row["device"] == "cuda":
        row["peak_mib"] = torch.cuda.max_memory_allocated() >> 20
        torch.cuda.reset_peak_memory_stats()
    print(json.dumps(row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["chain", *WORKLOADS, *FORMULAS, *SHAPES])
    parser.add_argument("--mode", default="eager", choices=["eager", "channels_last", "compile", "compile_graphs"])
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--dtype", default="f32", choices=["f32", "bf16"])
    parser.add_argument("--batch", type=int, default=0)
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    if args.workload == "chain":
        step, batch, elements = chain_step(args.device, args.batch or 1), args.batch or 1, 0
    elif args.workload in SHAPES:
        compiled = partial(torch.compile, mode=COMPILE_MODES.get(args.mode), disable=args.mode not in COMPILE_MODES)
        step, batch, elements = language_step(args.workload, args.batch, args.device, args.dtype == "bf16", compiled)
    else:
        step, batch, elements = (formula_step if args.workload in FORMULAS else model_step)(args)

    row = vars(args) | {"batch": batch, "torch": torch.__version__, "threads": torch.get_num_threads()}
    if args.mode.startswith("compile"):
        first = window(step, 1, args.device)
    else:
        with FlopCount() as count:
            first = window(step, 1, args.device)
        row |= {"flops": count.total, "bytes": 4 * (elements + count.elements)}
    row["first_step_s"] = round(first, 3)
    report(row, first)
    for line in sys.stdin:
        report(row, window(step, int(line), args.device))


if __name__ == "__main__":
    main()
