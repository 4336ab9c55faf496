"""Any Gymnasium env as a task. Its splits are episode seeds."""

import inspect
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from tidyrl.core.errors import UserError
from tidyrl.core.protocols import Env
from tidyrl.core.seeding import Split, episode_seed
from tidyrl.core.step import Array
from tidyrl.envs.batch import BatchEnv
from tidyrl.envs.config import GymConfig
from tidyrl.envs.gym.batch_env import BatchAdapter
from tidyrl.envs.gym.env import GymEnv
from tidyrl.envs.gym.making import Single, find, make_base, wrap
from tidyrl.envs.task import Task
from tidyrl.envs.workers import WorkerEnv

LISTED_SEEDS = 100


class GymTask(Task):
    config: GymConfig

    def single(self, **extra: Any) -> Single:
        return wrap(make_base(self.config, self.factory, **extra), self.config)

    @property
    def _batch_class(self) -> type[BatchEnv] | None:
        named: Any = self.factory or find(self.config.id)
        return named if isinstance(named, type) and issubclass(named, BatchEnv) else None

    def bare(self, split: Split, num_envs: int, seed: int, maps: Sequence[str]) -> Env:
        if maps:
            raise UserError("eval.maps belongs to the vacuum task. Remove it for this one.")
        make: Callable[[int], Env] = partial(GymEnv, self.single, self.config, split, seed)
        if self._batch_class:
            make = partial(BatchAdapter, self._batch_class, self.config, split, seed)
        if self.config.workers and split == "train":
            return WorkerEnv(make, num_envs, self.config.workers, self.config.trainer_share)
        return make(num_envs)

    def drawable(self, split: Split, maps: Sequence[str]) -> Env:
        make = partial(self.single, render_mode="rgb_array")
        return GymEnv(make, self.config, split, seed=0, num_envs=1)

    def write_splits(self, folder: Path) -> Array | None:
        splits: tuple[Split, ...] = ("validation", "test")
        seeds = {
            split: [episode_seed(split, 0, n) for n in range(LISTED_SEEDS)] for split in splits
        }
        listing = {"train": "drawn from the run's seed", **seeds}
        (folder / "splits.json").write_text(json.dumps(listing), encoding="utf-8")
        return next(self.frames("validation", None), None)

    def packages(self) -> set[str]:
        """The packages that define the env's class, and those that they import beside it."""
        kind: type | None = self._batch_class
        if kind is None:
            with closing(self.single()) as env:
                kind = type(env.unwrapped)
        homes = [sys.modules.get(cls.__module__) for cls in kind.__mro__]
        used = [each for home in homes if home for each in (home, *vars(home).values())]
        return {each.__name__.partition(".")[0] for each in used if inspect.ismodule(each)}
