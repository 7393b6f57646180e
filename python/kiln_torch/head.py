"""Kiln's GEMM in place of that of a model's head."""

from typing import Any

import torch
from torch import Tensor, nn

from kiln_torch.compiling import compile_cached
from kiln_torch.entry import Entry
from kiln_torch.layers import Grafted
from kiln_torch.nn.tracing import ELEMENTS
from kiln_torch.signature import KilnError

PROGRAM = """!x = tensor<?x{1}x{2}>
!w = tensor<{1}x{0}x{2}>
!y = tensor<?x{0}x{2}>
func.func @head(%x: !x, %w: !w {{kernel.layout = #kernel.layout<col_major>}}) -> !y {{
  %y = kernel.matmul %x, %w : (!x, !w) -> !y
  return %y : !y
}}
"""


class Head(Grafted):
    """The weight stays a Linear's, and so stays tied to any embeddings."""

    def forward(self, x: Tensor) -> Tensor:
        logits = self.entry(x.reshape(-1, self.in_features).contiguous(), self.weight.T)
        return logits.view(*x.shape[:-1], self.out_features)


def compile_head(head: Any, device: torch.device) -> Entry:
    if type(head) is not nn.Linear or head.bias is not None or "forward" in vars(head):
        raise KilnError("head=True needs a head that is a plain Linear without a bias")
    weight = head.weight
    if weight.device.type not in ("meta", device.type) or not weight.is_contiguous():
        raise KilnError("head=True needs the head's weight to be contiguous, and with the layers")
    program = PROGRAM.format(*weight.shape, ELEMENTS[weight.dtype])
    bundle = compile_cached(program, device=device, name="head")
    bundle.dependent_launch = True
    return bundle["head"]
