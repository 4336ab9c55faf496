"""One trace of a function, with all that says when it no longer holds."""

from collections.abc import Callable
from functools import reduce
from itertools import zip_longest
from operator import or_
from typing import Any

import numpy as np
from torch import Tensor

from tidyrl.compiler.graph import DOUBLE, Node, UnsupportedError, in_order
from tidyrl.compiler.guards import Calls, Guards, global_draws
from tidyrl.compiler.operations.table import DTYPES, argument, dtype_of
from tidyrl.compiler.places import place_of_error
from tidyrl.compiler.trace import Tracer, wrap
from tidyrl.compiler.trees import map_tree


class Recording:
    guards: Guards

    def __init__(self, function: Callable[..., Any], forms: Any) -> None:
        """`forms` are its arguments, with a function in place of each that varies."""
        self.function, self.forms, self.arguments = function, forms, list[Node]()
        tracer, self.calls, self.outputs = Tracer(), Calls(), list[Node]()
        try:
            with tracer.tracing():
                given = map_tree(self._stand_in, forms)
                with self.calls.noting():
                    results = function(*given)
                self.results = map_tree(lambda each: self._output(each, tracer), results)
        except UnsupportedError:
            raise
        except Exception as error:  # If it is a mistake, then torch will raise it too.
            raise tracer.refusal or UnsupportedError(
                f"{error!r} at {place_of_error(error)}"
            ) from error
        if faults := list(tracer.effects.faults):
            self.outputs.append(reduce(or_, faults))
        self.key, self.assignments, self.places = (
            tracer.effects.key,
            tracer.assignments(),
            tracer.places,
        )
        self.place_of_indices = " or ".join(dict.fromkeys(tracer.effects.places))
        self.tensors = [tensor for tensor, _ in tracer.real.values()]

    def _stand_in(self, form: Any) -> Any:
        if not isinstance(form, _Varying):
            return form
        self.arguments.append(leaf := argument(form.shape, form.dtype, form.strides))
        return wrap(leaf, leaf=leaf if form.strides is not None else None)

    def _output(self, value: Any, tracer: Tracer) -> Any:
        if isinstance(value, Tensor):
            self.outputs.append(value := tracer.read(value))
        return value

    def difference_now(self) -> str | None:
        """Where a new trace differs, if it does. tidyrl's and torch's own code hides no state."""
        if not self.calls.globals:
            return None
        try:
            return self.difference_from(Recording(self.function, self.forms))
        except UnsupportedError as error:
            return str(error)

    def difference_from(self, later: "Recording") -> str | None:
        ours, theirs = self._listing(), later._listing()
        pairs = zip_longest(ours.values(), theirs.values())
        first = next((number for number, (a, b) in enumerate(pairs) if a != b), None)
        if first is None:
            return None if self._constants() == later._constants() else "its result"
        rest = [*list(theirs)[first:], *list(ours)[first:]]
        places = later.places | self.places
        return next((places[tensor] for tensor in rest if tensor in places), "its result")

    def _constants(self) -> str:
        return repr(map_tree(lambda each: None if isinstance(each, Node) else each, self.results))

    def _listing(self) -> dict[Node, Any]:
        """List for each node what it has in common with its like in another trace."""
        order = in_order([*self.outputs, *self.assignments, *self.assignments.values()])
        numbers = {node: number for number, node in enumerate(order)}

        def detail(each: Node) -> Any:
            if each.op == "argument":
                return each in self.arguments and self.arguments.index(each)
            if each.op != "state":
                return each.detail
            tensor = each.detail.tensor
            return (
                tensor.data_ptr() if each in self.assignments else tensor.detach().numpy().tobytes()
            )

        return {
            node: (
                node.op,
                node.shape,
                node.dtype,
                [numbers[a] for a in node.arguments],
                detail(node),
            )
            for node in order
        }


class _Varying:
    """An argument that varies from call to call.

    An array or a float is copied in. A tensor has strides, and is read where it lies.
    """

    def __init__(self, value: Any) -> None:
        self.shape, self.strides = tuple(np.shape(value)), None
        if isinstance(value, Tensor):
            self.dtype, self.strides = dtype_of(value.dtype), value.stride()
        else:
            self.dtype = value.dtype if isinstance(value, np.ndarray) else DOUBLE
        if self.dtype not in DTYPES.values():
            raise UnsupportedError(f"an array of {self.dtype}")


def _form_of(value: Any) -> Any:
    return (
        _Varying(value) if isinstance(value, np.ndarray | Tensor | float | np.floating) else value
    )


def record(function: Callable[..., Any], arguments: Any, parts: list[Any]) -> Recording:
    """Trace a function.

    A user's is traced twice, to see that running it changes nothing in Python.
    """
    draws = global_draws()
    recording = Recording(function, map_tree(_form_of, arguments))
    recording.guards = Guards(recording.calls, parts)
    place = recording.difference_now()
    if name := recording.guards.changed():
        raise UnsupportedError(f"Python state that changes as it runs: {name}")
    if place or global_draws() != draws:
        where = f"at {place}" if place else "in the global generator of numpy or of random"
        raise UnsupportedError(f"Python state that changes as it runs, {where}")
    return recording
