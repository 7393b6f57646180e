"""Checks Kiln on a layer of granite-3.1-1b-a400m-instruct, with its real routing.

`extract` runs where the model and Kiln are, and needs no GPU. It compares the layer in bf16 with
transformers, and saves it in FP8 with its activations. `check` runs that on a GPU.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

import kiln_torch
import recipes
from expert_data import SQUARES, Layer, Matrices, Tokens
from table import GRANITE, ROOT

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
TOKENS = 256
SLOTS = 8
MATRICES = ("gate", "up", "down")

Tensors = dict[str, Tensor]


def run_model(index: int) -> Tensors:
    """The layer's weights as [E, N, K], its input, and what transformers makes of it."""
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.bfloat16, num_hidden_layers=index + 1
    )
    text = " ".join((ROOT / "LICENSE").read_text(encoding="utf-8").split())
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    block = model.model.layers[index].block_sparse_moe
    layer: Tensors = {}

    def keep(_: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        layer["x"], layer["y"] = inputs[0][0].clone(), output[0].clone()

    block.register_forward_hook(keep)
    model.model(tokenizer(text, return_tensors="pt").input_ids[:, :TOKENS])
    gate, up = block.experts.gate_up_proj.chunk(2, 1)
    weights = {
        "router": block.router.weight,
        "gate": gate,
        "up": up,
        "down": block.experts.down_proj,
    }
    return layer | {name: weight.detach().contiguous() for name, weight in weights.items()}


def route(layer: Tensors) -> Tokens:
    logits = (layer["x"].double() @ layer["router"].double().t()).to(torch.bfloat16)
    tokens = Tokens.route(layer["x"], logits, SLOTS)
    tokens.weights = tokens.weights.to(torch.bfloat16).float()
    return tokens


def judge(layer: Tensors, y: Tensor, ids: Tensor, bound: float, typical: float) -> bool:
    """Against transformers, which defines no order among experts that tie at the cut."""
    tokens = route(layer)
    ranked = tokens.logits.float().sort(1, descending=True).values
    clear = ranked[:, SLOTS - 1] > ranked[:, SLOTS]
    same = (ids == tokens.ids).all(1)
    rows = clear & same
    worst = recipes.worst_row_error(y[rows], layer["y"][rows])
    whole = recipes.worst_row_error(y[rows].flatten(), layer["y"][rows].flatten())
    shares = tokens.counts / tokens.ids.numel()
    # A logit may round the other way, and change a row's order.
    holds = bool(same.float().mean() > 0.98) and worst < bound and whole < typical
    print(
        f"{'ok    ' if holds else 'FAILED'} {int(same.sum())} of {len(ids)} rows have the ids of "
        f"exact logits, and {int((~clear).sum())} tie at the cut; an expert has {shares.min():.1%} "
        f"to {shares.max():.1%} of the slots; {whole:.1e} from transformers, "
        f"the worst row {worst:.1e}"
    )
    return holds


def extract(arguments: argparse.Namespace) -> bool:
    layer = run_model(arguments.index)
    small = {name: layer[name] for name in ("x", "y", "router")}
    for name in MATRICES:
        codes, scales = recipes.quantize(layer[name].flatten(0, 1), SQUARES)
        small[name] = codes.view(layer[name].shape)
        small[f"s_{name}"] = scales.unflatten(0, (len(layer[name]), -1))
    save_file(small, arguments.layer)

    with tempfile.TemporaryDirectory() as scratch:
        inputs, outputs = Path(scratch, "in.safetensors"), Path(scratch, "out.safetensors")
        weights = {name: layer[name].mT.contiguous() for name in ("router", *MATRICES)}
        save_file({"x": layer["x"], **weights}, inputs)
        command = [arguments.kernel_run, ROOT / GRANITE.source, "--entry", "mix"]
        command += ["--backend", arguments.backend, "--inputs", inputs, "--outputs", outputs]
        subprocess.run(command, check=True)
        results = load_file(outputs)
    # transformers rounds each expert's share to bf16, and their sum after each.
    return judge(layer, results["y"], results["ids"], bound=1e-2, typical=6e-3)


def check(arguments: argparse.Namespace) -> bool:
    # In the file, a tensor is aligned to its elements alone.
    layer = {n: t.to(arguments.device, copy=True) for n, t in load_file(arguments.layer).items()}
    weights = Layer(*(Matrices(layer[name], layer[f"s_{name}"]) for name in MATRICES))
    entry = kiln_torch.load(arguments.bundles / f"{GRANITE.stem}.json")["mix_fp8"]
    y, ids = entry(layer["x"], layer["router"].t(), *weights.arguments())

    tokens = route(layer)
    same = (ids == tokens.ids).all(1)
    apart = recipes.worst_row_error(y[same], tokens.mix(weights)[same])
    holds = apart < 3e-2
    print(
        f"{'ok    ' if holds else 'FAILED'} the worst row is {apart:.1e} from the recipe in PyTorch"
    )
    # FP8 keeps 4 bits of each weight and activation.
    return judge(layer, y, ids, bound=0.15, typical=0.07) and holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_subparsers(required=True)
    first, second = steps.add_parser("extract"), steps.add_parser("check")
    for step, function in [(first, extract), (second, check)]:
        step.add_argument("layer", type=Path, help="the .safetensors file between the two steps")
        step.set_defaults(function=function)
    first.add_argument("--index", type=int, default=13, help="which layer")
    first.add_argument("--kernel-run", type=Path, default=ROOT / "build/bin/kernel-run")
    first.add_argument("--backend", default="sim")
    second.add_argument("--bundles", type=Path, required=True, help="from 'build.py real'")
    second.add_argument("--device", default="cuda", help="cpu, for a simulated bundle")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    return 0 if arguments.function(arguments) else 1


if __name__ == "__main__":
    sys.exit(main())
