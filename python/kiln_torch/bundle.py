"""Loads a bundle's library and makes each entry a PyTorch operator."""

import ctypes
import functools
import hashlib
import json
import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kiln_torch.signature import Buffer, Form, KilnError, Sizes, infer_rows

MANIFEST_VERSION = 1
DEPENDENT_LAUNCH = 1
# kiln_launch: stream, workspace, workspace_size, flags, max_sms, reserved.
LAUNCH = struct.Struct("PPNII32x")


class Plan(NamedTuple):
    """What is the same for all calls on tensors of the same forms."""

    device: torch.device
    results: list[tuple[Sizes, Sizes, torch.dtype]]
    sizes: bytes
    workspace_size: int


def forms_of(tensors: Sequence[Tensor]) -> tuple[Any, ...]:
    # Plain tuples, because making a Form takes as long as reading all four.
    return tuple([(t.dtype, t.shape, t.stride(), t.device) for t in tensors])


class Entry:
    """One function of a bundle. Calling it returns a tensor, or a tuple of several."""

    def __init__(self, fields: dict[str, Any], bundle: "Bundle") -> None:
        self.name: str = fields["name"]
        self.launches: int = fields["launches"]
        self.arguments = [Buffer.parse(buffer) for buffer in fields["arguments"]]
        self.results = [Buffer.parse(buffer) for buffer in fields["results"]]
        self._dynamic: bool = fields["dynamic"]
        self._bundle = bundle
        self._pointers = struct.Struct(f"{len(self.arguments) + len(self.results)}P")
        self._packed = bundle.library[fields["packed_symbol"]]
        self._workspace_size = bundle.library[fields["workspace_size_symbol"]]
        self._workspace_size.argtypes = [ctypes.c_int64]
        self._workspace_size.restype = ctypes.c_size_t
        self._plan = functools.lru_cache(maxsize=4096)(self._make_plan)
        self.op = self._define_op(bundle.operators, "call_" + fields["symbol"])

    def _define_op(self, operators: torch.library.Library, name: str) -> Any:
        # torch.library.custom_op would cost each call more than the launch does.
        parameters = ", ".join(f"Tensor arg{index}" for index in range(len(self.arguments)))
        results = ", ".join(["Tensor"] * len(self.results))
        tags = (torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag)
        operators.define(f"{name}({parameters}) -> ({results})", tags=tags)
        operators.impl(name, self._run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"{operators.ns}::{name}", self._fake, lib=operators)
        return getattr(getattr(torch.ops, operators.ns), name).default

    def __call__(self, *arguments: Tensor, out: Sequence[Tensor] = ()) -> Any:
        """Runs on the current stream. `out` gives all the results' buffers."""
        if len(arguments) != len(self.arguments):
            names = ", ".join(buffer.name for buffer in self.arguments)
            raise KilnError(f"{self.name} takes ({names}), but got {len(arguments)} arguments")
        if len(out) not in (0, len(self.results)):
            raise KilnError(f"{self.name} has {len(self.results)} results, but out has {len(out)}")
        plain = True
        for index, tensor in enumerate(arguments):
            if type(tensor) is not Tensor or tensor.requires_grad:
                self._check_unusual(self.arguments[index], tensor)
                plain = plain and type(tensor) in (Tensor, torch.nn.Parameter)
        if plain and not torch.compiler.is_compiling():
            return self._run(*arguments, out=out)
        results = self.op(*arguments)
        if not out:
            return results
        for target, result in zip(out, results if len(out) > 1 else [results], strict=True):
            target.copy_(result)
        return out[0] if len(out) == 1 else tuple(out)

    def _check_unusual(self, buffer: Buffer, value: object) -> None:
        place = f"{self.name}: argument '{buffer.name}'"
        if not isinstance(value, Tensor):
            raise KilnError(f"{place} is a {type(value).__name__}, but must be a tensor")
        if value.requires_grad and torch.is_grad_enabled():
            raise KilnError(
                f"{place} requires a gradient, and an entry has no derivative; call it under "
                "torch.no_grad(), or from a torch.autograd.Function"
            )

    def _check(self, forms: Sequence[Form]) -> tuple[int, torch.device]:
        """m and the device, from the arguments and any results that follow them."""
        buffers = (self.arguments + self.results)[: len(forms)]
        m = infer_rows(buffers, forms)
        device = forms[0].device if forms else torch.device("cuda", torch.cuda.current_device())
        for index, (buffer, form) in enumerate(zip(buffers, forms, strict=True)):
            if fault := buffer.find_fault(form, m, device):
                kind = "argument" if index < len(self.arguments) else "result"
                raise KilnError(f"{self.name}: {kind} '{buffer.name}' {fault}")
        return m, device

    def _fake(self, *arguments: Tensor) -> Any:
        m, device = self._check([Form(*form) for form in forms_of(arguments)])
        results = [
            torch.empty_strided(r.shape_at(m), r.strides_at(m), dtype=r.dtype, device=device)
            for r in self.results
        ]
        return results[0] if len(results) == 1 else tuple(results)

    def _make_plan(self, given: tuple[Any, ...]) -> Plan:
        forms = [Form(*form) for form in given]
        m, device = self._check(forms)
        buffers = self.arguments + self.results
        missing = [(r.shape_at(m), r.strides_at(m), r.dtype) for r in buffers[len(forms) :]]
        forms += [Form(dtype, shape, strides, device) for shape, strides, dtype in missing]
        sizes = [m] if self._dynamic else []
        sizes += [b.leading_stride(f, m) for b, f in zip(buffers, forms, strict=True) if b.strided]
        return Plan(device, missing, struct.pack(f"{len(sizes)}q", *sizes), self._workspace_size(m))

    def _run(self, *arguments: Tensor, out: Sequence[Tensor] = ()) -> Any:
        plan = self._plan(forms_of((*arguments, *out)))
        results = out or [
            torch.empty_strided(shape, strides, dtype=dtype, device=plan.device)
            for shape, strides, dtype in plan.results
        ]
        self._launch(plan, (*arguments, *results))
        return results[0] if len(results) == 1 else tuple(results)

    def _launch(self, plan: Plan, tensors: Sequence[Tensor]) -> None:
        index = plan.device.index
        if index != torch._C._cuda_getDevice():
            with torch.cuda.device(index):
                return self._launch(plan, tensors)
        # The caching allocator hands freed memory only to later work on this stream.
        size = plan.workspace_size
        workspace = torch.empty(size, dtype=torch.uint8, device=plan.device) if size else None
        bundle = self._bundle
        launch = LAUNCH.pack(
            torch._C._cuda_getCurrentRawStream(index),
            0 if workspace is None else workspace.data_ptr(),
            size,
            DEPENDENT_LAUNCH if bundle.dependent_launch else 0,
            bundle.max_sms,
        )
        pointers = self._pointers.pack(*[tensor.data_ptr() for tensor in tensors])
        if self._packed(launch, pointers, plan.sizes) == 0:
            return None
        if not has_context():
            # PyTorch gives a thread, such as autograd's, its context at its first CUDA call.
            torch.cuda.mem_get_info(index)
            if self._packed(launch, pointers, plan.sizes) == 0:
                return None
        raise KilnError(bundle.last_error().decode(errors="replace"))


def has_context() -> bool:
    context = ctypes.c_void_p()
    ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
    return context.value is not None


class Bundle:
    """The entries of one bundle, as attributes or by name in brackets."""

    def __init__(self, manifest: dict[str, Any], library: Path, namespace: str) -> None:
        self.dependent_launch = False
        self.max_sms = 0
        self.library = ctypes.CDLL(str(library))
        self.last_error = self.library[manifest["last_error_symbol"]]
        self.last_error.restype = ctypes.c_char_p
        self.operators = torch.library.Library(namespace, "FRAGMENT")
        self._entries = {fields["name"]: Entry(fields, self) for fields in manifest["entries"]}
        for name, entry in self._entries.items():
            if not hasattr(self, name):
                setattr(self, name, entry)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries.values())

    def __getitem__(self, name: str) -> Entry:
        if name not in self._entries:
            raise KeyError(self._describe_missing(name))
        return self._entries[name]

    def __getattr__(self, name: str) -> Entry:
        raise AttributeError(self._describe_missing(name))

    def _describe_missing(self, name: str) -> str:
        names = ", ".join(vars(self).get("_entries", ()))
        return f"the bundle has no entry '{name}'; it has {names}"


_loaded: dict[str, Bundle] = {}
_namespaces: dict[Path, str] = {}


def load(manifest_path: str | os.PathLike[str]) -> Bundle:
    """Loads DIR/STEM.json and the library beside it, from `kernel-compile --emit=shared`."""
    path = Path(manifest_path).resolve()
    library = path.with_suffix(".so")
    try:
        manifest = json.loads(path.read_text(encoding="utf-8-sig"))
        if manifest["version"] > MANIFEST_VERSION:
            raise KilnError(
                f"{path} has version {manifest['version']}, and this loader reads up to "
                f"{MANIFEST_VERSION}; install the kiln-torch of the Kiln that compiled it"
            )
        if not library.exists():
            raise KilnError(f"{path} has no {library.name} beside it; compile with --emit=shared")
        # torch.compile's cache knows an operator only by name, so the name follows the code.
        namespace = "kiln_" + hashlib.sha256(library.read_bytes()).hexdigest()[:16]
        if _namespaces.setdefault(library, namespace) != namespace:
            raise KilnError(
                f"{library} has changed since this process loaded it, and the system would keep "
                "the old code; compile into another folder, or restart"
            )
        if namespace not in _loaded:
            _loaded[namespace] = Bundle(manifest, library, namespace)
        return _loaded[namespace]
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise KilnError(f"{path} is not a usable bundle: {error!r}") from error
