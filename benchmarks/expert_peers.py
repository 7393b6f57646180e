"""Other libraries' experts. Each raises ImportError if its library is absent.

A peer's routing and sorting are done beforehand and not timed, so its time is a lower bound.
"""

import importlib
import itertools
import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import expert_glue
from expert_data import GptOssLayer, Layer, Matrices, Mxfp4Matrices, Tokens
from recipes import BF16, BLOCK, Quantized

Call = Callable[[], Tensor]


class HummingProduct:
    """One of Humming's indexed GEMMs, with the kernels that it chooses for some slot counts."""

    def __init__(self, matrices: Matrices, slot_counts: list[int]) -> None:
        experts, n, k = matrices.values.shape
        options: dict[str, Any] = {
            "shape_k": k,
            "weight_config": {"dtype": "float8e4m3", "group_size": BLOCK, "group_size_n": BLOCK},
            "input_config": {"dtype": "float8e4m3", "group_size": BLOCK},
        }
        if isinstance(matrices, Mxfp4Matrices):
            options = {
                "shape_k": 2 * k,
                "weight_config": {
                    "dtype": "float4e2m1",
                    "group_size": 32,
                    "scale_dtype": "float8e8m0",
                },
                "has_bias": True,
                "pad_n_to_multiple": 256,
                "pad_k_to_multiple": 128,
            }
        with torch.device("cpu"):
            self.layer = importlib.import_module("humming.layer").HummingLayer(
                shape_n=n, num_experts=experts, torch_dtype=BF16, **options
            )
        if isinstance(matrices, Mxfp4Matrices):
            self.layer.bias.data = matrices.biases.clone()
        self.layer.weight.data = matrices.values.view(torch.int32).clone()
        self.layer.weight_scale.data = matrices.scales.clone()  # type: ignore[union-attr]
        self.layer.transform()

        choose = importlib.import_module("humming.tune").get_heuristics_config
        self.configs = {
            slots: choose(self.layer.humming_config, shape_m=slots, gemm_type="indexed")
            for slots in sorted(slot_counts)
        }
        # Given as ranges, they compile in parallel.
        ranges: list[Any] = []
        for config, alike in itertools.groupby(self.configs, self.configs.get):
            ranges.append([ranges[-1][1] if ranges else 0, max(alike), config])
        self.tuning = json.dumps(ranges)

    def prepare(self, tokens: Tokens, top_k: int) -> Callable[..., Tensor]:
        """Sorts the slots by expert, in whole tiles. A row of the input serves `top_k` slots."""
        ids = tokens.ids.flatten()
        slots = len(ids)
        tile = self.configs[slots]["block_shape"][0]
        counts = tokens.counts.long()
        tiles = (counts + tile - 1) // tile
        gaps = (tiles.cumsum(0) - tiles) * tile - (counts.cumsum(0) - counts)
        experts, order = ids.sort(stable=True)
        padded = torch.full((int(tiles.sum()) * tile,), slots, dtype=torch.int32)
        padded[torch.arange(slots) + gaps[experts]] = order.int()
        options = {
            "sorted_ids": padded,
            "expert_ids": torch.arange(len(counts)).repeat_interleave(tiles).int(),
            "num_tokens_padded": torch.tensor([len(padded)], dtype=torch.int32),
            "top_k": top_k,
            "valid_shape_m": slots,
            "compute_config": json.dumps({"gemm_type": "indexed"}),
            "tuning_config": self.tuning,
        }
        return lambda x, scales=None: self.layer(x, input_scale=scales, **options)


class Humming:
    def __init__(self, layer: Layer, slot_counts: list[int]) -> None:
        self.process = importlib.import_module("humming.forward").may_process_input
        self.first = HummingProduct(layer.gate.join(layer.up), slot_counts)
        self.second = HummingProduct(layer.down, slot_counts)
        self.is_clamped = isinstance(layer, GptOssLayer)

    def prepare(self, tokens: Tokens) -> Call:
        first = self.first.prepare(tokens, tokens.ids.shape[1])
        second = self.second.prepare(tokens, 1)

        def call() -> Tensor:
            if self.is_clamped:
                hidden = expert_glue.clamped_gate(first(tokens.x))
                return expert_glue.combine(second(hidden), tokens.weights)
            codes, scales, _ = self.process(
                self.second.layer.humming_config,
                first(tokens.x),
                activation_type="binary_split",
                activation_impl="__fdividef(a, 1.0f + __expf(-a)) * b",
            )
            return expert_glue.combine(second(codes, scales), tokens.weights)

        return call


class GroupedMm:
    """PyTorch's grouped GEMM in bf16, on a sorted copy of the rows."""

    def __init__(self, layer: Layer, _: list[int]) -> None:
        self.first = layer.gate.join(layer.up).values.transpose(1, 2)
        self.second = layer.down.values.transpose(1, 2)

    def prepare(self, tokens: Tokens) -> Call:
        order = tokens.ids.flatten().argsort(stable=True)
        rows, places = order // tokens.ids.shape[1], order.argsort()
        ends = tokens.counts.cumsum(0).int()

        def call() -> Tensor:
            joined = torch._grouped_mm(tokens.x.index_select(0, rows), self.first, offs=ends)
            slots = torch._grouped_mm(expert_glue.gate(joined), self.second, offs=ends)
            return expert_glue.combine(slots, tokens.weights, places)

        return call


class DeepGemm:
    """Its two masked GEMMs, with a fused activation and cast between them."""

    def __init__(self, layer: Layer, _: list[int]) -> None:
        self.multiply = importlib.import_module("deep_gemm").fp8_m_grouped_gemm_nt_masked
        self.first, self.second = layer.gate.join(layer.up), layer.down

    def prepare(self, tokens: Tokens, slabs: Quantized) -> Call:
        expected = max(1, tokens.ids.numel() // len(tokens.counts))

        def multiply(x: Quantized, w: Matrices) -> Tensor:
            y = x[0].new_empty(*x[0].shape[:2], w.values.shape[1], dtype=BF16)
            self.multiply(x, (w.values, w.scales), y, tokens.counts, expected)
            return y

        def call() -> Tensor:
            joined = multiply(slabs, self.first)
            return multiply(expert_glue.gate_slabs(joined, tokens.counts, expected), self.second)

        return call
