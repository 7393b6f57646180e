"""Makes one function of a bundle a PyTorch operator."""

import ctypes
import hashlib
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kiln_torch import launcher, mutation
from kiln_torch.arranging import Arranger
from kiln_torch.signature import Buffer, KilnError, find_device_fault, find_rows


class Entry:
    """One function of a bundle. Calling it returns a tensor, or a tuple of several."""

    # Given an arranged argument's name and its plain tensor, gives the tensor to pass for it.
    arrange: Arranger

    def __init__(
        self,
        fields: dict[str, Any],
        stub: Sequence[int | None],
        options: launcher.Launch,
        operators: torch.library.Library,
        bundle: object = None,
        simulator: launcher.Simulator | None = None,
    ) -> None:
        self.name: str = fields["name"]
        self.launches: int = fields["launches"]
        self.arguments = [Buffer.parse(buffer) for buffer in fields["arguments"]]
        self.results = [Buffer.parse(buffer) for buffer in fields["results"]]
        self._bundle, self._simulated = bundle, simulator is not None
        self._workspace_size = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int64)(stub[1] or 0)

        # Code in torch.compile's cache may hold the id, so every process must make the same.
        symbol = fields["symbol"]
        identifier = int(hashlib.sha256(f"{operators.ns}::{symbol}".encode()).hexdigest()[:15], 16)
        launcher.add_entry(
            identifier,
            self.name,
            stub,
            options,
            self.arguments,
            self.results,
            fields["dynamic"],
            simulator,
        )

        def define(
            name: str, parameters: list[str], results: list[str], fake: Any, bits: int = 0
        ) -> Any:
            listed = ", ".join([*parameters, "*", f"int entry={identifier | bits}"])
            tags = (torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag)
            operators.define(f"{name}({listed}) -> ({', '.join(results)})", tags=tags)
            launcher.implement(operators.ns, name)
            if fake:
                torch.library.register_fake(f"{operators.ns}::{name}", fake, lib=operators)
            return getattr(getattr(torch.ops, operators.ns), name).default

        read = [f"Tensor arg{index}" for index in range(len(self.arguments))]
        written = [f"Tensor(o{index}!) out{index}" for index in range(len(self.results))]
        self.op = define(f"call_{symbol}", read, ["Tensor"] * len(written), self._fake)
        # For eager calls of kiln_torch.nn, where two views would cost half as much as the call.
        self._op_folding = define(
            f"fold_{symbol}", read, ["Tensor"] * len(written), None, launcher.FOLDS_ROWS
        )
        self._op_into = define(f"into_{symbol}", read + written, [], self._fake_into)
        # For a caller of the operator itself, such as a traced graph. Inference mode skips the
        # first key, and yet raises an ordinary tensor's version.
        for key in ("Autograd", "ADInplaceOrView"):
            operators.impl(f"into_{symbol}", self._dispatch_into, key)

        caches = {result.cache for result in self.results}
        self._caches = [i for i, buffer in enumerate(self.arguments) if buffer.name in caches]
        if self._caches:
            for index in self._caches:
                read[index] = f"Tensor(c{index}!) arg{index}"
            others = ["Tensor"] * (len(self.results) - len(self._caches))
            self._op_update = define(f"update_{symbol}", read, others, self._fake_update)

    def __deepcopy__(self, memo: object) -> "Entry":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._bundle, self.name)

    def __call__(self, *arguments: Tensor, out: Sequence[Tensor] | None = None) -> Any:
        """Runs on the current stream. `out` gives all the results' buffers."""
        # Whatever this reads on the way to a launch becomes a guard, which torch.compile then
        # tests on every call. So the reason for a refusal is worked out afterwards.
        try:
            if out is not None:
                return self._call_into(arguments, out)
            if mutation.may_differentiate(arguments):
                self._check_values(arguments, ())
            return self.op(*arguments)
        except (AttributeError, RuntimeError) as error:
            if type(error) not in (AttributeError, RuntimeError):
                raise
            reason = str(error)
        out = () if out is None else out
        self._check_values(arguments, out)
        m, device = self._check_forms([*arguments, *out])
        if reason.endswith("cannot be allocated"):
            self._allocate_again(m, device, with_results=not out)
        raise KilnError(reason)

    def update(self, *arguments: Tensor) -> Any:
        """Writes the caches of `cache_write` where they lie, and returns the other results."""
        if not self._caches:
            raise KilnError(f"{self.name} has no cache_write whose result overwrites its cache")
        try:
            if mutation.may_differentiate(arguments):
                self._check_values(arguments, ())
            if torch.compiler.is_compiling():
                return self._op_update(*arguments)
            self._check_thawed(arguments, self._caches)
            results = self._op_update(*arguments)
            torch.autograd.graph.increment_version([arguments[index] for index in self._caches])
            return results
        except (AttributeError, IndexError, RuntimeError) as error:
            if type(error) not in (AttributeError, IndexError, RuntimeError):
                raise
            reason = str(error)
        self._check_values(arguments, ())
        self._check_forms(arguments)
        raise KilnError(reason)

    def _call_into(self, arguments: Sequence[Tensor], out: Sequence[Tensor]) -> Any:
        if isinstance(out, Tensor) or len(out) not in (0, len(self.results)):
            self._check_values(arguments, out)
        if not out:
            return self(*arguments)
        if torch.compiler.is_compiling():
            self._check_values(arguments, out)
            self._copy_into(self.op(*arguments), out)
        else:
            self._write(arguments, out)
        return out[0] if len(out) == 1 else tuple(out)

    def _write(self, arguments: Sequence[Tensor], out: Sequence[Tensor]) -> None:
        if mutation.may_differentiate((*arguments, *out)):
            self._check_values(arguments, out)
        tensors = *arguments, *out
        self._check_thawed(tensors, range(len(self.arguments), len(tensors)))
        mutation.write(self._op_into, arguments, out)

    def _check_thawed(self, tensors: Sequence[Tensor], written: Sequence[int]) -> None:
        for index in written:
            if mutation.is_frozen(tensors[index]):
                raise KilnError(
                    f"{self._describe(index)} is an inference tensor, which may be changed only "
                    "under torch.inference_mode(); give a clone of it"
                )

    def _dispatch_into(self, *tensors: Tensor) -> None:
        self._write(tensors[: len(self.arguments)], tensors[len(self.arguments) :])

    def _copy_into(self, results: Any, out: Sequence[Tensor]) -> None:
        """A tracer cannot be told that a result may share its argument's memory."""
        pairs = list(zip(out, results if len(out) > 1 else [results], strict=True))
        for index, (target, result) in enumerate(pairs, len(self.arguments)):
            # copy_ would broadcast, cast and move.
            given, wanted = ((tuple(t.shape), t.dtype, t.device) for t in (target, result))
            if given != wanted:
                raise KilnError(f"{self._describe(index)} is {given}, but must be {wanted}")
        for target, result in pairs:
            target.copy_(result)

    def _allocate_again(self, m: int, device: torch.device, with_results: bool) -> None:
        """Raises PyTorch's own error, which its C interface does not pass on."""
        held = []
        try:
            for index, result in enumerate(self.results * with_results, len(self.arguments)):
                place = self._describe(index)
                held.append(result.allocate(m, device))
            place = f"{self.name}: the workspace"
            torch.empty(self._workspace_size(m), dtype=torch.uint8, device=device)
        except RuntimeError as error:
            held.clear()
            error.args = (f"{place} cannot be allocated: {error}",)
            raise

    def _describe(self, index: int) -> str:
        kind = "argument" if index < len(self.arguments) else "result"
        return f"{self.name}: {kind} '{(self.arguments + self.results)[index].name}'"

    def _check_values(self, arguments: Sequence[object], out: Sequence[object]) -> None:
        if len(arguments) != len(self.arguments):
            names = ", ".join(buffer.name for buffer in self.arguments)
            raise KilnError(f"{self.name} takes ({names}), but got {len(arguments)} arguments")
        if isinstance(out, Tensor):
            raise KilnError(f"{self.name}: out is a tensor, but must be a list of tensors")
        if len(out) not in (0, len(self.results)):
            raise KilnError(f"{self.name} has {len(self.results)} results, but out has {len(out)}")
        for index, value in enumerate([*arguments, *out]):
            place = self._describe(index)
            if not isinstance(value, Tensor):
                raise KilnError(f"{place} is a {type(value).__name__}, but must be a tensor")
            if derivative := mutation.find_derivative(value):
                raise KilnError(
                    f"{place} {derivative}, and an entry has no derivative; call it under "
                    "torch.no_grad(), or from a torch.autograd.Function"
                )

    def _check_forms(self, tensors: Sequence[Tensor]) -> tuple[int, torch.device]:
        """m and the device, from the arguments and any results that follow them."""
        device = (
            tensors[0].device if tensors else torch.device("cpu" if self._simulated else "cuda")
        )
        buffers = self.arguments + self.results

        def check(index: int, m: int) -> None:
            tensor = tensors[index]
            fault = find_device_fault(tensor, device, self._simulated)
            if fault := fault or buffers[index].find_fault(tensor, m):
                raise KilnError(f"{self._describe(index)} {fault}")

        m = 0
        if rows := find_rows(self.arguments):
            index, axis = rows
            if tensors[index].dim() != len(buffers[index].shape):
                # Without m, the others would seem wrong too.
                check(index, m)
            m = tensors[index].shape[axis] // buffers[index].unit * buffers[index].divisor
        for index in range(len(tensors)):
            check(index, m)
        return m, device

    def _fake(self, *arguments: Tensor) -> Any:
        m, device = self._check_forms(arguments)
        results = [result.allocate(m, device) for result in self.results]
        return results[0] if len(results) == 1 else tuple(results)

    def _fake_update(self, *arguments: Tensor) -> Any:
        m, device = self._check_forms(arguments)
        results = [result.allocate(m, device) for result in self.results if not result.cache]
        return results[0] if len(results) == 1 else tuple(results) or None

    def _fake_into(self, *tensors: Tensor) -> None:
        self._check_forms(tensors)
