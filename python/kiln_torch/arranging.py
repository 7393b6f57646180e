"""Puts weights into their arranged layouts, on the device where they are.

docs/formats.md defines those layouts. The bundle's own function makes the same bytes on one CPU
core, and a test holds the two together.
"""

from collections.abc import Callable
from ctypes import CDLL, c_char_p, c_size_t, c_void_p
from typing import Any

import torch
from torch import Tensor

from kiln_torch.signature import PACKED, Buffer, KilnError, is_arranged

Arranger = Callable[[str, Tensor], Tensor]

SLAB = 64
BYTES_AT_ONCE = 2**24


def _pad(lines: Tensor, length: int) -> Tensor:
    """From [..., lines, bytes] to [slabs, SLAB, a multiple of `length`]."""
    padding = 0, -lines.shape[-1] % length, 0, -lines.shape[-2] % SLAB
    padded = torch.nn.functional.pad(lines, padding) if any(padding) else lines
    return padded.reshape(-1, SLAB, padded.shape[-1])


def _join_pairs(pairs: Tensor, kind: str) -> Tensor:
    """Makes a word of each four bytes, which hold two codes each."""
    pairs = pairs.int()
    pairs = pairs & 15 | pairs >> 4 << 16
    if kind == "ui4":
        a, b, c, d = pairs.unbind(-1)
        return a | b << 4 | c << 8 | d << 12
    # The words have a sign, so each shift to the right needs a mask.
    a, b, c, d = (pairs << 12 & ~0x7FFF7FFF | pairs << 6 & 0x01C001C0).unbind(-1)
    words = a >> 6 & 0x03FFFFFF | b >> 2 & 0x3FFFFFFF | c << 4 | c >> 28 & 15
    return words | d & ~0x00400040 | (d & 0x00400040) << 8


def _arrange_codes(lines: Tensor, kind: str) -> Tensor:
    packed = kind in PACKED
    slabs = _pad(lines, SLAB // 2 if packed else SLAB)
    result = torch.empty_like(slabs, memory_format=torch.contiguous_format)
    count = max(BYTES_AT_ONCE // slabs[0].numel(), 1)
    for source, target in zip(slabs.split(count), result.split(count), strict=True):
        # Slab, pair of lines, line, chunk, step, half of a step, thread, byte of a pair.
        shape = len(source), SLAB // 2, 2, -1, 4 if packed else 2, 2, 4, 1 if packed else 2
        pairs = source.reshape(shape).permute(0, 3, 1, 6, 4, 5, 2, 7).reshape(-1, 4)
        target.view(-1).copy_(
            _join_pairs(pairs, kind).view(torch.uint8) if packed else pairs.view(-1)
        )
    return result.view(-1)


def _arrange_scales(lines: Tensor, kind: str, groups: int) -> Tensor:
    slabs = _pad(lines, 1)
    if kind not in PACKED:
        return slabs.unflatten(2, (groups, -1)).transpose(1, 2).flatten().clone()
    nibbles = torch.stack([slabs & 15, slabs >> 4], -1).flatten(2).mT
    nibbles[:, groups:] = 0
    return (nibbles[..., ::2] | nibbles[..., 1::2] << 4).flatten()


def _is_in_bounds(scales: Tensor, kind: str) -> bool:
    if kind == "bf16":
        size = scales.abs()
        return not ((size >= 2.0**11) | (size < 2.0**-110) & (size != 0)).any()
    if kind == "f8E8M0FNU":
        biased = scales.view(torch.uint8)
        return not ((biased > 127 + 17) | (biased < 127 - 116) & (biased != 0)).any()
    return True


def make_arranger(library: CDLL, manifest: dict[str, Any], entry: dict[str, Any]) -> Arranger:
    arguments = {fields["name"]: fields for fields in entry["arguments"] if is_arranged(fields)}

    def arrange(name: str, tensor: Tensor) -> Tensor:
        if name not in arguments:
            names = ", ".join(arguments) or "none"
            raise KilnError(f"{entry['name']} has no arranged argument '{name}'; it has {names}")
        fields = arguments[name]
        plain = Buffer.parse(fields | {"layout": fields["plain_layout"], "pad": 1})
        if fault := plain.find_fault(tensor, 0):
            raise KilnError(f"{entry['name']}: the weight for '{name}' {fault}")
        kind, tensor = fields["type"], tensor.detach()
        is_codes = fields["layout"] == "arranged_codes"
        if not is_codes and not _is_in_bounds(tensor, kind):
            # The bundle says which element it is, and what the rule is.
            return arrange_on_host(library, manifest, entry["name"], fields, tensor)
        lines = tensor.mT if plain.column_major else tensor
        lines = lines.flatten().view(torch.uint8).view(*lines.shape[:-1], -1)
        if is_codes:
            return _arrange_codes(lines, kind)
        return _arrange_scales(lines, kind, fields["shape"][-2 if plain.column_major else -1])

    return arrange


def arrange_on_host(
    library: CDLL, manifest: dict[str, Any], entry: str, fields: dict[str, Any], tensor: Tensor
) -> Tensor:
    source = tensor.cpu()
    arranged = torch.empty(fields["bytes"], dtype=torch.uint8, device="cpu")
    function = library[manifest["arrange_symbol"]]
    function.argtypes = c_char_p, c_char_p, c_void_p, c_size_t, c_void_p, c_size_t
    buffers = source.data_ptr(), source.nbytes, arranged.data_ptr(), arranged.nbytes
    if function(entry.encode(), fields["name"].encode(), *buffers) != 0:
        get_reason = library[manifest["last_error_symbol"]]
        get_reason.restype = c_char_p
        raise KilnError(get_reason().decode(errors="replace"))
    return arranged.to(tensor.device)
