"""KILN_TEST_BUNDLE names the manifest of kernels.mlir, for a GPU or for the simulator."""

import json
import os
import unittest
from pathlib import Path

import torch

import kiln_torch

MANIFEST = Path(os.environ["KILN_TEST_BUNDLE"])
SIMULATED = json.loads(MANIFEST.read_text())["simulated"]
DEVICE = "cpu" if SIMULATED else "cuda"
kernels = kiln_torch.load(MANIFEST)

needs_gpu = unittest.skipIf(SIMULATED, "needs a GPU")


def make(*shape, dtype=torch.bfloat16, device=DEVICE):
    return torch.randn(shape, device=device).to(dtype)


def make_weight():
    return make(256, dtype=torch.float32)


@unittest.skipUnless(SIMULATED or torch.cuda.is_available(), "needs a GPU, or a simulated bundle")
class CallsCase(unittest.TestCase):
    """For tests that launch kernels."""

    def assert_normed(self, y, x, w):
        expected = torch.nn.functional.rms_norm(x.float(), (256,), w, 1e-6)
        torch.testing.assert_close(y.float(), expected, rtol=2**-7, atol=1e-6)
