"""Holds each row of the table in docs/formats.md to the bytes of the library that it names.

    narrow.py --program > narrow.mlir
    KILN_TEST_BUNDLE=out/narrow.json narrow.py -v

It needs benchmarks/ on PYTHONPATH. A library that is not installed is skipped. The libraries run on
the CPU, wherever the bundle does.
"""

import json
import os
import sys
import unittest
from pathlib import Path

import torch

import formats
import kiln_torch

# Neither fills the tiles of swizzled scales, and a row has an odd number of zero points.
ROWS, COLUMNS = 133, 192


def make_inputs(with_zeros):
    """Magnitudes that differ by block; then small integers, which are full of ties."""
    generator = torch.Generator().manual_seed(0)

    def integers(low, high, *shape):
        return torch.randint(low, high, shape, generator=generator).float()

    for exponent in (-4, 3):
        sizes = torch.exp2(exponent + integers(-2, 4, ROWS, COLUMNS // 64))
        yield torch.randn(ROWS, COLUMNS, generator=generator) * sizes.repeat_interleave(64, 1)
    for largest in (24, 30, 56):
        yield integers(-largest, largest + 1, ROWS, COLUMNS)
    if with_zeros:
        yield integers(-9, 10, ROWS, COLUMNS) * integers(0, 2, ROWS, 1)


class Formats(unittest.TestCase):
    def test_every_row_has_a_cast(self):
        self.assertEqual(set(formats.read_table()), {cast.row for cast in formats.CASTS.values()})

    def compare(self, name, cast):
        manifest = Path(os.environ["KILN_TEST_BUNDLE"])
        device = "cpu" if json.loads(manifest.read_text())["simulated"] else "cuda"
        entry = kiln_torch.load(manifest)[name]
        for index, x in enumerate(make_inputs(with_zeros=cast.row.startswith("torchao"))):
            x = x.bfloat16()
            g = cast.find_global(x)
            try:
                theirs = cast.run(x, g)
            except ModuleNotFoundError as error:
                if error.name not in ("torchao", "vllm", "compressed_tensors"):
                    raise
                self.skipTest(f"{error.name} is not installed")
            ours = tuple(part.cpu() for part in entry(x.to(device), g.to(device)))
            differences = formats.count_differences(ours, theirs)
            self.assertEqual(differences, [0] * len(ours), f"input {index}")


def add_test(name, cast):
    setattr(Formats, f"test_{name}", lambda self: self.compare(name, cast))


for item in formats.CASTS.items():
    add_test(*item)

if __name__ == "__main__":
    if sys.argv[1:] == ["--program"]:
        print("".join(cast.write_quantizer(name, COLUMNS) for name, cast in formats.CASTS.items()))
    else:
        unittest.main()
