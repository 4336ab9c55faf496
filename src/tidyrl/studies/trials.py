"""A search's trials: proposed by Optuna's sampler a round at a time, and kept in its storage.

Only a trial that has ended is stored as one. A round's proposals are stored before it runs, so a
search that was killed runs the same round again, and its jobs carry on from their checkpoints.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState, create_trial

# By dotted key: the values that may be tried.
Space = Mapping[str, BaseDistribution]
# What ranks a trial, as `checkpoints.history.standing` does a checkpoint. The score comes last.
Standing = tuple[float, ...]
WORST: Standing = (-math.inf,) * 5
# A sampler may keep proposing what has been tried. After this many times, chance takes over.
_REPEATS = 3


@dataclass
class Trial:
    number: int
    params: dict[str, Any]
    # At each rung that it has reached, and at the end if it got there.
    standings: list[Standing] = field(default_factory=list)
    # Over all of its seeds.
    steps: int = 0
    is_complete: bool = False
    has_failed: bool = False

    @property
    def rank(self) -> tuple[Any, ...]:
        """What ranks the trial.

        Higher is better. To go further is better than any score, and a tie goes to the first.
        """
        return not self.has_failed, len(self.standings), self.standings[-1], -self.number


def best_third(trials: Sequence[Trial]) -> list[Trial]:
    """The trials that go on from a rung: two at the least, and all if it has told none from
    another.
    """
    sound = [trial for trial in trials if not trial.has_failed]
    if len({trial.standings[-1] for trial in sound}) == 1:
        return sound
    return sorted(sound, key=lambda trial: trial.rank, reverse=True)[: max(len(trials) // 3, 2)]


class Trials:
    def __init__(self, study: optuna.Study, space: Space) -> None:
        self._study, self._space = study, dict(space)

    def ended(self) -> list[Trial]:
        return [_from_optuna(stored) for stored in self._study.trials]

    def last_round(self) -> list[Trial]:
        return [Trial(**proposal) for proposal in self._study.user_attrs.get("round", ())]

    def propose(self, count: int, sampler: Callable[[int], BaseSampler]) -> list[Trial]:
        """Start a round of settings that are new. `sampler` is given the trial's number."""
        known = self._study.trials
        first = len(known)
        for number in range(first, first + count):
            params = self._new_params(known, sampler(number))
            known.append(
                create_trial(state=TrialState.RUNNING, params=params, distributions=self._space)
            )
        proposals = [{"number": n, "params": known[n].params} for n in range(first, len(known))]
        self._study.set_user_attr("round", proposals)
        return self.last_round()

    def _new_params(self, known: Sequence[FrozenTrial], sampler: BaseSampler) -> dict[str, Any]:
        tried, chance, attempts = [trial.params for trial in known], RandomSampler(len(known)), 0
        while True:
            scratch = optuna.create_study(direction="maximize")
            if attempts < _REPEATS:
                scratch.sampler = sampler
                scratch.add_trials(known)
            else:
                scratch.sampler = chance
            drawn = scratch.ask(self._space).params
            params = {key: _rounded(value, self._space[key]) for key, value in drawn.items()}
            if params not in tried:
                return params
            attempts += 1

    def end_round(self, trials: Sequence[Trial]) -> None:
        stored = len(self._study.trials)
        self._study.add_trials(self._to_optuna(trial) for trial in trials if trial.number >= stored)

    def _to_optuna(self, trial: Trial) -> FrozenTrial:
        """A trial's value for Optuna.

        A failed trial counts as the worst of those stopped, so that the sampler avoids it.
        """
        scores = [-math.inf if any(standing[:2]) else standing[-1] for standing in trial.standings]
        return create_trial(
            state=TrialState.COMPLETE if trial.is_complete else TrialState.PRUNED,
            value=scores[-1],
            params=trial.params,
            distributions=self._space,
            intermediate_values={0: -math.inf} if trial.has_failed else dict(enumerate(scores)),
            user_attrs={
                "standings": trial.standings,
                "steps": trial.steps,
                "failed": trial.has_failed,
            },
        )


def _from_optuna(stored: FrozenTrial) -> Trial:
    return Trial(
        stored.number,
        stored.params,
        standings=[tuple(standing) for standing in stored.user_attrs["standings"]],
        steps=stored.user_attrs["steps"],
        is_complete=stored.state == TrialState.COMPLETE,
        has_failed=stored.user_attrs["failed"],
    )


def size_of(space: Space) -> float:
    """How many different trials it holds."""
    return math.prod(map(_count, space.values()))


def _count(values: Any) -> float:
    if isinstance(values, CategoricalDistribution):
        return len(values.choices)
    if values.single():
        return 1
    return (values.high - values.low) // values.step + 1 if values.step else math.inf


def _rounded(value: Any, values: BaseDistribution) -> Any:
    """Round a value to as few digits as tell a few thousand values of the interval apart."""
    if not isinstance(values, FloatDistribution) or values.single():
        return value
    width = values.high - values.low
    digits = 3 - math.floor(math.log10(min(width, value) if values.log else width))
    return min(max(round(value, digits), values.low), values.high)
