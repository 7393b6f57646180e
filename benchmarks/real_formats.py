"""Quantizes the MLP of a layer of SmolLM2-135M-Instruct to each narrow format, with Kiln itself.

The weights' bytes must be those of the format's own library. Kiln then runs the MLP on them and on
the layer's real activations, beside PyTorch on the weights as that library widens them.
`real_input.py extract` saves the layer. With `build --simulate`, `check` needs no GPU.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

import formats
import kiln_torch
import recipes
from table import ROOT, select

NAMES = ["int4", "int4_zeros", "int8", "mxfp4", "mxfp4_up", "nvfp4", "mxfp8"]
# K and N of each product.
WEIGHTS = {"gate": (576, 1536), "up": (576, 1536), "down": (1536, 576)}


def write_mlp(cast: formats.Cast) -> str:
    x = "tensor<?x576xbf16>"
    arguments, body, wide = [f"%x: {x}"], [], []
    for name, (k, n) in WEIGHTS.items():
        scales = f"{k // cast.group}x{n}"
        parts = {"q": f"{k}x{n}x{cast.code}", "s": f"{scales}x{cast.scale}"}
        parts |= {"z": f"{scales}x{cast.code}"} if cast.zeros else {}
        parts |= {"g": "1x1xf32"} if cast.has_global else {}
        for part, kind in parts.items():
            layout = "" if part == "g" else " {kernel.layout = #kernel.layout<col_major>}"
            arguments.append(f"%{part}_{name}: tensor<{kind}>{layout}")
        options = f"zero(%z_{name}) " * cast.zeros + f"global(%g_{name}) " * cast.has_global
        wide.append(f"tensor<{k}x{n}xbf16>")
        types = ", ".join(f"tensor<{kind}>" for kind in parts.values())
        body.append(
            f"  %{name} = kernel.dequantize %q_{name}, %s_{name} {options}block({cast.group}, 1)"
            f" : ({types}) -> {wide[-1]}\n"
        )
    return (
        f"func.func @mlp({', '.join(arguments)}) -> {x} {{\n{''.join(body)}"
        "  %y = kernel.gated_mlp %x, %gate, %up, %down activation(silu) round_activation\n"
        f"      : ({x}, {', '.join(wide)}) -> {x}\n  return %y : {x}\n}}\n"
    )


def build(name: str, arguments: argparse.Namespace) -> bool:
    cast, source = formats.CASTS[name], arguments.bundles / f"smol_{name}.mlir"
    source.parent.mkdir(parents=True, exist_ok=True)
    quantizers = [cast.write_quantizer(f"quantize_{k}", k) for k in (576, 1536)]
    source.write_text("".join(quantizers) + write_mlp(cast), encoding="utf-8")
    command = [arguments.compiler, source, "--target", arguments.target, "--emit=shared"]
    command += ["-o", arguments.bundles] + ["--simulate"] * arguments.simulate
    return subprocess.run(command, check=False).returncode == 0


def check(name: str, arguments: argparse.Namespace) -> bool:
    cast, manifest = formats.CASTS[name], arguments.bundles / f"smol_{name}.json"
    device = "cpu" if json.loads(manifest.read_text(encoding="utf-8"))["simulated"] else "cuda"
    bundle, layer = kiln_torch.load(manifest), load_file(arguments.layer)
    x, exact = (layer[key][: arguments.tokens] for key in ("normed", "exact"))

    operands, widened, differing = [], [], 0
    for projection, (k, _) in WEIGHTS.items():
        weight = next(t for key, t in layer.items() if key.endswith(f"{projection}_proj.weight"))
        g = cast.find_global(weight)
        theirs = cast.run(weight, g)
        ours = bundle[f"quantize_{k}"](weight.to(device), g.to(device))
        differing += sum(formats.count_differences(tuple(t.cpu() for t in ours), theirs))
        operands += [part.t() for part in ours] + [g.to(device)] * cast.has_global
        assert theirs.widen
        widened.append(theirs.widen())

    def linear(a: Tensor, w: Tensor) -> Tensor:
        return F.linear(a.float(), w.float()).to(a.dtype)

    gate, up, down = widened
    expected = linear(F.silu(linear(x, gate)) * linear(x, up), down)
    y = bundle["mlp"](x.to(device), *operands).cpu()
    apart = recipes.worst_row_error(y, expected)
    errors = [float((t.double() - exact).norm() / exact.norm()) for t in (y, expected)]
    whole = float((y.float() - expected).norm() / expected.float().norm())
    # One hidden value can be a third of its row, and at a tie it may round the other way.
    holds = differing == 0 and apart < 2**-7 and whole < 1e-3
    print(
        f"{'ok    ' if holds else 'FAILED'} {name}: {differing} bytes differ from the library's; "
        f"the result is {whole:.1e} from its own, and {apart:.1e} in the worst row; "
        "error against the bf16 weights "
        f"{errors[0]:.4f}, the library's {errors[1]:.4f}",
        flush=True,
    )
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_subparsers(required=True)
    first, second = steps.add_parser("build"), steps.add_parser("check")
    for step, function in [(first, build), (second, check)]:
        step.add_argument("--bundles", type=Path, required=True)
        step.add_argument("--only", nargs="+", default=[], help=", ".join(NAMES))
        step.set_defaults(function=function)
    first.add_argument("--compiler", type=Path, default=ROOT / "build/bin/kernel-compile")
    first.add_argument("--target", default="sm_90a")
    first.add_argument("--simulate", action="store_true")
    second.add_argument("layer", type=Path, help="from 'real_input.py extract'")
    second.add_argument("--tokens", type=int, default=256)
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    outcomes = [arguments.function(name, arguments) for name in select(NAMES, arguments.only)]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
