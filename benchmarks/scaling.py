"""What tidyrl chooses beside the best setting, and what ten times the steps or envs cost."""

from dataclasses import replace
from functools import partial
from statistics import median

from clock import ROUNDS, TIDYRL, pace, spread, timed
from common import Bench
from races import CARTPOLE, SMALL, WIDE, run_ours

ALONE, SHARED = "env.workers=0", "env.workers=1 env.trainer_share=true"
ONE, TWO = "train.threads=1", "train.threads=2"
BOTH = (f"{ONE} {ALONE}", f"{TWO} {ALONE}", f"{ONE} {SHARED}", f"{TWO} {SHARED}")
VACUUM = ["train.total_steps=300000", "train.validate_every=300000", "train.validation_episodes=1"]
CHOICES = {
    "CartPole 8x32": (SMALL.arguments(300_000), BOTH[:3]),
    "CartPole 256x64": (WIDE.arguments(1_500_000), BOTH[1:]),
    "The vacuum": (VACUUM, (ONE, TWO)),
}


def defaults(bench: Bench) -> None:
    """From start to exit, since a worker takes time to start."""
    for name, (arguments, settings) in CHOICES.items():
        seconds: dict[str, list[float]] = {setting: [] for setting in ("", *settings)}
        for _ in range(ROUNDS):
            for setting, times in seconds.items():
                command = [*TIDYRL, "train", *arguments, *setting.split(), "out=run"]
                times.append(timed(command, bench.folder).seconds)
        best = min(settings, key=lambda each: median(seconds[each]))
        ratio = spread(a / b for a, b in zip(seconds[""], seconds[best], strict=True))
        print(f"{name}: nothing set takes {ratio} of the time of the best, {best}")
        print("  ", {key: round(median(times), 1) for key, times in seconds.items()}, flush=True)


def ten_times(bench: Bench) -> None:
    wide = replace(WIDE, more=CARTPOLE)
    cases = {
        "the steps": ((SMALL, 600), (SMALL, 6000)),
        "the envs": ((wide, 100), (replace(wide, envs=10 * wide.envs), 100)),
    }
    for name, sizes in cases.items():
        small, large = (
            pace(partial(run_ours, bench, work), work.iteration, work.iteration * iterations)
            for work, iterations in sizes
        )
        print(
            f"Ten times {name}: a step takes {small.steps_per_s / large.steps_per_s:.2f} times as "
            f"long, and memory goes from {small.megabytes:.0f} to {large.megabytes:.0f} MB",
            flush=True,
        )
