"""Holds the entries of an accelerated model to transformers' layers, with the same recipe.

Random layers amplify any rounding, so that logits say little. Here each entry of a layer is given
to PyTorch with the inputs that it had in the accelerated model's step.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from model_recipes import Recipe

# Of a row's norm. With FP8 activations, the last bit of a sum can move a code by a whole step.
BOUNDS = {"fp8": 0.03, "int4": 0.01, None: 0.01}


def replay_attention(module: Any, q: Tensor, k: Tensor, v: Tensor, *_: Any, **__: Any) -> Any:
    module.heads = {"q": q, "k": k, "v": v}
    return module.attended, None


transformers.AttentionInterface.register("replayed", replay_attention)


def find_errors(actual: Tensor, expected: Tensor, residual: Tensor | None = None) -> Tensor:
    """Each row's. With a residual it is that of the branch, beyond the rounding of their sum."""
    actual, expected = actual.flatten(1).float(), expected.flatten(1).float()
    differences = (actual - expected).abs()
    if residual is not None:
        ulp = torch.finfo(residual.dtype).eps * expected.abs().log2().floor().exp2()
        differences = (differences - ulp).clamp(min=0)
        expected = expected - residual.flatten(1)
    return differences.norm(dim=1) / expected.norm(dim=1)


class Check:
    """Keeps the first, the middle and the last layer of a model that is about to be accelerated."""

    def __init__(self, model: Any, recipe: str | None) -> None:
        layers = model.model.layers
        self.model, self.recipe, self.rotary = model, recipe, model.model.rotary_emb
        indices = {0, len(layers) // 2, len(layers) - 1}
        self.layers = {index: copy.deepcopy(layers[index]) for index in indices}
        for layer in self.layers.values():
            layer.self_attn.config._attn_implementation_internal = "replayed"
            layer.self_attn.config._experts_implementation_internal = "eager"
            for name in "gate_up_proj", "down_proj":
                experts = getattr(layer.mlp, "experts", None)
                if hasattr(experts, name + "_blocks"):
                    parts = [getattr(experts, name + part) for part in ("_blocks", "_scales")]
                    setattr(experts, name, convert_moe_packed_tensors(*parts))

    def run(self, step: Callable[[], Tensor], cache: Any, positions: Tensor) -> dict[str, Any]:
        """The worst row of each result. `unrounded` is the worst without the recipe."""
        seen = self.watch(step)
        errors: dict[str, list[Tensor]] = {}
        touched = []
        for index, layer in self.layers.items():
            stored = cache.layers[index]
            for name, tensor in ("k", stored.keys), ("v", stored.values):
                seen[index][name] = tensor.index_select(2, positions[0])
            found, share = self.compare(layer, seen[index], positions, self.recipe)
            if self.recipe and index == 0:
                found["unrounded"] = self.compare(layer, seen[index], positions, None)[0]["mlp"]
            touched.append(share)
            for name, rows in found.items():
                errors.setdefault(name, []).append(rows)
        worst = {name: torch.cat(rows).max().item() for name, rows in errors.items()}
        right = all(worst[name] < BOUNDS[self.recipe] for name in worst if name != "unrounded")
        return {"errors": worst, "right": right, "touched": sum(touched) / len(touched)}

    def watch(self, step: Callable[[], Tensor]) -> dict[int, dict[str, Tensor]]:
        def add_hooks(layer: Any, record: dict[str, Tensor]) -> list[Any]:
            return [
                layer.register_forward_hook(lambda _, x, y: record.update(x=x[0], y=y)),
                layer.self_attn.register_forward_hook(
                    lambda _, rows, result: record.update(q=rows[0], attended=result[0])
                ),
                layer.entries["attention_out"].register_forward_hook(
                    lambda _, __, middle: record.update(middle=middle[:, None])
                ),
            ]

        seen: dict[int, dict[str, Tensor]] = {index: {} for index in self.layers}
        hooks = [hook for i in seen for hook in add_hooks(self.model.model.layers[i], seen[i])]
        step()
        for hook in hooks:
            hook.remove()
        return seen

    def compare(
        self, layer: Any, seen: dict[str, Tensor], positions: Tensor, recipe: str | None
    ) -> tuple[dict[str, Tensor], float]:
        """Also gives the share of the experts that the step needs."""
        x, middle, attention = seen["x"], seen["middle"], layer.self_attn
        attention.attended = seen["attended"]
        router: Any = getattr(layer.mlp, "gate", None) or getattr(layer.mlp, "router", None)
        with Recipe(recipe, [router.weight] if router else []):
            out = attention(layer.input_layernorm(x), self.rotary(x, positions), None)[0]
            mixed = layer.mlp(normed := layer.post_attention_layernorm(middle))
        errors = {name: find_errors(seen[name], heads) for name, heads in attention.heads.items()}
        errors["attention_out"] = find_errors(middle, x + out, x)
        mixed = mixed[0] if isinstance(mixed, tuple) else mixed
        errors["mlp"] = find_errors(seen["y"], middle + mixed, middle)
        if not router:
            return errors, 1
        # A row whose last expert is within a rounding of the next may have taken either.
        logits, _, ids = router(normed[:, 0])
        last, next_best = logits.float().topk(router.top_k + 1).values[:, -2:].T
        is_clear = last - next_best > torch.finfo(logits.dtype).eps * last.abs()
        errors["mlp"] = errors["mlp"].where(is_clear, 0)
        return errors, len(ids.unique()) / logits.shape[1]
