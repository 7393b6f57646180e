"""Weights in the arranged layouts."""

import json

import torch
from common import DEVICE, MANIFEST, CallsCase, kernels, make

from kiln_torch import KilnError, arranging
from kiln_torch.signature import Buffer, is_arranged


class Arranging(CallsCase):
    def test_an_arranged_weight_multiplies_as_its_plain_form_says(self):
        x, scales = make(3, 256), make(40, 2).abs() / 64
        packed = torch.randint(0, 256, (40, 128), dtype=torch.uint8, device=DEVICE)
        codes = torch.stack([packed & 15, packed >> 4], dim=-1).flatten(1)
        weight = ((codes.float() - 8) * scales.float().repeat_interleave(128, 1)).bfloat16()
        entry = kernels.int4_linear
        y = entry(x, entry.arrange("q", packed.t()), entry.arrange("s", scales.t()))
        torch.testing.assert_close(y, x.float() @ weight.float().t(), rtol=1e-4, atol=1e-4)

    def test_the_bytes_are_those_of_the_bundles_own_function(self):
        manifest = json.loads(MANIFEST.read_text())
        entry = next(fields for fields in manifest["entries"] if fields["name"] == "every_layout")
        for fields in filter(is_arranged, entry["arguments"]):
            with self.subTest(fields["name"]):
                buffer = Buffer.parse(fields | {"layout": fields["plain_layout"], "pad": 1})
                plain = buffer.allocate(0, torch.device(DEVICE))
                data = (plain.mT if buffer.column_major else plain).view(torch.uint8)
                data.random_(
                    *{"bf16": (9, 68), "f8E8M0FNU": (11, 145)}.get(fields["type"], (0, 256))
                )
                expected = arranging.arrange_on_host(
                    kernels.library, manifest, "every_layout", fields, plain
                )
                self.assertTrue(
                    torch.equal(kernels.every_layout.arrange(buffer.name, plain), expected)
                )

    def test_refusals_name_the_tensor(self):
        entry, scales = kernels.int4_linear, make(40, 2)
        with self.assertRaisesRegex(KilnError, "no arranged argument 'x'; it has q, s"):
            entry.arrange("x", make(3, 256))
        with self.assertRaisesRegex(KilnError, r"'s' has shape \(40, 2\), but must have \(2, 40\)"):
            entry.arrange("s", scales)
        scales[7, 1] = 4096
        with self.assertRaisesRegex(KilnError, "element 1 of line 7 of 's' is out of range"):
            entry.arrange("s", scales.t())
