"""Times single ops in skiff and in PyTorch, in turns, and prints the best time of each and their ratio."""

import argparse
import ctypes.util
import importlib
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

PAUSE = 0.015  # seconds between turns, in which the other side's threads stop spinning
PRELOADED = "SKIFF_BENCH_PRELOADED"

# Under glibc's allocator PyTorch loses much of its time to page faults.
if __name__ == "__main__" and PRELOADED not in os.environ and (library := ctypes.util.find_library("tcmalloc_minimal")):
    os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | {PRELOADED: "1", "LD_PRELOAD": library})

import numpy as np
import torch
from table import ROWS, Row

Timer = Callable[[int], float]  # the seconds for one run, over so many


class Ours:
    """The C side, which reads its inputs from `folder`."""

    def __init__(self, program: Path, folder: Path) -> None:
        self.folder = folder
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        self.process = subprocess.Popen(
            [program.resolve()], cwd=folder, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def ask(self, command: str) -> float:
        assert self.process.stdin and self.process.stdout
        print(command, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline() or sys.exit(f"skiff failed at `{command}`"))

    def load(self, row: Row, inputs: list[torch.Tensor]) -> float:
        for index, x in enumerate(inputs):
            np.save(self.folder / f"{index}.npy", x.numpy())
        return self.ask(f"load {row.op} {len(inputs)} {row.gradients}")

    def time(self, runs: int) -> float:
        return self.ask(f"time {runs}")


def their_timer(row: Row, inputs: list[torch.Tensor], seed: torch.Tensor) -> Timer:
    leaves = [x.requires_grad_() for x in inputs[: row.gradients]]

    def timer(runs: int) -> float:
        with torch.set_grad_enabled(bool(leaves)):
            start = time.perf_counter()
            for _ in range(runs):
                result = row.theirs(*inputs)
                if leaves:
                    result.backward(seed)
                for leaf in leaves:
                    leaf.grad = None
            return (time.perf_counter() - start) / runs

    return timer


def measure(row: Row, ours: Ours, rounds: int, turn: float) -> list[float]:
    torch.manual_seed(0)
    inputs = [x.contiguous() for x in row.inputs()]
    total = ours.load(row, inputs)
    result = row.theirs(*inputs).detach()
    expected = result.double().abs().sum().item()
    if row.same_result and not math.isclose(total, expected, rel_tol=1e-3):
        sys.exit(f"{row.op} {row.detail}: the magnitudes of the results sum to {total} here and {expected} in PyTorch")
    timers = [ours.time, their_timer(row, inputs, torch.ones_like(result))]
    best = [timer(1) for timer in timers]
    for _ in range(rounds):
        for side, timer in enumerate(timers):
            time.sleep(PAUSE)
            best[side] = min(best[side], timer(math.ceil(turn / best[side])))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the build of this folder's C files")
    parser.add_argument("names", nargs="*", help="parts of the names of ops; all")
    parser.add_argument("--rounds", type=int, default=4, help="turns of each side")
    parser.add_argument("--turn", type=float, default=0.02, help="seconds of each turn")
    arguments = parser.parse_args()
    for path in sorted(Path(__file__).parent.glob("rows_*.py")):
        importlib.import_module(path.stem)
    print(f"| {'op':<18} | {'inputs':<44} | pass     | skiff, ms | PyTorch, ms | ratio |")
    print("| --- | --- | --- | --: | --: | --: |")
    with tempfile.TemporaryDirectory() as folder:
        ours = Ours(arguments.program, Path(folder))
        for row in ROWS:
            if not arguments.names or any(name in row.op for name in arguments.names):
                here, there = measure(row, ours, arguments.rounds, arguments.turn)
                label = f"| {row.op:<18} | {row.detail:<44} | {'both' if row.gradients else 'forward':<8}"
                print(f"{label} | {here * 1e3:9.3f} | {there * 1e3:11.3f} | {here / there:5.2f} |", flush=True)
        ours.process.communicate()


if __name__ == "__main__":
    main()
