"""What the modules compute, as differentiable functions of tensors with any leading dimensions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from kiln_torch.mutation import has_tangent
from kiln_torch.nn import direct, operators, programs
from kiln_torch.nn.tracing import ALIGNMENT, FLOATS
from kiln_torch.signature import KilnError

__all__ = ["fp8_linear", "gated_act", "gated_mlp", "layer_norm", "rms_norm"]

# Kiln's names, and then those of transformers' `hidden_act`.
ACTIVATIONS = {
    **{name: name for name in ("silu", "gelu_tanh", "gelu_erf", "relu", "relu_squared", "sigmoid")},
    "swish": "silu",
    "gelu": "gelu_erf",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu2": "relu_squared",
}
RMS_NORM = direct.Norm(
    programs.rms_norm_alone, programs.rms_norm, operators.rms_norm_backward, slice(1, 2)
)
LAYER_NORM = direct.Norm(
    programs.layer_norm_alone, programs.layer_norm, operators.layer_norm_backward, slice(0)
)


def rms_norm(
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    offset: float = 0.0,
    round_before_weight: bool = False,
) -> Tensor:
    """PyTorch's function, with `offset` + weight as the factor. The result has x's type."""
    if offset and weight is None:
        raise KilnError("rms_norm: offset is added to the weight, but there is none")
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    options = eps, offset, round_before_weight
    y = direct.normalize(RMS_NORM, options, x, normalized_shape, weight)
    if y is not None:
        return y
    rows = _fold("rms_norm", x, normalized_shape)
    weight = _flatten("rms_norm: weight", weight, normalized_shape, x)
    return operators.rms_norm(rows, weight, *options)[0].view(x.shape)


def layer_norm(
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """PyTorch's function. The result has x's type."""
    y = direct.normalize(LAYER_NORM, (eps,), x, normalized_shape, weight, bias)
    if y is not None:
        return y
    rows = _fold("layer_norm", x, normalized_shape)
    weight = _flatten("layer_norm: weight", weight, normalized_shape, x)
    bias = _flatten("layer_norm: bias", bias, normalized_shape, x)
    return operators.layer_norm(rows, weight, bias, eps)[0].view(x.shape)


def gated_act(gate: Tensor, up: Tensor, activation: str = "silu") -> Tensor:
    """activation(gate) * up, in gate's type."""
    _check("gated_act: up", up, gate.shape, gate)
    rows = [_fold("gated_act", tensor, gate.shape[-1:]) for tensor in (gate, up)]
    return operators.gated_act(*rows, find_activation(activation)).view(gate.shape)


def gated_mlp(
    x: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor, activation: str = "silu"
) -> Tensor:
    """linear(activation(linear(x, w_gate)) * linear(x, w_up), w_down)."""
    x, w_gate, w_up, w_down = [_autocast(tensor) for tensor in (x, w_gate, w_up, w_down)]
    hidden, width = _get_sizes("gated_mlp: w_gate", w_gate)
    outputs, _ = _get_sizes("gated_mlp: w_down", w_down)
    rows = _fold("gated_mlp", x, [width])
    for name, weight, shape in (
        ("w_gate", w_gate, [hidden, width]),
        ("w_up", w_up, [hidden, width]),
        ("w_down", w_down, [outputs, hidden]),
    ):
        _check(f"gated_mlp: {name}", weight, shape, x)
        if weight.dtype != x.dtype:
            raise KilnError(
                f"gated_mlp: {name} has type {weight.dtype}, but the input has {x.dtype}; cast "
                "one of them, or use torch.autocast"
            )
    weights = [_pad(weight, with_rows=True) for weight in (w_gate, w_up, w_down)]
    y = operators.gated_mlp(_pad(rows, with_rows=False), *weights, find_activation(activation))[0]
    if y.shape[1] != outputs:
        y = y[:, :outputs].contiguous()
    return y.view(*x.shape[:-1], outputs)


def fp8_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """linear(x, weight, bias) in x's type, with all three GEMMs of training in blockwise FP8."""
    x = _autocast(x)
    outputs, width = _get_sizes("fp8_linear: weight", weight)
    rows = _fold("fp8_linear", x, [width])
    _check("fp8_linear: weight", weight, [outputs, width], x)
    if bias is not None:
        _check("fp8_linear: bias", bias, [outputs], x)
        bias = bias.to(x.dtype)
    return operators.fp8_linear(rows, weight, bias).view(*x.shape[:-1], outputs)


def find_activation(name: str) -> str:
    if name not in ACTIVATIONS:
        raise KilnError(f"there is no activation {name!r}; there are {', '.join(ACTIVATIONS)}")
    return ACTIVATIONS[name]


def _check(place: str, tensor: Tensor, shape: Sequence[int], x: Tensor) -> None:
    if tensor.dtype not in FLOATS:
        raise KilnError(f"{place} has type {tensor.dtype}, but must be bf16, f16 or f32")
    if tuple(tensor.shape) != tuple(shape):
        raise KilnError(f"{place} has shape {tuple(tensor.shape)}, but must have {tuple(shape)}")
    if tensor.device != x.device:
        raise KilnError(f"{place} is on {tensor.device}, but the input is on {x.device}")
    # PyTorch would drop the tangent without a word.
    if has_tangent(tensor):
        raise KilnError(f"{place} has a forward-mode tangent, and Kiln has only backward passes")


def _get_sizes(place: str, weight: Tensor) -> tuple[int, int]:
    if weight.dim() != 2:
        raise KilnError(f"{place} has shape {tuple(weight.shape)}, but must be a matrix")
    return weight.shape[0], weight.shape[1]


def _fold(name: str, x: Tensor, last: Sequence[int]) -> Tensor:
    """As a matrix, whose rows are x's last dimensions."""
    leading = x.shape[: max(x.dim() - len(last), 0)]
    _check(f"{name}: the input", x, [*leading, *last], x)
    return x.reshape(math.prod(leading), math.prod(last))


def _flatten(place: str, tensor: Tensor | None, shape: Sequence[int], x: Tensor) -> Tensor | None:
    if tensor is None:
        return None
    _check(place, tensor, shape, x)
    return tensor.flatten()


def _autocast(tensor: Tensor) -> Tensor:
    kind = tensor.device.type
    if kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind) and tensor.dtype in FLOATS:
        return tensor.to(torch.get_autocast_dtype(kind))
    return tensor


def _pad(matrix: Tensor, with_rows: bool) -> Tensor:
    """Adds zeros, which change no product, up to the sizes that a GEMM can read."""
    multiple = ALIGNMENT // torch.bfloat16.itemsize
    below = -matrix.shape[0] % multiple if with_rows else 0
    right = -matrix.shape[1] % multiple
    return torch.nn.functional.pad(matrix, (0, right, 0, below)) if below or right else matrix
