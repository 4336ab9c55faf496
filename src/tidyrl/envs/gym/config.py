"""The settings of Gymnasium envs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from tidyrl.core.errors import UserError
from tidyrl.core.keys import Role, nested, setting
from tidyrl.core.results import WRAPPED_RETURN
from tidyrl.core.seeding import Split
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.config import EnvConfig
from tidyrl.support.nested import texts_in
from tidyrl.user_code.plugins import Named, name_and_options

_HOW_IT_RUNS = Role.NO_EFFECT | Role.FREE_ON_RESUME | Role.FIXED_IN_PHASES | Role.METHOD
# Gymnasium's wrappers that change only how a policy reads the env, or what it learns from.
_REWARD_WRAPPERS = ("ClipReward", "NormalizeReward", "TransformReward")
_METHOD_WRAPPERS = (
    *("DtypeObservation", "FlattenObservation", "FrameStackObservation", "GrayscaleObservation"),
    *("NormalizeObservation", "RescaleObservation", "ReshapeObservation", "ResizeObservation"),
    *("TimeAwareObservation", "ClipAction", "RescaleAction", "RecordEpisodeStatistics"),
)


@dataclass(frozen=True)
class SplitConfig:
    # Each replaces the one of its name in env.kwargs.
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class GymConfig(EnvConfig):
    kind: str = "gym"
    # A Gymnasium id, `module:Id`, or `module:name` of an env class or a function that makes one.
    id: str = setting("", Role.FIXED_IN_PHASES)
    # Keyword arguments for the env.
    kwargs: dict[str, Any] = field(default_factory=dict)
    # What is different in these two splits, such as their period or their file.
    validation: SplitConfig = nested(SplitConfig, Role.FIXED_IN_PHASES)
    test: SplitConfig = nested(SplitConfig, Role.FIXED_IN_PHASES)
    # Gymnasium wrappers, innermost first: a name in gymnasium.wrappers or `module:Class`, or a
    # mapping of `name` and options.
    wrappers: tuple[Named, ...] = ()
    # The time limit. By default it is the env's registered one, or else 100,000 steps.
    max_episode_steps: int | None = setting(None, ge=1)
    # The parts of a Dict or Tuple observation that the policy sees; by default all.
    observe: tuple[str, ...] = setting((), Role.FIXED_IN_PHASES | Role.METHOD | Role.WITH_WEIGHTS)
    # Whether to obey the env's action masks.
    use_masks: bool = setting(True, Role.FIXED_IN_PHASES | Role.METHOD)
    # Keys of `info` to report for each episode, such as is_success.
    metrics: tuple[str, ...] = setting((), Role.FIXED_IN_PHASES | Role.METHOD)
    # Processes that step the envs; 0 steps them in this one.
    # By default it follows from the cost of a step and the cores at hand.
    workers: int | None = setting(None, _HOW_IT_RUNS, ge=0, le=256)
    # Whether the trainer steps a share of the envs too, beside its workers.
    trainer_share: bool = setting(False, _HOW_IT_RUNS)
    # Seconds after which a row that gives no answer counts as hung; 0 waits for ever.
    timeout: float = setting(600.0, _HOW_IT_RUNS, ge=0)
    # Whether no second copy may ever be alive, not even to find out if one can be.
    only_one: bool = setting(False, Role.FIXED_IN_PHASES | Role.METHOD | Role.FREE_ON_RESUME)

    # Whether the env's `info` flags each lost life.
    flags_lost_lives: ClassVar[bool] = False

    def check(self) -> None:
        if not self.id and ":" not in self.kind:  # A task of the user's may make its env itself.
            raise UserError("env.id is not set. This task needs one, such as CartPole-v1.")
        if self.only_one and self.num_envs > 1:
            raise UserError("env.only_one=true needs env.num_envs=1.")
        if clashes := {"return", "length", WRAPPED_RETURN} & set(self.metrics):
            raise UserError(
                f"env.metrics: {clashes.pop()} is always reported. Rename your info key."
            )

    def results(self) -> tuple[str, ...]:
        return (*super().results(), WRAPPED_RETURN, *self.metrics)

    def reporting(self, names: Sequence[str]) -> "GymConfig":
        more = [name for name in dict.fromkeys(names) if name not in self.results()]
        return replace(self, metrics=(*self.metrics, *more))

    def unused_keys(self, spec: EnvSpec) -> dict[str, str]:
        unused = {} if self.workers else {"trainer_share": "without env.workers"}
        return unused if spec.action.branches else unused | {"use_masks": "on continuous actions"}

    @classmethod
    def problem_settings(cls, settings: Mapping[str, Any], score: str) -> dict[str, Any]:
        """The settings that bear on the score.

        A kwarg that both validation and test replace is for training alone.
        """

        def kwargs_of(split: str) -> set[str]:
            return {key.split(".")[2] for key in settings if key.startswith(f"{split}.kwargs.")}

        replaced = tuple(f"kwargs.{name}." for name in kwargs_of("validation") & kwargs_of("test"))
        deciding = super().problem_settings(settings, score)
        harmless = _METHOD_WRAPPERS + (() if score == WRAPPED_RETURN else _REWARD_WRAPPERS)
        if isinstance(wrappers := deciding.get("wrappers"), list):
            deciding["wrappers"] = [w for w in wrappers if name_and_options(w)[0] not in harmless]
        return {key: value for key, value in deciding.items() if not f"{key}.".startswith(replaced)}

    def wrappers_to_apply(self) -> list[Named]:
        unseen = (*_REWARD_WRAPPERS, "RecordEpisodeStatistics", "TimeLimit")
        return [entry for entry in self.wrappers if name_and_options(entry)[0] not in unseen]

    def own_kwargs(self, split: Split) -> dict[str, Any]:
        return {} if split == "train" else getattr(self, split).kwargs

    def for_split(self, split: Split) -> "GymConfig":
        own = self.own_kwargs(split)
        return replace(self, kwargs=self.kwargs | own) if own else self

    def possible_paths(self) -> list[str]:
        """The texts in the kwargs of any split, in options, and in the settings that a user's task
        adds.
        """
        added = [value for key, value in vars(self).items() if key not in vars(GymConfig())]
        paths = [str(value) for value in added if isinstance(value, Path)]
        kwargs = [self.kwargs, self.validation.kwargs, self.test.kwargs]
        options = [name_and_options(entry)[1] for entry in (*self.wrappers, *self.filters)]
        return [*paths, *(text for _, text in texts_in([*kwargs, *options, *added]))]

    def in_one_process(self) -> "GymConfig":
        return replace(self, workers=0)


@dataclass(frozen=True)
class AtariConfig(GymConfig):
    kind: str = "atari"

    flags_lost_lives = True
    bytes_per_env, bytes_per_observation = 1_000_000, 84 * 84
