"""Rules over the features, as yardsticks for learning. They obey the same mask."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from types import ModuleType

import numpy as np

from tidyrl import builtin
from tidyrl.core.step import Action, Array, Observation
from tidyrl.user_code.plugins import load_named

# By name: each move feature as [N, 8], and each state feature as [N, 1].
Named = Mapping[str, Array]

# The rules' numbers were fitted on validation maps.
FOLLOWING = {
    "off_plan": -7.2,
    "pocket": 0.5,
    "dirty_neighbours": 0.3,
    "visits": -1.0,
    "diagonal": 0.4,
    "clean_sides": 0.3,
    "walls": -0.3,
    "cuts": -0.8,
}


def follow_plan(named: Named) -> Array:
    """Keep near the plan, and off chargers until it is time to return."""
    charging = np.where(named["returning"] > 0, 6, -2) * named["charger"]
    return charging + sum(weight * named[name] for name, weight in FOLLOWING.items())


class Scripted:
    """Takes the allowed move to which a rule gives the most appeal."""

    memory_size = 0

    def __init__(self, rule: Callable[[Named], Array], features: ModuleType) -> None:
        self.rule, self.features = rule, features

    def appeal(self, moves: Array, state: Array) -> Array:
        named = dict(zip(self.features.MOVE_FEATURES, moves.transpose(2, 0, 1), strict=True))
        shared = dict(zip(self.features.STATE_FEATURES, state.T[..., None], strict=True))
        return self.rule(shared | named)

    def act(
        self,
        observation: Observation,
        mask: Array,
        memory: Array,
        rng: np.random.Generator | None = None,
    ) -> tuple[Action, Array]:
        appeal = self.appeal(observation["moves"], observation["state"])
        return Action.choice(np.where(mask, appeal, -np.inf).argmax(axis=1)), memory


def best_scripted(features: ModuleType) -> Scripted | None:
    """The best rule that finds what it needs in this feature module."""
    moves, state = (
        np.zeros((1, 8, len(features.MOVE_FEATURES))),
        np.zeros((1, len(features.STATE_FEATURES))),
    )
    for rule in (follow_plan, *load_named(builtin.OLDER_RULES, "env.features")):
        with suppress(KeyError):
            Scripted(rule, features).appeal(moves, state)
            return Scripted(rule, features)
    return None
