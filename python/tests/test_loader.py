"""Loading a bundle, and calling its entries."""

import copy
import ctypes
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import unittest
from pathlib import Path

import torch
from common import DEVICE, MANIFEST, SIMULATED, CallsCase, kernels, make, make_weight, needs_gpu
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import kiln_torch
from kiln_torch import KilnError

OTHER_DEVICE = "cuda" if SIMULATED else "cpu"


def run_python(code, *arguments, given=b"", **variables):
    """In a process that has loaded nothing yet."""
    command = [sys.executable, "-c", f"import kiln_torch, pickle, sys, torch\n{code}", *arguments]
    done = subprocess.run(command, input=given, env=os.environ | variables, capture_output=True)
    return (done.stdout + done.stderr).decode()


class Loading(unittest.TestCase):
    def test_entries_have_names(self):
        self.assertIs(kernels.norm, kernels["norm"])
        self.assertIs(kiln_torch.load(str(MANIFEST)), kernels)
        with self.assertRaisesRegex(AttributeError, "no entry 'nrom'; it has norm, groups"):
            kernels.nrom  # noqa: B018

    def test_unusable_bundles_are_refused(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(shutil.copy(MANIFEST, folder))
            with self.assertRaisesRegex(KilnError, "compile with --emit=shared"):
                kiln_torch.load(path)
            path.write_text(json.dumps({"version": 2}))
            with self.assertRaisesRegex(KilnError, "has version 2"):
                kiln_torch.load(path)
            path.write_text("[")
            with self.assertRaisesRegex(KilnError, "not a usable bundle"):
                kiln_torch.load(path)

    @unittest.skipIf(SIMULATED, "needs a bundle for a GPU")
    def test_real_tensors_are_checked(self):
        with self.assertRaisesRegex(KilnError, "groups: argument 'x' is on cpu.*--simulate"):
            kernels.groups(make(3, 256, device="cpu"))

    def test_max_sms_is_checked(self):
        with self.assertRaisesRegex(KilnError, "max_sms is -1"):
            kernels.max_sms = -1


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.kernels, self.norm = kernels, kernels.norm


class Copying(unittest.TestCase):
    def test_copies_of_a_module_share_its_bundle(self):
        for twin in copy.deepcopy(Layer()), pickle.loads(pickle.dumps(Layer())):
            self.assertIs(twin.kernels, kernels)
            self.assertIs(twin.norm, kernels.norm)
        self.assertIs(copy.copy(kernels), kernels)

    def test_another_process_loads_the_bundle_with_its_settings(self):
        self.addCleanup(setattr, kernels, "max_sms", 0)
        kernels.max_sms = 3
        code = "n, k = pickle.load(sys.stdin.buffer); print(n is k.norm, k.max_sms, n.op)"
        printed = run_python(code, given=pickle.dumps((kernels.norm, kernels)))
        self.assertIn(f"True 3 {kernels.norm.op}", printed)


class Forms:
    """Holds for real tensors, which the launcher checks, and for fake ones."""

    def refuses(self, words, entry, *arguments, **options):
        with self.assertRaisesRegex(KilnError, re.escape(words)):
            entry(*arguments, **options)

    def test_results_have_their_declared_layouts(self):
        q, s = kernels.groups(make(5, 256))
        self.assertEqual((q.dtype, q.shape, q.stride()), (torch.float8_e4m3fn, (5, 256), (256, 1)))
        self.assertEqual((s.dtype, s.shape, s.stride()), (torch.float32, (5, 2), (1, 8)))

    def test_m_comes_from_the_rows_and_not_from_their_blocks(self):
        scales, codes = make(2, 256, dtype=torch.float32), make(130, 256, dtype=torch.float8_e4m3fn)
        self.assertEqual(kernels.columns(scales, codes).shape, (130, 256))

    def test_refusals_name_the_argument(self):
        x, w = make(3, 256), make_weight()
        self.refuses("takes (x, w), but got 1", kernels.norm, x)
        self.refuses("argument 'w' is a float", kernels.norm, x, 1.0)
        self.refuses("argument 'w' has type torch.bfloat16", kernels.norm, x, make(256))
        self.refuses(
            "'x' has shape (3, 255), but must have (3, 256)", kernels.norm, make(3, 255), w
        )
        self.refuses("'x' has shape (256,), but must have (?, 256)", kernels.norm, make(256), w)
        self.refuses("argument 'x' has strides (1, 3)", kernels.norm, make(256, 3).t(), w)
        self.refuses("argument 'x' has strides (0, 1)", kernels.norm, make(256).expand(3, 256), w)
        self.refuses("'x' has strides (512, 1)", kernels.groups, make(3, 512).narrow(1, 0, 256))
        self.refuses("result 'y' has shape (4, 256)", kernels.norm, x, w, out=[make(4, 256)])
        self.refuses("has 1 results, but out has 2", kernels.norm, x, w, out=[x, x])
        self.refuses("out is a tensor, but must be a list", kernels.norm, x, w, out=x)
        self.refuses("out is a tensor", kernels.norm, x, w, out=torch.zeros(1))
        self.refuses("argument 'w' requires a gradient", kernels.norm, x, w.requires_grad_())


class OnFakeTensors(Forms, unittest.TestCase):
    def run(self, result=None):
        with FakeTensorMode():
            return super().run(result)

    def test_the_device_is_checked(self):
        w = torch.empty(256, device=OTHER_DEVICE)
        self.refuses(f"'w' is on {OTHER_DEVICE}", kernels.norm, make(3, 256), w)

    def test_a_traced_call_is_one_operator(self):
        graph = make_fx(lambda x: kernels.groups(x)[1], tracing_mode="fake")(make(5, 256)).graph
        calls = [node for node in graph.nodes if isinstance(node.target, torch._ops.OpOverload)]
        self.assertEqual([node.target for node in calls], [kernels.groups.op])


class Calls(Forms, CallsCase):
    def test_narrow_types_are_bytes(self):
        # Each row's codes are 1.0 and -6.0 in turn, in the first half of a wider buffer.
        q = torch.full((33, 256), 0xF2, dtype=torch.uint8, device=DEVICE)[:, :128]
        s = torch.full((128, 8), 127, dtype=torch.uint8, device=DEVICE)
        s.view(-1)[512 + 4 + 1] = 130  # Scale 5 of row 32.
        expected = torch.tensor([1.0, -6.0], device=DEVICE).repeat(33, 128).bfloat16()
        expected[32, 160:192] *= 8
        typed = s.view(torch.float8_e8m0fnu), q.view(torch.float4_e2m1fn_x2)
        for arguments in ((s, q), typed):
            self.assertTrue(torch.equal(kernels.from_mxfp4(*arguments), expected))
        with self.assertRaisesRegex(KilnError, r"'s' has shape \(33, 8\), but must have \(128, 8"):
            kernels.from_mxfp4(s[:33], q)

    def test_a_view_is_normed_in_place(self):
        joined, w = make(37, 512), make_weight()
        before, half = joined.clone(), joined[:, 256:]
        kernels.norm(half, w, out=[half])
        self.assert_normed(half, before[:, 256:], w)
        self.assertTrue(torch.equal(joined[:, :256], before[:, :256]))

    def test_codes_and_padded_scales_have_their_bytes(self):
        x = make(5, 256)
        codes, scales = kernels.groups(x)
        groups = x.float().unflatten(1, (2, 128))
        amax = groups.abs().amax(2)
        factors = torch.full_like(amax, 448) / amax
        expected = (groups * factors.unsqueeze(2)).flatten(1).clamp(-448, 448).to(codes.dtype)
        self.assertTrue(torch.equal(codes.view(torch.uint8), expected.view(torch.uint8)))
        self.assertTrue(torch.equal(scales, factors.reciprocal()))

    def test_a_workspace_is_provided(self):
        x = make(37, 256)
        x[20, 7] = 896
        self.assertEqual(kernels.whole(x)[1].item(), 2)

    def test_no_rows(self):
        self.assertEqual(kernels.norm(make(0, 256), make_weight()).shape, (0, 256))

    def test_the_stub_has_the_last_word(self):
        x = make(4, 256)
        with self.assertRaisesRegex(KilnError, "overlap"):
            kernels.norm(x[:3], make_weight(), out=[x[1:]])

    def test_a_new_thread_needs_no_preparation(self):
        x, w, y = make(3, 256), make_weight(), make(3, 256)
        thread = threading.Thread(target=lambda: kernels.norm(x, w, out=[y]))
        thread.start()
        thread.join()
        self.assert_normed(y, x, w)

    @needs_gpu
    def test_a_call_follows_the_current_stream(self):
        x, w, stream = make(3, 256), make_weight(), torch.cuda.Stream()
        fresh = make(3, 256)
        kernels.norm(x, w)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10**8)
            y = kernels.norm(x.copy_(fresh), w)
        torch.cuda.synchronize()
        self.assert_normed(y, fresh, w)

    def test_a_parameter_needs_no_grad_mode(self):
        x, w = make(3, 256), torch.nn.Parameter(make_weight())
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                self.assert_normed(kernels.norm(x, w), x, w)

    @needs_gpu
    def test_a_graph_replays_on_new_inputs(self):
        x, graph = make(300, 256), torch.cuda.CUDAGraph()
        kernels.whole(x)
        with torch.cuda.graph(graph):
            _, scale = kernels.whole(x)
        x[200, 7] = 896
        graph.replay()
        self.assertEqual(scale.item(), 2)

    def test_compiled_code_has_no_graph_break(self):
        def program(x, w):
            codes, scales = kernels.groups(kernels.norm(x * 2, w))
            return codes.float(), scales + 1

        compiled, w = torch.compile(program, fullgraph=True, dynamic=True), make_weight()
        for rows in (5, 37):
            x = make(rows, 256)
            torch.testing.assert_close(compiled(x, w), program(x, w), rtol=0, atol=0)


@unittest.skipUnless(SIMULATED, "needs a simulated bundle")
class Simulator(unittest.TestCase):
    def test_a_bundle_that_has_moved_finds_the_simulator_on_the_path(self):
        fields = json.loads(MANIFEST.read_text())
        tools = Path(fields["simulator"]).parents[3] / "bin"
        code = """
import os
for os.environ["PATH"] in "", sys.argv[2]:
    try:
        x = torch.full((1, 256), 896, dtype=torch.bfloat16)
        print(kiln_torch.load(sys.argv[1]).whole(x)[1])
    except kiln_torch.KilnError as error:
        print(error)"""
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(MANIFEST.with_suffix(".so"), folder)
            moved = Path(folder, MANIFEST.name)
            moved.write_text(json.dumps(fields | {"simulator": "/elsewhere/libcuda.so.1"}))
            printed = run_python(code, str(moved), f"{tools}:{os.environ['PATH']}")
        self.assertIn("cannot load the simulator", printed)
        self.assertIn("tensor([[2.]])", printed)

    def test_it_runs_beside_another_driver(self):
        code = """
import ctypes
ctypes.CDLL(sys.argv[2])
print(kiln_torch.load(sys.argv[1]).whole(torch.full((1, 256), 896, dtype=torch.bfloat16))[1])"""
        with tempfile.TemporaryDirectory() as folder:
            command = ["cc", "-shared", "-Wl,-soname,libcuda.so.1", "-xc", os.devnull]
            subprocess.run([*command, "-o", f"{folder}/other.so"], check=True)
            self.assertIn("tensor([[2.]])", run_python(code, str(MANIFEST), f"{folder}/other.so"))

    def test_a_call_frees_its_memory(self):
        count = ctypes.CDLL(os.environ.get("KILN_SIM_LIBRARY", "libcuda.so.1")).kilnSimCount
        x = make(4, 256)
        kernels.whole(x)
        with self.assertRaisesRegex(KilnError, "overlap"):
            kernels.norm(x[:3], make_weight(), out=[x[1:]])
        self.assertEqual((count(b"allocations"), count(b"launches") > 0), (0, True))


if __name__ == "__main__":
    unittest.main()
