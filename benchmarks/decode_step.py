"""Times a whole model's decode step under a CUDA graph, beside transformers and a bare read.

docs/contributing/benchmarks.md explains the method.
"""

import argparse
import contextlib
import fcntl
import json
import multiprocessing
import os
import random
import statistics
import sys
import time
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from decode_models import MODELS

Row = dict[str, Any]

ROUNDS = 9
# Over the fastest peer, by batch; and the dense FP8 model's share of the reading speed.
SPEED_UPS = {1: 1.5, 16: 1.5}
SHARES = {("llama-fp8", 1): 0.8}


def serve(pipe: Any, name: str, arguments: argparse.Namespace) -> None:
    """A process is killed once its pipe closes, so it must have reported any error by then."""
    try:
        from decode_contenders import Kiln, Peer

        contender = (Kiln if name == "kiln" else Peer)(name, arguments)
        while True:
            method, *values = pipe.recv()
            pipe.send(getattr(contender, method)(*values))
    except Exception:
        traceback.print_exc()
    pipe.close()


class Processes:
    """One for each contender, so that they compile side by side. A peer that fails is left out."""

    def __init__(self, names: Iterable[str], arguments: argparse.Namespace) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipes, self.processes = {}, {}
        for name in names:
            self.pipes[name], theirs = context.Pipe()
            self.processes[name] = context.Process(target=serve, args=(theirs, name, arguments))
            self.processes[name].start()
            theirs.close()

    def ask(self, names: Iterable[str], *request: object, seconds: float = 600) -> dict[str, Any]:
        names, answers = [name for name in names if name in self.pipes], {}
        deadline = time.monotonic() + seconds
        for name in names:
            self.pipes[name].send(request)
        for name in names:
            with contextlib.suppress(EOFError, ConnectionError):
                if name == "kiln" or self.pipes[name].poll(max(deadline - time.monotonic(), 0)):
                    answers[name] = self.pipes[name].recv()
                    continue
            if name == "kiln":
                sys.exit(f"Kiln failed in {request[0]}")
            print(f"{name} is left out, as it did not finish {request[0]}", file=sys.stderr)
            self.processes[name].kill()
            del self.pipes[name]
        return answers

    def close(self) -> None:
        """The card's memory is free once they are gone."""
        for process in self.processes.values():
            process.kill()
        for process in self.processes.values():
            process.join()


def race(processes: Processes, rows: list[Row], rounds: int) -> None:
    for turn in range(rounds):
        for row in random.Random(turn).sample(rows, len(rows)):
            row["samples"] += processes.ask([row["contender"]], "measure", row["graph"]).values()
    rows[:] = [row | {"us": statistics.median(row["samples"])} for row in rows if row["samples"]]


def judge(value: float, target: float | None) -> str:
    return f"{value:.2f}" + (f" ({'' if value >= target else 'not '}{target})" if target else "")


def print_table(model: str, rows: list[Row]) -> None:
    """Each of Kiln's graphs, beside each peer's best with the same batch and attention."""
    readings = [row["bytes"] / row["us"] for row in rows if "batch" not in row]
    for ours in (row for row in rows if "cache" in row):
        batch, attention = ours["batch"], ours["attention"]
        cells = [f"{model}, batch {batch}, {attention} attention, {ours['cache']} cache"]
        cells.append(f"{ours['us']:.0f} us")
        peers: dict[str, float] = {}
        for row in sorted(rows, key=lambda row: row["us"]):
            if "experts" in row and (row["batch"], row["attention"]) == (batch, attention):
                peers.setdefault(row["contender"], row["us"])
        for name, us in peers.items():
            cells.append(f"{name} {us:.0f}: {judge(us / ours['us'], SPEED_UPS.get(batch))}")
        for reading in readings * ("bytes" in ours):
            us = ours["bytes"] / reading
            cells.append(f"reading {us:.0f}: {judge(us / ours['us'], SHARES.get((model, batch)))}")
        cells += [f"{part} {us:.0f}" for part, us in sorted(ours.get("parts", {}).items())]
        print(" | ".join(cells + ["WRONG"] * (not is_right(ours))), flush=True)


def is_right(row: Row) -> bool:
    return row["contender"] != "kiln" or (row.get("right", True) and row.get("same_logits", True))


def run(processes: Processes, names: list[str], arguments: argparse.Namespace) -> list[Row]:
    def note(event: str) -> None:
        print(f"{arguments.model}: {event} after {time.monotonic() - start:.1f} s", flush=True)

    start = time.monotonic()
    card = processes.ask(names, "warm_up", seconds=arguments.patience)["kiln"]
    note("compiled")
    if arguments.lock:
        fcntl.flock(os.open(arguments.lock, os.O_CREAT), fcntl.LOCK_EX)
        note(f"has the {card}")
    rows = [
        {"contender": name, "graph": index, "samples": []} | facts
        for name, graphs in processes.ask(names, "prepare").items()
        for index, facts in enumerate(graphs)
    ]
    note("captured")
    race(processes, rows, 1 if arguments.simulate else ROUNDS)
    note("timed")
    try:
        # The profiler slows later launches, so it comes last.
        for row in rows:
            if row["contender"] in arguments.profile and "batch" in row:
                for facts in processes.ask([row["contender"]], "profile", row["graph"]).values():
                    row.update(facts)
    finally:
        result = {"model": arguments.model, "card": card, "rows": rows}
        arguments.output.write_text(json.dumps(result, indent=1), encoding="utf-8")
    note("profiled")
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("-o", "--output", type=Path, required=True, help="a JSON file")
    parser.add_argument("--peers", nargs="*", choices=["transformers", "torchao"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16, 128])
    parser.add_argument("--profile", nargs="*", default=["kiln"], help="contenders")
    parser.add_argument("--patience", type=float, default=900, help="seconds for peers to compile")
    parser.add_argument("--lock", type=Path, help="a file to lock once all is compiled")
    parser.add_argument("--simulate", action="store_true", help="a tiny model, to rehearse")
    arguments = parser.parse_args()
    is_dense = "num_experts_per_tok" not in MODELS[arguments.model][0]
    if arguments.peers is None:
        arguments.peers = ["transformers", *["torchao"] * is_dense]
    if "torchao" in arguments.peers and not is_dense:
        parser.error("torchao leaves transformers' experts as they are, so it is only for Llama")
    names = list(dict.fromkeys(["kiln", *arguments.peers]))
    with contextlib.closing(Processes(names, arguments)) as processes:
        rows = run(processes, names, arguments)
    print_table(arguments.model, rows)
    return 0 if all(map(is_right, rows)) else 1


if __name__ == "__main__":
    sys.exit(main())
