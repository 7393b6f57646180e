"""Loads a bundle's manifest and library."""

import ctypes
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from kiln_torch import simulator
from kiln_torch.arranging import make_arranger
from kiln_torch.entry import Entry
from kiln_torch.launcher import Launch, find_symbol
from kiln_torch.signature import KilnError

MANIFEST_VERSION = 1
DEPENDENT_LAUNCH = 1


class Bundle:
    """The entries of one bundle, as attributes or by name in brackets."""

    def __init__(self, manifest: dict[str, Any], library: Path, namespace: str) -> None:
        device = simulator.connect(manifest) if manifest.get("simulated") else None
        self.library = ctypes.CDLL(str(library))
        self.operators = torch.library.Library(namespace, "FRAGMENT")
        self._path = library.with_suffix(".json")
        self._options = Launch()
        self._entries: dict[str, Entry] = {}
        for fields in manifest["entries"]:
            symbols = fields["packed_symbol"], fields["workspace_size_symbol"]
            stub = [find_symbol(self.library, s) for s in (*symbols, manifest["last_error_symbol"])]
            self._entries[fields["name"]] = Entry(
                fields, stub, self._options, self.operators, self, device
            )
            self._entries[fields["name"]].arrange = make_arranger(self.library, manifest, fields)
        for name, entry in self._entries.items():
            if not hasattr(self, name):
                setattr(self, name, entry)

    @property
    def dependent_launch(self) -> bool:
        return self._options.flags == DEPENDENT_LAUNCH

    @dependent_launch.setter
    def dependent_launch(self, allowed: bool) -> None:
        self._options.flags = DEPENDENT_LAUNCH if allowed else 0

    @property
    def max_sms(self) -> int:
        return self._options.max_sms

    @max_sms.setter
    def max_sms(self, count: int) -> None:
        if not isinstance(count, int) or not 0 <= count < 2**32:
            raise KilnError(f"max_sms is {count!r}, but must be a number of SMs, or 0 for all")
        self._options.max_sms = count

    def __deepcopy__(self, memo: object) -> "Bundle":
        """A process has each bundle once, as it has each function."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self.dependent_launch, self.max_sms
        return _restore, (str(self._path), self.operators.ns, *settings)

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
        _loaded[namespace]._path = path
        return _loaded[namespace]
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise KilnError(f"{path} is not a usable bundle: {error!r}") from error


def _restore(path: str, namespace: str, dependent_launch: bool, max_sms: int) -> Bundle:
    """Pickles name this function. A bundle that is loaded already keeps its settings."""
    if namespace in _loaded:
        return _loaded[namespace]
    known = list(_loaded.values())
    bundle = load(path)
    if bundle not in known:
        bundle.dependent_launch, bundle.max_sms = dependent_launch, max_sms
    return bundle
