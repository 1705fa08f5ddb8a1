"""Runs each first load and each 50% churn on ten times the rows, and checks memory and time against the smaller run."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from data import SHAPES

MAX_MB, MAX_FACTOR = 512, 12


def race(args: argparse.Namespace, shape: str, rows: int) -> list[dict[str, Any]]:
    with TemporaryDirectory(prefix="race-scale-") as folder:
        out = Path(folder) / "results.json"
        options = {"syncql": args.syncql, "pair": args.pair, "scenario": args.scenario, "shape": shape, "rows": rows}
        options |= {"rivals": args.rivals, "runs": 1, "timeout": 1200, "json": out}
        argv = [f"--{name}={value}" for name, value in options.items()]
        subprocess.run(
            [sys.executable, "-B", Path(__file__).with_name("race.py"), *argv], stdout=sys.stderr, check=False
        )
        return json.loads(out.read_text())["results"]


def line(shape: str, small: dict[str, Any], large: dict[str, Any]) -> str:
    figures, is_missed = f"{small['status']} {large['status']}", True
    if small["seconds"] and large["seconds"]:
        factor = large["seconds"] / small["seconds"]
        figures = f"{small['seconds']:9.2f}{large['seconds']:9.2f}{factor:8.1f}{large['mb']:7.0f}"
        is_missed = large["mb"] > MAX_MB or factor > MAX_FACTOR
    verdict = "  MISSED" if is_missed and small["contestant"] == "syncql" else ""
    return f"{shape:11}{small['pair']:16}{small['scenario']:10}{small['contestant']:16}{figures}{verdict}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="race scale", description=__doc__)
    parser.add_argument("--syncql", type=Path, required=True)
    parser.add_argument("--pair", default="all")
    parser.add_argument("--scenario", default="load,churn")
    parser.add_argument("--shape", default=",".join(SHAPES), help="only these, joined by commas")
    parser.add_argument("--rivals", default="none", help="measured likewise, but not held to the bounds")
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the smaller run")
    args, lines = parser.parse_args(), []
    for shape in args.shape.split(","):
        for small, large in zip(race(args, shape, args.rows), race(args, shape, 10 * args.rows), strict=True):
            lines.append(line(shape, small, large))
    print(f"{'shape':11}{'pair':16}{'scenario':10}{'contestant':16}{'small':>9}{'large':>9}{'factor':>8}{'MB':>7}")
    print(*lines, sep="\n")
    return int(any(text.endswith("MISSED") for text in lines))


if __name__ == "__main__":
    sys.exit(main())
