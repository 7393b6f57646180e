"""The weights file, --quantize, and what is refused."""

import json
import shutil

import torch
from common import Case, copy, fresh, load, save
from families import tiny
from safetensors.torch import load_file
from test_formats import WIDE, base, of_base
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx

import formats
from formats import FORMATS


def as_bytes(tensor):
    return tensor.contiguous().flatten().view(torch.uint8).tolist()


class Weights(Case):
    def weights(self, checkpoint, *flags):
        return load_file(self.imported(checkpoint, "--weights", *flags) / "weights.safetensors")

    def test_bytes_are_stacked_sharded_and_padded(self):
        checkpoint, _ = of_base("fp8")
        stored, written = (
            load_file(checkpoint / "model.safetensors"),
            self.weights(checkpoint, "--tp", 2, "--rank", 1),
        )
        for expert in range(3):
            matrix = stored[f"model.layers.1.mlp.experts.{expert}.down_proj.weight"]
            self.assertEqual(
                as_bytes(written["layers.1.mlp.expert_down_proj"][expert]), as_bytes(matrix[:, 96:])
            )

        def narrow(tensors):
            for name in [name for name in tensors if ".mlp." in name]:
                tensors[name] = tensors[name][:, :100] if "down" in name else tensors[name][:100]

        checkpoint = copy(tiny("qwen2")[0], narrow, intermediate_size=100)
        down = self.weights(checkpoint)["layers.1.mlp.down_proj"]
        self.assertEqual(down.shape, (128, 104))
        self.assertTrue(
            down[:, :100].equal(
                load_file(checkpoint / "model.safetensors")["model.layers.1.mlp.down_proj.weight"]
            )
        )

    def test_the_file_gives_the_checkpoints_results(self):
        for (checkpoint, seen), *more in (
            [tiny("gpt_oss")],
            [of_base("compressed NVFP4")],
            [of_base("GPTQ v1"), "--arrange"],
            [of_base("compressed MXFP4"), "--arrange"],
        ):
            moved = copy(checkpoint)
            folder = self.imported(moved, "--weights", "--tp", 2, "--rank", 1, *more)
            inputs = {"x": seen[1]["middle"], "positions": seen[1]["positions"]}
            expected = [self.call(folder, 1, entry, inputs) for entry in ("qkv", "mlp")]
            shutil.rmtree(moved)
            self.assertIn(
                "--checkpoint DIR", self.tool(*self.command(folder, 1, "mlp", inputs), status=1)
            )
            for flags in (
                ["--weights", folder / "weights.safetensors"],
                ["--checkpoint", checkpoint],
            ):
                actual = [self.call(folder, 1, entry, inputs, *flags) for entry in ("qkv", "mlp")]
                torch.testing.assert_close(actual, expected, rtol=0, atol=0)

    def test_scales_that_cannot_be_arranged(self):
        name = "model.layers.1.mlp.experts.2.up_proj.weight_scale"
        checkpoint = copy(of_base("compressed MXFP4")[0], lambda tensors: tensors[name].fill_(200))
        folder = fresh()
        error = self.tool(
            "kernel-import", checkpoint, "-o", folder, "--weights", "--arrange", status=1
        )
        self.assertIn(f"cannot arrange '{name}'", error)
        self.assertEqual(list(folder.iterdir()), [])

    def test_weights_of_another_program(self):
        checkpoint, seen = tiny("qwen2")
        first, second = self.shards(checkpoint, "--tp", 2, "--weights")
        command = self.command(first, 0, "mlp", {"x": seen[0]["x"]})
        for file, message in (
            (second / "weights.safetensors", "another program"),
            (checkpoint, "not a file that"),
        ):
            self.assertIn(message, self.tool(*command, "--weights", file, status=1))

        program = first / "model.mlir"
        program.write_text(program.read_text().replace("eps(1.0e-06)", "eps(0.5)"))
        self.tool(*command, "--weights", first / "weights.safetensors")
        program.write_text(program.read_text().replace("col_major", "row_major"))
        for words in command, ["kernel-compile", first, "--target", "sm_90a", "-o", fresh()]:
            self.assertIn("has another type or layout", self.tool(*words, status=1))

    def test_a_failure_leaves_the_earlier_import(self):
        folder = self.imported(tiny("qwen2")[0], "--weights")
        before = {file.name: file.read_bytes() for file in folder.iterdir()}
        command = ["kernel-import", tiny("qwen3")[0], "-o", folder]
        for kibibytes, failing, *flags in (
            (100, "weights.safetensors", "--weights"),
            (5, "bindings.json"),
        ):
            limit = ["bash", "-c", f'ulimit -f {kibibytes}; exec "$@"', "-"]
            error = self.tool(*limit, *command, *flags, status=1)
            self.assertIn(f"{failing}: cannot write it", error)
            self.assertEqual({file.name: file.read_bytes() for file in folder.iterdir()}, before)
        self.assertIn("from an earlier import", self.tool(*command))

    def test_quantize_gives_the_libraries_bytes(self):
        def mx(element, rule):
            return lambda w: to_mx(w, element, 32, rule)[::-1]

        def of(quantizer, *roles):
            return lambda w: [quantizer(w)[0][role] for role in roles]

        name = "model.layers.1.mlp.experts.2.down_proj.weight"
        w = load_file(base() / "model.safetensors")[name]
        for cast, library in {
            "fp8": of(formats.fp8, "weight", "weight_scale_inv"),
            "int4-32": of(FORMATS["compressed int4"][1], "weight_packed", "weight_scale"),
            "nvfp4": of(formats.modelopt_nvfp4, "weight", "weight_scale", "weight_scale_2"),
            "mxfp4": mx(torch.float4_e2m1fn_x2, ScaleCalculationMode.FLOOR),
            "mxfp8": mx(torch.float8_e4m3fn, ScaleCalculationMode.RCEIL),
        }.items():
            with self.subTest(cast):
                written = self.weights(base(), "--quantize", cast)
                for suffix, expected in zip(("", "_scales", "_global"), library(w), strict=False):
                    actual = written["layers.1.mlp.expert_down_proj" + suffix][2]
                    self.assertTrue(as_bytes(actual) == as_bytes(expected), suffix)

    def test_quantized_shards_add_up(self):
        checkpoint, seen = tiny("gpt_oss")
        inputs = {"x": seen[1]["middle"]}
        for cast in self.tool("kernel-import", "--list").splitlines()[2].split()[1:]:
            with self.subTest(cast):
                flags = ["--quantize", cast, WIDE]
                whole = self.call(self.imported(checkpoint, *flags), 1, "mlp", inputs)["y"]
                self.close(whole, seen[1]["y"], 0.06 if "8" in cast else 0.2, strays=1)
                ranks = self.shards(checkpoint, "--tp", 2, *flags)
                self.close(
                    sum(self.call(rank, 1, "mlp", inputs)["y"].float() for rank in ranks),
                    whole,
                    8e-3,
                )


class Folders(Case):
    def test_shards_behind_links(self):
        """The hub's cache keeps a folder of links to files of other names."""
        checkpoint, seen = tiny("mixtral")
        blobs, snapshot = save(load(checkpoint), max_shard_size="400KB"), fresh(" with ü%")
        snapshot.mkdir()
        for index, file in enumerate(list(blobs.iterdir())):
            (snapshot / file.name).symlink_to(
                f"../{blobs.name}/{file.rename(blobs / str(index)).name}"
            )
        self.compare(self.imported(snapshot), seen, layers=[1])
        shard = sorted(snapshot.glob("*.safetensors"))[1]
        shard.resolve().unlink()
        self.refuses(snapshot, f"{shard.name}: cannot read it")

    def test_a_config_as_an_editor_saves_it(self):
        checkpoint = copy(tiny("qwen2")[0], favourite_colour="green")
        expected = (self.imported(checkpoint) / "model.mlir").read_text()
        self.assertRegex(self.notes, "does not read.*favourite_colour")
        config = checkpoint / "config.json"
        text = json.dumps(json.loads(config.read_text()), indent="\t").replace("\n", "\r\n")
        for encoding in "utf-8-sig", "utf-16":
            config.write_bytes(text.encode(encoding))
            self.assertEqual((self.imported(checkpoint) / "model.mlir").read_text(), expected)
        config.write_text(text[:-30])
        self.refuses(checkpoint, "config.json: its JSON is damaged at line")

    def test_a_checkpoint_that_changed(self):
        checkpoint, seen = tiny("qwen2")
        command = self.command(
            self.imported(checkpoint), 0, "qkv", {k: seen[0][k] for k in ("x", "positions")}
        )
        error = self.tool(*command, "--checkpoint", tiny("qwen3")[0], status=1)
        self.assertRegex(
            error, r"q_proj.weight': it is BF16 \[256, 128\], and was BF16 \[128, 128\]"
        )


class Refusals(Case):
    def test_settings(self):
        for family, settings, message in (
            (
                "llama",
                {"model_type": "mamba", "time_step_limit": [0, float("inf")]},
                '"mamba".*Supported: deepseek_v3, gemma2',
            ),
            ("llama", {"hidden_size": ...}, "hidden_size is absent"),
            ("llama", {"hidden_size": "128"}, "whole number"),
            ("llama", {"num_hidden_layers": 10**9}, "from 1 to 1024"),
            ("llama", {"num_key_value_heads": 3}, "must divide"),
            ("llama", {"hidden_act": "xielu"}, "xielu.*Supported: silu"),
            ("gemma2", {"hidden_activation": None}, "hidden_activation is null"),
            ("llama", {"clip_qkv": 8}, "clip_qkv is 8"),
            ("llama", {"rope_interleaved": True}, "rope_interleaved"),
            ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
            ("llama", {"rope_scaling": {"type": "magic"}}, "magic.*Supported: default"),
            (
                "llama",
                {"rope_parameters": {"mrope_section": [4, 6, 6]}},
                "rope_parameters.mrope_section",
            ),
            ("llama", {"quantization_config": {"quant_method": "hqq"}}, "hqq.*Supported: awq"),
            ("llama", {"quantization_config": {"quant_method": "gptq", "bits": 3}}, "bits is 3"),
            ("llama", {"quantization_config": {"quant_method": "awq", "version": "gemv"}}, "gemv"),
            ("llama", {"quantization_config": {"quant_method": "fp8", "rotate": True}}, "rotate"),
            (
                "llama",
                {"quantization_config": {"quant_method": "fp8", "ignore": ["re:("]}},
                "regular expression",
            ),
            (
                "llama",
                {"quantization_config": {"quant_algo": "INT4_AWQ"}},
                "INT4_AWQ.*Supported: FP8",
            ),
            ("mixtral", {"num_experts_per_tok": 7}, "from 1 to 6"),
            ("deepseek_v3", {"scoring_func": "softmax"}, "scoring_func"),
            ("deepseek_v3", {"n_group": 5}, "equal groups"),
        ):
            with self.subTest(settings):
                self.refuses(copy(tiny(family)[0], **settings), message)
        config = FORMATS["compressed int4"][0] | {"transform_config": {"config_groups": {"u": {}}}}
        self.refuses(
            copy(of_base("compressed int4")[0], quantization_config=config), "transform_config"
        )

    def test_tensors_that_disagree_with_the_config(self):
        for family, settings, message in (
            (
                "llama",
                {"intermediate_size": 256},
                r"gate_proj.weight' is BF16 \[192, 128\].*\[256, 128\]",
            ),
            ("llama", {"num_hidden_layers": 3}, "'model.layers.2.input_layernorm.weight'.*lacks"),
            ("llama", {"mlp_bias": False}, "down_proj.bias'.*does not use"),
            ("qwen3", {"model_type": "llama"}, "k_norm.weight'.*does not use"),
            ("mixtral", {"num_local_experts": 4}, "gate.weight' is"),
        ):
            with self.subTest(settings):
                self.refuses(copy(tiny(family)[0], **settings), message)
        checkpoint, _ = of_base("fp8")
        self.refuses(copy(checkpoint, quantization_config=...), "is F8_E4M3")
        other = {"quant_method": "fp8", "weight_block_size": [64, 64]}
        self.refuses(copy(checkpoint, quantization_config=other), "weight_scale_inv' is F32")
        name = "model.layers.1.mlp.experts.2.up_proj.weight_scale_inv"
        self.refuses(copy(checkpoint, lambda tensors: tensors.pop(name)), name)

    def test_scattered_groups(self):
        checkpoint, seen = of_base("GPTQ v1")
        ordered = copy(checkpoint, quantization_config=FORMATS["GPTQ v1"][0] | {"desc_act": True})
        self.compare(self.imported(ordered), seen, layers=[0])
        self.refuses(ordered, "desc_act.*scattered", "--config-only")
        name = "model.layers.1.mlp.experts.1.up_proj.g_idx"
        self.refuses(
            copy(checkpoint, lambda t: t.update({name: t[name].flip(0)})), f"{name}.*scattered"
        )

    def test_flags(self):
        for flags, message in (
            (["--tp", 3], "4 heads with 2 KV heads; it can be 1, 2, 4"),
            (["--tp", 2, "--rank", 2], "not from 0 to 1"),
            (["--tp", 2, "--ep", 2], "choose one"),
            (["--ep", 2], "has none; use --tp"),
            (["--quantize", "int3"], "did you mean 'int4'"),
            (["--cache", "512"], "as in 512x16; and not '512'"),
            (["--cache", "0x16"], "each from 1 to"),
            (["--only", "qvk"], "no entry 'qvk' in this model; .*qkv"),
            (["--config-only", "--weights"], "needs the checkpoint's"),
        ):
            self.refuses(tiny("llama")[0], message, *flags)
        self.refuses(tiny("mixtral")[0], "8 ranks cannot share 6 experts", "--ep", 8)
        self.refuses(tiny("deepseek_v3")[0], "--cache is for the entry qkv", "--cache", "4x4")
        self.refuses(of_base("AWQ")[0], "never requantizes", "--quantize", "fp8")
        self.refuses("meta-llama/Llama-3.1-8B", "downloads nothing")
