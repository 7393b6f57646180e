"""Describes entries to launcher.cpp, which runs their calls without Python."""

import ctypes
import functools
import importlib.util
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from pathlib import Path

import torch

from kiln_torch.signature import DYNAMIC, Buffer, KilnError, find_rows

# A bit of an entry's id, which launcher.cpp explains.
FOLDS_ROWS = 1 << 60
Finder = ctypes.CFUNCTYPE(c_void_p, c_char_p)


class Launch(ctypes.Structure):
    _fields_ = (
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_size", ctypes.c_size_t),
        ("flags", c_uint32),
        ("max_sms", c_uint32),
        ("reserved", c_uint64 * 4),
    )


class NativeBuffer(ctypes.Structure):
    _fields_ = (
        ("place", c_char_p),
        ("shape", POINTER(c_int64)),
        ("rank", c_int64),
        ("divisor", c_int64),
        ("unit", c_int64),
        ("pad", c_int64),
        ("packing", c_int64),
        ("element_bytes", c_int64),
        ("cache", c_int64),
        ("dtype", c_int32),
        ("other_dtype", c_int32),
        ("column_major", c_bool),
        ("strided", c_bool),
    )


class Simulator(ctypes.Structure):
    _fields_ = (("driver", c_void_p), ("context", c_void_p))


class NativeEntry(ctypes.Structure):
    _fields_ = (
        ("call_packed", c_void_p),
        ("get_workspace_size", c_void_p),
        ("get_last_error", c_void_p),
        ("options", POINTER(Launch)),
        ("buffers", POINTER(NativeBuffer)),
        ("workspace", POINTER(NativeBuffer)),
        ("num_arguments", c_int64),
        ("num_buffers", c_int64),
        ("num_caches", c_int64),
        ("rows_buffer", c_int64),
        ("rows_axis", c_int64),
        ("dynamic", c_bool),
        ("simulator", POINTER(Simulator)),
    )


# A symbol is also looked for in the libraries that this one needs.
_pytorch = ctypes.CDLL(torch._C.__file__)
_entries: list[NativeEntry] = []
# From c10::ScalarType, whose numbers are saved in files and so never change.
_NEWEST_DTYPES = {torch.float8_e8m0fnu: 44, torch.float4_e2m1fn_x2: 45}


def find_symbol(library: ctypes.CDLL, name: str) -> int | None:
    return ctypes.cast(library[name], c_void_p).value


def find_in_pytorch(name: bytes) -> int | None:
    # A PyTorch without CUDA lacks some, and has no tensor that gets as far as those.
    return find_symbol(_pytorch, name.decode()) if hasattr(_pytorch, name.decode()) else None


def build_from_source() -> ctypes.CDLL:
    """For a checkout on PYTHONPATH, where pip has not built the library."""
    source = Path(__file__).with_suffix(".cpp")
    command = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++17", "-O2", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        output = f"{folder}/launcher.so"
        try:
            subprocess.run([*command, str(source), "-ldl", "-o", output], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise KilnError(f"cannot build {source} ({error}); set CXX to a compiler") from error
        return ctypes.CDLL(output)


@functools.cache
def get_library() -> ctypes.CDLL:
    built = importlib.util.find_spec("kiln_torch._launcher")
    library = ctypes.CDLL(built.origin) if built else build_from_source()
    library.kilnTorchConnect(Finder(find_in_pytorch))
    return library


def find_dtype(dtype: torch.dtype) -> int:
    """Its number in PyTorch's C interface, which has no function for the newest types."""
    if dtype in _NEWEST_DTYPES:
        return _NEWEST_DTYPES[dtype]
    return int(_pytorch[str(dtype).replace("torch.", "aoti_torch_dtype_")]())


def describe(place: str, buffer: Buffer, cache: int = -1) -> NativeBuffer:
    return NativeBuffer(
        place=place.encode(),
        shape=(c_int64 * len(buffer.shape))(*buffer.shape),
        rank=len(buffer.shape),
        divisor=buffer.divisor,
        unit=buffer.unit,
        pad=buffer.leading_multiple,
        packing=buffer.packing,
        element_bytes=buffer.dtype.itemsize,
        cache=cache,
        dtype=find_dtype(buffer.dtype),
        other_dtype=find_dtype(buffer.other_dtype or buffer.dtype),
        column_major=buffer.column_major,
        strided=buffer.strided,
    )


def add_entry(
    identifier: int,
    name: str,
    stub: Sequence[int | None],
    options: Launch,
    arguments: Sequence[Buffer],
    results: Sequence[Buffer],
    dynamic: bool,
    simulator: Simulator | None,
) -> None:
    """`stub` has the addresses of ENTRY_packed, ENTRY_workspace_size and STEM_last_error."""
    buffers = [describe(f"{name}: argument '{b.name}'", b) for b in arguments]
    indices: dict[str | None, int] = {b.name: index for index, b in enumerate(arguments)}
    buffers += [
        describe(f"{name}: result '{b.name}'", b, indices.get(b.cache, -1)) for b in results
    ]
    workspace = Buffer("workspace", torch.uint8, (DYNAMIC,), 1, False, 1, False, 1)
    entry = NativeEntry(
        *stub,
        ctypes.pointer(options),
        (NativeBuffer * len(buffers))(*buffers),
        ctypes.pointer(describe(f"{name}: the workspace", workspace)),
        len(arguments),
        len(buffers),
        sum(b.cache is not None for b in results),
        *(find_rows(arguments) or (-1, -1)),
        dynamic,
        ctypes.pointer(simulator) if simulator else None,
    )
    _entries.append(entry)
    get_library().kilnTorchAddEntry(c_uint64(identifier), ctypes.byref(entry))


def implement(namespace: str, name: str) -> None:
    if get_library().kilnTorchImplement(namespace.encode(), name.encode()) != 0:
        raise KilnError(f"PyTorch {torch.__version__} refuses the kernel of {namespace}::{name}")
