"""The arrays in which an env, an agent and tidyrl's own stages meet, all through a run."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tidyrl.core.protocols import Env
from tidyrl.core.seeding import SEEDS_IN_A_BLOCK, Split, episode_seeds, seed_block
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array
from tidyrl.native.calls import Call
from tidyrl.native.compiled import compiled
from tidyrl.native.routine import Stage, When

# Rows go through their episodes at different paces, so several blocks of seeds are in use.
_KEPT_BLOCKS = 1024


class StepArrays:
    """The arrays of one step. Each is [N, ...], and is only ever written in place."""

    def __init__(self, spec: EnvSpec, rows: int) -> None:
        def flags() -> Array:
            return np.zeros(rows, bool)

        # What a reset reads: the rows that start, and the number of the episode for each.
        self.starting, self.next_episodes = flags(), np.zeros(rows, np.int64)
        # What a reset and a step write.
        self.observation = {
            name: np.zeros((rows, *array.shape), array.dtype)
            for name, array in spec.observations.items()
        }
        self.action_mask = np.ones((rows, spec.action.choices), bool)
        # What the agent writes.
        self.action = Action(
            np.zeros((rows, len(spec.action.branches)), np.int64),
            np.zeros((rows, len(spec.action.low)), np.float32),
        )
        # What a step writes. The last two are the flags of those names in `info`.
        self.reward, self.terminated, self.truncated = np.zeros(rows), flags(), flags()
        self.life_lost, self.restarting = flags(), flags()
        # What the Runner writes: the rows whose episode has just ended, or has yet to take a step.
        self.done, self.first = flags(), flags()

    def choose(self, action: Action) -> None:
        for own, given in zip(self.action, action, strict=True):
            if own.size:
                own[...] = given


class EnvStages(NamedTuple):
    """An env's `reset` and `step`, as stages that work on StepArrays."""

    resetting: Sequence[Stage]
    stepping: Sequence[Stage]
    # Where a step writes its `info`.
    info: dict[str, Array]


def stages_of(env: Env, now: StepArrays) -> EnvStages | None:
    """An env's stages, if it has a method `in_place` and can run without Python."""
    in_place: Callable[[StepArrays], EnvStages | None] | None = getattr(env, "in_place", None)
    return in_place(now) if in_place else None


def seeding(seeds: Array, split: Split, run_seed: int, now: StepArrays) -> Stage:
    """The stage that writes the seeds of the episodes that are starting, and 0 for other rows.

    Python draws each block of seeds when it is first needed.
    """
    blocks, numbers = (
        np.zeros((_KEPT_BLOCKS, SEEDS_IN_A_BLOCK), np.int64),
        np.full(_KEPT_BLOCKS, -1),
    )

    def draw() -> None:
        seeds[:] = episode_seeds(split, run_seed, now.next_episodes, now.starting)
        for block in set((now.next_episodes[now.starting] // SEEDS_IN_A_BLOCK).tolist()):
            at = block % _KEPT_BLOCKS
            blocks[at], numbers[at] = seed_block(split, run_seed, block), block

    return When(Call(_look_up, seeds, now.starting, now.next_episodes, blocks, numbers), [draw])


@compiled
def _look_up(seeds: Array, rows: Array, episodes: Array, blocks: Array, numbers: Array) -> bool:
    """Look up the episodes' seeds. Returns whether a block is lacking."""
    for row in range(len(rows)):
        seeds[row] = 0
        if rows[row]:
            block, offset = episodes[row] // SEEDS_IN_A_BLOCK, episodes[row] % SEEDS_IN_A_BLOCK
            if numbers[block % _KEPT_BLOCKS] != block:
                return True
            seeds[row] = blocks[block % _KEPT_BLOCKS, offset]
    return False
