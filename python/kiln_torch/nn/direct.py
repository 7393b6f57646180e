"""A short way to the norms' kernels, for an eager call that nothing traces.

An operator that is written in Python costs the host several times what such a kernel takes.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from kiln_torch.nn.tracing import FLOATS, Type, Writer, find_entry
from kiln_torch.signature import DYNAMIC


@dataclass(frozen=True, eq=False)
class Norm:
    """`kept` picks the options that the backward operator takes too."""

    alone: Writer
    with_statistics: Writer
    backward: Callable[..., list[Tensor]]
    kept: slice


class Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Any, x: Tensor, *weights: Tensor | None) -> Tensor:
        op, ctx.operator, ctx.options = call
        y, *statistics = op(x, *[weight for weight in weights if weight is not None])
        ctx.save_for_backward(x, *weights, *statistics)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, *others), wanted = ctx.saved_tensors, list(ctx.needs_input_grad[1:])
        rows = [tensor.reshape(-1, x.shape[-1]) for tensor in (dy, x)]
        gradients = iter(ctx.operator(*rows, *others, *ctx.options, wanted))
        dx = next(gradients).view(x.shape) if wanted[0] else None
        return None, dx, *(next(gradients) if flag else None for flag in wanted[1:])


@functools.cache
def _find_op(
    write: Writer,
    options: tuple[Hashable],
    device: torch.device,
    width: int,
    dtype: torch.dtype,
    *weights: torch.dtype | None,
) -> Callable[..., Tensor] | None:
    if device.type not in ("cpu", "cuda") or not {dtype, *weights} <= {*FLOATS, None}:
        return None
    types = [Type((DYNAMIC, width), dtype), *(w and Type((width,), w) for w in weights)]
    return find_entry(write, device, tuple(types), options)._op_folding._op


def normalize(
    norm: Norm,
    options: tuple[Hashable, ...],
    x: Tensor,
    shape: Sequence[int],
    *weights: Tensor | None,
) -> Tensor | None:
    """None leaves the call to the operator, which also copies or refuses what this cannot take."""
    if (
        is_compiling()
        or type(x) is not Tensor
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or forward_ad._current_level >= 0
        or len(shape) != 1
        or not x.is_contiguous()
    ):
        return None
    types: list[torch.dtype | None] = []
    given, is_recorded = [], x.requires_grad
    for weight in weights:
        if weight is None:
            types.append(None)
        else:
            types.append(weight.dtype)
            given.append(weight)
            is_recorded = is_recorded or weight.requires_grad
    is_recorded = is_recorded and torch.is_grad_enabled()
    write = norm.with_statistics if is_recorded else norm.alone
    try:
        if (op := _find_op(write, options, x.device, shape[0], x.dtype, *types)) is None:
            return None
        if is_recorded:
            return Recorded.apply((op, norm.backward, options[norm.kept]), x, *weights)
        return op(x, *given)
    except RuntimeError:
        return None
