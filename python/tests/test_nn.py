"""kiln_torch.nn beside PyTorch, on a GPU if there is one and otherwise on the simulator.

Every new set of sizes, types and options costs a compilation, so the tests share a few. Those
behind KILN_SLOW_TESTS do not.
"""

import copy
import os
import re
import unittest
from unittest import mock

import torch
from torch.autograd import forward_ad
from torch.nn import functional as F

from kiln_torch import KilnError, nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BF16 = {"device": DEVICE, "dtype": torch.bfloat16}
# FP8's sizes have a second, ragged block.
WIDTH, HIDDEN, FP8_WIDTH = 64, 96, 160

slow = unittest.skipUnless(os.environ.get("KILN_SLOW_TESTS"), "needs KILN_SLOW_TESTS")


class Mlp(torch.nn.Module):
    def __init__(self, width, hidden, act=F.silu, bias=False):
        super().__init__()
        self.gate_proj = torch.nn.Linear(width, hidden, bias)
        self.up_proj = torch.nn.Linear(width, hidden, bias)
        self.down_proj = torch.nn.Linear(hidden, width, bias)
        self.act = act

    def forward(self, x):
        return self.down_proj(self.act(self.gate_proj(x)) * self.up_proj(x))


def round_blocks(x, rows, columns):
    """To FP8 and back, by torchao's blockwise recipe."""
    padded = F.pad(x.float(), (0, -x.shape[1] % columns, 0, -x.shape[0] % rows))
    blocks = padded.unflatten(1, (-1, columns)).unflatten(0, (-1, rows))
    amax = blocks.abs().amax((1, 3), keepdim=True).clamp(min=1e-12)
    factor = (448 / amax.double()).float()
    rounded = (blocks * factor).clamp(-448, 448).to(torch.float8_e4m3fn).float() / factor
    return rounded.reshape(padded.shape)[: x.shape[0], : x.shape[1]].to(x.dtype)


class RoundedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return round_blocks(x, 1, 128) @ round_blocks(w, 128, 128).t()

    @staticmethod
    def backward(ctx, dy):
        x, w = ctx.saved_tensors
        dx = round_blocks(dy, 1, 128) @ round_blocks(w, 128, 128)
        return dx, round_blocks(dy, 128, 1).t() @ round_blocks(x, 128, 1)


class RoundedLinear(torch.nn.Linear):
    def forward(self, x):
        y = RoundedProduct.apply(x.reshape(-1, self.in_features), self.weight)
        return (y if self.bias is None else y + self.bias).view(*x.shape[:-1], self.out_features)


def differentiate(module, x, dy):
    y = module(x)
    inputs = [t for t in (x, *module.parameters()) if t.requires_grad]
    return [y, *torch.autograd.grad(y, inputs, dy)]


def make_scattered(shape, dtype):
    """Neither contiguous nor aligned."""
    return torch.randn(*shape[:-1], 2 * shape[-1] + 1, device=DEVICE).to(dtype)[..., 1::2]


class Case(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def assert_near(self, ours, theirs, tolerance):
        for index, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            self.assertEqual(a.shape, b.shape)
            error = (a.double() - b).norm().item()
            self.assertLessEqual(error, tolerance * b.norm().item(), f"tensor {index}")

    def compare(self, ours, theirs, x, tolerance=8e-3):
        """The result and all gradients, beside `theirs` in f64 with the same state."""
        for parameter in theirs.parameters():
            torch.nn.init.normal_(parameter, std=parameter.shape[-1] ** -0.5)
        ours.load_state_dict(theirs.state_dict())
        theirs.to(DEVICE, torch.float64).load_state_dict(ours.state_dict())
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            other.requires_grad_(mine.requires_grad)
        wide = x.detach().double().requires_grad_(x.requires_grad)
        dy = make_scattered(theirs(wide).shape, x.dtype)
        results = differentiate(ours, x, dy)
        self.assertEqual(results[0].dtype, x.dtype)
        self.assert_near(results, differentiate(theirs, wide, dy.double()), tolerance)


class EveryModule:
    width = WIDTH

    def make_input(self, *leading):
        return make_scattered((*leading, self.width), torch.bfloat16).requires_grad_()

    def test_gradients_match_pytorch(self):
        for leading in [(), (2, 3, 23), *[(4, 1025)] * (DEVICE == "cuda")]:
            with self.subTest(leading=leading):
                self.compare(*self.make_pair(), self.make_input(*leading))

    def test_a_packed_input_may_be_misaligned(self):
        x = torch.randn(3 * self.width + 1, **BF16)[1:].view(3, self.width)
        self.compare(*self.make_pair(), x.requires_grad_())

    def test_no_rows_give_zero_gradients(self):
        module, x = self.make_pair()[0], self.make_input(2, 0)
        module(x).sum().backward()
        self.assertEqual(x.grad.shape, x.shape)
        self.assertFalse(any(parameter.grad.any() for parameter in module.parameters()))

    def test_opcheck(self):
        torch.library.opcheck(*self.make_call(self.make_pair()[0], self.make_input(3)))

    def test_a_wrong_input_is_refused(self):
        module = self.make_pair()[0]
        wanted = re.escape(f"has shape (2, 32), but must have (2, {self.width})")
        with self.assertRaisesRegex(KilnError, wanted):
            module(torch.ones(2, 32, **BF16))
        with self.assertRaisesRegex(KilnError, "the input has type torch.float64"):
            module(self.make_input(2).double())
        with self.assertRaisesRegex(KilnError, "but the input is on meta"):
            module(self.make_input(2).to("meta"))
        with forward_ad.dual_level(), self.assertRaisesRegex(KilnError, "forward-mode tangent"):
            module(forward_ad.make_dual(self.make_input(2), self.make_input(2)))

    @slow
    def test_frozen_weights_and_inputs(self):
        ours, theirs = self.make_pair()
        self.compare(ours, theirs, self.make_input(5).detach())
        self.compare(ours.requires_grad_(False), theirs, self.make_input(5))

    @slow
    def test_other_types(self):
        for dtype, tolerance in (torch.float16, 2e-3), (torch.float32, self.f32_tolerance):
            ours, theirs = self.make_pair()
            x = make_scattered((5, self.width), dtype).requires_grad_()
            self.compare(ours.to(dtype), theirs, x, tolerance)

    f32_tolerance = 1e-5


class RMSNorm(EveryModule, Case):
    def make_pair(self):
        return nn.RMSNorm(WIDTH, 0.1, **BF16), torch.nn.RMSNorm(WIDTH, 0.1)

    def make_call(self, module, x):
        return torch.ops.kiln.rms_norm.default, (x, module.weight, 0.1, 0.0, False)

    def test_gemmas_offset(self):
        class Gemma(torch.nn.RMSNorm):
            def forward(self, x):
                return F.rms_norm(x, (WIDTH,), 1 + self.weight, self.eps)

        ours = nn.RMSNorm(WIDTH, 1e-6, offset=1, device=DEVICE)
        self.assertFalse(ours.weight.any())
        self.compare(ours, Gemma(WIDTH, 1e-6), self.make_input(5))

    def test_defaults_are_pytorchs(self):
        x = torch.randn(3, 4, 5, **BF16) * 1e-4
        ours = nn.RMSNorm((4, 5), elementwise_affine=False)(x)
        self.assert_near([ours], [F.rms_norm(x.float(), (4, 5))], 8e-3)

    @slow
    def test_llamas_rounding(self):
        ours, x = nn.RMSNorm(WIDTH, 1e-6, round_before_weight=True, **BF16), self.make_input(9)
        torch.nn.init.normal_(ours.weight)
        theirs = F.rms_norm(x.float(), (WIDTH,), eps=1e-6).bfloat16() * ours.weight
        self.assertLess((ours(x) != theirs).float().mean(), 0.01)

    def test_a_second_derivative_is_refused(self):
        for x in self.make_input(2), self.make_input(2).contiguous():
            [dx] = torch.autograd.grad(self.make_pair()[0](x).sum(), x, create_graph=True)
            with self.assertRaisesRegex(RuntimeError, "no autograd formula"):
                dx.sum().backward()


class LayerNorm(EveryModule, Case):
    def make_pair(self):
        return nn.LayerNorm(WIDTH, 0.1, **BF16), torch.nn.LayerNorm(WIDTH, 0.1)

    def make_call(self, module, x):
        return torch.ops.kiln.layer_norm.default, (x, module.weight, module.bias, 0.1)

    @slow
    def test_other_forms(self):
        for options in {}, {"bias": False}, {"elementwise_affine": False}:
            ours = nn.LayerNorm((3, 7), device=DEVICE, **options)
            x = make_scattered((5, 3, 7), torch.bfloat16).requires_grad_()
            self.compare(ours, torch.nn.LayerNorm((3, 7), **options), x)


class GatedMLP(EveryModule, Case):
    def make_pair(self):
        return nn.GatedMLP(WIDTH, HIDDEN, **BF16), Mlp(WIDTH, HIDDEN)

    def make_call(self, module, x):
        return torch.ops.kiln.gated_mlp.default, (x, *module.parameters(), "silu")

    def test_sizes_that_need_padding(self):
        sizes = WIDTH - 3, HIDDEN - 5
        x = make_scattered((5, sizes[0]), torch.bfloat16).requires_grad_()
        self.compare(nn.GatedMLP(*sizes, **BF16), Mlp(*sizes), x)

    def test_autocast_keeps_f32_weights(self):
        ours, theirs = self.make_pair()
        x = self.make_input(5)
        with self.assertRaisesRegex(KilnError, "w_gate has type torch.float32.*autocast"):
            ours.float()(x)
        with torch.autocast(DEVICE, torch.bfloat16):
            self.compare(ours, theirs, x)

    def test_biases_and_hooks_are_honoured(self):
        x, name = self.make_input(5), "gelu_pytorch_tanh"

        def act(gate):
            return F.gelu(gate, approximate="tanh")

        ours = nn.GatedMLP(WIDTH, HIDDEN, name, bias=True, **BF16)
        self.compare(ours, Mlp(WIDTH, HIDDEN, act, bias=True), x)
        pair = nn.GatedMLP(WIDTH, HIDDEN, name, **BF16), Mlp(WIDTH, HIDDEN, act)
        for module in pair:
            module.up_proj.register_forward_hook(lambda module, x, y: 2 * y)
        self.compare(*pair, x)
        gate, up = (torch.randn(3, HIDDEN, requires_grad=True, **BF16) for _ in range(2))
        torch.library.opcheck(torch.ops.kiln.gated_act.default, (gate, up, "gelu_tanh"))


class FP8Linear(EveryModule, Case):
    width = FP8_WIDTH
    # The tensor cores keep about 13 bits of a sum.
    f32_tolerance = 1e-3

    def make_pair(self):
        return nn.FP8Linear(FP8_WIDTH, WIDTH, **BF16), RoundedLinear(FP8_WIDTH, WIDTH)

    def make_call(self, module, x):
        return torch.ops.kiln.fp8_linear.default, (x, module.weight, module.bias)

    def test_it_is_near_a_linear_in_full_precision(self):
        theirs = torch.nn.Linear(FP8_WIDTH, WIDTH)
        self.compare(self.make_pair()[0], theirs, self.make_input(9), tolerance=0.05)

    @slow
    def test_odd_sizes_and_an_f32_weight(self):
        x = make_scattered((5, 131), torch.bfloat16).requires_grad_()
        self.compare(nn.FP8Linear(131, 7, False, DEVICE), RoundedLinear(131, 7, False), x)


class Together(Case):
    def test_an_eager_norm_goes_around_its_operator(self):
        for name, module in (
            ("rms_norm", nn.RMSNorm(WIDTH, **BF16)),
            ("layer_norm", nn.LayerNorm(WIDTH, **BF16)),
        ):
            for parameter in module.parameters():
                torch.nn.init.normal_(parameter)
            for leading in (), (3,), (2, 1, 3), (2, 0):
                scattered, dy = (make_scattered((*leading, WIDTH), torch.bfloat16) for _ in "xy")
                with mock.patch.object(nn.direct, "normalize", return_value=None):
                    expected = differentiate(module, scattered.requires_grad_(), dy)
                x = scattered.detach().contiguous().requires_grad_()
                with mock.patch.object(nn.operators, name, None):
                    self.assert_near(differentiate(module, x, dy), expected, 0)
                    with torch.no_grad():
                        self.assert_near([module(x)], expected[:1], 0)
            with self.assertRaisesRegex(KilnError, "weight has shape"):
                getattr(nn.functional, name)(x, [WIDTH], module.weight[:8])
            with self.assertRaisesRegex(KilnError, "the input has shape"):
                module(torch.ones((), **BF16))

    def test_torch_compile_gives_the_eager_bits(self):
        cases = FP8Linear, RMSNorm, GatedMLP, LayerNorm
        model = torch.nn.Sequential(*(case().make_pair()[0] for case in cases))
        compiled = torch.compile(copy.deepcopy(model), fullgraph=True, dynamic=True)
        for leading in (2, 3), (4, 5):
            x = torch.randn(*leading, FP8_WIDTH, requires_grad=True, **BF16)
            dy = torch.randn(*leading, WIDTH, **BF16)
            self.assert_near(differentiate(compiled, x, dy), differentiate(model, x, dy), 0)

    @unittest.skipUnless(DEVICE == "cuda", "needs a GPU")
    def test_a_graph_replays_both_passes(self):
        cases = FP8Linear, RMSNorm, GatedMLP, LayerNorm
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            model = torch.nn.Sequential(*(case().make_pair()[0] for case in cases))
            x = torch.randn(6, FP8_WIDTH, requires_grad=True, **BF16)
            dy = torch.randn(6, WIDTH, **BF16)
            differentiate(model, x, dy)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
                results = differentiate(model, x, dy)
            x.detach().normal_()
            graph.replay()
            self.assert_near(results, differentiate(model, x, dy), 0)

    def test_a_result_can_be_changed_in_place(self):
        module, x = RMSNorm().make_pair()[0], RMSNorm().make_input(2, 3).contiguous()
        [twice] = torch.autograd.grad(module(x).mul_(2).sum(), x)
        self.assert_near([twice], [2 * torch.autograd.grad(module(x).sum(), x)[0]], 0)
