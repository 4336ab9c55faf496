"""A user's plain function as a Policy."""

from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any

import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array, Observation
from tidyrl.user_code.plugins import check_call, load_named


def load_function(name: str, key: str) -> Callable[..., Any]:
    function = load_named(name, key)
    arguments = ["observation", "mask"][: 1 + (callable(function) and _takes_mask(function))]
    check_call(function, key, name, arguments, {})
    return function


def _takes_mask(function: Callable[..., Any]) -> bool:
    """Whether a function takes the mask too.

    A second parameter with a default is more likely the rule's own, such as a threshold.
    """
    second = list(signature(function).parameters.values())[1:2]
    return any(
        parameter.default is parameter.empty
        or parameter.default is None
        or "mask" in parameter.name
        for parameter in second
    )


class FunctionPolicy:
    """Calls `function(observation)` or `function(observation, mask)` for one env at a time.

    The observation is an array, or a dict of them by dotted name. It returns an action as the env
    takes it. So it is for a bare env: filters belong to a trained policy.
    """

    memory_size = 0

    def __init__(self, function: Callable[..., Any], spec: EnvSpec, name: str = "policy") -> None:
        self.function, self.spec, self.name = function, spec.action, name
        self.takes_mask = _takes_mask(function)

    def act(
        self,
        observation: Observation,
        mask: Array,
        memory: Array,
        rng: np.random.Generator | None = None,
    ) -> tuple[Action, Array]:
        spec = self.spec
        is_continuous = spec.is_continuous
        values = np.zeros((len(mask), len(is_continuous)))
        for row in range(len(mask)):
            seen = {name: array[row] for name, array in observation.items()}
            arguments = (seen["obs"] if list(seen) == ["obs"] else seen, mask[row])
            answer = self.function(*arguments[: 1 + self.takes_mask])
            numbers = self._numbers(answer)
            if not _is_action(np.array(numbers), is_continuous):
                raise UserError(f"{self.name} returned {answer!r}, which is no action of this env.")
            values[row] = numbers
        discrete = values[:, ~is_continuous].astype(np.int64) - np.array(spec.start, np.int64)
        if ((discrete < 0) | (discrete >= spec.branches)).any():
            raise UserError(f"{self.name} returned an action outside the branches {spec.branches}.")
        return Action(discrete, values[:, is_continuous].astype(np.float32)), memory

    def _numbers(self, answer: Any) -> list[float]:
        try:
            pieces = [_part(answer, part.name) for part in self.spec.parts]
            return [float(number) for piece in pieces for number in np.ravel(piece)]
        except (LookupError, TypeError, ValueError):
            return []


def _is_action(numbers: Array, is_continuous: Array) -> bool:
    fits = len(numbers) == len(is_continuous) and np.isfinite(numbers).all()
    return bool(fits and (is_continuous | (numbers == numbers.round())).all())


def _part(action: Any, name: str) -> Any:
    for key in filter(None, name.split(".")):
        action = action[key if isinstance(action, Mapping) else int(key)]
    return action
