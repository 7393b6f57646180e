"""The formats of `kernel-import --quantize`, for a matrix that is already on its device.

Each gives the importer's bytes, and a test holds the two together.
"""

import torch
from torch import Tensor

# A matrix's codes, one to a byte, and its scales. With NVFP4, also its global scale.
Parts = dict[str, Tensor]

E4M3_MAX, E2M1_MAX = 448.0, 6.0


def _divide(dividend: Tensor, divisor: float) -> Tensor:
    """On a GPU, PyTorch would multiply by a number's reciprocal."""
    return dividend / dividend.new_full((), divisor)


def _to_e4m3(values: Tensor) -> Tensor:
    return values.clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn)


def _to_e2m1(values: Tensor) -> Tensor:
    size, codes = values.abs(), values.signbit().to(torch.uint8) * 8
    for below, middle in enumerate((0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)):
        codes += size >= middle if below % 2 else size > middle
    return codes


def _to_e8m0(exponents: Tensor) -> Tensor:
    """From biased exponents."""
    return exponents.clamp(0, 254).to(torch.uint8).view(torch.float8_e8m0fnu)


def _scaled(blocks: Tensor, scales: Tensor) -> Tensor:
    return torch.where(scales == 0, 0, blocks / scales)


def _fp8(blocks: Tensor, amax: Tensor, dtype: torch.dtype) -> Parts:
    factors = amax.new_full((), E4M3_MAX) / amax.clamp(min=1e-12)
    return {"codes": _to_e4m3(blocks * factors), "scales": factors.reciprocal()}


def _int4(blocks: Tensor, amax: Tensor, dtype: torch.dtype) -> Parts:
    scales = _divide(amax, 7.5).to(dtype if dtype == torch.float16 else torch.bfloat16)
    steps = _scaled(blocks, scales.float()).to(dtype).round().clamp(-8, 7)
    return {"codes": (steps + 8).to(torch.uint8), "scales": scales}


def _mxfp4(blocks: Tensor, amax: Tensor, dtype: torch.dtype) -> Parts:
    scales = _to_e8m0((amax.view(torch.int32) >> 23) - 2)
    return {"codes": _to_e2m1(blocks / scales.float()), "scales": scales}


def _mxfp8(blocks: Tensor, amax: Tensor, dtype: torch.dtype) -> Parts:
    ratios = _divide(amax, E4M3_MAX)
    exponents = (ratios.view(torch.int32) + (2**23 - 1)) >> 23
    scales = _to_e8m0(torch.where(ratios > 2.0**-127, exponents, 0))
    return {"codes": _to_e4m3(blocks / scales.float()), "scales": scales}


def _nvfp4(blocks: Tensor, amax: Tensor, dtype: torch.dtype) -> Parts:
    largest = amax.amax((-4, -2), keepdim=True)
    overall = torch.where(largest == 0, 1, _divide(largest, E2M1_MAX * E4M3_MAX))
    scales = _to_e4m3(_divide(amax, E2M1_MAX) / overall)
    codes = _to_e2m1(_scaled(blocks, scales.float() * overall))
    return {"codes": codes, "scales": scales, "global": overall}


# The outputs and the inputs of a block, where 0 is all, and what casts the blocks.
CASTS = {
    "fp8": (128, 128, _fp8),
    "fp8-channel": (1, 0, _fp8),
    "int4": (1, 128, _int4),
    "int4-32": (1, 32, _int4),
    "mxfp4": (1, 32, _mxfp4),
    "mxfp8": (1, 32, _mxfp8),
    "nvfp4": (1, 16, _nvfp4),
}


def cast(matrix: Tensor, name: str) -> Parts:
    """Quantizes a finite matrix of [outputs, inputs], or each of a stack."""
    outputs, inputs = matrix.shape[-2:]
    height, width, cast_blocks = CASTS[name]
    width = width or inputs
    padded = torch.nn.functional.pad(matrix.float(), (0, -inputs % width, 0, -outputs % height))
    blocks = padded.unflatten(-2, (-1, height)).unflatten(-1, (-1, width))
    parts = cast_blocks(blocks, blocks.abs().amax((-3, -1), keepdim=True), matrix.dtype)
    parts = {part: values.flatten(-2).flatten(-3, -2) for part, values in parts.items()}
    return parts | {"codes": parts["codes"][..., :outputs, :inputs]}
