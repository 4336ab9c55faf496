"""Filling a rollout with an actor-critic's own actions, for on-policy algorithms."""

import numpy as np

from tidyrl.algorithms.algorithm import Setup
from tidyrl.algorithms.common.backend import TorchBackend
from tidyrl.algorithms.common.lagrangian import Costs
from tidyrl.algorithms.common.rollout import DeviceArray, Rollout
from tidyrl.core.errors import UserError
from tidyrl.core.protocols import State
from tidyrl.core.step import LIFE_LOST, RESTARTING, Action, Array, Observation, Step
from tidyrl.kernels.noise import RowNoise


class RolloutCollector:
    """The Agent that samples from the model, and writes down all that it sees."""

    def __init__(self, setup: Setup, steps: int, backend: TorchBackend | None = None) -> None:
        model, collector = setup.model, setup.collector
        if not hasattr(model, "value"):
            raise UserError("model.critic: rollouts need a critic. Use separate or shared.")
        self.collector, self.steps = collector, steps
        self.backend = backend or TorchBackend(model)
        rows, width, to_device = collector.num_envs, model.joint_memory_size, self.backend.to_device
        self.rollout = Rollout(collector.spec, steps, rows, width, to_device)
        # The value before each step, and after those from which the rollout does not go on.
        self.values = to_device(np.zeros((2, steps, rows), np.float32))
        self.memory, self.remembers = to_device(np.zeros((rows, width), np.float32)), width > 0
        self.noise, self.time = RowNoise(setup.rng("actions"), rows), 0
        self.lagrangian = setup.lagrangian
        self.costs = Costs(*np.zeros((2, steps, rows, len(setup.requirements))))

    def collect(self) -> Rollout:
        """`steps` steps in every row. The next call fills the same buffers."""
        rollout, self.time = self.rollout, 0
        self.collector.collect(self, self.steps)
        self.backend.fill_values(self.values[0], rollout.observation)
        rollout.value, final = self.backend.to_host(self.values)
        following = np.where(rollout.ended, final, np.vstack([rollout.value[1:], final[-1:]]))
        rollout.next_value = np.where(rollout.terminated, 0, following)
        return rollout

    def choose(self, observation: Observation, action_mask: Array, first: Array) -> Action:
        rollout, t = self.rollout, self.time
        seen, legal = self._on_device(observation, action_mask)
        if self.remembers:
            if 1 in first.tobytes():
                self.memory[self.backend.to_device(first)] = 0
            rollout.memory[t], rollout.first[t] = self.memory, first
        action, log_prob, value, self.memory = self.backend.decide(
            seen, legal, self.memory, self.noise
        )
        for name, array in seen.items():
            rollout.observation[name][t] = array
        rollout.action_mask[t], rollout.log_prob[t] = legal, log_prob
        rollout.discrete[t], rollout.continuous[t] = action
        if value is not None:
            self.values[0, t] = value
        return action

    def observe(self, step: Step) -> None:
        rollout, t = self.rollout, self.time
        self.time += 1
        rollout.reward[t] = step.reward
        rollout.terminated[t], rollout.truncated[t] = step.terminated, step.truncated
        if self.lagrangian:
            self.costs.of_step[t], self.costs.of_episode[t] = self.lagrangian.costs(step)
        if LIFE_LOST in step.info:
            rollout.terminated[t] |= step.info[LIFE_LOST]
        if RESTARTING in step.info:
            rollout.restarting[t] = step.info[RESTARTING]
        if self.time == self.steps or 1 in step.truncated.tobytes():
            seen = self._on_device(step.observation, step.action_mask)
            self.values[1, t] = self.backend.value(*seen, self.memory)

    def _on_device(
        self, observation: Observation, action_mask: Array
    ) -> tuple[dict[str, DeviceArray], DeviceArray]:
        to_device = self.backend.to_device
        return {name: to_device(each) for name, each in observation.items()}, to_device(action_mask)

    def state_dict(self) -> State:
        """The state between two rollouts."""
        memory = self.backend.to_host([self.memory])[0]
        state = {"noise": self.noise.state_dict(), "memory": memory}
        return state | ({"lagrangian": self.lagrangian.state_dict()} if self.lagrangian else {})

    def load_state_dict(self, state: State) -> None:
        if "noise" in state:  # Format 1 had one stream for all rows. Theirs then start afresh.
            self.noise.load_state_dict(state["noise"])
        self.memory = self.backend.to_device(state["memory"].copy())
        if self.lagrangian:
            self.lagrangian.load_state_dict(state["lagrangian"])
        self.backend.follow_normaliser()
