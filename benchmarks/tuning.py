"""Search, against release f92b5ec's 20 full trials and against random search.

`python benchmarks/tuning.py [tasks | null]` runs one part alone. It counts steps, and not time.
"""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import yaml
from common import FORMER, Bench, extract, two_at_a_time

RELEASE = "f92b5ec"
SEARCHES, NULL_SEARCHES = 5, 40
# On Acrobot a seed may not learn at all, which moves a mean of five by 80.
SCORING_SEEDS = {"CartPole": 5, "Acrobot": 20, "Pendulum": 5}
# Each has too few steps for just any setting to solve it.
TASKS = {
    "CartPole": ("task=gym", "env.id=CartPole-v1", "train.total_steps=10240"),
    "Acrobot": ("task=gym", "env.id=Acrobot-v1", "train.total_steps=20480"),
    "Pendulum": ("task=pendulum", "train.total_steps=40960"),
}
# What the release's task=gym set, less the keys that are searched.
SEARCHED = ("ppo.lr", "ppo.gae_lambda", "ppo.entropy_coef")
AS_RELEASED = [setting for setting in FORMER if not setting.startswith(SEARCHED)]
RANDOM = ("hydra/sweeper/sampler=random", "hydra.sweeper.n_trials=10", "hydra.sweeper.rungs=[]")
# `salt` changes which training episodes come, and nothing about how good they are to learn from.
TOY = """
import gymnasium
import numpy as np


class Sign(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (4,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, salt=0):
        self.salt = salt

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rng, self.left = np.random.default_rng([seed, self.salt]), 16
        return self.draw(), {}

    def draw(self):
        self.seen = self.rng.normal(size=4).astype(np.float32)
        return self.seen

    def step(self, action):
        reward, self.left = float(action == (self.seen.sum() > 0)), self.left - 1
        return self.draw(), reward, not self.left, False, {}
"""


def install_release() -> dict[str, str]:
    """The environment variables that run it, with the Optuna that it had."""
    folder = Bench("tuning-release").folder
    packages = ["hydra-optuna-sweeper==1.3.0", "optuna==2.10.1", "cmaes"]
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder / "site"]
    subprocess.run([*pip, *packages], check=True)
    paths = [extract(RELEASE, folder / "release"), folder / "site"]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}


def full_trials(bench: Bench, search: list[str], release: dict[str, str]) -> dict:
    command = [sys.executable, "-m", "tidyrl", *search, "out=full"]
    with (bench.folder / "log.txt").open("a") as log:
        subprocess.run(command, cwd=bench.folder, env=release, stdout=log, stderr=log, check=True)
    folder = bench.folder / "full"
    found = yaml.safe_load((folder / ".hydra/optimization_results.yaml").read_text())
    steps = sum(json.loads(path.read_text())["steps"] for path in folder.glob("*/summary.json"))
    return {"best": found["best_params"], "trial_steps": steps}


def race(name: str, number: int, release: dict[str, str]) -> dict[str, tuple[int, float]]:
    """By method: its steps before any finals, and its choice's test score on unseen seeds."""
    bench, task = Bench(f"tuning-{name}"), [*TASKS[name], "train.validation_episodes=8"]
    search = ["train", "-m", "+space=ppo", *task, f"seed={number}"]
    search.append(f"hydra.sweeper.sampler.seed={number}")
    found = {"full": full_trials(bench, search, release)}
    pinned = AS_RELEASED if "task=gym" in task else []
    for method, options in (("ours", ()), ("random", RANDOM)):
        bench.run(*search, *pinned, *options, f"out={method}")
        found[method] = bench.read(f"{method}/search.json")
    first, results = 5000 + 10 * number, {}
    for method, result in found.items():
        best = [f"{key}={value}" for key, value in result["best"].items()]
        seeds = f"seed=range({first},{first + SCORING_SEEDS[name]})"
        bench.run("train", "-m", *task, *pinned, *best, seeds, f"out={method}-scored")
        quick = ("eval.episodes=30", "eval.replay=false", "eval.baselines=false")
        bench.run("evaluate", f"checkpoint={method}-scored", *quick, f"out={method}-tests")
        tests = (bench.folder / f"{method}-tests").glob("*/metrics.json")
        score = statistics.mean(json.loads(path.read_text())["return_mean"] for path in tests)
        results[method] = result["trial_steps"], round(score, 1)
    print(f"{name}, search {number}: {results}", flush=True)
    return results


def tasks() -> None:
    release = install_release()
    cases = [(name, number) for number in range(SEARCHES) for name in TASKS]
    results = dict(zip(cases, two_at_a_time(lambda case: race(*case, release), cases), strict=True))
    print("\n| Task | Steps, as a share | Search | 20 full trials | Random search |")
    print("|---|---|---|---|---|")
    for name in TASKS:
        races = [results[name, number] for number in range(SEARCHES)]
        cells = [f"{statistics.median(r['ours'][0] / r['full'][0] for r in races):.0%}"]
        for method in ("ours", "full", "random"):
            scores = sorted(result[method][1] for result in races)
            cells.append(f"{statistics.median(scores):.1f} ({scores[0]:.0f} to {scores[-1]:.0f})")
        print(f"| {name} | {' | '.join(cells)} |")


def null_search(number: int) -> bool:
    bench = Bench("tuning-null")
    Path(bench.folder, "toy.py").write_text(TOY)
    bench.run(
        *("train", "-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "out=search"),
        *("task=gym", "env.id=toy:Sign", "env.kwargs.salt=range(1,1000000)", *FORMER),
        *("env.validation.kwargs.salt=0", "env.test.kwargs.salt=0"),
        *("env.num_envs=2", "ppo.rollout_steps=16", "ppo.epochs=2", "model.hidden=[8]"),
        *("train.total_steps=320", "train.validation_episodes=8"),
        # Each search has its own final seeds too, which begin at the next thousand.
        *(f"seed={1000 * number}", f"hydra.sweeper.sampler.seed={number}"),
    )
    result = bench.read("search/search.json")
    print(f"Null search {number}: {result['verdict']}", flush=True)
    return result["winner"] is not None


def null() -> None:
    winners = sum(two_at_a_time(null_search, range(NULL_SEARCHES)))
    print(f"Where no key matters, {winners} of {NULL_SEARCHES} searches declared a winner.")


if __name__ == "__main__":
    os.environ["NUMBA_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    for part in (tasks, null):
        if sys.argv[1:] in ([], [part.__name__]):
            part()
