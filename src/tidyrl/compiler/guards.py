"""The Python values that a trace has frozen, so that it is not used once one of them has changed.

A function can reach its arguments, its closure and its globals, and from those whatever has a name
that its code spells out. That is more than it reads, and misses only what it finds by a computed
name or through compiled code. Tracing again before each checkpoint catches those.
"""

import pickle
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import is_
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from tidyrl.compiler.graph import UnsupportedError
from tidyrl.compiler.places import owner_of, place_of_call

# Of a longer container only the length is held, and of a larger array nothing.
_LONGEST, _LARGEST_ARRAY = 256, 1 << 16
_PLAIN = (type(None), bool, int, float, str, bytes, np.generic)
_CONTAINERS = (list, dict, set, deque)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_CODE = (type, FunctionType, MethodType, ModuleType, property)
# These would give a backward pass that the forward pass does not show.
_OWN_BACKWARD = ("torch.autograd.function", "torch.utils.hooks", "torch.utils.checkpoint")


class Calls:
    """The Python functions that ran in a trace, and where each could start to look."""

    def __init__(self) -> None:
        # Of tidyrl's and torch's methods: the object, and the names in their code.
        self.methods: dict[tuple[int, CodeType], Any] = {}
        # Of all other code: its variables by name, its globals, and all the names in it.
        self.variables: list[tuple[str, Any]] = []
        self.globals: dict[int, dict[str, Any]] = {}
        self.names: set[str] = set()
        self._refusal = ""

    @contextmanager
    def noting(self) -> Iterator[None]:
        outer = sys.gettrace()
        sys.settrace(self._note)
        try:
            yield
        finally:
            sys.settrace(outer)
        if self._refusal:
            raise UnsupportedError(self._refusal)

    def _note(self, frame: FrameType, *_: Any) -> None:
        module, code = frame.f_globals.get("__name__", ""), frame.f_code
        owner = owner_of(module)
        if module in _OWN_BACKWARD:
            self._refusal = f"a backward pass of its own at {place_of_call()}"
        elif owner == "other":
            self.variables += frame.f_locals.items()
            self.globals[id(frame.f_globals)] = frame.f_globals
            self.names.update(code.co_names, (text for text in code.co_consts if type(text) is str))
        elif code.co_varnames[:1] == ("self",) and (owner == "tidyrl" or code.co_name == "forward"):
            this = frame.f_locals["self"]
            self.methods[id(this), code] = this


class Guards:
    def __init__(self, calls: Calls, functions: list[Callable[..., Any]]) -> None:
        """`functions` are those whose closures count."""
        # What is looked up in a dict: by its id and the key, the dict and a name for people.
        self._entries: dict[tuple[int, str], tuple[dict[str, Any], str]] = {}
        # All else: by a key of its own, a way to read it and its name.
        self._readers: dict[Any, tuple[Callable[[], Any], str]] = {}
        for (_, code), this in calls.methods.items():
            self._visit(this, set(code.co_names), type(this).__name__, set())
        seen: set[int] = set()
        for name, value in (*calls.variables, *(("", function) for function in functions)):
            self._visit(value, calls.names, name, seen)
        for variables in calls.globals.values():
            self._visit_names(variables, calls.names & variables.keys(), calls.names, "", seen)
        self._dicts = [holder for holder, _ in self._entries.values()]
        self._keys = [key for _, key in self._entries]
        self._values = list(map(dict.get, self._dicts, self._keys))
        self._readings = [(read, read(), name) for read, name in self._readers.values()]
        self._hooks = RemovableHandle.next_id

    def changed(self) -> str | None:
        """The name of something that has changed since the trace, if anything has."""
        if not all(map(is_, map(dict.get, self._dicts, self._keys), self._values)):
            names = (name for _, name in self._entries.values())
            for holder, key, old, name in zip(
                self._dicts, self._keys, self._values, names, strict=True
            ):
                if not _is_same(holder.get(key), old):
                    return name
        for read, old, name in self._readings:
            if len(new := read()) != len(old) or not all(map(_is_same, new, old)):
                return name
        return "a hook" if RemovableHandle.next_id != self._hooks else None

    def _visit_names(
        self, holder: dict[str, Any], keys: set[str], names: set[str], path: str, seen: set[int]
    ) -> None:
        for key in sorted(keys):
            value, name = holder.get(key), f"{path}.{key}".lstrip(".")
            if not isinstance(value, type | ModuleType):
                self._entries.setdefault((id(holder), key), (holder, name))
            self._visit(value, names, name, seen)

    def _visit(self, value: Any, names: set[str], path: str, seen: set[int]) -> None:
        if isinstance(value, (*_PLAIN, Tensor)) or id(value) in seen:
            return
        seen.add(id(value))
        if isinstance(value, (*_CONTAINERS, *_GENERATORS, np.ndarray)):
            self._readers.setdefault(id(value), (partial(_contents, value), path))
        if isinstance(value, (*_CONTAINERS, tuple)):
            for item in _contents(value):
                self._visit(item, names, path, seen)
        elif isinstance(value, partial):  # Its arguments are among the variables of the call.
            self._visit(value.func, names, path, seen)
        elif isinstance(value, FunctionType):
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                if _is_others(value):
                    self._readers[id(cell)] = partial(_contents_of_cell, cell), name
        elif not isinstance(value, _CODE) or _is_others(value):
            self._visit_attributes(value, names, path, seen)

    def _visit_attributes(self, value: Any, names: set[str], path: str, seen: set[int]) -> None:
        kind = value if isinstance(value, type) else type(value)
        # An attribute of the class may come to be hidden by one of the object.
        of_class = {
            key
            for base in filter(_is_others, kind.__mro__)
            for key in names & vars(base).keys()
            if not isinstance(vars(base)[key], _CODE) and not key.startswith("__")
        }
        for key in sorted(of_class):
            self._readers[id(value), key] = partial(_attribute, value, key), f"{path}.{key}"
            self._visit(getattr(value, key, None), names, f"{path}.{key}", seen)
        holders = [] if isinstance(value, type) else [getattr(value, "__dict__", {})]
        if isinstance(value, nn.Module):
            holders += [value._parameters, value._buffers, value._modules]
        for holder in holders:
            self._visit_names(holder, names & holder.keys(), names, path, seen)


def global_draws() -> bytes:
    """A mark that changes when anything is drawn from Python's or numpy's global generator."""
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _is_others(code: Any) -> bool:
    module = code.__name__ if isinstance(code, ModuleType) else getattr(code, "__module__", None)
    return owner_of(module or "builtins") == "other"


def _attribute(value: Any, key: str) -> list[Any]:
    return [getattr(value, key, None)]


def _contents_of_cell(cell: Any) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # It is not yet set.
        return []


def _contents(value: Any) -> list[Any]:
    if isinstance(value, _GENERATORS):
        return [pickle.dumps(value)]
    if isinstance(value, np.ndarray):
        return [value.tobytes()] if value.nbytes <= _LARGEST_ARRAY else []
    if len(value) > _LONGEST:
        return [len(value)]
    return [*value, *value.values()] if isinstance(value, dict) else list(value)


def _is_same(new: Any, old: Any) -> bool:
    return new is old or (type(new) is type(old) and isinstance(new, _PLAIN) and bool(new == old))
