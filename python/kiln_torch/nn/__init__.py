"""Modules for training, whose forward and backward passes are Kiln's kernels."""

from kiln_torch.nn import functional
from kiln_torch.nn.modules import FP8Linear, GatedMLP, LayerNorm, RMSNorm

__all__ = ["FP8Linear", "GatedMLP", "LayerNorm", "RMSNorm", "functional"]
