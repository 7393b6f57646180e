"""Times and checks one row on the card. docs/contributing/benchmarks.md explains the method."""

import math
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config

import kiln_torch
import peers
import recipes
import workloads
from report import Figures, Outcome
from table import HALF_ZEROS, KILN, Row
from workloads import Workload, as_list

ROUNDS = 15
# Inputs rotate through this many bytes, four times an H100's L2.
ROTATION_BYTES = 200e6
# What the replay before left in L2 is worth up to 15 microseconds, which this keeps to 1%.
GRAPH_MICROSECONDS = 1500
# Peers drop or add roundings before they quantize, so this only shows that they do the work.
PEER_TOLERANCE = 0.1


def set_up() -> str:
    # Workers tune while they share the card, so what they choose then must not be kept.
    torch._inductor.config.autotune_local_cache = False
    # The default stream cannot be captured.
    torch.cuda.set_stream(torch.cuda.Stream())
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"


def get_workload(row: Row, bundles: Path) -> Workload:
    torch.compiler.reset()
    torch.manual_seed(0)
    bundle = kiln_torch.load(bundles / f"{row.program.stem}.json")
    return getattr(workloads, row.workload)(row, bundle)


def warm_peer(row: Row, bundles: Path, peer: str) -> None:
    """Leaves a peer's kernels in its cache on disk."""
    workload = get_workload(row, bundles)
    workload.contenders[peer](*workload.own_inputs.get(peer, workload.make)())


def warm_torchao(name: str, share: int, shares: int) -> None:
    # Triton compiles again when a size or stride stops being a multiple of 16.
    for m in (512, 4096):
        peers.torchao_with(name, workloads.normal(m, 4096), slice(share, None, shares))


def release_memory() -> None:
    """Also raises if a fault has taken the context."""
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def mark() -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


class Contender:
    """A CUDA graph of calls that rotate through sets of inputs and results."""

    def __init__(self, function: Callable[..., Any], sets: list[Any], estimate: float) -> None:
        # The graph holds only their addresses.
        self.sets = sets
        self.inputs = sets[0]
        function(*self.inputs)
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        function(*self.inputs)
        self.peak_bytes = torch.cuda.max_memory_allocated() - before
        torch.cuda.synchronize()

        self.calls = len(sets) * math.ceil(GRAPH_MICROSECONDS / estimate / len(sets))
        self.results: list[Any] = [None] * len(sets)
        self.graph = torch.cuda.CUDAGraph()
        self.graph.capture_begin()
        try:
            for call in range(self.calls):
                self.results[call % len(sets)] = function(*sets[call % len(sets)])
        finally:
            self.graph.capture_end()
        for tensor in as_list(self.results[0]):
            tensor.fill_(math.nan if tensor.is_floating_point() else 0)

    def replay(self) -> Callable[[], float]:
        """Enqueues the graph, and gives a way to ask later for the microseconds a call."""
        start = mark()
        self.graph.replay()
        end = mark()
        return lambda: start.elapsed_time(end) * 1e3 / self.calls


def race(
    contenders: dict[str, Contender], rounds: int = ROUNDS, rest: float = 0.05
) -> dict[str, list[float]]:
    names = list(contenders)
    replays: dict[str, list[Callable[[], float]]] = {name: [] for name in names}
    torch.cuda.synchronize()
    # Lets the clock recover from the last row.
    time.sleep(rest)
    # All is enqueued at once, so the card never waits for the host. Each round has a new order:
    # a kernel's power draw, and what it leaves in L2, change the time of the next. The first
    # round only warms up.
    for turn in range(rounds + 1):
        for name in random.Random(turn).sample(names, len(names)):
            replays[name].append(contenders[name].replay())
    torch.cuda.synchronize()
    return {name: [elapsed() for elapsed in replays[name][1:]] for name in names}


def check(workload: Workload, contenders: dict[str, Contender], outcome: Outcome) -> None:
    """Checks the results that the timed replays left."""
    references: dict[int, Any] = {}
    for name, contender in contenders.items():
        if name in workload.unchecked:
            continue
        if id(contender.inputs) not in references:
            references[id(contender.inputs)] = as_list(workload.reference(*contender.inputs))
        actual = as_list(workload.decode(contender.results[0]))
        pairs = zip(actual, references[id(contender.inputs)], strict=True)
        error = max(recipes.worst_row_error(*pair) for pair in pairs)
        outcome.figures[name].error = error
        bound = workload.tolerance if name in (KILN, HALF_ZEROS) else PEER_TOLERANCE
        if error > bound:
            outcome.faults.append(f"{name} is off by {error:.2g}, and the bound is {bound:g}")
    if workload.twin in contenders:
        ours, theirs = (contenders[name].results[0] for name in (KILN, workload.twin))
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            if difference := recipes.find_difference(*pair):
                outcome.faults.append(f"against {workload.twin}, result {index} {difference}")


def measure(row: Row, bundles: Path) -> Outcome:
    workload = get_workload(row, bundles)
    outcome = Outcome(row.name, traffic=workload.traffic, flops=workload.flops)
    count = max(2, min(64, math.ceil(ROTATION_BYTES / workload.traffic)))
    estimate = 3 + max(workload.traffic / 3e6, workload.flops / 1.4e9)
    shared = [workload.make() for _ in range(count)]

    contenders = {}
    subjects = [target.subject for target in row.targets]
    for name in dict.fromkeys([KILN, *subjects, *row.peers]):
        make = workload.own_inputs.get(name)
        try:
            sets = [make() for _ in range(count)] if make else shared
            for quantizer in row.quantizers if name == "torchao" else ():
                peers.retune_torchao(quantizer)
            contenders[name] = Contender(workload.contenders[name], sets, estimate)
        except Exception as error:
            if name == KILN:
                raise
            outcome.skipped[name] = repr(error)[:300]

    for name, samples in race(contenders).items():
        peak_bytes = contenders[name].peak_bytes
        outcome.figures[name] = Figures(statistics.median(samples), samples, peak_bytes)
    check(workload, contenders, outcome)
    return outcome
