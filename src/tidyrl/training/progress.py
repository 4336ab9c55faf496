"""Training's progress: a bar on a terminal, and in a log a line now and then."""

import math
import sys
import time

from tidyrl.support.console import readable, say
from tidyrl.support.progress import new_bar, seconds_between_lines, time_left
from tidyrl.training.callbacks import Callback, RunView


class ProgressBar(Callback):
    def __init__(self, total: int, bar: bool = True) -> None:
        self.total, self.score, self.last_line = total, "", -math.inf
        self.started: tuple[float, int] | None = None
        self.display, self.shown = new_bar(), bar and sys.stdout.isatty()
        self.task = self.display.add_task("starting", total=total)

    def on_iteration(self, run: RunView) -> None:
        now = time.monotonic()
        if self.started is None:
            self.started = (now, run.step)
            if self.shown:
                self.display.start()
        then, first = self.started
        pace = (run.step - first) / (now - then) if run.step > first else run.steps_per_s
        left = time_left(self.total - run.step, pace)
        if (score := run.metrics.get(f"episode/{run.score}")) is not None:
            self.score = f"  {run.score} {readable(score)}"
        text = f"{run.steps_per_s:,.0f} steps/s  {left}{self.score}"
        if self.shown:
            self.display.update(self.task, completed=run.step, description=text)
        elif now - self.last_line >= seconds_between_lines(now - then) or run.step >= self.total:
            self.last_line = now
            say(f"step {run.step:,} of {max(self.total, run.step):,}  {text}")

    def close(self) -> None:
        if self.started and self.shown:
            self.display.stop()
