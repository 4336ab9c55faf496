"""Filling a replay buffer with an exploring policy's steps, for off-policy algorithms."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from tidyrl.algorithms.algorithm import Setup
from tidyrl.algorithms.common.minibatch import Minibatch
from tidyrl.algorithms.common.replay_buffer import ReplayBuffer, Transitions
from tidyrl.algorithms.common.replay_config import ReplayConfig
from tidyrl.compiler.in_place import InPlace
from tidyrl.compiler.trees import map_tree
from tidyrl.core.protocols import State
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.filters.chain import stacked_frames
from tidyrl.native.calls import Call
from tidyrl.native.compiled import compiled
from tidyrl.native.counters import add, count_down, is_below
from tidyrl.native.routine import Routine, Stage, When, While

# An iteration has at least this many env steps, so that logging it costs little beside it.
SHORTEST_ITERATION = 64
# The rewards in a target, where no number is set and episodes terminate. News of a fall or a goal
# then travels back sooner. Elsewhere, the earlier policies' actions in them do more harm than good.
N_STEPS_IF_TERMINATING = 3

Explore: TypeAlias = Callable[[Observation, Array], Action]


class ReplayCollector:
    """Collects steps into a replay buffer.

    An iteration takes short rollouts, and after each the updates that have fallen due.

    Write it as a loop over `minibatches`, or hand its stages to `iteration`.
    """

    def __init__(self, setup: Setup, config: ReplayConfig) -> None:
        self.collector, self.config = setup.collector, config
        spec, rows = self.collector.spec, self.collector.num_envs
        frames, costs = stacked_frames(setup.filters), len(setup.requirements)
        self.buffer = ReplayBuffer(spec, config.buffer_size, rows, frames, costs)
        # It prices the buffer's costs as they are drawn, and gives `metrics` at each iteration.
        self.lagrangian, self.metrics = setup.lagrangian, dict[str, float]()
        self.rng = setup.rng("replay")
        self._minibatch = Minibatch(
            self.buffer, config.minibatch_size, self.rng, config.gamma, config.reward_clip
        )
        # For the stages of an update: each minibatch is drawn into these arrays, and its rate.
        self.batch, self.lr = self._minibatch.transitions, np.zeros(())
        steps = self.collector.runner.step_count
        self._pace = (steps, config.learning_starts, float(config.updates_per_step))
        self._normalising = InPlace(setup.update_normaliser, (self.batch.observation,))
        # Actions are random until learning starts, unless the policy has been trained before.
        self.random_steps = 0 if setup.warm_start else config.learning_starts
        self.terminates_since: int | None = None  # known only where n_steps is not set
        # The step at which the iteration ends, and whether it has yet to draw a minibatch.
        self._end, self._is_first = np.zeros((2, 1), np.int64)

    @property
    def acts_at_random(self) -> bool:
        return self.collector.runner.steps < self.random_steps

    def minibatches(self, explore: Explore) -> Iterator[Transitions]:
        """Run one iteration and yield its minibatches. `explore` chooses the actions."""
        self._explore = explore
        for stage in self._in_python.python_stages():
            if stage is _hand_out:
                yield map_tree(np.ndarray.copy, self.batch)
            else:
                stage()

    @cached_property
    def _in_python(self) -> Routine:
        runner = self.collector.runner

        def choose() -> None:
            runner.now.choose(self._explore(*runner.driver.view))

        return self.iteration([choose], [_hand_out])

    def iteration(
        self, choosing: Sequence[Stage], updating: Sequence[Stage], observing: Sequence[Stage] = ()
    ) -> Routine:
        """Make the stages of one iteration.

        `choosing` writes `runner.now.action`, and `updating` learns from `batch`.

        The first minibatch moves the normaliser, so that the weights are fitted to what they meet.
        """
        config, runner, buffer = self.config, self.collector.runner, self.buffer
        observing = [*buffer.adding(runner.now), *observing]
        if self.lagrangian:
            observing.append(self._note_costs)
        step = self.collector.stepping([*buffer.beginning(runner.now), *choosing], observing)
        update: list[Stage] = [
            *self._minibatch.drawing,
            When(Call(count_down, self._is_first), [self._normalising]),
            *updating,
        ]
        steps_left, updates_left = np.zeros(1, np.int64), self._minibatch.later
        rollout: list[Stage] = [
            Call(add, steps_left, config.rollout_steps),
            Call(_add_updates, updates_left, -1, self._pace),
            While(Call(count_down, steps_left), step),
            Call(_add_updates, updates_left, 1, self._pace),
            While(Call(count_down, updates_left), update),
            runner.clock.lapping("update"),
        ]
        return Routine([self._begin, While(Call(is_below, runner.step_count, self._end), rollout)])

    def is_every(self, updates: int) -> Call:
        """Whether the run's updates, with this one, are a multiple of `updates`.

        It is for `updating`.
        """
        return Call(_is_multiple, self._minibatch.later, updates, self._pace)

    def _begin(self) -> None:
        steps = self.collector.runner.steps
        self._minibatch.n_steps[0] = self.config.n_steps or self._choose_n_steps()
        self._end[0], self._is_first[0] = steps + SHORTEST_ITERATION, True
        if self.lagrangian:
            # A new price reaches the whole buffer at once, so the gain must fall for it to settle.
            left = max(1 - steps / self.lagrangian.total_steps, 0.25)
            self.metrics = self.lagrangian.update(gain=left * left)
            self.buffer.prices[:] = self.lagrangian.prices
        self.collector.begin()

    def _note_costs(self) -> None:
        assert self.lagrangian
        runner = self.collector.runner
        self.buffer.add_costs(~runner.now.restarting, self.lagrangian.costs(runner.driver.step))

    def _choose_n_steps(self) -> int:
        if self.terminates_since is None and self.buffer.terminated.any():
            self.terminates_since = self.collector.runner.steps
        return 1 if self.terminates_since is None else N_STEPS_IF_TERMINATING

    def adaptations(self) -> dict[str, str]:
        if self.config.n_steps:
            return {}
        chosen = "targets had one reward, since no episode terminated"
        if self.terminates_since is not None:
            chosen = (
                f"targets had {N_STEPS_IF_TERMINATING} rewards from step "
                f"{self.terminates_since:,}, since episodes terminate"
            )
        return {f"{self.config.section}.n_steps": chosen}

    def state_dict(self) -> State:
        state: State = {"buffer": self.buffer.state_dict(), "rng": self.rng.bit_generator.state}
        if self.terminates_since is not None:
            state["terminates_since"] = self.terminates_since
        return state | ({"lagrangian": self.lagrangian.state_dict()} if self.lagrangian else {})

    def load_state_dict(self, state: State) -> None:
        self.buffer.load_state_dict(state["buffer"])
        self.rng.bit_generator.state = state["rng"]
        self.terminates_since = state.get("terminates_since")
        if self.lagrangian:
            self.lagrangian.load_state_dict(state["lagrangian"])


def _hand_out() -> None:
    """Marks where `minibatches` yields."""


@compiled
def _updates_due(steps: Array, start: int, per_step: float) -> int:
    return math.floor(max(steps[0] - start, 0) * per_step)


@compiled
def _add_updates(count: Array, sign: int, pace: tuple[Array, int, float]) -> None:
    count[0] += sign * _updates_due(*pace)


@compiled
def _is_multiple(left: Array, every: int, pace: tuple[Array, int, float]) -> bool:
    return (_updates_due(*pace) - left[0]) % every == 0
