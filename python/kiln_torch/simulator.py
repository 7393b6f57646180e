"""Loads the simulator's stand-in driver, on which a simulated bundle runs."""

import ctypes
import os
import warnings
from ctypes import byref, c_char_p, c_uint64, c_void_p
from typing import Any

import torch

from kiln_torch.launcher import Simulator
from kiln_torch.signature import KilnError
from kiln_torch.tools import look_for_tool

DRIVER, CHOSEN = "libcuda.so.1", "KILN_SIM_LIBRARY"

# The simulator plays one device for each target that a bundle has asked for.
_targets: list[str] = []


def find_driver(manifest: dict[str, Any]) -> str:
    """That of the Kiln that compiled the bundle, or else of the wheel or the one on PATH."""
    candidates = [manifest.get("simulator", "")]
    if compiler := look_for_tool("kernel-compile"):
        candidates += [compiler.parents[1] / f"{d}/kiln/sim/{DRIVER}" for d in ("libexec", "lib")]
    return str(next(filter(os.path.isfile, candidates), DRIVER))


def _load(path: str) -> ctypes.CDLL:
    try:
        driver = ctypes.CDLL(path)
    except OSError as error:
        raise KilnError(
            f"cannot load the simulator ({error}); put Kiln's bin folder on PATH"
        ) from error
    if not hasattr(driver, "kilnSimConfigure"):
        raise KilnError(
            f"cannot load the simulator ({path} is not it); put Kiln's bin folder on PATH"
        )
    # PyTorch looks for GPUs once, and would warn of this driver.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.cuda.is_available()
    return driver


def open_driver(manifest: dict[str, Any]) -> ctypes.CDLL:
    """The one that a simulated bundle's stub will open."""
    if chosen := os.environ.get(CHOSEN):
        return _load(chosen)
    try:
        loaded = ctypes.CDLL(DRIVER, mode=os.RTLD_NOLOAD)
    except OSError:
        return _load(find_driver(manifest))
    if hasattr(loaded, "kilnSimConfigure"):
        return loaded
    # That is NVIDIA's, which a CUDA build of PyTorch loads at import.
    driver = _load(path := find_driver(manifest))
    os.environ[CHOSEN] = path
    return driver


def connect(manifest: dict[str, Any]) -> Simulator:
    """A device that runs the bundle: the first of KILN_SIM_DEVICES, or its first target."""
    driver, device, context = open_driver(manifest), 0, c_void_p()
    if not os.environ.get("KILN_SIM_DEVICES"):
        target = manifest["targets"][0]["name"]
        targets = _targets if target in _targets else [*_targets, target]
        seed = c_uint64(int(os.environ.get("KILN_SIM_SEED") or 0))
        driver.kilnSimConfigure.restype = c_char_p
        if reason := driver.kilnSimConfigure(",".join(targets).encode(), seed):
            raise KilnError(f"the simulator cannot play {target}: {reason.decode()}")
        _targets[:], device = targets, targets.index(target)
    if driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(byref(context), device):
        driver.kilnSimGetFault.restype = c_char_p
        reason = driver.kilnSimGetFault().decode() or "it has no device"
        raise KilnError(f"the simulator does not start: {reason}")
    return Simulator(driver._handle, context)
