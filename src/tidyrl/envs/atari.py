"""Atari games on ale-py, with the usual preprocessing.

An episode is a whole game with its raw score. A lost life is only a flag for the learner, and
clipping rewards is the learner's business too.
"""

import dataclasses
from typing import Any, SupportsFloat, cast

import gymnasium
import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.seeding import Split
from tidyrl.core.step import LIFE_LOST
from tidyrl.envs.gym.config import AtariConfig
from tidyrl.envs.gym.making import Single, make_base, wrap
from tidyrl.envs.gym.task import GymTask

try:
    import ale_py
    import cv2
except ImportError:
    raise UserError("task=atari needs the atari extra: pip install '.[atari]'.") from None

FRAME_SKIP = 4
LONGEST_GAME = 108_000 // FRAME_SKIP  # half an hour


class AtariTask(GymTask):
    Config = AtariConfig

    def single(self, split: Split, **extra: str) -> Single:
        if self.config.kwargs.get("frameskip", 1) != 1:
            raise UserError(
                f"env.kwargs.frameskip: task=atari already skips {FRAME_SKIP} frames. Remove it."
            )
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        cv2.setNumThreads(0)
        # The emulator's own skipping is turned off, or frames would be skipped twice.
        env: Single = _Unseen(
            make_base(self.config, self.factory, frameskip=1, obs_type="ram", **extra)
        )
        if not env.get_wrapper_attr("ale").getFloat("repeat_action_probability"):
            env = _QuickReset(env)
        env = gymnasium.wrappers.AtariPreprocessing(env, noop_max=30, frame_skip=FRAME_SKIP)
        limit = self.config.max_episode_steps or LONGEST_GAME
        game = Lives(env)
        return wrap(game, dataclasses.replace(self.config, max_episode_steps=limit), beneath=game)

    def registration(self) -> str | None:
        """None, because the preprocessing is tidyrl's own, which no id gives."""
        return None

    def packages(self) -> set[str]:
        return super().packages() | {"cv2"}


class _Unseen(gymnasium.Wrapper[Any, int, Any, int]):
    """Spares the game from returning its frames.

    The preprocessing reads its frames from the emulator itself, and needs only their size.

    So the game is asked for its RAM, which costs far less than a picture that is thrown away.
    """

    def __init__(self, env: Single) -> None:
        super().__init__(env)
        self.step = env.step  # type: ignore[method-assign]  # which spares each frame a call
        size = env.get_wrapper_attr("ale").getScreenDims()
        self.observation_space = gymnasium.spaces.Box(0, 255, size, np.uint8)


class _QuickReset(gymnasium.Wrapper[Any, int, Any, int]):
    """Resets quickly.

    A seeded reset loads the ROM again. Putting the emulator back to that state does as well.

    Only sticky actions draw on the emulator's own generator, which nothing but a load can seed.
    """

    def __init__(self, env: Single) -> None:
        super().__init__(env)
        self.step = env.step  # type: ignore[method-assign]  # which spares each frame a call
        self.game = cast(Any, env.unwrapped)
        self.loaded = self.game.ale.cloneState(include_rng=True)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.game.seed_game(seed)
            self.game.ale.restoreState(self.loaded)
        return self.env.reset(options=options)


class Lives(gymnasium.Wrapper[Any, int, Any, int]):
    """Flags each lost life, and presses FIRE to start each life where a game waits for that."""

    def __init__(self, env: Single) -> None:
        super().__init__(env)
        buttons = env.get_wrapper_attr("get_action_meanings")()
        self.fire = buttons.index("FIRE") if "FIRE" in buttons else None
        self.lives = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        frame, info = self.env.reset(seed=seed, options=options)
        if self.fire is not None:
            frame, _, terminated, truncated, info = self.env.step(self.fire)
            if terminated or truncated:
                frame, info = self.env.reset()
        self.lives = info["lives"]
        return frame, info

    def step(self, action: int) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        frame, reward, terminated, truncated, info = self.env.step(action)
        lost = info["lives"] < self.lives
        if lost and self.fire is not None and not (terminated or truncated):
            frame, more, terminated, truncated, info = self.env.step(self.fire)
            reward = float(reward) + float(more)
        self.lives = info["lives"]
        return frame, reward, terminated, truncated, info | {LIFE_LOST: lost}
