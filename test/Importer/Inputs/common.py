"""Tiny checkpoints that transformers makes, its layers' results, and Kiln's tools."""

import itertools
import json
import os
import shutil
import subprocess
import unittest
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)
torch.set_grad_enabled(False)

SCRATCH = Path(os.environ["KILN_SCRATCH"])
SIZES = {
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 64,
    "max_position_embeddings": 512,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
POSITIONS = [0, 1, 2, 3, 5, 17, 60, 63, 100, 255, 300, 511]
counter = itertools.count()


def fresh(suffix=""):
    return SCRATCH / f"{next(counter)}{suffix}"


def make(model_type, dtype=torch.bfloat16, **settings):
    """A model in which every parameter matters: no norm's weight is 1, and no bias is 0."""
    torch.manual_seed(0)
    wrapped = "text_config" in settings
    config = transformers.AutoConfig.for_model(
        model_type, **(settings if wrapped else SIZES | settings)
    )
    kind = (
        transformers.AutoModelForImageTextToText if wrapped else transformers.AutoModelForCausalLM
    )
    model = kind.from_config(config, dtype=dtype)
    for name, tensor in model.state_dict().items():
        if "norm" in name and "bias" not in name:
            tensor.add_(torch.randn_like(tensor) * 0.3)
        else:
            tensor.normal_(0, 0.2 if "bias" in name else 0.09)
    return model


def save(model, **options):
    folder = fresh()
    model.save_pretrained(folder, **options)
    return folder


def copy(folder, edit=None, /, **settings):
    """Changes a checkpoint's tensors and its config, in which `...` removes a key."""
    result = shutil.copytree(folder, fresh())
    config = json.loads((folder / "config.json").read_text()) | settings
    config = {key: value for key, value in config.items() if value is not ...}
    (result / "config.json").write_text(json.dumps(config))
    if edit:
        tensors = load_file(folder / "model.safetensors")
        edit(tensors)
        tensors = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
        save_file(tensors, result / "model.safetensors")
    return result


def load(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **options)


def observe(model, positions=POSITIONS, tokens=None):
    """For each layer, what goes into each entry and what must come out.

    Without `tokens`, each layer's input and attention's result are random.
    """
    text = model.get_decoder()
    text = getattr(text, "model", text)
    seen = [{} for _ in text.layers]
    generator = torch.Generator().manual_seed(1)

    def draw(*shape):
        return torch.randn(shape, generator=generator).to(text.embed_tokens.weight.dtype)

    def attend(module, q, k, v, *arguments, **options):
        record = seen[module.layer_idx]
        for name, heads in {"q": q, "k": k, "v": v}.items():
            record[name] = heads[0].transpose(0, 1).flatten(1)
        if tokens is None:
            attended = draw(1, q.shape[2], q.shape[1], v.shape[3])
        else:
            sdpa = transformers.AttentionInterface()["sdpa"]
            attended, _ = sdpa(module, q, k, v, *arguments, **options)
        record["attended"] = attended[0].flatten(1)
        return attended, None

    def watch(layer, record):
        def enter(module, arguments):
            x = draw(*arguments[0].shape) if tokens is None else arguments[0]
            record["x"] = x[0]
            return x, *arguments[1:]

        # The module that first sees the sum of attention and the residual.
        middle = getattr(layer, "pre_feedforward_layernorm", None)
        if not middle:
            after = hasattr(layer, "post_feedforward_layernorm")
            middle = layer.mlp if after else layer.post_attention_layernorm
        return [
            layer.register_forward_pre_hook(enter),
            middle.register_forward_pre_hook(lambda _, x: record.update(middle=x[0][0])),
            layer.register_forward_hook(lambda _, x, y: record.update(y=y[0])),
        ]

    transformers.AttentionInterface.register("observed", attend)
    text.config._attn_implementation = "observed"
    hooks = [hook for pair in zip(text.layers, seen, strict=True) for hook in watch(*pair)]
    positions = torch.tensor(positions)
    ids = torch.zeros_like(positions) if tokens is None else torch.tensor(tokens)
    text(input_ids=ids[None], position_ids=positions[None], use_cache=False)
    for hook in hooks:
        hook.remove()
    return [record | {"positions": positions} for record in seen]


def row_errors(actual, expected):
    return (actual.float() - expected.float()).norm(dim=1) / expected.float().norm(dim=1)


class Case(unittest.TestCase):
    def tool(self, *words, status=0):
        done = subprocess.run([str(word) for word in words], capture_output=True, text=True)
        self.assertEqual(done.returncode, status, f"{done.args}\n{done.stdout}{done.stderr}")
        return done.stdout + done.stderr

    def imported(self, checkpoint, *flags):
        folder = fresh()
        self.notes = self.tool("kernel-import", checkpoint, "-o", folder, *flags)
        return folder

    def refuses(self, checkpoint, message, *flags):
        folder = fresh()
        error = self.tool("kernel-import", checkpoint, "-o", folder, *flags, status=1)
        self.assertRegex(error, message)
        self.assertFalse(folder.exists())

    def command(self, folder, layer, entry, inputs, backend="reference"):
        file = fresh(".safetensors")
        save_file({name: tensor.contiguous().clone() for name, tensor in inputs.items()}, file)
        where = ["--layer", layer, "--entry", entry, "--backend", backend]
        return ["kernel-run", folder, *where, "--inputs", file]

    def call(self, folder, layer, entry, inputs, *flags, backend="reference"):
        file = fresh(".safetensors")
        self.tool(*self.command(folder, layer, entry, inputs, backend), "--outputs", file, *flags)
        return load_file(file)

    def close(self, actual, expected, tolerance, what="", strays=0):
        self.assertEqual(actual.shape, expected.shape, what)
        errors = row_errors(actual, expected)
        self.assertLessEqual(int((~(errors <= tolerance)).sum()), strays, f"{what}: {errors}")

    def compare(self, ranks, seen, tolerance=2e-3, layers=None, **options):
        """Holds the entries of all ranks together to what `observe` saw."""
        ranks = ranks if isinstance(ranks, list) else [ranks]
        bindings = [json.loads((rank / "bindings.json").read_text()) for rank in ranks]
        entries = {entry["name"] for entry in bindings[0]["entries"]}
        routed = "kernel.experts" in (ranks[0] / "model.mlir").read_text()

        def own(tensor, facts, heads):
            start = facts["first_" + heads[:-1]] * facts["head_size"]
            return tensor[:, start : start + facts[heads] * facts["head_size"]]

        def add_up(layer, entry, x, more=lambda facts: {}):
            total = 0
            for rank, bound in zip(ranks, bindings, strict=True):
                inputs = {"x": x} | more(bound["model"])
                total += self.call(rank, layer, entry, inputs, **options)["y"].float()
            if entry + "_finish" in entries:
                inputs = {"x": x, "sum": total.to(x.dtype)}
                return self.call(ranks[-1], layer, entry + "_finish", inputs, **options)["y"]
            return total

        for layer in layers or range(len(seen)):
            record = seen[layer]
            # The weighted sum of experts has no one definition, and a row may have a tie.
            y = add_up(layer, "mlp", record["middle"])
            allowed = max(tolerance, 8e-3) if routed else tolerance
            self.close(y, record["y"], allowed, f"mlp {layer}", strays=routed)
            if "qkv" not in entries:
                continue

            def attended(facts, record=record):
                return {"attended": own(record["attended"], facts, "heads")}

            y = add_up(layer, "attention_out", record["x"], attended)
            self.close(y, record["middle"], tolerance, f"attention_out {layer}")
            for rank, bound in zip(ranks, bindings, strict=True):
                inputs = {"x": record["x"], "positions": record["positions"]}
                results = self.call(rank, layer, "qkv", inputs, **options)
                for name in "qkv":
                    heads = "heads" if name == "q" else "kv_heads"
                    expected = own(record[name], bound["model"], heads)
                    self.assertEqual(results[name].dtype, expected.dtype)
                    self.close(results[name], expected, tolerance, f"{name} {layer}")

    def shards(self, checkpoint, flag, count, *flags):
        return [self.imported(checkpoint, flag, count, "--rank", r, *flags) for r in range(count)]
