"""Checks a layer of SmolLM2-135M-Instruct from its input to q, k and v, against transformers.

`extract` needs the model, and saves the layer with its real activations and transformers' results.
`check` runs Kiln on that file: through kernel-run, or through a bundle from `build.py real/qkv`.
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

import recipes
from table import ROOT, SMOL_QKV

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 256
RESULTS = ("q", "k", "v")

Tensors = dict[str, Tensor]


def extract(arguments: argparse.Namespace) -> bool:
    import transformers

    layer: Tensors = {}

    def note_attention(module: Any, *inputs: Tensor, **options: Any) -> Any:
        if module.layer_idx == arguments.index:
            for name, heads in zip(RESULTS, inputs, strict=False):
                layer[name] = heads[0].transpose(0, 1).flatten(1)
        return transformers.AttentionInterface()["sdpa"](module, *inputs, **options)

    def note_inputs(_: Any, inputs: tuple[Tensor], options: dict[str, Any]) -> None:
        layer["x"] = inputs[0][0]
        halves = [t[0].chunk(2, dim=1)[0] for t in options["position_embeddings"]]
        layer["table"] = torch.cat(halves, dim=1)

    transformers.AttentionInterface.register("noted", note_attention)
    model = transformers.AutoModel.from_pretrained(
        arguments.model, dtype=torch.bfloat16, attn_implementation="noted"
    )
    text = " ".join((ROOT / "LICENSE").read_text(encoding="utf-8").split())
    tokens = transformers.AutoTokenizer.from_pretrained(arguments.model)(text).input_ids
    block = model.layers[arguments.index]
    block.register_forward_pre_hook(note_inputs, with_kwargs=True)
    model(torch.tensor([tokens[:TOKENS]]))

    layer |= {"positions": torch.arange(TOKENS), "norm": block.input_layernorm.weight}
    for name in RESULTS:
        layer[f"{name}_proj"] = getattr(block.self_attn, f"{name}_proj").weight.t()
    save_file({name: tensor.contiguous() for name, tensor in layer.items()}, arguments.layer)
    return True


def run_bundle(folder: Path, layer: Tensors) -> Tensors:
    import kiln_torch

    entry = kiln_torch.load(folder / f"{SMOL_QKV.stem}.json")["qkv"]
    inputs = [layer[argument.name].cuda() for argument in entry.arguments]
    inputs[-3:] = [weight.t().contiguous().t() for weight in inputs[-3:]]
    return {name: result.cpu() for name, result in zip(RESULTS, entry(*inputs), strict=True)}


def run_program(arguments: argparse.Namespace) -> Tensors:
    with tempfile.TemporaryDirectory() as scratch:
        outputs = Path(scratch, "out.safetensors")
        command = [arguments.kernel_run, ROOT / SMOL_QKV.source, "--backend", arguments.backend]
        subprocess.run([*command, "--inputs", arguments.layer, "--outputs", outputs], check=True)
        return load_file(outputs)


def check(arguments: argparse.Namespace) -> bool:
    layer = load_file(arguments.layer)
    results = run_bundle(arguments.bundles, layer) if arguments.bundles else run_program(arguments)
    verdicts = []
    for name in RESULTS:
        # The roundings are the same, so only sums in another order make a difference.
        equal = float((results[name] == layer[name]).float().mean())
        apart = recipes.worst_row_error(results[name], layer[name])
        verdicts.append(equal > 0.99 and apart < 4e-3)
        seen = f"{equal:.2%} equal transformers, the worst row {apart:.1e} apart"
        print(f"{'ok    ' if verdicts[-1] else 'FAILED'} {name}: {seen}")
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_subparsers(required=True)
    first, second = steps.add_parser("extract"), steps.add_parser("check")
    for step, function in [(first, extract), (second, check)]:
        step.add_argument("layer", type=Path, help="the .safetensors file between the two steps")
        step.set_defaults(function=function)
    first.add_argument("--model", default=MODEL, help="a name or a folder")
    first.add_argument("--index", type=int, default=15, help="which layer")
    second.add_argument("--bundles", type=Path, help="runs on the GPU, without kernel-run")
    second.add_argument("--kernel-run", type=Path, default=ROOT / "build/bin/kernel-run")
    second.add_argument("--backend", default="sim")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    return 0 if arguments.function(arguments) else 1


if __name__ == "__main__":
    sys.exit(main())
