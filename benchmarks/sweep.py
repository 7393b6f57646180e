"""Times the feed-forward block on both sides of every possible step in M, and plots the curve.

A tile's rows are a multiple of 8, and so are the ends of the ranges that kernels serve. So the
time can only jump from such a multiple to the next M. Each pair is timed in one race.
"""

import argparse
import importlib
import json
import statistics
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import kiln_torch
import measure
import recipes
import workloads
from report import BF16_RATE, BYTES_RATE, FP8_RATE
from table import KILN, SWEEPS, Row, select

QUICK_ROUNDS = 3
# The largest of 500 noisy ratios is mostly noise, so this many of them are timed again at length.
SUSPECTS = 12

# M, the microseconds of M rows and of one more, and the floor of M rows.
Step = tuple[int, float, float, float]


class Sweep:
    def __init__(self, row: Row, bundles: Path) -> None:
        self.row = row
        self.bundle = kiln_torch.load(bundles / f"{row.program.stem}.json")
        whole = self.get_workload(row.m)
        count = max(2, -int(-measure.ROTATION_BYTES // self.get_workload(1).traffic))
        self.sets = [whole.make() for _ in range(count)]
        self.expected = whole.reference(*self.sets[0])

    def get_workload(self, m: int) -> workloads.Workload:
        return getattr(workloads, self.row.workload)(replace(self.row, m=m), self.bundle)

    def time_step(self, m: int, rounds: int, rest: float) -> Step:
        # The pools of earlier graphs are not freed while another is captured.
        measure.release_memory()
        workload = self.get_workload(m)
        rate = FP8_RATE if self.row.workload == "block" else BF16_RATE
        floor = max(workload.traffic / BYTES_RATE, workload.flops / rate)
        contenders = {
            str(rows): measure.Contender(
                self.get_workload(rows).contenders[KILN], self.sets, 2 * floor
            )
            for rows in (m, m + 1)
        }
        samples = measure.race(contenders, rounds, rest)
        for rows, contender in contenders.items():
            error = recipes.worst_row_error(contender.results[0], self.expected[: int(rows)])
            if not error <= workload.tolerance:
                raise SystemExit(f"{self.row.name} is off by {error:.2g} at M = {rows}")
        before, after = map(statistics.median, samples.values())
        return m, before, after, floor

    def run(self) -> list[Step]:
        rows = [1, 2, 4, *range(8, self.row.m, 8)]
        steps = {m: self.time_step(m, QUICK_ROUNDS, rest=0) for m in rows}
        confirmed: set[int] = set()
        while suspects := {step[0] for step in rank(list(steps.values()))[:SUSPECTS]} - confirmed:
            for m in sorted(suspects):
                _, before, after, floor = self.time_step(m, measure.ROUNDS, rest=0)
                # The card is as warm as it was only for the first time, so that one stays.
                steps[m] = m, steps[m][1], steps[m][1] * after / before, floor
            confirmed |= suspects
        return list(steps.values())


def rank(steps: list[Step]) -> list[Step]:
    return sorted(steps, key=lambda step: step[1] / step[2])


def plot(name: str, machine: str, steps: list[Step], path: Path) -> None:
    importlib.import_module("matplotlib").rcParams["svg.fonttype"] = "none"
    figure = importlib.import_module("matplotlib.figure").Figure((7.5, 5.4), layout="constrained")
    times, costs = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    # The first few rows would take most of a logarithmic axis.
    times.set_xscale("symlog", linthresh=128, linscale=0.4)
    curve = [(m + i, time) for m, *both, _ in steps for i, time in enumerate(both)]
    ms, befores, afters, floors = zip(*steps, strict=True)
    times.plot(*zip(*curve, strict=True), linewidth=1, label="Kiln")
    times.plot(ms, floors, "k--", linewidth=1, label="floor: memory, or tensor cores")
    times.set(yscale="log", ylabel="µs a call", xlim=(0, ms[-1]))
    times.set_title(f"The feed-forward block, {name}\n{machine}", fontsize=10)
    times.legend()
    costs.vlines(ms, 0, [100 * (a / b - 1) for b, a in zip(befores, afters, strict=True)], lw=1)
    costs.set(xlabel="M (tokens)", ylabel="one more row, %")
    low, high = times.get_ylim()
    for axis, ticks in [
        (costs.xaxis, [m for m in (1, 64, 128, 256, 512, 1024, 2048, 4096) if m <= ms[-1]]),
        (times.yaxis, [t for e in range(5) for f in (1, 2, 5) if low < (t := f * 10**e) < high]),
    ]:
        axis.set_ticks(ticks, labels=[str(tick) for tick in ticks])
    for axes in (times, costs):
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.savefig(path, metadata={"Date": None})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("blocks", nargs="*", help=f"globs of {', '.join(SWEEPS)} (default: all)")
    parser.add_argument("--bundles", type=Path, help="without it, an earlier run is plotted")
    parser.add_argument("-o", "--output", type=Path, default=Path("results"))
    parser.add_argument("--rows", type=int, default=4096, help="the last M before a step")
    parser.add_argument("--no-plot", action="store_true", help="for where matplotlib is missing")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)

    for name in select(list(SWEEPS), arguments.blocks):
        path = arguments.output / f"{name.replace('/', '-')}.json"
        if arguments.bundles:
            machine = measure.set_up()
            steps = Sweep(replace(SWEEPS[name], m=arguments.rows + 1), arguments.bundles).run()
            path.write_text(json.dumps({"machine": machine, "steps": steps}), encoding="utf-8")
            measure.release_memory()
        run: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
        worst = [f"{a / b - 1:.1%} after {m}" for m, b, a, _ in rank(run["steps"])[:6]]
        print(f"{name}: one more row costs {', '.join(worst)}", flush=True)
        if not arguments.no_plot:
            title = SWEEPS[name].label.replace("/", ", ").replace("x", "×")
            plot(title, run["machine"], run["steps"], path.with_suffix(".svg"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
