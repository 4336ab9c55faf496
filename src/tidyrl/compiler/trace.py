"""Runs a torch function on tensors that hold no values, and so learns its graph."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import tidyrl.compiler.operations  # noqa: F401
from tidyrl.compiler.batching import batched
from tidyrl.compiler.graph import (
    Mapping,
    Node,
    UnsupportedError,
    broadcast,
    cast,
    detach,
    identity,
    in_order,
    track,
    view,
)
from tidyrl.compiler.movement import overwrite
from tidyrl.compiler.operations.table import (
    OPERATIONS,
    TORCH_DTYPES,
    Effects,
    Operation,
    argument,
    dtype_of,
    effects,
    state,
)
from tidyrl.compiler.places import name_of, place_of_call
from tidyrl.compiler.plan import plan
from tidyrl.compiler.program import Program
from tidyrl.compiler.reductions import any_true
from tidyrl.compiler.threads import Threads
from tidyrl.compiler.trees import map_tree
from tidyrl.native.routine import Routine

# What asks about a tensor, and not about its values.
_QUESTIONS = """
shape size dim ndim ndimension numel nelement __len__ dtype device layout is_cuda is_cpu is_meta
is_nested is_sparse is_floating_point is_complex element_size __hash__ result_type _set_grad_enabled
"""
QUESTIONS = frozenset(_QUESTIONS.split())
_CPU = torch.device("cpu")
_SYNONYMS = {"axis": "dim", "keepdims": "keepdim"}
_IDLE_OPTIONS = ("device", "layout", "memory_format", "non_blocking", "pin_memory", "_stacklevel")
# These must be off.
_OFF_OPTIONS = ("out", "generator", "requires_grad")
_TRACED_AS_THEY_ARE = (Tensor, torch.nn.Parameter)


@dataclass(eq=False)
class _Storage:
    """What a tensor and its views share. Work in place gives it a new value."""

    value: Node
    trace: Effects = field(default_factory=effects.get)
    # The leaf to assign it to, if it outlasts the call.
    leaf: Node | None = None
    # Whether gradients end here, as they do at a parameter.
    is_variable: bool = False
    # Where torch may have a view and we have a copy: of which storage, and of which of its values.
    copy_of: tuple["_Storage", Node] | None = None
    # Whether such a copy of it has changed in place.
    is_in_doubt: bool = False

    def doubt_sources(self) -> None:
        if self.copy_of:
            source = self.copy_of[0]
            if source.leaf:
                raise UnsupportedError("work in place on a tensor that may be a view or a copy")
            source.is_in_doubt = True
            source.doubt_sources()

    def source_has_changed(self) -> bool:
        source, value = self.copy_of or (None, None)
        return source is not None and (source.value is not value or source.source_has_changed())


class Traced(Tensor):
    storage_: _Storage
    mapping: Mapping
    is_detached: bool

    @classmethod
    def __torch_dispatch__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Handle a traced tensor that is used after its trace.

        A user's cache may have kept one from a trace. If it is a constant, it still works.
        """
        args, kwargs = map_tree(_evaluated, (args, kwargs or {}))
        return function(*args, **kwargs)

    @property
    def value(self) -> Node:
        return view(self.storage_.value, tuple(self.shape), self.mapping)

    def check_constant(self) -> None:
        leaves = (
            visited for visited in in_order([self.value]) if visited.op in ("state", "argument")
        )
        if not all(leaf.detail.is_constant for leaf in leaves):
            raise UnsupportedError("a tensor that has been kept from an earlier call")

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]


def _evaluated(tensor: Any) -> Any:
    if not isinstance(tensor, Traced):
        return tensor
    tensor.check_constant()
    program = Program(plan([tensor.value], {}), Threads())
    Routine(program.stages).run()
    return torch.from_numpy(program.outputs[0].copy())


def _traced(storage: _Storage, shape: Sequence[int], mapping: Mapping, is_detached: bool) -> Traced:
    dtype = TORCH_DTYPES[storage.value.dtype]
    tensor: Traced = Tensor._make_wrapper_subclass(Traced, shape, dtype=dtype, device=_CPU)
    tensor.storage_, tensor.mapping, tensor.is_detached = storage, mapping, is_detached
    return tensor


def wrap(value: Node, **about: Any) -> Traced:
    return _traced(_Storage(value, **about), value.shape, identity(value.shape), False)


class Tracer(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.effects = Effects()
        # By id: each real tensor that the function has used, and what stands for it.
        self.real: dict[int, tuple[Tensor, Traced]] = {}
        # Which line made a node. And the first refusal, which the function itself may have caught.
        self.places: dict[Node, str] = {}
        self.refusal: UnsupportedError | None = None

    @contextmanager
    def tracing(self) -> Iterator[None]:
        token = effects.set(self.effects)
        checks = torch.distributions.Distribution._validate_args
        torch.distributions.Distribution.set_default_validate_args(False)  # They look at values.
        try:
            with self:
                yield
        finally:
            torch.distributions.Distribution.set_default_validate_args(checks)
            effects.reset(token)
        if self.refusal:
            raise self.refusal

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if (name := name_of(function)) in QUESTIONS:
            return function(*args, **(kwargs or {}))
        watcher = sys.gettrace()
        sys.settrace(None)
        try:
            return self._call(function, name, list(args), dict(kwargs or {}))
        except Exception as error:
            if not self.refusal:
                is_ours = isinstance(error, UnsupportedError)
                what = str(error) if is_ours else f"{name}, as it is called"
                self.refusal = UnsupportedError(f"{what} at {place_of_call()}")
                self.refusal.__cause__ = error
            raise self.refusal from error
        finally:
            sys.settrace(watcher)

    def _call(self, function: Any, name: str, args: list[Any], options: dict[str, Any]) -> Any:
        if function in _OWN:
            return _OWN[function](self, *args, **options)
        if not (operation := OPERATIONS.get(function)):
            raise UnsupportedError(name)
        if operation.kind == "torch":
            with self:
                return operation.rule(*args, **options)
        for key in ("input", "tensors", "data"):
            args = [options.pop(key), *args] if key in options and not args else args
        is_in_place = options.pop("inplace", False) or operation.is_in_place
        options = {
            _SYNONYMS.get(key, key): value
            for key, value in options.items()
            if key not in _IDLE_OPTIONS
            and (key not in _OFF_OPTIONS or not (value is None or value is False))
        }
        values, options = map_tree(self.as_operand, (args, options))
        if operation.kind == "view" and isinstance(args[0], Tensor):
            return self._view(operation, self.stand_in(args[0]), values, options)
        result = operation.rule(*values, **options)
        if is_in_place:
            self.write(args[0], result)
            return args[0]
        return map_tree(self._new, result)

    def _new(self, value: Any, **about: Any) -> Any:
        if not isinstance(value, Node):
            return value
        self.places.setdefault(value, place_of_call())
        return wrap(value, **about)

    def _view(self, operation: Operation, base: Traced, values: list[Any], options: Any) -> Any:
        """Apply an operation that gives a view.

        The rule is tried on a leaf, to see where the result lies in its first argument.
        """
        probe = argument(values[0].shape, values[0].dtype)
        is_detached = base.is_detached or not torch.is_grad_enabled()

        def alias(result: Node) -> Traced | None:
            if result is probe:
                return _traced(base.storage_, result.shape, base.mapping, is_detached)
            if result.op == "view" and result.arguments[0] is probe:
                return _traced(
                    base.storage_, result.shape, base.mapping.then(result.detail), is_detached
                )
            return None

        tried = operation.rule(probe, *values[1:], **options)
        aliases = map_tree(alias, tried)
        each_alias = aliases if isinstance(aliases, tuple) else [aliases]
        if probe.size and all(alias is not None for alias in each_alias):
            return aliases
        is_copy = isinstance(tried, Node) and (tried.dtype != probe.dtype or tried.op == "take")
        copy_of = None if is_copy or not probe.size else (base.storage_, base.storage_.value)
        results = operation.rule(*values, **options)
        return map_tree(
            lambda each: self._new(each, copy_of=copy_of if each.size else None), results
        )

    def stand_in(self, tensor: Tensor) -> Traced:
        if isinstance(tensor, Traced):
            if tensor.storage_.trace is not self.effects:
                tensor.check_constant()
            return tensor
        if id(tensor) not in self.real:
            if type(tensor) not in _TRACED_AS_THEY_ARE or tensor._backward_hooks or tensor.grad_fn:
                raise UnsupportedError("a tensor with a hook, a history or a class of its own")
            leaf = state(tensor)
            self.real[id(tensor)] = (
                tensor,
                wrap(
                    track(leaf) if tensor.requires_grad else leaf,
                    leaf=leaf,
                    is_variable=tensor.requires_grad,
                ),
            )
        return self.real[id(tensor)][1]

    def as_operand(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.read(value)
        if isinstance(value, torch.dtype):
            return dtype_of(value)
        return value.item() if isinstance(value, np.generic) else value

    def read(self, tensor: Tensor) -> Node:
        traced = self.stand_in(tensor)
        if traced.storage_.is_in_doubt or traced.storage_.source_has_changed():
            raise UnsupportedError("work in place on a tensor that may be a view or a copy")
        value = traced.value
        return detach(value) if traced.is_detached or not torch.is_grad_enabled() else value

    def write(self, tensor: Tensor, value: Node | float) -> None:
        traced, shape = self.stand_in(tensor), tuple(tensor.shape)
        storage, old = traced.storage_, traced.storage_.value
        if not tensor.numel():
            return
        is_unseen = old.needs_gradient and (traced.is_detached or not torch.is_grad_enabled())
        if traced.mapping.repeated_axes(shape) or is_unseen != storage.is_variable:
            raise UnsupportedError(
                "work in place behind the gradient's back, or on an expanded tensor"
            )
        storage.doubt_sources()
        if storage.leaf and storage.leaf.op == "argument":
            raise UnsupportedError("work in place on an argument")
        new = overwrite(old, (broadcast(cast(value, old.dtype), shape), traced.mapping))
        storage.value = track(detach(new)) if is_unseen else new
        if traced.is_detached and new.needs_gradient and not is_unseen:
            traced.is_detached = False

    def assignments(self) -> dict[Node, Node]:
        """The new value of each real tensor that has one."""
        changed = {}
        for tensor, traced in self.real.values():
            leaf, value = traced.storage_.leaf, traced.storage_.value
            if leaf and leaf not in (value, value.op == "track" and value.arguments[0]):
                memory = tensor.untyped_storage().data_ptr()
                if (
                    sum(
                        real.untyped_storage().data_ptr() == memory
                        for real, _ in self.real.values()
                    )
                    > 1
                ):
                    raise UnsupportedError("work in place on memory that two tensors share")
                changed[leaf] = value
        return changed

    def _detach(self, tensor: Tensor) -> Traced:
        traced = self.stand_in(tensor)
        return _traced(traced.storage_, traced.shape, traced.mapping, is_detached=True)

    def _contiguous(self, tensor: Tensor, memory_format: Any = None) -> Tensor:
        source = self.stand_in(tensor).storage_
        return wrap(self.read(tensor), copy_of=(source, source.value))

    def _requires_grad(self, tensor: Tensor) -> bool:
        traced = self.stand_in(tensor)
        return traced.storage_.value.needs_gradient and not traced.is_detached

    def _require_grad(self, tensor: Tensor, requires_grad: bool = True) -> Tensor:
        if requires_grad != self._requires_grad(tensor):
            if not isinstance(tensor, Traced) or not requires_grad:
                raise UnsupportedError("requires_grad_")
            value = self.read(tensor)
            tensor.storage_, tensor.mapping = (
                _Storage(track(value), is_variable=True),
                identity(value.shape),
            )
            tensor.is_detached = False
        return tensor

    def _vmap(self, function: Callable[..., Any], *arguments: Any) -> Any:
        inputs: dict[Node, Node] = {}
        sizes, faults = set(), dict(self.effects.faults)

        def member(tensor: Tensor) -> Traced:
            whole = self.read(tensor)
            sizes.add(whole.shape[0])
            leaf = argument(whole.shape[1:], whole.dtype)
            inputs.update({leaf: whole} if leaf.size else {})
            return wrap(leaf)

        members, drawn = map_tree(member, arguments), self.effects.drawn
        with self:
            results = function(*members)
        if self.effects.drawn != drawn:
            raise UnsupportedError("random numbers in vmap")
        (size,) = sizes
        new = [fault for fault in self.effects.faults if fault not in faults]
        self.effects.faults = faults | dict.fromkeys(map(any_true, batched(new, inputs, size)))
        return map_tree(lambda each: self._new(*batched([self.read(each)], inputs, size)), results)


def vmap(function: Callable[..., Any], *arguments: Any) -> Any:
    """torch.func.vmap(function)(*arguments), in a form that can be traced."""
    if effects.get(None):
        return torch.overrides.handle_torch_function(vmap, (), function, *arguments)
    return torch.func.vmap(function)(*arguments)


# These are about the tracer's own bookkeeping.
_OWN: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((Tensor.detach, torch.detach, Tensor.data.__get__), Tracer._detach),  # type: ignore[attr-defined]
    Tensor.requires_grad.__get__: Tracer._requires_grad,  # type: ignore[attr-defined]
    Tensor.requires_grad_: Tracer._require_grad,
    Tensor.contiguous: Tracer._contiguous,
    vmap: Tracer._vmap,
}
