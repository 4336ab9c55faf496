"""A task that has logs, and no simulator."""

from collections.abc import Iterable
from dataclasses import replace
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np

from tidyrl.core.record import Record
from tidyrl.core.seeding import Split
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array, Observation, Step
from tidyrl.envs.capabilities import WithLogs
from tidyrl.envs.logs.config import HELD_OUT_LOSS, LogsConfig, minari_folder
from tidyrl.envs.logs.episodes import Logs
from tidyrl.envs.logs.from_table import read_table
from tidyrl.envs.logs.minari import read_minari
from tidyrl.envs.traits import EnvTraits

# The logs that were read last, by their settings and files. A command opens its task many times.
_last: dict[Any, Logs] = {}


class LogsTask(WithLogs):
    Config = LogsConfig
    config: LogsConfig
    score = HELD_OUT_LOSS
    has_constant_baseline = False

    def logs(self) -> Logs:
        config, spec = self.config, self.traits.logged_spec
        config.check()
        folder = minari_folder(config.logs)
        path = Path(folder or config.logs).expanduser().resolve()
        files = [(file, file.stat().st_mtime_ns, file.stat().st_size) for file in _files(path)]
        key = repr((config.logs, config.columns, config.horizon, files))
        if (logs := _last.get((key, repr(spec)))) is None:
            _last.clear()
            logs = read_minari("env.logs", folder, spec) if folder else read_table(config, spec)
            _last[key, repr(spec)] = _last[key, repr(logs.spec)] = logs
        return _split(logs, config)

    def make_unfiltered(self, split: Split, num_envs: int, seed: int = 0) -> "Playback":
        return Playback(self.logs(), split, num_envs)

    def write_splits(self, folder: Path) -> None:
        """Write nothing, since the splits follow from the logs, which are in the record."""

    def find_traits(self) -> EnvTraits:
        return EnvTraits(logged_spec=self.logs().spec)

    def makes_splits_apart(self) -> bool:
        return True


def _files(path: Path) -> list[Path]:
    return sorted(path.rglob("*")) if path.is_dir() else [path]


def _split(logs: Logs, config: LogsConfig) -> Logs:
    """Split the logs by whole episodes, alike for every seed. No step leads into another split."""
    count = len(logs.starts)
    is_by_time = logs.is_series or config.split == "time"
    places = (np.arange(count) + 0.5) / count if is_by_time else _hashed(logs.ids or range(count))
    test = max(int((places > 1 - config.test_share).sum()), 1)
    held_out = int((places > 1 - config.test_share - config.validation_share).sum())
    held_out = max(held_out, test + 1)
    if count < 3:
        remedy = "Lower env.horizon" if logs.is_series else "Cut them into shorter ones"
        raise logs.refusal(f"has too few episodes, {count}, to hold some out. {remedy}")
    ends = [max(count - held_out, 1), max(count - test, 2)]
    parts = [np.sort(part) for part in np.split(places.argsort(), ends)]
    has_next = logs.has_next.copy()
    if logs.is_series:
        has_next[[part[-1] for part in parts]] = False
    splits: Any = dict(zip(("train", "validation", "test"), parts, strict=True))
    return replace(logs, splits=splits, has_next=has_next)


def _hashed(ids: Iterable[object]) -> Array:
    """A number from 0 to 1 for each id, so that an episode keeps its split as the logs grow."""
    hashes = b"".join(blake2b(str(name).encode(), digest_size=8).digest() for name in ids)
    return np.frombuffer(hashes, "<u8") / 2.0**64


class Playback:
    """An Env that shows a split's observations whatever the action, so it pays no reward.

    An export is checked on these. Nothing learns from it, and nothing is scored on it.
    """

    def __init__(self, logs: Logs, split: Split, num_envs: int) -> None:
        self.logs, self.episodes, self.num_envs = logs, logs.splits[split], num_envs
        self.spec: EnvSpec = logs.spec
        self.rows, self.left = np.zeros((2, num_envs), np.int64)

    def reset(self, rows: Array, episodes: Array) -> tuple[Observation, Array]:
        chosen = self.episodes[episodes[rows] % len(self.episodes)]
        self.rows[rows], self.left[rows] = self.logs.starts[chosen], self.logs.lengths[chosen]
        return self._view()

    def step(self, action: Action) -> tuple[Step, Record]:
        ends = self.left == 1
        self.rows += self.left > 1
        self.left -= self.left > 0
        nothing = np.zeros(self.num_envs)
        return Step(action, *self._view(), nothing, nothing > 0, ends, {}), Record()

    def _view(self) -> tuple[Observation, Array]:
        return self.logs.seen(self.rows), self.logs.action_mask[self.rows]

    def render(self, row: int) -> None:
        return None

    def close(self) -> None:
        pass
