"""Holds each row of the manual's recipe table to the bytes of the library that it names.

    recipes.py --program > recipes.mlir      # an entry for each cast, with its row's options
    KILN_TEST_BUNDLE=out/recipes.json recipes.py -v

A library that is not installed is skipped. With a simulated bundle the libraries run on the CPU,
so the casts that need a GPU, or that give other bytes there, are skipped too.
"""

import importlib.util
import json
import os
import re
import sys
import unittest
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

import kiln_torch

COLUMNS = 512
DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}


def need(module):
    """Skips if the library is absent. One that is there must import."""
    library = module.partition(".")[0]
    if not importlib.util.find_spec(library):
        raise unittest.SkipTest(f"{library} is not installed")
    return importlib.import_module(module)


def torchao_blockwise(name):
    return lambda x: getattr(need("torchao.prototype.blockwise_fp8_training.kernels"), name)(x)


def torchao_training(recipe, axis=None, code=torch.float8_e4m3fn):
    def cast(x):
        config = need("torchao.float8.config").Float8LinearConfig.from_recipe_name(recipe)
        tensor = need("torchao.float8.float8_scaling_utils").hp_tensor_to_float8_dynamic(
            x,
            code,
            need("torchao.float8.float8_training_tensor").LinearMMConfig(),
            scaling_granularity=config.cast_config_input.scaling_granularity,
            axiswise_dim=axis,
            round_scales_to_power_of_2=config.round_scales_to_power_of_2,
        )
        # It keeps the multiplier, and gives its products the reciprocal.
        return tensor._data, tensor._scale.reciprocal()

    return cast


def torchao_inference(granularity):
    def cast(x):
        ao = need("torchao.quantization")
        torch_ops = need("torchao.quantization.quantize_.common").KernelPreference.TORCH
        tensor = ao.Float8Tensor.from_hp(
            x, granularity=getattr(ao, granularity)(), kernel_preference=torch_ops
        )
        return tensor.qdata, tensor.scale

    return cast


def vllm_group(size, ue8m0):
    module = "vllm.model_executor.layers.quantization.utils.fp8_utils"
    return lambda x: need(module).per_token_group_quant_fp8(x, size, use_ue8m0=ue8m0)


def vllm_dynamic(per_token):
    module = "vllm._custom_ops"
    return lambda x: need(module).scaled_fp8_quant(x, use_per_token_if_dynamic=per_token)


def deep_gemm(name, ue8m0):
    return lambda x: getattr(need("deep_gemm.utils.math"), name)(x, use_ue8m0=ue8m0)


@dataclass
class Cast:
    run: Callable
    block: tuple
    types: tuple = ("bf16", "f32")
    code: str = "f8E4M3FN"
    needs_gpu: bool = True
    # Whether the library has a floor, and so a result for a block of zeros.
    takes_zeros: bool = True


def list_deep_gemm(ue8m0):
    blocks = {"token": (1, 128), "channel": (128, 1), "block": (128, 128)}
    return [Cast(deep_gemm(f"per_{n}_cast_to_fp8", ue8m0), block) for n, block in blocks.items()]


def list_torchao_inference(dtype, needs_gpu):
    return [
        Cast(torchao_inference(name), block, (dtype,), needs_gpu=needs_gpu, takes_zeros=False)
        for name, block in [("PerRow", (1, "all")), ("PerTensor", ("all", "all"))]
    ]


WHOLE = "all", "all"
CASTS = {
    "torchao's blockwise and tensorwise training casts": [
        Cast(torchao_blockwise("triton_fp8_blockwise_act_quant_lhs"), (1, 128)),
        Cast(torchao_blockwise("triton_fp8_blockwise_act_quant_rhs"), (128, 1), ("bf16",)),
        Cast(torchao_blockwise("triton_fp8_blockwise_weight_quant_rhs"), (128, 128), ("bf16",)),
        Cast(torchao_training("tensorwise"), WHOLE, needs_gpu=False),
        Cast(
            torchao_training("tensorwise", code=torch.float8_e5m2),
            WHOLE,
            ("bf16",),
            code="f8E5M2",
            needs_gpu=False,
        ),
    ],
    "torchao's rowwise training casts of bf16": [
        Cast(torchao_training("rowwise", -1), (1, "all"), ("bf16",), needs_gpu=False),
        Cast(torchao_training("rowwise", 0), ("all", 1), ("bf16",), needs_gpu=False),
    ],
    "torchao's inference casts of bf16": list_torchao_inference("bf16", needs_gpu=False),
    "torchao's inference casts of f32": list_torchao_inference("f32", needs_gpu=True),
    "vLLM's group quantizer": [
        Cast(vllm_group(128, False), (1, 128)),
        Cast(vllm_group(64, False), (1, 64), ("bf16",)),
    ],
    "vLLM's group quantizer of bf16, with UE8M0 scales": [
        Cast(vllm_group(128, True), (1, 128), ("bf16",))
    ],
    "vLLM's per-token quantizer": [Cast(vllm_dynamic(True), (1, "all"))],
    "DeepGEMM's Python casts": list_deep_gemm(False),
    "DeepGEMM's Python casts, with UE8M0 scales": list_deep_gemm(True),
}


def read_table():
    """Each row's options, by its first column."""
    manual = (Path(__file__).resolve().parents[2] / "docs/dialect.md").read_text(encoding="utf-8")
    rows = re.search(r"\| To match \| Write \|\n.*\n((?:\|.*\n)+)", manual).group(1)
    return dict(re.findall(r"^\| (.*?) \|.*?`(.*?)`", rows, re.MULTILINE))


def list_entries():
    for row, casts in CASTS.items():
        for cast in casts:
            for dtype in cast.types:
                words = f"{row} {cast.block} {dtype} {cast.code}".replace("'s", "")
                yield "_".join(re.findall(r"\w+", words)).lower(), row, cast, dtype


def print_program():
    options = read_table()
    for name, row, cast, dtype in list_entries():
        rows, columns = cast.block
        x, q = (f"tensor<?x{COLUMNS}x{element}>" for element in (dtype, cast.code))
        width = 1 if columns == "all" else COLUMNS // columns
        s = f"tensor<{1 if rows == 'all' else '?'}x{width}xf32>"
        print(f"func.func @{name}(%x: {x}) -> ({q}, {s}) {{")
        print(f"  %q, %s = kernel.quantize %x block({rows}, {columns}) {options[row]}")
        print(f"      : ({x}) -> ({q}, {s})\n  return %q, %s : {q}, {s}\n}}")


def make_inputs(rows, with_zeros):
    """Magnitudes that differ by block, on both sides of each floor; then exact ties."""
    generator = torch.Generator().manual_seed(0)

    def integers(low, high, *shape):
        return torch.randint(low, high, shape, generator=generator).float()

    for exponent in (-45, -30, -17, -8, 0, 3, 20, 60) if with_zeros else (-30, -8, 0, 3, 20, 60):
        sizes = torch.exp2(exponent + integers(-3, 3, rows, COLUMNS // 128))
        yield torch.randn(rows, COLUMNS, generator=generator) * sizes.repeat_interleave(128, 1)
    # With 224 = 448/2 the largest, a scale is a power of two. With 168, x/s has ties in thirds.
    for largest in (224, 168, 255):
        yield integers(-largest, largest + 1, rows, COLUMNS)
    if with_zeros:
        yield torch.zeros(rows, COLUMNS) * integers(-1, 2, rows, COLUMNS)


class Recipes(unittest.TestCase):
    def test_every_row_has_its_casts(self):
        self.assertEqual(list(read_table()), list(CASTS))

    def compare(self, name, cast, dtype):
        manifest = Path(os.environ["KILN_TEST_BUNDLE"])
        simulated = json.loads(manifest.read_text())["simulated"]
        if simulated and cast.needs_gpu:
            self.skipTest("needs a GPU")
        entry = kiln_torch.load(manifest)[name]
        for index, x in enumerate(make_inputs(32 if simulated else 2048, cast.takes_zeros)):
            x = x.to("cpu" if simulated else "cuda", DTYPES[dtype])
            for what, theirs, ours in zip(("codes", "scales"), cast.run(x), entry(x), strict=True):
                self.assertEqual(ours.dtype, theirs.dtype)
                bits = torch.uint8 if what == "codes" else torch.int32
                differ = ours.view(bits) != theirs.reshape(ours.shape).view(bits)
                self.assertEqual(int(differ.sum()), 0, f"{what} of input {index} differ")


def add_test(name, cast, dtype):
    setattr(Recipes, f"test_{name}", lambda self: self.compare(name, cast, dtype))


for name, _, cast, dtype in list_entries():
    add_test(name, cast, dtype)

if __name__ == "__main__":
    if sys.argv[1:] == ["--program"]:
        print_program()
    else:
        unittest.main()
