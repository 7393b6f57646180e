"""Runs kernel-import on a checkpoint, or on a model as it is in memory."""

import json
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kiln_torch.compiling import find_tool
from kiln_torch.signature import KilnError
from kiln_torch.weights import Tensors

STORED_TYPES = {
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
    torch.float8_e8m0fnu: "F8_E8M0",
    torch.uint8: "U8",
    torch.int8: "I8",
    torch.int32: "I32",
    torch.int64: "I64",
}


@dataclass(frozen=True)
class Imported:
    program: str
    bindings: dict[str, Any]
    notes: list[str]
    # Any `qkv` again, in the form that writes k and v into caches of a size yet to be given.
    caching_program: str | None = None


def import_checkpoint(folder: Path, flags: Sequence[str]) -> Imported:
    imported = _run_importer(folder, flags)
    if all(entry["name"] != "qkv" for entry in imported.bindings["entries"]):
        return imported
    caching = _run_importer(folder, [*flags, "--only=qkv", "--cache=1x1"])
    return replace(imported, caching_program=caching.program)


def _run_importer(folder: Path, flags: Sequence[str]) -> Imported:
    with tempfile.TemporaryDirectory() as output:
        command = [str(find_tool("kernel-import")), str(folder.absolute()), "-o", output, *flags]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            reason = done.stderr.strip().removeprefix("kernel-import: error: ")
            raise KilnError(reason or f"kernel-import ended with status {done.returncode}")
        return Imported(
            Path(output, "model.mlir").read_text(encoding="utf-8"),
            json.loads(Path(output, "bindings.json").read_bytes()),
            [line.removeprefix("kernel-import: note: ") for line in done.stderr.splitlines()],
        )


def import_tensors(config: str, tensors: Mapping[str, Tensor], flags: Sequence[str]) -> Imported:
    """Imports the text of a config, with tensors that need never have been in a file."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(config, encoding="utf-8")
        if tensors:
            _write_outline(Path(folder, "model.safetensors"), tensors)
        try:
            return import_checkpoint(Path(folder), flags)
        except KilnError as error:
            reason = str(error).replace(f"{folder}/config.json", "the config")
            raise KilnError(reason.replace("the checkpoint", "the model")) from None


def _write_outline(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """A sparse file. The importer reads values only of vectors and zero points."""
    fields, end = {}, 0
    for name, tensor in tensors.items():
        if tensor.dtype not in STORED_TYPES:
            raise KilnError(f"tensor '{name}' has type {tensor.dtype}, which Kiln does not take")
        start, end = end, end + tensor.nbytes
        kind = STORED_TYPES[tensor.dtype]
        fields[name] = {"dtype": kind, "shape": list(tensor.shape), "data_offsets": [start, end]}
    header = json.dumps(fields).encode()
    with path.open("wb") as file:
        first = file.write(len(header).to_bytes(8, "little") + header)
        for name, tensor in tensors.items():
            if not tensor.is_meta and (tensor.squeeze().dim() < 2 or "zero" in name):
                file.seek(first + fields[name]["data_offsets"][0])
                file.write(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
        file.truncate(first + end)


def open_checkpoint(folder: Path) -> Tensors:
    """For a folder that the importer has checked. The single file wins, as in transformers."""
    from safetensors import safe_open

    index = folder / "model.safetensors.index.json"
    if (folder / "model.safetensors").exists():
        paths = [folder / "model.safetensors"]
    elif index.exists():
        paths = [folder / name for name in {*json.loads(index.read_bytes())["weight_map"].values()}]
    else:
        raise KilnError(f"{folder} has neither model.safetensors nor {index.name}")
    files = {}
    for path in paths:
        file = safe_open(path, "pt")
        files.update(dict.fromkeys(file.keys(), file))
    return lambda name: files[name].get_tensor(name)
