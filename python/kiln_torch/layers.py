"""What runs in place of a transformers decoder layer.

A layer and its attention stay the objects that they were, and become instances of a subclass. So
their hooks go on running, and transformers still finds them for `output_hidden_states`.
"""

import copy
import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from kiln_torch.entry import Entry
from kiln_torch.signature import KilnError

# What is kept of a layer whose attention has a form that the importer does not know.
OTHER_ATTENTION = ("input_layernorm", "self_attn", "linear_attn")


class Bound(nn.Module):
    """An entry with one layer's weights."""

    def __init__(self, entry: Entry, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.entry = entry
        self.names = [buffer.name for buffer in entry.arguments]
        for name, tensor in weights.items():
            self.register_parameter(name, nn.Parameter(tensor, requires_grad=False))

    def forward(self, **inputs: Tensor) -> Any:
        weights = self._parameters
        return self.entry(*[inputs[n] if n in inputs else weights[n] for n in self.names])

    def update(self, entry: Entry, **inputs: Tensor) -> Any:
        """Gives the weights to another form of the entry, which writes caches."""
        weights = self._parameters
        names = [buffer.name for buffer in entry.arguments]
        return entry.update(*[inputs[n] if n in inputs else weights[n] for n in names])

    def extra_repr(self) -> str:
        return f"{self.entry.name}, launches={self.entry.launches}"


class Positions(nn.Module):
    """Takes the place of the rotary embedding, and gives layers the positions and RoPE's tables."""

    def __init__(self, tables: Mapping[str, Tensor], long_from: Mapping[str, int]) -> None:
        super().__init__()
        self.long_from = dict(long_from)
        self.rows = min(len(table) for table in tables.values())
        self.fault = f"a position is not from 0 to {self.rows - 1}; give Kiln more with positions="
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def forward(self, x: Tensor, position_ids: Tensor, layer_type: object = None) -> Any:
        positions = position_ids.expand(x.shape[:-1]).reshape(-1).long().contiguous()
        torch._assert_async((positions.clamp(0, self.rows - 1) == positions).all(), self.fault)
        tables = dict(self._buffers)
        for name, first in self.long_from.items():
            tables[name] = torch.where(
                positions.max() < first, tables[name], tables[name + "_long"]
            )
        return positions, tables


class Grafted(nn.Module):
    """Goes before one of transformers' classes, which pickles name in place of the subclass."""

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _create, type(self).__bases__, self.__getstate__()


_subclasses: dict[tuple[type[Any], ...], type[Any]] = {}


def _subclass(bases: tuple[type[Any], ...]) -> type[Any]:
    if bases not in _subclasses:
        _subclasses[bases] = type("Kiln" + bases[-1].__name__, bases, {})
    return _subclasses[bases]


def _create(*bases: type[Any]) -> Any:
    return object.__new__(_subclass(bases))


def graft(module: nn.Module, kind: type[Grafted], **attributes: object) -> None:
    module.__class__ = _subclass((kind, type(module)))
    for name, value in attributes.items():
        setattr(module, name, value)


class Attention(Grafted):
    """From q, k and v on: the model's own cache, and its own attention function."""

    def forward(self, *rows: Tensor, attention_mask: Any, **options: Any) -> Any:
        """`rows` are q, k and v, or q alone if the cache has the others already."""
        # With a default device, torch.compile cannot trace the method `unflatten`.
        q, *others = (torch.unflatten(t, -1, (-1, self.head_dim)).transpose(1, 2) for t in rows)
        cache = options.pop("cache", options.pop("past_key_values", None))
        if not others:
            k, v = cache.layers[self.layer_idx].keys, cache.layers[self.layer_idx].values
        elif cache is not None:
            k, v = cache.update(*others, self.layer_idx, kwargs=options)
        else:
            k, v = others
        source = self.source
        attend = source.ALL_ATTENTION_FUNCTIONS.get_interface(
            self.config._attn_implementation, source.eager_attention_forward
        )
        for option, name in self.own_tensors.items():
            options[option] = getattr(self, name)
        return attend(self, q, k, v, attention_mask, **self.settings, **options)

    @property
    def source(self) -> Any:
        return sys.modules[self.source_name]


def observe_attention(attention: nn.Module) -> dict[str, Any]:
    """The attributes that `Attention` needs, from what a hollow copy passes to its function.

    So the softmax scale, a window, a cap or sinks need no list of the families that have them.
    """
    from transformers import AttentionInterface

    def stand_in(module: nn.Module) -> Callable[[Tensor], Tensor]:
        width = getattr(module, "out_features", None)
        return lambda x: x.new_zeros(1, 1, width) if width else x

    def record(module: Any, q: Tensor, k: Tensor, v: Tensor, mask: None, **options: Any) -> Any:
        module.seen = options
        return q, None

    AttentionInterface.register("kiln_observer", record)
    hollow = copy.copy(attention)
    hollow._modules = {name: stand_in(child) for name, child in attention.named_children()}
    hollow.config, hollow.training = copy.copy(attention.config), False
    hollow.config._attn_implementation_internal = "kiln_observer"
    one = torch.ones(1, 1, 1, device="cpu")
    hollow.forward(hidden_states=one, position_embeddings=(one, one), attention_mask=None)
    names = {id(tensor): name for name, tensor in attention.named_parameters(recurse=False)}
    own = {key: names[id(value)] for key, value in hollow.seen.items() if id(value) in names}
    settings = {key: value for key, value in hollow.seen.items() if key not in own}
    settings.pop("position_ids", None)
    return {"settings": settings, "own_tensors": own, "source_name": type(attention).__module__}


class Layer(Grafted):
    """`entries` has a `Bound` for each of the layer's entries. `group` is None on one GPU."""

    def forward(self, hidden_states: Tensor, **options: Any) -> Tensor:
        if options.get("output_router_logits"):
            raise KilnError("an accelerated model does not keep its routers' logits")
        if "qkv" in self.entries:
            x = self._attend(hidden_states, **options)
        else:
            x = (hidden_states + self._attend_as_before(hidden_states, **options)).flatten(0, 1)
        return self._branch("mlp", x.contiguous()).view(hidden_states.shape)

    def _attend(self, hidden_states: Tensor, position_embeddings: Any, **options: Any) -> Tensor:
        positions, tables = position_embeddings
        x = hidden_states.flatten(0, 1).contiguous()
        inputs = {"x": x, "positions": positions, "rope_table": tables[self.table]}
        cache: Any = options.get("cache", options.get("past_key_values"))
        index = self.self_attn.layer_idx
        if entry := getattr(cache, "writers", {}).get(index):
            inputs |= cache.make_room(index, *hidden_states.shape[:2])
            qkv = [self.entries["qkv"].update(entry, **inputs)]
        else:
            qkv = self.entries["qkv"](**inputs)
        rows = (torch.unflatten(part, 0, hidden_states.shape[:2]) for part in qkv)
        attended, _ = self.self_attn(*rows, **options)
        return self._branch("attention_out", x, attended=attended.reshape_as(qkv[0]).contiguous())

    def _attend_as_before(self, hidden_states: Tensor, **options: Any) -> Tensor:
        x = self.input_layernorm(hidden_states)
        if hasattr(self, "self_attn"):
            return self.self_attn(hidden_states=x, **options)[0]
        del options["position_embeddings"], options["position_ids"]
        if "past_key_values" in options:  # In releases that do not call it `cache` throughout.
            options["cache_params"] = options.pop("past_key_values")
        return self.linear_attn(hidden_states=x, **options)

    def _branch(self, name: str, x: Tensor, **inputs: Tensor) -> Tensor:
        y = self.entries[name](x=x, **inputs)
        if self.group is not None:
            torch.distributed.all_reduce(y, group=self.group)
        if name + "_finish" in self.entries:
            return self.entries[name + "_finish"](x=x, sum=y)
        return y


def list_replaced(layer: nn.Module, with_qkv: bool) -> list[str]:
    """The names of the modules whose work the entries do."""
    kept = ("self_attn",) if with_qkv else OTHER_ATTENTION
    names = [name for name, _ in layer.named_children() if name not in kept]
    if with_qkv:
        names += ["self_attn." + name for name, _ in layer.self_attn.named_children()]
    return names


def strip(layer: nn.Module, with_qkv: bool) -> None:
    for name in list_replaced(layer, with_qkv):
        parent, _, child = name.rpartition(".")
        delattr(layer.get_submodule(parent), child)
