"""Holds accelerated models of the hub to transformers, on a GPU or on the simulator.

tokens MODEL: the greedy answer to a question, token by token.
perplexity MODEL: in each format, beside the same recipe in PyTorch.
"""

import argparse
import functools
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

import kiln_torch

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
GROUP = 128


def load(arguments: argparse.Namespace) -> Any:
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)
    return model if arguments.simulate else model.cuda()


def compare_tokens(arguments: argparse.Namespace, tokenizer: Any) -> bool:
    model = load(arguments)
    prompt = tokenizer.apply_chat_template(
        QUESTION, add_generation_prompt=True, return_tensors="pt"
    )
    if arguments.prompt:
        prompt = tokenizer(arguments.prompt, return_tensors="pt")
    length, answers = prompt["input_ids"].shape[1], []
    for name in "transformers", "Kiln":
        if name == "Kiln":
            kiln_torch.accelerate(model, simulate=arguments.simulate)
        tokens = model.generate(
            **prompt.to(model.device), do_sample=False, max_new_tokens=arguments.count
        )
        answers.append(tokens[0, length:].tolist())
        print(
            f"{name}, after {length} tokens: {answers[-1]} {tokenizer.decode(answers[-1])!r}",
            flush=True,
        )
    return answers[0] == answers[1]


def round_blocks(x: Tensor, rows: int, recipe: str) -> Tensor:
    """A matrix as its codes and scales stand for it, in f32."""
    padded = torch.nn.functional.pad(x, (0, -x.shape[1] % GROUP, 0, -x.shape[0] % rows))
    blocks = padded.unflatten(1, (-1, GROUP)).unflatten(0, (-1, rows))
    amax = blocks.abs().amax((1, 3), keepdim=True).clamp(min=1e-12)
    if recipe == "fp8":
        scales = amax.float() / 448
        rounded = (blocks / scales).to(torch.float8_e4m3fn).float() * scales
    else:
        scales = amax / 7.5
        rounded = ((blocks / scales).round().clamp(-8, 7) * scales).float()
    return rounded.reshape(padded.shape)[: x.shape[0], : x.shape[1]]


def multiply(x: Tensor, weight: Tensor, recipe: str) -> Tensor:
    rows = round_blocks(x[0], 1, recipe) if recipe == "fp8" else x[0].float()
    return (rows @ weight.T).to(x.dtype)[None]


def imitate(model: Any, recipe: str) -> None:
    for module in model.model.layers.modules():
        if isinstance(module, torch.nn.Linear):
            weight = round_blocks(module.weight, GROUP if recipe == "fp8" else 1, recipe)
            module.forward = functools.partial(multiply, weight=weight, recipe=recipe)


def compare_perplexities(arguments: argparse.Namespace, tokenizer: Any) -> bool:
    text = " ".join(arguments.text.read_text(encoding="utf-8").split())
    tokens = tokenizer(text, return_tensors="pt")["input_ids"][:, : arguments.count]
    agree = True
    for recipe in arguments.formats:
        figures = []
        for is_kiln in False, True:
            model, start = load(arguments), time.process_time()
            quantize = None if recipe == "bf16" else recipe
            if is_kiln:
                kiln_torch.accelerate(
                    model, simulate=arguments.simulate, quantize=quantize, quiet=True
                )
            elif quantize:
                imitate(model, recipe)
            tokens = tokens.to(model.device)
            figures.append(model(tokens, labels=tokens).loss.exp().item())
        seconds = time.process_time() - start
        print(
            f"{recipe}, on {tokens.shape[1]} tokens: PyTorch {figures[0]:.3f}, "
            f"Kiln {figures[1]:.3f} ({seconds:.0f} s of CPU)",
            flush=True,
        )
        # FP8's roundings move each token's loss at random, which a longer text averages out.
        agree &= abs(figures[1] / figures[0] - 1) < 0.5 / tokens.shape[1] ** 0.5
    return agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["tokens", "perplexity"])
    parser.add_argument("model")
    parser.add_argument("--simulate", action="store_true")
    parser.add_argument("--count", type=int, help="of tokens (default: 8 new ones, or 512 of text)")
    parser.add_argument("--prompt", help="a text to continue, in place of the question")
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[1] / "LICENSE")
    formats = ["bf16", "fp8", "int4"]
    parser.add_argument("--formats", nargs="+", choices=formats, default=formats)
    arguments = parser.parse_args()
    arguments.count = arguments.count or (8 if arguments.task == "tokens" else 512)
    torch.set_grad_enabled(False)
    compare = compare_tokens if arguments.task == "tokens" else compare_perplexities
    return (
        0 if compare(arguments, transformers.AutoTokenizer.from_pretrained(arguments.model)) else 1
    )


if __name__ == "__main__":
    sys.exit(main())
