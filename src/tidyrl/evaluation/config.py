"""The settings of evaluating a policy, and of recording it."""

import re
from dataclasses import dataclass
from typing import ClassVar, Literal

from tidyrl.support.settings import bounded


@dataclass(frozen=True)
class EvalConfig:
    # Test episodes. More of them only adds to the same first ones.
    episodes: int = bounded(100, ge=1, le=1_000_000)
    # Map files to play in turn, in place of the test split, for a task that has maps.
    maps: tuple[str, ...] = ()
    # Whether to take the likeliest action, or to sample one.
    greedy: bool = True
    # Who else plays the same episodes: `random`, a task's own, or `module:function`.
    # `true` is random and all of the task's.
    baselines: bool | tuple[str, ...] = True
    # In a game of two sides: `random`, `module:function` or a REF, in place of env.opponents.
    opponent: str | None = None
    # Random moves that open each game: by default 2 against a REF, and otherwise none.
    opening_moves: int | None = bounded(None, ge=0)
    # Whether a checkpoint plays in the env's code and data as recorded, or as they are today.
    env: Literal["recorded", "current"] = "recorded"
    # A metric whose values split the results. Intervals are then over its values.
    by: str | None = None
    # Whether to plot a few episodes step by step, and what the policy's actions depend on.
    explain: bool = True
    # Whether to write a GIF of the first episode.
    replay: bool = True
    # How many of the worst episodes get a GIF too.
    worst_replays: int = bounded(0, ge=0, le=100)

    @property
    def opponent_ref(self) -> str | None:
        """`opponent`, if it is a checkpoint."""
        is_rule = re.fullmatch(r"random|[^\W\d][\w.]*:[^\W\d]\w*", self.opponent or "random")
        return None if is_rule else self.opponent

    def opening(self, between_checkpoints: bool) -> int:
        """Two greedy policies would otherwise play the same two games over and over."""
        return 2 * between_checkpoints if self.opening_moves is None else self.opening_moves

    hints: ClassVar[dict[str, str]] = {
        "baselines": "true, false, or a list such as [random,my_module:rule]"
    }


@dataclass(frozen=True)
class RecordConfig:
    # Training episodes to save.
    episodes: int = bounded(100, ge=1, le=1_000_000)
    # Whether a checkpoint takes its likeliest action, or samples one.
    greedy: bool = True
