"""The vacuum game's settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.keys import Role, setting
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.config import EnvConfig

# One value, or a lowest and a highest between which each episode draws its own.
Setting: TypeAlias = int | tuple[int, int]

_RANGE = "a whole number, or a range of two as in [2,4]"
LIMITS = {
    "robot_count": (1, 4),
    "charger_count": (1, 4),
    "max_step": (1, 2000),
    "battery_max": (100, 999),
}
# Where an episode's points go. With its score, they add up to max_step.
LOSSES = ("lost_flat", "lost_collision", "lost_clean_floor", "lost_charging", "lost_blocked")


@dataclass(frozen=True)
class VacuumConfig(EnvConfig):
    kind: str = "vacuum"
    # Other robots. A map too small for their squares gets as many as fit.
    robot_count: Setting = setting(4, hint=_RANGE)
    # Chargers, drawn from the map's sites. A map with fewer sites uses those that it has.
    charger_count: Setting = setting(4, hint=_RANGE)
    # The step at which an episode is truncated.
    max_step: Setting = setting(1000, hint=_RANGE)
    # Steps on one charge.
    battery_max: Setting = setting(200, hint=_RANGE)
    # Whether each row's first training episode is cut at a random step. Without it all rows keep
    # in step, and an update sees only beginnings, or only ends. Search ignores it.
    stagger: bool = setting(False, Role.FIXED_IN_PHASES | Role.METHOD)
    # The share of training episodes that draw their battery and chargers from between half of
    # those settings and the whole, so that one checkpoint also plays harder games.
    hardship: float = setting(0.0, Role.FIXED_IN_PHASES | Role.METHOD, ge=0, le=1)
    # Map files to train on in place of generated maps.
    train_maps: tuple[str, ...] = setting((), Role.FIXED_IN_PHASES | Role.METHOD)
    # Generated maps in the training split, and in each of validation and test.
    train_map_count: int = setting(200, Role.FIXED_IN_PHASES | Role.METHOD, ge=1, le=5000)
    held_out_map_count: int = setting(32, Role.FIXED_IN_PHASES | Role.SPLITS, ge=1, le=5000)
    # The chance that a generated map has each quirk: narrow doors, clutter, far or few chargers.
    map_variety: float = setting(0.0, Role.FIXED_IN_PHASES | Role.SPLITS, ge=0, le=1)
    # The module that turns what the agent sees into features and masks.
    features: str = setting(
        "tidyrl.envs.vacuum.features",
        Role.FIXED_IN_PHASES | Role.METHOD | Role.MODULE | Role.WITH_WEIGHTS,
    )
    # The module that names the reward's terms, and weights that replace its own.
    reward: str = setting("tidyrl.envs.vacuum.reward", Role.FIXED_IN_PHASES | Role.MODULE)
    reward_weights: dict[str, float] = field(default_factory=dict)
    # Whether numba compiles those two modules. Plain Python is slow, but can be debugged.
    compile: bool = setting(True, Role.FIXED_IN_PHASES | Role.METHOD | Role.FREE_ON_RESUME)

    bytes_per_env, bytes_per_observation = 280_000, 460

    def __post_init__(self) -> None:
        for name, (least, most) in LIMITS.items():
            ends = np.atleast_1d(getattr(self, name)).tolist()
            if not least <= ends[0] <= ends[-1] <= most:
                raise UserError(
                    f"env.{name}={ends if len(ends) > 1 else ends[0]}: it must be from {least} to "
                    f"{most}, or a range [LOW,HIGH] within that."
                )

    def unused_keys(self, spec: EnvSpec) -> dict[str, str]:
        return {"train_map_count": "beside env.train_maps"} if self.train_maps else {}

    @classmethod
    def problem_settings(cls, settings: Mapping[str, Any], score: str) -> dict[str, Any]:
        """The settings that bear on the score.

        The reward bears on the return alone, and not on the game's own figures.
        """
        deciding = super().problem_settings(settings, score).items()
        return {k: v for k, v in deciding if score == "return" or not k.startswith("reward")}

    def results(self) -> tuple[str, ...]:
        return (*super().results(), "score", "failure", "flat", "collision", "charges", *LOSSES)

    def with_whole_episodes(self) -> "VacuumConfig":
        return replace(self, stagger=False)

    def drawn(self, rng: np.random.Generator) -> "VacuumConfig":
        """These settings, with one value drawn from each range."""
        values: dict[str, Any] = {
            name: int(rng.integers(ends[0], ends[1] + 1))
            for name in LIMITS
            if isinstance(ends := getattr(self, name), tuple)
        }
        return replace(self, **values) if values else self

    def for_training(self, rng: np.random.Generator, first: bool) -> "VacuumConfig":
        """Drawn settings, after `stagger` and `hardship`. A row's `first` episode is staggered."""
        ranges: dict[str, Any] = {"max_step": (1, self.max_step)} if self.stagger and first else {}
        if rng.random() < self.hardship:
            for name in ("battery_max", "charger_count"):
                whole = getattr(self, name)
                ranges[name] = (max(LIMITS[name][0], (whole + 1) // 2), whole)
        return replace(self, **ranges).drawn(rng) if ranges else self
