"""What happens after an iteration or a validation, beside the loop's own work."""

import io
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.record import Record, metrics_of
from tidyrl.support.progress import TrainingProgress
from tidyrl.support.stateful import Stateful
from tidyrl.user_code.plugins import (
    Named,
    by_short_name,
    load_class,
    name_and_options,
    with_options,
)


@dataclass
class RunView:
    """All that a callback sees of the run, and all that it can do to it."""

    step: int
    total_steps: int
    # The model in training. A callback may read it and act with it.
    model: Any
    # The episode result that the task is scored by.
    score: str
    steps_per_s: float
    # What the last iteration reported, by the names that MLflow shows. Empty after a validation.
    metrics: Mapping[str, float]
    # The mean of each episode result in the validation that has just ended, if one has.
    validation: Mapping[str, float]
    # What ranks each validation so far, as `history.standing` gives it.
    standings: Sequence[tuple[float, ...]]

    # What the callbacks have asked for, which the loop then sees to.
    logged: Record = field(default_factory=Record, init=False)
    files: dict[str, bytes] = field(default_factory=dict, init=False)
    stop_reason: str | None = field(default=None, init=False)

    @property
    def objectives(self) -> list[float]:
        """train.best_by in each validation so far, negated if lower is better.

        It is minus infinity where any episode lacked that number, or a requirement was missed.
        """
        return [-math.inf if any(standing[:2]) else standing[-1] for standing in self.standings]

    def log_metric(self, name: str, value: float) -> None:
        """Add a value to the curves, whose every point is the mean since the one before."""
        if name.startswith("episode/"):
            raise UserError(f"train.callbacks: the name {name!r} is tidyrl's. Choose another.")
        self.logged |= metrics_of({name: value}, "train.callbacks")

    def log_file(self, name: str, content: bytes | str | os.PathLike[str]) -> None:
        """Log bytes, text, or the Path of a file to copy."""
        if not re.fullmatch(r"\w[\w .=-]*(/\w[\w .=-]*)*", name):
            raise UserError(f"train.callbacks: {name!r} is no name for a file. Write it as a.txt.")
        if isinstance(content, os.PathLike):
            content = Path(content).read_bytes()
        if not isinstance(content, bytes | str):
            raise UserError(f"train.callbacks: log_file({name!r}) takes bytes, text or a Path.")
        self.files[name] = content.encode() if isinstance(content, str) else content

    def log_picture(self, name: str, picture: Any) -> None:
        """Log a matplotlib figure, a PIL image, or an array [H, W] or [H, W, 3], of bytes or 0 to
        1.
        """
        from PIL import Image

        png = io.BytesIO()
        if hasattr(picture, "savefig"):
            picture.savefig(png, format="png")
        elif isinstance(picture, Image.Image):
            picture.save(png, "png")
        else:
            pixels = np.asarray(picture)
            pixels = np.round(pixels * 255.0) if pixels.dtype.kind in "fb" else pixels
            fits = pixels.ndim >= 2 and pixels.shape[2:] in ((), (3,), (4,))
            if not (fits and ((pixels >= 0) & (pixels <= 255)).all()):
                raise UserError(
                    f"train.callbacks: the picture {name!r} must be [H, W] or [H, W, 3], of whole "
                    "numbers up to 255 or of fractions up to 1."
                )
            Image.fromarray(pixels.astype(np.uint8)).save(png, "png")
        self.log_file(f"{name.removesuffix('.png')}.png", png.getvalue())

    def stop(self, reason: str = "a callback") -> None:
        """End the run at this step, once it has been validated and checkpointed."""
        self.stop_reason = self.stop_reason or str(reason) or "a callback"


class Callback(Stateful):
    """The base class of a callback.

    Override either hook. Both run before their step's checkpoint, which has `checkpointed`.
    """

    hooks: ClassVar[tuple[str, ...]] = (
        *("on_iteration", "on_validation", "close", "state_dict", "load_state_dict"),
    )

    def on_iteration(self, run: RunView) -> None:
        """Called when the algorithm has collected some steps, and learnt from them."""

    def on_validation(self, run: RunView) -> None:
        """Called when the policy has played the validation episodes."""

    def close(self) -> None:
        """Called when training has ended or has been stopped, for whatever reason."""


def load_callbacks(entries: Iterable[Named]) -> dict[str, Callable[[], Callback]]:
    """What makes each one, by name."""
    makers = {}
    for name, entry in by_short_name(entries).items():
        kind = load_class(name_and_options(entry)[0], "train.callbacks", Callback)
        makers[name] = with_options(kind, "train.callbacks", entry)
    return makers


class EarlyStopping(Callback):
    """Stops a run by train.stop_at and train.patience."""

    def __init__(self, target: float | None, patience: int | None) -> None:
        self.target, self.patience = target, patience

    def on_validation(self, run: RunView) -> None:
        since_gain = len(run.standings) - 1 - run.standings.index(max(run.standings))
        if self.target is not None and run.objectives[-1] >= self.target:
            run.stop("train.stop_at")
        elif self.patience is not None and since_gain >= self.patience:
            run.stop("train.patience")


class ProgressBar(Callback):
    def __init__(self, total: int, bar: bool = True) -> None:
        self.progress = TrainingProgress(total, bar)

    def on_iteration(self, run: RunView) -> None:
        score = run.metrics.get(f"episode/{run.score}")
        self.progress.update(run.step, run.steps_per_s, run.score, score)

    def close(self) -> None:
        self.progress.close()
