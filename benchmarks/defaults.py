"""task=gym with only the env and the steps set: test returns of the best and the last checkpoint.

Arguments choose tables or rows, as in `ppo` or `sac/Ant-v5`. `ablations` runs only when named.
`time` races the default SAC against the plain one.
"""

import os
import shutil
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stderr, redirect_stdout
from multiprocessing import get_context
from typing import NamedTuple

import inventory
from clock import spread
from common import FORMER, SEEDS, Bench
from requirements import SHOP
from turns import Side, race

import tidyrl


class Row(NamedTuple):
    env: str
    steps: int
    # Fewer where an episode lasts up to 1,000 steps or more.
    test_episodes: int
    target: float | None = None
    overrides: str = ""


CLASSICS = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Taxi-v4", "FrozenLake-v1")
TABLES = {
    "ppo": [
        Row("MountainCarContinuous-v0", 100_000, 100, 88),
        Row("LunarLanderContinuous-v3", 300_000, 100, 230),
        Row("Swimmer-v5", 300_000, 20, 120),
        Row("BipedalWalker-v3", 1_000_000, 20, 280),
        Row("HalfCheetah-v5", 1_000_000, 20, 5000),
        Row("Walker2d-v5", 1_000_000, 20, 3000),
        Row("Ant-v5", 1_000_000, 20, 2000),
        Row("inventory:Inventory", 1_000_000, 100, -34_008),  # 2% above the rule's cost
        *(Row(env, 100_000, 100) for env in CLASSICS),
    ],
    "former": [Row(env, 100_000, 100, None, " ".join(FORMER)) for env in CLASSICS],
    "sac": [
        Row("HalfCheetah-v5", 100_000, 20, 7000, "algo=sac"),
        Row("Hopper-v5", 100_000, 20, 2200, "algo=sac"),
        Row("Walker2d-v5", 100_000, 20, 2200, "algo=sac"),
        Row("Ant-v5", 100_000, 20, 1800, "algo=sac"),
        Row("MountainCarContinuous-v0", 50_000, 100, 90, "algo=sac"),
    ],
}
# The env and its steps, and the overrides that each take one part away. "" takes none.
UNPROVEN = "ppo.stagger=false model.normalise_values=false"
PPO_PARTS = {
    Row("MountainCarContinuous-v0", 100_000, 100): ("", "ppo.noise_repeat=1"),
    Row("Swimmer-v5", 300_000, 20): (
        *("", "ppo.gamma=0.993", "ppo.recompute_every=null", "model.critic_norm=false", UNPROVEN),
    ),
    Row("Walker2d-v5", 1_000_000, 20): ("", UNPROVEN),
    Row("Ant-v5", 300_000, 20): ("", "ppo.adaptive_kl=null"),
    Row("inventory:Inventory", 1_000_000, 100): ("", "ppo.gamma=0.999", "model.hurdle=false"),
}
SAC_PARTS = {
    Row("HalfCheetah-v5", 30_000, 20): (
        *("", "sac.n_steps=3", "sac.scale_rewards=false", "model.critic_norm=false"),
        *("sac.updates_per_step=1 sac.policy_every=1", "sac.entropy_per_value=-1"),
    ),
    Row("Ant-v5", 40_000, 20): (
        *("", "sac.n_steps=1", "sac.group_lasso=0", "model.critic_norm=false"),
        "sac.updates_per_step=1 sac.policy_every=1",
    ),
    Row("Hopper-v5", 100_000, 20): ("", "sac.clipped_double_q=true"),
    Row("MountainCarContinuous-v0", 15_000, 100): ("", "sac.noise_repeat=1"),
}
TABLES["ablations"] = [
    row._replace(overrides=f"{algo} {change}".strip())
    for algo, parts in (("", PPO_PARTS), ("algo=sac", SAC_PARTS))
    for row, changes in parts.items()
    for change in changes
]


def returns_of(row: Row, seed: int) -> tuple[float, float]:
    """The mean test returns of one run's best checkpoint, and of its last."""
    folder, task = Bench("defaults").folder, ["task=gym", f"env.id={row.env}"]
    if row.env == "inventory:Inventory":
        shutil.copy(inventory.__file__, folder)
        inventory.made_up_demand().to_parquet(folder / "demand.parquet")
        task = list(SHOP)
    settings = [*task, *row.overrides.split(), f"train.total_steps={row.steps}", f"seed={seed}"]
    test = [f"eval.episodes={row.test_episodes}", "eval.baselines=false"]
    test += ["eval.replay=false", "eval.explain=false"]
    with chdir(folder), open("log.txt", "w") as log, redirect_stdout(log), redirect_stderr(log):
        summary = tidyrl.train(overrides=[*settings, "out=run"]).summary
        best = tidyrl.evaluate("run/best", test).metrics["return_mean"]
        if summary["best"]["step"] == summary["steps"]:
            return best, best
        return best, tidyrl.evaluate("run/final", test).metrics["return_mean"]


def line(row: Row, returns: list[tuple[float, float]]) -> str:
    best, last = zip(*returns, strict=True)
    median, each = statistics.median(best), ", ".join(f"{value:,.5g}" for value in best)
    target = "" if row.target is None else f"{row.target:,}"
    if row.target is not None and median < row.target:
        target += " (missed)"
    cells = (row.env, f"{row.steps:,}", f"{median:,.5g}", each, f"{statistics.median(last):,.5g}")
    return f"| {' | '.join(cells)} | {target} |"


def print_tables(wanted: set[str]) -> None:
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        runs = {
            (name, row): [pool.submit(returns_of, row, seed) for seed in SEEDS]
            for name, rows in TABLES.items()
            for row in rows
            if wanted & {name, f"{name}/{row.env}"}
        }
        print("| Table | Env | Steps | Best checkpoint | Its seeds | Last checkpoint | Target |")
        print("|---" * 7 + "|")
        for (name, row), futures in runs.items():
            title = row.overrides if name == "ablations" else name
            print(f"| {title} {line(row, [run.result() for run in futures])}", flush=True)


def print_times() -> None:
    for env in ("Hopper-v5", "Ant-v5"):
        task = ["task=gym", f"env.id={env}", "sac.learning_starts=100", "train.total_steps=6200"]
        ours, plain = (Side([*task, f"algo={algo}"]) for algo in ("sac", "plain_sac"))
        ratios = (b / a for a, b in race(ours, plain, Bench("defaults").folder))
        print(f"On {env}, a step of algo=sac takes {spread(ratios)} of plain_sac's time.")


if __name__ == "__main__":
    os.environ["NUMBA_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    wanted = set(sys.argv[1:] or ("ppo", "former", "sac", "time"))
    print_tables(wanted)
    if "time" in wanted:
        print_times()
