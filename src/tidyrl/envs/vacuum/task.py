"""The vacuum game as a task. Its splits are maps.

What training never runs is imported where it is used, which keeps it out of a run's identity.
"""

from pathlib import Path

import numpy as np

from tidyrl.core.seeding import SPLITS, Split
from tidyrl.core.step import Array
from tidyrl.envs.capabilities import WithMaps
from tidyrl.envs.task import Baseline
from tidyrl.envs.vacuum.config import LOSSES, VacuumConfig
from tidyrl.envs.vacuum.env import VacuumEnv
from tidyrl.envs.vacuum.maps import read_maps
from tidyrl.support.files import sha256
from tidyrl.user_code.plugins import load_named

PREVIEW_MAPS = 4


class VacuumTask(WithMaps):
    Config = VacuumConfig
    config: VacuumConfig
    score = "score"
    has_constant_baseline = False
    losses = LOSSES
    rates = ("failure", "flat", "collision")

    def make_unfiltered(self, split: Split, num_envs: int, seed: int = 0) -> VacuumEnv:
        layouts = read_maps(self.maps) if self.maps else self._split(split)
        return VacuumEnv(self.config, layouts, num_envs, split, seed)

    def _split(self, split: Split) -> Array:
        if self.folder:
            with np.load(self.folder / f"{split}.npz") as file:
                return file["maps"]
        if split == "train" and self.config.train_maps:
            return read_maps(self.config.train_maps)
        from tidyrl.envs.vacuum.generator import generate_split

        count = self.config.train_map_count if split == "train" else self.config.held_out_map_count
        return generate_split(split, count, self.config.map_variety)

    def write_splits(self, folder: Path) -> Array:
        """Write each split's maps. The preview has a row of maps for each split."""
        from tidyrl.envs.vacuum.rendering import draw_map

        rows = []
        for split in SPLITS:
            maps = self._split(split)
            np.savez_compressed(folder / f"{split}.npz", maps=maps)
            rows.append(np.hstack([draw_map(maps[n % len(maps)]) for n in range(PREVIEW_MAPS)]))
        return np.vstack(rows).repeat(2, axis=0).repeat(2, axis=1)

    def hash_maps(self) -> str:
        return sha256(read_maps(self.maps).tobytes())

    def baselines(self) -> dict[str, Baseline]:
        from tidyrl.envs.vacuum.scripted import best_scripted

        rule = best_scripted(load_named(self.config.features, "env.features"))
        return {"scripted": rule} if rule and not self.config.filters else {}
