"""Filling a replay buffer with an exploring policy's steps, for off-policy algorithms."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from tidyrl.algorithms.algorithm import Setup
from tidyrl.algorithms.common.replay_buffer import ReplayBuffer, Transitions
from tidyrl.algorithms.common.replay_config import ReplayConfig
from tidyrl.core.protocols import State
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.filters.chain import stacked_frames
from tidyrl.support.routine import Stage

# An iteration has at least this many env steps, so that logging it costs little beside it.
SHORTEST_ITERATION = 64
# The rewards in a target, where no number is set and episodes terminate. News of a fall or a goal
# then travels back sooner. Elsewhere, the earlier policies' actions in them do more harm than good.
N_STEPS_IF_TERMINATING = 3

Explore: TypeAlias = Callable[[Observation, Array], Action]


class ReplayCollector:
    def __init__(self, setup: Setup, config: ReplayConfig, observing: Sequence[Stage] = ()) -> None:
        """`observing` are further stages to run after each step."""
        self.collector, self.config = setup.collector, config
        spec, rows = self.collector.spec, self.collector.num_envs
        frames, costs = stacked_frames(setup.filters), len(setup.requirements)
        self.buffer = ReplayBuffer(spec, config.buffer_size, rows, frames, costs)
        # It prices the buffer's costs as they are drawn, and gives `metrics` at each iteration.
        self.lagrangian, self.metrics = setup.lagrangian, dict[str, float]()
        self.rng, self.warm_start = setup.rng("replay"), setup.warm_start
        self.update_normaliser = setup.update_normaliser
        self.terminates_since: int | None = None  # known only where n_steps is not set
        now = self.collector.runner.now
        after = [*self.buffer.adding(now), *observing]
        if self.lagrangian:
            after.append(self._note_costs)
        self._step = self.collector.routine([*self.buffer.beginning(now), self._choose], after)

    def _choose(self) -> None:
        runner = self.collector.runner
        runner.now.choose(self._explore(*runner.driver.view))

    def _note_costs(self) -> None:
        assert self.lagrangian
        runner = self.collector.runner
        self.buffer.add_costs(~runner.now.restarting, self.lagrangian.costs(runner.driver.step))

    @property
    def acts_at_random(self) -> bool:
        """Until learning starts, unless the policy has been trained before."""
        return self.collector.runner.steps < self.config.learning_starts and not self.warm_start

    def minibatches(self, explore: Explore) -> Iterator[Transitions]:
        """One iteration. After each rollout, it yields the minibatches that have fallen due.

        The first moves the normaliser, so that the weights are fitted to what they will meet.
        """
        config, runner = self.config, self.collector.runner
        target = (config.gamma, config.n_steps or self._choose_n_steps(), config.reward_clip)
        end = runner.steps + SHORTEST_ITERATION
        if self.lagrangian:
            # A new price reaches the whole buffer at once, so the gain must fall for it to settle.
            left = max(1 - runner.steps / self.lagrangian.total_steps, 0.25)
            self.metrics = self.lagrangian.update(gain=left * left)
            self.buffer.prices = self.lagrangian.prices
        self._explore, is_first = explore, True
        while (before := runner.steps) < end:
            self.collector.run(self._step, config.rollout_steps)
            due = self._updates_by(runner.steps) - self._updates_by(before)
            for batch in self.buffer.minibatches(due, config.minibatch_size, self.rng, *target):
                if is_first:
                    self.update_normaliser(batch.observation)
                is_first = False
                yield batch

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

    def _updates_by(self, step: int) -> int:
        return math.floor(max(step - self.config.learning_starts, 0) * self.config.updates_per_step)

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
