"""Times mixtures of experts beside a peer and a bare read of the touched weights.

docs/contributing/benchmarks.md explains the method.
"""

import argparse
import functools
import json
import math
import random
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import expert_data
import expert_glue
import expert_peers
import kiln_torch
import recipes
from expert_data import GptOssLayer, Layer, Tokens
from expert_peers import Call
from recipes import BF16, FP8
from table import EXPERT_MODELS, KILN, READ, select

ROUNDS = 15
SIZES = ["1", "8", "32", "128", "512", "4096", "512-skewed", "4096-skewed"]
ROWS = [
    f"{model}/{size}"
    for model in EXPERT_MODELS
    for size in (["128", "4096"] if model == "slabs" else SIZES)
]
PEERS = {"qwen-bf16": expert_peers.GroupedMm, "slabs": expert_peers.DeepGemm}
DEPENDENT, BLOCK = "kiln, dependent launch", "kiln, whole block"
# Bounds on the worst row's relative error. A value that rounds the other way moves an FP8 code
# by a step, and the peers add or drop roundings.
TOLERANCE, PEER_TOLERANCE = 0.04, 0.1
SLAB_ROWS = 512


class Contender:
    """A CUDA graph of calls, each with its own routing."""

    def __init__(self, calls: list[Call]) -> None:
        # The graph holds only the addresses of what they use.
        self.calls = calls
        for call in calls:
            call()
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        self.graph.capture_begin()
        try:
            self.result = [call() for call in calls][-1]
        finally:
            self.graph.capture_end()
        self.result.fill_(math.nan if self.result.is_floating_point() else 0)

    def time(self, sweep: Tensor) -> float:
        """Microseconds a call, from an empty L2. A pause follows, to keep off the power cap."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        sweep.amax()
        start.record()
        self.graph.replay()
        end.record()
        end.synchronize()
        milliseconds: float = start.elapsed_time(end)
        time.sleep(milliseconds / 1e3)
        return milliseconds * 1e3 / len(self.calls)


def race(contenders: dict[str, Contender]) -> dict[str, float]:
    sweep = torch.ones(1 << 27)
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(ROUNDS + 1):
        for name in random.Random(turn).sample(list(contenders), len(contenders)):
            samples[name].append(contenders[name].time(sweep))
    # The first round only warms up.
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


class Model:
    """A bundle with two sets of weights, between which the calls alternate."""

    def __init__(self, name: str, bundles: Path, with_peer: bool) -> None:
        program, self.k = EXPERT_MODELS[name]
        self.bundle = kiln_torch.load(bundles / f"{program.stem}.json")
        self.has_slabs, self.has_block = name == "slabs", name == "qwen"
        self.entry = self.bundle["low_latency" if self.has_slabs else "routed"]
        buffers = {buffer.name: buffer for buffer in self.entry.arguments}
        self.layers: list[Layer]
        if name == "gpt-oss":
            (self.experts, self.h), self.d = buffers["b_gate"].shape, buffers["b_down"].shape[1]
            self.fp8 = False
            self.layers = [
                GptOssLayer.draw(self.experts, self.d, self.h, self.entry) for _ in range(2)
            ]
        else:
            self.experts, self.d, self.h = buffers["gate"].shape
            self.fp8 = buffers["gate"].dtype == FP8
            self.layers = [Layer.make(self.experts, self.d, self.h, self.fp8) for _ in range(2)]
        self.norm = (0.5 + torch.rand(self.d)).to(BF16)
        self.router = (torch.randn(self.experts, self.d) / math.sqrt(self.d)).to(BF16)

        self.peer: Any = PEERS.get(name, expert_peers.Humming)
        self.peers: list[Any] = []
        slot_counts = [int(size.split("-")[0]) * self.k for size in SIZES]
        try:
            self.peers = [self.peer(layer, slot_counts) for layer in self.layers if with_peer]
        except Exception:
            traceback.print_exc()

    def route(self, residual: Tensor, skewed: bool) -> Tokens:
        """Skewed, the busiest of 128 experts gets about 70% of the tokens."""
        x = recipes.normalize(residual, 1e-6).to(BF16) * self.norm
        logits = x.float() @ self.router.float().t()
        if skewed:
            logits -= 0.6 * torch.log(1 + (torch.arange(self.experts) * 37 + 11) % self.experts)
        return Tokens.route(x, logits.to(BF16), self.k)

    def measure(self, m: int, skewed: bool) -> dict[str, Any]:
        count = 64 if m <= 4 else 16 if m <= 32 else 8 if m <= 1024 else 4
        residuals = torch.randn(count, m, self.d, dtype=BF16)
        batches = [self.route(residual, skewed) for residual in residuals]
        slabs = [
            expert_data.make_slabs(self.experts, SLAB_ROWS, self.d)
            for _ in range(2 * self.has_slabs)
        ]

        def ours(i: int) -> Call:
            tokens = batches[i]
            rows = (*slabs[i % 2], tokens.counts) if slabs else (tokens.x, tokens.logits)
            return functools.partial(self.entry, *rows, *self.layers[i % 2].arguments())

        def block(i: int) -> Call:
            arguments = (self.norm, self.router.t(), *self.layers[i % 2].arguments())
            return functools.partial(self.bundle["moe_block"], residuals[i], *arguments)

        def read(i: int) -> Call:
            layer = self.layers[i % 2]
            matrices = [part.get_stored() for part in (layer.gate, layer.up, layer.down)]
            return functools.partial(expert_glue.read, matrices, batches[i].get_touched())

        def theirs(i: int) -> Call:
            return self.peers[i % 2].prepare(batches[i], *slabs[i % 2 :: 2])

        makers: dict[str, Callable[[int], Call]] = {KILN: ours, DEPENDENT: ours, READ: read}
        makers |= {BLOCK: block} if self.has_block and not skewed else {}
        makers |= {self.peer.__name__: theirs} if self.peers else {}
        contenders = {}
        for name, make in makers.items():
            self.bundle.dependent_launch = name == DEPENDENT
            try:
                contenders[name] = Contender([make(i) for i in range(count)])
            except Exception:
                if name == KILN:
                    raise
                traceback.print_exc()
        times = race(contenders)

        results = {name: one.result for name, one in contenders.items() if name != READ}
        errors = self.check(results, batches[-1], residuals[-1], slabs[1:])
        touched = statistics.mean(len(tokens.get_touched()) for tokens in batches)
        weights = 3 * self.d * self.h
        floor = max(
            touched * 3 * self.layers[0].gate.get_stored()[0].nbytes / 3.1e6,
            2 * weights * m * self.k / (1541e6 if self.fp8 else 800e6),
        )
        wrong = [
            name
            for name, error in errors.items()
            if error > (TOLERANCE if name.startswith(KILN) else PEER_TOLERANCE)
        ]
        return {"floor": floor, "touched": touched, "us": times, "errors": errors, "wrong": wrong}

    def check(
        self, results: dict[str, Tensor], tokens: Tokens, residual: Tensor, slabs: list[Any]
    ) -> dict[str, float]:
        """Judges what the last call of the timed replays left."""
        layer = self.layers[1]
        if slabs:
            expected = expert_data.apply_to_slabs(layer, slabs[0], tokens.counts)
            results = {
                name: expert_data.take_filled(y, tokens.counts) for name, y in results.items()
            }
        else:
            expected = tokens.mix(layer)
        errors = {name: recipes.worst_row_error(y, expected) for name, y in results.items()}
        if BLOCK in results:
            # Its own logits may round the other way, and change a few rows' experts.
            apart = (results[BLOCK].float() - residual - expected).norm(dim=1)
            shares = (apart / expected.float().norm(dim=1)).nan_to_num(nan=math.inf)
            errors[BLOCK] = float(shares.quantile(0.9, interpolation="lower"))
        return errors


def format_row(row: dict[str, Any]) -> str:
    cells = [
        f"{name} {us:.1f}"
        + (f" WRONG by {row['errors'][name]:.2g}" if name in row["wrong"] else "")
        for name, us in row["us"].items()
    ]
    return f"{row['row']:22} floor {row['floor']:.1f} | " + " | ".join(cells)


def work(rows: list[str], arguments: argparse.Namespace) -> None:
    """Measures rows of one model."""
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    # The default stream cannot be captured.
    torch.cuda.set_stream(torch.cuda.Stream())
    torch.set_default_device("cuda")
    model = Model(rows[0].split("/")[0], arguments.bundles, not arguments.no_peers)
    for name in rows:
        m, _, skewed = name.split("/")[1].partition("-")
        row = {"row": name, "device": torch.cuda.get_device_name()}
        row |= model.measure(int(m), bool(skewed))
        print(format_row(row), flush=True)
        with arguments.output.open("a") as file:
            file.write(json.dumps(row) + "\n")
        torch.cuda.empty_cache()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="models or globs of rows, such as qwen or '*/8'")
    parser.add_argument("--bundles", type=Path, required=True, help="from 'build.py experts'")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a file of JSON lines")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--timeout", type=float, default=150, help="seconds for each model")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    rows = select(ROWS, arguments.rows)
    if arguments.worker:
        work(rows, arguments)
        return 0

    def read_results() -> dict[str, Any]:
        return {
            row["row"]: row for row in map(json.loads, arguments.output.read_text().splitlines())
        }

    # A fault takes the process with it. The rows that are left then run again without the peer.
    arguments.output.write_text("")
    command = [sys.executable, __file__, "--worker", "--bundles", arguments.bundles]
    command += ["-o", arguments.output]
    for model in dict.fromkeys(row.split("/")[0] for row in rows):
        for flags in [[], ["--no-peers"]][arguments.no_peers :]:
            left = [
                row for row in rows if row.startswith(model + "/") and row not in read_results()
            ]
            try:
                if left:
                    subprocess.run(
                        [*command, *flags, *left], timeout=arguments.timeout, check=False
                    )
            except subprocess.TimeoutExpired:
                print(f"{model} took more than {arguments.timeout:g} seconds", flush=True)

    results = read_results()
    print("\nMicroseconds a call")
    for name in rows:
        print(format_row(results[name]) if name in results else f"{name:22} FAILED")
    return int(any(name not in results or results[name]["wrong"] for name in rows))


if __name__ == "__main__":
    sys.exit(main())
