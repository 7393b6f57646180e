"""Makes the weights of an imported program, by the steps that its bindings list.

docs/imported-files.md defines those steps. They need no knowledge of families or formats.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kiln_torch import casts
from kiln_torch.signature import DTYPES, PACKED, KilnError, ceil_div

Fields = dict[str, Any]
# Gives a model's tensor by its name, on any device.
Tensors = Callable[[str], Tensor]

AWQ_NIBBLE_OF_COLUMN = [0, 4, 1, 5, 2, 6, 3, 7]
ALIGNMENT = 16
# The steps take several times a matrix's memory, so experts go through them in runs of this size.
ELEMENTS_AT_ONCE = 2**25


def make_table(weight: Fields, device: torch.device) -> Tensor:
    """RoPE's cosines and sines. They are made on the CPU, so that all devices get the same."""
    rope = weight["rope"]
    frequencies = torch.tensor(rope["frequencies"], dtype=torch.float32, device="cpu")
    positions = torch.arange(weight["shape"][0], dtype=torch.float32, device="cpu")
    angles = positions.outer(frequencies).double()
    table = torch.cat([angles.cos(), angles.sin()], 1).float() * rope.get("factor", 1)
    return table.to(device, DTYPES[weight["type"]])


def _unpack(words: Tensor, packing: str) -> Tensor:
    data = words.contiguous().view(torch.uint8).unflatten(-1, (words.shape[-1], -1))
    nibbles = torch.stack([data & 15, data >> 4], -1).flatten(-2)
    if packing == "rows":
        return nibbles.mT.flatten(-3, -2)
    return (nibbles[..., AWQ_NIBBLE_OF_COLUMN] if packing == "awq" else nibbles).flatten(-2)


def _select(values: Tensor, axis: int, count: int, rule: list[int]) -> Tensor:
    start, step, divisor = rule
    values = values.movedim(axis, 0)
    if divisor == 1:
        return values[start::step][:count].movedim(0, axis)
    places = (start + torch.arange(count, device=values.device) * step) // divisor
    # Not every narrow type can be indexed.
    bits = values.view(torch.uint8) if values.itemsize == 1 else values
    return bits[places].view(values.dtype).movedim(0, axis)


def _turn(values: Tensor, weight: Fields) -> Tensor:
    """Between a weight's shape and the lines that it has in memory."""
    return values.mT if weight.get("col_major") else values


class LayerWeights:
    """The weights of one layer. With `shares`, one that needs no change is the model's tensor."""

    def __init__(self, tensors: Tensors, layer: int, device: torch.device, shares: bool) -> None:
        self._tensors, self._layer, self._device, self._shares = tensors, layer, device, shares
        self._casts: dict[tuple[str, int], casts.Parts] = {}

    def make(self, weight: Fields) -> Tensor:
        """The tensor that an entry takes, or that it arranges."""
        source, shape = weight["source"], weight["shape"]
        first = weight.get("first_expert", 0)
        experts = range(first, first + (shape[0] if len(shape) == 3 else 1))
        if "{expert}" in source["tensor"]:
            return self._place(
                weight, experts, lambda run: torch.stack([self.read(source, e) for e in run])
            )
        stored = self.read(source, 0)
        if self._shares and (view := self._find_view(weight, stored)) is not None:
            return view
        if source.get("stacked"):
            return self._place(weight, experts, lambda run: stored[run.start : run.stop])
        return self._place(weight, experts, lambda run: stored.expand(len(run), *stored.shape))

    def check_finite(self, weight: Fields) -> None:
        source = weight["source"]
        first, count = weight.get("first_expert", 0), weight["shape"][0]
        for expert in range(first, first + (count if "{expert}" in source["tensor"] else 1)):
            if not all(end.isfinite() for end in self.read(source, expert).aminmax()):
                name = self.name(source, expert)
                raise KilnError(f"tensor '{name}' holds NaN or Inf, so it cannot be quantized")

    def read(self, source: Fields, expert: int) -> Tensor:
        return self._tensors(self.name(source, expert)).detach().to(self._device)

    def name(self, source: Fields, expert: int | str) -> str:
        return source["tensor"].format(layer=self._layer, expert=expert)

    def _find_view(self, weight: Fields, stored: Tensor) -> Tensor | None:
        source, shape = weight["source"], weight["shape"]
        changes = source.keys() & {"packing", "quantize", "change"} or "pad" in weight
        if changes or weight["type"] != source["type"]:
            return None
        if (len(shape) == 3) != bool(source.get("stacked")):
            return None
        values = self._convert(weight, stored.unsqueeze(0) if len(shape) < 3 else stored, 0)
        values = values.reshape(shape)
        fits = _turn(values, weight).is_contiguous() and values.data_ptr() % ALIGNMENT == 0
        return values if fits else None

    def _convert(self, weight: Fields, stored: Tensor, expert: int) -> Tensor:
        """Takes a stack of stored tensors, from this expert's on, through the steps."""
        source = weight["source"]
        values = stored.reshape(len(stored), source.get("stored_rows", 1), -1)
        if "packing" in source:
            values = _unpack(values, source["packing"])
        values = values.view(DTYPES[source["type"]])
        if source.get("transposed"):
            values = values.mT
        if "quantize" in source:
            key = source["tensor"], expert
            if key not in self._casts:
                self._casts[key] = casts.cast(values.mT, source["quantize"])
            values = self._casts[key][source.get("part", "codes")].mT
        rows, columns = [1, *weight["shape"]][-2:]
        values = _select(values, 1, rows, source.get("rows", [0, 1, 1]))
        values = _select(values, 2, columns, source.get("columns", [0, 1, 1]))
        dtype = DTYPES[weight["type"]]
        if source.get("change") == "plus_one":
            values = values.to(dtype) + 1
        elif source.get("change") == "reciprocal":
            values = values.float().reciprocal()
        return values.to(dtype)

    def _place(self, weight: Fields, experts: range, get: Callable[[range], Tensor]) -> Tensor:
        packing = 2 if weight["type"] in PACKED else 1
        pad = max(1 if "arranged" in weight else weight.get("pad", 1), packing)
        lines, length = [1, *weight["shape"]][-2:][:: -1 if weight.get("col_major") else 1]
        dtype = DTYPES[weight["type"]]
        room = ceil_div(length, pad) * pad // packing * dtype.itemsize
        memory = torch.zeros(len(experts), lines, room, dtype=torch.uint8, device=self._device)
        result = memory.view(dtype)[..., : ceil_div(length, packing)]
        source = weight["source"]
        size = math.prod(source["stored_shape"][bool(source.get("stacked")) :])
        count = max(ELEMENTS_AT_ONCE // size, 1)
        for start in range(0, len(experts), count):
            run, target = experts[start : start + count], result[start : start + count]
            values = _turn(self._convert(weight, get(run), run.start), weight)
            target.copy_(values[..., ::packing])
            if packing == 2:
                target[..., : length // 2] |= values[..., 1::2] << 4
        return _turn(result, weight)[(0,) * (3 - len(weight["shape"]))]
