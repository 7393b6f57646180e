"""Each narrow format as its own library makes it, beside the options that the manual gives for it.

A library is imported when its cast runs, so one that is missing raises ImportError only then.
"""

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

FP4, FP8, E8M0 = "f4E2M1FN", "f8E4M3FN", "f8E8M0FNU"
FP4_SIZES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
MANUAL = Path(__file__).resolve().parent.parent / "docs/formats.md"


@dataclass
class Result:
    """The codes, scales and zero points as kiln-torch holds them, and what they stand for."""

    parts: tuple[Tensor, ...]
    widen: Callable[[], Tensor] | None = None


@dataclass(frozen=True)
class Cast:
    # The first column of the manual's table.
    row: str
    code: str
    scale: str
    group: int
    # Takes a matrix, and a global scale that it may ignore.
    run: Callable[[Tensor, Tensor], Result]
    zeros: bool = False
    swizzled: bool = False

    @property
    def options(self) -> str:
        return read_table()[self.row]

    @property
    def has_global(self) -> bool:
        return "global(" in self.options

    def find_global(self, x: Tensor) -> Tensor:
        """The one that gives the largest block the largest scale."""
        scale = x.abs().max().float().reshape(1, 1) / (448 * 6)
        return 1 / scale if "inverse_global" in self.options else scale

    def write_quantizer(self, name: str, columns: int) -> str:
        x, groups = f"tensor<?x{columns}xbf16>", columns // self.group
        types = [f"tensor<?x{columns}x{self.code}>", f"tensor<?x{groups}x{self.scale}>"]
        types += [f"tensor<?x{groups}x{self.code}>"] * self.zeros
        declared = list(types)
        declared[1] += " {kernel.layout = #kernel.layout<row_major, swizzled>}" * self.swizzled
        values, results = ", ".join(("%q", "%s", "%z")[: len(types)]), ", ".join(types)
        g = "tensor<1x1xf32>"
        return (
            f"func.func @{name}(%x: {x}, %g: {g}) -> ({', '.join(declared)}) {{\n"
            f"  {values} = kernel.quantize %x block(1, {self.group}) {self.options}\n"
            f"      : ({x}{f', {g}' * self.has_global}) -> ({results})\n"
            f"  return {values} : {results}\n}}\n"
        )


def read_table() -> dict[str, str]:
    table = MANUAL.read_text(encoding="utf-8").partition("| To match | Write |")[2]
    return dict(re.findall(r"^\| (.*?) \| `(.*?)` \|$", table.partition("\n\n")[0], re.MULTILINE))


def pack(codes: Tensor) -> Tensor:
    codes = torch.nn.functional.pad(codes.to(torch.uint8), (0, codes.shape[1] % 2))
    return codes[:, 0::2] | codes[:, 1::2] << 4


def pack_fp4(values: Tensor) -> Tensor:
    """From the numbers that the codes stand for."""
    sizes = torch.tensor(FP4_SIZES, device=values.device)
    return pack(torch.bucketize(values.float().abs(), sizes) + 8 * values.signbit())


def torchao_mx(row: str, code: str, mode: str, swizzled: bool = False) -> Cast:
    def run(x: Tensor, _: Tensor) -> Result:
        mx = importlib.import_module("torchao.prototype.mx_formats.mx_tensor")
        dtype = torch.float4_e2m1fn_x2 if code == FP4 else torch.float8_e4m3fn
        rule = mx.ScaleCalculationMode[mode]
        made = mx.MXTensor.to_mx(x, dtype, 32, rule, is_swizzled_scales=swizzled)
        return Result((made.qdata, made.scale), lambda: made.dequantize(x.dtype))

    return Cast(f"torchao's MX formats{row}", code, E8M0, 32, run, swizzled=swizzled)


def torchao_nvfp4(has_global: bool, swizzled: bool = False) -> Cast:
    def run(x: Tensor, g: Tensor) -> Result:
        nv = importlib.import_module("torchao.prototype.mx_formats.nvfp4_tensor").NVFP4Tensor
        # Given bf16, it makes the same bytes, but rounds s·g to bf16 as it widens them.
        scale = g[0, 0] if has_global else None
        made = nv.to_nvfp4(x.float(), 16, scale, is_swizzled_scales=swizzled)
        return Result((made.qdata, made.scale), lambda: made.dequantize(x.dtype))

    row = "torchao's NVFP4" + ("" if has_global else " with no global scale")
    return Cast(row, FP4, FP8, 16, run, swizzled=swizzled)


def vllm_nvfp4(x: Tensor, g: Tensor) -> Result:
    name = "vllm.model_executor.layers.quantization.utils.nvfp4_emulation_utils"
    values, scales = importlib.import_module(name).ref_nvfp4_quant(x, g[0], 16)
    return Result((pack_fp4(values), scales.to(torch.float8_e4m3fn)))


def compressed(row: str, scheme: str, code: str, scale: str, group: int) -> Cast:
    zeros = scheme.endswith("ASYM")

    def run(x: Tensor, g: Tensor) -> Result:
        library: Any = importlib.import_module("compressed_tensors.quantization")
        arguments = library.preset_name_to_scheme(scheme, ["Linear"]).weights
        if code in ("ui4", "i8"):
            arguments = arguments.model_copy(update={"strategy": "group", "group_size": group})
        given = {"global_scale": g[0] if scale == FP8 else None}
        ends = x.unflatten(1, (-1, group)).aminmax(dim=2)
        s, z = library.utils.calculate_qparams(*ends, arguments, **given)
        q = library.quantize(x, s, z if zeros else None, arguments, **given)
        encoders: dict[str, Callable[[Tensor], Tensor]] = {
            "ui4": lambda t: pack(t + 8),
            "i8": lambda t: t.to(torch.int8),
            "bf16": lambda t: t,
            FP4: pack_fp4,
            FP8: lambda t: t.to(torch.float8_e4m3fn),
            E8M0: lambda t: t.to(torch.float8_e8m0fnu),
        }
        parts = encoders[code](q), encoders[scale](s), *([encoders[code](z)] if zeros else [])
        return Result(parts, lambda: library.dequantize(q, s, z, arguments, x.dtype, **given))

    return Cast(f"compressed-tensors' {row}", code, scale, group, run, zeros)


INTEGERS = "int4 and int8, with bf16 scales"
CASTS = {
    "mxfp8": torchao_mx(", by default", FP8, "FLOOR"),
    "mxfp8_up": torchao_mx(" with `RCEIL`", FP8, "RCEIL"),
    "mxfp8_even": torchao_mx(" with `EVEN`", FP8, "EVEN"),
    "mxfp4": torchao_mx(", by default", FP4, "FLOOR"),
    "mxfp4_up": torchao_mx(" with `RCEIL`", FP4, "RCEIL"),
    "mxfp4_even": torchao_mx(" with `EVEN`", FP4, "EVEN"),
    "mxfp4_swizzled": torchao_mx(", by default", FP4, "FLOOR", swizzled=True),
    "nvfp4": torchao_nvfp4(has_global=True),
    "nvfp4_swizzled": torchao_nvfp4(has_global=True, swizzled=True),
    "nvfp4_local": torchao_nvfp4(has_global=False),
    "nvfp4_vllm": Cast("vLLM's NVFP4", FP4, FP8, 16, vllm_nvfp4),
    "mxfp8_compressed": compressed("MX formats", "MXFP8A16", FP8, E8M0, 32),
    "mxfp4_compressed": compressed("MX formats", "MXFP4A16", FP4, E8M0, 32),
    "nvfp4_compressed": compressed("NVFP4", "NVFP4A16", FP4, FP8, 16),
    "int4": compressed(INTEGERS, "W4A16", "ui4", "bf16", 64),
    "int4_zeros": compressed(INTEGERS, "W4A16_ASYM", "ui4", "bf16", 64),
    "int8": compressed(INTEGERS, "W8A16", "i8", "bf16", 64),
}


def count_differences(ours: tuple[Tensor, ...], theirs: Result) -> list[int]:
    """The bytes that differ, in the codes, the scales and any zero points."""
    return [
        int((a.view(torch.uint8).flatten() != b.contiguous().view(torch.uint8).flatten()).sum())
        for a, b in zip(ours, theirs.parts, strict=True)
    ]


def unpack(codes: Tensor) -> Tensor:
    return torch.stack([codes & 15, codes >> 4], dim=-1).flatten(-2).int()


def unpack_fp4(codes: Tensor) -> Tensor:
    sizes = torch.tensor(FP4_SIZES, device=codes.device)
    return torch.cat([sizes, -sizes])[unpack(codes)]


def scale_groups(values: Tensor, factors: Tensor) -> Tensor:
    groups = values.float().unflatten(1, (factors.shape[1], -1))
    return (groups * factors.float()[..., None]).flatten(1)


def widen(name: str, codes: Tensor, scales: Tensor, g: Tensor) -> Tensor:
    """The results of an entry of programs/quantizers.mlir, in f32."""
    values, factors = codes, scales.float()
    if name != "mxfp8":
        values = unpack(codes) - 8 if name == "int4" else unpack_fp4(codes)
    if name == "nvfp4":
        tiles = factors.reshape(-1, scales.shape[1] // 4, 32, 4, 4)
        factors = tiles.permute(0, 3, 2, 1, 4).reshape(scales.shape)[: len(codes)] * g
    return scale_groups(values, factors)


@dataclass
class Weight:
    """A random [N, K] weight of 4 bits, whose unequal scales keep a product near 1."""

    name: str
    # The codes, the scales, and then any zero points or global scale.
    parts: list[Tensor]

    @staticmethod
    def make(name: str, n: int, k: int, device: str = "cuda") -> "Weight":
        def draw(columns: int) -> Tensor:
            return torch.randint(256, (n, columns // 2), dtype=torch.uint8, device=device)

        group, size = {"mxfp4": (32, 2.9), "nvfp4": (16, 2.9)}.get(name, (128, 4.6))
        spread = torch.empty(n, k // group, device=device).uniform_(0.4, 1.6)
        unit = 1 / (size * k**0.5)
        if name == "mxfp4":
            scales = [(spread * unit).to(torch.float8_e8m0fnu)]
        elif name == "nvfp4":
            scales = [(spread * 64).to(torch.float8_e4m3fn), spread.new_full((1, 1), unit / 64)]
        else:
            scales = [(spread * unit).bfloat16()]
        return Weight(name, [draw(k), *scales] + [draw(k // group)] * (name == "int4_zeros"))

    def widen(self) -> Tensor:
        codes, scales, *rest = self.parts
        if self.name == "int4_zeros":
            values = unpack(codes) - unpack(rest[0]).repeat_interleave(128, dim=1)
        else:
            values = unpack(codes) - 8 if self.name == "int4" else unpack_fp4(codes)
        g = rest[0] if self.name == "nvfp4" else 1
        return scale_groups(values, scales.float() * g).bfloat16()


def round_trip(name: str, x: Tensor, g: Tensor) -> Tensor:
    """What `widen` should give: by torchao, or for int4 by `quantize`'s default formula."""
    if name != "int4":
        made = CASTS[name].run(x, g)
        assert made.widen
        return made.widen()
    groups = x.float().unflatten(1, (-1, 128))
    scales = (groups.abs().amax(2, keepdim=True) / 7.5).bfloat16().float()
    return ((groups * scales.reciprocal()).round().clamp(-8, 7) * scales).flatten(1)
