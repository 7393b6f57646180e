"""Released checkpoints, as the hub's cache keeps them, on a real text."""

import unittest
from pathlib import Path

import huggingface_hub
import torch
import transformers
from common import Case, load, observe, row_errors
from test_bundles import Program

PROMPT = [{"role": "user", "content": "What is the capital of France?"}]


def download(name):
    folder = huggingface_hub.snapshot_download(
        name, allow_patterns=["*.json", "*.txt", "model*.safetensors"]
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return (
        Path(folder),
        tokenizer,
        tokenizer.apply_chat_template(PROMPT, add_generation_prompt=True)["input_ids"],
    )


class Real(Program, Case):
    def test_every_layer_of_granite(self):
        checkpoint, _, tokens = download("ibm-granite/granite-3.1-1b-a400m-instruct")
        model, folder = load(checkpoint), self.imported(checkpoint)
        errors, ties = {}, 0
        for layer, record in enumerate(observe(model, range(len(tokens)), tokens)):
            results = self.call(
                folder, layer, "qkv", {key: record[key] for key in ("x", "positions")}
            )
            inputs = {key: record[key] for key in ("x", "attended")}
            results["middle"] = self.call(folder, layer, "attention_out", inputs)["y"]
            results["y"] = self.call(folder, layer, "mlp", {"x": record["middle"]})["y"]
            # The model defines no order for a tie at the last expert that is taken.
            block = model.model.layers[layer]
            logits = (
                block.post_attention_layernorm(record["middle"])
                @ block.block_sparse_moe.router.weight.T
            )
            best = logits.topk(model.config.num_experts_per_tok + 1).values
            clear = best[:, -2] != best[:, -1]
            ties += int((~clear).sum())
            for name, actual in results.items():
                rows = clear if name == "y" else slice(None)
                # transformers adds experts in bf16. In the last layer, where they cancel much of x,
                # that alone is 1.5% of a row.
                self.close(actual[rows], record[name][rows], 2e-2, f"{name} {layer}")
                errors[name] = max(
                    errors.get(name, 0), row_errors(actual, record[name])[rows].max().item()
                )
        print(f"\n{len(tokens)} tokens, {ties} ties; the worst row of each result: {errors}")

    def test_smollm2_generates(self):
        checkpoint, tokenizer, _ = download("HuggingFaceTB/SmolLM2-135M-Instruct")
        tokens = tokenizer("The capital of France is")["input_ids"]
        model = load(checkpoint)
        expected = model.generate(torch.tensor([tokens]), do_sample=False, max_new_tokens=8)
        generate, weights = self.build(checkpoint)
        printed = self.tool(*generate, "-n", 8, "-v", checkpoint / "vocab.json", weights, *tokens)
        self.assertEqual(printed.splitlines()[0], tokenizer.decode(expected[0, len(tokens) :]))


if __name__ == "__main__":
    unittest.main()
