"""The optional peers. Each is imported at its first use, and raises ImportError if absent."""

import functools
import importlib
import json
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from recipes import BF16, Quantized


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, fullgraph=True)


def liger() -> Any:
    return importlib.import_module("liger_kernel.ops.rms_norm")


def torchao() -> Any:
    return importlib.import_module("torchao.prototype.blockwise_fp8_training.kernels")


def torchao_quantize(name: str, x: Tensor) -> Quantized:
    return getattr(torchao(), f"triton_fp8_blockwise_{name}")(x)


def torchao_tuner(name: str) -> Any:
    return getattr(torchao(), f"triton_fp8_blockwise_{name}_kernel")


def retune_torchao(name: str) -> None:
    """torchao would keep the configuration of the first row count for all later ones."""
    tuner = torchao_tuner(name)
    tuner.cache.clear()
    do_bench = importlib.import_module("triton.testing").do_bench
    tuner.do_bench = functools.partial(do_bench, warmup=1, rep=5)


def torchao_with(name: str, x: Tensor, configurations: slice) -> Quantized | None:
    """Calls a quantizer with each of some of its configurations, and so compiles them."""
    tuner, result = torchao_tuner(name), None
    everything = tuner.configs
    try:
        for configuration in everything[configurations]:
            tuner.configs = [configuration]
            result = torchao_quantize(name, x)
    finally:
        tuner.configs = everything
    return result


def torchao_linear_backward(dy: Tensor, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    by_group = torchao().BLOCKWISE_1X128_SCALING_TYPE

    def multiply(left: Quantized, right: Quantized, recipe: Any) -> Tensor:
        return F.scaled_mm(
            left[0], right[0], left[1], by_group, right[1], recipe, output_dtype=BF16
        )

    w_quantized = torchao_quantize("weight_quant_rhs", w)
    by_block = torchao().BLOCKWISE_128X128_SCALING_TYPE
    dx = multiply(torchao_quantize("act_quant_lhs", dy), w_quantized, by_block)
    x_codes, x_scales = torchao_quantize("act_quant_rhs", x)
    dy_transposed = torchao_quantize("act_quant_transposed_lhs", dy)
    return dx, multiply(dy_transposed, (x_codes, x_scales.t()), by_group)


def pad_scales(scales: Tensor) -> Tensor:
    """cuBLASLt reads a weight's scales in columns padded to 4, while `_scaled_mm` takes only
    strides that say they are not."""
    padded = F.pad(scales.t(), (0, -scales.shape[0] % 4))
    return padded.as_strided(scales.shape, scales.stride())


def scaled_mm(left: Quantized, weight: Quantized) -> Tensor:
    """cuBLASLt's blockwise product. The weight and its scales are [K, N] column-major."""
    return torch._scaled_mm(left[0], weight[0], left[1], weight[1], out_dtype=BF16)


def humming_int4(codes: Tensor, scales: Tensor, in_fp8: bool, m: int) -> Callable[[Tensor], Tensor]:
    """The product of m rows with a weight of [N, K / 2] bytes, whose scales are [N, K / 128].
    In FP8, it first quantizes each row."""
    layer = importlib.import_module("humming.layer").HummingLayer(
        shape_n=codes.shape[0],
        shape_k=2 * codes.shape[1],
        weight_config={"dtype": "uint4", "group_size": 128},
        input_config={"dtype": "float8e4m3"} if in_fp8 else None,
        torch_dtype=BF16,
    )
    layer.weight.data = codes.view(torch.int32).clone()
    layer.weight_scale.data = scales.clone()
    layer.transform()
    # Left to itself, it compiles its choices for every m.
    choice = importlib.import_module("humming.tune").get_heuristics_config(layer.humming_config, m)
    return functools.partial(layer, tuning_config=json.dumps(choice))


def deep_gemm_bf16(left: Tensor, weight: Tensor) -> Tensor:
    product = left.new_empty((left.shape[0], weight.shape[1]))
    importlib.import_module("deep_gemm").bf16_gemm_nt(left, weight.t(), product)
    return product


def deep_gemm(left: Quantized, weight: Quantized) -> Tensor:
    """The same product through DeepGEMM."""
    product = left[0].new_empty((left[0].shape[0], weight[0].shape[1]), dtype=BF16)
    module = importlib.import_module("deep_gemm")
    module.fp8_gemm_nt(left, (weight[0].t(), weight[1].t()), product)
    return product
