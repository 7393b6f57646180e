"""Puts Kiln's kernels into a transformers model. docs/accelerate.md is the manual."""

import functools
import json
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from kiln_torch import head, importing, layers, models
from kiln_torch.bundle import Bundle
from kiln_torch.compiling import compile_cached
from kiln_torch.importing import Imported
from kiln_torch.signature import DTYPES, KilnError
from kiln_torch.weights import ALIGNMENT, Fields, LayerWeights, Tensors, make_table


@dataclass(frozen=True)
class Report:
    """What became of a model. `left` gives the reason for each part that is as it was."""

    replaced: list[str]
    left: dict[str, str]
    notes: list[str]

    def __str__(self) -> str:
        lines = [f"replaced {line}" for line in self.replaced]
        lines += [f"left {part}: {reason}" for part, reason in self.left.items()]
        return "\n".join(f"kiln: {line}" for line in lines + self.notes)


@dataclass(frozen=True)
class Options:
    """The keywords that `accelerate` and `from_pretrained` share."""

    quantize: str | None = None
    keep_activations: bool = False
    arrange: bool = True
    head: bool = False
    positions: int | None = None
    tensor_parallel: Any = None
    expert_parallel: Any = None
    quiet: bool = False

    @property
    def group(self) -> Any:
        return self.expert_parallel if self.tensor_parallel is None else self.tensor_parallel

    def list_flags(self) -> list[str]:
        values = {"quantize": self.quantize, "positions": self.positions}
        for flag, group in ("tp", self.tensor_parallel), ("ep", self.expert_parallel):
            if group is not None:
                values |= {flag: group.size(), "rank": group.rank()}
        flags = [f"--{flag}={value}" for flag, value in values.items() if value is not None]
        return flags + ["--arrange"] * self.arrange + ["--keep-activations"] * self.keep_activations


def accelerate(model: nn.Module, *, simulate: bool = False, **options: Any) -> nn.Module:
    """Replaces everything in a model's layers but attention, in place, and returns the model.

    A model that Kiln cannot take raises `KilnError`, and is left untouched. `Options` has the other
    keywords.
    """
    from transformers import PreTrainedModel

    chosen = Options(**options)
    try:
        if not isinstance(model, PreTrainedModel):
            raise KilnError("it is not a model of transformers")
        if any(isinstance(module, layers.Layer) for module in model.modules()):
            raise KilnError("it is accelerated already")
        decoder = models.find_decoder(model)
        imported = import_model(model, chosen)
        if decoder is None:
            raise KilnError("it has no decoder with layers and embed_tokens")
        device = models.find_device(decoder, simulate)
        is_quantized = getattr(model.config, "quantization_config", None) is not None
        models.check_layers(decoder, _has_qkv(imported), is_quantized)
        tensors = functools.partial(models.read_tensor, decoder)
        surgery = Surgery(imported, _compile(imported, device), tensors, device, chosen)
        surgery.prepare(decoder)
        if chosen.head:
            head.compile_head(model.get_output_embeddings(), device)
    except KilnError as error:
        raise KilnError(f"cannot accelerate this {type(model).__name__}: {error}") from None
    surgery.perform(model)
    return model


def from_pretrained(
    name: str | os.PathLike[str],
    *,
    simulate: bool = False,
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
    attn_implementation: str | None = None,
    **options: Any,
) -> nn.Module:
    """Loads a folder or a model of the hub, accelerated, without its format's own library.

    transformers reads only what Kiln leaves, so the layers never exist in 16 bits.
    """
    import transformers

    chosen = Options(**options)
    place = models.check_device(torch.device(device or ("cpu" if simulate else "cuda")), simulate)
    folder = Path(name)
    if not folder.exists():
        from huggingface_hub import snapshot_download

        folder = Path(snapshot_download(str(name), allow_patterns=["*.json", "model*.safetensors"]))
    flags = [f"--dtype={str(dtype).removeprefix('torch.')}"] if dtype else []
    imported = importing.import_checkpoint(folder, chosen.list_flags() + flags)
    tensors = importing.open_checkpoint(folder)
    surgery = Surgery(imported, _compile(imported, place), tensors, place, chosen, shares=False)

    config = transformers.AutoConfig.from_pretrained(folder)
    for part in config, config.get_text_config():
        vars(part).pop("quantization_config", None)
    kinds = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if config.get_text_config() is not config:
        kinds = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    kind = kinds[type(config)]

    def build_hollow(self: Any, *arguments: Any, **keywords: Any) -> None:
        kind.__init__(self, *arguments, **keywords)
        surgery.observe(decoder := models.find_decoder(self))
        for layer in decoder.layers:
            layers.strip(layer, _has_qkv(imported))

    hollow: Any = type(
        kind.__name__, (kind,), {"__init__": build_hollow, "__module__": kind.__module__}
    )
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # It would list every tensor that Kiln takes.
    try:
        model, outcome = hollow.from_pretrained(
            folder,
            config=config,
            dtype=DTYPES[imported.bindings["model"]["type"]],
            attn_implementation=attn_implementation,
            output_loading_info=True,
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
    _check_loaded(model, outcome, folder)
    model.__class__ = kind
    surgery.perform(model.to(place))
    return model


def _check_loaded(model: nn.Module, outcome: dict[str, Any], folder: Path) -> None:
    loaded = {
        name.removesuffix(".weight") for name in model.state_dict() if name.endswith(".weight")
    }
    strays = [key for key in outcome["unexpected_keys"] if key.rpartition(".")[0] in loaded]
    if strays:
        raise KilnError(
            f"{folder} has '{min(strays)}', so a part that Kiln leaves to transformers is "
            "quantized too; load the model with transformers, and then accelerate it"
        )
    if outcome["missing_keys"]:
        raise KilnError(f"{folder} has no tensor for '{min(outcome['missing_keys'])}'")


def import_model(model: Any, options: Options) -> Imported:
    """Describes the model as it is now, which may be on the meta device."""
    decoder = models.find_decoder(model)
    config = json.loads(model.config.to_json_string(use_diff=False))
    if decoder is not None:
        # Casting a model does not change its config.
        for part in config, config.get("text_config") or {}:
            part["dtype"] = str(decoder.embed_tokens.weight.dtype).removeprefix("torch.")
    tensors = models.list_tensors(decoder)
    return importing.import_tensors(json.dumps(config), tensors, options.list_flags())


def _has_qkv(imported: Imported) -> bool:
    return any(entry["name"] == "qkv" for entry in imported.bindings["entries"])


def _compile(imported: Imported, device: torch.device) -> Bundle:
    return compile_cached(
        imported.program, device=device, name=imported.bindings["model"]["family"]
    )


def _refuse_saving(*arguments: object, **keywords: object) -> None:
    raise KilnError("an accelerated model has its weights as Kiln takes them; save it beforehand")


class Surgery:
    """Replaces a model's layers one at a time, so that only one is ever there twice."""

    def __init__(
        self,
        imported: Imported,
        bundle: Bundle,
        tensors: Tensors,
        device: torch.device,
        options: Options,
        shares: bool = True,
    ) -> None:
        self.imported, self.bundle, self.tensors = imported, bundle, tensors
        self.device, self.options = device, options
        self.facts, self.with_qkv = imported.bindings["model"], _has_qkv(imported)
        # A view of one rank's part would keep the whole tensor alive.
        self.shares = shares and self.facts["ranks"] == 1
        self.attentions: list[dict[str, Any]] = []

    def observe(self, decoder: Any) -> None:
        if self.with_qkv:
            self.attentions = [layers.observe_attention(each.self_attn) for each in decoder.layers]

    @torch.no_grad()
    def prepare(self, decoder: Any) -> None:
        """Meets whatever the weights' values could cause to be refused, and changes nothing."""
        self.observe(decoder)
        for index in range(self.facts["layers"]):
            maker = LayerWeights(self.tensors, index, self.device, self.shares)
            for entry in self._list_entries(index):
                for weight in entry["weights"]:
                    if weight.get("arranged") == "scales":
                        self._make(maker, entry, weight)
                    elif "quantize" in weight.get("source", ()):
                        maker.check_finite(weight)

    @torch.no_grad()
    def perform(self, model: Any) -> None:
        decoder = models.find_decoder(model)
        if self.options.head:
            self._replace_head(model.get_output_embeddings())
        positions = self._make_positions() if self.with_qkv else decoder.rotary_emb
        for index, layer in enumerate(decoder.layers):
            self._replace(layer, index)
        decoder.rotary_emb = positions
        decoder.kiln_caching_program = self.imported.caching_program
        self.bundle.dependent_launch = True
        model.requires_grad_(False).eval()
        model.save_pretrained = _refuse_saving
        model.kiln_report = self._report()
        if not self.options.quiet:
            print(model.kiln_report, file=sys.stderr)

    def _list_entries(self, index: int) -> list[Fields]:
        return [entry for entry in self.imported.bindings["entries"] if index in entry["layers"]]

    def _make(self, maker: LayerWeights, entry: Fields, weight: Fields) -> Tensor:
        tensor = maker.make(weight)
        if "arranged" not in weight:
            return tensor
        try:
            return self.bundle[entry["function"]].arrange(weight["argument"], tensor)
        except KilnError as error:
            name = maker.name(weight["source"], "*")
            raise KilnError(f"'{name}' needs arrange=False: {error}") from None

    def _make_positions(self) -> layers.Positions:
        weights = [w for entry in self.imported.bindings["entries"] for w in entry["weights"]]
        ropes = {_name_table(weight): weight for weight in weights if "rope" in weight}
        long_from = {
            name.removesuffix("_long"): weight["rope"]["from_position"]
            for name, weight in ropes.items()
            if "from_position" in weight["rope"]
        }
        return layers.Positions(
            {n: make_table(w, self.device) for n, w in ropes.items()}, long_from
        )

    def _replace_head(self, linear: Any) -> None:
        layers.graft(linear, head.Head, entry=head.compile_head(linear, self.device))
        # A weight that is mapped from a file may start anywhere.
        if linear.weight.data_ptr() % ALIGNMENT:
            linear.weight.data = linear.weight.clone()

    def _replace(self, layer: Any, index: int) -> None:
        maker = LayerWeights(self.tensors, index, self.device, self.shares)
        entries, table = nn.ModuleDict(), None
        for entry in self._list_entries(index):
            weights = {}
            for weight in entry["weights"]:
                if "source" in weight:
                    weights[weight["argument"]] = self._make(maker, entry, weight)
                else:
                    table = table or _name_table(weight)
            entries[entry["name"]] = layers.Bound(self.bundle[entry["function"]], weights)
        layers.strip(layer, self.with_qkv)
        layers.graft(layer, layers.Layer, entries=entries, table=table, group=self.options.group)
        if not self.with_qkv:
            return
        attention, facts = layer.self_attn, self.facts
        layers.graft(attention, layers.Attention, **self.attentions[index])
        attention.num_key_value_groups = facts["heads"] // facts["kv_heads"]
        # Such a tensor has a value for each head, as sinks do.
        for name in attention.own_tensors.values():
            own = getattr(attention, name).narrow(0, facts["first_head"], facts["heads"])
            setattr(attention, name, nn.Parameter(own.clone()))

    def _report(self) -> Report:
        replaced = []
        for entry in self.imported.bindings["entries"]:
            count, launches = len(entry["layers"]), self.bundle[entry["function"]].launches
            names = [w["argument"] for w in entry["weights"]]
            names = [name for name in names if not re.search("_(scales?|zeros|global|bias)$", name)]
            types = sorted({w["type"] for w in entry["weights"] if w["argument"].endswith("_proj")})
            replaced.append(
                f"{entry['function']} in {count} layer{'s' * (count > 1)}, with {launches} "
                f"launch{'es' * (launches > 1)} each: {', '.join(dict.fromkeys(names))}"
                + f" ({', '.join(types)})"
                * bool(types)
            )
        left = {"attention and its cache": "Kiln has no attention kernel"}
        if not self.with_qkv:
            left["attention's norm, projections and RoPE"] = "they have a form that Kiln lacks"
        outside = "the embeddings, the last norm and the head"
        if self.options.head:
            replaced.append("the head's GEMM")
            outside = "the embeddings and the last norm"
        left[outside] = "they are outside the layers"
        notes = [*self.imported.notes, "the model is now for inference only"]
        if self.device.type == "cpu":
            notes.append("its kernels run on the simulator, which is slow")
        return Report(replaced, left, notes)


def _name_table(weight: Fields) -> str:
    return weight["name"].replace(".", "_")
