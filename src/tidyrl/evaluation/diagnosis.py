"""Why a run's score is poor or still rising, and what to try. Higher scores are better here."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tidyrl.core.spec import ActionSpec
from tidyrl.core.step import Array
from tidyrl.models.heads import HALF_LOG_TAU
from tidyrl.support.console import readable

# A run shows nothing with fewer points in its curves, or with fewer at which an episode had ended.
FEWEST_POINTS, FEWEST_SCORES = 20, 8


class Finding(NamedTuple):
    symptom: str
    words: str

    def with_remedy(self, remedies: Mapping[str, str]) -> str:
        remedy = remedies.get(self.symptom)
        return f"{self.words} Try {remedy}" if remedy else self.words


class Played(NamedTuple):
    """Some validation episodes."""

    scores: Array
    # The share of them that the time limit ended, and of the continuous values that lay on a bound.
    cut_off: float
    on_bounds: float


@dataclass(frozen=True)
class Evidence:
    # The score's name, and -1 if lower is better. Scores below have been multiplied by that.
    score: str
    sign: int
    action: ActionSpec
    # The points of these curves. An algorithm may lack any.
    training: Array
    validation: Array
    returns: Array
    lengths: Array
    entropy: Array
    explained_variance: Array
    # The best checkpoint and the constant baseline, on the same episodes, if the task has one.
    greedy: Played | None = None
    constant: Played | None = None
    # It plays the last checkpoint there too, with sampled actions.
    sampled: Callable[[], Played | None] | None = None

    def shown(self, score: float) -> str:
        return readable(self.sign * score + 0.0)


def diagnose(run: Evidence) -> list[Finding]:
    if np.ptp(run.returns) == 0 and np.ptp(run.training) == 0 and not _beats_constant(run):
        words = f"No reward was found: every training episode returned {readable(run.returns[0])}."
        return [Finding("no_reward", words), *_time_limit(run)]
    if run.greedy and run.constant and not _beats_constant(run):
        greedy, constant = (
            run.shown(played.scores.mean()) for played in (run.greedy, run.constant)
        )
        words = f"Its {run.score} of {greedy} is not clearly better than doing nothing: {constant}."
        causes = (_time_limit, _collapse, _bounds, _critic, _gap, _rising)
        return [Finding("idle", words), *(finding for cause in causes for finding in cause(run))]
    return [*_gap(run), *_rising(run)]


def _beats_constant(run: Evidence) -> bool:
    return bool(run.greedy and run.constant and _is_clear(run.greedy.scores - run.constant.scores))


def _is_clear(gains: Array) -> bool:
    """Whether their mean is over two standard errors above 0. It is a hint, and no verdict."""
    return bool(gains.mean() > 2 * gains.std() / math.sqrt(len(gains)))


def _part(curve: Array, start: float, end: float = 1.0) -> Array:
    return curve[int(start * len(curve)) : math.ceil(end * len(curve))]


def _rising(run: Evidence) -> Iterator[Finding]:
    """Check whether the run's end brought a tenth of all its gain, in training and in validation.

    That is no plateau, since a learning rate that falls linearly has 9% of its sum in the last 30%.
    """
    start, last = _part(run.training, 0, 0.1).mean(), _part(run.training, 0.8)
    gains = last - _part(run.training, 0.5, 0.7).mean()
    is_flat = not _is_clear(gains) or gains.mean() < 0.1 * abs(last.mean() - start)
    if is_flat or _is_at_ceiling(run, start):
        return
    before, best = _part(run.validation, 0, 0.7).max(), run.validation.max()
    if best - before > 0.1 * abs(best - start):
        change = f"from {run.shown(before)} to {run.shown(best)}"
        yield Finding("rising", f"The {run.score} was still improving at the end, {change}.")


def _is_at_ceiling(run: Evidence, start: float) -> bool:
    """Whether episodes once ended early, and now mostly last until their time limit, for one top
    score.

    The others leave no more than a tenth of the way from `start` to that score.
    """
    if not run.greedy or np.ptp(run.lengths) == 0:
        return False
    scores, top = run.greedy.scores, run.greedy.scores.max()
    is_capped = 0.5 < run.greedy.cut_off <= (scores == top).mean()
    return bool(is_capped and top - scores.mean() <= 0.1 * abs(top - start))


def _gap(run: Evidence) -> Iterator[Finding]:
    """Check whether validation keeps under two thirds of what training has gained on
    doing nothing.
    """
    if not (run.greedy and run.constant and run.sampled):
        return
    late, floor = _part(run.training, 0.8), run.constant.scores.mean()
    trained = late.mean()
    low = trained - (trained - floor) / 3
    is_low = run.validation.max() < low and _is_clear(low - run.greedy.scores)
    if not (is_low and _is_clear(late - floor)) or (with_chance := run.sampled()) is None:
        return
    greedy, sampled = run.greedy.scores.mean(), with_chance.scores.mean()
    if sampled - greedy > (trained - greedy) / 2:
        yield Finding(
            "greedy",
            f"Its greedy {run.score} is {run.shown(greedy)}, and {run.shown(sampled)} with sampled "
            "actions. It may need chance because it cannot tell some states apart.",
        )
    else:
        yield Finding(
            "overfit",
            f"Its {run.score} is {run.shown(greedy)} in validation, and {run.shown(trained)} in "
            "training. It may have learnt its training episodes by heart.",
        )


def _time_limit(run: Evidence) -> Iterator[Finding]:
    if run.greedy and run.greedy.cut_off == 1 and np.ptp(run.lengths) == 0:
        words = f"Every episode hit its time limit of {run.lengths[0]:,.0f} steps."
        yield Finding("time_limit", f"{words} A goal may be out of reach within that.")


def _collapse(run: Evidence) -> Iterator[Finding]:
    """Find a policy that has stopped exploring in the second half of the run.

    The limit is 5% of an even choice's entropy, plus that of a spread of 0.05 for each value.
    """
    narrow = sum(map(math.log, run.action.branches)) / 20
    narrow += len(run.action.low) * (HALF_LOG_TAU + 0.5 - math.log(20))
    if len(run.entropy) and (entropy := _part(run.entropy, 0.5).mean()) < narrow:
        yield Finding("collapse", f"Exploration collapsed: the entropy fell to {entropy:.2g}.")


def _bounds(run: Evidence) -> Iterator[Finding]:
    if run.greedy and run.greedy.on_bounds > 0.9:
        yield Finding("bounds", f"{run.greedy.on_bounds:.0%} of its actions sit on their bounds.")


def _critic(run: Evidence) -> Iterator[Finding]:
    if len(run.explained_variance) and np.median(_part(run.explained_variance, 0.5)) < 0.1:
        words = "The critic explains nothing of the returns, so the observation may lack the state."
        yield Finding("critic", words)
