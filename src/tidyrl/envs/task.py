"""A task: an env's settings, its splits, and what counts as doing well on it."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as np

from tidyrl import builtin
from tidyrl.core.errors import UserError
from tidyrl.core.group import Group
from tidyrl.core.protocols import Env, Policy
from tidyrl.core.results import WRAPPED_RETURN
from tidyrl.core.seeding import Split
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Array
from tidyrl.envs.checks import saying_when
from tidyrl.envs.config import EnvConfig
from tidyrl.envs.filters.filtered_env import FilteredEnv
from tidyrl.envs.function_policy import FunctionPolicy, load_function
from tidyrl.envs.habits import Habits
from tidyrl.envs.logs.episodes import Logs
from tidyrl.envs.phases import PhasedEnv
from tidyrl.envs.runner import PolicyAgent, Runner
from tidyrl.envs.shares import RanksEnv
from tidyrl.support.plugins import check_call, load_class, load_named

# A Policy behind the filters, or a function from the env's own observation to its own action.
Baseline: TypeAlias = Policy | Callable[..., Any]
# Packages that abort the process if they have failed to draw and are asked again.
_ONE_TRY = {
    "mujoco": "MuJoCo found no OpenGL. Without a display, install OSMesa and set MUJOCO_GL=osmesa."
}
_cannot_draw: set[str] = set()


@dataclass
class Task(ABC):
    config: EnvConfig
    # Where its splits were written. Without one they are made anew.
    folder: Path | None = None
    # Stands in for `env.id`.
    factory: Callable[..., Any] | None = None
    # eval.maps: files to play in place of any split.
    maps: Sequence[str] = ()
    habits: Habits = field(default_factory=Habits)

    Config: ClassVar[type[EnvConfig]] = EnvConfig
    # The episode result that ranks policies, and those that are reported as shares of episodes.
    # metrics.json gives the first of those for each baseline too.
    score: ClassVar[str] = "return"
    rates: ClassVar[tuple[str, ...]] = ()
    # The results that say where the points that an episode did not score went.
    losses: ClassVar[tuple[str, ...]] = ()
    # Whether its env is someone else's code, which must be probed before it is played.
    may_have_habits: ClassVar[bool] = False
    # Whether one action, taken again and again, is a baseline worth playing.
    has_constant_baseline: ClassVar[bool] = True
    hooks: ClassVar[tuple[str, ...]] = ("bare", "baselines")

    def __post_init__(self) -> None:
        if self.habits.only_wrappers_reward and self.score == "return":
            vars(self)["score"] = WRAPPED_RETURN

    @abstractmethod
    def bare(self, split: Split, num_envs: int, seed: int = 0) -> Env:
        """The env without its filters."""

    @abstractmethod
    def write_splits(self, folder: Path) -> Array | None:
        """Write the splits, and return a preview picture if there can be one."""

    def logs(self) -> Logs | None:
        """All that a task without a simulator has, with its splits."""
        return None

    def baselines(self) -> dict[str, Baseline]:
        """Simple rules to report beside the learnt policy, by name."""
        return {}

    def rule(self, name: str, key: str) -> Baseline:
        """`module:function`, or one of its baselines."""
        if ":" in name:
            return load_function(name, key)
        if name not in (own := self.baselines()):
            raise UserError(f"{key}={name}: use {' or '.join([*own, 'my_module:function'])}.")
        return own[name]

    def packages(self) -> set[str]:
        """Top-level modules that the env uses, beyond what its source shows."""
        return set()

    def spaces(self) -> Sequence[Any]:
        """Its Gymnasium spaces of observations and of actions, if it has any."""
        return ()

    def registration(self) -> str | None:
        """Gymnasium's JSON from which `gymnasium.make` gives its training env, if any does."""
        return None

    @property
    def is_alone(self) -> bool:
        """Whether an env must be closed before another is made."""
        return False

    @property
    def is_batched(self) -> bool:
        """Whether one object of the user's steps all the rows."""
        return False

    def rows(self, wanted: int) -> int:
        """How many episodes to play side by side, outside training."""
        return wanted

    def sharing(self, total_steps: int, cores: int) -> dict[str, Any]:
        """Settings that spread the training env over these cores, and that change no result."""
        return {}

    def find_habits(self) -> Habits:
        from tidyrl.envs.probe import NOT_DETERMINISTIC, plays_alike

        return Habits(not_replayable=None if plays_alike(self) else NOT_DETERMINISTIC)

    def probed(self) -> "Task":
        with saying_when(lambda: "In trying the env out"):
            return replace(self, habits=self.find_habits())

    def makes_splits_apart(self) -> bool:
        """Whether one split's env might be made wrongly while another's is right."""
        return False

    def policy_of(self, function: Callable[..., Any], spec: EnvSpec, name: str) -> Policy:
        """A user's function from an observation to an action."""
        return FunctionPolicy(function, spec, name)

    def by_policy(self, spec: EnvSpec) -> dict[str, EnvSpec]:
        """What each policy meets, by name. Only a task of several agents has names."""
        return {"": spec}

    def met_by(self, policy: str) -> "Task":
        """As one of those meets it."""
        return self

    def agents_in_words(self) -> list[str]:
        return []

    @property
    def has_two_sides(self) -> bool:
        return False

    def against(self, player: Any, name: str, opening_moves: int) -> "Task":
        """With this player on the other side, or else its own, after some random moves."""
        raise UserError("eval.opponent and eval.opening_moves are for a game of two sides.")

    def other_side(self, results: dict[str, Array]) -> dict[str, Array]:
        """The results of such games, as that player had them."""
        raise NotImplementedError

    def hash_maps(self) -> str:
        raise UserError("eval.maps does not apply to this task. Remove it.")

    def drawable(self, split: Split) -> Env:
        """One bare row that can be rendered."""
        return self.bare(split, 1)

    def make(
        self,
        split: Split,
        num_envs: int,
        seed: int = 0,
        phases: Sequence[EnvConfig] = (),
        group: Group | None = None,
    ) -> Env:
        """The env as a policy meets it. `phases` are the settings that follow its own."""
        tasks = [self, *(replace(self, config=each) for each in phases)]
        makers = [partial(each._shared, split, num_envs, seed, group) for each in tasks]
        return self.filtered(PhasedEnv(makers) if phases else makers[0](), split, seed)

    def _shared(self, split: Split, num_envs: int, seed: int, group: Group | None) -> Env:
        if group is None or group.size == 1:
            return self.bare(split, num_envs, seed)
        return RanksEnv(lambda rows: self.bare(split, rows, seed), num_envs, group, split)

    def unfiltered(self) -> "Task":
        return replace(self, config=replace(self.config, filters=()))

    def frames(
        self,
        split: Split,
        policy: Policy | None,
        episode: int = 0,
        on_failure: Callable[[str], object] = lambda reason: None,
    ) -> Generator[Array, None, None]:
        """Pictures of one episode. An env that cannot draw gives none."""
        if _cannot_draw and (failed := _cannot_draw & self.packages()):
            on_failure(_ONE_TRY[failed.pop()])
            return
        with ExitStack() as stack:
            try:
                with warnings.catch_warnings(action="ignore"), _no_window():
                    env = stack.enter_context(
                        closing(self.filtered(self.drawable(split), split, 0))
                    )
                    (runner := Runner(env)).start(np.ones(1, bool), np.array([episode]))
                    first = env.render(0)
            except Exception as error:  # No render mode, no pygame, no OpenGL: there are many ways.
                if (package := type(error).__module__) in _ONE_TRY:
                    _cannot_draw.add(package)
                    on_failure(_ONE_TRY[package])
                elif not _is_never_drawn(error):
                    on_failure(f"{type(error).__name__}: {error}".splitlines()[0])
                return
            if first is None:
                return
            yield first
            for _ in runner.play(PolicyAgent(policy, 1)) if policy else ():
                if (frame := env.render(0)) is not None:
                    yield frame

    def filtered(self, env: Env, split: Split, seed: int = 0) -> Env:
        return FilteredEnv(env, self.config.filters, split, seed) if self.config.filters else env


def _is_never_drawn(error: Exception) -> bool:
    """Whether the env takes no `render_mode`, or has no `render`."""
    return isinstance(error, TypeError | NotImplementedError) or "render_mode" in str(error)


@contextmanager
def _no_window() -> Iterator[None]:
    """pygame looks for a screen and a sound card even when it only draws to an array."""
    unset = {"SDL_VIDEODRIVER", "SDL_AUDIODRIVER"} - os.environ.keys()
    os.environ.update(dict.fromkeys(unset, "dummy"))
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]


def task_class(kind: str) -> type[Task]:
    if kind in builtin.TASKS:
        return load_named(builtin.TASKS[kind].name, "env.kind")
    return load_class(kind, "task", task_base(load_named(kind, "task")))


def task_base(kind: Any) -> type[Task]:
    """The nearest of tidyrl's own classes, which says what hooks and settings a task has."""
    bases = (each for each in getattr(kind, "__mro__", ()) if issubclass(each, Task))
    return next((each for each in bases if each.__module__.startswith("tidyrl.")), Task)


def open_task(
    config: EnvConfig,
    folder: Path | None = None,
    factory: Callable[..., Any] | None = None,
    maps: Sequence[str] = (),
    habits: Habits | None = None,
) -> Task:
    kind = task_class(config.kind)
    check_call(kind, "task", config.kind, [], dict.fromkeys(each.name for each in fields(Task)))
    for name in (kind.score, *kind.rates):
        if name not in config.results():
            raise UserError(
                f"task: {config.kind} counts on {name!r}, which episodes do not report. "
                "Add that key of info to env.metrics, or to its default in the task's Config."
            )
    task = kind(config, folder, factory, maps, habits or Habits())
    if maps:
        task.hash_maps()
    return task
