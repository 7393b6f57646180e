"""The weights that Python makes from the bindings have the bytes of kernel-import --weights."""

import json

import torch
from common import Case, copy, make, save
from families import FAMILIES
from safetensors.torch import load_file

from kiln_torch import casts, importing, weights


def tiny(family, dtype=torch.bfloat16, **settings):
    model = make(family, dtype, **FAMILIES[family] | settings)
    # Blocks of zeros have rules of their own.
    model.model.layers[0].self_attn.o_proj.weight[:2] = 0
    return save(model)


class Weights(Case):
    def check(self, checkpoint, *flags):
        folder = self.imported(checkpoint, "--weights", *flags)
        expected = load_file(folder / "weights.safetensors")
        tensors, cpu = importing.open_checkpoint(checkpoint), torch.device("cpu")
        for entry in json.loads((folder / "bindings.json").read_text())["entries"]:
            layer = entry["layers"][0]
            maker = weights.LayerWeights(tensors, layer, cpu, shares=True)
            for weight in entry["weights"]:
                made = weights.make_table(weight, cpu) if "rope" in weight else maker.make(weight)
                wanted = expected[weight["name"].format(layer=layer)]
                is_turned = weight.get("col_major")
                made = made.mT if is_turned else made
                wanted = wanted[..., : made.shape[-1]]
                self.assertEqual((made.dtype, made.stride(-1)), (wanted.dtype, 1))
                differences = made.view(torch.uint8) ^ wanted.view(torch.uint8)
                if weight["type"] == "ui4" and weight["shape"][-2 if is_turned else -1] % 2:
                    differences[..., -1] &= 15  # The other nibble is padding.
                self.assertFalse(differences.any(), f"{weight['name']} with {flags}")

    def test_casts(self):
        listed = self.tool("kernel-import", "--list").splitlines()[-1].split()[1:]
        self.assertEqual(listed, list(casts.CASTS))
        checkpoint = tiny(
            "gpt_oss", num_local_experts=4, intermediate_size=136, num_hidden_layers=1
        )
        for name in listed:
            self.check(checkpoint, "--quantize", name)
        self.check(checkpoint, "--quantize=fp8", "--tp=2", "--rank=1")
        self.check(tiny("phi3", torch.float16, num_hidden_layers=1), "--quantize=int4")

    def test_plain(self):
        self.check(tiny("nemotron"))
        self.check(tiny("qwen3_moe"), "--ep=2", "--rank=1")

    def test_formats(self):
        # Any bytes will do for the codes, so this needs no library.
        def words(*shape):
            return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)

        def store(parts):
            def edit(tensors):
                for name in [name for name in tensors if name.endswith("_proj.weight")]:
                    for role, tensor in parts(*tensors.pop(name).shape).items():
                        tensors[name.removesuffix("weight") + role] = tensor

            return edit

        def groups(n, k):
            return {"qzeros": words(k // 64, n // 8), "scales": torch.rand(k // 64, n).half()}

        def fp8(n, k):
            scales = torch.rand(-(-n // 128), -(-k // 128))
            return {"weight": torch.randn(n, k).to(torch.float8_e4m3fn), "weight_scale_inv": scales}

        int4 = {"bits": 4, "group_size": 64}
        checkpoint = tiny("mistral", torch.float16, num_hidden_layers=1)
        for config, parts in [
            ({"quant_method": "fp8"}, fp8),
            (
                int4 | {"quant_method": "awq"},
                lambda n, k: groups(n, k) | {"qweight": words(k, n // 8)},
            ),
            (
                int4 | {"quant_method": "gptq", "sym": False},
                lambda n, k: groups(n, k) | {"qweight": words(k // 8, n)},
            ),
        ]:
            self.check(copy(checkpoint, store(parts), quantization_config=config))
