"""Any Gymnasium env as a task. Its splits are episode seeds."""

import inspect
import json
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import gymnasium
from gymnasium.vector import VectorEnv

from tidyrl.core.errors import UserError
from tidyrl.core.protocols import Env
from tidyrl.core.seeding import Split, episode_seed
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Array, Observation
from tidyrl.envs.batch import BatchEnv, CompiledEnv
from tidyrl.envs.capabilities import WithSpaces
from tidyrl.envs.config import EnvConfig
from tidyrl.envs.drawing import episode_frames
from tidyrl.envs.gym.batch_env import BatchAdapter
from tidyrl.envs.gym.compiled_env import CompiledAdapter
from tidyrl.envs.gym.config import GymConfig
from tidyrl.envs.gym.env import GymEnv
from tidyrl.envs.gym.generators import OwnGenerators
from tidyrl.envs.gym.making import (
    Setting,
    Single,
    call_with_kwargs,
    find,
    made_as,
    make_base,
    registration_of,
    wrap,
)
from tidyrl.envs.gym.sharing import choose_workers
from tidyrl.envs.gym.vector_env import VectorAdapter
from tidyrl.envs.task import Task
from tidyrl.envs.traits import EnvTraits
from tidyrl.envs.watch import Watched
from tidyrl.envs.workers import Make, WorkerEnv

LISTED_SEEDS = 100


class GymTask(WithSpaces):
    Config: ClassVar[type[EnvConfig]] = GymConfig
    config: GymConfig
    hooks = (*Task.hooks, "make_env")
    needs_probing = True

    def make_env(self, split: Split, render_mode: str | None = None) -> Single:
        """One env. `render_mode` is given only for pictures."""
        drawing = {"render_mode": render_mode} if render_mode else {}
        return make_base(self.config, self.factory, **drawing)

    def single(self, split: Split, **drawing: str) -> Single:
        """One env, within its time limit and its wrappers."""
        env = self.make_env(split, **drawing)
        if isinstance(env, VectorEnv):
            return env
        if not isinstance(env, gymnasium.Env):
            raise UserError(
                f"task: {self.config.kind}.make_env gave a {type(env).__name__}. "
                "It must give one gymnasium.Env."
            )
        return wrap(env, self.config)

    def make_unfiltered(self, split: Split, num_envs: int, seed: int = 0) -> Env:
        config, traits = self.config, self.traits
        make: Make = partial(self._for_split(split)._in_this_process, split, seed, {})
        workers, share = (
            (config.workers or 0, config.trainer_share) if split == "train" else (0, False)
        )
        if traits.shares_state:
            workers, share = max(workers, 1) if self.is_batched else num_envs, False
        elif traits.only_one:
            workers, share = int(traits.starts_processes), False
        elif traits.starts_processes:
            workers, share = max(workers, 1), False
        if workers:
            make = partial(WorkerEnv, make, workers, share, config.timeout)
        return Watched(make, num_envs, config.timeout)

    def drawable(self, split: Split) -> Env:
        return self._one_here(split, render_mode="rgb_array")

    def _one_here(self, split: Split, **drawing: str) -> Watched:
        """One row in this process, whatever its traits."""
        make = partial(self._for_split(split)._in_this_process, split, 0, drawing)
        return Watched(make, 1, self.config.timeout, self.traits.starts_processes)

    def _for_split(self, split: Split) -> "GymTask":
        config = self.config.for_split(split)
        return self if config is self.config else replace(self, config=config)

    def _in_this_process(
        self, split: Split, seed: int, drawing: dict[str, str], indices: Sequence[int]
    ) -> Env:
        traits = replace(self.traits, flags=(*self.traits.flags, *self.rates))
        setting, rows = Setting(self.config, split, seed, traits), len(indices)
        make: Any = partial(self.single, split, **drawing)
        if _is_class(named := self._named, BatchEnv):
            env = made_as(
                indices[0], partial(call_with_kwargs, self.config, named, rows, **drawing)
            )
            adapter = CompiledAdapter if isinstance(env, CompiledEnv) else BatchAdapter
            return adapter(env, setting, indices)
        if _takes_count(named) and "num_envs" not in self.config.kwargs:
            sized = replace(self.config, kwargs=self.config.kwargs | {"num_envs": rows})
            make = partial(replace(self, config=sized).single, split, **drawing)
        if self.traits.generators and not self.traits.vector:
            make = partial(OwnGenerators, make, self.traits.generators)
        first = made_as(indices[0], make)
        try:
            if isinstance(first, VectorEnv):
                return VectorAdapter(first, setting, indices)
            return GymEnv(first, make, setting, indices)
        except BaseException:
            first.close()
            raise

    @property
    def _named(self) -> Any:
        return self.factory or (self.config.id and find(self.config.id))

    @property
    def is_batched(self) -> bool:
        return self.traits.vector or _is_class(self._named, BatchEnv)

    @property
    def is_alone(self) -> bool:
        return self.traits.only_one

    def rows(self, wanted: int) -> int:
        dear = self.config.num_envs == 1 or self.traits.shares_state or self.traits.vector
        return min(wanted, self.config.num_envs) if dear else wanted

    def sharing(self, total_steps: int, cores: int) -> dict[str, Any]:
        workers = self.config.workers is None and choose_workers(self, total_steps, cores)
        return {"workers": workers, "trainer_share": True} if workers else {}

    def find_traits(self) -> EnvTraits:
        # Training runs neither of these, so this keeps them out of a run's identity.
        from tidyrl.envs.gym.probe import find_traits
        from tidyrl.envs.gym.survey import survey

        return survey(replace(self, traits=find_traits(self)), self.vectors_in)

    def vectors_in(self, spec: EnvSpec, observation: Observation) -> dict[tuple[str, ...], Array]:
        """The vectors [N, ...] that a policy reads in it, by the names that it reads alike."""
        arrays = spec.observations.items()
        return {(name,): observation[name] for name, array in arrays if array.kind == "vector"}

    def makes_splits_apart(self) -> bool:
        own = type(self).make_env is not GymTask.make_env
        return own or bool(self.config.validation.kwargs or self.config.test.kwargs)

    def write_splits(self, folder: Path) -> Array | None:
        splits: tuple[Split, ...] = ("validation", "test")
        seeds = {
            split: [episode_seed(split, 0, n) for n in range(LISTED_SEEDS)] for split in splits
        }
        listing = {"train": "drawn from the run's seed", **seeds}
        (folder / "splits.json").write_text(json.dumps(listing), encoding="utf-8")
        with closing(episode_frames(self, "validation", None)) as frames:
            return next(frames, None)

    def spaces(self) -> Sequence[Any]:
        with closing(self._one_here("train")) as watched:
            return getattr(watched.env, "spaces", ())

    def registration(self) -> str | None:
        if self.is_batched or self.config.id.rpartition(":")[2] not in gymnasium.registry:
            return None
        with closing(self._one_here("train")) as watched:
            return registration_of(watched.env.envs[0], self.config)  # type: ignore[attr-defined]

    def packages(self) -> set[str]:
        """The packages that define the env's class, and those that they import beside it."""
        with closing(self._one_here("validation")) as watched:
            kind: type = watched.env.kind  # type: ignore[attr-defined]
        homes = [sys.modules.get(cls.__module__) for cls in kind.__mro__]
        used = [value for home in homes if home for value in (home, *vars(home).values())]
        names = {value.__name__.partition(".")[0] for value in used if inspect.ismodule(value)}
        return names - sys.stdlib_module_names  # Which of those are used follows Python's version.


def _is_class(named: Any, base: type) -> bool:
    return isinstance(named, type) and issubclass(named, base)


def _takes_count(named: Any) -> bool:
    """Whether it takes `num_envs`, as a VectorEnv's class, or a function that makes one, may."""
    plain = not named or _is_class(named, gymnasium.Env)
    return not plain and "num_envs" in inspect.signature(named).parameters
