"""Generates text with one process for each GPU.

    torchrun --nproc-per-node 2 examples/distributed/generate.py Qwen/Qwen3-30B-A3B --by experts

Each rank reads the checkpoint and keeps its own part of every layer. All ranks take the same
tokens, and two all-reduces in each layer give them the same hidden states, and so the same logits.
"""

import argparse
import os

import torch
import torch.distributed as dist
import transformers

import kiln_torch


def main(words: list[str] | None = None) -> torch.Tensor:
    """Returns the logits of each step."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a folder, or a model of the hub")
    parser.add_argument("--by", choices=["tensor", "experts"], default="tensor")
    parser.add_argument("--prompt", default="The capital of France is")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--quantize")
    parser.add_argument("--simulate", action="store_true", help="use gloo and the simulator")
    arguments = parser.parse_args(words)

    if not arguments.simulate:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    if not dist.is_initialized():
        dist.init_process_group("gloo" if arguments.simulate else "nccl")
    model = kiln_torch.from_pretrained(
        arguments.checkpoint,
        simulate=arguments.simulate,
        quantize=arguments.quantize,
        tensor_parallel=dist.group.WORLD if arguments.by == "tensor" else None,
        expert_parallel=dist.group.WORLD if arguments.by == "experts" else None,
        quiet=dist.get_rank() != 0,
    )

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.checkpoint)
    prompt = tokenizer(arguments.prompt, return_tensors="pt").to(model.device)
    # To sample instead, give every rank the same seed.
    result = model.generate(
        **prompt,
        do_sample=False,
        max_new_tokens=arguments.tokens,
        output_logits=True,
        return_dict_in_generate=True,
    )
    if dist.get_rank() == 0:
        print(tokenizer.decode(result.sequences[0]))
    return torch.cat(result.logits)


if __name__ == "__main__":
    main()
    dist.destroy_process_group()
