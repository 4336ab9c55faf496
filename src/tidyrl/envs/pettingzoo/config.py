"""The settings of PettingZoo envs."""

import re
from dataclasses import dataclass

from tidyrl.core.errors import UserError
from tidyrl.core.keys import Role, nested, setting
from tidyrl.envs.gym.config import GymConfig
from tidyrl.user_code.plugins import Named

OUTCOMES = ("win", "draw", "loss")


@dataclass(frozen=True)
class PettingZooConfig(GymConfig):
    kind: str = "pettingzoo"
    # Only `rescale`, or none.
    filters: tuple[Named, ...] = ("rescale",)
    # The agents that share each policy, by its name. `*` in an agent's name stands for any text.
    # All others share one with the agents that have the same spaces.
    groups: dict[str, tuple[str, ...]] = nested(dict, Role.FIXED_IN_PHASES | Role.METHOD)
    # Whether critics see the env's `state()` too. Policies never do.
    central_critic: bool = setting(False, Role.FIXED_IN_PHASES | Role.METHOD)
    # Whether it is a game between two sides, to be learnt by playing itself.
    self_play: bool = setting(False, Role.FIXED_IN_PHASES)
    # The agents of the first side, if there are more than two. All others are the second.
    first_side: tuple[str, ...] = setting((), Role.FIXED_IN_PHASES)
    # Whom validation and test play, in turn: `random`, or `module:function`.
    opponents: tuple[str, ...] = setting(("random",), Role.FIXED_IN_PHASES, min_length=1)

    def __post_init__(self) -> None:
        for name in self.groups:
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
                raise UserError(f"env.groups: {name!r} names files, so use letters, digits or _.")
        for name in self.opponents:
            if name != "random" and not re.fullmatch(r"[\w.]+:\w+", name):
                raise UserError(f"env.opponents: {name} is neither random nor my_module:function.")
        for key in ("filters", "observe"):
            if getattr(self, key) not in ((), ("rescale",)):
                raise UserError(f"env.{key} is for one agent. Put a wrapper in env.wrappers.")
        if not self.self_play and (self.first_side or self.opponents != ("random",)):
            raise UserError("env.opponents and env.first_side need env.self_play=true.")

    def check(self) -> None:
        if not self.id:
            raise UserError("env.id is not set. Give one such as classic/tictactoe-v3.")
        super().check()

    def results(self) -> tuple[str, ...]:
        own = OUTCOMES if self.self_play else tuple(f"return_{name}" for name in self.groups)
        return (*super().results(), *own)
