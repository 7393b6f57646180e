"""The operators in `torch.ops.kiln`, with their shapes and derivatives.

They take matrices with any strides, and give packed ones. Each compiles its program when it first
runs, so a tracer sees one opaque call.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from kiln_torch.nn import programs
from kiln_torch.nn.tracing import run


@custom_op("kiln::rms_norm", mutates_args=())
def rms_norm(
    x: Tensor, weight: Tensor | None, eps: float, offset: float, round_before_weight: bool
) -> tuple[Tensor, Tensor]:
    y, rstd = run(programs.rms_norm, [x], [weight], eps, offset, round_before_weight)
    return y, rstd


@custom_op("kiln::rms_norm_backward", mutates_args=())
def rms_norm_backward(
    dy: Tensor, x: Tensor, weight: Tensor | None, rstd: Tensor, offset: float, wanted: list[bool]
) -> list[Tensor]:
    return run(programs.rms_norm_backward, [dy, x, rstd], [weight], offset, tuple(wanted))


@custom_op("kiln::layer_norm", mutates_args=())
def layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, rstd = run(programs.layer_norm, [x], [weight, bias], eps)
    return y, mean, rstd


@custom_op("kiln::layer_norm_backward", mutates_args=())
def layer_norm_backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    rstd: Tensor,
    wanted: list[bool],
) -> list[Tensor]:
    return run(programs.layer_norm_backward, [dy, x, mean, rstd], [weight, bias], tuple(wanted))


@custom_op("kiln::gated_act", mutates_args=())
def gated_act(gate: Tensor, up: Tensor, activation: str) -> Tensor:
    return run(programs.gated_act, [gate, up], [], activation)[0]


@custom_op("kiln::gated_act_backward", mutates_args=())
def gated_act_backward(
    dy: Tensor, gate: Tensor, up: Tensor, activation: str, wanted: list[bool]
) -> list[Tensor]:
    gradients = run(programs.gated_act_backward, [dy, gate, up], [], activation)
    return [gradient for gradient, flag in zip(gradients, wanted, strict=True) if flag]


@custom_op("kiln::gated_mlp", mutates_args=())
def gated_mlp(
    x: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor, activation: str
) -> tuple[Tensor, Tensor, Tensor]:
    y, gate, up = run(programs.gated_mlp, [x], [w_gate, w_up, w_down], activation)
    return y, gate, up


@custom_op("kiln::gated_mlp_backward", mutates_args=())
def gated_mlp_backward(
    dy: Tensor,
    x: Tensor,
    w_gate: Tensor,
    w_up: Tensor,
    w_down: Tensor,
    gate: Tensor,
    up: Tensor,
    activation: str,
    wanted: list[bool],
) -> list[Tensor]:
    rows, weights = [dy, x, gate, up], [w_gate, w_up, w_down]
    return run(programs.gated_mlp_backward, rows, weights, activation, tuple(wanted))


@custom_op("kiln::fp8_linear", mutates_args=())
def fp8_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return run(programs.fp8_linear, [x], [weight, bias])[0]


@custom_op("kiln::fp8_linear_backward", mutates_args=())
def fp8_linear_backward(
    dy: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, wanted: list[bool]
) -> list[Tensor]:
    return run(programs.fp8_linear_backward, [dy, x], [weight, bias], tuple(wanted))


def _allocate_statistic(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], dtype=torch.float32)


def _allocate_product(x: Tensor, weight: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], weight.shape[0])


rms_norm.register_fake(lambda x, *_: (x.new_empty(x.shape), _allocate_statistic(x)))
layer_norm.register_fake(
    lambda x, *_: (x.new_empty(x.shape), _allocate_statistic(x), _allocate_statistic(x))
)
gated_act.register_fake(lambda gate, *_: gate.new_empty(gate.shape))
gated_mlp.register_fake(
    lambda x, w_gate, w_up, w_down, _: tuple(
        _allocate_product(x, w) for w in (w_down, w_gate, w_up)
    )
)
fp8_linear.register_fake(lambda x, weight, _: _allocate_product(x, weight))


def _connect(
    forward: Any, backward: Any, count: int, options: Callable[..., Sequence[object]] = lambda: ()
) -> None:
    """Makes one operator the derivative of another, whose first `count` arguments are tensors.

    `backward` takes dy, those tensors, the results after y, what `options` keeps of the other
    arguments, and a flag for each tensor whose gradient is wanted.
    """

    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        extras = output[1:] if isinstance(output, tuple) else ()
        ctx.mark_non_differentiable(*extras)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[:count], *extras)
        ctx.options = options(*inputs[count:])

    def differentiate(ctx: Any, dy: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        needs = ctx.needs_input_grad
        if dy is None:
            return (None,) * len(needs)
        gradients = iter(backward(dy, *ctx.saved_tensors, *ctx.options, list(needs[:count])))
        return tuple(next(gradients) if flag else None for flag in needs)

    def allocate_gradients(dy: Tensor, *rest: Any) -> list[Tensor]:
        return [t.new_empty(t.shape) for t, flag in zip(rest, rest[-1], strict=False) if flag]

    forward.register_autograd(differentiate, setup_context=save)
    backward.register_fake(allocate_gradients)


_connect(rms_norm, rms_norm_backward, 2, lambda eps, offset, round_before_weight: [offset])
_connect(layer_norm, layer_norm_backward, 3, lambda eps: [])
_connect(gated_act, gated_act_backward, 2, lambda activation: [activation])
_connect(gated_mlp, gated_mlp_backward, 4, lambda activation: [activation])
_connect(fp8_linear, fp8_linear_backward, 3)
