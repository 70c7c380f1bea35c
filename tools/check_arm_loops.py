"""Checks the inner loops of the NEON products: they spill nothing, and llvm-mca finds the multiply-adds their limit."""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

FEWEST_PRODUCTS = 24  # in a loop that counts: one step of a whole tile
# The least share of a loop's cycles that its multiply-adds would take alone. The last core runs in order, and stalls.
CORES = {"neoverse-n1": 0.75, "neoverse-v2": 0.75, "cortex-a55": 0.0}
ITERATIONS = 100
BRANCH = re.compile(r"(b|b\.\w+|bl|blr|br|cbn?z|tbn?z|ret)\s")


class Loop(NamedTuple):
    function: str
    body: list[str]  # without the branch that closes it

    @property
    def products(self) -> list[str]:
        return [line for line in self.body if line.startswith(("fmla", "sdot"))]

    @property
    def spills(self) -> list[str]:
        return [line for line in self.body if re.search(r"\[sp\b", line)]


def inner_loops(objdump: str, path: Path) -> Iterator[Loop]:
    listing = subprocess.check_output([objdump, "-d", "--no-show-raw-insn", path], text=True)
    function = ""
    straight: dict[int, str] = {}  # by address, since the last branch
    for line in listing.splitlines():
        if label := re.fullmatch(r"\w+ <(\w+).*>:", line):
            function, straight = label[1], {}
        elif not (instruction := re.match(r"\s*(\w+):\t([^/]*)", line)):
            continue
        elif not BRANCH.match(instruction[2]):
            straight[int(instruction[1], 16)] = re.sub(r"\w+ <.*>", "0", instruction[2]).strip()
        else:
            target = re.search(r"(\w+) <", instruction[2])
            if target and (start := int(target[1], 16)) in straight:
                yield Loop(function, [text for address, text in straight.items() if address >= start])
            straight = {}


def cycles(mca: str, core: str, lines: list[str]) -> float:
    command = [mca, "-mtriple=aarch64", f"-mcpu={core}", "-mattr=+dotprod", f"-iterations={ITERATIONS}"]
    report = subprocess.check_output(command, input="\n".join(lines), text=True)
    return int(re.findall(r"Total Cycles:\s*(\d+)", report)[0]) / ITERATIONS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objects", nargs="+", type=Path)
    parser.add_argument("--objdump", default="aarch64-linux-gnu-objdump")
    parser.add_argument("--mca", default="llvm-mca-19")
    options = parser.parse_args()
    failed = False
    print(f"{'file':10}{'function':24}products  others  spills", *CORES, sep="  ")
    for path in options.objects:
        loops = [loop for loop in inner_loops(options.objdump, path) if len(loop.products) >= FEWEST_PRODUCTS]
        if not loops:
            print(f"{path}: found no loop of products")
            failed = True
        for loop in loops:
            shares = {c: cycles(options.mca, c, loop.products) / cycles(options.mca, c, loop.body) for c in CORES}
            bad = bool(loop.spills) or any(shares[core] < least for core, least in CORES.items())
            failed |= bad
            print(
                f"{path.name.split('.')[0]:10}{loop.function:24}{len(loop.products):8}",
                f"{len(loop.body) - len(loop.products):6}  {len(loop.spills):6}",
                *(f"{share:{len(core)}.0%}" for core, share in shares.items()),
                "FAILED" if bad else "",
                sep="  ",
            )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
