"""An episode follows from its number alone, so the number also says which phase it began in."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tidyrl.core.protocols import Env
from tidyrl.core.record import Record
from tidyrl.core.step import Action, Array, Observation, Step
from tidyrl.native.compiled import compiled

_EPISODES_PER_PHASE = 2**40


@compiled
def phase_offset(starts: Array, steps: int) -> int:
    """What is added to the number of an episode that begins now. Phase 0 precedes all `starts`."""
    phase = 0
    while phase < len(starts) and starts[phase] <= steps:
        phase += 1
    return phase * _EPISODES_PER_PHASE


def past_last_phase(starts: Array, episodes: Array) -> Array:
    """Which of these episodes began in a phase that `starts` does not have."""
    return episodes // _EPISODES_PER_PHASE > len(starts)


class PhasedEnv:
    """An env for each phase, alive while any row's episode is one of that phase."""

    def __init__(self, makers: Sequence[Callable[[], Env]]) -> None:
        self.makers, self.envs = makers, {0: makers[0]()}
        self.spec, self.num_envs = self.envs[0].spec, self.envs[0].num_envs
        self.phases = np.full(self.num_envs, -1)
        self.views: dict[int, tuple[Observation, Array]] = {}

    def reset(self, rows: Array, episodes: Array) -> tuple[Observation, Array]:
        phases, numbers = np.divmod(episodes, _EPISODES_PER_PHASE)
        self.phases = np.where(rows, phases, self.phases)
        for phase in self.envs.keys() - set(self.phases.tolist()):
            self.views.pop(phase, None)
            self.envs.pop(phase).close()
        for phase in np.unique(phases[rows]).tolist():
            if phase not in self.envs:
                self.envs[phase] = self.makers[phase]()
            self.views[phase] = self.envs[phase].reset(rows & (phases == phase), numbers)
        return self._by_row(self.views)

    def step(self, action: Action) -> tuple[Step, Record]:
        outcomes, record = {}, Record()
        for phase, env in sorted(self.envs.items()):
            step, more = env.step(action)
            outcomes[phase], self.views[phase] = step[1:], (step.observation, step.action_mask)
            record |= more
        return Step(action, *self._by_row(outcomes)), record

    def _by_row(self, parts: Mapping[int, Any]) -> Any:
        """Take each row from its own phase's part: an array, or a tuple or a dict of such."""
        first = next(iter(parts.values()))
        if isinstance(first, dict | tuple):
            keys = list(first) if isinstance(first, dict) else range(len(first))
            joined = {k: self._by_row({p: part[k] for p, part in parts.items()}) for k in keys}
            return joined if isinstance(first, dict) else tuple(joined.values())
        array = first.copy()
        for phase, part in list(parts.items())[1:]:
            array[self.phases == phase] = part[self.phases == phase]
        return array

    def render(self, row: int) -> Array | None:
        return self.envs[int(self.phases[row])].render(row)

    def close(self) -> None:
        for env in self.envs.values():
            env.close()
