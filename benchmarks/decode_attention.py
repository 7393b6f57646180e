"""Attention for one new token, which every contender of decode_step.py gets.

A KV head's queries count as its tokens, so that the cache is not copied for each of them.
transformers does the same only in some releases, and never under torch.compile.
"""

import functools
from typing import Any

import torch
import transformers
from torch import Tensor


def attend_with_sinks(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float, sinks: Tensor
) -> Tensor:
    scores = (q @ k.mT).float() * scale + mask
    total = scores.logsumexp(-1, keepdim=True).logaddexp(sinks.view(*q.shape[1:3], 1).float())
    return (scores - total).exp().to(v.dtype) @ v


@functools.cache
def compile_sinks() -> Any:
    return torch.compile(attend_with_sinks, dynamic=False)


def attend_in_pytorch(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float, sinks: Tensor | None
) -> Tensor:
    if sinks is None:
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=scale)
    return (compile_sinks() if q.is_cuda else attend_with_sinks)(
        q, k, v, mask, scale, sinks.detach()
    )


def attend_in_triton(*arguments: Any) -> Tensor:
    from decode_triton import attend

    return attend(*arguments)


KINDS = {"pytorch": attend_in_pytorch, "triton": attend_in_triton}
chosen = "pytorch"


# An operator, so that a compiled layer serves both kinds.
@torch.library.custom_op("decode::attend", mutates_args=())
def run_chosen(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float, sinks: Tensor | None
) -> Tensor:
    return KINDS[chosen](q, k, v, mask, scale, sinks).contiguous()


run_chosen.register_fake(lambda q, *_: q.new_empty(q.shape))


def attend(module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, **options: Any) -> Any:
    packed = q.reshape(*k.shape[:2], -1, q.shape[-1]).contiguous()
    attended = run_chosen(packed, k, v, mask, options["scaling"], options.get("s_aux"))
    return attended.view(len(q), 1, *q.shape[1::2]), None


transformers.AttentionInterface.register("packed", attend)


def compare_kinds(cache: tuple[int, ...], heads: int, with_sinks: bool) -> float:
    """The relative difference on random data. It also compiles both for these sizes."""
    global chosen
    batch, kv_heads, length, size = cache
    shapes = (
        (batch, kv_heads, heads // kv_heads, size),
        cache,
        cache,
        (batch, 1, 1, length),
        [heads],
    )
    *tensors, sinks = (torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes)
    arguments = *tensors, size**-0.5, sinks if with_sinks else None
    chosen = "triton"
    ours = run_chosen(*arguments).float()
    chosen = "pytorch"
    theirs = run_chosen(*arguments).float()
    return ((ours - theirs).norm() / theirs.norm()).item()
