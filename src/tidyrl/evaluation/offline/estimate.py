"""What a policy would earn, from logs alone, or why they cannot tell."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from tidyrl.algorithms.offline.logged_steps import filtered
from tidyrl.core.seeding import stream
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.filters.chain import SHIPPED, Chain
from tidyrl.envs.logs.episodes import Logs
from tidyrl.evaluation.offline.behaviour import Behaviour
from tidyrl.evaluation.offline.experience import Experience, Values
from tidyrl.evaluation.offline.fitted_q import FittedQ
from tidyrl.evaluation.offline.simulation import Simulator
from tidyrl.evaluation.statistics import FEWEST_FOR_INTERVAL, TAIL, band
from tidyrl.models.actor import Actor
from tidyrl.support.console import readable
from tidyrl.user_code.plugins import Named, name_and_options

# The largest shares of the policy's steps whose action the logs may not cover, and whose state may
# leave their range.
MOST_UNCOVERED, MOST_STRAYED = 0.1, 0.1
# The estimators may miss each other by this many deviations of the logged returns.
TOLERANCE = 0.25
# Resampling cannot show an error that both estimators share, which grows as the policy departs
# from the logs. Each end of the interval moves out by TOLERANCE, and by this share of the change.
SHARED_ERROR = 0.1
# The episodes that each member of the simulator plays.
SIMULATED = 400


class Interval(NamedTuple):
    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{readable(self.mean)} (95%: {readable(self.low)} to {readable(self.high)})"


@dataclass
class Estimate:
    """A policy's estimated return as an `interval`, or else the `doubt` that forbids one."""

    # What the test logs earned, if they are enough for an interval.
    logged: Interval | None = None
    interval: Interval | None = None
    doubt: str | None = None
    # The shares that were held against the limits.
    shares: dict[str, float] = field(default_factory=dict)

    def verdict(self) -> str:
        if not (self.interval and self.logged):
            return "cannot tell"
        if self.interval.low > self.logged.high:
            return "better than the logs"
        if self.interval.high < self.logged.low:
            return "worse than the logs"
        return "not clearly different from the logs"


class GreedyPolicy:
    """The model, with whole amounts rounded as they would be."""

    def __init__(self, model: Actor, logs: Logs, filters: Sequence[Named]) -> None:
        self.model, self.spec, self.chain = model, logs.spec.action, Chain(filters, logs.spec, 1)

    def in_env(self, observation: Observation, mask: Array) -> Action:
        action, _ = self.model.act(observation, mask.copy(), np.zeros((len(mask), 0), np.float32))
        action, _ = self.chain.to_env(action, np.ones(len(mask), bool))
        return Action(action.discrete, self.spec.as_taken(action.continuous).astype(np.float32))

    def __call__(self, observation: Observation, mask: Array) -> Action:
        return self.chain.inverse(self.in_env(observation, mask))


def estimate(model: Actor, logs: Logs, filters: Sequence[Named], seed: int = 0) -> Estimate:
    """Estimate the model's return from the test logs alone, whose luck it cannot have learnt."""
    episodes = logs.splits["test"]
    if len(episodes) < FEWEST_FOR_INTERVAL:
        return Estimate(doubt=f"the test logs have only {len(episodes)} episodes")
    returns = logs.returns(episodes)
    result = Estimate(Interval(float(returns.mean()), *map(float, band(returns))))
    result.doubt = _beyond_the_estimators(logs, filters)
    if not result.doubt:
        experience = Experience(filtered(logs, filters), episodes)
        result.doubt = _run(result, experience, GreedyPolicy(model, logs, filters), seed)
    return result


def _beyond_the_estimators(logs: Logs, filters: Sequence[Named]) -> str | None:
    if logs.has_images:
        return "the estimators cannot learn from images"
    if not logs.action_mask[logs.rows_of(logs.splits["test"])].all():
        return "the estimators cannot learn which actions are legal"
    for name, _ in map(name_and_options, filters):
        if name not in SHIPPED or name in ("sticky", "subset"):
            return f"the estimators cannot follow the filter {name}"
    return None


def _run(result: Estimate, experience: Experience, policy: GreedyPolicy, seed: int) -> str | None:
    """Fill the result in, as far as the logs allow. Returns why they allow no more."""

    def choose(state: Values) -> Values:
        mask = np.ones((len(state.numbers), experience.logs.spec.action.choices), bool)
        return experience.action_of(policy(experience.observation_of(state), mask))

    def rng(purpose: str) -> np.random.Generator:
        return stream(seed, purpose)

    behaviour = Behaviour(experience, rng("behaviour"))
    first = Values(*(array[experience.first] for array in experience.state))
    order = np.resize(rng("starts").permutation(len(experience.first)), SIMULATED)
    played = Simulator(experience, rng("simulator")).play(
        choose, Values(*(array[order] for array in first))
    )
    uncovered = float(behaviour.is_uncovered(played.states, played.actions).mean())
    result.shares = {"uncovered": uncovered, "strayed": played.strayed}
    if uncovered > MOST_UNCOVERED:
        return f"in {uncovered:.0%} of its steps, the policy does what the logs never did there"
    if played.strayed > MOST_STRAYED:
        return f"in {played.strayed:.0%} of its steps, the policy would leave the logs' range"
    longest = experience.logs.lengths == experience.horizon
    if played.lasted > 0.02 and longest.sum() < 2 and experience.logs.terminated[longest][0]:
        return "its episodes would outlast all logged ones, and those show no time limit"

    fitted = FittedQ(experience, choose(experience.next_state), rng("fitted Q"))
    by_fitted_q = _interval(fitted.returns(first, choose(first)))
    combined = _combined(by_fitted_q, played.returns.mean(axis=1), experience)
    if isinstance(combined, str):
        return combined
    result.interval = combined
    return None


def _combined(fitted: Interval, simulated: Array, experience: Experience) -> Interval | str:
    """The interval, or why there is none. `simulated` has each member's mean return.

    One member's errors may add up over an episode, so the highest and the lowest do not widen it.
    """
    logged, rewards = experience.logs.returns(experience.logs.splits["test"]), experience.reward
    possible = experience.horizon * np.array([min(rewards.min(), 0), max(rewards.max(), 0)], float)
    if not fitted.high - fitted.low <= np.ptp(possible):
        return "fitted Q evaluation does not settle"
    mean = float(fitted.mean + np.median(simulated)) / 2
    change, tolerance = abs(mean - logged.mean()), TOLERANCE * logged.std()
    if not simulated.std(ddof=1) <= max(change, logged.std()):
        return "a learnt simulator is too unsure to check fitted Q evaluation"
    if max(fitted.low - simulated.max(), simulated.min() - fitted.high) > tolerance:
        return "fitted Q evaluation and a learnt simulator disagree"
    ends = [fitted.low, fitted.high, *np.sort(simulated)[1:-1]]
    margin = tolerance + SHARED_ERROR * change
    return Interval(*np.clip([mean, min(ends) - margin, max(ends) + margin], *possible).tolist())


def _interval(returns: Array) -> Interval:
    """An interval from returns [bootstrap samples, episodes], whose spread is the logs' luck."""
    episodes = returns.shape[1]
    of_logs = ndtri(1 - TAIL) * returns.mean(axis=1).std(ddof=1)
    of_starts = stdtrit(episodes - 1, 1 - TAIL) * returns.mean(axis=0).std(ddof=1) / episodes**0.5
    mean, half = float(returns.mean()), float(np.hypot(of_logs, of_starts))
    return Interval(mean, mean - half, mean + half)
