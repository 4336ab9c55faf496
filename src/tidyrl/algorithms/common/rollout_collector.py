"""Filling a rollout with an actor-critic's own actions, for on-policy algorithms."""

import copy

import numpy as np

from tidyrl.algorithms.algorithm import Setup
from tidyrl.algorithms.common.acting import Sampler
from tidyrl.algorithms.common.held_noise import HeldNoise
from tidyrl.algorithms.common.lagrangian import Costs
from tidyrl.algorithms.common.rollout import Rollout
from tidyrl.compiler.in_place import InPlace
from tidyrl.compiler.noise import RowNoise
from tidyrl.core.errors import UserError
from tidyrl.core.protocols import State
from tidyrl.core.step import Array
from tidyrl.native.calls import Call
from tidyrl.native.compiled import compiled
from tidyrl.native.copies import storing
from tidyrl.native.counters import add, is_any
from tidyrl.native.routine import Routine, Stage, When


class RolloutCollector:
    """The agent that samples from the model, and writes down all that it sees."""

    def __init__(
        self,
        setup: Setup,
        steps: int,
        keeps_next: bool = False,
        noise_repeat: int = 1,
        stagger: bool = False,
    ) -> None:
        model, collector = setup.model, setup.collector
        if not hasattr(model, "value"):
            raise UserError("model.critic: rollouts need a critic. Use separate or shared.")
        self.collector, self.steps, self.keeps_next = collector, steps, keeps_next
        self.stagger, self.now = stagger, collector.runner.now
        rows, width, now = collector.num_envs, model.joint_memory_size, self.now
        self.rollout = Rollout(collector.spec, steps, rows, width, model.tensor)
        # The value after those steps from which the rollout does not go on.
        self.final = np.zeros((steps, rows), np.float32)
        self.memory, self.time = np.zeros((rows, width), np.float32), np.zeros(1, np.int64)
        self.log_prob, self.value = np.zeros((2, rows), np.float32)
        self.noise = RowNoise(setup.rng("actions"), rows)
        self.held = HeldNoise(setup, self.noise, noise_repeat)
        self.lagrangian = setup.lagrangian
        self.costs = Costs(*np.zeros((2, steps, rows, len(setup.requirements))))

        self.sampler = Sampler(setup.compiler, model)
        seen = (now.observation, now.action_mask, self.memory)
        decision = (*now.action, self.log_prob, self.value, self.memory)
        choosing = self._choosing(InPlace(self.sampler.sample, (*seen, *self.held.draws), decision))
        observing = self._observing(InPlace(self.sampler.value, seen, self.value))
        self._step = Routine(collector.stepping(choosing, observing))

    def collect(self) -> Rollout:
        """Take `steps` steps in every row. The next call fills the same buffers."""
        if self.stagger:
            self.collector.stagger(self.steps)
        self.time[0] = 0
        self.collector.run(self._step, self.steps)
        rollout, final = copy.copy(self.rollout), self.final
        following = np.where(rollout.ended, final, np.vstack([rollout.value[1:], final[-1:]]))
        rollout.next_value = np.where(rollout.terminated, 0, following)
        return rollout

    def _choosing(self, deciding: Stage) -> list[Stage]:
        rollout, now, stages = self.rollout, self.now, list[Stage]()
        if self.memory.size:
            stages.append(Call(_forget, self.memory, now.first))
            stages += self._storing((rollout.memory, self.memory), (rollout.first, now.first))
        return [
            *stages,
            *self.held.drawing,
            deciding,
            *self._storing(
                *zip(rollout.observation.values(), now.observation.values(), strict=True),
                (rollout.action_mask, now.action_mask),
                (rollout.discrete, now.action.discrete),
                (rollout.continuous, now.action.continuous),
                (rollout.log_prob, self.log_prob),
                (rollout.value, self.value),
            ),
        ]

    def _observing(self, valuing: Stage) -> list[Stage]:
        rollout, now = self.rollout, self.now
        outcome = (now.reward, now.terminated, now.life_lost)
        stages = [
            Call(_store_outcome, rollout.reward, rollout.terminated, self.time, *outcome),
            *self._storing(
                (rollout.truncated, now.truncated), (rollout.restarting, now.restarting)
            ),
            *self.held.noting,
        ]
        if self.keeps_next:
            following = zip(
                rollout.next_observation.values(), now.observation.values(), strict=True
            )
            stages += self._storing((rollout.next_mask, now.action_mask), *following)
        if self.lagrangian:
            stages.append(self._note_costs)
        is_cut = Call(_is_cut, now.truncated, self.time, self.steps)
        stages.append(When(is_cut, [valuing, *self._storing((self.final, self.value))]))
        return [*stages, Call(add, self.time, 1)]

    def _storing(self, *pairs: tuple[Array, Array]) -> list[Stage]:
        """Make the stages that store the second array of each pair in the first, at the present
        time.
        """
        return [stage for table, source in pairs for stage in storing(table, self.time, source)]

    def _note_costs(self) -> None:
        assert self.lagrangian
        t, step = self.time.item(), self.collector.runner.driver.step
        self.costs.of_step[t], self.costs.of_episode[t] = self.lagrangian.costs(step)

    def state_dict(self) -> State:
        """The state between two rollouts."""
        state = {"noise": self.noise.state_dict(), "memory": self.memory.copy()}
        if self.held.longest > 1:
            state["held"] = self.held.state_dict()
        return state | ({"lagrangian": self.lagrangian.state_dict()} if self.lagrangian else {})

    def load_state_dict(self, state: State) -> None:
        self.noise.load_state_dict(state["noise"])
        self.memory[...] = state["memory"]
        if "held" in state:  # An extension may turn it on.
            self.held.load_state_dict(state["held"])
        if self.lagrangian:
            self.lagrangian.load_state_dict(state["lagrangian"])


@compiled
def _forget(memory: Array, rows: Array) -> None:
    for row in range(len(rows)):
        if rows[row]:
            for i in range(memory.shape[1]):
                memory[row, i] = 0


@compiled
def _store_outcome(
    rewards: Array, terminations: Array, time: Array, reward: Array, terminated: Array, lost: Array
) -> None:
    """Store a step's reward and end. For the learner, a lost life ends the episode."""
    for row in range(len(reward)):
        rewards[time[0], row] = reward[row]
        terminations[time[0], row] = terminated[row] or lost[row]


@compiled
def _is_cut(truncated: Array, time: Array, steps: int) -> bool:
    """Whether the rollout does not go on from this step, in some row whose episode could."""
    return time[0] + 1 == steps or is_any(truncated)
