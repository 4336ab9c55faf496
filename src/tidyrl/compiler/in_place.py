"""A compiled function as a stage of a Routine."""

from typing import Any

import numpy as np

from tidyrl.compiler.function import Form, Function
from tidyrl.compiler.trees import arrays_in, map_tree
from tidyrl.native.copies import copying
from tidyrl.native.routine import Renewable, Stage


class InPlace(Renewable):
    """A compiled function as a stage, whose arguments and results are arrays that stay where they
    are.

    An array with no axes stands for a float. What the trace has frozen is checked once for each
    run of the Routine. Where torch runs the function, it is one of Python's stages.
    """

    def __init__(self, function: Function, arguments: tuple[Any, ...], results: Any = ()) -> None:
        self.function, self.arguments, self.results = function, arguments, arrays_in(results)
        self._form: Form | None = None
        self._stages: list[Stage] = [self.call]

    def stages(self) -> list[Stage]:
        if self.function.compiler.mode == "rehearsal":
            return self._stages
        form = self.function.form_for(self.arguments, inputs := list[Any]())
        if form is not self._form:
            self._form = form
            self._stages = form.stages(inputs) + self.keeping(form.results) if form else [self.call]
        if form:
            form.has_run = True
        return self._stages

    def keeping(self, results: Any) -> list[Stage]:
        """The stages that take the results from the arrays in which the code leaves them."""
        pairs = zip(self.results, arrays_in(results), strict=True)
        return [stage for target, source in pairs for stage in copying(target, source)]

    def call(self) -> None:
        results = arrays_in(self.function(*self.with_floats()))
        for target, source in zip(self.results, results, strict=True):
            target[...] = source

    def with_floats(self) -> tuple[Any, ...]:
        def plain(value: Any) -> Any:
            return value.item() if isinstance(value, np.ndarray) and not value.ndim else value

        return tuple(map_tree(plain, self.arguments))
