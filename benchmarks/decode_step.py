"""Times a whole model's decode step under a CUDA graph, before and after it is accelerated.

The bundles are from decode_models.py. docs/contributing/benchmarks.md explains the method.
"""

import argparse
import collections
import functools
import gc
import json
import re
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

import kiln_torch
from kiln_torch import accelerating, casts, importing, models

# The cache stays below gpt-oss's window, so that one graph serves all of a round's steps.
CONTEXT, STEPS, ROUNDS = 96, 8, 9
ATTENTION_KERNEL = re.compile("fmha|flash|sdpa|attention|softmax", re.IGNORECASE)


class Step:
    """One new token for each sequence of a batch, after a context of random tokens."""

    def __init__(self, model: Any, batch: int, context: int) -> None:
        generator = torch.Generator().manual_seed(batch)
        tokens = torch.randint(model.config.vocab_size, (batch, context + 1), generator=generator)
        self.model, tokens = model, tokens.to(model.device)
        self.cache = transformers.StaticCache(model.config, context + STEPS)
        model.model(tokens[:, :-1], past_key_values=self.cache)
        self.start = [
            {
                key: value if isinstance(value, int) else value.clone()
                for key, value in vars(layer).items()
                if key.startswith("cumulative_length")
            }
            for layer in self.cache.layers
        ]
        self.tokens = tokens[:, -1:].contiguous()
        self.positions = torch.full_like(self.tokens[:1], context)
        self.mask = torch.zeros(
            batch, 1, 1, context + STEPS, dtype=model.dtype, device=model.device
        )
        self.mask[..., context + 1 :] = torch.finfo(model.dtype).min

    def rewind(self) -> None:
        for layer, start in zip(self.cache.layers, self.start, strict=True):
            for key, value in start.items():
                setattr(
                    layer,
                    key,
                    value if isinstance(value, int) else getattr(layer, key).copy_(value),
                )

    def __call__(self) -> Tensor:
        inputs = {"position_ids": self.positions, "attention_mask": self.mask}
        return self.model(self.tokens, past_key_values=self.cache, **inputs).logits[:, 0]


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


def find_touched(step: Step) -> float:
    """The share of the experts that transformers' routers choose in this step."""
    shares = []

    def count(experts: Any, inputs: Any) -> None:
        shares.append(len(inputs[1].unique()) / len(experts.down_proj))

    found = [module for name, module in step.model.named_modules() if name.endswith(".experts")]
    hooks = [module.register_forward_pre_hook(count) for module in found]
    step()
    step.rewind()
    for hook in hooks:
        hook.remove()
    return statistics.mean(shares or [1])


def read_as_released(decoder: Any, name: str) -> Tensor:
    """The bindings are from a config, so they name tensors as the released checkpoints do."""
    if found := re.fullmatch(r"(.*\.experts)\.(\d+)\.(gate|up|down)_proj\.weight", name):
        stack = "down_proj" if found[3] == "down" else "gate_up_proj"
        matrix = models.read_tensor(decoder, f"{found[1]}.{stack}")[int(found[2])]
        return matrix if found[3] == "down" else matrix.chunk(2)[found[3] == "up"]
    if found := re.fullmatch(r"(.*_proj)_(blocks|scales)", name):
        parts = [casts.cast(matrix.T, "mxfp4") for matrix in models.read_tensor(decoder, found[1])]
        if found[2] == "scales":
            return torch.stack([part["scales"].view(torch.uint8) for part in parts])
        return torch.stack([p["codes"][:, ::2] | p["codes"][:, 1::2] << 4 for p in parts])
    return models.read_tensor(decoder, name)


def accelerate(model: Any, folder: Path) -> None:
    bindings = json.loads((folder / "bindings.json").read_bytes())
    surgery = accelerating.Surgery(
        importing.Imported("", bindings, []),
        kiln_torch.load(folder / "model.json"),
        functools.partial(read_as_released, model.model),
        model.device,
        accelerating.Options(quiet=True),
    )
    surgery.observe(model.model)
    surgery.perform(model)


class Run:
    """One model. Each figure is written as soon as it is there."""

    def __init__(self, folder: Path, arguments: argparse.Namespace) -> None:
        self.folder, self.arguments = folder, arguments
        self.on_gpu = not json.loads((folder / "model.json").read_bytes())["simulated"]
        self.context = CONTEXT if self.on_gpu else 2
        self.reading = measure_reading() if self.on_gpu else 1
        fields = json.loads((folder / "config.json").read_bytes())
        fields.pop("quantization_config", None)
        fields["num_hidden_layers"] = arguments.layers or fields["num_hidden_layers"]
        torch.manual_seed(0)
        with torch.device("cuda" if self.on_gpu else "cpu"):
            config = transformers.AutoConfig.for_model(**fields)
            self.model = transformers.AutoModelForCausalLM.from_config(
                config, dtype=torch.bfloat16
            ).eval()

    def write(self, **fields: object) -> None:
        card = torch.cuda.get_device_name() if self.on_gpu else "the simulator"
        line = json.dumps(
            {"model": self.folder.name, "layers": len(self.model.model.layers), "card": card}
            | fields
        )
        print(line, flush=True)
        with self.arguments.output.open("a", encoding="utf-8") as file:
            print(line, file=file)

    def time(self, step: Step, contender: str, **fields: object) -> None:
        """A configuration that does not run is reported as such."""
        for compiled in [False, True] if self.arguments.compile else [False]:
            facts = {"batch": len(step.tokens), "contender": contender, "compiled": compiled}
            try:
                torch.compiler.reset()
                function = torch.compile(step.__call__, dynamic=False) if compiled else step
                replay = capture(function, step.rewind, self.on_gpu)
                facts["us"] = measure(replay, step.rewind, self.on_gpu)
                facts |= profile(replay) if contender == "kiln" else {}
            except RuntimeError as error:
                facts["error"] = str(error)[:300]
            step.rewind()
            self.write(**facts, **fields)

    def compare(self) -> None:
        model, expected, touched = self.model, {}, {}
        has_experts = any(name.endswith(".experts") for name, _ in model.named_modules())
        for batch in self.arguments.batches:
            if has_experts:
                model.set_experts_implementation("grouped_mm")
            step = Step(model, batch, self.context)
            touched[batch], expected[batch] = find_touched(step), step().float()
            step.rewind()
            self.time(step, "transformers")
            if has_experts and batch == 1:
                model.set_experts_implementation("batched_mm")
                self.time(step, "transformers with batched_mm")

        start = time.perf_counter()
        accelerate(model, self.folder)
        self.write(
            seconds_to_accelerate=time.perf_counter() - start, read_bytes_per_us=self.reading
        )
        for batch in self.arguments.batches:
            step = Step(model, batch, self.context)
            cosine = torch.cosine_similarity(step().float(), expected[batch]).mean().item()
            step.rewind()
            size = sum(
                tensor.nbytes * (touched[batch] if ".expert_" in name else 1)
                for name, tensor in model.named_parameters()
                if "embed_tokens" not in name
            )
            self.time(
                step, "kiln", read_us=size / self.reading, cosine=cosine, touched=touched[batch]
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="that decode_models.py wrote")
    parser.add_argument("-o", "--output", type=Path, required=True, help="JSON lines are appended")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16, 128])
    parser.add_argument("--layers", type=int, help="fewer than the model has, to save time")
    parser.add_argument("--compile", action="store_true", help="also time under torch.compile")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    status = 0
    for folder in arguments.folders:
        try:
            Run(folder, arguments).compare()
        except RuntimeError:
            traceback.print_exc()
            status = 1
        gc.collect()
        torch.cuda.empty_cache()
    return status


if __name__ == "__main__":
    sys.exit(main())
