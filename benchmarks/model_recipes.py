"""Kiln's formats as plain PyTorch, for the matrices of a transformers model's layers."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

GROUP = 128


def round_blocks(x: Tensor, rows: int, round_one: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """A matrix as its codes and scales stand for it, in f32."""
    padded = functional.pad(x, (0, -x.shape[1] % GROUP, 0, -x.shape[0] % rows))
    blocks = padded.unflatten(1, (-1, GROUP)).unflatten(0, (-1, rows))
    amax = blocks.abs().amax((1, 3), keepdim=True).float().clamp(min=1e-10)
    return round_one(blocks, amax).float().reshape(padded.shape)[: x.shape[0], : x.shape[1]]


def divide(dividend: Tensor, divisor: float) -> Tensor:
    """On a GPU, PyTorch would multiply by a number's reciprocal."""
    return dividend / dividend.new_full((), divisor)


def round_fp8_rows(blocks: Tensor, amax: Tensor) -> Tensor:
    scales = divide(amax, 448)
    return (blocks / scales).to(torch.float8_e4m3fn).float() * scales


def round_fp8_weight(blocks: Tensor, amax: Tensor) -> Tensor:
    factors = amax.new_full((), 448) / amax
    return (blocks * factors).to(torch.float8_e4m3fn).float() * factors.reciprocal()


def round_int4(blocks: Tensor, amax: Tensor) -> Tensor:
    scales = divide(amax, 7.5).to(blocks.dtype)
    return (blocks / scales).round().clamp(-8, 7) * scales


class Recipe(TorchFunctionMode):
    """Within it, `linear` sums in f32 and rounds as `name` says, except for the `plain` weights.

    `name` is "fp8", "int4" or None. `sums` is the type in which the products are added.
    """

    def __init__(
        self, name: str | None, plain: Iterable[Tensor], sums: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        self.name, self.plain, self.sums = name, {id(weight) for weight in plain}, sums

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function is functional.linear and id(arguments[1]) not in self.plain:
            function = self.multiply
        return function(*arguments, **keywords or {})

    def multiply(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        rows = x.flatten(0, -2)
        if self.name == "fp8":
            rows = round_blocks(rows, 1, round_fp8_rows)
            weight = round_blocks(weight, GROUP, round_fp8_weight)
        elif self.name == "int4":
            weight = round_blocks(weight, 1, round_int4)
        y = rows.to(self.sums) @ weight.to(self.sums).T + (0 if bias is None else bias)
        return y.to(x.dtype).unflatten(0, x.shape[:-1])
