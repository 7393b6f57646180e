"""The contenders of decode_step.py. Each lives in a process of its own."""

import argparse
import collections
import functools
import gc
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import torch._inductor.config
import transformers
from torch import Tensor

import decode_attention
import decode_models
import kiln_torch
from decode_check import Check
from decode_weights import fill, outline
from kiln_torch import accelerating, caches, head
from kiln_torch.compiling import compile_cached

Facts = dict[str, Any]

# The cache stays below gpt-oss's window, so that one graph serves all of a round's steps.
CONTEXT, LENGTH, STEPS = 96, 104, 3
POSITIONS = 4096
# A bare read takes this many slabs of 48 MiB.
SLABS = 64
ATTENTION_KERNEL = re.compile("fmha|flash|sdpa|attention|softmax", re.IGNORECASE)


class Step:
    """One new token for each sequence of a batch, after a context of random keys and values."""

    def __init__(self, model: Any, batch: int, cache: Any = None) -> None:
        torch.manual_seed(batch)
        config, device, length = model.config, model.device, LENGTH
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
        return self.model(self.tokens, past_key_values=self.cache, **inputs).logits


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


class Graph:
    """`rewind` undoes what the function does to a cache."""

    def __init__(self, function: Callable[[], Any], rewind: Callable[[], None]) -> None:
        self.function, self.rewind, self.graph = function, rewind, torch.cuda.CUDAGraph()
        # torch.cuda.graph would also collect garbage, which takes long beside transformers.
        self.graph.capture_begin()
        self.result = function()
        self.graph.capture_end()

    def replay(self) -> Any:
        self.graph.replay()
        return self.result

    def measure(self) -> float:
        """In microseconds. The host enqueues the timed steps during a first one."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.rewind()
        self.replay()
        start.record()
        for _ in range(STEPS):
            self.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3 / STEPS


class Rehearsal(Graph):
    """Stands in for a graph on the CPU."""

    def __init__(self, function: Callable[[], Any], rewind: Callable[[], None]) -> None:
        self.function, self.rewind = function, rewind

    def replay(self) -> Any:
        return self.function()

    def measure(self) -> float:
        self.rewind()
        start = time.perf_counter()
        self.replay()
        return (time.perf_counter() - start) * 1e6


class Contender:
    """decode_step.py calls `warm_up` and `prepare`, then `measure` and `profile` by graph."""

    def __init__(self, name: str, arguments: argparse.Namespace) -> None:
        torch.set_grad_enabled(False)
        self.name, self.batches, self.on_gpu = name, arguments.batches, not arguments.simulate
        self.device = torch.device("cuda" if self.on_gpu else "cpu")
        self.fields, self.recipe = decode_models.MODELS[arguments.model]
        self.graphs: list[Graph] = []
        if self.on_gpu:
            # The default stream cannot be captured.
            torch.cuda.set_stream(torch.cuda.Stream())
        else:
            self.fields = {key: decode_models.TINY.get(key, v) for key, v in self.fields.items()}
        if arguments.lock:
            # Inductor would time its candidates beside whoever has the card.
            torch._inductor.config.triton.autotune_pointwise = False

    def compile(self, model: Any, shapes: Sequence[tuple[int, ...]]) -> None:
        raise NotImplementedError

    def list_graphs(self) -> Iterator[tuple[Graph, Facts]]:
        raise NotImplementedError

    def warm_up(self) -> str:
        """Compiles, and hardly touches the card. Returns the card's name."""
        model = outline(self.fields, as_released=not self.recipe)
        size, heads = model.model.layers[0].self_attn.head_dim, model.config.num_attention_heads
        shapes = [(batch, model.config.num_key_value_heads, LENGTH, size) for batch in self.batches]
        for shape in shapes * self.on_gpu:
            if not (error := decode_attention.compare_kinds(shape, heads, not self.recipe)) < 0.02:
                raise RuntimeError(f"the two kinds of attention differ by {error}")
        self.compile(model, shapes)
        gc.collect()
        gc.freeze()
        torch.cuda.empty_cache()
        return torch.cuda.get_device_name() if self.on_gpu else "the simulator"

    def prepare(self) -> list[Facts]:
        """Builds the model, and describes each of its graphs."""
        self.graphs, facts = map(list, zip(*self.list_graphs(), strict=True))
        if self.on_gpu:
            torch.cuda.synchronize()
        return facts

    def capture(self, step: Step, only: str | None, **facts: object) -> Iterator[Any]:
        """With each kind of attention. Also says whether a graph gives an eager step's bits."""
        kinds = [only] if only else decode_attention.KINDS
        for decode_attention.chosen in kinds if self.on_gpu else ["pytorch"]:
            step.rewind()
            expected = step()
            graph = (Graph if self.on_gpu else Rehearsal)(step, step.rewind)
            step.rewind()
            is_same = torch.equal(graph.replay(), expected)
            yield graph, facts | {"attention": decode_attention.chosen, "same_logits": is_same}

    def measure(self, index: int) -> float:
        return self.graphs[index].measure()

    def profile(self, index: int) -> Facts:
        self.graphs[index].rewind()
        return profile(self.graphs[index].replay)


class Peer(Contender):
    def build(self, **changes: int) -> Any:
        model = outline(self.fields | changes, as_released=False)
        fill(model, self.device, will_be_cast=self.name == "torchao")
        if self.name == "torchao":
            quantize_with_torchao(model, str(self.recipe))
        compile_layers(model)
        return model

    def list_steps(self, model: Any) -> Iterator[tuple[Step, Facts]]:
        """batched_mm copies an expert for each slot, so it has a chance only with one token."""
        for batch in self.batches:
            kinds: list[Any] = [None]
            if "num_experts_per_tok" in self.fields:
                kinds = ["grouped_mm", "batched_mm"][: 2 if batch == 1 else 1]
            for kind in kinds:
                model.config._experts_implementation_internal = kind
                yield Step(model, batch), {"batch": batch, "experts": kind}

    def compile(self, model: Any, shapes: Sequence[tuple[int, ...]]) -> None:
        for step, _ in self.list_steps(self.build(num_hidden_layers=1, vocab_size=64)):
            step()

    def list_graphs(self) -> Iterator[tuple[Graph, Facts]]:
        for step, facts in self.list_steps(self.build()):
            yield from self.capture(step, None, **facts)


class Kiln(Contender):
    @property
    def options(self) -> dict[str, Any]:
        return {"quantize": self.recipe, "positions": POSITIONS, "head": True}

    def compile(self, model: Any, shapes: Sequence[tuple[int, ...]]) -> None:
        imported = accelerating.import_model(model, accelerating.Options(**self.options))
        name, program = model.config.model_type, str(imported.caching_program)
        with ThreadPoolExecutor() as pool:
            pool.submit(compile_cached, imported.program, device=self.device, name=name)
            pool.submit(head.compile_head, model.lm_head, self.device)
            for shape in shapes:
                pool.submit(caches.compile_writers, program, shape, self.device)
        if self.on_gpu:
            self.read(1)

    def read(self, slabs: int) -> tuple[Graph, Facts]:
        from expert_glue import read

        matrices = [torch.ones(slabs, 2**22, dtype=torch.int32, device="cuda") for _ in range(3)]
        function = functools.partial(read, matrices, torch.arange(slabs, device="cuda"))
        function()
        return Graph(function, lambda: None), {"bytes": sum(each.nbytes for each in matrices)}

    def list_graphs(self) -> Iterator[tuple[Graph, Facts]]:
        model = fill(outline(self.fields, not self.recipe), self.device, will_be_cast=True)
        check, start = Check(model, self.recipe), time.perf_counter()
        kiln_torch.accelerate(model, simulate=not self.on_gpu, quiet=True, **self.options)
        print(f"accelerate took {time.perf_counter() - start:.1f} s", flush=True)
        torch.cuda.empty_cache()
        for batch in self.batches:
            own = Step(model, batch, kiln_torch.StaticCache(model, batch, LENGTH))
            checked = check.run(own, own.cache, own.positions)
            checked["bytes"] = sum(
                tensor.nbytes * (checked["touched"] if ".expert_" in name else 1)
                for name, tensor in model.named_parameters()
                if "embed_tokens" not in name
            )
            yield from self.capture(own, None, batch=batch, cache="kiln", **checked)
            yield from self.capture(
                Step(model, batch), "pytorch", batch=batch, cache="transformers"
            )
        if self.on_gpu:
            yield self.read(SLABS)
