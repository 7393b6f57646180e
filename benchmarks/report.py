"""Judges figures against their targets, and writes them out. Needs no PyTorch.

As a script, it joins the JSON of several runs into one table and plot; a later run's row wins.
"""

import argparse
import importlib
import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from table import FASTEST, HALF_ZEROS, KILN, READ, ROWS, SECTIONS, STREAM, Target

VERSION = 1
ROW_BY_NAME = {row.name: row for row in ROWS}
# An H100's best sustained rates, per microsecond, for the plot's floor.
BYTES_RATE, FP8_RATE, BF16_RATE = 3.1e6, 1.541e9, 8e8


@dataclass
class Figures:
    """One contender's. Times are microseconds a call."""

    median: float
    samples: list[float]
    peak_bytes: int
    error: float | None = None


@dataclass
class Outcome:
    row: str
    traffic: int = 0
    flops: int = 0
    figures: dict[str, Figures] = field(default_factory=dict)
    # Peers that could not run, with the reason.
    skipped: dict[str, str] = field(default_factory=dict)
    # Wrong results, or why the row did not run. A row with a fault meets no target.
    faults: list[str] = field(default_factory=list)


@dataclass
class Verdict:
    label: str
    target: float
    ratio: float | None = None
    noise: float | None = None
    word: str = "not run"

    def __str__(self) -> str:
        if self.ratio is None:
            return f"{self.label}: {self.word}"
        figures = f"{self.ratio:.3f}±{self.noise:.3f}"
        return f"{figures}x {self.label} ({self.target:g}) {self.word}"


def judge(target: Target, outcome: Outcome) -> Verdict:
    figures, peer = outcome.figures, target.peer
    if peer == FASTEST:
        rivals = [name for name in figures if name not in (KILN, HALF_ZEROS, STREAM, READ)]
        peer = min(rivals, key=lambda name: figures[name].median, default=peer)
    verdict = Verdict("dense on half zeros" if target.subject == HALF_ZEROS else peer, target.ratio)
    if peer not in figures or target.subject not in figures:
        return verdict
    rounds = zip(figures[peer].samples, figures[target.subject].samples, strict=True)
    low, _, high = statistics.quantiles([theirs / ours for theirs, ours in rounds], n=4)
    ratio, noise = figures[peer].median / figures[target.subject].median, high - low
    if target.memory:
        verdict.label = f"less memory than {peer}"
        ratio, noise = figures[peer].peak_bytes / max(figures[target.subject].peak_bytes, 1), 0
    met = ratio + (noise if target.within_noise else 0) >= target.ratio
    verdict.ratio, verdict.noise = ratio, noise
    verdict.word = "WRONG" if outcome.faults else "met" if met else "MISSED"
    return verdict


def get_verdicts(outcome: Outcome) -> list[Verdict]:
    return [judge(target, outcome) for target in ROW_BY_NAME[outcome.row].targets]


def format_time(microseconds: float) -> str:
    return f"{microseconds:.2f}" if microseconds < 20 else f"{microseconds:.1f}"


def format_line(outcome: Outcome) -> str:
    parts = [outcome.row]
    if KILN in outcome.figures:
        parts.append(f"{format_time(outcome.figures[KILN].median)} us")
        parts += map(str, get_verdicts(outcome))
    parts += [f"no {peer}: {reason[:60]}" for peer, reason in outcome.skipped.items()]
    return " | ".join(parts + [f"FAULT: {fault}" for fault in outcome.faults])


def summarize(outcomes: Sequence[Outcome]) -> str:
    words = [verdict.word for outcome in outcomes for verdict in get_verdicts(outcome)]
    counts = ", ".join(f"{words.count(w)} {w.lower()}" for w in sorted(set(words), key=str.lower))
    return f"{len(words)} targets in {len(outcomes)} rows: {counts}"


def format_cell(verdict: Verdict) -> str:
    if verdict.ratio is None:
        return verdict.word
    if verdict.word == "met":
        return f"{verdict.ratio:.2f} ({verdict.target:g})"
    return f"**{verdict.ratio:.3f} ({verdict.target:g}) {verdict.word.lower()}**"


def format_section(section: str, outcomes: Sequence[Outcome]) -> list[str]:
    """Times on the left, and on the right a column for each kind of target."""
    table, noises, notes = [], [], []
    for outcome in outcomes:
        row = ROW_BY_NAME[outcome.row]
        times = {name: format_time(figures.median) for name, figures in outcome.figures.items()}
        times.pop(HALF_ZEROS, None)
        ratios = {}
        for target, verdict in zip(row.targets, get_verdicts(outcome), strict=True):
            ratios["× " + (FASTEST if target.peer == FASTEST else verdict.label)] = format_cell(
                verdict
            )
            noises.append(verdict.noise or 0)
        table.append((row.label, times, ratios))
        notes += [f"- {row.label}: {peer} did not run." for peer in outcome.skipped]
        notes += [f"- {row.label}: {fault}" for fault in outcome.faults]

    columns = [
        *dict.fromkeys(name for _, times, _ in table for name in times),
        *dict.fromkeys(name for _, _, ratios in table for name in ratios),
    ]
    title, heading = SECTIONS[section]
    lines = [
        f"### {title}",
        "",
        f"| {' | '.join([heading, *(c.replace(KILN, 'Kiln') for c in columns)])} |",
    ]
    lines.append("|---|" + "--:|" * len(columns))
    for label, times, ratios in table:
        lines.append(f"| {' | '.join([label, *((times | ratios).get(c, '') for c in columns)])} |")
    usual, most = statistics.median(noises), max(noises)
    noise = f"The ratios' noise is {usual:.3f} in the median, and {most:.3f} at most."
    return [*lines, "", noise, *(["", *notes] if notes else [])]


def format_markdown(machine: str, outcomes: Sequence[Outcome]) -> str:
    lines = [
        f"{machine}. Times are microseconds a call. A ratio is Kiln's speed over the other's, with",
        f"its target in brackets. {summarize(outcomes)}.",
    ]
    for section in SECTIONS:
        if members := [o for o in outcomes if ROW_BY_NAME[o.row].section == section]:
            lines += ["", *format_section(section, members)]
    return "\n".join(lines) + "\n"


def plot_block(machine: str, outcomes: Sequence[Outcome], path: Path) -> None:
    """The FP8 block's time against M, beside the peers and the floor."""
    rows = [o for o in outcomes if ROW_BY_NAME[o.row].section == "block" and o.figures]
    by_m = dict(sorted((ROW_BY_NAME[outcome.row].m, outcome) for outcome in rows))
    if len(by_m) < 2:
        return
    importlib.import_module("matplotlib").rcParams["svg.fonttype"] = "none"
    figure = importlib.import_module("matplotlib.figure").Figure((7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(n for o in by_m.values() for n in o.figures if n != READ):
        times = {m: o.figures[name].median for m, o in by_m.items() if name in o.figures}
        label = {KILN: "Kiln", "DeepGEMM": "DeepGEMM with compiled glue"}.get(name, name)
        axes.plot(list(times), list(times.values()), "o-", markersize=4, label=label)
    floors = [max(o.traffic / BYTES_RATE, o.flops / FP8_RATE) for o in by_m.values()]
    axes.plot(list(by_m), floors, "k--", linewidth=1, label="floor: memory, or tensor cores")
    axes.set(xscale="log", yscale="log", xlabel="M (tokens)", ylabel="µs a call")
    axes.set_title(f"Llama-3-8B's feed-forward block in FP8\n{machine}", fontsize=10)
    for axis, ticks in [
        (axes.xaxis, [1, 4, 16, 64, 256, 1024, 4096]),
        (axes.yaxis, [50, 100, 200, 500, 1000, 2000]),
    ]:
        axis.set_ticks(ticks, labels=[str(tick) for tick in ticks])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None})


def write_tables(folder: Path, machine: str, outcomes: Sequence[Outcome]) -> None:
    rows = [asdict(o) | {"verdicts": [asdict(v) for v in get_verdicts(o)]} for o in outcomes]
    folder.mkdir(parents=True, exist_ok=True)
    document = {"version": VERSION, "machine": machine, "rows": rows}
    (folder / "results.json").write_text(json.dumps(document) + "\n", encoding="utf-8")
    (folder / "results.md").write_text(format_markdown(machine, outcomes), encoding="utf-8")


def write(folder: Path, machine: str, outcomes: Sequence[Outcome]) -> None:
    write_tables(folder, machine, outcomes)
    try:
        plot_block(machine, outcomes, folder / "block.svg")
    except ImportError:
        print("no plot: matplotlib is not installed")
    print(summarize(outcomes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="results.json of each run")
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    machines, outcomes = [], {}
    for path in arguments.runs:
        document = json.loads(path.read_text(encoding="utf-8"))
        if document["version"] > VERSION:
            parser.error(f"{path} has version {document['version']}; this reads up to {VERSION}")
        machines.append(document["machine"])
        for fields in document["rows"]:
            del fields["verdicts"]
            fields["figures"] = {name: Figures(**f) for name, f in fields["figures"].items()}
            outcomes[fields["row"]] = Outcome(**fields)
    ordered = [outcomes[row.name] for row in ROWS if row.name in outcomes]
    write(arguments.output, "; ".join(dict.fromkeys(machines)), ordered)


if __name__ == "__main__":
    main()
