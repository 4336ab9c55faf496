"""A task: an env's settings, its splits, and what counts as doing well on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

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
from tidyrl.envs.phases import PhasedEnv
from tidyrl.envs.probe import NOT_DETERMINISTIC, hash_outputs, plays_alike
from tidyrl.envs.shares import RanksEnv
from tidyrl.envs.traits import EnvTraits
from tidyrl.user_code.plugins import check_call, load_class, load_named

# A Policy behind the filters, or a function from the env's own observation to its own action.
Baseline: TypeAlias = Policy | Callable[..., Any]


@dataclass
class Task(ABC):
    config: EnvConfig
    # Where its splits were written. Without one they are made anew.
    folder: Path | None = None
    # Stands in for `env.id`.
    factory: Callable[..., Any] | None = None
    # eval.maps: files to play in place of any split.
    maps: Sequence[str] = ()
    traits: EnvTraits = field(default_factory=EnvTraits)

    Config: ClassVar[type[EnvConfig]] = EnvConfig
    # The episode result that ranks policies, and those that are reported as shares of episodes.
    # metrics.json gives the first of those for each baseline too.
    score: ClassVar[str] = "return"
    rates: ClassVar[tuple[str, ...]] = ()
    # The results that say where the points that an episode did not score went.
    losses: ClassVar[tuple[str, ...]] = ()
    # Whether its env is someone else's code, which must be probed before it is played.
    needs_probing: ClassVar[bool] = False
    # Whether one action, taken again and again, is a baseline worth playing.
    has_constant_baseline: ClassVar[bool] = True
    hooks: ClassVar[tuple[str, ...]] = ("make_unfiltered", "baselines")

    def __post_init__(self) -> None:
        if self.traits.only_wrappers_reward and self.score == "return":
            vars(self)["score"] = WRAPPED_RETURN

    @abstractmethod
    def make_unfiltered(self, split: Split, num_envs: int, seed: int = 0) -> Env:
        """The env without its filters."""

    @abstractmethod
    def write_splits(self, folder: Path) -> Array | None:
        """Write the splits, and return a preview picture if there can be one."""

    def baselines(self) -> dict[str, Baseline]:
        """Simple rules to report beside the learnt policy, by name."""
        return {}

    def packages(self) -> set[str]:
        """Top-level modules that the env uses, beyond what its source shows."""
        return set()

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

    def find_traits(self) -> EnvTraits:
        """Try the env out, to see how it must be run."""
        is_replayable = plays_alike(partial(self.make, "validation", 1))
        return EnvTraits(not_replayable=None if is_replayable else NOT_DETERMINISTIC)

    def probed(self) -> "Task":
        with saying_when(lambda: "In trying the env out"):
            return replace(self, traits=self.find_traits())

    def makes_splits_apart(self) -> bool:
        """Whether one split's env might be made wrongly while another's is right."""
        return False

    def policy_of(self, function: Callable[..., Any], spec: EnvSpec, name: str) -> Policy:
        """A user's function from an observation to an action."""
        return FunctionPolicy(function, spec, name)

    def drawable(self, split: Split) -> Env:
        """One bare row that can be rendered."""
        return self.make_unfiltered(split, 1)

    def make(
        self,
        split: Split,
        num_envs: int,
        seed: int = 0,
        phases: Sequence[EnvConfig] = (),
        group: Group | None = None,
    ) -> Env:
        """The env as a policy meets it. `phases` are the settings that follow its own."""
        tasks = [self, *(replace(self, config=phase) for phase in phases)]
        makers = [partial(task._shared, split, num_envs, seed, group) for task in tasks]
        return self.filtered(PhasedEnv(makers) if phases else makers[0](), split, seed)

    def _shared(self, split: Split, num_envs: int, seed: int, group: Group | None) -> Env:
        if group is None or group.size == 1:
            return self.make_unfiltered(split, num_envs, seed)
        return RanksEnv(
            lambda rows: self.make_unfiltered(split, rows, seed), num_envs, group, split
        )

    def unfiltered(self) -> "Task":
        return replace(self, config=replace(self.config, filters=()))

    def filtered(self, env: Env, split: Split, seed: int = 0) -> Env:
        return FilteredEnv(env, self.config.filters, split, seed) if self.config.filters else env


def task_class(kind: str) -> type[Task]:
    if kind in builtin.TASKS:
        return load_named(builtin.TASKS[kind].name, "env.kind")
    return load_class(kind, "task", task_base(load_named(kind, "task")))


def task_base(kind: Any) -> type[Task]:
    """The nearest of tidyrl's own classes, which says what hooks and settings a task has."""
    bases = (base for base in getattr(kind, "__mro__", ()) if issubclass(base, Task))
    return next((base for base in bases if base.__module__.startswith("tidyrl.")), Task)


def open_task(
    config: EnvConfig,
    folder: Path | None = None,
    factory: Callable[..., Any] | None = None,
    maps: Sequence[str] = (),
    traits: EnvTraits | None = None,
) -> Task:
    kind = task_class(config.kind)
    check_call(
        kind, "task", config.kind, [], dict.fromkeys(declared.name for declared in fields(Task))
    )
    for name in (kind.score, *kind.rates):
        if name not in config.results():
            raise UserError(
                f"task: {config.kind} counts on {name!r}, which episodes do not report. "
                "Add that key of info to env.metrics, or to its default in the task's Config."
            )
    return kind(config, folder, factory, maps, traits or EnvTraits())


def hash_episodes(task: Task, split: Split) -> str:
    """Hash a split's first episodes under random play, which shows a change from any source."""
    alone = replace(task, config=task.config.in_one_process())
    with closing(alone.make_unfiltered(split, 1)) as env:
        return hash_outputs(env)


def load_rule(task: Task, name: str, key: str) -> Baseline:
    """The rule that `key` names: `module:function`, or one of the task's baselines."""
    if ":" in name:
        return load_function(name, key)
    if name not in (own := task.baselines()):
        raise UserError(f"{key}={name}: use {' or '.join([*own, 'my_module:function'])}.")
    return own[name]
