"""Calls kernels that Kiln compiled from PyTorch.

kernels = kiln_torch.load("out/rms_norm.json")
y = kernels.rms_norm(x, w)
"""

from kiln_torch import nn
from kiln_torch.bundle import Bundle, load
from kiln_torch.entry import Entry
from kiln_torch.signature import Buffer, KilnError

__all__ = ["Buffer", "Bundle", "Entry", "KilnError", "load", "nn"]
