"""Arrays within tuples, lists and dicts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor


def map_tree(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: map_tree(function, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        values = [map_tree(function, value) for value in tree]
        return type(tree)(*values) if hasattr(tree, "_fields") else type(tree)(values)
    return function(tree)


def flatten(
    tree: Any, inputs: list[Any], form: list[Any], repeats: "Repeats | None" = None
) -> None:
    """Add its arrays, tensors and floats to `inputs`, and all else about it to `form`."""
    form.append(len(tree))
    for value in tree:
        kind = type(value)
        if kind is np.ndarray:
            inputs.append(value)
            form += value.shape, value.dtype
        elif kind is dict:
            form.append(tuple(value))
            flatten(value.values(), inputs, form)
        elif isinstance(value, tuple | list):
            form.append(kind)
            (repeats.flatten if repeats else flatten)(value, inputs, form)
        elif isinstance(value, Tensor):
            inputs.append(value)
            form += value.shape, value.dtype, value.stride()
        elif isinstance(value, float | np.floating):
            inputs.append(value)
            form.append(float)
        elif isinstance(value, dict):
            flatten([dict(value)], inputs, form)
        else:
            # What has no hash equals nothing else, so its function is traced at every call.
            form += kind, value if kind.__hash__ is not None else object()


def arrays_in(tree: Any) -> list[Any]:
    """The arrays, tensors and floats in a tree."""
    flatten([tree], arrays := list[Any](), [])
    return arrays


class Repeats:
    """Flattens a tree only once while it comes again and again, as a rollout does in an update."""

    def __init__(self) -> None:
        self._tree: Any = None
        self._inputs, self._form = list[Any](), list[Any]()

    def flatten(self, tree: Any, inputs: list[Any], form: list[Any]) -> None:
        if tree is not self._tree:
            self._tree, self._inputs, self._form = tree, [], []
            flatten(tree, self._inputs, self._form)
        inputs += self._inputs
        form += self._form
