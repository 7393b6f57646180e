"""Measures what kernel.batch_invariant costs, for M from 1 to 4096. Needs no PyTorch.

`build` compiles each program with the attribute and without. `time` has kernel-bench race the two.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from build import build
from table import ROOT, Program, block_at, select

# Each program, and the entry that is timed.
PROGRAMS = {
    "fp8": (Program("examples/fp8_mlp_block.mlir"), "mlp_block"),
    "bf16": (Program("benchmarks/programs/bf16_block.mlir"), "mlp_block"),
    "int4": (Program("benchmarks/programs/int4_arranged.mlir"), "int4_block"),
    "experts": (Program("examples/moe_block.mlir"), "moe_block"),
    "qkv": (Program("benchmarks/programs/qkv.mlir"), "qwen3"),
    "small": (block_at(1024, 3072), "mlp_block"),
    "shard": (block_at(5120, 3200), "mlp_block"),
}
FORMS = ("plain", "invariant")
# Even in logarithm.
ROWS = sorted({1} | {m for octave in range(12) for m in (2 << octave, 3 << octave) if m <= 4096})
# The largest of many noisy ratios is mostly noise, so this many of them are timed again at length.
SUSPECTS = 4

# At each M, the time with the attribute over the time without.
Costs = dict[int, float]


def keep_entry(source: str, entry: str, name: str, invariant: bool) -> str:
    """The program with `entry` as its only entry, under another name."""

    def rewrite(header: re.Match[str]) -> str:
        attributes = filter(None, [header[2], "kernel.batch_invariant" * invariant])
        return f"func.func @{name}({header[1]} attributes {{{', '.join(attributes)}}} {{\n"

    pattern = rf"func\.func private @{entry}\((.*?)(?:\s+attributes \{{([^}}]*)\}})? \{{\n"
    source = source.replace("func.func @", "func.func private @")
    return re.sub(pattern, rewrite, source, count=1, flags=re.DOTALL)


def build_forms(name: str, arguments: argparse.Namespace) -> bool:
    program, entry = PROGRAMS[name]
    source = (ROOT / program.source).read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as scratch:
        for form in FORMS:
            path = Path(scratch, f"{name}_{form}.mlir")
            text = keep_entry(source, entry, f"{name}__{form}", form == "invariant")
            path.write_text(text, encoding="utf-8")
            if not build(replace(program, source=str(path), prefix=""), arguments):
                return False
    return True


def race(name: str, rows: list[int], milliseconds: int, arguments: argparse.Namespace) -> Costs:
    with tempfile.TemporaryDirectory() as scratch:
        figures = Path(scratch, "times.json")
        command = [arguments.bench.resolve(), "--variants", "--dependent-launch", "--json", figures]
        command += ["--rows", ",".join(map(str, rows)), "--milliseconds", str(milliseconds)]
        command += [arguments.output / f"{name}_{form}.json" for form in FORMS]
        if subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode:
            raise SystemExit(f"kernel-bench could not time {name}")
        points = json.loads(figures.read_text(encoding="utf-8"))["points"]
    times = {(point["entry"], point["m"]): point["median_us"] for point in points}
    return {m: times[f"{name}__invariant", m] / times[f"{name}__plain", m] for m in rows}


def time_forms(name: str, arguments: argparse.Namespace) -> bool:
    costs = race(name, ROWS, 10, arguments)
    costs |= race(name, sorted(ROWS, key=lambda m: costs[m])[-SUSPECTS:], 50, arguments)
    worst, mean = max(ROWS, key=lambda m: costs[m]), statistics.geometric_mean(costs.values())
    print(f"{name}: {mean:.3f} in geometric mean, and {costs[worst]:.3f} at M = {worst}")
    print("  " + ", ".join(f"{m}: {cost:.2f}" for m, cost in costs.items()), flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["build", "time"])
    parser.add_argument("programs", nargs="*", help=f"of {', '.join(PROGRAMS)} (default: all)")
    parser.add_argument("--bundles", dest="output", type=Path, required=True)
    parser.add_argument("--compiler", type=Path, default=ROOT / "build/bin/kernel-compile")
    parser.add_argument("--bench", type=Path, default=ROOT / "build/bin/kernel-bench")
    parser.set_defaults(target="sm_90a", tuning=None)
    arguments = parser.parse_intermixed_args()
    step = build_forms if arguments.step == "build" else time_forms
    outcomes = [step(name, arguments) for name in select(list(PROGRAMS), arguments.programs)]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
