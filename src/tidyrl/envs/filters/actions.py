"""The action filters that tidyrl ships."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tidyrl.core.errors import UserError, suggest
from tidyrl.core.record import Record
from tidyrl.core.seeding import stream
from tidyrl.core.spec import ActionSpec, EnvSpec
from tidyrl.core.step import Action, Array
from tidyrl.envs.filters.base import Filter

if TYPE_CHECKING:
    from tidyrl.native.routine import Stage

HUGE = 1e30  # A bound beyond this is no bound.


class Rescale(Filter):
    """The policy acts in [-1, 1], which is stretched to the env's bounds where it has any."""

    def __init__(self, spec: EnvSpec, num_envs: int) -> None:
        super().__init__(spec, num_envs)
        low, high = np.array(spec.action.low), np.array(spec.action.high)
        bounded = (low > -HUGE) & (high < HUGE)
        self.scale = np.where(bounded, (high - low) / 2, 1).astype(np.float32)
        self.shift = np.where(bounded, (high + low) / 2, 0).astype(np.float32)
        self.spec = _with_bounds(spec, np.where(bounded, -1, low), np.where(bounded, 1, high))

    def action(self, action: Action, rows: Array) -> tuple[Action, Record]:
        return Action(action.discrete, action.continuous * self.scale + self.shift), Record()

    def in_place(self, action: Action) -> "list[Stage] | None":
        from tidyrl.native.copies import stretching  # Checking a config imports no numba.

        is_own = type(self) is Rescale
        return stretching(action.continuous, self.scale, self.shift) if is_own else None

    def inverse(self, action: Action) -> Action:
        scale = np.where(self.scale > 0, self.scale, np.float32(1))
        return Action(action.discrete, (action.continuous - self.shift) / scale)


class Clip(Filter):
    """Keeps continuous actions within the env's bounds, or within narrower ones."""

    def __init__(
        self, spec: EnvSpec, num_envs: int, low: Any = -np.inf, high: Any = np.inf
    ) -> None:
        super().__init__(spec, num_envs)
        self.low = np.maximum(spec.action.low, low).astype(np.float32)
        self.high = np.minimum(spec.action.high, high).astype(np.float32)
        if (self.low > self.high).any():
            raise UserError("env.filters: clip's low and high leave no action within the bounds.")
        self.spec = _with_bounds(spec, self.low, self.high)

    def action(self, action: Action, rows: Array) -> tuple[Action, Record]:
        clipped = action.continuous.clip(self.low, self.high)
        changed = (clipped != action.continuous)[rows]
        return Action(action.discrete, clipped), Record({"filter/clipped": changed})

    def inverse(self, action: Action) -> Action:
        return action


def _with_bounds(spec: EnvSpec, low: Array, high: Array) -> EnvSpec:
    action = replace(spec.action, low=tuple(low.tolist()), high=tuple(high.tolist()))
    return replace(spec, action=action)


@dataclass(frozen=True)
class Press:
    """One of an env's discrete actions, such as an Atari button."""

    value: int  # as the env numbers it
    name: str


class Buttons:
    """The presses of an env with one discrete branch."""

    def __init__(self, spec: ActionSpec) -> None:
        if len(spec.branches) != 1:
            raise UserError("env.filters: subset and buttons need an env with one discrete branch.")
        values = range(spec.start[0], spec.start[0] + spec.branches[0])
        self.presses = tuple(map(Press, values, spec.names or map(str, values)))

    def __getitem__(self, key: int | str) -> Press:
        for press in self.presses:
            if key in (press.value, press.name):
                return press
        if isinstance(key, str):
            remedy = suggest(key, (press.name for press in self.presses))
        else:
            remedy = f"They are {self.presses[0].value} to {self.presses[-1].value}."
        raise UserError(f"The env has no action {key!r}. {remedy}")

    def from_tensor(self, indices: Any) -> list[Press]:
        """The presses for these indices, which are a tensor or an array, counted from 0 as a policy
        counts.
        """
        return [self[self.presses[0].value + index] for index in indices.reshape(-1).tolist()]

    def to_tensor(self, presses: Sequence[Press]) -> Any:
        import torch

        return torch.tensor([[self.presses.index(self[press.name])] for press in presses])


class NamedPresses(Filter):
    """Checks each action's range on its way to the env, and logs how often each is pressed."""

    def __init__(self, spec: EnvSpec, num_envs: int) -> None:
        super().__init__(spec, num_envs)
        self.buttons = Buttons(spec.action)

    def action(self, action: Action, rows: Array) -> tuple[Action, Record]:
        pressed = np.array(
            [press.value for press in self.buttons.from_tensor(action.discrete[rows])]
        )
        shares = {f"pressed/{press.name}": pressed == press.value for press in self.buttons.presses}
        return action, Record(shares)

    def inverse(self, action: Action) -> Action:
        return action


class Subset(Filter):
    """The policy chooses among some of the env's actions, given by number or by name."""

    def __init__(self, spec: EnvSpec, num_envs: int, actions: Sequence[int | str]) -> None:
        super().__init__(spec, num_envs)
        buttons = Buttons(spec.action)
        presses = [buttons[key] for key in actions]
        if not presses or len(set(presses)) < len(presses):
            raise UserError("env.filters: subset needs at least one action, and each only once.")
        self.kept = np.array([buttons.presses.index(press) for press in presses])
        names = tuple(press.name for press in presses)
        action = replace(spec.action, branches=(len(names),), start=(0,), names=names)
        self.spec = replace(spec, action=action)

    def action(self, action: Action, rows: Array) -> tuple[Action, Record]:
        return Action(self.kept[action.discrete], action.continuous), Record()

    def inverse(self, action: Action) -> Action:
        matches = action.discrete[..., None] == self.kept
        return Action(np.where(matches.any(-1), matches.argmax(-1), -1), action.continuous)

    def mask(self, mask: Array) -> Array:
        return mask[:, self.kept]


class Sticky(Filter):
    """With some probability the env gets the last action again, if that is still legal."""

    def __init__(self, spec: EnvSpec, num_envs: int, probability: float = 0.25) -> None:
        super().__init__(spec, num_envs)
        if not 0 <= probability <= 1:
            raise UserError("env.filters: sticky's probability must be between 0 and 1.")
        self.probability = probability
        self.rngs: dict[int, np.random.Generator] = {}
        self.last: Action | None = None
        self.fresh = np.ones(num_envs, bool)
        self.legal = np.ones((num_envs, spec.action.choices), bool)

    def reset(self, rows: Array, seeds: Array) -> None:
        self.fresh |= rows
        self.rngs |= {
            row: stream(int(seeds[row]), "sticky") for row in np.flatnonzero(rows).tolist()
        }

    def mask(self, mask: Array) -> Array:
        self.legal = mask
        return mask

    def action(self, action: Action, rows: Array) -> tuple[Action, Record]:
        stuck = np.zeros(len(rows), bool)
        for row in np.flatnonzero(rows & ~self.fresh).tolist():
            stuck[row] = self.rngs[row].random() < self.probability
        if self.last is not None:
            starts = np.array([columns.start for columns in self.spec.action.slices], int)
            stuck &= np.take_along_axis(self.legal, self.last.discrete + starts, 1).all(axis=1)
            pairs = zip(self.last, action, strict=True)
            action = Action(*(np.where(stuck[:, None], old, new) for old, new in pairs))
        self.last = action
        self.fresh &= ~rows
        return action, Record({"filter/stuck": stuck[rows]})

    def inverse(self, action: Action) -> Action:
        return action
