"""Holds accelerated models of the hub to transformers, on a GPU or on the simulator.

tokens MODEL: the greedy answer to a question, token by token.
perplexity MODEL: in each format, beside the same recipe in PyTorch.
"""

import argparse
import math
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

import kiln_torch
from model_recipes import Recipe

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
STANDARD_ERRORS, DIVERGENCES = 3, 1.5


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


def predict(model: Any, tokens: Tensor) -> Tensor:
    """The logarithm of each next token's probability, for the whole vocabulary."""
    return model(tokens.to(model.device)).logits[0, :-1].float().log_softmax(-1)


def compare_perplexities(arguments: argparse.Namespace, tokenizer: Any) -> bool:
    """A rounding that falls otherwise spreads through the layers, and so moves every prediction.

    How far is measured on PyTorch itself, by adding its products in f64 in place of f32. Kiln must
    be nearly as close to the recipe as that, in its predictions and in its perplexity.
    """
    text = " ".join(arguments.text.read_text(encoding="utf-8").split())
    tokens = tokenizer(text, return_tensors="pt")["input_ids"][:, : arguments.count]
    agree = True
    for name in arguments.formats:
        model, recipe, predictions = load(arguments), None if name == "bf16" else name, []
        for sums in torch.float32, torch.float64:
            with Recipe(recipe, [model.lm_head.weight], sums):
                predictions.append(predict(model, tokens))
        start = time.process_time()
        kiln_torch.accelerate(model, simulate=arguments.simulate, quantize=recipe, quiet=True)
        predictions.append(predict(model, tokens))
        losses = [-each.gather(1, tokens[0, 1:, None].to(each.device)) for each in predictions]
        wanted, *others = predictions
        wide, ours = [(wanted.exp() * (wanted - other)).sum(1).mean().item() for other in others]
        error = (losses[1] - losses[0]).std().item() / math.sqrt(len(wanted))
        theirs_32, theirs_64, kiln = (loss.mean().exp().item() for loss in losses)
        print(
            f"{name}, on {tokens.shape[1]} tokens: PyTorch {theirs_32:.3f}, with sums in f64 "
            f"{theirs_64:.3f}, Kiln {kiln:.3f}; standard error {error:.2%}; KL divergence from the "
            f"first {wide:.5f} and {ours:.5f} ({time.process_time() - start:.0f} s of CPU)",
            flush=True,
        )
        agree &= abs(math.log(kiln / theirs_32)) < STANDARD_ERRORS * error
        agree &= ours < DIVERGENCES * wide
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
