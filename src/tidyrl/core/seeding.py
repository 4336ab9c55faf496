"""Independent random streams, one per purpose and episode."""

import zlib
from functools import lru_cache
from typing import Literal, TypeAlias, get_args

import numpy as np

from tidyrl.core.step import Array

Split: TypeAlias = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)

SEEDS_IN_A_BLOCK = 1024


def stream(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    key = (zlib.crc32(purpose.encode()), *indices)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def episode_seed(split: Split, run_seed: int, episode: int) -> int:
    """The seed of a numbered episode.

    Only training episodes depend on the run's seed, so all runs are validated and tested on the
    same ones. The two lowest bits name the split, so that no two splits ever share a seed, and
    the whole fits in 31 bits, which every env accepts.
    """
    block, offset = divmod(episode, SEEDS_IN_A_BLOCK)
    return int(seed_block(split, run_seed, block)[offset])


def episode_seeds(split: Split, run_seed: int, episodes: Array, rows: Array) -> Array:
    """The seeds of the episodes in the chosen rows, and 0 in the others."""
    seeds = np.zeros(len(rows), np.int64)
    seeds[rows] = [episode_seed(split, run_seed, episode) for episode in episodes[rows].tolist()]
    return seeds


@lru_cache(maxsize=1024)  # Rows go through their episodes at different paces.
def seed_block(split: Split, run_seed: int, block: int) -> Array:
    seed = run_seed if split == "train" else 0
    drawn = stream(seed, f"{split} episodes", block).integers(2**29, size=SEEDS_IN_A_BLOCK)
    return drawn << 2 | SPLITS.index(split)
