"""Writes the program for the types of some tensors, and runs it on them."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kiln_torch.compiling import compile_cached
from kiln_torch.entry import Entry
from kiln_torch.signature import DTYPES, DYNAMIC, Sizes

FLOATS = torch.bfloat16, torch.float16, torch.float32
ELEMENTS = {dtype: name for name, dtype in DTYPES.items() if dtype.is_floating_point}
# In bytes, of a GEMM operand's address and of its rows.
ALIGNMENT = 16


class Type(NamedTuple):
    shape: Sizes
    dtype: torch.dtype

    def __str__(self) -> str:
        sizes = ["?" if size == DYNAMIC else str(size) for size in self.shape]
        return f"tensor<{'x'.join([*sizes, ELEMENTS[self.dtype]])}>"


class Value(NamedTuple):
    name: str
    type: Type

    def __str__(self) -> str:
        return self.name


class Function:
    """The body of one entry."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def add(self, text: str, operands: Sequence[Value | None], *types: Type) -> list[Value]:
        """Appends a `kernel` op. Its text names the operands, of which absent ones are None."""
        results = [Value(f"%v{len(self.lines)}_{index}", t) for index, t in enumerate(types)]
        taken = [operand.type for operand in operands if operand]
        self.lines.append(f"{join(results)} = kernel.{text} : ({join(taken)}) -> ({join(types)})")
        return results

    def add_sum(self, a: Value, b: Value) -> Value:
        total = Value(f"%v{len(self.lines)}", a.type)
        self.lines.append(f"{total} = arith.addf {a}, {b} : {a.type}")
        return total


Writer = Callable[..., Sequence[Value]]


def join(items: Sequence[object]) -> str:
    return ", ".join(str(item) for item in items if item is not None)


def write_program(write: Writer, types: Sequence[Type | None], options: Sequence[object]) -> str:
    names = write.__code__.co_varnames[1:]
    arguments = [Value(f"%{name}", t) if t else None for name, t in zip(names, types, strict=False)]
    function = Function()
    results = write(function, *arguments, *options)
    taken = join([f"{argument}: {argument.type}" for argument in arguments if argument])
    given = join([result.type for result in results])
    body = "\n  ".join([*function.lines, f"return {join(results)} : {given}"])
    return f"func.func @{write.__name__}({taken}) -> ({given}) {{\n  {body}\n}}\n"


@functools.cache
def find_entry(
    write: Writer, device: torch.device, types: tuple[Type | None], options: tuple[Hashable]
) -> Entry:
    program = write_program(write, types, options)
    return compile_cached(program, device=device, name=write.__name__)[write.__name__]


def _pack(tensor: Tensor) -> Tensor:
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % ALIGNMENT else tensor


def run(
    write: Writer, rows: Sequence[Tensor], weights: Sequence[Tensor | None], *options: Hashable
) -> list[Tensor]:
    """Runs `write(function, *rows, *weights, *options)`. One bundle serves any number of rows."""
    types: list[Type | None] = [Type((DYNAMIC, *t.shape[1:]), t.dtype) for t in rows]
    types += [None if t is None else Type(tuple(t.shape), t.dtype) for t in weights]
    entry = find_entry(write, rows[0].device, tuple(types), options)
    with torch.no_grad():
        results = entry(*(_pack(t) for t in (*rows, *weights) if t is not None))
    return list(results) if isinstance(results, tuple) else [results]
