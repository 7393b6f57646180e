"""Entries that write a cache where it lies."""

import torch
from common import DEVICE, CallsCase, kernels, make

from kiln_torch import KilnError


class Updating(CallsCase):
    def setUp(self):
        self.x, self.cache = make(2, 64), make(2, 4, 1, 64)
        self.slots = torch.tensor([6, 1], device=DEVICE)

    def test_only_the_slots_change_in_eager_and_in_compiled_code(self):
        expected = self.cache.flatten(0, 2).index_copy(0, self.slots, self.x)
        compiled = torch.compile(kernels.remember.update, fullgraph=True, backend="aot_eager")
        for update in kernels.remember.update, compiled:
            cache = self.cache.clone()
            self.assertTrue(torch.equal(update(self.x, cache, self.slots), self.x * 2))
            self.assertTrue(torch.equal(cache.flatten(0, 2), expected))
            self.assertGreater(cache._version, 0)

    def test_refusals(self):
        with self.assertRaisesRegex(KilnError, "norm has no cache_write"):
            kernels.norm.update(self.x)
        with self.assertRaisesRegex(KilnError, r"takes \(x, cache, slots\), but got 1"):
            kernels.remember.update(self.x)
        with self.assertRaisesRegex(KilnError, "'cache' has shape"):
            kernels.remember.update(self.x, self.cache[:1], self.slots)
        with torch.inference_mode():
            frozen = self.cache.clone()
        with self.assertRaisesRegex(KilnError, "'cache' is an inference tensor"):
            kernels.remember.update(self.x, frozen, self.slots)
