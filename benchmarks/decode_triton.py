"""Attention over a short cache as one dependent launch, as a serving engine would have it."""

# mypy: allow-untyped-defs, allow-incomplete-defs
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def attention_kernel(
    q, k, v, mask, sinks, out, scale,
    group: tl.constexpr, length: tl.constexpr, room: tl.constexpr, size: tl.constexpr,
):  # fmt: skip
    gdc_wait()
    gdc_launch_dependents()
    head = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    rows, tokens, columns = tl.arange(0, 16), tl.arange(0, room), tl.arange(0, size)
    is_row, is_token = rows < group, tokens < length
    own = (head * group + rows[:, None]) * size + columns
    cached = (head * length + tokens[:, None]) * size + columns
    queries = tl.load(q + own, is_row[:, None], 0.0)
    keys = tl.load(k + cached, is_token[:, None], 0.0)
    values = tl.load(v + cached, is_token[:, None], 0.0)
    bias = tl.load(mask + tl.program_id(1) * length + tokens, is_token, float("-inf"))
    scores = tl.dot(queries, tl.trans(keys)) * scale + bias[None, :].to(tl.float32)
    largest = tl.max(scores, 1)
    weights = tl.exp(scores - largest[:, None])
    total = tl.sum(weights, 1)
    if sinks is not None:
        sink = tl.load(sinks + tl.program_id(0) * group + rows, is_row, 0.0)
        total += tl.exp(sink.to(tl.float32) - largest)
    result = tl.dot(weights.to(values.dtype), values) / total[:, None]
    tl.store(out + own, result.to(values.dtype), is_row[:, None])


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float, sinks: Tensor | None
) -> Tensor:
    batch, heads, length, size = k.shape
    out, sizes = q.new_empty(q.shape), (q.shape[2], length, triton.next_power_of_2(length), size)
    attention_kernel[heads, batch](q, k, v, mask, sinks, out, scale, *sizes, launch_pdl=True)
    return out
