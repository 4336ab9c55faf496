"""The table of what can be traced, and what a rule may need beside its arguments."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tidyrl.compiler.graph import INT, Node, UnsupportedError, node

Rule = TypeVar("Rule", bound=Callable[..., Any])
# A rule takes nodes and gives new ones, or gives views of the first, or is written in torch itself.
Kind = Literal["value", "view", "torch"]
EVERYWHERE = (torch, Tensor, functional)
_NAMES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
DTYPES = {getattr(torch, name): np.dtype(name) for name in _NAMES}
TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}


class Operation(NamedTuple):
    rule: Callable[..., Any]
    kind: Kind = "value"
    is_in_place: bool = False


OPERATIONS: dict[Any, Operation] = {}


def rule(names: str, *homes: Any, kind: Kind = "value") -> Callable[[Rule], Rule]:
    """Register a rule for torch's functions of these names, and for their forms that
    work in place.
    """

    def register(function: Rule) -> Rule:
        for home in homes or EVERYWHERE:
            for name in names.split():
                forms = {name: False}
                if kind == "value":
                    forms[f"__i{name[2:]}" if name.startswith("__") else f"{name}_"] = True
                for form, is_in_place in forms.items():
                    found = getattr(home, form, None)
                    if key := found if callable(found) else getattr(found, "__get__", None):
                        OPERATIONS[key] = Operation(function, kind, is_in_place)
        return function

    return register


def rules(table: dict[str, Callable[..., Any]], *homes: Any, kind: Kind = "value") -> None:
    for names, function in table.items():
        rule(names, *homes, kind=kind)(function)


@dataclass(eq=False)
class Leaf:
    """Where a leaf's values come from: a tensor that the function uses, or else each call."""

    # None if the values are copied in.
    strides: tuple[int, ...] | None = None
    tensor: Tensor | None = None
    # Whether the trace has made that tensor, so that nothing else can change it.
    is_constant: bool = False


def dtype_of(dtype: torch.dtype) -> np.dtype:
    if dtype not in DTYPES:
        raise UnsupportedError(str(dtype))
    return DTYPES[dtype]


def state(tensor: Tensor, is_constant: bool = False) -> Node:
    if not tensor.is_cpu or tensor.layout != torch.strided:
        raise UnsupportedError("a tensor that is sparse, or not on the CPU")
    leaf = Leaf(tensor.stride(), tensor, is_constant)
    return node("state", (), tuple(tensor.shape), dtype_of(tensor.dtype), leaf)


def argument(
    shape: tuple[int, ...], dtype: np.dtype, strides: tuple[int, ...] | None = None
) -> Node:
    return node("argument", (), shape, dtype, Leaf(strides))


@dataclass
class Effects:
    # Each call's own random number, and how many values have been drawn from it.
    key: Node = field(default_factory=lambda: argument((), INT))
    drawn: int = 0
    # Each is true where an index is out of range. And the lines that have such indices.
    faults: dict[Node, None] = field(default_factory=dict)
    places: list[str] = field(default_factory=list)


effects: ContextVar[Effects] = ContextVar("effects")
