"""An entry's arguments and results, as its manifest describes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f8E4M3FN": torch.float8_e4m3fn,
    "f8E5M2": torch.float8_e5m2,
}
DYNAMIC = -1

# Under torch.compile these hold symbolic integers, so nothing here may hash or convert them.
Sizes = tuple[int, ...]


class KilnError(RuntimeError):
    """A bundle that cannot be loaded, or a call that is refused."""


class Form(NamedTuple):
    """Everything about a tensor but its data."""

    dtype: torch.dtype
    shape: Sizes
    strides: Sizes
    device: torch.device


def ceil_div(size: int, divisor: int) -> int:
    return (size + divisor - 1) // divisor


@dataclass(frozen=True)
class Buffer:
    """An argument or a result. Where `shape` has -1, the size is ceil(m / divisor)."""

    name: str
    dtype: torch.dtype
    shape: Sizes
    divisor: int
    column_major: bool
    pad: int
    strided: bool
    leading_alignment: int

    @staticmethod
    def parse(fields: dict[str, Any]) -> "Buffer":
        return Buffer(
            name=fields["name"],
            dtype=DTYPES[fields["type"]],
            shape=tuple(fields["shape"]),
            divisor=fields["divisor"],
            column_major=fields["layout"] == "col_major",
            pad=fields["pad"],
            strided=fields["strided"],
            leading_alignment=fields["leading_alignment"],
        )

    def shape_at(self, m: int) -> Sizes:
        return tuple(ceil_div(m, self.divisor) if size == DYNAMIC else size for size in self.shape)

    def strides_at(self, m: int) -> Sizes:
        """The tightest that the layout allows."""
        pad = self.pad
        if self.strided:
            pad = max(pad, self.leading_alignment // self.dtype.itemsize)
        shape = self.shape_at(m)
        strides, step = [], 1
        for size in shape if self.column_major else reversed(shape):
            strides.append(step)
            step, pad = step * ceil_div(size, pad) * pad, 1
        return tuple(strides if self.column_major else reversed(strides))

    @property
    def leading_axis(self) -> int:
        return 1 if self.column_major else 0

    def leading_stride(self, form: Form, m: int) -> int:
        """What the stub is told of a strided buffer. PyTorch gives a lone row any stride."""
        axis = self.leading_axis
        return form.strides[axis] if form.shape[axis] > 1 else self.strides_at(m)[axis]

    def find_fault(self, form: Form, m: int, device: torch.device) -> str | None:
        if form.device.type != "cuda":
            return f"is on {form.device}, but must be on a CUDA device"
        if form.device != device:
            return f"is on {form.device}, but the first argument is on {device}"
        if form.dtype != self.dtype:
            return f"has type {form.dtype}, but must have {self.dtype}"
        shape, strides = self.shape_at(m), self.strides_at(m)
        if tuple(form.shape) != shape:
            wanted = str(shape)
            if len(form.shape) != len(shape):
                wanted = str(self.shape).replace(str(DYNAMIC), "?")
            return f"has shape {tuple(form.shape)}, but must have {wanted}"
        if any(size == 0 for size in shape):
            return None
        for axis, (size, given, tight) in enumerate(zip(shape, form.strides, strides, strict=True)):
            free = self.strided and axis == self.leading_axis
            if (given < tight if free else given != tight) and size != 1:
                wider = f", or more along dimension {self.leading_axis}" if self.strided else ""
                return (
                    f"has strides {form.strides}, but must have {strides}{wider}; copy it into "
                    "that layout, or declare its own in the program"
                )
        return None


def infer_rows(buffers: Sequence[Buffer], forms: Sequence[Form]) -> int:
    """m, from the buffer that tells it most exactly."""
    rows, finest = 0, None
    for buffer, form in zip(buffers, forms, strict=True):
        tells = DYNAMIC in buffer.shape and len(form.shape) == len(buffer.shape)
        if tells and (finest is None or buffer.divisor < finest):
            rows, finest = form.shape[buffer.shape.index(DYNAMIC)] * buffer.divisor, buffer.divisor
    return rows
