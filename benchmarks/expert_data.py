"""A layer of experts with its inputs, and what it must compute, in plain PyTorch."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import formats
import recipes
from recipes import BF16, BLOCK, FP8, Quantized

SQUARES = (BLOCK, BLOCK)


@dataclass
class Matrices:
    """One for each expert, as a checkpoint holds them: [E, N, K], with block scales in FP8."""

    values: Tensor
    scales: Tensor | None

    @staticmethod
    def make(experts: int, n: int, k: int, fp8: bool) -> "Matrices":
        values = torch.randn(experts, n, k, dtype=BF16)
        if not fp8:
            return Matrices(values.mul_(k**-0.5), None)
        spread = torch.exp2(2 * torch.rand(experts, n // BLOCK, k // BLOCK) - 1)
        return Matrices(values.mul_(64).clamp_(-448, 448).to(FP8), spread / 64 / math.sqrt(k))

    def join(self, other: "Matrices") -> "Matrices":
        """The peers take gate and up as one matrix."""
        words = torch.cat([part.values.view(torch.int32) for part in (self, other)], 1)
        scales = None if self.scales is None else torch.cat([self.scales, other.scales], 1)
        return Matrices(words.view(self.values.dtype), scales)

    def arguments(self) -> list[Tensor]:
        """As Kiln takes them: [E, K, N], column-major."""
        return [t.transpose(1, 2) for t in (self.values, self.scales) if t is not None]

    def get_stored(self) -> Tensor:
        """What a call must read of each expert, but for a few scales."""
        return self.values

    def multiply(self, x: Tensor, expert: int, is_quantized: bool = False) -> Tensor:
        w = self.values[expert]
        if self.scales is not None:
            w = recipes.dequantize(w, self.scales[expert], SQUARES)
            x = x if is_quantized else recipes.round_trip(x, (1, BLOCK))
        return (x.float() @ w.float().t()).to(BF16)


@dataclass
class Mxfp4Matrices(Matrices):
    """With two codes to a byte, and biases."""

    scales: Tensor
    biases: Tensor

    def __post_init__(self) -> None:
        self.stored = torch.cat([self.values, self.scales.view(torch.uint8)], 2)

    @staticmethod
    def draw(experts: int, n: int, k: int) -> "Mxfp4Matrices":
        parts = formats.Weight.make("mxfp4", experts * n, k, str(torch.get_default_device())).parts
        codes, scales = (part.unflatten(0, (experts, n)) for part in parts)
        return Mxfp4Matrices(codes, scales, torch.randn(experts, n, dtype=BF16))

    def join(self, other: Matrices) -> Matrices:
        assert isinstance(other, Mxfp4Matrices)
        scales = torch.cat([part.scales.view(torch.uint8) for part in (self, other)], 1)
        codes = torch.cat([self.values, other.values], 1)
        biases = torch.cat([self.biases, other.biases], 1)
        return Mxfp4Matrices(codes, scales.view(self.scales.dtype), biases)

    def arguments(self) -> list[Tensor]:
        return [*super().arguments(), self.biases]

    def get_stored(self) -> Tensor:
        return self.stored

    def multiply(self, x: Tensor, expert: int, is_quantized: bool = False) -> Tensor:
        w = formats.Weight("mxfp4", [self.values[expert], self.scales[expert]]).widen()
        return x @ w.t() + self.biases[expert]


@dataclass
class Layer:
    gate: Matrices
    up: Matrices
    down: Matrices

    @staticmethod
    def make(experts: int, d: int, h: int, fp8: bool) -> "Layer":
        return Layer(*(Matrices.make(experts, n, k, fp8) for n, k in [(h, d), (h, d), (d, h)]))

    def arguments(self) -> list[Tensor]:
        return [*self.gate.arguments(), *self.up.arguments(), *self.down.arguments()]

    def apply(self, x: Tensor, expert: int, is_quantized: bool = False) -> Tensor:
        g, u = (w.multiply(x, expert, is_quantized) for w in (self.gate, self.up))
        return self.down.multiply(self.activate(g, u), expert)

    def activate(self, g: Tensor, u: Tensor) -> Tensor:
        return recipes.gate(g, u)


@dataclass
class GptOssLayer(Layer):
    arranged: list[Tensor]

    @staticmethod
    def draw(experts: int, d: int, h: int, entry: Any) -> "GptOssLayer":
        plain = Layer(*(Mxfp4Matrices.draw(experts, n, k) for n, k in [(h, d), (h, d), (d, h)]))
        arranged = [
            tensor if tensor.dtype == BF16 else entry.arrange(argument.name, tensor)
            for argument, tensor in zip(entry.arguments[2:], plain.arguments(), strict=True)
        ]
        return GptOssLayer(plain.gate, plain.up, plain.down, arranged)

    def arguments(self) -> list[Tensor]:
        return self.arranged

    def activate(self, g: Tensor, u: Tensor) -> Tensor:
        g, u = g.float().clamp(max=7), u.float().clamp(-7, 7)
        return (g * torch.sigmoid(1.702 * g) * (u + 1)).to(BF16)


@dataclass
class Tokens:
    """One call's rows and their routing."""

    x: Tensor
    logits: Tensor
    ids: Tensor
    weights: Tensor
    counts: Tensor

    @staticmethod
    def route(x: Tensor, logits: Tensor, k: int) -> "Tokens":
        best, ids = (
            t[:, :k].contiguous() for t in logits.sort(dim=1, descending=True, stable=True)
        )
        counts = ids.flatten().bincount(minlength=logits.shape[1])
        return Tokens(x, logits, ids, best.float().softmax(1), counts.int())

    def get_touched(self) -> Tensor:
        return self.counts.nonzero().flatten()

    def mix(self, layer: Layer) -> Tensor:
        slots = self.x.new_empty(*self.ids.shape, self.x.shape[1])
        for expert in self.get_touched().tolist():
            rows, choices = (self.ids == expert).nonzero(as_tuple=True)
            slots[rows, choices] = layer.apply(self.x[rows], expert)
        return (slots.float() * self.weights.unsqueeze(2)).sum(1).to(BF16)


def make_slabs(experts: int, rows: int, d: int) -> Quantized:
    """As DeepEP's low-latency dispatch leaves them, with the token index fastest in the scales."""
    codes = torch.randn(experts, rows, d, dtype=BF16).mul_(64).clamp_(-448, 448).to(FP8)
    return codes, ((0.5 + torch.rand(experts, d // BLOCK, rows)) / 64).transpose(1, 2)


def take_filled(slabs: Tensor, counts: Tensor) -> Tensor:
    return slabs[torch.arange(slabs.shape[1]) < counts.unsqueeze(1)]


def apply_to_slabs(layer: Layer, slabs: Quantized, counts: Tensor) -> Tensor:
    """The filled rows alone."""
    parts = []
    for expert in counts.nonzero().flatten().tolist():
        codes, scales = (t[expert, : int(counts[expert])] for t in slabs)
        parts.append(layer.apply(recipes.dequantize(codes, scales, (1, BLOCK)), expert, True))
    return torch.cat(parts)
