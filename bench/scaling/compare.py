"""Times ResNet-18 on one and on several one-thread ranks, in skiff and in PyTorch's DistributedDataParallel."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

# "apart" is skiff's processes side by side with no communication, at the pace of the slowest: the machine's ceiling.
SIDES = ["skiff", "apart", "pytorch"]


def images_per_second(side: str, ranks: int, options: argparse.Namespace) -> float:
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(ranks)]
    alone = side == "apart" or (side == "skiff" and ranks == 1)
    if alone:
        launcher += ["-x", "SKIFF_DISTRIBUTED=0"]
    with tempfile.TemporaryDirectory() as folder:
        torch_side = [sys.executable, str(Path(__file__).with_name("torch_ddp.py")), f"{folder}/store"]
        program = torch_side if side == "pytorch" else [options.program]
        output = subprocess.check_output(
            [*launcher, *program, str(options.batch), str(options.warmup), str(options.steps)],
            env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
            stdin=subprocess.DEVNULL,
            text=True,
        )
    rates = [float(rate) for rate in output.split()]
    return ranks * min(rates) if alone else rates[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of bench_scaling")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--batch", type=int, default=64, help="on each rank")
    parser.add_argument("--warmup", type=int, default=2)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3, help="the median is shown")
    parser.add_argument("--only", choices=SIDES)
    options = parser.parse_args()
    print(f"{'images/s':10}{'1 rank':>10}{f'{options.ranks} ranks':>10}{'ratio':>8}")
    for side in [options.only] if options.only else SIDES:
        rounds = [[images_per_second(side, n, options) for n in (1, options.ranks)] for _ in range(options.rounds)]
        one, several = (statistics.median(column) for column in zip(*rounds, strict=True))
        print(f"{side:10}{one:10.1f}{several:10.1f}{several / one:8.2f}", flush=True)


if __name__ == "__main__":
    main()
