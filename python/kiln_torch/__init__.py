"""Calls kernels that Kiln compiled from PyTorch.

kiln_torch.accelerate(model)

kernels = kiln_torch.load("out/rms_norm.json")
y = kernels.rms_norm(x, w)
"""

from kiln_torch import experts, nn
from kiln_torch.accelerating import accelerate, from_pretrained
from kiln_torch.bundle import Bundle, load
from kiln_torch.entry import Entry
from kiln_torch.signature import Buffer, KilnError

__all__ = ["Buffer", "Bundle", "Entry", "KilnError", "accelerate", "from_pretrained", "load", "nn"]

experts.register()
