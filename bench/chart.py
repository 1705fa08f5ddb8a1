"""Draws one scenario of a race's JSON as SVG: for each pair, the seconds of syncql and of the best rivals."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

SERIES = {
    "syncql": ("syncql", "#0b6bcb"),
    "sql": ("best hand-written SQL", "#e8890c"),
    "tool": ("best tool", "#7d8590"),
}
LEFT, TOP, WIDTH, ROW = 120, 64, 560, 26
TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50)


def x_of(seconds: float) -> float:
    return round(LEFT + WIDTH * math.log(seconds / TICKS[0]) / math.log(TICKS[-1] / TICKS[0]), 1)


def text(x: float, y: float, words: object, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y + 4}" text-anchor="{anchor}">{words}</text>'


def dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x}" cy="{y}" r="5" fill="{colour}" fill-opacity="0.85"/>'


def chart(results: list[dict[str, Any]], title: str) -> str:
    pairs = list(dict.fromkeys(result["pair"] for result in results))
    bottom = TOP + ROW * len(pairs)
    parts = ['<rect width="100%" height="100%" fill="white"/>', text(LEFT, 16, title)]
    for (label, colour), x in zip(SERIES.values(), (LEFT, LEFT + 80, LEFT + 260), strict=True):
        parts += [dot(x + 5, 40, colour), text(x + 16, 40, label)]
    for tick in TICKS:
        parts += [f'<path d="M{x_of(tick)} {TOP - 8}V{bottom - 8}" stroke="#ddd"/>']
        parts += [text(x_of(tick), bottom + 4, f"{tick} s", "middle")]
    for y, pair in zip(range(TOP + 6, bottom, ROW), pairs, strict=True):
        parts += [text(LEFT - 10, y, pair, "end"), f'<path d="M{LEFT} {y}h{WIDTH}" stroke="#eee"/>']
        for category, (_, colour) in reversed(SERIES.items()):
            times = [own["seconds"] for own in results if (own["pair"], own["class"]) == (pair, category)]
            parts += [dot(x_of(min(times)), y, colour)] if times else []
    size = f'width="{LEFT + WIDTH + 30}" height="{bottom + 20}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="race chart", description=__doc__)
    parser.add_argument("json", type=Path, help="what the race wrote with --json")
    parser.add_argument("--scenario", default="drift")
    args = parser.parse_args()
    race = json.loads(args.json.read_text())
    results = [own for own in race["results"] if own["scenario"] == args.scenario and own["seconds"]]
    print(chart(results, f"{args.scenario}, {race['settings']['rows']:,} rows; less is better, on a logarithmic scale"))


if __name__ == "__main__":
    main()
