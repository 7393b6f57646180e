"""Each way to write into a caller's tensor, beside PyTorch's own `out=`."""

import contextlib
import itertools
import unittest

import torch
from common import CallsCase, kernels, make, make_weight
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from kiln_torch import KilnError


def make_inference_tensor():
    with torch.inference_mode():
        return make(3, 256)


def make_view_under_no_grad():
    leaf = make(3, 512).requires_grad_()
    with torch.no_grad():
        return leaf[:, :256]


BUFFERS = {
    "plain": lambda: make(3, 256),
    "leaf": lambda: make(3, 256).requires_grad_(),
    "computed": lambda: make(3, 256).requires_grad_() * 2,
    "detached": lambda: make(3, 256).requires_grad_().detach(),
    "view": lambda: make(3, 512)[:, 256:],
    "view of a leaf": lambda: make(3, 512).requires_grad_()[:, 256:],
    "view made under no_grad": make_view_under_no_grad,
    "inference": make_inference_tensor,
}
MODES = contextlib.nullcontext, torch.no_grad, torch.inference_mode


def write(x, w, out):
    return kernels.norm(x, w, out=[out])


def observe(function, make_buffer, mode):
    """Whether the call is refused, or else whether the version rises."""
    x, w, out = make(3, 256), make_weight(), make_buffer()
    version = None if out.is_inference() else out._version
    try:
        with mode():
            function(x, w, out)
    except RuntimeError:
        return "refused"
    return "has no version" if version is None else out._version > version


class Out(CallsCase):
    def assert_like_pytorch(self, function):
        seen = set()
        for (name, make_buffer), mode in itertools.product(BUFFERS.items(), MODES):
            with self.subTest(buffer=name, mode=mode.__name__):
                own = observe(lambda x, w, out: torch.sin(x, out=out), make_buffer, mode)
                self.assertEqual(observe(function, make_buffer, mode), own)
                seen.add(own)
        self.assertEqual(seen, {"refused", "has no version", True})

    def test_a_call_follows_pytorchs_rules(self):
        self.assert_like_pytorch(write)

    def test_a_traced_graph_follows_them(self):
        self.assert_like_pytorch(make_fx(write)(make(3, 256), make_weight(), make(3, 256)))

    def test_a_backward_pass_notices_that_a_saved_tensor_changed(self):
        for function in write, torch.compile(write, fullgraph=True, backend="aot_eager"):
            joined, w = make(3, 512), make_weight()
            loss = (make(3, 512).requires_grad_() * joined).sum()
            half = joined[:, 256:]
            function(half, w, half)
            with self.assertRaisesRegex(RuntimeError, "modified by an inplace operation"):
                loss.backward()

    def test_only_the_results_versions_rise(self):
        x = make(3, 256)
        results = kernels.groups(x)
        before = [tensor._version for tensor in (x, *results)]
        kernels.groups(x, out=results)
        after = [tensor._version for tensor in (x, *results)]
        self.assertEqual([a - b for a, b in zip(after, before, strict=True)], [0, 1, 1])

    def test_a_refused_buffer_keeps_its_values(self):
        for name, words in ("leaf", "requires a gradient"), ("inference", "is an inference tensor"):
            out = BUFFERS[name]()
            before = out.detach().clone()
            with self.assertRaisesRegex(KilnError, f"norm: result 'y' {words}"):
                write(make(3, 256), make_weight(), out)
            self.assertTrue(torch.equal(out, before))

    def test_a_tangent_is_neither_dropped_nor_left_stale(self):
        x, w = make(3, 256), make_weight()
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(make(3, 256), make(3, 256))
            with self.assertRaisesRegex(KilnError, "argument 'x' has a forward-mode tangent"):
                kernels.norm(dual, w)
            with self.assertRaisesRegex(KilnError, "result 'y' has a forward-mode tangent"):
                write(x, w, dual)
            self.assert_normed(kernels.norm(x, w), x, w)

    def test_a_function_may_work_in_place(self):
        class Norm(torch.autograd.Function):
            @staticmethod
            def forward(context, x, w):
                context.mark_dirty(x)
                return write(x, w, x)

            @staticmethod
            def backward(context, dy):
                return dy, None

        leaf, w = make(3, 256).requires_grad_(), make_weight()
        y = Norm.apply(leaf * 1, w)
        y.sum().backward()
        self.assert_normed(y, leaf, w)
        self.assertTrue(torch.equal(leaf.grad, torch.ones_like(leaf)))

    def test_compiled_code_writes_and_raises_the_version(self):
        x, w = make(5, 256), make_weight()
        before, version = x.clone(), x._version
        torch.compile(lambda x, w: kernels.norm(x, w, out=[x]), fullgraph=True)(x, w)
        self.assert_normed(x, before, w)
        self.assertGreater(x._version, version)

    def test_compiled_code_refuses_what_a_call_does(self):
        wrong = [BUFFERS["leaf"](), BUFFERS["computed"](), make(4, 256), make(3, 256).float()]
        for out, rows in zip(wrong, (3, 3, 1, 3), strict=True):
            torch.compiler.reset()
            with self.assertRaisesRegex(KilnError, "norm: result 'y'"):
                torch.compile(write, backend="aot_eager")(make(rows, 256), make_weight(), out)


if __name__ == "__main__":
    unittest.main()
