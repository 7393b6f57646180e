"""Each family's entries against transformers' layers, on one GPU and on several."""

import json

import torch
from common import Case, copy, load, make, observe, save
from families import FAMILIES, GEMMA3_WITH_IMAGES, tiny


class Families(Case):
    def test_every_family_is_tested(self):
        listed = self.tool("kernel-import", "--list").splitlines()[0].split()[1:]
        other_names = {"gemma3", "kimi_k2", "kimi_k25", "llama4"}
        self.assertEqual(set(listed), set(FAMILIES) | other_names)

    def test_layers(self):
        for family in FAMILIES:
            with self.subTest(family):
                checkpoint, seen = tiny(family)
                folder = self.imported(checkpoint)
                self.assertNotIn("does not read", self.notes)
                self.compare(folder, seen)
                alone = self.imported(checkpoint, "--config-only")
                program = (folder / "model.mlir").read_text()
                # Only the tensors tell that a router is in f32.
                if "choice_bias" not in program:
                    self.assertEqual((alone / "model.mlir").read_text(), program)

    def test_experts_as_transformers_holds_them(self):
        for family in "mixtral", "granitemoe", "qwen3_moe":
            with self.subTest(family):
                checkpoint = save(load(tiny(family)[0]), save_original_format=False)
                self.compare(self.imported(checkpoint), tiny(family)[1], layers=[1])

    def test_f16(self):
        model = make("qwen2", torch.float16)
        self.compare(self.imported(save(model)), observe(model), 5e-4, layers=[1])

    def test_f32(self):
        checkpoint = save(make("nemotron", torch.float32))
        self.compare(self.imported(checkpoint), observe(load(checkpoint)), 1e-5, layers=[1])
        self.assertIn("--dtype bf16", self.notes)
        seen = observe(load(checkpoint, dtype=torch.bfloat16))
        self.compare(self.imported(checkpoint, "--dtype", "bf16"), seen, layers=[1])

    def test_a_router_in_f32_keeps_its_bits(self):
        """All experts' rows round to the same bf16 values."""

        def edit(tensors):
            row = tensors["model.layers.1.mlp.gate.weight"][0].bfloat16().float()
            tensors["model.layers.1.mlp.gate.weight"] = row * (1 + torch.rand(12, 128) / 1024)
            tensors["model.layers.1.mlp.gate.e_score_correction_bias"].zero_()

        checkpoint = copy(tiny("deepseek_v3")[0], edit)
        self.compare(self.imported(checkpoint), observe(load(checkpoint)), layers=[1])

    def test_llama4_with_two_experts_a_token(self):
        checkpoint = copy(tiny("llama4_text")[0], num_experts_per_tok=2)
        self.compare(self.imported(checkpoint), observe(load(checkpoint)), layers=[1])

    def test_a_model_with_an_image_encoder(self):
        model = make("gemma3", **GEMMA3_WITH_IMAGES)
        self.compare(self.imported(save(model)), observe(model))

    def test_other_names(self):
        def nest(tensors):
            for name in list(tensors):
                tensors["language_model." + name] = tensors.pop(name)

        for family, inner, outer in (
            ("deepseek_v3", "kimi_k2", "kimi_k25"),
            ("llama4_text", "llama4_text", "llama4"),
        ):
            checkpoint, seen = tiny(family)
            text = json.loads((checkpoint / "config.json").read_text()) | {"model_type": inner}
            wrapped = copy(
                checkpoint,
                nest,
                **dict.fromkeys(text, ...) | {"model_type": outer},
                text_config=text,
            )
            self.compare(self.imported(wrapped), seen, layers=[1])
            self.assertIn("only the entry mlp", self.notes)

    def test_one_function_for_each_kind_of_layer(self):
        checkpoint = copy(tiny("glm4_moe")[0], num_hidden_layers=92, first_k_dense_replace=3)
        bindings = json.loads(
            (self.imported(checkpoint, "--config-only") / "bindings.json").read_text()
        )
        self.assertEqual(
            {entry["function"]: len(entry["layers"]) for entry in bindings["entries"]},
            {"qkv": 92, "attention_out": 92, "mlp_dense": 3, "mlp_experts": 89},
        )

    def test_logits(self):
        for family in "llama", "gemma2", "granite":
            with self.subTest(family):
                model = load(tiny(family)[0])
                x = tiny(family)[1][0]["x"]
                model.model.norm.register_forward_pre_hook(lambda *_, x=x: x[None])
                expected = model(torch.zeros(1, len(x), dtype=torch.long)).logits[0]
                folder = self.imported(tiny(family)[0], "--head")
                self.close(self.call(folder, 0, "logits", {"x": x})["logits"], expected, 6e-3)


class Rope(Case):
    def check(self, checkpoint, *calls):
        folder = self.imported(checkpoint)
        for positions in calls:
            record = observe(load(checkpoint), positions)[1]
            results = self.call(folder, 1, "qkv", {key: record[key] for key in ("x", "positions")})
            for name in "qk":
                self.close(results[name], record[name], 2e-3, f"{name} at {positions}")
        return folder

    def test_scalings_in_both_spellings(self):
        original = {"original_max_position_embeddings": 128}
        for scaling in (
            {"type": "linear", "factor": 4.0},
            {"rope_type": "dynamic", "factor": 2.0},
            {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1, "high_freq_factor": 4}
            | original,
            {"type": "yarn", "factor": 4.0} | original,
            {"type": "yarn", "factor": 4.0, "mscale": 2.0, "mscale_all_dim": 0.7, "beta_fast": 8}
            | original,
            {"type": "yarn", "factor": 4.0, "attention_factor": 0.8, "beta_slow": 2} | original,
        ):
            with self.subTest(scaling):
                checkpoint = tiny("qwen2")[0]
                old = {"rope_scaling": scaling, "rope_theta": 5000, "torch_dtype": "bfloat16"}
                first = self.check(
                    copy(checkpoint, rope_parameters=..., dtype=..., **old), [1, 90, 511]
                )
                second = self.imported(
                    copy(checkpoint, rope_parameters=scaling | {"rope_theta": 5000})
                )
                prints = [
                    json.loads((f / "bindings.json").read_text())["fingerprint"]
                    for f in (first, second)
                ]
                self.assertEqual(*prints)

    def test_longrope_switches_with_the_last_position(self):
        factors = {
            "short_factor": torch.linspace(1, 2, 12).tolist(),
            "long_factor": list(range(1, 13)),
        }
        checkpoint = copy(
            tiny("phi3")[0],
            rope_parameters=...,
            rope_scaling=factors | {"type": "su"},
            partial_rotary_factor=0.75,
            original_max_position_embeddings=64,
        )
        self.check(checkpoint, [5, 63], [5, 64])

    def test_gemma3_in_the_old_spelling(self):
        old = {
            "rope_theta": 3e5,
            "rope_local_base_freq": 100,
            "rope_scaling": {"rope_type": "linear", "factor": 2},
        }
        for pattern in 2, 3:
            changes = old | {
                "sliding_window_pattern": pattern,
                "rope_parameters": ...,
                "layer_types": ...,
            }
            self.check(copy(tiny("gemma3_text")[0], **changes), [7, 400])

    def test_a_long_context(self):
        self.check(copy(tiny("qwen2")[0], max_position_embeddings=131072), [131071, 70001])

    def test_a_position_outside_the_table(self):
        checkpoint, seen = tiny("qwen2")
        inputs = {key: seen[0][key] for key in ("x", "positions")}
        command = self.command(self.imported(checkpoint, "--positions", 300), 0, "qkv", inputs)
        self.assertIn("position 300 is not among the 300", self.tool(*command, status=1))


class Shards(Case):
    def test_tensor_parallelism(self):
        """With four ranks, two share each KV head."""
        cases = {
            "llama": 4,
            "phi3": 4,
            "gemma3_text": 2,
            "olmo2": 2,
            "nemotron": 2,
            "granitemoe": 2,
        }
        for family, count in (cases | {"qwen2_moe": 2, "gpt_oss": 2, "llama4_text": 3}).items():
            with self.subTest(family):
                checkpoint, seen = tiny(family)
                self.compare(self.shards(checkpoint, "--tp", count), seen, 8e-3, layers=[1])

    def test_expert_parallelism(self):
        """Dense layers, shared experts and attention's output add up too."""
        for family, count in {
            "glm4_moe": 2,
            "gpt_oss": 4,
            "llama4_text": 2,
            "qwen2_moe": 2,
        }.items():
            with self.subTest(family):
                checkpoint, seen = tiny(family)
                layers = [0, 1] if family == "glm4_moe" else [1]
                self.compare(self.shards(checkpoint, "--ep", count), seen, 8e-3, layers)
