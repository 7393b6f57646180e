"""The two passes of each module, in the `kernel` dialect.

Activations are matrices, and weights are [N, K] as in PyTorch. A backward pass takes `wanted`, with
a flag for each of the forward pass's tensors, and returns those gradients only.
"""

from collections.abc import Sequence
from typing import Any

import torch

from kiln_torch.nn.tracing import Function, Type, Value, join
from kiln_torch.signature import DYNAMIC, ceil_div

STATISTIC = Type((DYNAMIC,), torch.float32)
BLOCK = 128
Flags = Sequence[bool]


def _select(gradients: Sequence[Value | None], wanted: Flags) -> list[Value]:
    """The compiler drops the ops that only the others need."""
    return [value for value, flag in zip(gradients, wanted, strict=True) if value and flag]


def _transpose(f: Function, x: Value) -> Value:
    return f.add(f"transpose {x}", [x], Type(x.type.shape[::-1], x.type.dtype))[0]


def _multiply(f: Function, a: Value, b: Value, dtype: torch.dtype) -> Value:
    return f.add(f"matmul {a}, {b}", [a, b], Type((a.type.shape[0], b.type.shape[1]), dtype))[0]


def _multiply_fp8(
    f: Function, a: Value, b: Value, b_block: tuple[int, int], dtype: torch.dtype
) -> Value:
    texts = []
    operands: list[Value] = []
    for x, block in (a, (1, BLOCK)), (b, b_block):
        sides = zip(x.type.shape, block, strict=True)
        blocks = tuple(size if size == DYNAMIC else ceil_div(size, side) for size, side in sides)
        types = Type(x.type.shape, torch.float8_e4m3fn), Type(blocks, torch.float32)
        codes, scales = f.add(f"quantize {x} block{block}", [x], *types)
        texts.append(f"{codes} scale({scales}) block{block}")
        operands += codes, scales
    product = Type((a.type.shape[0], b.type.shape[1]), dtype)
    return f.add(f"scaled_matmul {join(texts)}", operands, product)[0]


def _add_bias(f: Function, x: Value, bias: Value | None) -> Value:
    return f.add_sum(x, f.add(f"broadcast {bias}", [bias], x.type)[0]) if bias else x


def _find_bias_gradient(f: Function, dy: Value, bias: Value | None) -> Value | None:
    return f.add(f"sum_rows {dy}", [dy], bias.type)[0] if bias else None


def _add_norm_backward(
    f: Function, norm: str, operands: list[Value | None], options: str, with_weight: bool
) -> Sequence[Value | None]:
    """dx and dw, where the operands begin with dy, x and the weight."""
    types = [value.type for value in _select(operands[1:3], [True, with_weight])]
    return [*f.add(f"{norm}_backward {join(operands)}{options}", operands, *types), None][:2]


def rms_norm(
    f: Function, x: Value, weight: Value | None, eps: float, offset: float, round_first: bool
) -> list[Value]:
    text = f"rms_norm {join([x, weight])} eps({eps:.9e})"
    if weight:
        text += f" offset({offset:.9e})" * bool(offset) + " round_before_weight" * round_first
    return f.add(text, [x, weight], x.type, STATISTIC)


def rms_norm_alone(f: Function, x: Value, weight: Value | None, *options: Any) -> list[Value]:
    """Without what the backward pass needs."""
    return rms_norm(f, x, weight, *options)[:1]


def rms_norm_backward(
    f: Function,
    dy: Value,
    x: Value,
    rstd: Value,
    weight: Value | None,
    offset: float,
    wanted: Flags,
) -> list[Value]:
    options = f" offset({offset:.9e})" if offset else ""
    gradients = _add_norm_backward(f, "rms_norm", [dy, x, weight, rstd], options, wanted[1])
    return _select(gradients, wanted)


def layer_norm(
    f: Function, x: Value, weight: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    text = f"layer_norm {join([x, weight])}{f' bias({bias})' if bias else ''} eps({eps:.9e})"
    return f.add(text, [x, weight, bias], x.type, STATISTIC, STATISTIC)


def layer_norm_alone(
    f: Function, x: Value, weight: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    return layer_norm(f, x, weight, bias, eps)[:1]


def layer_norm_backward(
    f: Function,
    dy: Value,
    x: Value,
    mean: Value,
    rstd: Value,
    weight: Value | None,
    bias: Value | None,
    wanted: Flags,
) -> list[Value]:
    dx, dw = _add_norm_backward(f, "layer_norm", [dy, x, weight, mean, rstd], "", wanted[1])
    return _select([dx, dw, _find_bias_gradient(f, dy, bias)], wanted)


def gated_act(f: Function, gate: Value, up: Value, activation: str) -> list[Value]:
    return f.add(f"gated_act {gate}, {up} activation({activation})", [gate, up], gate.type)


def gated_act_backward(
    f: Function, dy: Value, gate: Value, up: Value, activation: str
) -> list[Value]:
    text = f"gated_act_backward {dy}, {gate}, {up} activation({activation})"
    return f.add(text, [dy, gate, up], gate.type, up.type)


def gated_mlp(
    f: Function, x: Value, w_gate: Value, w_up: Value, w_down: Value, activation: str
) -> list[Value]:
    gate, up = (_multiply(f, x, _transpose(f, w), x.type.dtype) for w in (w_gate, w_up))
    [hidden] = gated_act(f, gate, up, activation)
    return [_multiply(f, hidden, _transpose(f, w_down), x.type.dtype), gate, up]


def gated_mlp_backward(
    f: Function,
    dy: Value,
    x: Value,
    gate: Value,
    up: Value,
    w_gate: Value,
    w_up: Value,
    w_down: Value,
    activation: str,
    wanted: Flags,
) -> list[Value]:
    dtype = x.type.dtype
    [hidden] = gated_act(f, gate, up, activation)
    dw_down = _multiply(f, _transpose(f, dy), hidden, dtype)
    dgate, dup = gated_act_backward(f, _multiply(f, dy, w_down, dtype), gate, up, activation)
    dx = f.add_sum(_multiply(f, dgate, w_gate, dtype), _multiply(f, dup, w_up, dtype))
    dw_gate, dw_up = (_multiply(f, _transpose(f, d), x, dtype) for d in (dgate, dup))
    return _select([dx, dw_gate, dw_up, dw_down], wanted)


def fp8_linear(f: Function, x: Value, weight: Value, bias: Value | None) -> list[Value]:
    y = _multiply_fp8(f, x, _transpose(f, weight), (BLOCK, BLOCK), x.type.dtype)
    return [_add_bias(f, y, bias)]


def fp8_linear_backward(
    f: Function, dy: Value, x: Value, weight: Value, bias: Value | None, wanted: Flags
) -> list[Value]:
    dx = _multiply_fp8(f, dy, weight, (BLOCK, BLOCK), x.type.dtype)
    # This sum runs over the tokens, so both operands are quantized along them.
    dw = _multiply_fp8(f, _transpose(f, dy), x, (BLOCK, 1), weight.type.dtype)
    return _select([dx, dw, _find_bias_gradient(f, dy, bias)], wanted)
