"""Times ResNet-18 on one and on several one-thread ranks, in skiff and in PyTorch's DistributedDataParallel."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path


def images_per_second(side: str, ranks: int, options: argparse.Namespace) -> float:
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(ranks)]
    if ranks == 1 and side == "skiff":
        launcher += ["-x", "SKIFF_DISTRIBUTED=0"]  # the baseline pays nothing for being distributed
    with tempfile.TemporaryDirectory() as folder:
        torch_side = [sys.executable, str(Path(__file__).with_name("torch_ddp.py")), f"{folder}/store"]
        program = [options.program] if side == "skiff" else torch_side
        output = subprocess.check_output(
            [*launcher, *program, str(options.batch), str(options.warmup), str(options.steps)],
            env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
            stdin=subprocess.DEVNULL,
            text=True,
        )
    return float(output.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of bench_scaling")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--batch", type=int, default=64, help="on each rank")
    parser.add_argument("--warmup", type=int, default=2)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3, help="the median is shown")
    parser.add_argument("--only", choices=["skiff", "pytorch"])
    options = parser.parse_args()
    print(f"{'images/s':10}{'1 rank':>10}{f'{options.ranks} ranks':>10}{'ratio':>8}")
    for side in [options.only] if options.only else ["skiff", "pytorch"]:
        rounds = [[images_per_second(side, n, options) for n in (1, options.ranks)] for _ in range(options.rounds)]
        one, several = (statistics.median(column) for column in zip(*rounds, strict=True))
        print(f"{side:10}{one:10.1f}{several:10.1f}{several / one:8.2f}", flush=True)


if __name__ == "__main__":
    main()
