"""A torch function that runs compiled where it can, and otherwise in torch as it is written."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from tidyrl.compiler.graph import Node, UnsupportedError
from tidyrl.compiler.plan import Plan, plan
from tidyrl.compiler.program import Program
from tidyrl.compiler.recording import Recording, record
from tidyrl.compiler.threads import Threads
from tidyrl.compiler.trees import Repeats, arrays_in, flatten, map_tree
from tidyrl.core.errors import UserError
from tidyrl.native.calls import Call
from tidyrl.native.copies import copying
from tidyrl.native.counters import is_any
from tidyrl.native.routine import Routine, Stage, When

# A rehearsal traces each function, runs none, and gives zeros.
Mode = Literal["compiled", "torch", "rehearsal"]
# The most forms of its arguments that a function keeps code for.
_KEPT = 64
# In a rehearsal: how often a function may have to be traced anew.
_MOST_TRACES = 12

_is_within: ContextVar[bool] = ContextVar("is_within", default=False)
_needs_gradient = attrgetter("requires_grad")


class Compiler:
    """The functions of one run."""

    def __init__(self, mode: Mode = "compiled", device: torch.device | str = "cpu") -> None:
        self.mode, self.device, self._functions = mode, device, WeakSet[Function]()
        # What the first function that went to torch could not compile.
        self.refusal: str | None = None
        # Within `undisturbed`: the forms that are known to hold, and the last batch.
        self.holding: set[Form] | None = None
        self.repeats: Repeats | None = None

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Mark a block in which no user's code touches the model, so that it is checked
        only once.
        """
        self.holding, self.repeats = set(), Repeats()
        try:
            yield
        finally:
            self.holding = self.repeats = None

    def function(self, function: Callable[..., Any], *parts: Callable[..., Any]) -> "Function":
        """Compile a function.

        `parts` are any of the user's functions that it calls, and that have a closure.
        """
        self._functions.add(compiled := Function(self, function, parts))
        return compiled

    def check(self) -> None:
        """Trace again all that has run since the last check, and stop if it would now differ."""
        for function in list(self._functions):
            function.check()

    @cached_property
    def threads(self) -> Threads:
        return Threads()


class Function:
    """A compiled function.

    It takes arrays, tensors and floats, in any tuples and dicts, and gives arrays.

    Any other argument is a constant, as is all that it reads from Python. No gradient is kept,
    unless it turns them on itself.
    """

    def __init__(
        self, compiler: Compiler, function: Callable[..., Any], parts: Sequence[Any]
    ) -> None:
        self.compiler, self.function, self.parts = compiler, function, [function, *parts]
        self.name = getattr(self.parts[-1], "__name__", type(self.parts[-1]).__name__)
        self.is_in_torch, self.traces = compiler.mode == "torch", 0
        self._forms: dict[tuple[Any, ...], Form] = {}

    def __call__(self, *arguments: Any) -> Any:
        results = self.on_device(*arguments)
        is_tensors = self.is_in_torch and not _is_within.get()
        return map_tree(_as_array, results) if is_tensors else results

    def on_device(self, *arguments: Any) -> Any:
        """Call it, but leave torch's results on their device."""
        if _is_within.get():
            return self.function(*arguments)
        inputs: list[Any] = []
        if form := self.form_for(arguments, inputs):
            with torch._C.DisableTorchFunction():
                return form.run(inputs)
        return self._run(*map_tree(self._as_tensor, arguments))

    def for_each(self, before: Sequence[Any], tensors: Sequence[Tensor], *after: Any) -> list[Any]:
        """`on_device(*before, tensor, *after)` for each tensor, with less to do between two."""
        results: list[Any] = []
        for _, (first, *alike) in groupby(tensors, lambda each: (each.shape, each.stride())):
            results.append(self.on_device(*before, first, *after))
            form = self.form_for((*before, first, *after), []) if self.compiler.holding else None
            if form and form in (self.compiler.holding or ()):
                results += form.run_again(len(arrays_in(before)), alike)
            else:
                results += [self.on_device(*before, tensor, *after) for tensor in alike]
        return results

    def form_for(self, arguments: tuple[Any, ...], inputs: list[Any]) -> "Form | None":
        """The code for these arguments, unless torch runs it. Their arrays go into `inputs`."""
        if self.is_in_torch:
            return None
        about: list[Any] = []
        with torch._C.DisableTorchFunction():
            flatten(arguments, inputs, about, self.compiler.repeats)
            form, holding = self._forms.get(key := tuple(about)), self.compiler.holding
            if form and holding and form in holding:
                return form
            if form and not (cause := form.changed()):
                if holding is not None and not form.recording.calls.globals:
                    holding.add(form)
                return form
        try:
            self._forms[key] = form = self._prepare(
                arguments, cause if form else "its arguments' form"
            )
        except UnsupportedError as error:
            if self.compiler.mode == "rehearsal":
                raise
            self.is_in_torch, self.compiler.refusal = True, self.compiler.refusal or str(error)
            return None
        if len(self._forms) > _KEPT:
            del self._forms[next(iter(self._forms))]
        return form

    def _run(self, *arguments: Any) -> Any:
        token = _is_within.set(True)
        try:
            with torch.no_grad():
                return self.function(*arguments)
        finally:
            _is_within.reset(token)

    def _as_tensor(self, value: Any) -> Any:
        is_array = isinstance(value, np.ndarray | Tensor)
        return torch.as_tensor(value, device=self.compiler.device) if is_array else value

    def _prepare(self, arguments: tuple[Any, ...], cause: str | None) -> "Form":
        self.traces += 1
        if self.compiler.mode != "rehearsal":
            return Form(record(self._run, arguments, self.parts), self.compiler.threads)
        if self.traces > _MOST_TRACES:
            raise UnsupportedError(f"{self.name}, since {cause} changes from one call to the next")
        return Form(record(self._run, arguments, self.parts), None)

    def check(self) -> None:
        for form in self._forms.values():
            has_run, form.has_run = form.has_run, False
            if has_run and not form.changed() and (place := form.recording.difference_now()):
                raise UserError(
                    f"{self.name} was compiled with a Python value that has since changed, near "
                    f"{place}. So the steps since the last checkpoint are discarded. Keep that "
                    "value in a torch buffer, or pass it as an argument."
                )


class Form:
    """A function's code for one form of its arguments."""

    def __init__(self, recording: Recording, threads: Threads | None) -> None:
        self.recording, self.has_run = recording, False
        self.tensors = recording.tensors
        self.layout = self._layout()
        graph = plan(recording.outputs, recording.assignments) if threads else Plan([], [], {})
        self.program = program = Program(graph, threads) if threads else None
        arrays = iter(
            program.outputs if program else [np.zeros(o.shape, o.dtype) for o in recording.outputs]
        )
        self.results = map_tree(
            lambda each: next(arrays) if isinstance(each, Node) else each, recording.results
        )
        self.copy_results = _copier(self.results)
        own = program.inputs if program else {}
        self.key, fault = own.get(recording.key), next(arrays, None)
        self._stages: list[Stage] = [] if self.key is None else [self._draw_key]
        self._stages += program.stages if program else []
        if fault is not None:
            self._stages.append(When(Call(is_any, fault.reshape(1)), [self._refuse_index]))
        self._routine = Routine(self._stages)
        numbered = list(enumerate(recording.arguments))
        self.copied = [
            (number, own[leaf]) for number, leaf in numbered if leaf in own and own[leaf].size
        ]
        self.shared = [
            (n, leaf) for n, leaf in numbered if leaf in graph.buffers and leaf not in own
        ]

    def _layout(self) -> list[Any]:
        return [*map(Tensor.data_ptr, self.tensors), *map(_needs_gradient, self.tensors)]

    def changed(self) -> str | None:
        if self._layout() != self.layout:
            return "a tensor's memory"
        return self.recording.guards.changed()

    def run(self, inputs: list[Any]) -> Any:
        self.has_run = True
        if program := self.program:
            for number, array in self.copied:
                array[...] = inputs[number]
            for number, leaf in self.shared:
                program.point(leaf, inputs[number].data_ptr())
            self._routine.run()
        return self.copy_results()

    def run_again(self, number: int, tensors: Sequence[Tensor]) -> Iterator[Any]:
        """Repeat the last run, with each of the tensors in turn as the input with this number."""
        leaf = dict(self.shared).get(number)
        for tensor in tensors:
            if self.program and leaf:
                self.program.point(leaf, tensor.data_ptr())
            self._routine.run()
            yield self.copy_results()

    def stages(self, inputs: list[Any]) -> list[Stage]:
        """Make stages that do what `run` does, on whatever these arrays then hold, and leave its
        `results`.
        """
        copies = [stage for number, own in self.copied for stage in copying(own, inputs[number])]
        return copies + self._stages

    def _draw_key(self) -> None:
        with torch._C.DisableTorchFunction():
            self.key[...] = torch.empty((), dtype=torch.int64).random_().item()  # type: ignore[index]

    def _refuse_index(self) -> None:
        raise IndexError(f"an index is out of range, at {self.recording.place_of_indices}")


def _copier(tree: Any) -> Callable[[], Any]:
    """What makes a copy of the tree's arrays, in less time than `map_tree` would."""
    if isinstance(tree, np.ndarray):
        return tree.copy
    arrays = arrays_in(tree)
    if type(tree) is tuple and arrays:
        parts = list(map(_copier, tree))
        return lambda: tuple([part() for part in parts])
    if arrays or isinstance(tree, dict | list):
        return partial(
            map_tree, lambda each: each.copy() if isinstance(each, np.ndarray) else each, tree
        )
    return lambda: tree


def _as_array(value: Any) -> Any:
    return value.detach().cpu().numpy().copy() if isinstance(value, Tensor) else value
