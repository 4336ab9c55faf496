"""Training towards train.require, with a multiplier for each requirement (Stooke et al., 2020).

An episode's costs add up to its required metric, and the learner sees the reward less the priced
costs. A controller raises each price while training's episodes miss the requirement, and lowers it
while they meet it:

    I = max(I + K_I * error, 0)        multiplier = max(K_P * error + I, 0)

So that no gain needs tuning, the error is in units of the metric's own spread, and the price is
exp(multiplier) - 1 in units of the reward. Their derivative term is here a part of the error, which
is of where the metric is heading. So I stops growing while a slow policy is still on its way.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tidyrl.compiler.scalars import exp_each
from tidyrl.core import sums
from tidyrl.core.errors import UserError
from tidyrl.core.requirements import Requirement
from tidyrl.core.results import LAST, SUM
from tidyrl.core.step import Array, Step
from tidyrl.envs.runner import Runner
from tidyrl.support.stateful import Stateful

PROPORTIONAL_GAIN, INTEGRAL_GAIN, LARGEST_INTEGRAL = 0.25, 20.0, 7.0
# Time is a share of the run. An update counts as no more than the first, the trend is over the
# second, and the error is of what that trend gives after the third.
LONGEST_UPDATE, TREND, LOOK_AHEAD = 0.005, 0.05, 0.1
# New episodes will differ, as validation's do from training's. So it aims inside the bound, by this
# share of the metric's standard deviation and of that gap.
MARGIN = 0.5
# The latest episodes, by which the controller goes.
WINDOW = 32


class Costs(NamedTuple):
    """Costs as [..., K], for K requirements. A higher cost is worse."""

    # For a metric that comes during an episode: its change in this step.
    of_step: Array
    # For one that comes only at the end: there, its excess over the bound.
    of_episode: Array


class Lagrangian(Stateful):
    checkpointed = (
        *("so_far", "is_stepwise", "recent", "sizes", "check"),
        *("usual", "swing", "gap", "integral", "multipliers", "updated_at"),
    )

    def __init__(
        self, requirements: Sequence[Requirement], runner: Runner, total_steps: int
    ) -> None:
        self.requirements, self.runner, self.total_steps = requirements, runner, total_steps
        self.signs = np.array([requirement.sign for requirement in requirements], float)
        self.bounds = np.array([requirement.bound for requirement in requirements])
        count = len(requirements)
        # Each metric's last value in the running episodes, and whether any came before an end.
        self.so_far = np.zeros((len(runner.lengths), count))
        self.is_stepwise = np.zeros(count, bool)
        self.check = StepCostCheck(requirements, len(runner.lengths))
        # [episodes, K]: the excess of the latest ones.
        self.recent = np.zeros((0, count))
        # For the reward and then each cost: the sum of its sizes, and how many were not 0.
        self.sizes = np.zeros((2, 1 + count))
        # Moving averages of the excess, and of how far it is from that.
        self.usual, self.swing = np.zeros(count), np.zeros(count)
        # By how much the greedy policy's excess in validation is above that of training's episodes.
        self.gap = np.zeros(count)
        self.integral, self.multipliers, self.updated_at = np.zeros(count), np.zeros(count), 0

    def costs(self, step: Step) -> Costs:
        """Return a step's costs, and note any episodes that it ends. Call it after every step."""
        runner, done = self.runner, step.done
        results = {"return": runner.returns, "length": runner.lengths, **step.info}
        values = np.stack(
            [results[requirement.name] for requirement in self.requirements], axis=1, dtype=float
        )
        is_given, excess = np.isfinite(values), self.signs * (values - self.bounds)
        self.is_stepwise |= is_given[~done].any(axis=0)
        self.so_far[runner.lengths <= 1] = 0
        self.check.add(values, self.so_far, runner.lengths <= 1, done)
        costs = Costs(
            np.where(is_given & self.is_stepwise, self.signs * (values - self.so_far), 0),
            np.where(is_given & ~self.is_stepwise, excess, 0),
        )
        self.so_far = np.where(is_given, values, self.so_far)
        sizes = np.abs(np.column_stack([step.reward, costs.of_step + costs.of_episode]))
        self.sizes += sums.total(sizes, axis=0), np.count_nonzero(sizes, axis=0)
        if done.any():
            self.recent = np.vstack([self.recent, excess[done & is_given.all(axis=1)]])[-WINDOW:]
        return costs

    def update(self, gain: float = 1.0) -> dict[str, float]:
        """One step of the controller, with a factor on K_I. Returns the metrics to log."""
        if len(self.recent):
            errors, time = self._errors()
            # What has built up is let go the sooner, the more there is of it.
            rates = gain * INTEGRAL_GAIN * np.where(errors < 0, np.maximum(self.integral, 1), 1)
            self.integral = np.clip(self.integral + rates * time * errors, 0, LARGEST_INTEGRAL)
            self.multipliers = np.maximum(PROPORTIONAL_GAIN * errors + self.integral, 0)
        pairs = zip(self.requirements, self.multipliers.tolist(), strict=True)
        return {f"multiplier/{candidate.name}": multiplier for candidate, multiplier in pairs}

    def note_validation(self, means: Mapping[str, float], is_other_data: bool = False) -> None:
        """Correct the aim by how the greedy policy differs from training's exploring one.

        On other data, validation may just have an easier period. It then only tightens the aim.
        """
        if len(self.recent):
            excess, spread = self._moments()
            values = np.array(
                [means.get(requirement.name, np.nan) for requirement in self.requirements]
            )
            least = 0 if is_other_data else -spread
            gap = np.clip(self.signs * (values - self.bounds) - excess, least, 2 * spread)
            self.gap = np.where(np.isnan(gap), self.gap, (self.gap + gap) / 2)

    def is_met(self) -> bool:
        """Whether the latest episodes meet the requirements. With none, nothing has been missed."""
        return not len(self.recent) or bool((self._moments()[0] <= 0).all())

    def _errors(self) -> tuple[Array, float]:
        """The controller's errors, from -1 to 1, and the time since the last ones."""
        (excess, spread), steps = self._moments(), self.runner.steps
        time = min((steps - self.updated_at) / self.total_steps, LONGEST_UPDATE)
        if not self.updated_at:
            self.usual = excess
        change, self.updated_at = excess - self.usual, steps
        self.usual = self.usual + change * time / TREND
        self.swing = self.swing + (np.abs(change) - self.swing) * time / TREND
        # A rare event's spread is far larger than its bound, which must stay within reach.
        margin = np.minimum(MARGIN * (spread + np.maximum(self.gap, 0)), np.abs(self.bounds) / 2)
        heading = excess + self.gap + margin + change * LOOK_AHEAD / TREND
        return np.clip(heading / np.maximum(spread + 2 * self.swing, 1e-300), -1, 1), time

    def _moments(self) -> tuple[Array, Array]:
        """The mean and the standard deviation of the latest episodes' excess."""
        columns = self.recent.T
        return np.array([*map(sums.mean, columns)]), np.sqrt([*map(sums.variance, columns)])

    @property
    def weights(self) -> Array:
        """The weight of each cost beside the reward, if both are of the same size."""
        return exp_each(self.multipliers) - 1

    @property
    def prices(self) -> Array:
        """The reward that a unit of each cost is worth."""
        typical = np.where(self.sizes[1] > 0, self.sizes[0] / np.maximum(self.sizes[1], 1), 1)
        return self.weights * typical[0] / typical[1:]

    def episode_advantage(self, advantage: Array, costs: Array, ended: Array) -> Array:
        """What to add to a rollout's advantages, [T, N], for its costs `of_episode`.

        A discount would credit such a cost to the last few steps alone. So every step of the
        episode gets its standardised value, at the size of the reward's advantages.
        """
        extra, size = np.zeros(advantage.shape), np.sqrt(sums.variance(advantage))
        steps = np.where(ended, np.arange(len(ended))[:, None], len(ended))
        ends = np.minimum.accumulate(steps[::-1])[::-1]  # where each step's episode ends
        has_end, ends = ends < len(ended), np.minimum(ends, len(ended) - 1)
        for index in np.flatnonzero(~self.is_stepwise & (self.multipliers > 0)):
            mean, spread = (moment[index] for moment in self._moments())
            if spread:
                own = np.take_along_axis(costs[..., index], ends, axis=0)
                extra -= has_end * (own - mean) / spread * self.weights[index] * (size or 1)
        return extra


def priced(costs: Array, prices: Array) -> Array:
    """Convert costs [..., K] into reward."""
    return sums.total(costs * prices, axis=-1).astype(np.float32)


class StepCostCheck(Stateful):
    """Refuses a bound that could be meant for a sum or for a last value.

    A running total never falls. A level may, but then its bound is one that it can break.

    What falls, and breaks its upper bound only when it is added up, could be a cost at each step.
    """

    checkpointed = ("totals", "has_fallen", "has_broken")

    def __init__(self, requirements: Sequence[Requirement], rows: int) -> None:
        self.requirements = requirements
        self.bounds = np.array(
            [requirement.bound if _is_open(requirement) else np.inf for requirement in requirements]
        )
        self.totals = np.zeros((rows, len(requirements)))
        self.has_fallen, self.has_broken = np.zeros((2, len(requirements)), bool)

    def add(self, values: Array, before: Array, first: Array, done: Array) -> None:
        """Note a step's values and those of the step before, as [rows, K]. NaN is no value."""
        self.has_fallen |= (values < before).any(axis=0)
        self.has_broken |= (values > self.bounds).any(axis=0)
        self.totals[first] = 0
        self.totals += np.nan_to_num(values)
        is_suspect = (self.totals[done] > self.bounds).any(axis=0) & self.has_fallen
        for index in np.flatnonzero(is_suspect & ~self.has_broken).tolist():
            name = self.requirements[index].name
            raise UserError(
                f"train.require: {self.requirements[index]} could mean two things, since "
                f"info[{name!r}] comes anew at each step. There and in env.metrics, write "
                f"{name}{SUM} for its sum over an episode, or {name}{LAST} for its last value."
            )


def _is_open(requirement: Requirement) -> bool:
    name = requirement.name
    return requirement.sign > 0 and name != "return" and not name.endswith((SUM, LAST))
