"""Trains a small gated MLP on Kiln's kernels and on PyTorch's, and compares the loss curves.

The model learns to imitate a fixed random one. Both runs start from the same f32 weights, see
the same batches, and compute in bf16.
"""

import argparse
import importlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import kiln_torch
from table import SMALL_TRAINING
from workloads import eager_mlp, normal

LAYERS, WIDTH, HIDDEN = 2, 256, 768
# No multiple of any tile, so every weight's gradient has a ragged K.
BATCH = 1000
# The largest relative distance between the curves at any step.
TOLERANCE = 0.02

Mlp = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def differentiable(bundle: kiln_torch.Bundle) -> Mlp:
    class GatedMlp(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *inputs: Tensor) -> Tensor:
            y, *saved = bundle["forward"](*inputs)
            context.save_for_backward(*inputs, *saved)
            return y

        @staticmethod
        def backward(context: Any, dy: Tensor) -> tuple[Tensor, ...]:
            x, w_gate, w_up, w_down, *saved = context.saved_tensors
            dgate, dup, dw_down = bundle["backward_down"](dy.contiguous(), *saved, w_down)
            return *bundle["backward_up"](dgate, dup, x, w_gate, w_up), dw_down

    return GatedMlp.apply


def make_model() -> list[list[Tensor]]:
    shapes = [(HIDDEN, WIDTH), (HIDDEN, WIDTH), (WIDTH, HIDDEN)]
    return [[normal(n, k, dtype=torch.float32) / k**0.5 for n, k in shapes] for _ in range(LAYERS)]


def predict(mlp: Mlp, model: list[list[Tensor]], x: Tensor) -> Tensor:
    for w_gate, w_up, w_down in model:
        x = x + mlp(x, w_gate.bfloat16(), w_up.bfloat16(), w_down.bfloat16())
    return x.float()


def train(mlp: Mlp, steps: int) -> list[float]:
    torch.manual_seed(0)
    teacher, student = make_model(), make_model()
    optimizer = torch.optim.Adam([w.requires_grad_() for layer in student for w in layer], 2e-3)
    losses = []
    for _ in range(steps):
        x = normal(BATCH, WIDTH)
        loss = (predict(mlp, student, x) - predict(eager_mlp, teacher, x)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def plot(curves: dict[str, list[float]], path: Path) -> None:
    importlib.import_module("matplotlib").rcParams["svg.fonttype"] = "none"
    figure = importlib.import_module("matplotlib.figure").Figure((6, 3.5), layout="constrained")
    axes = figure.subplots()
    for (name, losses), style in zip(curves.items(), ("-", "--"), strict=True):
        axes.plot(losses, style, label=name)
    axes.set(xlabel="step", ylabel="mean squared error")
    axes.legend()
    figure.savefig(path, metadata={"Date": None})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundles", type=Path, required=True, help="from 'build.py train'")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("-o", "--output", type=Path, default=Path("results"))
    arguments = parser.parse_args()
    bundle = kiln_torch.load(arguments.bundles / f"{SMALL_TRAINING.stem}.json")

    ours, theirs = (train(mlp, arguments.steps) for mlp in (differentiable(bundle), eager_mlp))
    curves = {"Kiln": ours, "PyTorch": theirs}
    for name, losses in curves.items():
        print(f"{name:8}", *(f"{loss:.4f}" for loss in [*losses[::25], losses[-1]]))
    distances = [abs(a - b) / b for a, b in zip(ours, theirs, strict=True)]
    print(f"the curves are at most {max(distances):.3%} apart; {TOLERANCE:.0%} is allowed")
    arguments.output.mkdir(parents=True, exist_ok=True)
    (arguments.output / "training.json").write_text(json.dumps(curves) + "\n", encoding="utf-8")
    plot(curves, arguments.output / "training.svg")
    return 0 if all(distance <= TOLERANCE for distance in distances) else 1


if __name__ == "__main__":
    sys.exit(main())
