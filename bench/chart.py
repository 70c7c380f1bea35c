"""Draws the speed-ups that compare.py measured as an SVG bar chart: a bar for each workload in each report."""

import argparse
import json
import math
from html import escape
from pathlib import Path
from typing import Any

WIDTH, LEFT, RIGHT, BAR, GAP = 720, 120, 70, 18, 10
COLOURS = ("#2a6fb0", "#d9822b", "#3d9970", "#8e5ea2")


def text(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-weight="{weight}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def draw(reports: list[dict[str, Any]]) -> str:
    """The axis is logarithmic and bars start at 1x, so a slow-down points left."""
    bars: dict[str, list[tuple[float, str]]] = {}
    shapes = [text(12, 22, "skiff's speed-up over PyTorch's fastest mode", weight="bold")]
    for index, report in enumerate(reports):
        colour = COLOURS[index % len(COLOURS)]
        shapes += [box(12, 34 + 18 * index, 10, 10, colour)]
        shapes += [text(28, 43 + 18 * index, f"{report['machine']}, {report['dtype']}")]
        for result in report["results"]:
            if "speedup" in result:
                bars.setdefault(result["workload"], []).append((result["speedup"], colour))
    powers = [0.0, *(math.log2(speedup) for group in bars.values() for speedup, _ in group)]
    low, high = math.floor(min(powers)), max(1, math.ceil(max(powers)))

    def place(power: float) -> float:
        return LEFT + (power - low) / (high - low) * (WIDTH - LEFT - RIGHT)

    y = top = 42 + 18 * len(reports)
    bottom = top + sum(len(group) * BAR + GAP for group in bars.values())
    for tick in range(low, high + 1):
        shapes.append(box(place(tick) - 0.5, top, 1, bottom - top, "#ddd" if tick else "#444"))
        shapes.append(text(place(tick), bottom + 16, f"{2.0**tick:g}x", "middle"))
    for workload, group in bars.items():
        y += GAP // 2
        shapes.append(text(LEFT - 8, y + len(group) * BAR / 2 + 4, workload, "end"))
        for speedup, colour in group:
            first, last = sorted((place(0), place(math.log2(speedup))))
            shapes += [box(first, y + 1, last - first, BAR - 2, colour), text(last + 5, y + 14, f"{speedup:.2f}x")]
            y += BAR
        y += GAP // 2
    height = bottom + 28
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
    opening += 'font-family="sans-serif" font-size="13" fill="#222">'
    return "\n".join([opening, box(0, 0, WIDTH, height, "#fff"), *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path, help="JSON files from compare.py")
    parser.add_argument("--out", type=Path, default=Path("build/compare.svg"))
    args = parser.parse_args()
    args.out.write_text(draw([json.loads(path.read_text()) for path in args.reports]))


if __name__ == "__main__":
    main()
