"""Kiln's experts as transformers' `experts_implementation="kiln"`.

The model keeps its router and its parameters, which the kernels read where they lie.
"""

import functools
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import functional

from kiln_torch import mutation
from kiln_torch.compiling import compile_cached
from kiln_torch.entry import Entry
from kiln_torch.signature import DTYPES, KilnError

REGISTRY = "transformers.integrations.moe"
TYPES = {DTYPES[name]: name for name in ("f32", "f16", "bf16", "i32", "i64")}
SETTINGS = "has_gate", "is_concatenated", "has_post_expert_norm", "limit", "alpha"
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu_erf": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "relu_squared": lambda x: x.relu().square(),
    "sigmoid": torch.sigmoid,
}


def _describe_activation(experts: Any) -> str | None:
    """The op that computes what the module does between its GEMMs, found by trying each."""
    gate = torch.linspace(-4, 4, 64, dtype=torch.float32, device="cpu").sinh()[None] * 4
    up = gate.roll(23)
    if not experts.has_gate:
        wanted = experts.act_fn(gate)
        known = {f"kernel.activation %inner kind({n})": f(gate) for n, f in ACTIVATIONS.items()}
    else:
        joined = torch.stack([gate, up], 1 if experts.is_concatenated else 2).flatten(1)
        wanted, known = experts._apply_gate(joined), {}
        op = "kernel.gated_act %gate, %up activation({}) round_activation"
        for name, function in ACTIVATIONS.items():
            known[op.format(name)] = function(gate) * up
        if limit := experts.limit:
            alpha = experts.alpha or 1.0
            gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
            clamped = op.format("silu") + f" limit({limit:.9e}) alpha({alpha:.9e})"
            known[clamped] = gate * (alpha * gate).sigmoid() * up
            known[clamped + " up_offset(1.0)"] = gate * (alpha * gate).sigmoid() * (up + 1)
    return next((op for op, y in known.items() if y.allclose(wanted, 1e-5, 1e-4)), None)


@functools.cache
def _write_activation(kind: type[Any], act_fn: Any, *settings: Any) -> str:
    """The lines that make %act of %inner. !w is the type of %inner, and !h that of %act."""
    experts = object.__new__(kind)
    vars(experts).update(zip(SETTINGS, settings, strict=True))
    try:
        vars(experts)["act_fn"] = act_fn() if isinstance(act_fn, type) else act_fn
        op = _describe_activation(experts)
    except (AttributeError, TypeError):
        op = None  # It reads more than those settings.
    if op is None or experts.has_post_expert_norm:
        raise KilnError(
            f"Kiln does not know what {kind.__name__} does beside its GEMMs; choose another "
            "experts_implementation"
        )
    if not experts.has_gate:
        return f"%act = {op} : (!w) -> !h"
    order = "" if experts.is_concatenated else " interleaved"
    split = f"%gate, %up = kernel.split %inner{order} : (!w) -> (!h, !h)"
    return f"{split}\n  %act = {op} : (!h, !h) -> !h"


def _describe(*constants: Any) -> str:
    """Dynamo calls this as it traces, and so it can take no module."""
    return _write_activation(*constants)


# What torch.compiler.assume_constant_result does, without the seconds that importing Dynamo takes.
vars(_describe)["_dynamo_marked_constant"] = True

Form = tuple[tuple[int, ...], torch.dtype, bool]


@functools.cache
def _get_entry(forms: tuple[Form, ...], activation: str, device: torch.device) -> Entry:
    """The forms are those of x, ids and weights without their rows, and then the parameters'."""

    def spell(shape: Sequence[object], dtype: torch.dtype) -> str:
        if dtype not in TYPES:
            raise KilnError(f"Kiln's experts take no {dtype}; use kiln_torch.accelerate")
        return f"tensor<{'x'.join(map(str, shape))}x{TYPES[dtype]}>"

    x, ids, weights = (spell(("?", *shape), dtype) for shape, dtype, _ in forms[:3])
    (up, _, _), (down, _, _), *biases = held = forms[3:]
    names = ["%first", "%second", "%first_bias", "%second_bias"][: len(held)]
    own = [spell(shape[1:], dtype) for shape, dtype, _ in held]
    stacked = [spell(shape, dtype) for shape, dtype, _ in held]
    layouts = [" {kernel.layout = #kernel.layout<col_major>}" * turned for _, _, turned in held]

    def multiply(index: int, name: str, rows: str, given: str, kind: str) -> str:
        product = f"kernel.matmul {rows}, {names[index]} : ({given}, {own[index]}) -> {kind}"
        if not biases:
            return f"{name} = {product}"
        return f"""{name}_product = {product}
  {name}_bias = kernel.broadcast {names[index + 2]} : ({own[index + 2]}) -> {kind}
  {name} = arith.addf {name}_product, {name}_bias : {kind}"""

    inner = ", ".join(f"{name}: {kind}" for name, kind in zip(names, own, strict=True))
    outer = ", ".join(
        f"{n}: {t}{layout}" for n, t, layout in zip(names, stacked, layouts, strict=True)
    )
    program = f"""!x = {x}
!w = {spell(("?", up[2]), forms[0][1])}
!h = {spell(("?", down[1]), forms[0][1])}
func.func private @expert(%x: !x, {inner}) -> !x {{
  {multiply(0, "%inner", "%x", "!x", "!w")}
  {activation}
  {multiply(1, "%y", "%act", "!h", "!x")}
  return %y : !x
}}
func.func @experts(%x: !x, %ids: {ids}, %weights: {weights}, {outer}) -> !x {{
  %y = kernel.experts @expert(%x, {", ".join(names)}) ids(%ids) weights(%weights)
      : (!x, {", ".join(stacked)}, {ids}, {weights}) -> !x
  return %y : !x
}}
"""
    return compile_cached(program, device=device, name="experts")["experts"]


def _run(rows: Sequence[Tensor], parameters: Sequence[Tensor], activation: str) -> Tensor:
    forms = [(tuple(t.shape[1:]), t.dtype, False) for t in rows]
    forms += [(tuple(t.shape), t.dtype, not t.is_contiguous()) for t in parameters]
    entry = _get_entry(tuple(forms), activation, rows[0].device)
    return entry(*(t.contiguous() for t in rows), *parameters)


# An operator, so that a traced graph compiles the kernels when it first runs.
_library = torch.library.Library("kiln", "FRAGMENT")
_library.define(
    "experts(Tensor[] rows, Tensor[] parameters, str activation) -> Tensor",
    tags=(torch.Tag.needs_exact_strides,),
)
_library.impl("experts", _run, "CompositeExplicitAutograd")
torch.library.register_fake(
    "kiln::experts", lambda rows, *_: rows[0].new_empty(rows[0].shape), lib=_library
)


def _refuse_derivative(*_: object) -> NoReturn:
    raise KilnError("Kiln's experts have no derivative; train with another implementation")


# A model's parameters require gradients by default, also if nobody will ask for them.
torch.library.register_autograd("kiln::experts", _refuse_derivative, lib=_library)


def forward(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    name = "gate_up_proj" if experts.has_gate else "up_proj"
    parameters = [getattr(experts, name), experts.down_proj]
    if not experts.is_transposed:
        parameters = [matrices.mT for matrices in parameters]
    if experts.has_bias:
        parameters += [getattr(experts, name + "_bias"), experts.down_proj_bias]
    rows = [hidden_states, top_k_index, top_k_weights]
    is_recorded = mutation.may_differentiate(rows + parameters)
    if is_recorded and any(map(mutation.has_tangent, rows + parameters)):
        _refuse_derivative()
    act_fn = getattr(experts, "act_fn", None)
    activation = _describe(
        type(experts),
        type(act_fn) if isinstance(act_fn, torch.nn.Module) else act_fn,
        *[getattr(experts, setting, None) for setting in SETTINGS],
    )
    run = torch.ops.kiln.experts if is_recorded or torch.compiler.is_compiling() else _run
    return run(rows, parameters, activation)


def _register_in(module: ModuleType) -> None:
    module.ExpertsInterface.register("kiln", forward)


class _Watcher(importlib.abc.MetaPathFinder):
    """Waits for the program to import the registry, which takes seconds and may not exist."""

    def find_spec(self, name: str, path: Any, target: object = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == REGISTRY else None
        if spec:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                _register_in(module)

            loader.exec_module = execute_and_register
        return spec


def register() -> None:
    if REGISTRY in sys.modules:
        _register_in(sys.modules[REGISTRY])
    else:
        sys.meta_path.insert(0, _Watcher())
