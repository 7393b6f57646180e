"""A short way to the norms' kernels, for an eager call that nothing differentiates or traces.

An operator that is written in Python costs the host several times what such a kernel takes.
"""

import functools
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from kiln_torch import mutation
from kiln_torch.nn.tracing import FLOATS, Type, Writer, find_entry
from kiln_torch.signature import DYNAMIC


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
    return find_entry(write, device, tuple(types), options).op._op


def normalize(
    write: Writer,
    options: tuple[Hashable, ...],
    x: Tensor,
    shape: Sequence[int],
    *weights: Tensor | None,
) -> Tensor | None:
    """None leaves the call to the operator, which also copies or refuses what this cannot take."""
    if (
        torch.compiler.is_compiling()
        or type(x) is not Tensor
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    ):
        return None
    sizes, given, types = x.shape, [], []
    for weight in weights:
        types.append(None if weight is None else weight.dtype)
        if weight is not None:
            given.append(weight)
    if len(shape) != 1 or not sizes or sizes[-1] != shape[0]:
        return None
    if mutation.may_differentiate((x, *given)) or not x.is_contiguous():
        return None
    if (op := _find_op(write, options, x.device, shape[0], x.dtype, *types)) is None:
        return None
    try:
        if len(sizes) == 2:
            return op(x, *given)
        return op(x.view(-1, shape[0]), *given).view_as(x)
    except RuntimeError:
        return None
