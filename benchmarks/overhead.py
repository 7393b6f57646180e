"""What calling RMSNorm through kiln_torch costs: eagerly, and under torch.compile."""

import argparse
import functools
import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

import kiln_torch
import recipes
from table import RMS_NORM
from workloads import ROUNDING, normal

ROWS, WIDTH, EPS = 9450, 5120, 1e-6
ROUNDS, BURST = 60, 100


def time_calls(calls: dict[str, Callable[[], Any]], wait: bool) -> dict[str, list[float]]:
    """Each round's microseconds a call on the host's clock; with `wait`, until the card is done."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    order = list(calls.items())
    for _ in range(ROUNDS + 1):
        random.shuffle(order)
        for name, call in order:
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(BURST):
                call()
            if wait:
                torch.cuda.synchronize()
            samples[name].append((time.perf_counter() - start) * 1e6 / BURST)
    return {name: times[1:] for name, times in samples.items()}


def list_kernels(call: Callable[[], Any]) -> list[str]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    on_card = torch.autograd.DeviceType.CUDA
    return [event.name[:40] for event in profile.events() if event.device_type == on_card]


def print_times(title: str, samples: dict[str, list[float]]) -> None:
    """The first is the peer. A ratio is the median over the rounds, with its quartiles."""
    (peer, theirs), *others = samples.items()
    print(f"{title}\n  {peer:28} {statistics.median(theirs):6.1f} us")
    for name, ours in others:
        ratios = [their / our for their, our in zip(theirs, ours, strict=True)]
        low, middle, high = statistics.quantiles(ratios)
        figures = f"{statistics.median(ours):6.1f} us  {middle:.3f}x ({low:.3f} to {high:.3f})"
        print(f"  {name:28} {figures}", flush=True)


def time_modules(row: torch.Tensor) -> None:
    kinds = {"torch.nn.RMSNorm": torch.nn.RMSNorm, "kiln_torch.nn.RMSNorm": kiln_torch.nn.RMSNorm}
    modules = {
        name: kind(WIDTH, EPS, device="cuda", dtype=row.dtype) for name, kind in kinds.items()
    }
    for x, with_gradients in (row, False), (row[None], False), (row[None], True):
        calls: dict[str, Callable[[], Any]] = {
            n: functools.partial(m, x) for n, m in modules.items()
        }
        with torch.set_grad_enabled(with_gradients):
            title = f"  as modules, of rank {x.dim()}, with{'out' * (not with_gradients)} gradients"
            print_times(title, time_calls(calls, wait=False))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundles", type=Path, required=True, help="from 'build.py overhead'")
    entry = kiln_torch.load(parser.parse_args().bundles / f"{RMS_NORM.stem}.json")["rms_norm"]
    torch.set_grad_enabled(False)
    x, w = normal(ROWS, WIDTH), normal(WIDTH, dtype=torch.float32)

    row, narrow = x[:1], w.bfloat16()
    eager: dict[str, Callable[[], Any]] = {
        "F.rms_norm": lambda: F.rms_norm(row, (WIDTH,), narrow, EPS),
        "kiln": lambda: entry(row, w),
    }
    print_times("host time, one row", time_calls(eager, wait=False))
    time_modules(row)

    # As for a model's own buffers; otherwise reduce-overhead copies the inputs of either side.
    torch._dynamo.mark_static_address(x)
    torch._dynamo.mark_static_address(w)
    programs: dict[str, Callable[..., Any]] = {
        "Inductor": lambda x, w: recipes.rms_norm(x, w, EPS),
        "kiln": lambda x, w: entry(x, w),
        # The same code again shows how far apart two equal contenders come out.
        "Inductor again": lambda x, w: recipes.rms_norm(x, w, EPS),
    }
    right = True
    for mode in ("default", "reduce-overhead"):
        torch.compiler.reset()
        calls: dict[str, Callable[[], Any]] = {
            name: functools.partial(torch.compile(program, mode=mode, fullgraph=True), x, w)
            for name, program in programs.items()
        }
        print_times(f"{ROWS}x{WIDTH}, {mode} mode", time_calls(calls, wait=True))
        print_times("  the host's share", time_calls(calls, wait=False))
        error = recipes.worst_row_error(calls["kiln"](), recipes.rms_norm(x, w, EPS))
        kernels = list_kernels(calls["kiln"])
        print(f"  error {error:.1e}; on the card: {', '.join(kernels)}")
        right = right and error < ROUNDING and len(kernels) == 1
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
