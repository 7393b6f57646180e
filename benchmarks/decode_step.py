"""Times a whole model's decode step under a CUDA graph, for one contender.

docs/contributing/benchmarks.md explains the method.
"""

import argparse
import collections
import fcntl
import functools
import gc
import json
import os
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config
import transformers
from torch import Tensor

import decode_attention
import decode_models
import kiln_torch
from decode_check import Check
from kiln_torch import accelerating, caches, head
from kiln_torch.compiling import compile_cached

# The cache stays below gpt-oss's window, so that one graph serves all of a round's steps.
CONTEXT, STEPS, ROUNDS = 96, 8, 5
POSITIONS = 4096
ATTENTION_KERNEL = re.compile("fmha|flash|sdpa|attention|softmax", re.IGNORECASE)


class Step:
    """One new token for each sequence of a batch, after a context of random keys and values."""

    def __init__(self, model: Any, batch: int, cache: Any = None) -> None:
        torch.manual_seed(batch)
        config, device, length = model.config, model.device, CONTEXT + STEPS
        self.model = model
        self.cache = cache or transformers.Cache(
            [transformers.StaticLayer(length) for _ in model.model.layers]
        )
        size = model.model.layers[0].self_attn.head_dim
        shape = batch, config.num_key_value_heads, CONTEXT, size
        for layer in self.cache.layers:
            layer.update(*torch.randn(2, *shape, dtype=model.dtype, device=device))
        self.tokens = torch.randint(config.vocab_size, (batch, 1), device=device)
        self.positions = torch.full_like(self.tokens[:1], CONTEXT)
        self.mask = torch.zeros(batch, 1, 1, length, dtype=model.dtype, device=device)
        self.mask[..., CONTEXT + 1 :] = torch.finfo(model.dtype).min

    def rewind(self) -> None:
        for layer in self.cache.layers:
            layer.cumulative_length.fill_(CONTEXT)

    def __call__(self) -> Tensor:
        inputs = {"position_ids": self.positions, "attention_mask": self.mask}
        self.logits = self.model(self.tokens, past_key_values=self.cache, **inputs).logits
        return self.logits


@torch.compile(fullgraph=True, dynamic=False)
def run_compiled(layer: Any, x: Tensor, options: dict[str, Any]) -> Any:
    return type(layer).forward(layer, x, **options)


def compile_layers(model: Any) -> None:
    """Each layer is given only its own part of the cache, so that all share one compilation."""

    def run(layer: Any, index: int, x: Tensor, **options: Any) -> Any:
        key = "cache" if "cache" in options else "past_key_values"
        options[key] = transformers.Cache([options[key].layers[index]])
        return run_compiled(layer, x, options)

    for index, layer in enumerate(model.model.layers):
        layer.self_attn.layer_idx, layer.self_attn.sliding_window = 0, None
        layer.forward = functools.partial(run, layer, index)


def quantize_with_torchao(model: Any, recipe: str) -> None:
    """As transformers' TorchAoConfig does."""
    from torchao import quantization

    config = quantization.Float8DynamicActivationFloat8WeightConfig(
        granularity=quantization.PerRow(), set_inductor_config=False
    )
    if recipe == "int4":
        config = quantization.Int4WeightOnlyConfig(
            128, set_inductor_config=False, int4_packing_format="tile_packed_to_4d"
        )
    quantization.quantize_(model.model.layers, config)


def capture(function: Callable[[], Any], rewind: Callable[[], None], on_gpu: bool) -> Any:
    for _ in range(2 * on_gpu):
        function()
        rewind()
    if not on_gpu:
        return function
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    return graph.replay


def measure(replay: Callable[[], Any], rewind: Callable[[], None], on_gpu: bool) -> float:
    """In microseconds."""
    times, steps = [], STEPS if on_gpu else 1
    wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    for _ in range(ROUNDS if on_gpu else 1):
        rewind()
        wait()
        start = time.perf_counter()
        for _ in range(steps):
            replay()
        wait()
        times.append((time.perf_counter() - start) / steps * 1e6)
    rewind()
    return statistics.median(times)


def profile(replay: Callable[[], Any]) -> dict[str, Any]:
    """Kernels overlap, so each is given the time by which it ends later than all before it."""
    with torch.profiler.profile() as trace:
        replay()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
    kernels = [event for event in trace.events() if event.device_type.name == "CUDA"]
    parts: dict[str, float] = collections.defaultdict(float)
    names: dict[str, float] = collections.defaultdict(float)
    end = min((kernel.time_range.start for kernel in kernels), default=0)
    for kernel in sorted(kernels, key=lambda kernel: kernel.time_range.start):
        start = max(kernel.time_range.start, end)
        parts["gaps"] += start - end
        end = max(kernel.time_range.end, end)
        part = "attention" if ATTENTION_KERNEL.search(kernel.name) else "other"
        parts["kiln" if kernel.name.startswith("kiln_") else part] += end - start
        names[kernel.name[:90]] += end - start
    longest = sorted(names.items(), key=lambda item: -item[1])[:24]
    return {"kernels": len(kernels), "parts": parts, "longest": dict(longest)}


def measure_reading() -> float:
    """In bytes a microsecond."""
    from expert_glue import read

    matrices = [torch.ones(64, 2**22, dtype=torch.int32, device="cuda") for _ in range(3)]
    replay = capture(functools.partial(read, matrices, torch.arange(64).cuda()), lambda: None, True)
    return sum(matrix.nbytes for matrix in matrices) / measure(replay, lambda: None, True)


class Run:
    """Each figure is written as soon as it is there."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.on_gpu = arguments, not arguments.simulate
        self.device = torch.device("cuda" if self.on_gpu else "cpu")
        self.fields, self.recipe = decode_models.MODELS[arguments.model]
        if arguments.simulate:
            self.fields = {key: decode_models.TINY.get(key, v) for key, v in self.fields.items()}
        self.attentions = list(decode_attention.KINDS) if self.on_gpu else ["pytorch"]
        self.options: dict[str, Any] = {
            "quantize": self.recipe,
            "positions": POSITIONS,
            "head": True,
        }

    def write(self, **fields: object) -> None:
        card = torch.cuda.get_device_name() if self.on_gpu else "the simulator"
        names = {"model": self.arguments.model, "contender": self.arguments.contender}
        line = json.dumps(names | {"card": card} | fields)
        print(line, flush=True)
        with self.arguments.output.open("a", encoding="utf-8") as file:
            print(line, file=file)

    def build_peer(self, **changes: int) -> Any:
        model = decode_models.outline(self.fields | changes, as_released=False)
        decode_models.fill(model, self.device, experts_are_copied=False)
        if self.arguments.contender == "torchao":
            quantize_with_torchao(model, str(self.recipe))
        compile_layers(model)
        return model

    def list_peer_steps(self, model: Any) -> Any:
        """batched_mm copies an expert for each slot, so it has a chance only with one token."""
        for batch in self.arguments.batches:
            kinds: list[Any] = [None]
            if "num_experts_per_tok" in self.fields:
                kinds = ["grouped_mm", "batched_mm"][: 2 if batch == 1 else 1]
            for kind in kinds:
                model.config._experts_implementation_internal = kind
                yield Step(model, batch), {"batch": batch, "experts": kind}

    def warm_up(self) -> None:
        """Compiles, and hardly touches the card."""
        model = decode_models.outline(self.fields, as_released=not self.recipe)
        size, heads = model.model.layers[0].self_attn.head_dim, model.config.num_attention_heads
        shapes = [
            (batch, model.config.num_key_value_heads, CONTEXT + STEPS, size)
            for batch in self.arguments.batches
        ]
        with ThreadPoolExecutor() as pool:
            if self.arguments.contender == "kiln":
                imported = accelerating.import_model(model, accelerating.Options(**self.options))
                name, program = model.config.model_type, str(imported.caching_program)
                pool.submit(compile_cached, imported.program, device=self.device, name=name)
                pool.submit(head.compile_head, model.lm_head, self.device)
                for shape in shapes:
                    pool.submit(caches.compile_writers, program, shape, self.device)
            for shape in shapes * self.on_gpu:
                if (
                    not (error := decode_attention.compare_kinds(shape, heads, not self.recipe))
                    < 0.02
                ):
                    raise RuntimeError(f"the two kinds of attention differ by {error}")
        if self.arguments.contender != "kiln":
            small = self.build_peer(num_hidden_layers=1, vocab_size=64)
            for step, _ in self.list_peer_steps(small):
                step()

    def time(self, step: Step, with_profile: bool, **facts: object) -> bool:
        """Also says whether the graph gives the bits of an eager step."""
        are_same = []
        for decode_attention.chosen in self.attentions:
            step.rewind()
            expected = step()
            step.rewind()
            replay = capture(step, step.rewind, self.on_gpu)
            us = measure(replay, step.rewind, self.on_gpu)
            parts = profile(replay) if with_profile else {}
            step.rewind()
            replay()
            are_same.append(torch.equal(step.logits, expected))
            found = {"attention": decode_attention.chosen, "us": us, "same_logits": are_same[-1]}
            self.write(**facts, **found, **parts)
        return all(are_same)

    def time_peer(self) -> bool:
        for step, facts in self.list_peer_steps(self.build_peer()):
            self.time(step, with_profile=False, **facts)
        return True

    def time_kiln(self) -> bool:
        reading = measure_reading() if self.on_gpu else 1
        model = decode_models.outline(self.fields, as_released=not self.recipe)
        decode_models.fill(model, self.device, experts_are_copied=True)
        check, start = Check(model, self.recipe), time.perf_counter()
        kiln_torch.accelerate(model, simulate=not self.on_gpu, quiet=True, **self.options)
        self.write(seconds_to_accelerate=time.perf_counter() - start, read_bytes_per_us=reading)
        right = True
        for batch in self.arguments.batches:
            own = Step(model, batch, kiln_torch.StaticCache(model, batch, CONTEXT + STEPS))
            checked = check.run(own, own.cache, own.positions)
            size = sum(
                tensor.nbytes * (checked["touched"] if ".expert_" in name else 1)
                for name, tensor in model.named_parameters()
                if "embed_tokens" not in name
            )
            self.write(batch=batch, read_us=size / reading, **checked)
            right &= checked["right"]
            right &= self.time(own, with_profile=True, batch=batch, cache="kiln")
            right &= self.time(
                Step(model, batch), with_profile=False, batch=batch, cache="transformers"
            )
        return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=decode_models.MODELS)
    parser.add_argument("contender", choices=["kiln", "transformers", "torchao"])
    parser.add_argument("-o", "--output", type=Path, required=True, help="JSON lines are appended")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16, 128])
    parser.add_argument("--lock", type=Path, help="a file to lock once all is compiled")
    parser.add_argument("--simulate", action="store_true", help="a tiny model, to rehearse")
    arguments = parser.parse_args()
    if arguments.contender == "torchao" and not arguments.model.startswith("llama"):
        parser.error("torchao leaves transformers' experts as they are, so it is only for Llama")
    torch.set_grad_enabled(False)
    run = Run(arguments)
    if arguments.lock:
        # Inductor would time its candidates beside whoever has the card.
        torch._inductor.config.triton.autotune_pointwise = False
    run.warm_up()
    gc.collect()
    torch.cuda.empty_cache()
    if arguments.lock:
        print("compiled; waiting for the card", flush=True)
        fcntl.flock(os.open(arguments.lock, os.O_CREAT), fcntl.LOCK_EX)
    start = time.perf_counter()
    right = run.time_kiln() if arguments.contender == "kiln" else run.time_peer()
    # The driver frees an ended process's memory only after the system has freed its lock.
    gc.collect()
    torch.cuda.empty_cache()
    run.write(seconds_on_card=time.perf_counter() - start)
    return 0 if right else 1


if __name__ == "__main__":
    # Python takes seconds to shut down, for which others would wait.
    os._exit(main())
