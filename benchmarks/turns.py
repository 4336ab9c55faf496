"""Two trainings that take short turns, so that both meet the same swings in the machine's speed."""

import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from os import environ
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from tidyrl.extend import Callback, RunView

TURNS, MARK = 31, "turn:"


class Side(NamedTuple):
    arguments: Sequence[str]
    variables: Mapping[str, str] = {}


class Turn(NamedTuple):
    steps: float
    seconds: float


class TakeTurns(Callback):
    """After each share of the run, it prints what that took, and waits for a line of input."""

    def __init__(self) -> None:
        self.turn, self.step, self.started = 0, 0, perf_counter()

    def on_iteration(self, run: RunView) -> None:
        if (turn := TURNS * run.step // run.total_steps) > self.turn:
            print(MARK, run.step - self.step, perf_counter() - self.started, flush=True)
            sys.stdin.readline()
            self.turn, self.step, self.started = turn, run.step, perf_counter()


def turns_of(side: Side, folder: Path, out: str) -> Iterator[Turn]:
    settings = [*side.arguments, "train.callbacks=[turns:TakeTurns]", f"out={out}"]
    with (
        (folder / "log.txt").open("a") as log,
        subprocess.Popen(
            [sys.executable, "-m", "tidyrl", "train", *settings],
            cwd=folder,
            env=environ | side.variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        try:
            for line in process.stdout:
                if line.startswith(MARK):
                    yield Turn(*map(float, line.split()[1:]))
                    print(file=process.stdin, flush=True)
        finally:
            process.kill()
    sys.exit(f"tidyrl train {' '.join(settings)} failed: see {log.name}")


def race(first: Side, second: Side, folder: Path) -> list[tuple[float, float]]:
    """Both speeds in each third of the runs. The first turn, which starts up, is left out."""
    shutil.copy(__file__, folder)
    with closing(turns_of(first, folder, "a")) as a, closing(turns_of(second, folder, "b")) as b:
        pairs = [(next(a), next(b)) for _ in range(TURNS)][1:]
    shutil.rmtree(folder / ".tidyrl")  # Or the next race would carry these runs on.
    thirds = (pairs[start : start + TURNS // 3] for start in range(0, len(pairs), TURNS // 3))
    return [tuple(map(speed, zip(*third, strict=True))) for third in thirds]


def speed(turns: Sequence[Turn]) -> float:
    return sum(turn.steps for turn in turns) / sum(turn.seconds for turn in turns)
