"""Timing a command from outside its process."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

ROUNDS = 3
TIDYRL = (sys.executable, "-m", "tidyrl")


class Timed(NamedTuple):
    seconds: float
    megabytes: float  # the process's peak, plus the most that its descendants held


class Pace(NamedTuple):
    steps_per_s: float
    megabytes: float


def timed(command: Sequence, folder: Path, variables: Mapping[str, str] | None = None) -> Timed:
    environment, ended, others = os.environ | dict(variables or {}), threading.Event(), [0]

    def watch() -> None:
        while not ended.wait(1):
            with suppress(psutil.Error):
                children = psutil.Process(process.pid).children(recursive=True)
                others.append(sum(child.memory_info().rss for child in children))

    with (folder / "log.txt").open("a") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    threading.Thread(target=watch).start()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    ended.set()
    if status:
        sys.exit(f"{command} failed: see {folder / 'log.txt'}")
    return Timed(seconds, usage.ru_maxrss / 2**10 + max(others) / 2**20)


def pace(run: Callable[[int], Timed], few: int, many: int) -> Pace:
    """The extra steps of a long run over a short one, divided by its extra time."""
    short, long = run(few), run(many)
    return Pace((many - few) / (long.seconds - short.seconds), long.megabytes)


def spread(values: Iterable[float], form: str = ".2f") -> str:
    """The median, and the range."""
    ordered = sorted(values)
    return f"{median(ordered):{form}} ({ordered[0]:{form}} to {ordered[-1]:{form}})"
