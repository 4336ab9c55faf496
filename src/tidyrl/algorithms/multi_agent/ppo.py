"""PPO for several agents. Each group's policy learns from its own agents' moves."""

from dataclasses import replace
from typing import Any

import numpy as np

from tidyrl.algorithms.algorithm import Algorithm, Setup
from tidyrl.algorithms.multi_agent.config import MultiAgentConfig
from tidyrl.algorithms.multi_agent.learner import GroupLearner
from tidyrl.algorithms.multi_agent.model import Team
from tidyrl.algorithms.multi_agent.pool import Pool
from tidyrl.algorithms.ppo.ppo import PPO
from tidyrl.compiler.noise import FlatNoise
from tidyrl.core.group import Group
from tidyrl.core.protocols import Policy, State
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array, Observation, Step
from tidyrl.envs.pettingzoo.layout import ACTING, REWARD, STATE, STATUS, TERMINATED, TRUNCATED
from tidyrl.envs.pettingzoo.team_policy import TeamPolicy
from tidyrl.models.actor import Actor
from tidyrl.models.config import ModelConfig


class MultiAgentPPO(Algorithm):
    Config = MultiAgentConfig
    config: MultiAgentConfig
    checkpointed = ("noise", "update_rng")
    shareable = True

    def __init__(self, config: MultiAgentConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        team, rows = self.model, self.collector.num_envs
        self.layout, policies = team.layout, team.by_policy()
        state = {name: array for name, array in team.spec.observations.items() if name == STATE}
        self.learners = {
            name: GroupLearner(
                config,
                replace(setup, model=policies[name], group=Group(), optimisers=[]),
                group.spec.observations | state,
                streams=rows * len(group.agents),
            )
            for name, group in self.layout.groups.items()
        }
        rng = setup.rng("opponents")
        self.pool = (
            Pool(team, setup.compiler, config, rows, rng) if len(self.layout.sides) else None
        )
        self.noise, self.update_rng = FlatNoise(setup.rng("actions")), setup.rng("updates")

    def learn(self) -> dict[str, Any]:
        config, before, metrics = self.config, self.steps, dict[str, Any]()
        progress = self.progress
        self.collector.collect(self, config.rollout_steps)
        for name, learner in self.learners.items():
            folder = f"/{name}/" if len(self.learners) > 1 else "/"
            own = learner.learn_from_moves(progress, self.update_rng)
            metrics |= {key.replace("/", folder, 1): value for key, value in own.items()}
        if self.pool and self.steps // config.pool_every > before // config.pool_every:
            self.pool.add()
        return metrics | (self.pool.take_metrics() if self.pool else {})

    def choose(self, observation: Observation, action_mask: Array, first: Array) -> Action:
        """Choose every agent's action, as the Agent.

        The pool's agents move, but are not learnt from.
        """
        acting, action = observation[STATUS][:, ACTING] > 0, self.layout.blank_action(len(first))
        if self.pool:
            self.pool.pair(first)
            acting &= ~self.pool.theirs
            action = self.pool.act(observation, action_mask, self.noise)
        for name, group in self.layout.groups.items():
            moves, size = self.learners[name].moves, len(group.agents)
            moves.close(first.repeat(size))
            if len(streams := np.flatnonzero(acting[:, group.agents])):
                at = np.divmod(streams, size)
                seen, legal = group.observation(observation, *at), group.mask(action_mask, *at)
                group.put(moves.make(streams, seen, legal, self.noise), action, *at)
        return action

    def observe(self, step: Step) -> None:
        for name, group in self.layout.groups.items():
            moves, status = self.learners[name].moves, step.observation[STATUS][:, :, group.agents]
            moves.earn(status[:, REWARD].ravel())
            moves.leave(np.flatnonzero(status[:, TERMINATED].ravel() * moves.in_play()))
            if len(cut := np.flatnonzero(status[:, TRUNCATED].ravel() * moves.in_play())):
                at = np.divmod(cut, len(group.agents))
                moves.leave(cut, group.observation(step.observation, *at))
            moves.close(step.done.repeat(len(group.agents)))
        if self.pool:
            self.pool.observe(step)

    @classmethod
    def build_model(
        cls, config: MultiAgentConfig, spec: EnvSpec, settings: ModelConfig, seed: int
    ) -> Actor:
        return Team(spec, settings, seed)

    @classmethod
    def prepare(cls, config: MultiAgentConfig) -> None:
        PPO.prepare(config)

    @property
    def policy(self) -> Policy:
        return TeamPolicy(self.layout, {k: learner.policy for k, learner in self.learners.items()})

    def state_dict(self) -> State:
        learners = {name: learner.state_dict() for name, learner in self.learners.items()}
        pool = self.pool.state_dict() if self.pool else None
        return super().state_dict() | {"learners": learners, "pool": pool}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        for name, learner in self.learners.items():
            learner.load_state_dict(state["learners"][name])
        if self.pool:
            self.pool.load_state_dict(state["pool"])
