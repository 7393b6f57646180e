"""What autograd asks of an operator that writes into its caller's tensors.

These are the rules of PyTorch's own `out=` functions. PyTorch applies none of them to an operator
of a library.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.autograd import forward_ad


def may_differentiate(tensors: Sequence[Tensor]) -> bool:
    """A quick test, which holds whenever `find_derivative` would find one."""
    for tensor in tensors:
        if tensor.requires_grad and torch.is_grad_enabled():
            return True
    return forward_ad._current_level >= 0


def has_tangent(tensor: Tensor) -> bool:
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def find_derivative(tensor: Tensor) -> str | None:
    if tensor.requires_grad and torch.is_grad_enabled():
        return "requires a gradient"
    if has_tangent(tensor):
        return "has a forward-mode tangent"
    return None


def is_frozen(tensor: Tensor) -> bool:
    """An inference tensor has no version, so only inference mode may change it."""
    return tensor.is_inference() and not torch.is_inference_mode_enabled()


def write(op: Callable[..., None], arguments: Sequence[Tensor], out: Sequence[Tensor]) -> None:
    """Runs `op`, and tells any backward pass that saved one of `out` that it has changed."""
    with torch._C._AutoDispatchBelowADInplaceOrView():
        op(*arguments, *out)
    torch.autograd.graph.increment_version(out)
