"""Imported folders as kernels: on the simulator, in a bundle, and in python-free/."""

import json
import os
import unittest

import torch
from common import Case, copy, fresh, load, make, save
from families import tiny
from test_formats import of_base


class Kernels(Case):
    def test_entries_on_the_simulator(self):
        checkpoint, seen = tiny("qwen3")
        self.compare(self.imported(checkpoint), seen, 4e-3, layers=[1], backend="sim")

    def test_qkv_writes_paged_caches(self):
        checkpoint, seen = tiny("qwen3")
        folder = self.imported(checkpoint, "--cache", "4x8", "--only", "qkv")
        self.assertNotIn("@mlp", (folder / "model.mlir").read_text())
        slots, before = torch.randperm(32)[:12], torch.randn(4, 2, 8, 64).bfloat16()
        inputs = {"slots": slots, "keys": before, "values": before}
        results = self.call(folder, 1, "qkv", inputs | {n: seen[1][n] for n in ("x", "positions")})
        for name, rows in ("new_keys", seen[1]["k"]), ("new_values", seen[1]["v"]):
            actual, old = (t.transpose(1, 2).reshape(32, -1) for t in (results[name], before))
            self.close(actual, old.index_copy(0, slots, rows), 2e-3)

    def test_experts_on_the_simulator(self):
        for (checkpoint, seen), tolerance in (tiny("gpt_oss"), 1e-2), (of_base("AWQ"), 1e-2):
            y = self.call(
                self.imported(checkpoint, "--arrange"),
                1,
                "mlp",
                {"x": seen[1]["middle"]},
                backend="sim",
            )["y"]
            self.close(y, seen[1]["y"], tolerance, strays=1)

    def test_a_checked_bundle(self):
        checkpoint, out = save(make("llama", hidden_size=64, num_hidden_layers=1)), fresh()
        command = ["kernel-compile", self.imported(checkpoint), "--target", "sm_90a", "--check"]
        report = self.tool(*command, "-o", out)
        self.assertEqual(report.count(": ok: "), 5)
        entries = json.loads((out / "model.json").read_text())["entries"]
        self.assertEqual([entry["name"] for entry in entries], ["qkv", "attention_out", "mlp"])
        (checkpoint / "model.safetensors").unlink()
        out = fresh()
        self.assertIn("nothing was written", self.tool(*command, "-o", out, status=1))
        self.assertFalse(out.exists())


class Program:
    def build(self, checkpoint):
        """Builds python-free/ against an installed Kiln. Gives its command, and its weights."""
        prefix, out = fresh(), fresh()
        folder = self.imported(checkpoint, "--head", "--weights")
        self.tool("cmake", "--install", os.environ["KILN_BUILD"], "--prefix", prefix)
        options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DMODEL={folder}", "-DSIMULATE=ON"]
        options += ["-DCMAKE_C_FLAGS=-Wall -Wextra -Werror", "-G", "Ninja"]
        self.tool("cmake", "-S", os.environ["KILN_ROOT"] + "/python-free", "-B", out, *options)
        self.tool("cmake", "--build", out)
        return [
            "env",
            f"LD_LIBRARY_PATH={prefix}/lib/kiln/sim",
            out / "generate",
        ], folder / "weights.safetensors"


@unittest.skipUnless("KILN_BUILD" in os.environ, "a user's program cannot load a sanitized driver")
class PythonFree(Program, Case):
    def test_greedy_tokens(self):
        checkpoint = save(make("llama", hidden_size=64, intermediate_size=64))
        prompt = [3, 14, 15, 9, 26]
        expected = load(checkpoint).generate(
            torch.tensor([prompt]), do_sample=False, max_new_tokens=6
        )
        expected = expected[0, len(prompt) :].tolist()
        self.assertGreater(len(set(expected)), 3)
        generate, weights = self.build(checkpoint)
        printed = self.tool(*generate, "-n", 6, weights, *prompt)
        self.assertEqual([int(word) for word in printed.splitlines()[0].split()], expected)

        vocabulary = fresh()
        vocabulary.write_text(json.dumps({'\u0120"caf\u00c3\u00a9"': expected[0]}))
        self.assertIn(
            ' "café"\n', self.tool(*generate, "-v", vocabulary, "-e", expected[1], weights, *prompt)
        )
        needed = self.tool("llvm-readelf", "--needed-libs", generate[-1]).split()
        self.assertEqual([name for name in needed if ".so" in name], ["libc.so.6", "libm.so.6"])

        other = self.imported(
            copy(checkpoint, rope_parameters={"rope_theta": 77}), "--head", "--weights"
        )
        error = self.tool(*generate, other / "weights.safetensors", 1, status=1)
        self.assertIn("was not made for this program", error)
        self.assertIn(
            "a token is a number from 0 to 63", self.tool(*generate, weights, 64, status=1)
        )
        weights.write_bytes(weights.read_bytes()[:-2])
        self.assertIn(
            "is not as long as its header says", self.tool(*generate, weights, 1, status=1)
        )
