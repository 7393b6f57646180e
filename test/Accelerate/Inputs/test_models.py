"""Accelerated models against transformers' own, on the simulator or, if there is one, a GPU."""

import copy
import functools
import gc
import inspect
import os
import pickle
import sys
import unittest
import weakref
from unittest import mock

import common
import torch
import transformers
from common import fresh, load, make, row_errors, save
from families import FAMILIES, GEMMA3_WITH_IMAGES

import kiln_torch
from kiln_torch import KilnError, casts

SLOW = bool(os.environ.get("KILN_SLOW_TESTS"))
slow = unittest.skipUnless(SLOW, "needs KILN_SLOW_TESTS")
SIMULATE = not torch.cuda.is_available()
needs_gpu = unittest.skipIf(SIMULATE, "needs a GPU")
if not SIMULATE:
    torch.set_default_device("cuda")
TOKENS = torch.tensor([[5, 9, 33, 2], [0, 0, 7, 41]])
MASK = torch.tensor([[1, 1, 1, 1], [0, 0, 1, 1]])
CACHE = "past_key_values"
if "cache" in inspect.signature(transformers.LlamaModel.forward).parameters:
    CACHE = "cache"


def tiny(family, **settings):
    model = make(family, **FAMILIES[family] | settings).eval()
    if family == "gpt_oss":  # Earlier releases overlook the config's limit.
        model.config.swiglu_limit = model.model.layers[0].mlp.experts.limit
    return model


def accelerate(model, **options):
    return kiln_torch.accelerate(model, simulate=SIMULATE, quiet=True, **options)


def count_bytes(model):
    storages = [tensor.untyped_storage() for tensor in model.parameters()]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


class Case(unittest.TestCase):
    def close(self, actual, expected, tolerance=0.03):
        """A router's tie may send one row to another expert."""
        errors = row_errors(actual.flatten(0, -2), expected.flatten(0, -2)).sort().values
        self.assertLess(errors[-2], tolerance, errors)
        self.assertLess(errors[-1], 0.5, errors)

    def check(self, model, **inputs):
        expected, size = model(TOKENS, **inputs).logits, count_bytes(model)
        self.assertIs(accelerate(model), model)
        self.close(model(TOKENS, **inputs).logits, expected)
        self.assertLessEqual(count_bytes(model), size * 1.001)


class Families(Case):
    def test_logits(self):
        for family in FAMILIES if SLOW else ["gpt_oss"]:
            with self.subTest(family):
                self.check(tiny(family))

    def test_its_own_cache_leaves_short_windows_to_transformers(self):
        for family in FAMILIES if SLOW else ["gpt_oss"]:
            with self.subTest(family):
                changes = {"sliding_window": 3} if family == "gpt_oss" else {}
                model = accelerate(tiny(family, **changes))
                cache = kiln_torch.StaticCache(model, 2, 8)
                if changes:
                    self.assertEqual(list(cache.writers), [1])
                steps = [model(part, **{CACHE: cache}).logits for part in TOKENS.split(3, 1)]
                self.close(torch.cat(steps, 1), model(TOKENS).logits)

    def test_a_limit_that_transformers_overlooks_is_refused(self):
        model = tiny("gpt_oss")
        model.config.swiglu_limit = 3.0
        with self.assertRaisesRegex(KilnError, "limit is .*, unlike the config's swiglu_limit"):
            accelerate(model)

    def test_a_family_whose_attention_is_left(self):
        model = tiny("qwen3_next", mlp_only_layers=[0, 1])
        self.check(model)
        self.assertIn("left attention's norm, projections and RoPE", str(model.kiln_report))
        cache = {CACHE: transformers.DynamicCache(config=model.config)}
        steps = [model(part, **cache).logits for part in TOKENS.split(3, 1)]
        self.close(torch.cat(steps, 1), model(TOKENS).logits)

    @slow
    def test_windows_and_caps(self):
        settings = {"sliding_window": 2, "attn_logit_softcapping": 0.5}
        self.check(tiny("gemma2", **settings, attn_implementation="eager"))

    @slow
    def test_a_model_with_images(self):
        model = make("gemma3", **GEMMA3_WITH_IMAGES).eval()
        loaded = kiln_torch.from_pretrained(save(model), simulate=SIMULATE, quiet=True)
        self.check(model)
        self.assertTrue(torch.equal(loaded(TOKENS).logits, model(TOKENS).logits))

    @slow
    def test_longrope_switches_tables(self):
        rope = {"rope_type": "longrope", "short_factor": [1.0] * 12, "long_factor": [9.0] * 12}
        for last in 63, 64:
            model = tiny("phi3", rope_parameters=dict(rope), original_max_position_embeddings=64)
            self.check(
                model, position_ids=torch.tensor([[0, 9, 30, last]]), attention_mask=MASK | 1
            )

    @slow
    def test_a_model_that_was_cast(self):
        self.check(tiny("llama").half())


class Llama(Case):
    @classmethod
    def setUpClass(cls):
        cls.plain = load(save(tiny("llama")))
        cls.plain.model.layers[1].mlp.down_proj.weight.mul_(-1)
        cls.model = accelerate(copy.deepcopy(cls.plain))

    def generate(self, model, **options):
        options |= {"output_logits": True, "return_dict_in_generate": True, "pad_token_id": 0}
        result = model.generate(TOKENS, attention_mask=MASK, max_new_tokens=2, **options)
        return torch.stack(result.logits)

    def test_generates_from_padded_prompts_with_either_cache(self):
        expected = self.generate(self.plain)
        for cache in "dynamic", "static":
            self.close(self.generate(self.model, cache_implementation=cache), expected)

    def test_qkv_writes_its_own_cache_as_transformers_would(self):
        caches = (
            kiln_torch.StaticCache(self.model, 2, 8),
            transformers.StaticCache(self.model.config, 8),
        )
        logits = [self.generate(self.model, **{CACHE: cache}) for cache in caches]
        self.close(*logits, 0.01)
        for ours, theirs in zip(*(cache.layers for cache in caches), strict=True):
            self.assertEqual(ours.get_seq_length(), 5)
            torch.testing.assert_close((ours.keys, ours.values), (theirs.keys, theirs.values))

    def test_its_own_cache_refuses_what_does_not_fit(self):
        cache = kiln_torch.StaticCache(self.model, 2, 8)
        with self.assertRaisesRegex(KilnError, "for 2 sequences, not 1"):
            self.model(TOKENS[:1], **{CACHE: cache})
        with self.assertRaisesRegex(KilnError, "call accelerate first"):
            kiln_torch.StaticCache(self.plain, 2, 8)
        if SIMULATE:  # A GPU would not recover from the assertion.
            with self.assertRaisesRegex((IndexError, RuntimeError), "out of"):
                self.model(TOKENS.repeat(1, 3), **{CACHE: cache})
            self.assertFalse(cache.layers[0].keys.any())

    @needs_gpu
    def test_a_graph_replays_steps(self):
        for cache in (
            kiln_torch.StaticCache(self.model, 2, 8),
            transformers.StaticCache(self.model.config, 8),
        ):
            step = functools.partial(self.model, TOKENS[:, :1], **{CACHE: cache})
            step()
            cache.reset()
            expected = [step().logits for _ in range(3)]
            cache.reset()
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                logits = step().logits
            for wanted in expected:
                graph.replay()
                self.close(logits, wanted, 0.01)

    def test_compiles_as_one_graph(self):
        self.enterContext(torch.device(TOKENS.device))
        compiled = torch.compile(
            self.model, fullgraph=True, backend="inductor" if SLOW else "eager"
        )
        for make_cache in (
            functools.partial(transformers.StaticCache, self.model.config, 8),
            functools.partial(kiln_torch.StaticCache, self.model, 2, 8),
        ):
            results = []
            for model in self.model, compiled:
                cache = {CACHE: make_cache()}
                self.model(TOKENS, **cache)
                results.append(torch.cat([model(TOKENS[:, [i]], **cache).logits for i in (0, 2)]))
            self.close(*results, 0.01)

    def test_gives_hidden_states_with_gradients_on(self):
        with torch.enable_grad():
            states = self.model(TOKENS, output_hidden_states=True).hidden_states
        expected = copy.deepcopy(self.plain)(TOKENS, output_hidden_states=True).hidden_states
        self.close(torch.stack(states), torch.stack(expected))

    def test_replaces_a_head_of_any_size_and_keeps_it_tied(self):
        model = tiny("llama", vocab_size=67, tie_word_embeddings=True)
        expected = model(TOKENS).logits
        accelerate(model, head=True)
        self.assertIn("replaced the head", str(model.kiln_report))
        self.assertIs(model.lm_head.weight, model.model.embed_tokens.weight)
        with mock.patch.object(torch.nn.functional, "linear", None):
            self.close(model(TOKENS).logits, expected)

    def test_copies_and_pickles(self):
        twin = pickle.loads(pickle.dumps(copy.deepcopy(self.model)))
        self.assertTrue(torch.equal(twin(TOKENS).logits, self.model(TOKENS).logits))

    def test_takes_weights_where_they_lie(self):
        model = copy.deepcopy(self.plain)
        before = {tensor.data_ptr() for tensor in model.parameters()}
        self.assertEqual({tensor.data_ptr() for tensor in accelerate(model).parameters()}, before)
        self.assertRegex(str(model.kiln_report), "replaced mlp in 2 layers.*down_proj")

    def test_quantizing_frees_the_old_weights(self):
        model = copy.deepcopy(self.plain)
        old = weakref.ref(model.model.layers[0].mlp.up_proj.weight)
        gc.disable()
        self.addCleanup(gc.enable)
        accelerate(model, quantize="int4")
        self.assertIsNone(old())
        self.assertLess(count_bytes(model), count_bytes(self.plain) * 0.4)
        self.close(model(TOKENS).logits, self.plain(TOKENS).logits, 0.45)

    def test_refuses_what_it_cannot_do(self):
        if SIMULATE:  # A GPU would not recover from the assertion.
            with self.assertRaisesRegex(RuntimeError, "not from 0 to 511"):
                self.model(TOKENS, position_ids=torch.tensor([[0, 1, 2, 512]]))
        with self.assertRaisesRegex(KilnError, "save it beforehand"):
            self.model.save_pretrained(fresh())
        with self.assertRaisesRegex(KilnError, "accelerated already"):
            accelerate(self.model)

    def test_a_refused_model_is_untouched(self):
        def setting(path, name, value):
            return lambda layer: setattr(layer.get_submodule(path), name, value)

        def filling(value):
            return lambda layer: layer.mlp.down_proj.weight[3].fill_(value)

        extra = torch.nn.Parameter(torch.ones(4))
        for change, options, reason in [
            (setting("mlp", "act_fn", torch.nn.Tanh()), {}, "layers.1.mlp.act_fn is a Tanh"),
            (setting("input_layernorm", "variance_epsilon", 1.0), {}, "epsilon is 1.0, but"),
            (setting("mlp", "bias", extra), {}, "the model has a tensor 'model.layers.1.mlp.bias'"),
            (lambda layer: layer.mlp.register_forward_hook(print), {}, "mlp has a hook"),
            (lambda layer: layer.to("meta"), {}, "on one device"),
            (filling(torch.nan), {"quantize": "int4"}, "down_proj.weight' holds NaN"),
            (filling(1e6), {"quantize": "int4"}, "down_proj.weight' needs arrange=False"),
            (id, {"quantize": "int5"}, "no format 'int5'"),
            (id, {"simulate": not SIMULATE}, "be on a CUDA device|takes a model on the CPU"),
        ]:
            with self.subTest(reason):
                model = copy.deepcopy(self.plain)
                change(model.model.layers[1])
                before = repr(model), [(id(p), p.requires_grad) for p in model.parameters()]
                with self.assertRaisesRegex(KilnError, reason):
                    kiln_torch.accelerate(model, **{"simulate": SIMULATE} | options)
                after = repr(model), [(id(p), p.requires_grad) for p in model.parameters()]
                self.assertEqual(after, before)

    def test_a_model_without_a_head_is_refused(self):
        with self.assertRaisesRegex(KilnError, "head=True needs a head"):
            accelerate(copy.deepcopy(self.plain.model), head=True)

    def test_an_unknown_family_is_refused(self):
        with self.assertRaisesRegex(KilnError, "olmo.*Supported: .*llama"):
            accelerate(make("olmo"))


class Checkpoints(Case):
    @slow
    def test_every_format_loads(self):
        import formats

        source = save(tiny("qwen3_moe", moe_intermediate_size=128, intermediate_size=256))
        for name, (config, quantizer) in formats.FORMATS.items():
            with self.subTest(name):
                folder = source
                if name.startswith(("AWQ", "GPTQ")):
                    folder = save(load(source, dtype=torch.float16))
                folder, plain = formats.quantize(folder, config, lambda _, q=quantizer: q)
                model = kiln_torch.from_pretrained(
                    folder, simulate=SIMULATE, keep_activations=True, quiet=True
                )
                self.close(model(TOKENS).logits, load(plain)(TOKENS).logits)

    def test_int4_loads_without_its_library(self):
        def pack(tensors):
            for name in [name for name in tensors if name.endswith("_proj.weight")]:
                codes, scales = casts.cast(tensors.pop(name), "int4").values()
                tensors[name + "_packed"] = (codes[:, ::2] | codes[:, 1::2] << 4).view(torch.int32)
                tensors[name + "_scale"] = scales

        weights = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128}
        config = {
            "quant_method": "compressed-tensors",
            "format": "pack-quantized",
            "ignore": ["lm_head"],
            "config_groups": {"all": {"targets": ["Linear"], "weights": weights}},
        }
        model = tiny("llama")
        folder = common.copy(save(model), pack, quantization_config=config)
        with mock.patch.dict(sys.modules, compressed_tensors=None):
            loaded = kiln_torch.from_pretrained(folder, simulate=SIMULATE, quiet=True)
        expected = accelerate(model, quantize="int4")(TOKENS).logits
        self.assertTrue(torch.equal(loaded(TOKENS).logits, expected))

    def test_a_missing_tensor_is_refused(self):
        folder = common.copy(save(tiny("llama")), lambda tensors: tensors.pop("lm_head.weight"))
        with self.assertRaisesRegex(KilnError, "no tensor for 'lm_head.weight'"):
            kiln_torch.from_pretrained(folder, simulate=SIMULATE)


class Experts(Case):
    def test_as_an_implementation_of_transformers(self):
        for family in ["mixtral", "gpt_oss"] if SLOW else ["mixtral"]:
            with self.subTest(family):
                model = tiny(family)
                expected = model(TOKENS).logits
                model.set_experts_implementation("kiln")
                self.close(model(TOKENS).logits, expected)
                with torch.enable_grad():
                    self.close(logits := model(TOKENS).logits, expected)
                    with self.assertRaisesRegex(KilnError, "no derivative"):
                        logits.sum().backward()
                block, x = model.model.layers[0].mlp, torch.randn(1, 3, 128).bfloat16()
                compiled = torch.compile(block, fullgraph=True, backend="aot_eager")
                torch.testing.assert_close(compiled(x), block(x), rtol=0, atol=0)

    def test_an_unknown_activation_is_refused(self):
        model = tiny("mixtral", hidden_act="tanh")
        model.set_experts_implementation("kiln")
        with self.assertRaisesRegex(KilnError, "does not know what MixtralExperts does"):
            model(TOKENS)
