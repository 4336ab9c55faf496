"""The default task: its scores, and what they owe to learning.

An argument names a map file, to play after the test split.
"""

import sys
from itertools import product
from pathlib import Path
from statistics import median

import pandas as pd
from common import SEEDS, Bench, two_at_a_time

from tidyrl.envs.vacuum.config import LOSSES

MAPS = [f"eval.maps=['{Path(name).resolve()}']" for name in sys.argv[1:2]]
SETTINGS = {
    "test split": (),
    "default": MAPS,
    "tight": ("env.charger_count=3", "env.battery_max=150", *MAPS),
    "one charger": ("env.charger_count=1", *MAPS),
}
GRIDS = (
    {"battery_max": (100, 200, 999), "charger_count": (1, 2, 4)},
    {"max_step": (500, 2000), "robot_count": (1, 4)},
)


def play(run: str, *arguments: str, episodes: int = 500) -> dict:
    return bench.test(run, f"eval.episodes={episodes}", *arguments)


def brief(metrics: dict) -> str:
    return f"{metrics['score_mean']:.1f} ({metrics['failure_rate']:.1%})"


def in_full(metrics: dict) -> str:
    ends = "{score_ci95_low:.1f} to {score_ci95_high:.1f}, median {score_median}".format(**metrics)
    lost = ", ".join(f"{name} {metrics[f'{name}_mean']:.1f}" for name in LOSSES)
    return f"{brief(metrics)}, {ends}; {lost}"


def failures(tests: list[dict]) -> str:
    episodes = pd.concat(pd.read_csv(f"{test['out']}/episodes.csv") for test in tests)
    failed, others = episodes[episodes.failure == 1], episodes[episodes.failure == 0]
    return (
        f"{sum(failed.charges == 0)} of {len(failed)} failures came before the first charge, "
        f"and the other episodes average {others.score.mean():.1f}"
    )


def scores() -> None:
    two_at_a_time(lambda seed: bench.train(f"seed{seed}", f"seed={seed}"), SEEDS)
    players = {f"seed{seed}": (f"seed{seed}",) for seed in SEEDS}
    players |= {policy: ("seed0", f"policy={policy}") for policy in ("scripted", "random")}
    for name, settings in SETTINGS.items():
        jobs = [(*player, *settings) for player in players.values()]
        results = dict(zip(players, two_at_a_time(lambda job: play(*job), jobs), strict=True))
        for player, metrics in results.items():
            print(f"{name}, {player}: {in_full(metrics)}")
        seeds = [results[f"seed{seed}"] for seed in SEEDS]
        middle = {
            key: median(seed[key] for seed in seeds) for key in ("score_mean", "failure_rate")
        }
        print(f"{name}, median of the seeds: {brief(middle)}; {failures(seeds)}", flush=True)


def grid(axes: dict[str, tuple[int, ...]]) -> None:
    (down, rows), (across, columns) = axes.items()
    jobs = [(f"env.{down}={a}", f"env.{across}={b}", *MAPS) for a, b in product(rows, columns)]
    cells = iter(two_at_a_time(lambda job: brief(play("seed0", *job, episodes=200)), jobs))
    print(f"{down} down, {across} across: {columns}")
    for row in rows:
        print(f"| {row} | {' | '.join(next(cells) for _ in columns)} |", flush=True)


bench = Bench("vacuum")
bench.train("compile", "train.total_steps=1")
scores()
for axes in GRIDS:
    grid(axes)
