"""Compiles the bundles of decode_step.py, from configs alone. Needs Kiln, but no GPU or PyTorch."""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

from table import ROOT

LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
QWEN = {
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
    "num_hidden_layers": 48,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "vocab_size": 151936,
}
GPT_OSS = {
    "model_type": "gpt_oss",
    "hidden_size": 2880,
    "intermediate_size": 2880,
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
    "num_hidden_layers": 24,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 201088,
    "quantization_config": {
        "quant_method": "mxfp4",
        "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router"],
    },
}
# Each has its config, and the importer's flags.
MODELS: dict[str, tuple[dict[str, Any], list[str]]] = {
    "llama-fp8": (LLAMA, ["--quantize=fp8"]),
    "llama-int4": (LLAMA, ["--quantize=int4"]),
    "qwen-fp8": (QWEN, ["--quantize=fp8"]),
    "gpt-oss": (GPT_OSS, []),
}
TINY = {
    "hidden_size": 128,
    "intermediate_size": 128,
    "moe_intermediate_size": 128,
    "num_experts": 8,
    "num_local_experts": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 64,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"of {', '.join(MODELS)} (default: all)")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--tools", type=Path, default=ROOT / "build/bin")
    parser.add_argument("--target", default="sm_90a")
    parser.add_argument("--simulate", action="store_true", help="tiny models, to rehearse")
    arguments = parser.parse_args()
    for name in arguments.models or MODELS:
        config, flags = MODELS[name]
        if arguments.simulate:
            config = {key: TINY.get(key, value) for key, value in config.items()}
        folder = arguments.output / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
        (folder / "model.json").unlink(missing_ok=True)
        for tool, more in [
            ("kernel-import", [*flags, "--arrange", "--positions=4096"]),
            ("kernel-compile", ["--target", arguments.target, "--emit=shared"]),
        ]:
            more += ["--simulate"] * (arguments.simulate and tool == "kernel-compile")
            subprocess.run([arguments.tools / tool, folder, "-o", folder, *more], check=True)
        for file in [*folder.glob("*.cubin"), *folder.glob("model.[ch]")]:
            file.unlink()


if __name__ == "__main__":
    main()
