"""Compiles programs on demand, and keeps their bundles on disk.

The cache holds NAME-TARGET-REQUEST/TOOLS/NAME.{mlir,json,so}. REQUEST is a digest of what was asked
for, and TOOLS one of the programs that made it. A machine with no compiler ignores the second.
"""

import fcntl
import functools
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from kiln_torch.bundle import Bundle, load
from kiln_torch.signature import KilnError
from kiln_torch.tools import find_tool, list_toolkit_files, look_for_tool

__all__ = ["compile_ahead", "compile_cached", "find_cache", "find_target", "find_tool"]

SIMULATED_TARGET = "sm_90a"
SECONDS_BETWEEN_REPORTS = 10


def find_cache() -> Path:
    if chosen := os.environ.get("KILN_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "kiln"


def find_target(device: torch.device) -> str:
    """For the CPU, that of the GPU that the simulator plays."""
    if device.type == "cpu":
        return re.split("[,:]", os.environ.get("KILN_SIM_DEVICES", ""))[0] or SIMULATED_TARGET
    if device.type != "cuda":
        raise KilnError(f"Kiln runs on CUDA devices, and simulated on the CPU, but not on {device}")
    major, minor = torch.cuda.get_device_capability(device)
    return "sm_90a" if (major, minor) == (9, 0) else f"sm_{major}{minor}"


def compile_cached(
    program: str, *, device: torch.device, name: str, flags: Sequence[str] = ()
) -> Bundle:
    """The bundle of a program's text for a CUDA device or, on the simulator, for the CPU.

    `name` labels its files and messages. `flags` go to kernel-compile.
    """
    device = torch.device(device)
    manifest = _provide(program, name, find_target(device), device.type == "cpu", flags)
    for target in os.environ.get("KILN_CACHE_TARGETS", "").replace(",", " ").split():
        compile_ahead(program, target=target, name=name, flags=flags)
    return load(manifest)


def compile_ahead(program: str, *, target: str, name: str, flags: Sequence[str] = ()) -> Path:
    """Fills the cache for a GPU that need not be here, and returns the manifest's path."""
    return _provide(program, name, target, False, flags)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _digest_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def _digest_tool(path: Path, *stamp: int) -> str:
    return _digest_file(path)


def _digest_tools(tools: list[Path]) -> str:
    digests = [_digest_tool(tool, tool.stat().st_size, tool.stat().st_ctime_ns) for tool in tools]
    return _digest(*dict.fromkeys(digests), os.environ.get("CC", ""))


def _make_seal(manifest: Path) -> bytes:
    return _digest(_digest_file(manifest), _digest_file(manifest.with_suffix(".so"))).encode()


def _is_whole(manifest: Path) -> bool:
    """A power cut or a broken copy can leave short files, and loading such a library crashes."""
    try:
        return manifest.with_suffix(".seal").read_bytes() == _make_seal(manifest)
    except OSError:
        return False


def _provide(program: str, name: str, target: str, simulate: bool, more: Sequence[str]) -> Path:
    stem = re.sub(r"\W", "_", name, flags=re.ASCII)[:64] or "kernels"
    flags = [f"--target={target}", "--emit=shared", *["--simulate"] * simulate, *more]
    kind = "simulated" if simulate else re.sub(r"\W", "_", target)
    request = find_cache() / f"{stem}-{kind}-{_digest(program, flags, platform.machine())}"
    what = f"'{name}' for {'the simulator' if simulate else target}"

    compiler = look_for_tool("kernel-compile")
    if not compiler:
        if found := list(filter(_is_whole, request.glob(f"*/{stem}.json"))):
            return max(found, key=os.path.getmtime)
        raise KilnError(
            f"the cache {find_cache()} does not hold {what}, and there is no kernel-compile; "
            "install Kiln's wheel, or put Kiln's bin folder on PATH"
        )
    tools = [compiler] if simulate else [compiler, *list_toolkit_files()]
    manifest = request / _digest_tools(tools) / f"{stem}.json"
    if not _is_whole(manifest):
        try:
            _fill(manifest, program, [str(compiler), *flags], what)
        except OSError as error:
            raise KilnError(
                f"cannot compile {what} into the cache ({error}); KILN_CACHE_DIR chooses its folder"
            ) from error
    return manifest


def _fill(manifest: Path, program: str, command: list[str], what: str) -> None:
    """The seal is written last, so whatever stops this leaves a folder that counts as absent."""
    folder = manifest.parent
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _say(f"waiting for another process to compile {what}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_whole(manifest):
            return
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        source = manifest.with_suffix(".mlir")
        source.write_text(program, encoding="utf-8")
        _run_compiler([*command, str(source), "-o", str(folder)], what, lock.fileno())
        # The library holds the cubins.
        for file in folder.iterdir():
            if file.suffix in (".c", ".h", ".cubin"):
                file.unlink()
        manifest.with_suffix(".seal").write_bytes(_make_seal(manifest))


def _run_compiler(command: list[str], what: str, lock: int) -> None:
    """The compiler shares the lock, since it outlives a Python that is killed."""
    _say(f"compiling {what}")
    start, messages = time.monotonic(), None
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, pass_fds=[lock], encoding="utf-8", errors="replace"
    ) as process:
        try:
            while messages is None:
                try:
                    messages = process.communicate(timeout=SECONDS_BETWEEN_REPORTS)[1].strip()
                except subprocess.TimeoutExpired:
                    _say(f"still compiling {what}, after {time.monotonic() - start:.0f} s")
        finally:
            process.terminate()
    if process.returncode:
        reason = messages or f"kernel-compile ended with status {process.returncode}"
        raise KilnError(f"cannot compile {what}:\n{reason}")
    _say(f"compiled {what} in {time.monotonic() - start:.1f} s\n{messages}".strip())


def _say(message: str) -> None:
    if not os.environ.get("KILN_QUIET"):
        # One write, so that the lines of several threads stay whole.
        print(f"kiln: {message}\n", end="", file=sys.stderr, flush=True)
