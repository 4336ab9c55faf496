"""The one loop that plays episodes: for training, evaluation, pictures and checks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tidyrl.core.protocols import Agent, Env, Policy
from tidyrl.core.record import Record
from tidyrl.core.step import Action, Array, Observation, Step
from tidyrl.envs.checks import checking_finite, checking_view, saying_when
from tidyrl.envs.drivers import driver_for
from tidyrl.envs.in_place import StepArrays
from tidyrl.envs.trace import Trace
from tidyrl.native.calls import Call
from tidyrl.native.compiled import compiled
from tidyrl.native.counters import Clock, is_any
from tidyrl.native.routine import Routine, Stage, When


class Transition(NamedTuple):
    """One step of play, with what the agent was given."""

    episodes: Array  # [N]
    running: Array  # [N] bool
    observation: Observation
    action_mask: Array
    step: Step
    record: Record  # the env's own
    # The return, length and last `info` of the episodes that ended, in the order of their rows.
    results: dict[str, Array]


class Runner:
    """The episodes in an env's rows. Its caller decides which ones start, and when.

    Its work is in two lists of stages, `starting` and `stepping`. Training joins those with the
    agent's stages into one Routine. All other play goes through `start` and `play`.
    """

    def __init__(self, env: Env, trace: Trace | None = None) -> None:
        rows = env.num_envs
        self.env, self.clock, self.trace = env, Clock(), trace
        self.now, self.step_count = StepArrays(env.spec, rows), np.zeros(1, np.int64)
        self.episodes, self.lengths = np.zeros((2, rows), np.int64)
        self.returns, self.running = np.zeros(rows), np.zeros(rows, bool)
        totals = {"return": self.returns, "length": self.lengths}
        self.driver = driver_for(env, self.now, totals, trace)
        self.starting, self.stepping = self._starting(), self._stepping()
        self._start, self._step = Routine(self.starting), Routine(self.stepping)

    @property
    def steps(self) -> int:
        """The steps of all rows together."""
        return self.step_count.item()

    @steps.setter
    def steps(self, steps: int) -> None:
        self.step_count[0] = steps

    @property
    def observation(self) -> Observation:
        return self.driver.view[0]

    @property
    def action_mask(self) -> Array:
        return self.driver.view[1]

    def _starting(self) -> list[Stage]:
        """The stages that start `now.next_episodes` in the rows `now.starting`."""
        now, trace = self.now, self.trace
        tallies = (self.episodes, self.lengths, self.returns, self.running, now.first)
        stages = [
            *self.driver.resetting,
            Call(_begin, now.starting, now.next_episodes, *tallies),
            *checking_view(self.env.spec.action, now.observation, now.action_mask, now.starting),
        ]
        if trace:
            stages += trace.adding([now.action_mask, *now.observation.values()])
            stages.append(trace.seeing(self.step_count))
        return stages

    def _stepping(self) -> list[Stage]:
        """The stages that take `now.action`."""
        now, trace = self.now, self.trace
        outcome = (now.reward, now.terminated, now.truncated, now.restarting)
        tallies = (self.step_count, self.lengths, self.returns, self.running, now.done, now.first)
        stages = [
            self.clock.lapping("acting"),
            *self.driver.stepping,
            self.clock.lapping("env"),
            Call(_count, *outcome, *tallies),
        ]
        if trace:
            seen = (now.reward, now.terminated, now.done, now.action_mask)
            stages += [*trace.adding(now.action), trace.acting(self.step_count)]
            stages += trace.adding([*seen, *now.observation.values()])
        stages.append(When(Call(is_any, now.done), self.driver.reporting))
        if trace:
            stages.append(trace.seeing(self.step_count))
        stages += checking_view(
            self.env.spec.action, now.observation, now.action_mask, self.running
        )
        return stages + checking_finite({"reward": now.reward}, "the {}")

    def start(self, rows: Array, episodes: Array) -> None:
        self.now.starting[:], self.now.next_episodes[:] = rows, episodes
        self._start.run()

    def play(self, agent: Agent) -> Iterator[Transition]:
        """Play until no row is running. Rows may be started between any two steps."""
        driver = self.driver
        while is_any(self.running):
            before = (self.episodes.copy(), self.running.copy(), *driver.view)
            self.now.choose(agent.choose(*before[2:], self.now.first.copy()))
            self._step.run()
            agent.observe(step := driver.step)
            results = driver.take_results()
            yield Transition(*before, step, driver.take_record(), results[0] if results else {})


@compiled
def _begin(
    starting: Array,
    next_episodes: Array,
    episodes: Array,
    lengths: Array,
    returns: Array,
    running: Array,
    first: Array,
) -> None:
    for row in range(len(starting)):
        if starting[row]:
            episodes[row], lengths[row], returns[row] = next_episodes[row], 0, 0
            running[row] = True
        first[row] = lengths[row] == 0


@compiled
def _count(
    reward: Array,
    terminated: Array,
    truncated: Array,
    restarting: Array,
    steps: Array,
    lengths: Array,
    returns: Array,
    running: Array,
    done: Array,
    first: Array,
) -> None:
    for row in range(len(running)):
        taken = np.int64(running[row]) - np.int64(restarting[row])
        steps[0] += taken
        lengths[row] += taken
        returns[row] += reward[row]
        done[row] = terminated[row] or truncated[row]
        running[row] = running[row] and not done[row]
        first[row] = lengths[row] == 0


class PolicyAgent:
    """A Policy with its memory: sampling with `rng`, greedy without."""

    def __init__(self, policy: Policy, rows: int, rng: np.random.Generator | None = None) -> None:
        self.policy, self.rng = policy, rng
        self.memory = np.zeros((rows, policy.memory_size), np.float32)

    def choose(self, observation: Observation, action_mask: Array, first: Array) -> Action:
        memory = np.where(first[:, None], np.float32(0), self.memory)
        action, self.memory = self.policy.act(observation, action_mask, memory, self.rng)
        return action

    def observe(self, step: Step) -> None:
        pass


def play_steps(
    env: Env,
    policy: Policy,
    count: int,
    rng: np.random.Generator | None = None,
    first: int = 0,
    trace: Trace | None = None,
) -> Iterator[Transition]:
    """Play `count` episodes from `first` on, each to its end, so as not to favour short ones."""
    runner, started = Runner(env, trace), min(count, env.num_envs)
    with saying_when(lambda: f"In evaluation, at step {runner.steps:,} of it"):
        runner.start(np.arange(env.num_envs) < count, first + np.arange(env.num_envs))
        for transition in runner.play(PolicyAgent(policy, env.num_envs, rng)):
            yield transition
            if transition.results and started < count:
                following = started + np.cumsum(done := transition.step.done) - 1
                runner.start(starting := done & (following < count), first + following)
                started += int(starting.sum())
