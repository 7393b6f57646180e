"""Puts weights into their arranged layouts, with the bundle's own function."""

from collections.abc import Callable
from ctypes import CDLL, c_char_p, c_size_t, c_void_p
from typing import Any

import torch
from torch import Tensor

from kiln_torch.signature import Buffer, KilnError, is_arranged

Arranger = Callable[[str, Tensor], Tensor]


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
        source = tensor.detach().cpu()
        arranged = torch.empty(fields["bytes"], dtype=torch.uint8, device="cpu")
        function = library[manifest["arrange_symbol"]]
        function.argtypes = c_char_p, c_char_p, c_void_p, c_size_t, c_void_p, c_size_t
        buffers = source.data_ptr(), source.nbytes, arranged.data_ptr(), arranged.nbytes
        if function(entry["name"].encode(), name.encode(), *buffers) != 0:
            get_reason = library[manifest["last_error_symbol"]]
            get_reason.restype = c_char_p
            raise KilnError(get_reason().decode(errors="replace"))
        return arranged.to(tensor.device)

    return arrange
