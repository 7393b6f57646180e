"""The programs' arithmetic in plain PyTorch: as references, and for torch.compile."""

import torch
import torch.nn.functional as F
from torch import Tensor

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn
LARGEST_FP8 = 448.0
BLOCK = 128

Quantized = tuple[Tensor, Tensor]


def normalize(x: Tensor, eps: float) -> Tensor:
    wide = x.float()
    return wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)


def rms_norm(x: Tensor, w: Tensor, eps: float) -> Tensor:
    return (normalize(x, eps) * w).to(x.dtype)


def rms_norm_backward(dy: Tensor, x: Tensor, w: Tensor, rstd: Tensor) -> tuple[Tensor, Tensor]:
    r = rstd.unsqueeze(1)
    h, g = x.float() * r, dy.float() * w
    dx = r * (g - h * (g * h).mean(1, keepdim=True))
    return dx.to(x.dtype), (dy.float() * h).sum(0)


def gate(g: Tensor, u: Tensor) -> Tensor:
    """One rounding, like `gated_act`."""
    return (F.silu(g.float()) * u.float()).to(g.dtype)


def rope(heads: Tensor, angles: Tensor) -> Tensor:
    """[M, H, D] by each row's cosines and sines, with one rounding."""
    (a, b), (cos, sin) = heads.float().chunk(2, dim=2), angles.float()[:, None].chunk(2, dim=2)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=2).to(heads.dtype)


def cast(x: Tensor, amax: Tensor) -> Quantized:
    """The form that compiles best, with a/448 as the scale."""
    scale = amax.clamp(min=1e-12) / LARGEST_FP8
    return (x / scale).clamp(-LARGEST_FP8, LARGEST_FP8).to(FP8), scale


def quantize_groups(x: Tensor) -> Quantized:
    """1x128, with the column-major scales that `_scaled_mm` and DeepGEMM need."""
    groups = x.float().unflatten(1, (-1, BLOCK))
    codes, scales = cast(groups, groups.abs().amax(2, keepdim=True))
    return codes.flatten(1), scales.squeeze(2).t().contiguous().t()


def quantize_rows(x: Tensor) -> Quantized:
    return cast(x.float(), x.float().abs().amax(1, keepdim=True))


def quantize_whole(x: Tensor) -> Quantized:
    return cast(x.float(), x.float().abs().amax())


def spread(scales: Tensor, shape: torch.Size, block: tuple[int, int]) -> Tensor:
    wide = scales.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    return wide[: shape[0], : shape[1]]


def quantize(x: Tensor, block: tuple[int, int]) -> Quantized:
    """`kernel.quantize` with its defaults, bit for bit, at any shape."""
    rows, columns = block
    padded = F.pad(x.float().abs(), (0, -x.shape[1] % columns, 0, -x.shape[0] % rows))
    amax = padded.unflatten(1, (-1, columns)).unflatten(0, (-1, rows)).amax((1, 3))
    # PyTorch would turn a division of or by a Python number into a product with a reciprocal.
    factors = torch.full_like(amax, LARGEST_FP8) / amax.clamp(min=1e-12)
    codes = (x.float() * spread(factors, x.shape, block)).clamp(-LARGEST_FP8, LARGEST_FP8)
    return codes.to(FP8), torch.ones_like(factors) / factors


def dequantize(codes: Tensor, scales: Tensor, block: tuple[int, int]) -> Tensor:
    return codes.float() * spread(scales, codes.shape, block)


def round_trip(x: Tensor, block: tuple[int, int]) -> Tensor:
    return dequantize(*quantize(x, block), block)


def fp8_linear(x: Tensor, weight: Quantized) -> Tensor:
    """x times a [K, N] weight, in blockwise FP8 with every sum in f32."""
    return (round_trip(x, (1, BLOCK)) @ dequantize(*weight, (BLOCK, BLOCK))).to(x.dtype)


def fp8_mlp(x: Tensor, w_gate: Quantized, w_up: Quantized, w_down: Quantized) -> Tensor:
    return fp8_linear(gate(fp8_linear(x, w_gate), fp8_linear(x, w_up)), w_down)


def worst_row_error(actual: Tensor, expected: Tensor) -> float:
    """The largest relative L2 error of any row, which one wrong row among thousands moves."""
    actual, expected = (t.float().reshape(-1, t.shape[-1]) for t in (actual, expected))
    errors = (actual - expected).norm(dim=1) / expected.norm(dim=1).clamp(min=1e-30)
    return float(errors.nan_to_num(nan=float("inf")).max())


def find_difference(actual: Tensor, expected: Tensor) -> str | None:
    """Compares type, shape, strides and bytes."""
    forms = [(t.dtype, tuple(t.shape), t.stride()) for t in (actual, expected)]
    if forms[0] != forms[1]:
        return f"is {forms[0]}, not {forms[1]}"
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32}[actual.dtype.itemsize]
    differing = int((actual.view(bits) != expected.view(bits)).sum())
    return f"differs in {differing} of {actual.numel()} elements" if differing else None
