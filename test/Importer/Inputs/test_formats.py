"""Each format against transformers' layers, with weights that its own library decoded."""

import functools
import json

import torch
from common import Case, copy, load, make, observe, save
from families import QWEN, tiny
from safetensors.torch import load_file

import formats
from formats import FORMATS, quantize, quantized

WIDE = "--keep-activations"


@functools.cache
def base(dtype=torch.bfloat16):
    """A dense layer and one with experts. No width is whole blocks of 128."""
    sizes = {
        "hidden_size": 192,
        "intermediate_size": 320,
        "head_dim": 48,
        "moe_intermediate_size": 192,
    }
    return save(make("qwen3_moe", dtype, **QWEN | sizes | {"num_experts": 3}, mlp_only_layers=[0]))


@functools.cache
def of_base(name):
    return quantized(base(torch.float16) if name.startswith(("AWQ", "GPTQ")) else base(), name)


class Formats(Case):
    def test_layers(self):
        for name in FORMATS:
            with self.subTest(name):
                checkpoint, seen = of_base(name)
                self.compare(self.imported(checkpoint, WIDE), seen)

    def test_the_config_alone_gives_the_same_program(self):
        for name in FORMATS:
            with self.subTest(name):
                folders = [
                    self.imported(of_base(name)[0], *flags) for flags in ([], ["--config-only"])
                ]
                self.assertEqual(*[(folder / "model.mlir").read_text() for folder in folders])

    def test_fp8_activations(self):
        """Rounding activations to FP8 moves a result by 3 to 6%, and Kiln rounds them as here."""

        def linear(x, stored, path, group, pow2):
            codes = stored[path + ".weight"].float()
            scales = stored.get(
                path + ".weight_scale_inv", stored.get(path + ".weight_scale")
            ).float()
            if group:
                scales = scales.kron(torch.ones(group, group))[: len(codes), : codes.shape[1]]
            blocks = formats.pad(x.float(), 1, group or 1).unflatten(-1, (-1, group or x.shape[-1]))
            own = blocks.abs().amax(-1, keepdim=True) / 448
            own = stored.get(path + ".input_scale", own.log2().ceil().exp2() if pow2 else own)
            rounded = (blocks / own).clamp(-448, 448).to(torch.float8_e4m3fn).float() * own
            return (rounded.flatten(-2)[..., : x.shape[-1]] @ (codes * scales).T).to(x.dtype)

        def unequal(w):
            stored, decoded = formats.modelopt_fp8(w)
            return stored | {"input_scale": 0.02 + torch.rand(()) / 16}, decoded

        for name in "fp8", "fp8 with E8M0 scales", "compressed FP8 by channel", "ModelOpt FP8":
            with self.subTest(name):
                config, quantizer = FORMATS[name]
                quantizer = unequal if name == "ModelOpt FP8" else quantizer
                checkpoint, plain = quantize(base(), config, lambda _, q=quantizer: q)
                stored, model = load_file(checkpoint / "model.safetensors"), load(plain)
                recipe = {"group": 128 * name.startswith("fp8"), "pow2": "E8M0" in name}
                for path, module in model.named_modules():
                    if path.endswith("_proj"):
                        module.forward = functools.partial(
                            linear, stored=stored, path=path, **recipe
                        )
                folder, seen = self.imported(checkpoint), observe(model)
                self.compare(folder, seen, 1e-2, layers=[0])
                # transformers' experts have no Linears to change.
                self.compare(folder, seen, 0.08, layers=[1])

    def test_joined_weights(self):
        for name in "fp8", "AWQ", "compressed NVFP4":
            with self.subTest(name):
                checkpoint, seen = quantized(tiny("phi3")[0], name)
                # AWQ's library rounds a weight to f16, before this model's bf16.
                tolerance = 5e-3 if name == "AWQ" else 2e-3
                self.compare(self.imported(checkpoint, WIDE), seen, tolerance, layers=[1])

    def test_stacked_experts(self):
        checkpoint, seen = quantized(save(load(base()), save_original_format=False), "fp8")
        self.compare(self.shards(checkpoint, "--ep", 2, WIDE), seen, 8e-3, layers=[1])

    def test_gpt_oss(self):
        config = {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]}
        checkpoint, plain = quantize(
            tiny("gpt_oss")[0], config, lambda name: "experts" in name and formats.gpt_oss
        )
        seen = observe(load(plain))
        for ranks in (
            self.imported(checkpoint),
            self.shards(checkpoint, "--tp", 2),
            self.shards(checkpoint, "--ep", 2),
        ):
            self.compare(ranks, seen, 1e-2, layers=[1])

    def test_hf_quant_config_alone(self):
        checkpoint, seen = of_base("ModelOpt NVFP4")
        checkpoint = copy(checkpoint, quantization_config=...)
        settings = {
            "quant_algo": "NVFP4",
            "kv_cache_quant_algo": "FP8",
            "group_size": 16,
            "exclude_modules": ["lm_head"],
        }
        file = {"producer": {"name": "modelopt"}, "quantization": settings}
        (checkpoint / "hf_quant_config.json").write_text(json.dumps(file))
        self.compare(self.imported(checkpoint), seen, layers=[1])
        self.assertIn("NVFP4 weights too; Kiln keeps those in 16 bits", self.notes)

    def check_mixture(self, config, choose, dtype=torch.bfloat16):
        checkpoint, plain = quantize(base(dtype), config, choose)
        folder = self.imported(checkpoint, WIDE)
        self.compare(folder, observe(load(plain)))
        alone = self.imported(checkpoint, WIDE, "--config-only")
        self.assertEqual(*[(f / "model.mlir").read_text() for f in (folder, alone)])

    def test_mixed_compressed_tensors(self):
        (first, narrow), (second, wide) = (
            FORMATS["compressed int4"],
            FORMATS["compressed FP8 by channel"],
        )
        groups = {
            "group_0": first["config_groups"]["group_0"],
            "group_1": second["config_groups"]["group_0"] | {"targets": [r"re:.*\.(?:up|q)_proj$"]},
        }
        config = first | {
            "format": "mixed-precision",
            "config_groups": groups,
            "ignore": ["model.layers.1.self_attn.k_proj"],
        }
        self.check_mixture(
            config,
            lambda name: (
                "1.self_attn.k" not in name and (wide if "up_" in name or "q_" in name else narrow)
            ),
        )

    def test_mixed_modelopt(self):
        layers = {
            "model.layers.1.mlp.experts": {"quant_algo": "NVFP4", "group_size": 16},
            "model.layers.0.mlp.gate_proj": {"quant_algo": "FP8"},
        }
        self.check_mixture(
            formats.modelopt("MIXED_PRECISION") | {"quantized_layers": layers},
            lambda name: (
                formats.modelopt_nvfp4
                if "experts" in name
                else "gate_" in name and formats.modelopt_fp8
            ),
        )

    def test_gptq_with_overrides(self):
        (config, usual), (_, other) = FORMATS["GPTQ v1"], formats.gptq_format(64, True, 1)
        overrides = {
            r"+:.*\.down_proj": {"group_size": 64, "sym": True},
            r"-:.*\.\d+\.self_attn": {},
        }
        self.check_mixture(
            config | {"dynamic": overrides},
            lambda name: "attn" not in name and (other if "down" in name else usual),
            torch.float16,
        )

    def test_shards(self):
        """A rank's heads start at 96 or at 48, inside a block or a group."""
        cases = {
            "fp8": 2,
            "compressed int4 with zeros": 2,
            "AWQ": 4,
            "GPTQ v1": 2,
            "ModelOpt NVFP4": 2,
        }
        for name, count in cases.items():
            with self.subTest(name):
                checkpoint, seen = of_base(name)
                self.compare(self.shards(checkpoint, "--tp", count, WIDE), seen, 8e-3)

    def test_shards_keep_the_roundings_of_fp8_activations(self):
        """A width of 320 in blocks of 128, on two GPUs."""
        checkpoint, seen = of_base("fp8")
        for layer in 0, 1:
            inputs = {"x": seen[layer]["middle"]}
            whole = self.call(self.imported(checkpoint), layer, "mlp", inputs)["y"]
            parts = [
                self.call(rank, layer, "mlp", inputs)["y"].float()
                for rank in self.shards(checkpoint, "--tp", 2)
            ]
            self.close(sum(parts), whole, 6e-3 if layer == 0 else 0.05)


class Words(Case):
    """v_proj is made of one word, with scales of 1."""

    def read(self, name, word, zero):
        checkpoint, _ = of_base(name)

        def edit(tensors):
            prefix = "model.layers.0.self_attn.v_proj."
            tensors[prefix + "qweight"].numpy().view("uint32")[:] = word
            tensors[prefix + "qzeros"].numpy().view("uint32")[:] = zero * 0x11111111
            tensors[prefix + "scales"].fill_(1)
            tensors["model.layers.0.input_layernorm.weight"].fill_(192**-0.5)

        folder = self.imported(copy(checkpoint, edit))
        inputs = {"x": torch.eye(8, 192, dtype=torch.float16), "positions": torch.arange(8)}
        return self.call(folder, 0, "qkv", inputs)["v"][:, :8].round()

    def test_zero_points(self):
        for name, zero, value in (
            ("GPTQ v1", 7, 1),
            ("GPTQ v2", 8, 1),
            ("GPTQ v1", 15, -7),
            ("GPTQ v1, symmetric", 2, 6),
        ):
            self.assertEqual(self.read(name, 0x99999999, zero).unique().tolist(), [value])

    def test_order(self):
        self.assertEqual(
            self.read("GPTQ v2", 0x76543210, 0)[:, 0].tolist(), [0, 1, 2, 3, 4, 5, 6, 7]
        )
        self.assertEqual(self.read("AWQ", 0x76543210, 0)[0].tolist(), [0, 4, 1, 5, 2, 6, 3, 7])
