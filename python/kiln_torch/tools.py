"""Finds Kiln's programs, and the files of NVIDIA's that decide what they compile."""

import importlib.metadata
import os
import shutil
from pathlib import Path

from kiln_torch.signature import KilnError


def _list_installed(distribution: str, name: str) -> list[Path]:
    try:
        files = importlib.metadata.files(distribution) or []
    except importlib.metadata.PackageNotFoundError:
        return []
    return [Path(file.locate()).resolve() for file in files if file.name == name]


def look_for_tool(name: str) -> Path | None:
    """The wheel's, even if its environment is not active, or else the one on PATH."""
    # `pip install --target` moves the programs beside the package, and records other paths.
    moved = Path(__file__).parents[1] / "bin" / name
    candidates: list[str | Path] = [*_list_installed("kiln-compiler", name), moved, name]
    found = next(filter(None, (shutil.which(candidate) for candidate in candidates)), None)
    return Path(found).resolve() if found else None


def find_tool(name: str) -> Path:
    """The path of kernel-compile, kernel-import or kernel-run."""
    if tool := look_for_tool(name):
        return tool
    raise KilnError(f"there is no {name}; install Kiln's wheel, or put Kiln's bin folder on PATH")


def list_toolkit_files() -> list[Path]:
    """Each ptxas and libdevice among which kernel-compile chooses, in its order."""
    roots = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    names: list[str | Path] = [*_list_installed("nvidia-cuda-nvcc", "ptxas"), "ptxas"]
    names += [f"{root}/bin/ptxas" for root in roots if root]
    if chosen := os.environ.get("KILN_PTXAS"):
        names = [chosen]
    assemblers = [Path(found).resolve() for name in names if (found := shutil.which(name))]
    libraries = [ptxas.parents[1] / "nvvm/libdevice/libdevice.10.bc" for ptxas in assemblers]
    if chosen := os.environ.get("KILN_LIBDEVICE"):
        libraries = [Path(chosen)]
    return [file for file in dict.fromkeys(assemblers + libraries) if file.is_file()]
