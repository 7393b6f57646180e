"""For each kind of row: its inputs, how each contender is called, and the right result."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import formats
import peers
import recipes
from kiln_torch import Bundle
from peers import compiled
from recipes import BF16, BLOCK, FP8, Quantized
from table import BARE, COMPILE, EAGER, HALF_ZEROS, INT4, KILN, READ, STREAM, Row

GROUPS = (1, BLOCK)
SQUARES = (BLOCK, BLOCK)
# Bounds on the worst row's relative error. The first is a few roundings to bf16. In the
# second, a value that rounds the other way moves an FP8 code by a step, which is 6 to 12%.
ROUNDING, REQUANTIZED = 6e-3, 3e-2

Contenders = dict[str, Callable[..., Any]]


def as_list(results: Any) -> list[Tensor]:
    return [results] if isinstance(results, Tensor) else list(results)


@dataclass
class Workload:
    """Every function here takes one set of inputs, as `make` gives it, as its arguments."""

    make: Callable[[], tuple[Any, ...]]
    contenders: Contenders
    reference: Callable[..., Any]
    tolerance: float
    # The bytes that a call must move.
    traffic: int
    flops: int = 0
    # Turns a contender's results into what the reference gives.
    decode: Callable[[Any], Any] = lambda results: results
    # A peer whose bytes, shapes and strides Kiln must match.
    twin: str | None = None
    # Contenders that do only part of the work, and have no result to check.
    unchecked: tuple[str, ...] = ()
    # Contenders with inputs of their own.
    own_inputs: dict[str, Callable[[], tuple[Any, ...]]] = field(default_factory=dict)

    def with_floor(self) -> "Workload":
        """Adds the stream, and Kiln on inputs that are half zeros."""

        def make_sparse() -> tuple[Any, ...]:
            inputs = self.make()
            for tensor in inputs:
                if tensor.dim() == 2:
                    tensor.masked_fill_(torch.rand_like(tensor) < 0.5, 0)
            return inputs

        self.contenders |= {STREAM: lambda t: t + 1, HALF_ZEROS: self.contenders[KILN]}
        self.own_inputs |= {STREAM: lambda: (normal(self.traffic // 4),), HALF_ZEROS: make_sparse}
        self.unchecked += (STREAM,)
        return self


def normal(*shape: int, dtype: torch.dtype = BF16) -> Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def in_pytorch(program: Callable[..., Any]) -> Contenders:
    return {COMPILE: compiled(program), EAGER: program}


def unequal_scales(*shape: int) -> Tensor:
    return torch.empty(shape, device="cuda").uniform_(0.4, 1.6)


def fp8_weight(k: int, n: int) -> Quantized:
    """[K, N] column-major, with scales that differ fourfold and keep a product near 1."""
    codes = (normal(n, k) * 64).to(FP8)
    scales = unequal_scales(n // BLOCK, k // BLOCK) / (64 * k**0.5)
    return codes.t(), scales.t()


def by_groups(results: Any) -> Tensor:
    return recipes.dequantize(results[0], results[1], GROUPS)


def norm(row: Row, bundle: Bundle) -> Workload:
    entry, m = bundle[row.entry], row.m
    (n,), w_type = entry.arguments[1].shape, entry.arguments[1].dtype
    eps = 1e-6 if row.entry == "rms_norm" else 1e-5
    inductor = compiled(recipes.rms_norm)

    def make() -> tuple[Tensor, ...]:
        # With a weight of another type than x's, F.rms_norm leaves its fused kernel.
        w = normal(n)
        return normal(m, n), w.to(w_type), w

    def liger(x: Tensor, w: Tensor, _: Tensor) -> Tensor:
        return peers.liger().rms_norm_forward(x, w, eps, 0.0, "gemma", None)[0]

    contenders: Contenders = {
        KILN: lambda x, w, _: as_list(entry(x, w))[0],
        COMPILE: lambda x, w, _: inductor(x, w, eps),
        "liger": liger,
        "F.rms_norm": lambda x, _, w: F.rms_norm(x, (n,), w, eps),
    }
    contenders[EAGER] = contenders["F.rms_norm"]
    return Workload(
        make, contenders, lambda x, w, _: recipes.rms_norm(x, w, eps), ROUNDING, 4 * m * n
    ).with_floor()


def quantizer_recipe(name: str) -> tuple[Callable[[Tensor], Tensor], tuple[int, int]]:
    """What a quantizer of torchao's does to x first, and its block."""
    block = SQUARES if "weight" in name else (BLOCK, 1) if name == "act_quant_rhs" else GROUPS
    return lambda x: x.t() if "transposed" in name else x, block


def quant(row: Row, bundle: Bundle) -> Workload:
    orient, block = quantizer_recipe(row.entry)
    elements = row.m * 4096
    return Workload(
        make=lambda: (normal(row.m, 4096),),
        contenders={
            KILN: bundle[row.entry],
            "torchao": functools.partial(peers.torchao_quantize, row.entry),
        },
        reference=lambda x: recipes.round_trip(orient(x), block),
        tolerance=0,
        traffic=3 * elements + 4 * elements // (block[0] * block[1]),
        decode=lambda results: recipes.dequantize(results[0], results[1], block),
        twin="torchao",
    ).with_floor()


def norm_quant(row: Row, bundle: Bundle) -> Workload:
    entry, m = bundle[row.entry], row.m
    (n,) = entry.arguments[1].shape

    def program(x: Tensor, w: Tensor) -> Quantized:
        return recipes.quantize_groups(recipes.rms_norm(x, w, 1e-6))

    return Workload(
        make=lambda: (normal(m, n), normal(n)),
        contenders={KILN: entry, **in_pytorch(program)},
        reference=lambda x, w: recipes.round_trip(recipes.rms_norm(x, w, 1e-6), GROUPS),
        tolerance=REQUANTIZED,
        traffic=3 * m * n + 4 * m * n // BLOCK,
        decode=by_groups,
    ).with_floor()


def narrow(row: Row, bundle: Bundle) -> Workload:
    entry, m, name = bundle[row.entry], row.m, row.entry.removeprefix("norm_")
    n, has_norm = entry.arguments[0].shape[1], name != row.entry
    g = torch.full((1, 1), 2.0**-7, device="cuda")
    inverse = [1 / g] if name == "nvfp4" else []

    def reference(x: Tensor, *w: Tensor) -> Tensor:
        return formats.round_trip(name, recipes.rms_norm(x, w[0], 1e-6) if w else x, g)

    return Workload(
        make=lambda: (normal(m, n), normal(n)) if has_norm else (normal(m, n),),
        contenders={KILN: lambda *inputs: entry(*inputs, *inverse)},
        reference=reference,
        tolerance=REQUANTIZED if has_norm else ROUNDING,
        traffic=2 * m * n + sum(math.prod(r.shape_at(m)) * r.dtype.itemsize for r in entry.results),
        decode=lambda results: formats.widen(name, results[0], results[1], g),
    ).with_floor()


def add_norm_quant(row: Row, bundle: Bundle) -> Workload:
    m, (n,) = row.m, bundle[row.entry].arguments[2].shape

    def program(x: Tensor, residual: Tensor, w: Tensor) -> tuple[Tensor, ...]:
        total = x + residual
        return total, *recipes.quantize_rows(recipes.normalize(total, 1e-5).to(BF16) * w)

    def decode(results: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return results[0], results[1].float() * results[2]

    return Workload(
        make=lambda: (normal(m, n), normal(m, n), normal(n)),
        contenders={KILN: bundle[row.entry], **in_pytorch(program)},
        reference=lambda *inputs: decode(program(*inputs)),
        tolerance=REQUANTIZED,
        traffic=7 * m * n,
        decode=decode,
    ).with_floor()


def gate_halves(joined: Tensor) -> Tensor:
    return recipes.gate(*joined.chunk(2, dim=1))


def silu_mul_quant(row: Row, bundle: Bundle) -> Workload:
    entry, m = bundle[row.entry], row.m
    n = entry.arguments[0].shape_at(m)[1]
    return Workload(
        make=lambda: (normal(m, 2 * n),),
        contenders={
            KILN: lambda joined: entry(*joined.chunk(2, dim=1)),
            **in_pytorch(lambda joined: recipes.quantize_groups(gate_halves(joined))),
        },
        reference=lambda joined: recipes.round_trip(gate_halves(joined), GROUPS),
        tolerance=REQUANTIZED,
        traffic=5 * m * n + 4 * m * n // BLOCK,
        decode=by_groups,
    ).with_floor()


def block(row: Row, bundle: Bundle) -> Workload:
    entry, m = bundle[row.entry], row.m
    d, h = entry.arguments[2].shape

    def make() -> tuple[Any, ...]:
        # The peers need a multiple of 4 rows, and are not charged for padding to it.
        weights = fp8_weight(d, 2 * h), fp8_weight(h, d)
        padded = [(codes, peers.pad_scales(scales)) for codes, scales in weights]
        return normal(-(-m // 4) * 4, d), normal(d), *weights, padded

    def halves(joined: Quantized) -> list[Quantized]:
        return list(zip(joined[0].chunk(2, dim=1), joined[1].chunk(2, dim=1), strict=True))

    def kiln(x: Tensor, w: Tensor, joined: Quantized, down: Quantized, _: Any) -> Tensor:
        w_gate, w_up = halves(joined)
        return entry(x[:m], w, *w_gate, *w_up, *down)

    def reference(x: Tensor, w: Tensor, joined: Quantized, down: Quantized, _: Any) -> Tensor:
        w_gate, w_up = halves(joined)
        return x[:m] + recipes.fp8_mlp(recipes.rms_norm(x[:m], w, 1e-5), w_gate, w_up, down)

    def before(x: Tensor, w: Tensor) -> Quantized:
        return recipes.quantize_groups(recipes.rms_norm(x, w, 1e-5))

    def between(products: Tensor) -> Quantized:
        return recipes.quantize_groups(gate_halves(products))

    def with_cublas(x: Tensor, w: Tensor, _a: Any, _b: Any, padded: list[Quantized]) -> Tensor:
        joined, down = padded
        return x + peers.scaled_mm(between(peers.scaled_mm(before(x, w), joined)), down)

    first, second = compiled(before), compiled(between)

    def with_deep_gemm(x: Tensor, w: Tensor, joined: Quantized, down: Quantized, _: Any) -> Tensor:
        return x + peers.deep_gemm(second(peers.deep_gemm(first(x, w), joined)), down)

    return Workload(
        make,
        {
            KILN: kiln,
            **in_pytorch(with_cublas),
            "DeepGEMM": with_deep_gemm,
            READ: compiled(lambda words: words.amax(1)),
        },
        reference,
        tolerance=REQUANTIZED,
        traffic=3 * d * h + 4 * m * d,
        flops=6 * m * d * h,
        decode=lambda y: y[:m],
        unchecked=(READ,),
        own_inputs={READ: lambda: (normal(3 * d * h // 16384, 4096, dtype=torch.float32),)},
    )


def bf16_block(row: Row, bundle: Bundle) -> Workload:
    entry, m = bundle[row.entry], row.m
    d, h = entry.arguments[2].shape

    def make() -> tuple[Tensor, ...]:
        weights = [normal(n, k).t() / k**0.5 for k, n in [(d, h), (d, h), (h, d)]]
        return normal(m, d), normal(d), *weights

    def reference(x: Tensor, w: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor) -> Tensor:
        n = recipes.rms_norm(x[:m], w, 1e-5)
        return x[:m] + recipes.gate(n @ w_gate, n @ w_up) @ w_down

    return Workload(
        make,
        {KILN: lambda x, *weights: entry(x[:m], *weights)},
        reference,
        tolerance=ROUNDING,
        traffic=6 * d * h + 4 * m * d,
        flops=6 * m * d * h,
    )


def int4_block(row: Row, bundle: Bundle) -> Workload:
    entry, m, d, h = bundle[row.entry], row.m, 4096, 14336
    in_fp8 = row.label.startswith("fp8")

    def weight(n: int, k: int) -> Quantized:
        codes = torch.randint(256, (n, k // 2), dtype=torch.uint8, device="cuda")
        return codes, (unequal_scales(n, k // BLOCK) / (4.6 * k**0.5)).to(BF16)

    def make(prepare: Callable[[Quantized, Quantized], Any]) -> tuple[Any, ...]:
        weights = weight(2 * h, d), weight(d, h)
        return normal(m, d), normal(d), weights, prepare(*weights)

    def lift(weight: Quantized) -> Tensor:
        """The global scale under which the largest weight is FP8's."""
        return (448 / 8 / weight[1].max().float()).reshape(1, 1)

    def for_kiln(joined: Quantized, down: Quantized) -> list[Tensor]:
        gate, up = zip(joined[0].chunk(2), joined[1].chunk(2), strict=True)
        tensors = [tensor.t() for tensor in (*gate, *up, *down)]
        if row.label.startswith("plain"):
            return tensors
        names = [argument.name for argument in entry.arguments[2:8]]
        lifts = [lift(joined), lift(joined), lift(down)] * in_fp8
        return [*map(entry.arrange, names, tensors), *(t for g in lifts for t in (g, 1 / g))]

    def widen(weight: Quantized) -> Tensor:
        return formats.widen("int4", *weight, torch.ones(1))

    def for_cublas(*weights: Quantized) -> list[Callable[[Tensor], Tensor]]:
        return [functools.partial(F.linear, weight=widen(one).to(BF16)) for one in weights]

    def for_humming(*weights: Quantized) -> list[Callable[[Tensor], Tensor]]:
        return [peers.humming_int4(*one, in_fp8, m) for one in weights]

    def multiply_in_fp8(x: Tensor, weight: Quantized, rounds_weight: bool) -> Tensor:
        scales, g = x.abs().amax(1, keepdim=True).float() / 448, lift(weight)
        codes = formats.widen("int4", weight[0], weight[1].float() * g, g)
        codes = codes.to(FP8) if rounds_weight else codes
        return (F.linear((x / scales).to(FP8).float(), codes.float()) * scales / g).to(BF16)

    before, between = compiled(recipes.rms_norm), compiled(gate_halves)

    def kiln(x: Tensor, w: Tensor, _: Any, prepared: Any) -> Tensor:
        return entry(x, w, *prepared)

    def theirs(x: Tensor, w: Tensor, _: Any, prepared: Any) -> Tensor:
        first, second = prepared
        return x + second(between(first(before(x, w, 1e-5))))

    def reference(x: Tensor, w: Tensor, weights: Any, prepared: Any) -> Tensor:
        # Kiln rounds each weight to FP8, and Humming scales partial sums.
        is_kiln = isinstance(prepared[0], Tensor)
        exact = [
            functools.partial(multiply_in_fp8, weight=one, rounds_weight=is_kiln) for one in weights
        ]
        first, second = exact if in_fp8 else for_cublas(*weights)
        return x + second(gate_halves(first(recipes.rms_norm(x, w, 1e-5))))

    rivals = {"Humming": for_humming, "cuBLAS on bf16": for_cublas}
    return Workload(
        make=lambda: make(for_kiln),
        contenders={KILN: kiln, **dict.fromkeys(rivals, theirs)},
        reference=reference,
        # In FP8 both products' inputs are requantized, and fast_accum adds its own error.
        tolerance=2 * (REQUANTIZED if in_fp8 else ROUNDING),
        traffic=3 * d * h // 2 + 6 * d * h // BLOCK + 4 * m * d,
        flops=6 * m * d * h,
        own_inputs={name: functools.partial(make, prepare) for name, prepare in rivals.items()},
    )


def narrow_block(row: Row, bundle: Bundle) -> Workload:
    m, d, h = row.m, 4096, 14336

    def make(name: str) -> tuple[Any, ...]:
        entry = bundle[name]
        weights = [formats.Weight.make(name, n, k) for n, k in [(h, d), (h, d), (d, h)]]
        parts = [part for weight in weights for part in weight.parts]
        arranged = [
            part if part.numel() == 1 else entry.arrange(argument.name, part.t())
            for argument, part in zip(entry.arguments[2:], parts, strict=True)
        ]
        return normal(m, d), normal(d), weights, arranged

    def reference(x: Tensor, w: Tensor, weights: list[formats.Weight], _: Any) -> Tensor:
        w_gate, w_up, w_down = (weight.widen().t() for weight in weights)
        n = recipes.rms_norm(x, w, 1e-5)
        return x + recipes.gate(n @ w_gate, n @ w_up) @ w_down

    return Workload(
        make=lambda: make(row.entry),
        contenders={
            KILN: lambda x, w, _, arranged: bundle[row.entry](x, w, *arranged),
            INT4: lambda x, w, _, arranged: bundle["int4"](x, w, *arranged),
        },
        reference=reference,
        tolerance=2 * ROUNDING,
        traffic=3 * d * h // 2 + 4 * m * d,
        flops=6 * m * d * h,
        own_inputs={INT4: lambda: make("int4")},
    )


def qkv(row: Row, bundle: Bundle) -> Workload:
    m, d, n, is_fp8 = row.m, 4096, 6144, row.entry == "qwen3"
    shape = bundle[row.entry].arguments[-1].shape
    # The peers need a multiple of 4 rows in FP8, and are not charged for padding to it.
    rows = -(-m // 4) * 4 if is_fp8 else m
    norm, table = normal(d), normal(8192, 128)
    head_norms = [normal(128), normal(128)] if is_fp8 else []
    positions = torch.randint(8192, (m,), device="cuda")
    slots = torch.randperm(4096, device="cuda")[:m]

    def make() -> tuple[Any, ...]:
        weight = fp8_weight(d, n) if is_fp8 else (normal(n, d).t() / d**0.5,)
        return normal(rows, d), weight, normal(m, d), normal(*shape), normal(*shape)

    def kiln(x: Tensor, weight: Any, *out: Tensor) -> Any:
        places = table, positions, slots
        bundle[row.entry](x[:m], norm, *weight, *head_norms, *places, *out[1:], out=out)
        return out

    def before(x: Tensor) -> Any:
        normed = recipes.rms_norm(x, norm, 1e-6)
        return recipes.quantize_groups(normed) if is_fp8 else normed

    def finish(joined: Tensor) -> list[Tensor]:
        q, k, v = joined[:m].unflatten(1, (-1, 128)).split([32, 8, 8], dim=1)
        if head_norms:
            q = recipes.rms_norm(q, head_norms[0], 1e-6)
            k = recipes.rms_norm(k, head_norms[1], 1e-6)
        return [recipes.rope(q, table[positions]), recipes.rope(k, table[positions]), v]

    def after(joined: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        q, k, v = finish(joined)
        keys[slots // 16, slots % 16], values[slots // 16, slots % 16] = k, v
        return q

    def whole(x: Tensor, weight: Any, keys: Tensor, values: Tensor) -> Tensor:
        left = before(x)
        return after(peers.scaled_mm(left, weight) if is_fp8 else left @ weight[0], keys, values)

    first, last, all_at_once = compiled(before), compiled(after), compiled(whole)

    def with_cublas(x: Tensor, weight: Any, _: Tensor, *caches: Tensor) -> Any:
        return all_at_once(x, weight, *caches), *caches

    def with_deep_gemm(x: Tensor, weight: Any, _: Tensor, *caches: Tensor) -> Any:
        left = first(x)
        joined = peers.deep_gemm(left, weight) if is_fp8 else peers.deep_gemm_bf16(left, *weight)
        return last(joined, *caches), *caches

    def reference(x: Tensor, weight: Any, *_: Tensor) -> list[Tensor]:
        normed = recipes.rms_norm(x, norm, 1e-6)
        joined = (
            recipes.fp8_linear(normed, weight) if is_fp8 else normed.float() @ weight[0].float()
        )
        return [heads.flatten(1) for heads in finish(joined.to(BF16))]

    def decode(results: Sequence[Tensor]) -> list[Tensor]:
        written = [cache.flatten(0, 1)[slots] for cache in results[1:]]
        return [heads.flatten(1) for heads in (results[0], *written)]

    return Workload(
        make,
        {
            KILN: kiln,
            BARE: lambda x, weight, *_: bundle[f"{row.entry}_bare"](x[:m], norm, *weight),
            COMPILE: with_cublas,
            "DeepGEMM": with_deep_gemm,
        },
        reference,
        tolerance=REQUANTIZED if is_fp8 else ROUNDING,
        traffic=d * n * (1 if is_fp8 else 2) + 2 * m * (d + n),
        flops=2 * m * d * n,
        decode=decode,
        unchecked=(BARE,),
        # On shared caches, one contender's writes would pass for another's.
        own_inputs={COMPILE: make, "DeepGEMM": make},
    )


def heads(row: Row, bundle: Bundle) -> Workload:
    entry, m = bundle[row.entry], row.m
    names = [argument.name for argument in entry.arguments]
    slots = torch.randperm(m, device="cuda")
    fixed = {"slots": slots, "positions": torch.randint(m, (m,), device="cuda")}
    cached = 2 * ("slots" in names)

    def make() -> tuple[Tensor, ...]:
        shapes = {a.name: [size if size > 0 else m for size in a.shape] for a in entry.arguments}
        inputs = [fixed[name] if name in fixed else normal(*shapes[name]) for name in names]
        return *inputs, *as_list(entry(*inputs))

    def kiln(*buffers: Tensor) -> Any:
        inputs, out = buffers[: len(names)], list(buffers[len(names) :])
        out[len(out) - cached :] = inputs[len(names) - cached :]
        entry(*inputs, out=out)
        return out

    def reference(*buffers: Tensor) -> list[Tensor]:
        given = dict(zip(names, buffers, strict=False))
        if "qkv" in given:
            given |= zip("qkv", given["qkv"].split([4096, 1024, 1024], dim=1), strict=True)
        for name in "qk" if "table" in given else "":
            x = given[name].unflatten(1, (-1, 128))
            if f"{name}_norm" in given:
                x = recipes.rms_norm(x, given[f"{name}_norm"], 1e-6)
            given[name] = recipes.rope(x, given["table"][given["positions"]]).flatten(1)
        parts = [given[name] for name in "qkv" if name in given]
        return [torch.cat(parts, dim=1)] if row.entry == "concat" else parts

    def decode(results: Sequence[Tensor]) -> list[Tensor]:
        return [r.flatten(0, 1)[slots].flatten(1) if r.dim() == 4 else r for r in results]

    columns = {"rope": 5120, "cache_write": 2048}.get(row.entry, 6144)
    traffic = 4 * m * columns + 2 * m * 128 * ("table" in names)
    workload = Workload(make, {KILN: kiln}, reference, ROUNDING, traffic, decode=decode)
    return workload.with_floor()


def swiglu(row: Row, bundle: Bundle) -> Workload:
    entry, m = bundle[row.entry], row.m
    (k, n), dtype = entry.arguments[1].shape, entry.arguments[1].dtype

    def make() -> tuple[Tensor, ...]:
        w_gate, w_up = (normal(k, n, dtype=dtype) / k**0.5 for _ in range(2))
        x = normal(*entry.arguments[0].shape_at(m), dtype=dtype)
        return x, w_gate, w_up, torch.cat([w_gate, w_up], dim=1)

    def reference(x: Tensor, w_gate: Tensor, w_up: Tensor, _: Tensor) -> Tensor:
        g, u = ((x.float() @ w.float()).to(dtype) for w in (w_gate, w_up))
        return recipes.gate(g, u)

    return Workload(
        make,
        {
            KILN: lambda x, w_gate, w_up, _: entry(x, w_gate, w_up),
            "cuBLAS product": lambda x, _gate, _up, joined: x @ joined,
            **in_pytorch(lambda x, w_gate, w_up, _: F.silu(x @ w_gate) * (x @ w_up)),
        },
        reference,
        tolerance=ROUNDING,
        traffic=2 * (m * k + 2 * k * n + m * n),
        flops=4 * m * k * n,
        unchecked=("cuBLAS product",),
    )


def product(row: Row, bundle: Bundle) -> Workload:
    entry, m = bundle[row.entry], row.m
    k, n = entry.arguments[2].shape
    return Workload(
        make=lambda: (recipes.quantize_groups(normal(m, k)), fp8_weight(k, n)),
        contenders={
            KILN: lambda a, b: entry(*a, *b),
            "_scaled_mm": peers.scaled_mm,
            "DeepGEMM": peers.deep_gemm,
        },
        reference=lambda a, b: by_groups(a) @ recipes.dequantize(b[0], b[1], SQUARES),
        tolerance=ROUNDING,
        traffic=m * k + k * n + 2 * m * n,
        flops=2 * m * k * n,
    )


def linear(row: Row, bundle: Bundle) -> Workload:
    entry, m = bundle[row.entry], row.m
    k, n = entry.arguments[1].shape
    quantize = recipes.quantize_rows if row.label == "rowwise" else recipes.quantize_whole

    def make() -> tuple[Tensor, ...]:
        scale = unequal_scales(*entry.arguments[2].shape) / 4096
        return normal(m, k), fp8_weight(k, n)[0], scale

    def program(x: Tensor, w: Tensor, w_scale: Tensor) -> Tensor:
        codes, scale = quantize(x)
        w_scale = w_scale.reshape(()) if scale.dim() == 0 else w_scale
        return torch._scaled_mm(codes, w, scale, w_scale, out_dtype=BF16, use_fast_accum=True)

    def reference(x: Tensor, w: Tensor, w_scale: Tensor) -> Tensor:
        block = (1, k) if row.label == "rowwise" else (m, k)
        return recipes.round_trip(x, block) @ (w.float() * w_scale)

    contenders: Contenders = {KILN: entry, COMPILE: compiled(program)}
    traffic = 2 * m * k + k * n + 2 * m * n
    return Workload(make, contenders, reference, ROUNDING, traffic, flops=2 * m * k * n)


def norm_backward(row: Row, bundle: Bundle) -> Workload:
    m, n = row.m, 4096

    def make() -> tuple[Tensor, ...]:
        x = normal(m, n)
        return normal(m, n), x, normal(n), x.float().square().mean(1).rsqrt()

    def liger(*inputs: Tensor) -> Any:
        module = peers.liger()
        gemma_casting = 1
        settings = module.calculate_settings(n)
        return module.rms_norm_backward(*inputs, 0.0, gemma_casting, *settings, False, None)

    program = recipes.rms_norm_backward
    contenders: Contenders = {KILN: bundle[row.entry], COMPILE: compiled(program), "liger": liger}
    return Workload(make, contenders, program, ROUNDING, traffic=6 * m * n).with_floor()


def both_orientations(row: Row, bundle: Bundle) -> Workload:
    def torchao(x: Tensor) -> list[Tensor]:
        return [t for name in row.quantizers for t in peers.torchao_quantize(name, x)]

    return Workload(
        make=lambda: (normal(row.m, 4096),),
        contenders={KILN: bundle[row.entry], "torchao": torchao},
        reference=lambda x: [recipes.round_trip(form, GROUPS) for form in (x, x.t())],
        tolerance=0,
        traffic=row.m * 4096 * (4 * BLOCK + 8) // BLOCK,
        decode=lambda results: [by_groups(results[:2]), by_groups(results[2:])],
        twin="torchao",
    ).with_floor()


def linear_backward(row: Row, bundle: Bundle) -> Workload:
    m, n = row.m, 4096

    def reference(dy: Tensor, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        dx = recipes.round_trip(dy, GROUPS) @ recipes.round_trip(w, SQUARES)
        return dx, recipes.round_trip(dy.t(), GROUPS) @ recipes.round_trip(x, (BLOCK, 1))

    return Workload(
        make=lambda: (normal(m, n), normal(m, n), normal(n, n) / 64),
        contenders={
            KILN: bundle[row.entry],
            "torchao": peers.torchao_linear_backward,
            "bf16": lambda dy, x, w: (dy @ w, dy.t() @ x),
        },
        reference=reference,
        tolerance=ROUNDING,
        traffic=6 * m * n + 4 * n * n,
        flops=4 * m * n * n,
    )


def eager_mlp(x: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor) -> Tensor:
    return F.linear(F.silu(F.linear(x, w_gate)) * F.linear(x, w_up), w_down)


def mlp_training(row: Row, bundle: Bundle) -> Workload:
    m = row.m
    h, d = bundle["forward"].arguments[1].shape

    def make() -> tuple[Tensor, ...]:
        w_gate, w_up = (normal(h, d) / d**0.5 for _ in range(2))
        return normal(m, d), normal(m, d), w_gate, w_up, normal(d, h) / h**0.5

    def kiln(dy: Tensor, x: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor) -> list[Tensor]:
        y, *saved = bundle["forward"](x, w_gate, w_up, w_down)
        dgate, dup, dw_down = bundle["backward_down"](dy, *saved, w_down)
        del saved
        return [y, *bundle["backward_up"](dgate, dup, x, w_gate, w_up), dw_down]

    def eager(dy: Tensor, *inputs: Tensor) -> list[Tensor]:
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        y = eager_mlp(*leaves)
        return [y.detach(), *torch.autograd.grad(y, leaves, dy)]

    return Workload(
        make,
        {KILN: kiln, EAGER: eager},
        reference=lambda *inputs: eager(*[tensor.float() for tensor in inputs]),
        tolerance=2 * ROUNDING,
        traffic=12 * d * h + 8 * m * d,
        flops=18 * m * d * h,
    )
