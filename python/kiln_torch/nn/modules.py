"""Each module has the parameters, and so the state dict, of the one that it replaces."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kiln_torch.nn import functional


class RMSNorm(torch.nn.RMSNorm):
    """Gemma's norm has `offset=1`, and Llama's has `round_before_weight=True`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        offset: float = 0.0,
        round_before_weight: bool = False,
    ) -> None:
        # The base class calls reset_parameters.
        self.offset, self.round_before_weight = offset, round_before_weight
        super().__init__(normalized_shape, eps, elementwise_affine, device, dtype)

    def reset_parameters(self) -> None:
        if self.weight is not None:
            torch.nn.init.constant_(self.weight, 1 - self.offset)

    def extra_repr(self) -> str:
        options = f"offset={self.offset}, round_before_weight={self.round_before_weight}"
        return f"{super().extra_repr()}, {options}"

    def forward(self, x: Tensor) -> Tensor:
        return functional.rms_norm(
            x,
            self.normalized_shape,
            self.weight,
            self.eps,
            offset=self.offset,
            round_before_weight=self.round_before_weight,
        )


class LayerNorm(torch.nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class FP8Linear(torch.nn.Linear):
    """Keeps its weight in full precision, and quantizes it in blocks at every step."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.fp8_linear(input, self.weight, self.bias)


class GatedMLP(torch.nn.Module):
    """down_proj(activation(gate_proj(x)) * up_proj(x)), as in transformers' models."""

    def __init__(
        self,
        hidden_size: int,
        intermediate_size: int,
        activation: str = "silu",
        bias: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.activation = functional.find_activation(activation)
        self.gate_proj = torch.nn.Linear(hidden_size, intermediate_size, bias, device, dtype)
        self.up_proj = torch.nn.Linear(hidden_size, intermediate_size, bias, device, dtype)
        self.down_proj = torch.nn.Linear(intermediate_size, hidden_size, bias, device, dtype)

    def extra_repr(self) -> str:
        return f"activation={self.activation}"

    def forward(self, x: Tensor) -> Tensor:
        gate, up, down = self.gate_proj, self.up_proj, self.down_proj
        if _is_bare(gate) and _is_bare(up) and _is_bare(down):
            return functional.gated_mlp(x, gate.weight, up.weight, down.weight, self.activation)
        return down(functional.gated_act(gate(x), up(x), self.activation))


def _is_bare(projection: torch.nn.Module) -> bool:
    """Whether its weight says all that it does. An adapter's or an FP8Linear's does not."""
    return (
        type(projection) is torch.nn.Linear
        and projection.bias is None
        and not (projection._forward_hooks or projection._forward_pre_hooks)
        and not (projection._backward_hooks or projection._backward_pre_hooks)
    )
