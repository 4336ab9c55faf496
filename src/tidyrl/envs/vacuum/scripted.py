"""Rules over the features, as yardsticks for learning. They obey the same mask."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from types import ModuleType

import numpy as np

from tidyrl.core.step import Action, Array, Observation

# By name: each move feature as [N, 8], and each state feature as [N, 1].
Named = Mapping[str, Array]
W = dict(
    dirty=3.0,
    pocket=2.0,
    toward_dirt=1.0,
    dirt_ahead=0.5,
    diagonal=0.5,
    dirty_neighbours=0.0,
    straight=0.0,
    clean_sides=0.0,
    robot_distance=1.0,
    route_waste=-3.0,
    visits=-1.0,
    charger=-1.0,
    home_change=0.1,
    walls=0.0,
    slack=0.45,
    back=6.0,
    away=0.3,
)


def round_trips(named: Named) -> Array:
    appeal = sum(W[k] * named[k] for k in W if k not in ("slack", "back", "away"))
    returning = named["best_route_slack"] * 150 < W["slack"] * 64
    return appeal + np.where(
        returning,
        W["back"] * (-named["route_change"] + named["charger"]),
        W["away"] * named["home_change"] * (named["home"] < 0.15),
    )


def nearest_dirt(named: Named) -> Array:
    """Hug what is already clean, and leave it to the mask to get home. It needs few features."""
    return 4 * named["toward_dirt"] + 2 * named["pocket"] - named["dirty_neighbours"]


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
    for rule in (round_trips, nearest_dirt):
        with suppress(KeyError):
            Scripted(rule, features).appeal(moves, state)
            return Scripted(rule, features)
    return None
