"""Each format's tensors for a matrix, and the weight that they stand for, by its own library."""

import functools
import importlib.util
import sys
import types
import warnings
from unittest import mock

import torch
from common import copy, load, observe
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationScheme,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

# auto-round and ModelOpt are installed without what their calibration needs.
unneeded = [
    "datasets",
    "datasets.fingerprint",
    "cpuinfo",
    "omegaconf",
    "pulp",
    "requests",
    "scipy.stats",
]
sys.modules.update({name: mock.MagicMock() for name in unneeded})
sys.modules["modelopt.torch"] = importlib.util.module_from_spec(
    importlib.util.find_spec("modelopt.torch")
)
with warnings.catch_warnings(action="ignore"):
    from auto_round.export.export_to_awq.utils import WQLinear_GEMM, dequantize_gemm
    from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp
    from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP8QTensor, NVFP4QTensor
for name in unneeded:
    del sys.modules[name]


def pad(matrix, rows, columns):
    return torch.nn.functional.pad(
        matrix, (0, -matrix.shape[-1] % columns, 0, -matrix.shape[-2] % rows)
    )


def fp8(w, **settings):
    """transformers takes only whole blocks."""
    quantizer = types.SimpleNamespace(quantization_config=FineGrainedFP8Config(**settings))
    block = quantizer.quantization_config.weight_block_size
    codes, scales = Fp8Quantize(quantizer).convert({"w": pad(w, *block)}).values()
    decoded = Fp8Dequantize(quantizer)._dequantize_one(codes, scales, w.dtype)
    whole = (..., slice(w.shape[-2]), slice(w.shape[-1]))
    return {"weight": codes[whole], "weight_scale_inv": scales}, decoded[whole]


def scheme(preset, **weights):
    result = preset_name_to_scheme(preset, ["Linear"])
    arguments = (
        QuantizationArgs(**result.weights.model_dump() | weights) if weights else result.weights
    )
    return QuantizationScheme(
        targets=["Linear"], weights=arguments, input_activations=result.input_activations
    )


def compressed(w, scheme, container):
    arguments = scheme.weights
    rows, columns = arguments.block_structure or (
        w.shape[0] if arguments.strategy == "tensor" else 1,
        arguments.group_size or w.shape[1],
    )
    blocks = pad(w, rows, columns).unflatten(1, (-1, columns)).unflatten(0, (-1, rows))
    state = {"weight": w}
    if arguments.strategy == "tensor_group":
        state["weight_global_scale"] = generate_gparam(w.min(), w.max())
    scales, zeros = calculate_qparams(
        blocks.amin((1, 3)), blocks.amax((1, 3)), arguments, state.get("weight_global_scale")
    )
    state["weight_scale"] = scales.flatten() if arguments.strategy == "tensor" else scales
    state["weight_zero_point"] = zeros
    compressor = BaseCompressor.get_value_from_registry(container)
    stored = compressor.compress(state, scheme)
    decoded = compressor.decompress(stored, scheme)["weight"].to(w.dtype)
    if scheme.input_activations and not scheme.input_activations.dynamic:
        stored["input_scale"] = torch.tensor([0.05], dtype=w.dtype)
    return stored, decoded


def compressed_tensors(container, preset, **weights):
    group = scheme(preset, **weights)
    config = {
        "quant_method": "compressed-tensors",
        "format": container,
        "config_groups": {"group_0": group.model_dump(mode="json")},
        "ignore": ["lm_head", r"re:.*\.gate$"],
    }
    return config, functools.partial(compressed, scheme=group, container=container)


def modelopt_fp8(w):
    codes, scale = FP8QTensor.quantize(w.float())
    stored = {"weight": codes._quantized_data, "weight_scale": scale.reshape(())}
    return stored | {"input_scale": torch.tensor(0.05)}, codes.dequantize(scale=scale).to(w.dtype)


def modelopt_nvfp4(w):
    codes, scales, whole = NVFP4QTensor.quantize(w, 16)
    decoded = codes.dequantize(scale=scales, double_scale=whole, block_sizes={-1: 16})
    stored = {"weight": codes._quantized_data, "weight_scale": scales, "weight_scale_2": whole}
    return stored | {"input_scale": torch.tensor(0.01)}, decoded


def modelopt_mxfp8(w):
    codes, scales = MXFP8QTensor.quantize(w)
    return {"weight": codes._quantized_data, "weight_scale": scales}, codes.dequantize(scale=scales)


def mxfp8(w):
    stored, decoded = modelopt_mxfp8(w)
    return {"weight": stored["weight"], "weight_scale_inv": stored["weight_scale"]}, decoded


def gpt_oss(w):
    """w is [experts, inputs, outputs]. Any bytes are codes."""
    shape = (w.shape[0], w.shape[2], w.shape[1] // 32)
    blocks = torch.randint(256, (*shape, 16), dtype=torch.uint8)
    scales = torch.randint(120, 124, shape, dtype=torch.uint8)
    return {"blocks": blocks, "scales": scales}, convert_moe_packed_tensors(blocks, scales)


def affine(w, group, symmetric):
    """A Linear, with its scales and zero points as [outputs, groups]."""
    linear = torch.nn.Linear(w.shape[1], w.shape[0], bias=False)
    linear.weight.data = w.float()
    groups = w.float().unflatten(1, (-1, w.shape[1] if group < 0 else group))
    low, high = groups.amin(2), groups.amax(2)
    if symmetric:
        return linear, groups.abs().amax(2) / 7, torch.full_like(low, 8)
    return linear, (high - low) / 14, (-low / (high - low) * 14).round()


def awq(w, group):
    linear, scales, zeros = affine(w, group, False)
    packed = WQLinear_GEMM.from_linear(linear, 4, group, scales=scales.T, zeros=zeros.T)
    decoded = dequantize_gemm(packed.qweight, packed.qzeros, packed.scales, 4, group)
    return packed.state_dict(), decoded.T.to(w.dtype)


def gptq(w, group, symmetric, version):
    linear, scales, zeros = affine(w, group, symmetric)
    library = qlinear_torch_zp if version == 1 else qlinear_torch
    packed = library.QuantLinear(4, group, w.shape[1], w.shape[0], False)
    packed.device = "cpu"
    packed.pack(linear, scales, zeros)
    order = torch.arange(w.shape[1], dtype=torch.int32) // packed.group_size
    decoded = packed(torch.eye(w.shape[1], dtype=torch.float16))
    return packed.state_dict() | {"g_idx": order}, decoded.T.to(w.dtype)


def gptq_format(group, symmetric, version):
    config = {
        "quant_method": "gptq",
        "bits": 4,
        "group_size": group,
        "sym": symmetric,
        "desc_act": False,
    }
    config["checkpoint_format"] = "gptq" if version == 1 else "gptq_v2"
    return config, functools.partial(gptq, group=group, symmetric=symmetric, version=version)


def fp8_format(**settings):
    return FineGrainedFP8Config(**settings).to_dict(), functools.partial(fp8, **settings)


def modelopt(algorithm):
    return {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": ["lm_head"]}


# Each has its `quantization_config`, and its quantizer.
FORMATS = {
    "fp8": fp8_format(),
    "fp8 with E8M0 scales": fp8_format(scale_fmt="ue8m0"),
    "compressed FP8 by tensor": compressed_tensors("float-quantized", "FP8"),
    "compressed FP8 by channel": compressed_tensors("float-quantized", "FP8_DYNAMIC"),
    "compressed FP8 by block": compressed_tensors("float-quantized", "FP8_BLOCK"),
    "compressed int4": compressed_tensors("pack-quantized", "W4A16", group_size=32),
    "compressed int4 with zeros": compressed_tensors("pack-quantized", "W4A16_ASYM", group_size=64),
    "compressed MXFP4": compressed_tensors("mxfp4-pack-quantized", "MXFP4A16"),
    "compressed MXFP8": compressed_tensors("mxfp8-quantized", "MXFP8A16"),
    "compressed NVFP4": compressed_tensors("nvfp4-pack-quantized", "NVFP4"),
    "ModelOpt FP8": (modelopt("FP8"), modelopt_fp8),
    "ModelOpt NVFP4": (modelopt("NVFP4"), modelopt_nvfp4),
    "ModelOpt MXFP8": (modelopt("MXFP8"), modelopt_mxfp8),
    "MXFP8": ({"quant_method": "mxfp8"}, mxfp8),
    "AWQ": (
        {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM", "zero_point": True},
        functools.partial(awq, group=64),
    ),
    "GPTQ v1": gptq_format(32, False, 1),
    "GPTQ v1, symmetric": gptq_format(-1, True, 1),
    "GPTQ v2": gptq_format(64, False, 2),
}


def quantize(checkpoint, config, choose):
    """The quantized folder, and a 16-bit one of the weights that it stands for.

    `choose` gives the quantizer of a matrix by its name, or None. Blocks get unequal scales.
    """
    stored, decoded = {}, {}

    def decode(tensors):
        torch.manual_seed(2)
        for name, w in tensors.items():
            if name.endswith(("_proj.weight", "_proj", "linear.weight")) and choose(name):
                spread = (
                    torch.linspace(0.5, 1.5, w.shape[-1])
                    * torch.linspace(0.5, 1.5, w.shape[-2])[:, None]
                )
                stored[name], decoded[name] = choose(name)(
                    (w * spread * (0.5 + torch.rand(()))).to(w.dtype)
                )
        tensors.update(decoded)

    def encode(tensors):
        for name, parts in stored.items():
            del tensors[name]
            for role, tensor in parts.items():
                suffix = ("_" + role).removeprefix("_weight")
                tensors[name[:-6] + role if name.endswith(".weight") else name + suffix] = tensor

    plain = copy(checkpoint, decode)
    return copy(checkpoint, encode, quantization_config=config), plain


def quantized(checkpoint, format_name):
    """The quantized folder, and what its layers compute with 16-bit activations."""
    config, quantizer = FORMATS[format_name]
    folder, plain = quantize(checkpoint, config, lambda name: quantizer)
    return folder, observe(load(plain))
