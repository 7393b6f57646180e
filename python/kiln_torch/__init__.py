"""Calls kernels that Kiln compiled from PyTorch.

kiln_torch.accelerate(model)

kernels = kiln_torch.load("out/rms_norm.json")
y = kernels.rms_norm(x, w)
"""

from typing import Any

from kiln_torch import experts, nn
from kiln_torch.accelerating import accelerate, from_pretrained
from kiln_torch.bundle import Bundle, load
from kiln_torch.entry import Entry
from kiln_torch.signature import Buffer, KilnError

__all__ = ["Buffer", "Bundle", "Entry", "KilnError", "accelerate", "from_pretrained", "load", "nn"]

experts.register()


def __getattr__(name: str) -> Any:
    """`StaticCache` derives from a class of transformers, which the rest does not need."""
    if name != "StaticCache":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kiln_torch.caches import StaticCache

    return StaticCache
