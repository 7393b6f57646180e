"""Triton kernels for the steps between a peer's GEMMs, and a bare read of the weights."""

# mypy: allow-untyped-defs, allow-incomplete-defs
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from recipes import BLOCK, FP8, Quantized


@triton.jit
def combine_kernel(slots, places, weights, y, k: tl.constexpr, d: tl.constexpr, n: tl.constexpr):
    row = tl.program_id(1).to(tl.int64)
    columns = tl.program_id(0) * n + tl.arange(0, n)
    total = tl.zeros((n,), tl.float32)
    for j in tl.static_range(k):
        place = row * k + j if places is None else tl.load(places + row * k + j)
        total += tl.load(weights + row * k + j) * tl.load(slots + place * d + columns, columns < d)
    tl.store(y + row * d + columns, total.to(tl.bfloat16), columns < d)


def combine(slots: Tensor, weights: Tensor, places: Tensor | None = None) -> Tensor:
    """The weighted sum of each row's slots, which lie in their order unless `places` says where."""
    (m, k), d, n = weights.shape, slots.shape[1], 1024
    y = slots.new_empty(m, d)
    combine_kernel[triton.cdiv(d, n), m](slots, places, weights, y, k, d, n)
    return y


@triton.jit
def activate(joined, rows, columns, mask, h: tl.constexpr):
    place = joined + rows[:, None] * (2 * h) + columns[None, :]
    g = tl.load(place, mask[:, None]).to(tl.float32)
    return (g * tl.sigmoid(g) * tl.load(place + h, mask[:, None])).to(tl.bfloat16)


@triton.jit
def gate_kernel(joined, y, m, h: tl.constexpr):
    rows = tl.program_id(1).to(tl.int64) * 8 + tl.arange(0, 8)
    columns = tl.program_id(0) * 128 + tl.arange(0, 128)
    hidden = activate(joined, rows, columns, rows < m, h)
    tl.store(y + rows[:, None] * h + columns[None, :], hidden, (rows < m)[:, None])


def gate(joined: Tensor) -> Tensor:
    m, h = joined.shape[0], joined.shape[1] // 2
    y = joined.new_empty(m, h)
    gate_kernel[h // BLOCK, triton.cdiv(m, 8)](joined, y, m, h)
    return y


@triton.jit
def clamped_gate_kernel(joined, y, h: tl.constexpr, n: tl.constexpr):
    row = tl.program_id(1).to(tl.int64)
    columns = tl.program_id(0) * n + tl.arange(0, n)
    place, mask = joined + row * (2 * h) + columns, columns < h
    g = tl.minimum(tl.load(place, mask).to(tl.float32), 7.0)
    u = tl.maximum(tl.minimum(tl.load(place + h, mask).to(tl.float32), 7.0), -7.0)
    tl.store(y + row * h + columns, (g * tl.sigmoid(1.702 * g) * (u + 1)).to(tl.bfloat16), mask)


def clamped_gate(joined: Tensor) -> Tensor:
    """gpt-oss's activation."""
    m, h, n = joined.shape[0], joined.shape[1] // 2, 1024
    y = joined.new_empty(m, h)
    clamped_gate_kernel[triton.cdiv(h, n), m](joined, y, h, n)
    return y


@triton.jit
def gate_slabs_kernel(joined, counts, codes, scales, m: tl.constexpr, h: tl.constexpr):
    group, expert = tl.program_id(0), tl.program_id(2).to(tl.int64)
    columns = group * 128 + tl.arange(0, 128)
    count = tl.load(counts + expert)
    for first in range(tl.program_id(1) * 16, count, tl.num_programs(1) * 16):
        tokens = first + tl.arange(0, 16)
        rows, mask = expert * m + tokens, tokens < count
        hidden = activate(joined, rows, columns, mask, h).to(tl.float32)
        scale = tl.maximum(tl.max(tl.abs(hidden), 1), 1e-12) / 448
        cast = (hidden / scale[:, None]).to(tl.float8e4nv)
        tl.store(codes + rows[:, None] * h + columns[None, :], cast, mask[:, None])
        tl.store(scales + (expert * (h // 128) + group) * m + tokens, scale, mask)


def gate_slabs(joined: Tensor, counts: Tensor, expected: int) -> Quantized:
    """The activation and its cast, on the filled rows alone."""
    (experts, m), h = joined.shape[:2], joined.shape[2] // 2
    codes = joined.new_empty(experts, m, h, dtype=FP8)
    scales = joined.new_empty(experts, h // BLOCK, m, dtype=torch.float32)
    grid = (h // BLOCK, min(triton.cdiv(expected, 16), 8), experts)
    gate_slabs_kernel[grid](joined, counts, codes, scales, m, h)
    return codes, scales.transpose(1, 2)


@triton.jit
def read_kernel(gate, up, down, touched, out, words: tl.constexpr, n: tl.constexpr):
    expert = tl.load(touched + tl.program_id(1))
    places = expert * words + tl.program_id(0) * n + tl.arange(0, n)
    seen = tl.load(gate + places) ^ tl.load(up + places) ^ tl.load(down + places)
    tl.store(out + tl.program_id(1) * (words // n) + tl.program_id(0), tl.max(seen))


def read(matrices: list[Tensor], touched: Tensor) -> Any:
    """Reads every byte of the three matrices of some experts, in one launch."""
    views = [t.flatten(1).view(torch.int32) for t in matrices]
    words, n = views[0].shape[1], 4096
    out = views[0].new_empty(len(touched), words // n)
    read_kernel[words // n, len(touched)](*views, touched, out, words, n, num_warps=8)
    return out
