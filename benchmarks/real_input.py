"""Checks Kiln on a layer of SmolLM2-135M-Instruct, against transformers and torchao.

`extract` runs where the model and Kiln are, and needs no GPU. It saves the layer with its real
activations, and checks kernel-run on the checkpoint as it was downloaded. `check` runs on a GPU.
"""

import argparse
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

import kiln_torch
import peers
import recipes
from table import QUANTIZERS, ROOT, SMOL_MLP, SMOL_NORM, SMOL_QUANTIZERS, Program, select

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 256
# Under the names that the checkpoint gives them, after "model.layers.N.".
NORM = "post_attention_layernorm.weight"
PROJECTIONS = {name: f"mlp.{name}_proj.weight" for name in ("gate", "up", "down")}

Tensors = dict[str, Tensor]
# Whether it holds, and what was seen.
Finding = tuple[bool, str]


def judge_norm(y: Tensor, layer: Tensors) -> Finding:
    """Two correct norms differ only where x·r, summed in another order, rounds the other way."""
    expected = layer["normed"]
    steps = (y.view(torch.int16).int() - expected.view(torch.int16).int()).abs()
    differing, most = int((steps != 0).sum()), int(steps.max())
    # The weight's product can stretch that one step to two.
    holds = differing <= y.numel() // 1000 and most <= 2
    return holds, f"{differing} of {y.numel()} differ from transformers, by {most} bf16 steps"


def get_error(y: Tensor, layer: Tensors) -> float:
    return float((y.double() - layer["exact"]).norm() / layer["exact"].norm())


def judge_mlp(y: Tensor, layer: Tensors) -> Finding:
    apart = recipes.worst_row_error(y, layer["y"])
    ours, theirs = get_error(y, layer), get_error(layer["y"], layer)
    return apart < 4e-3 and ours <= 1.02 * theirs, (
        f"{(y == layer['y']).float().mean():.2%} equal transformers, the worst row {apart:.1e} "
        f"apart; error against f64 {ours:.3e}, transformers' {theirs:.3e}"
    )


def run_model(folder: Path, index: int) -> Tensors:
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    text = " ".join((ROOT / "LICENSE").read_text(encoding="utf-8").split())
    tokens = tokenizer(text, return_tensors="pt").input_ids[:, :TOKENS]
    block = model.model.layers[index]
    layer: Tensors = {}

    def keep(before: str, after: str, _: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        layer[before], layer[after] = inputs[0][0].clone(), output[0].clone()

    block.post_attention_layernorm.register_forward_hook(functools.partial(keep, "x", "normed"))
    hook = block.mlp.down_proj.register_forward_hook(functools.partial(keep, "hidden", "y"))
    model.model(tokens)
    hook.remove()
    for name in (NORM, *PROJECTIONS.values()):
        layer[f"model.layers.{index}.{name}"] = block.get_parameter(name).detach().clone()
    layer["exact"] = block.mlp.double()(layer["normed"].double()).float()
    return layer


def extract(arguments: argparse.Namespace) -> Iterator[tuple[str, Callable[[], Finding]]]:
    import huggingface_hub

    files = ["*.json", "*.txt", "model.safetensors"]
    folder = arguments.model or huggingface_hub.snapshot_download(MODEL, allow_patterns=files)
    layer = run_model(Path(folder), arguments.index)
    save_file(layer, arguments.layer)

    def run(program: Program, entry: str, x: str, bindings: dict[str, str]) -> Tensor:
        with tempfile.TemporaryDirectory() as scratch:
            inputs, outputs = Path(scratch, "in.safetensors"), Path(scratch, "out.safetensors")
            save_file({"x": layer[x]}, inputs)
            command = [arguments.kernel_run, ROOT / program.source, "--entry", entry]
            command += ["--backend", arguments.backend, "--outputs", outputs, "--inputs", inputs]
            command += ["--inputs", Path(folder, "model.safetensors")]
            for argument, name in bindings.items():
                command += ["--bind", f"{argument}=model.layers.{arguments.index}.{name}"]
            subprocess.run(command, check=True)
            return load_file(outputs)["y"]

    weights = {argument: name + ".T" for argument, name in PROJECTIONS.items()}
    yield "norm", lambda: judge_norm(run(SMOL_NORM, "norm", "x", {"w": NORM}), layer)
    yield "mlp/bf16", lambda: judge_mlp(run(SMOL_MLP, "mlp", "normed", weights), layer)


def check(arguments: argparse.Namespace) -> Iterator[tuple[str, Callable[[], Finding]]]:
    layer = load_file(arguments.layer, device="cuda")

    def get_weight(name: str) -> Tensor:
        return next(tensor for key, tensor in layer.items() if key.endswith(name))

    def load(program: Program) -> kiln_torch.Bundle:
        return kiln_torch.load(arguments.bundles / f"{program.stem}.json")

    def compare_bytes(ours: recipes.Quantized, theirs: Any) -> Finding:
        for name, *pair in zip(("data", "scales"), ours, theirs, strict=True):
            if difference := recipes.find_difference(*pair):
                return False, f"{name} {difference}"
        return True, "the same bytes, shapes and strides"

    def quantizer(name: str) -> Finding:
        x = layer["hidden"]
        return compare_bytes(load(SMOL_QUANTIZERS)[name](x), peers.torchao_with(name, x, slice(1)))

    weights = [get_weight(name).t() for name in PROJECTIONS.values()]

    def mlp_fp8() -> Finding:
        bundle = load(SMOL_MLP)
        quantizers = (bundle["quantize_in"], bundle["quantize_in"], bundle["quantize_out"])
        ours = [quantize(weight) for quantize, weight in zip(quantizers, weights, strict=True)]
        y = bundle["mlp_fp8"](layer["normed"], *(tensor for pair in ours for tensor in pair))
        theirs = [recipes.quantize(weight, (recipes.BLOCK, recipes.BLOCK)) for weight in weights]
        error = get_error(y, layer)
        recipe_error = get_error(recipes.fp8_mlp(layer["normed"], *theirs), layer)
        # A few activations round to another code, which moves the error either way.
        return error <= 1.01 * recipe_error, (
            f"error against f64 {error:.4e}, the same recipe in PyTorch {recipe_error:.4e}"
        )

    yield "norm", lambda: judge_norm(load(SMOL_NORM)["norm"](layer["x"], get_weight(NORM)), layer)
    for name in QUANTIZERS:
        yield f"quantizers/{name}", functools.partial(quantizer, name)
    yield "mlp/bf16", lambda: judge_mlp(load(SMOL_MLP)["mlp"](layer["normed"], *weights), layer)
    yield "mlp/fp8", mlp_fp8


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_subparsers(required=True)
    first, second = steps.add_parser("extract"), steps.add_parser("check")
    for step, function in [(first, extract), (second, check)]:
        step.add_argument("layer", type=Path, help="the .safetensors file between the two steps")
        step.add_argument("--only", nargs="+", default=[], help="norm, quantizers or mlp")
        step.set_defaults(function=function)
    first.add_argument("--model", type=Path, help=f"a folder with {MODEL} (default: download)")
    first.add_argument("--index", type=int, default=15, help="which layer")
    first.add_argument("--kernel-run", type=Path, default=ROOT / "build/bin/kernel-run")
    first.add_argument("--backend", default="sim")
    second.add_argument("--bundles", type=Path, required=True, help="from 'build.py real'")
    arguments = parser.parse_args()

    torch.set_grad_enabled(False)
    checks = dict(arguments.function(arguments))
    failures = 0
    for name in select(list(checks), arguments.only):
        try:
            holds, seen = checks[name]()
        except (ImportError, OSError, RuntimeError, subprocess.CalledProcessError) as error:
            holds, seen = False, f"did not run: {error}"
        print(f"{'ok    ' if holds else 'FAILED'} {name}: {seen}", flush=True)
        failures += not holds
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
