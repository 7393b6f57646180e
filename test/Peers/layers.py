"""Holds examples/layers to transformers' own layers, whose attention is replaced by given values.

The heads and experts are the examples' own. The hidden sizes, the table and the cache are small.
"""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

EXAMPLES = Path(__file__).parents[2] / "examples/layers"
BACKEND = os.environ.get("KILN_TEST_BACKEND", "reference")
BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn
HIDDEN, INNER, POSITIONS, PAGES, PAGE = 128, 128, 300, 3, 16
PLACES = torch.tensor([0, 299, 17, 18, 150])
SLOTS = torch.tensor([47, 0, -1, 16, 5])
seen = {}


def note_attention(module, q, k, v, *_, **__):
    seen["q"], seen["k"], seen["v"] = (t[0].transpose(0, 1) for t in (q, k, v))
    seen["attended"] = torch.randn_like(seen["q"])
    return seen["attended"][None], None


transformers.AttentionInterface.register("noted", note_attention)


def make_model(kind, heads, kv_heads, head_dim, **options):
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=8,
        pad_token_id=0,
        bos_token_id=0,
        eos_token_id=0,
        num_hidden_layers=1,
        hidden_size=HIDDEN,
        intermediate_size=INNER,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        head_dim=head_dim,
        **options,
    )
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config, dtype=BF16, attn_implementation="noted")
    for name, weight in model.named_parameters():
        depth = weight.shape[-1] if weight.dim() > 1 and "bias" not in name else 4
        weight.normal_(std=depth**-0.5)
    return model.eval()


def run_layer(model):
    """The arguments that all examples share, and the layer's output."""
    x = torch.randn(len(PLACES), HIDDEN, dtype=BF16)

    def note_layer(_, inputs, options, output):
        seen["angles"], seen["y"] = options["position_embeddings"], output[0]

    model.layers[0].register_forward_hook(note_layer, with_kwargs=True)
    model(inputs_embeds=x[None], position_ids=PLACES[None], use_cache=False)
    half = seen["q"].shape[-1] // 2
    table = torch.randn(POSITIONS, 2 * half, dtype=BF16)
    table[PLACES] = torch.cat([t[0, :, :half] for t in seen["angles"]], dim=1)
    attended = seen["attended"].flatten(1)
    return {"x": x, "positions": PLACES, "slots": SLOTS, "table": table, "attended": attended}


def run_entry(program, entry, tensors):
    text = (EXAMPLES / program).read_text()
    signature = text[text.index(f"@{entry}(") :].split("->")[0]
    used = {name: t.contiguous() for name, t in tensors.items() if f"%{name}:" in signature}
    with tempfile.TemporaryDirectory() as folder:
        inputs, outputs = Path(folder, "in.safetensors"), Path(folder, "out.safetensors")
        save_file({name: t.clone() for name, t in used.items()}, inputs)
        command = ["kernel-run", EXAMPLES / program, "--entry", entry, "--backend", BACKEND]
        command += ["--inputs", inputs, "--outputs", outputs, "--shape", f"x=?x{HIDDEN}"]
        for name, t in used.items():
            if name not in ("x", "positions", "slots", "attended"):
                command += ["--shape", f"{name}={'x'.join(map(str, t.shape))}"]
        subprocess.run(command, check=True)
        return load_file(outputs)


def get_weights(layer):
    """Under all the names that the examples use, as [K, N]."""
    attention, mlp = layer.self_attn, layer.mlp
    linears = {name: getattr(attention, f"{name}_proj") for name in "qkvo"}
    weights = {f"{name}_proj": linear.weight.T for name, linear in linears.items()}
    weights["qkv_proj"] = torch.cat([weights[f"{name}_proj"] for name in "qkv"], dim=1)
    weights["input_norm"] = layer.input_layernorm.weight
    weights["mlp_norm"] = layer.post_attention_layernorm.weight
    if attention.o_proj.bias is not None:
        weights["qkv_bias"] = torch.cat([linears[name].bias for name in "qkv"])
        weights["o_bias"] = attention.o_proj.bias
    if hasattr(attention, "q_norm"):
        weights |= {"q_norm": attention.q_norm.weight, "k_norm": attention.k_norm.weight}
    if hasattr(mlp, "down_proj"):
        weights |= {f"{n}_proj": getattr(mlp, f"{n}_proj").weight.T for n in ("gate", "up", "down")}
        weights["gate_up_proj"] = torch.cat([weights["gate_proj"], weights["up_proj"]], dim=1)
    return weights


def quantize(weight):
    """Codes and scales in blocks of 128 x 128, and what they stand for."""
    blocks = weight.float().unflatten(0, (-1, 128)).unflatten(2, (-1, 128))
    scales = blocks.abs().amax((1, 3), keepdim=True) / 448
    codes = (blocks / scales).to(FP8)
    return codes.reshape(weight.shape), scales[:, 0, :, 0], (codes.float() * scales).view_as(weight)


class Layers(unittest.TestCase):
    def expect_close(self, name, ours, theirs, tolerance):
        ours, theirs = ours.float().flatten(1), theirs.float().flatten(1)
        worst = ((ours - theirs).norm(dim=1) / theirs.norm(dim=1)).max().item()
        self.assertLess(worst, tolerance, name)

    def check(self, program, model, weights, heads_first=False, tolerances=(2e-3, 6e-3)):
        """The tolerances bound each row's relative error, before attention and after it."""
        tensors = run_layer(model) | weights
        old = torch.randn(PAGES, 2, PAGE, *seen["k"].shape[1:], dtype=BF16)
        stored = old.transpose(2, 3) if heads_first else old
        tensors |= {"cache": stored, "keys": stored[:, 0], "values": stored[:, 1]}
        results = run_entry(program, "before_attention", tensors)
        self.expect_close("q", results["q"], seen["q"], tolerances[0])

        if "new_cache" not in results:
            results["new_cache"] = torch.stack([results["new_keys"], results["new_values"]], dim=1)
        new = results["new_cache"].transpose(2, 3) if heads_first else results["new_cache"]
        written, untouched = SLOTS >= 0, ~torch.isin(torch.arange(PAGES * PAGE), SLOTS)
        for part, name in enumerate("kv"):
            before, after = old[:, part].flatten(0, 1), new[:, part].flatten(0, 1)
            self.expect_close(name, after[SLOTS[written]], seen[name][written], tolerances[0])
            self.assertTrue(torch.equal(after[untouched], before[untouched]), name)

        y = run_entry(program, "after_attention", tensors)["y"]
        self.expect_close("y", y, seen["y"], tolerances[1])

    def test_llama(self):
        model = make_model("llama", 32, 8, 128, rms_norm_eps=1e-5)
        self.check("llama.mlir", model, get_weights(model.layers[0]))

    def test_qwen3(self):
        model = make_model("qwen3", 32, 8, 128)
        layer = model.layers[0]
        for module in layer.modules():
            if isinstance(module, torch.nn.Linear):
                module.weight.copy_(quantize(module.weight)[2])
        weights = get_weights(layer)
        for name in ("qkv", "o", "gate_up", "down"):
            weights[f"{name}_proj"], weights[f"{name}_scale"], _ = quantize(weights[f"{name}_proj"])
        # transformers does not quantize the activations, whose codes have four bits.
        self.check("qwen3.mlir", model, weights, tolerances=(4e-2, 4e-2))

    def test_gemma3(self):
        model = make_model("gemma3_text", 8, 4, 256)
        layer = model.layers[0]
        weights = get_weights(layer) | {
            "post_attention_norm": layer.post_attention_layernorm.weight,
            "mlp_norm": layer.pre_feedforward_layernorm.weight,
            "post_mlp_norm": layer.post_feedforward_layernorm.weight,
        }
        self.check("gemma3.mlir", model, weights)

    def test_qwen3_moe(self):
        experts = {"num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": True}
        model = make_model("qwen3_moe", 32, 4, 128, moe_intermediate_size=32, **experts)
        mlp = model.layers[0].mlp
        weights = get_weights(model.layers[0]) | {
            "router": mlp.gate.weight.T,
            "gate_up_proj": mlp.experts.gate_up_proj.mT,
            "down_proj": mlp.experts.down_proj.mT,
        }
        self.check("qwen3_moe.mlir", model, weights, heads_first=True)

    def test_gpt_oss(self):
        model = make_model("gpt_oss", 64, 8, 64, num_local_experts=32, num_experts_per_tok=4)
        mlp = model.layers[0].mlp
        weights = get_weights(model.layers[0]) | {
            "router": mlp.router.weight.T,
            "router_bias": mlp.router.bias,
            "gate_up_proj": mlp.experts.gate_up_proj,
            "gate_up_bias": mlp.experts.gate_up_proj_bias,
            "down_proj": mlp.experts.down_proj,
            "down_bias": mlp.experts.down_proj_bias,
        }
        self.check("gpt_oss.mlir", model, weights)


if __name__ == "__main__":
    with torch.no_grad():
        unittest.main()
