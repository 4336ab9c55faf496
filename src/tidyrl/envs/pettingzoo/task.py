"""Any PettingZoo env as a task."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, ClassVar

import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.protocols import Env, Policy
from tidyrl.core.seeding import Split
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Array, Observation
from tidyrl.envs.capabilities import WithAgents
from tidyrl.envs.config import EnvConfig
from tidyrl.envs.function_policy import load_function
from tidyrl.envs.gym.making import Single, wrap
from tidyrl.envs.gym.task import GymTask
from tidyrl.envs.probe import leaving_bad_values
from tidyrl.envs.random_policy import RandomPolicy
from tidyrl.envs.runner import play_steps
from tidyrl.envs.task import Task
from tidyrl.envs.traits import EnvTraits
from tidyrl.support.console import warn

try:
    import pettingzoo
except ImportError:
    raise UserError("task=pettingzoo needs its extra: pip install '.[pettingzoo]'.") from None

from tidyrl.envs.pettingzoo.config import OUTCOMES, PettingZooConfig
from tidyrl.envs.pettingzoo.joint import JointEnv
from tidyrl.envs.pettingzoo.layout import ACTING, REWARD, STATE, STATUS, Layout
from tidyrl.envs.pettingzoo.making import make_game
from tidyrl.envs.pettingzoo.match import Match, Opponent, Scored, other_side
from tidyrl.envs.pettingzoo.opponents import as_opponent
from tidyrl.envs.pettingzoo.solo import Solo
from tidyrl.envs.pettingzoo.team_policy import function_team


@dataclass
class PettingZooTask(GymTask, WithAgents):
    # Who takes the place of env.opponents, after how many random moves.
    opponent: Opponent | None = None
    opening_moves: int = 0
    # The group as whose policy the game is met, if it is not met whole.
    solo: str = ""

    Config: ClassVar[type[EnvConfig]] = PettingZooConfig
    has_constant_baseline = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.config: PettingZooConfig
        vars(self)["rates"] = OUTCOMES if self.config.self_play else ()

    def single(self, split: Split, **drawing: str) -> Single:
        env = self._joint(**drawing)
        return wrap(Solo(env, self.solo) if self.solo else env, replace(self.config, wrappers=()))

    def _joint(self, **drawing: str) -> JointEnv:
        game, tap = make_game(self.config, self.factory, **drawing)
        return JointEnv(game, self.config, tap)

    def vectors_in(self, spec: EnvSpec, observation: Observation) -> dict[tuple[str, ...], Array]:
        """The vectors that each group's policy reads.

        The agents of a group share a normaliser, and only those that are to act have a view.
        """
        vectors: dict[tuple[str, ...], Array] = {}
        if STATE in observation:
            vectors[(STATE,)] = observation[STATE]
        for group in Layout(spec).groups.values():
            seen = group.observation(
                observation, *observation[STATUS][:, ACTING, group.agents].nonzero()
            )
            for name, array in group.spec.observations.items():
                if array.kind == "vector" and len(seen[name]):
                    vectors[tuple(group.names[name])] = seen[name]
        return vectors

    @property
    def _named(self) -> Any:
        return None

    def make_unfiltered(self, split: Split, num_envs: int, seed: int = 0) -> Env:
        opponents = self._opponents(split)
        return self._reporting(super().make_unfiltered(split, num_envs, seed), split, opponents)

    def drawable(self, split: Split) -> Env:
        return self._reporting(super().drawable(split), split, self._opponents(split))

    def _opponents(self, split: Split) -> list[Opponent]:
        if split == "train" or not self.config.self_play or self.solo:
            return []
        return (
            [self.opponent]
            if self.opponent
            else [
                as_opponent(
                    load_function(name, "env.opponents") if ":" in name else RandomPolicy, name
                )
                for name in self.config.opponents
            ]
        )

    def _reporting(self, env: Env, split: Split, opponents: list[Opponent]) -> Env:
        if opponents:
            return Match(env, split, opponents, self.opening_moves)
        return env if self.solo else Scored(env)

    @property
    def has_two_sides(self) -> bool:
        return self.config.self_play

    def against(self, player: Any, name: str, opening_moves: int) -> WithAgents:
        if not self.has_two_sides:
            raise UserError("eval.opponent needs a run that was trained with env.self_play=true.")
        opponent = None if player is None else as_opponent(player, name)
        return replace(self, opponent=opponent, opening_moves=opening_moves)

    def other_side(self, results: dict[str, Array]) -> dict[str, Array]:
        return other_side(results)

    def policy_of(self, function: Callable[..., Any], spec: EnvSpec, name: str) -> Policy:
        return function_team(function, Layout(spec), name)

    def by_policy(self, spec: EnvSpec) -> dict[str, EnvSpec]:
        return {name: group.spec for name, group in Layout(spec).groups.items()}

    def view_for_policy(self, policy: str) -> Task:
        precise = {
            name.partition(".")[2] or "obs": dtype
            for name, dtype in (self.traits.precise or {}).items()
            if name.startswith(f"{policy}/")
        }
        config, traits = replace(self.config, metrics=()), replace(self.traits, precise=precise)
        return replace(self, solo=policy, config=config, traits=traits)

    def spaces(self) -> Sequence[Any]:
        raise UserError("tidyrl record is for envs with one agent.")

    def agents_in_words(self) -> list[str]:
        with closing(self._joint()) as joint:
            by_turns = isinstance(joint.env, pettingzoo.AECEnv)
        groups, sides = defaultdict(list), defaultdict(list)
        for agent, seat in joint.seats.items():
            groups[f"The policy {seat.group} plays"].append(str(agent))
            if seat.side is not None:
                sides[f"Side {seat.side + 1} is"].append(str(agent))
        lines = (f"{key} {', '.join(agents)}." for key, agents in (groups | sides).items())
        return ["They take turns." if by_turns else "They act at once.", *lines]

    def find_traits(self) -> EnvTraits:
        traits = super().find_traits()
        if not (self.config.self_play or self.solo) and replace(self, traits=traits)._is_zero_sum():
            warn(
                "What some agents win, the others lose, so their mean return says nothing. "
                "Set env.self_play=true."
            )
        return traits

    def _is_zero_sum(self) -> bool:
        """Whether the rewards add up to 0, as far as a few random games show."""
        earned = []
        with closing(self.make_unfiltered("validation", 1)) as env, leaving_bad_values():
            for transition in islice(play_steps(env, RandomPolicy(env.spec.action), 10), 200):
                earned.append(transition.step.observation[STATUS][0, REWARD])
        return bool(np.any(earned) and not np.sum(earned, axis=1).any())

    def packages(self) -> set[str]:
        return super().packages() | {"pettingzoo"}
