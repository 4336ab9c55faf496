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
from tidyrl.core.protocols import State
from tidyrl.core.step import Action, Array, Observation, Step
from tidyrl.envs.pettingzoo.layout import STATUS
from tidyrl.envs.pettingzoo.match import Tally
from tidyrl.envs.pettingzoo.team_policy import TeamPolicy, only
from tidyrl.models.heads import Noise

# How far one game can move the rating.
ELO_STEP = 4.0
_CURRENT = -1


class Member:
    """A frozen copy of the team, which samples its actions as it did in training."""

    def __init__(self, team: Team, compiler: Compiler, rating: float) -> None:
        self.team, self.rating = copy.deepcopy(team), rating
        policies = {
            name: _Sampling(sampler_for(compiler, policy))
            for name, policy in self.team.by_policy().items()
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
    """Earlier policies to play against.

    Members are numbered as they come, from the untrained policy's 0, whose rating is 0.
    """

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
        self.tally = Tally(*self.theirs.shape)
        self.scores: list[float] = []

    def add(self) -> None:
        """Add the current team.

        The oldest member makes room, and the new one finishes its games.
        """
        newest = max(self.members) + 1
        self.members[newest] = Member(self.team, self.compiler, self.rating)
        if len(self.members) > self.config.pool_size:
            del self.members[oldest := min(self.members)]
            self.opponent[self.opponent == oldest] = newest

    def pair(self, rows: Array) -> None:
        """Choose an opponent and a side for each of these rows, which start a game."""
        against, member, side = self.rng.random((3, np.count_nonzero(rows)))
        against, numbers = against < self.config.pool_share, np.array(list(self.members))
        self.opponent[rows] = np.where(
            against, numbers[(member * len(numbers)).astype(int)], _CURRENT
        )
        self.theirs[rows] = against[:, None] & (self.sides == (side < 0.5)[:, None])
        self.memory[rows] = 0
        self.tally.start(rows)

    def act(self, observation: Observation, mask: Array, noise: Noise) -> Action:
        """Choose the actions of the pool's agents. The rest of the action is blank."""
        action, seen = self.team.layout.blank_action(len(mask)), only(observation, self.theirs)
        self.tally.took_part |= observation[STATUS].any(axis=1)
        for number, member in self.members.items():
            if len(rows := np.flatnonzero(self.opponent == number)):
                own = {name: array[rows] for name, array in seen.items()}
                chosen, self.memory[rows] = member.policy.act(
                    own, mask[rows], self.memory[rows], noise
                )
                action.discrete[rows], action.continuous[rows] = chosen
        return action

    def observe(self, step: Step) -> None:
        """Rate each game that has ended.

        Elo's rule: the rating gains K (score - 1 / (1 + 10^((theirs - ours) / 400))).
        """
        self.tally.add(step.observation[STATUS])
        if not len(ended := np.flatnonzero(step.done & (self.opponent != _CURRENT))):
            return
        ours = self.tally.mean_of(self.tally.returns, ~self.theirs)
        theirs = self.tally.mean_of(self.tally.returns, self.theirs)
        for row in ended:
            self.scores.append(score := float(np.sign(ours[row] - theirs[row]) + 1) / 2)
            behind = self.members[self.opponent[row]].rating - self.rating
            self.rating += ELO_STEP * (score - 1 / (1 + exp(behind / 400 * log(10.0))))

    def take_metrics(self) -> dict[str, Any]:
        scores, self.scores = np.array(self.scores), []
        return {"self_play/rating": self.rating, "self_play/score": scores}

    def state_dict(self) -> State:
        members = [
            {"number": number, "rating": member.rating, "weights": member.team.weights()}
            for number, member in self.members.items()
        ]
        games = {name: array.copy() for name, array in self._games().items()}
        rng = self.rng.bit_generator.state
        return {"members": members, "rating": self.rating, "rng": rng, **games}

    def load_state_dict(self, state: State) -> None:
        self.members, self.rating, earlier = {}, state["rating"], copy.deepcopy(self.team)
        for stored in state["members"]:
            earlier.load_weights(stored["weights"])
            self.members[stored["number"]] = Member(earlier, self.compiler, stored["rating"])
        self.rng.bit_generator.state = state["rng"]
        for name, array in self._games().items():
            array[...] = state[name]

    def _games(self) -> dict[str, Array]:
        """The state of the running games."""
        own = {"opponent": self.opponent, "theirs": self.theirs, "memory": self.memory}
        return own | {"returns": self.tally.returns, "took_part": self.tally.took_part}
