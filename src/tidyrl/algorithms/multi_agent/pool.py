"""Self-play: earlier policies to play against, and a rating among them."""

import copy
from typing import Any

import numpy as np

from tidyrl.algorithms.common.acting import Sampler
from tidyrl.algorithms.multi_agent.config import MultiAgentConfig
from tidyrl.algorithms.multi_agent.model import Team
from tidyrl.algorithms.multi_agent.padding import sampler_for
from tidyrl.compiler.function import Compiler
from tidyrl.compiler.scalars import exp, log
from tidyrl.core import sums
from tidyrl.core.protocols import State
from tidyrl.core.step import Action, Array, Observation, Step
from tidyrl.envs.pettingzoo.layout import REWARD, STATUS
from tidyrl.envs.pettingzoo.team_policy import TeamPolicy, only
from tidyrl.models.heads import Noise

# How far one game can move the rating.
ELO_STEP = 4.0
_CURRENT = -1
_OF_GAMES = ("opponent", "theirs", "memory", "returns", "took_part")


class Member:
    """A frozen copy of the team, which samples its actions as it did in training."""

    def __init__(self, team: Team, compiler: Compiler, rating: float) -> None:
        self.team, self.rating = copy.deepcopy(team), rating
        policies = {
            name: _Sampling(sampler_for(compiler, each))
            for name, each in self.team.by_policy().items()
        }
        self.policy = TeamPolicy(team.layout, policies)


class _Sampling:
    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.memory_size = sampler, sampler.model.joint_memory_size

    def act(
        self, observation: Observation, mask: Array, memory: Array, rng: Any = None
    ) -> tuple[Action, Array]:
        decision = self.sampler.decide(observation, mask, memory, rng)
        return decision.action, decision.memory


class Pool:
    """Members are numbered as they come, from the untrained policy's 0, whose rating is 0."""

    def __init__(
        self,
        team: Team,
        compiler: Compiler,
        config: MultiAgentConfig,
        rows: int,
        rng: np.random.Generator,
    ) -> None:
        self.team, self.compiler, self.config, self.rng = team, compiler, config, rng
        self.members, self.rating = {0: Member(team, compiler, 0.0)}, 0.0
        self.sides = team.layout.sides
        # For each row: whom it plays, the agents that are theirs, and how their game has gone.
        self.opponent = np.full(rows, _CURRENT)
        self.theirs = np.zeros((rows, len(self.sides)), bool)
        self.memory = np.zeros((rows, self.members[0].policy.memory_size), np.float32)
        self.returns, self.took_part = np.zeros(self.theirs.shape), np.zeros_like(self.theirs)
        self.scores: list[float] = []

    def add(self) -> None:
        """The oldest makes room, and the newest finishes its games."""
        newest = max(self.members) + 1
        self.members[newest] = Member(self.team, self.compiler, self.rating)
        if len(self.members) > self.config.pool_size:
            del self.members[oldest := min(self.members)]
            self.opponent[self.opponent == oldest] = newest

    def pair(self, rows: Array) -> None:
        """These rows start a game."""
        against, member, side = self.rng.random((3, np.count_nonzero(rows)))
        against, numbers = against < self.config.pool_share, np.array(list(self.members))
        self.opponent[rows] = np.where(
            against, numbers[(member * len(numbers)).astype(int)], _CURRENT
        )
        self.theirs[rows] = against[:, None] & (self.sides == (side < 0.5)[:, None])
        self.memory[rows] = self.returns[rows] = self.took_part[rows] = 0

    def act(self, observation: Observation, mask: Array, noise: Noise) -> Action:
        """For their agents. The rest of the action is blank."""
        action, seen = self.team.layout.blank_action(len(mask)), only(observation, self.theirs)
        self.took_part |= observation[STATUS].any(axis=1)
        for number, member in self.members.items():
            if len(rows := np.flatnonzero(self.opponent == number)):
                own = {name: each[rows] for name, each in seen.items()}
                chosen, self.memory[rows] = member.policy.act(
                    own, mask[rows], self.memory[rows], noise
                )
                action.discrete[rows], action.continuous[rows] = chosen
        return action

    def observe(self, step: Step) -> None:
        """Elo's rule: the rating gains K (score - 1 / (1 + 10^((theirs - ours) / 400)))."""
        self.returns += step.observation[STATUS][:, REWARD]
        self.took_part |= step.observation[STATUS].any(axis=1)
        for row in np.flatnonzero(step.done & (self.opponent != _CURRENT)):
            ours, theirs = (
                sums.total(self.returns[row] * agents) / max(np.count_nonzero(agents), 1)
                for agents in self.took_part[row] & [~self.theirs[row], self.theirs[row]]
            )
            self.scores.append(score := float(np.sign(ours - theirs) + 1) / 2)
            behind = self.members[self.opponent[row]].rating - self.rating
            self.rating += ELO_STEP * (score - 1 / (1 + exp(behind / 400 * log(10.0))))

    def take_metrics(self) -> dict[str, Any]:
        scores, self.scores = np.array(self.scores), []
        return {"self_play/rating": self.rating, "self_play/score": scores}

    def state_dict(self) -> State:
        members = [
            {"number": number, "rating": each.rating, "weights": each.team.weights()}
            for number, each in self.members.items()
        ]
        games = {name: getattr(self, name).copy() for name in _OF_GAMES}
        rng = self.rng.bit_generator.state
        return {"members": members, "rating": self.rating, "rng": rng, **games}

    def load_state_dict(self, state: State) -> None:
        self.members, self.rating, earlier = {}, state["rating"], copy.deepcopy(self.team)
        for each in state["members"]:
            earlier.load_weights(each["weights"])
            self.members[each["number"]] = Member(earlier, self.compiler, each["rating"])
        self.rng.bit_generator.state = state["rng"]
        for name in _OF_GAMES:
            setattr(self, name, state[name].copy())
