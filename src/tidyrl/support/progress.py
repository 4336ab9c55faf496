"""Showing that slow work goes on: a bar on a terminal, and in a log a line now and then."""

import math
import sys
import threading
import time
from contextlib import closing
from datetime import timedelta
from typing import Self

from rich import progress

from tidyrl.support.console import readable, say

# Quicker work shows nothing.
QUIET_SECONDS = 2


def _seconds_between_lines(elapsed: float) -> float:
    """The time between two lines. It grows, so that a day's work leaves a few hundred."""
    return min(max(10, elapsed / 20), 600)


def _time_left(remaining: float, per_second: float) -> str:
    return f"{timedelta(seconds=round(max(remaining, 0) / per_second))} left"


class _Display:
    """A bar on a terminal. Anywhere else, a line now and then."""

    def __init__(self, total: int | None, bar: bool, transient: bool) -> None:
        self.began, self.last_line = time.monotonic(), -math.inf
        self.has_bar = bar and sys.stdout.isatty()
        self.bar = progress.Progress(
            progress.BarColumn(bar_width=None),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.description}", markup=False),
            refresh_per_second=2,
            transient=transient,
        )
        self.task = self.bar.add_task("", total=total)

    def show(self, done: int, text: str, line_prefix: str = "", is_last: bool = False) -> None:
        now = time.monotonic()
        if self.has_bar:
            self.bar.update(self.task, completed=done, description=text)
            self.bar.start()
        elif is_last or now - self.last_line >= _seconds_between_lines(now - self.began):
            self.last_line = now
            say(line_prefix + text)

    def close(self) -> None:
        if self.bar.live.is_started:
            self.bar.stop()


class Progress:
    """Any slow work, which adds to `done`. A thread reports it, so one long step is no silence."""

    def __init__(
        self,
        what: str,
        total: int | None = None,
        unit: str = "",
        quiet: float | None = None,
        bar: bool = True,
    ) -> None:
        self.quiet, self.bar = quiet or QUIET_SECONDS, bar
        self.what, self.total, self.unit, self.done = what, total, unit, 0
        self._ended, self._thread = threading.Event(), threading.Thread(target=self._report)

    def __enter__(self) -> Self:
        self._began = time.monotonic()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def _text(self) -> str:
        elapsed = time.monotonic() - self._began
        count = f"{self.done:,} of {self.total:,} {self.unit}, " if self.total else ""
        if self.total and self.done:
            return f"{self.what}: {count}{_time_left(self.total - self.done, self.done / elapsed)}"
        return f"{self.what}: {count}{elapsed:.0f} s so far"

    def _report(self) -> None:
        if self._ended.wait(self.quiet):
            return
        with closing(_Display(self.total, self.bar, transient=True)) as display:
            display.show(self.done, self._text())
            while not self._ended.wait(0.5):
                display.show(self.done, self._text())


class TrainingProgress:
    """Training's steps, with its speed and its latest score."""

    def __init__(self, total: int, bar: bool) -> None:
        self.total, self.score = total, ""
        self.display = _Display(total, bar, transient=False)
        # The time and the step of this process's first iteration.
        self.started: tuple[float, int] | None = None

    def update(self, step: int, steps_per_s: float, name: str, score: float | None) -> None:
        now = time.monotonic()
        then, first = self.started = self.started or (now, step)
        pace = (step - first) / (now - then) if step > first and now > then else steps_per_s
        if score is not None:
            self.score = f"  {name} {readable(score)}"
        text = f"{steps_per_s:,.0f} steps/s  {_time_left(self.total - step, pace)}{self.score}"
        prefix = f"step {step:,} of {max(self.total, step):,}  "
        self.display.show(step, text, prefix, is_last=step >= self.total)

    def close(self) -> None:
        self.display.close()
