"""Tensors of integers, and stacks of matrices."""

import torch
from common import CallsCase, kernels, make

from kiln_torch import KilnError


class Experts(CallsCase):
    def setUp(self):
        self.x, self.logits = make(9, 64), make(9, 4, dtype=torch.float32)
        self.p, self.ids = self.logits.softmax(1).topk(2)

    def test_ids_come_back_as_integers(self):
        ids, p = kernels.choose(self.logits)
        torch.testing.assert_close(ids, self.ids.int())
        torch.testing.assert_close(p, self.p)

    def test_a_stack_of_linear_weights_is_passed_transposed(self):
        weight = make(4, 64, 64) / 8
        for stack in weight, torch.cat([weight, weight], 2)[:, :, 64:]:
            y = kernels.mixture(self.x, stack.transpose(1, 2), self.ids, self.p)
            slots = torch.einsum("mk,msnk->msn", self.x.float(), weight[self.ids].float())
            expected = (slots * self.p.unsqueeze(2)).sum(1)
            torch.testing.assert_close(y.float(), expected, rtol=2**-6, atol=2**-6)

    def test_refusals_name_the_argument(self):
        stack = make(8, 64, 64).transpose(1, 2)
        with self.assertRaisesRegex(KilnError, "'ids' has type torch.int32"):
            kernels.mixture(self.x, stack[:4], self.ids.int(), self.p)
        with self.assertRaisesRegex(KilnError, r"'w' has strides \(8192, 1, 64\)"):
            kernels.mixture(self.x, stack[::2], self.ids, self.p)
