"""Times skiff and PyTorch in turn, and prints the table of speed-ups and peak memory.

Each side of a workload is a process that stays warm. In each round every side runs one short window, in rotating
order, so that a machine whose speed drifts treats all alike. A figure is the median of a side's windows."""

import argparse
import ctypes.util
import importlib.util
import json
import os
import platform
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

Row = dict[str, Any]

WITH_IMAGES = ("convnet", "resnet18", "resnet50", "mobilenet_v2", "groupnet")  # elsewhere channels_last is eager
LIBTORCH_BATCHES = {"chain": 1, "mlp": 32}
TORCH_MODES = ("libtorch", "eager", "channels_last", "compile", "compile_graphs")
OUR_MODES = ("skiff", "replay")
DEFAULT_MODES = {
    "cpu": "skiff,libtorch,channels_last,compile",
    "cuda": "skiff,replay,channels_last,compile,compile_graphs",
}
MEMORY = {"cpu": "peak_rss_mib", "cuda": "peak_mib"}
SETTLE_SECONDS = 0.05  # for the threads of the side that ran last to stop spinning


def peer_environment() -> dict[str, str]:
    """Under glibc's allocator PyTorch loses much of a step to page faults, so it gets tcmalloc where there is one."""
    allocator = ctypes.util.find_library("tcmalloc_minimal")
    return os.environ | ({"LD_PRELOAD": allocator} if allocator else {})


def libtorch_program(folder: Path) -> Path:
    """Builds libtorch_side.cpp against the headers and libraries in PyTorch's wheel."""
    source, program = Path(__file__).with_name("libtorch_side.cpp"), folder / "libtorch_side"
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        found = importlib.util.find_spec("torch")
        assert found and found.origin
        wheel = Path(found.origin).parent
        folder.mkdir(parents=True, exist_ok=True)
        flags = [f"-I{wheel}/include", f"-I{wheel}/include/torch/csrc/api/include", f"-L{wheel}/lib"]
        flags += [f"-Wl,-rpath,{wheel}/lib", "-ltorch_cpu", "-lc10"]
        subprocess.run(["c++", "-std=c++20", "-O2", source, "-o", program, *flags], check=True)
    return program


class Side:
    """One warm process, which answers each step count with a JSON line."""

    def __init__(self, args: argparse.Namespace, workload: str, mode: str) -> None:
        if mode in OUR_MODES:
            command = [str(args.bench), workload, "--serve", *(["--replay"] if mode == "replay" else [])]
        else:
            command = [sys.executable, str(Path(__file__).with_name("torch_side.py")), workload, "--mode", mode]
        command += ["--device", args.device, "--dtype", args.dtype, "--batch", str(args.batch)]
        if mode == "libtorch":
            command = [str(libtorch_program(args.cache)), workload, str(args.batch or LIBTORCH_BATCHES[workload])]
        self.name = f"{workload} in mode {mode}"
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
            env=None if mode in OUR_MODES else peer_environment(),
        )
        self.row: Row = {}
        self.windows: list[float] = []

    def read(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            if line.startswith("{"):
                self.row |= json.loads(line)
                return
        sys.exit(f"compare: {self.name} stopped with status {self.process.wait()}; --modes can leave it out")

    def run(self, steps: int) -> float:
        print(steps, file=self.process.stdin, flush=True)
        self.read()
        return float(self.row["step_ms"])

    def run_for(self, seconds: float) -> float:
        return self.run(max(1, round(seconds * 1e3 / self.row["step_ms"])))

    def warm(self, device: str) -> None:
        self.run(3 if device == "cuda" else 1)
        for _ in range(2):
            if self.row["step_ms"] < 100:
                self.run_for(0.1)

    def close(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        try:
            self.process.wait(10 if self.windows else 1)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def modes_of(args: argparse.Namespace, workload: str) -> list[str]:
    modes = [mode for mode in args.modes if mode != "libtorch" or workload in LIBTORCH_BATCHES]
    # The chain's point is the cost of each op, which a compiler would remove. Decoding changes shapes at every token.
    if workload in ("chain", "smollm_decode"):
        modes = [mode for mode in modes if not mode.startswith("compile")]
    return list(
        dict.fromkeys(mode if mode != "channels_last" or workload in WITH_IMAGES else "eager" for mode in modes)
    )


def start(args: argparse.Namespace, workload: str, modes: list[str], stack: ExitStack) -> dict[str, Side]:
    """Ours start alone, since their start is timed, as does all that tunes itself on a GPU. The rest start together."""
    sides = {}
    for mode in sorted(modes, key=lambda mode: mode not in OUR_MODES):
        side = sides[mode] = Side(args, workload, mode)
        stack.callback(side.close)
        if mode in OUR_MODES or args.device == "cuda":
            side.read()
            side.row["start_s"] = round(time.perf_counter() - side.started, 3)
            side.warm(args.device)
    late = [side for side in sides.values() if not side.row]
    for side in late:
        side.read()
    for side in late:
        side.warm(args.device)
    return sides


def measure(args: argparse.Namespace, workload: str) -> Row:
    modes = modes_of(args, workload)
    only_weighed = [] if "eager" in modes or args.no_memory else ["eager"]
    with ExitStack() as stack:
        sides = start(args, workload, modes + only_weighed, stack)
        for mode in only_weighed:
            sides[mode].close()
        for turn in range(args.rounds):
            for mode in modes[turn % len(modes) :] + modes[: turn % len(modes)]:
                time.sleep(SETTLE_SECONDS)
                sides[mode].windows.append(sides[mode].run_for(args.window))
    rows = {
        mode: side.row | {"windows_ms": side.windows, "step_ms": statistics.median(side.windows or [0]) or None}
        for mode, side in sides.items()
    }
    return summarize(workload, rows, MEMORY[args.device])


def summarize(workload: str, rows: dict[str, Row], memory: str) -> Row:
    result: Row = {"workload": workload, "batch": next(iter(rows.values()))["batch"], "modes": rows}
    result |= {key: max(row.get(key, 0) for row in rows.values()) for key in ("flops", "bytes")}
    timed = sorted((row["step_ms"], mode) for mode, row in rows.items() if row["step_ms"])
    theirs = next((mode for _, mode in timed if mode in TORCH_MODES), None)
    ours = next((mode for _, mode in timed if mode in OUR_MODES), None)
    if ours and theirs:
        ratios = [a / b for a, b in zip(rows[theirs]["windows_ms"], rows[ours]["windows_ms"], strict=True)]
        result |= {"ours": ours, "theirs": theirs, "speedup": rows[theirs]["step_ms"] / rows[ours]["step_ms"]}
        result["speedup_range"] = [min(ratios), max(ratios)]
    if "skiff" in rows and "eager" in rows:
        result["memory_mib"] = [rows["skiff"][memory], rows["eager"][memory]]
    return result


def milliseconds(value: float | None) -> str:
    return "" if value is None else f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def cells(result: Row, modes: list[str], report: Row) -> list[str]:
    rows = result["modes"]
    line = [result["workload"], str(result["batch"])]
    line += [milliseconds(rows.get(mode, {}).get("step_ms")) for mode in modes]
    if "speedup" in result:
        line += [f"{result['speedup']:.2f}x", "{:.2f} to {:.2f}".format(*result["speedup_range"])]
    else:
        line += ["", ""]
    ours, eager = result.get("memory_mib", (0, 0))
    line += [str(ours), str(eager)] if eager else ["", ""]
    line += [f"{result[key] / 1e9:.3g}" if result[key] else "" for key in ("flops", "bytes")]
    if "fma_peak_gflops" in report:
        floor_ms = max(result["flops"] / report["fma_peak_gflops"], result["bytes"] / report["memory_gb_per_s"]) / 1e6
        step_ms = rows.get("skiff", {}).get("step_ms")
        line += [milliseconds(floor_ms), f"{step_ms / floor_ms:.2f}"] if floor_ms and step_ms else ["", ""]
    return line


def markdown(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    return "\n".join(
        "| " + " | ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) + " |" for line in lines
    )


def table(report: Row) -> str:
    results, peak = report["results"], report.get("fma_peak_gflops")
    modes = [m for m in OUR_MODES + TORCH_MODES if any(r["modes"].get(m, {}).get("step_ms") for r in results)]
    header = ["workload", "batch", *(f"{mode} ms" for mode in modes), "speed-up", "by round"]
    header += ["skiff MiB", "eager MiB", "GFLOP", "GB", *(["floor ms", "over floor"] if peak else [])]
    return markdown([header, *(cells(result, modes, report) for result in results)])


def rivals_table(report: Row) -> str:
    """Plain calls and replay, each against PyTorch uncompiled and against its faster compiled mode."""
    memory = MEMORY[report["device"]]
    rivals = {"uncompiled": ("channels_last", "eager"), "compiled": ("compile", "compile_graphs")}
    lines = [["workload", *(f"{ours} / {name}" for name in rivals for ours in OUR_MODES), "memory / uncompiled"]]
    for result in report["results"]:
        timed = {mode: row for mode, row in result["modes"].items() if row["step_ms"]}
        plain, compiled = ([timed[mode] for mode in modes if mode in timed] for modes in rivals.values())
        line = [result["workload"]]
        for rows in (plain, compiled):
            best = min((row["step_ms"] for row in rows), default=0)
            line += [f"{best / timed[ours]['step_ms']:.2f}x" if best and ours in timed else "" for ours in OUR_MODES]
        theirs = plain[0][memory] if plain and "skiff" in timed else 0
        lines.append([*line, f"{timed['skiff'][memory] / theirs:.2f}" if theirs else ""])
    return markdown(lines)


def describe_machine(args: argparse.Namespace) -> Row:
    if args.device == "cuda":
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        with suppress(OSError, subprocess.CalledProcessError):
            return {"machine": subprocess.check_output(query, text=True).splitlines()[0]}
        return {"machine": "a GPU"}
    info = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.split(":", 1)[1].strip() for line in info if line.startswith("model name")]
    peak = json.loads(subprocess.check_output([args.bench, "--fma-peak", "--seconds", "0.5"]))
    machine = {"machine": f"{names[0] if names else platform.machine()}, {peak['threads']} threads"}
    return machine | peak if args.dtype == "f32" else machine


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="of those that `bench --list` names; all")
    parser.add_argument("--device", default="cpu", choices=DEFAULT_MODES)
    parser.add_argument("--dtype", default="f32", choices=["f32", "bf16"])
    parser.add_argument("--modes", help=f"to time, comma-separated, of {', '.join(OUR_MODES + TORCH_MODES)}")
    parser.add_argument("--batch", type=int, default=0, help="in place of each workload's own")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--window", type=float, default=0.5, help="seconds of each window, which has one step or more")
    parser.add_argument("--no-memory", action="store_true", help="start no eager process just for its peak memory")
    parser.add_argument("--warm-only", action="store_true", help="fill torch.compile's cache, and time nothing")
    parser.add_argument("--append", action="store_true", help="keep the other workloads that --json already holds")
    parser.add_argument("--bench", type=Path, default=Path("build/bin/bench"))
    parser.add_argument("--json", type=Path, default=Path("build/compare.json"), help="where to write every figure")
    parser.add_argument("--cache", type=Path, default=Path("build/torch-cache"), help="torch.compile's folder")
    args = parser.parse_args()
    if not args.bench.is_file():
        parser.error(f"{args.bench} is not built")
    lists = ["--list", *(["--list-language"] if args.device == "cpu" else [])]
    args.known = subprocess.check_output([args.bench, *lists], text=True).split()
    args.workloads = args.workloads or args.known
    args.modes = (args.modes or DEFAULT_MODES[args.device]).split(",")
    for name in {*args.workloads} - {*args.known} | {*args.modes} - {*OUR_MODES, *TORCH_MODES}:
        parser.error(f"{name} is not a known workload or mode")
    if args.rounds < 1 or args.window <= 0 or args.batch < 0:
        parser.error("--rounds and --window must be positive, and --batch must not be negative")
    return args


def fill_cache(args: argparse.Namespace) -> None:
    for workload in args.workloads:
        for mode in modes_of(args, workload):
            if mode.startswith("compile"):
                side = Side(args, workload, mode)
                side.read()
                side.close()
                print(f"{side.name}: first step in {side.row['first_step_s']:.0f} s", file=sys.stderr)


def measure_all(args: argparse.Namespace, report: Row, results: dict[str, Row]) -> None:
    for workload in args.workloads:
        started = time.perf_counter()
        results[workload] = measure(args, workload)
        report["results"] = [results[name] for name in args.known if name in results]
        args.json.write_text(json.dumps(report, indent=1) + "\n")
        rows = results[workload]["modes"].items()
        times = ", ".join(f"{mode} {milliseconds(row['step_ms'])} ms" for mode, row in rows if row["step_ms"])
        print(f"{workload}: {times}; measured in {time.perf_counter() - started:.0f} s", file=sys.stderr)


def main() -> None:
    args = parse_arguments()
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(args.cache.resolve()))
    if args.warm_only:
        fill_cache(args)
        return
    report = {"device": args.device, "dtype": args.dtype} | describe_machine(args)
    results: dict[str, Row] = {}
    if args.append and args.json.exists():
        earlier = json.loads(args.json.read_text())
        if any(earlier[key] != report[key] for key in ("device", "dtype", "machine")):
            sys.exit(f"compare: {args.json} is of another device, dtype or machine")
        results = {result["workload"]: result for result in earlier["results"]}
    measure_all(args, report, results)

    peak = ""
    if "fma_peak_gflops" in report:
        peak = f", FMA peak {report['fma_peak_gflops']:.0f} GFLOP/s, memory {report['memory_gb_per_s']:.0f} GB/s"
    if not ctypes.util.find_library("tcmalloc_minimal"):
        peak += "; PyTorch is slowed by glibc's allocator: install libtcmalloc-minimal4"
    print(f"{report['machine']}, {args.dtype}{peak}\n\n{table(report)}")
    if "replay" in args.modes or args.device == "cuda":
        print(f"\n{rivals_table(report)}")
    if start_seconds := results.get("convnet", {}).get("modes", {}).get("skiff", {}).get("start_s"):
        print(f"\nFrom process start to the end of the first convnet step: {start_seconds:.3f} s")


if __name__ == "__main__":
    main()
