"""A static cache that an accelerated model's `qkv` writes as it computes k and v."""

from typing import Any

import torch
import transformers
from torch import Tensor, nn

from kiln_torch import layers, models
from kiln_torch.bundle import Bundle
from kiln_torch.compiling import compile_cached
from kiln_torch.entry import Entry
from kiln_torch.signature import KilnError


def compile_writers(program: str, shape: tuple[int, ...], device: torch.device) -> Bundle:
    flags = [f"--shape={name}={'x'.join(map(str, shape))}" for name in ("keys", "values")]
    bundle = compile_cached(program, device=device, name="qkv_into_cache", flags=flags)
    bundle.dependent_launch = True
    return bundle


class StaticCache(transformers.StaticCache):
    """transformers' cache, without the five launches with which each layer updates it.

    `qkv` is compiled once more for each size of cache. `writers` has it by layer.
    """

    def __init__(self, model: nn.Module, batch_size: int, max_cache_len: int) -> None:
        decoder = models.find_decoder(model)
        if decoder is None or not isinstance(decoder.layers[0], layers.Layer):
            raise KilnError("Kiln's StaticCache takes an accelerated model; call accelerate first")
        for name, count in ("batch_size", batch_size), ("max_cache_len", max_cache_len):
            if not isinstance(count, int) or count < 1:
                raise KilnError(f"{name} is {count!r}, but must be a whole number from 1 on")
        super().__init__(model.config, max_cache_len)
        self.writers: dict[int, Entry] = {}
        if decoder.kiln_caching_program is None:
            return
        # A layer with a shorter window moves its tokens along, which is left to transformers.
        whole = [i for i, layer in enumerate(self.layers) if layer.max_cache_len == max_cache_len]
        if whole:
            self._connect(decoder, whole, batch_size, max_cache_len)

    def _connect(self, decoder: Any, indices: list[int], batch: int, length: int) -> None:
        entries = [layer.entries["qkv"].entry for layer in decoder.layers]
        device, k = next(decoder.layers.parameters()).device, entries[0].results[1]
        size = decoder.layers[0].self_attn.head_dim
        heads = k.shape[1] // size
        bundle = compile_writers(decoder.kiln_caching_program, (batch, heads, length, size), device)
        no_tokens = k.allocate(0, device).view(batch, heads, 0, size)
        for index in indices:
            self.layers[index] = transformers.StaticLayer(length)
            self.layers[index].lazy_initialization(no_tokens, no_tokens)
            self.writers[index] = bundle[entries[index].name]
        self._first, self._last = indices[0], indices[-1]
        # Each sequence is one page.
        self._all_slots = torch.arange(batch * length, device=device).view(batch, length)
        torch._dynamo.mark_static_address(self._all_slots)
        self._slots: Tensor | None = None

    def make_room(self, index: int, batch: int, count: int) -> dict[str, Any]:
        """The arguments for a layer's `qkv`. The first layer finds the slots for all of them."""
        layer = self.layers[index]
        if index == self._first:
            if batch != len(self._all_slots):
                raise KilnError(f"the cache is for {len(self._all_slots)} sequences, not {batch}")
            places = layer.cumulative_length.view(1)
            if count != 1:
                places = places + torch.arange(count, device=places.device)
            # This also refuses a token beyond the cache's end.
            self._slots = self._all_slots.index_select(1, places).flatten()
            torch._foreach_add_([self.layers[i].cumulative_length for i in self.writers], count)
        slots = self._slots
        if index == self._last:
            self._slots = None
        return {"slots": slots, "keys": layer.keys, "values": layer.values}
