"""An entry's arguments and results, as its manifest describes them.

These rules serve tracing, and say in full why a call was refused. launcher.cpp applies them to
real calls, and a test holds the two together.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f8E4M3FN": torch.float8_e4m3fn,
    "f8E5M2": torch.float8_e5m2,
    "f8E8M0FNU": torch.float8_e8m0fnu,
    "f4E2M1FN": torch.uint8,
    "ui4": torch.uint8,
    "i8": torch.int8,
    "i32": torch.int32,
    "i64": torch.int64,
}
# Libraries differ in how they type these bytes, so either is taken.
OTHER_DTYPES = {"f8E8M0FNU": torch.uint8, "f4E2M1FN": torch.float4_e2m1fn_x2}
PACKED = ("f4E2M1FN", "ui4")
DYNAMIC = -1

# Under torch.compile these hold symbolic integers, so nothing here may hash or convert them.
Sizes = tuple[int, ...]


class KilnError(RuntimeError):
    """A bundle that cannot be loaded, or a call that is refused."""


def ceil_div(size: int, divisor: int) -> int:
    return (size + divisor - 1) // divisor


def is_arranged(fields: dict[str, Any]) -> bool:
    return bool(fields["layout"].startswith("arranged_"))


@dataclass(frozen=True)
class Buffer:
    """An argument or a result. Where `shape` has -1, the size is ceil(m / divisor) * unit.

    Elements of 4 bits are counted in bytes, and swizzled scales with their padding. An arranged
    weight is a vector of bytes.
    """

    name: str
    dtype: torch.dtype
    shape: Sizes
    divisor: int
    column_major: bool
    pad: int
    strided: bool
    leading_alignment: int
    unit: int = 1
    # The program's elements in one of the tensor's.
    packing: int = 1
    other_dtype: torch.dtype | None = None
    # For the result of a `cache_write`, the argument that it overwrites.
    cache: str | None = None

    @staticmethod
    def parse(fields: dict[str, Any]) -> "Buffer":
        if is_arranged(fields):
            return Buffer(fields["name"], torch.uint8, (fields["bytes"],), 1, False, 1, False, 1)
        shape, divisor, unit = list(fields["shape"]), fields["divisor"], 1
        column_major = fields["layout"] == "col_major"
        packing = 2 if fields["type"] in PACKED else 1
        along, across = (-2, -1) if column_major else (-1, -2)
        # Along each axis, so many elements take so many places.
        groups = [(along, 4, 4), (across, 128, 128)] if fields.get("swizzled") else []
        for axis, elements, places in groups or [(along, packing, 1)]:
            if shape[axis] == DYNAMIC:
                divisor, unit = divisor * elements, places
            else:
                shape[axis] = ceil_div(shape[axis], elements) * places
        return Buffer(
            name=fields["name"],
            dtype=DTYPES[fields["type"]],
            shape=tuple(shape),
            divisor=divisor,
            column_major=column_major,
            pad=math.lcm(fields["pad"], packing) // packing,
            strided=fields["strided"],
            leading_alignment=fields["leading_alignment"],
            unit=unit,
            packing=packing,
            other_dtype=OTHER_DTYPES.get(fields["type"]),
            cache=fields.get("overwrites") if fields.get("updates") else None,
        )

    def shape_at(self, m: int) -> Sizes:
        dynamic = ceil_div(m, self.divisor) * self.unit
        return tuple(dynamic if size == DYNAMIC else size for size in self.shape)

    def strides_at(self, m: int) -> Sizes:
        """The tightest that the layout allows."""
        shape, pad = self.shape_at(m), self.leading_multiple
        axes = list(reversed(range(len(shape))))
        if self.column_major:
            axes[0], axes[1] = axes[1], axes[0]
        strides, step = [0] * len(shape), 1
        for axis in axes:
            strides[axis] = step
            step, pad = step * ceil_div(shape[axis], pad) * pad, 1
        return tuple(strides)

    def allocate(self, m: int, device: torch.device) -> Tensor:
        shape, strides = self.shape_at(m), self.strides_at(m)
        return torch.empty_strided(shape, strides, dtype=self.dtype, device=device)

    @property
    def leading_axis(self) -> int:
        return len(self.shape) - (1 if self.column_major else 2)

    @property
    def leading_multiple(self) -> int:
        """In elements, of the leading dimension of a new tensor."""
        aligned = self.leading_alignment // self.dtype.itemsize
        return max(self.pad, aligned) if self.strided else self.pad

    def find_fault(self, tensor: Tensor, m: int) -> str | None:
        if tensor.layout != torch.strided:
            return f"has layout {tensor.layout}, but must be dense"
        if tensor.dtype not in (self.dtype, self.other_dtype):
            return f"has type {tensor.dtype}, but must have {self.dtype}"
        shape, strides = self.shape_at(m), self.strides_at(m)
        if tuple(tensor.shape) != shape:
            wanted = str(shape)
            if len(tensor.shape) != len(shape):
                wanted = str(self.shape).replace(str(DYNAMIC), "?")
            return f"has shape {tuple(tensor.shape)}, but must have {wanted}"
        if any(size == 0 for size in shape):
            return None
        if self.strided and len(shape) == 3:
            # The matrices follow each other with no gap, at whatever stride their lines have.
            lines = shape[self.leading_axis]
            given = tensor.stride(self.leading_axis if lines != 1 else 0)
            strides = (max(given * lines, strides[0]), *strides[1:])
        for axis, (size, tight) in enumerate(zip(shape, strides, strict=True)):
            given = tensor.stride(axis)
            free = self.strided and axis == self.leading_axis
            if (given < tight if free else given != tight) and size != 1:
                wider = f", or more along dimension {self.leading_axis}" if self.strided else ""
                return (
                    f"has strides {tensor.stride()}, but must have {strides}{wider}; copy it into "
                    "that layout, or declare its own in the program"
                )
        return None


def find_device_fault(tensor: Tensor, first: torch.device, simulated: bool) -> str | None:
    if simulated and tensor.device.type != "cpu":
        return f"is on {tensor.device}, but a simulated bundle takes CPU tensors"
    if not simulated and tensor.device.type != "cuda":
        return (
            f"is on {tensor.device}, but must be on a CUDA device; only a bundle that was "
            "compiled with --simulate takes CPU tensors"
        )
    if tensor.device != first:
        return f"is on {tensor.device}, but the first argument is on {first}"
    return None


def find_rows(buffers: Sequence[Buffer]) -> tuple[int, int] | None:
    """The buffer and the axis that tell m most exactly."""
    telling = [index for index, buffer in enumerate(buffers) if DYNAMIC in buffer.shape]
    if not telling:
        return None
    index = min(telling, key=lambda index: buffers[index].divisor)
    return index, buffers[index].shape.index(DYNAMIC)
