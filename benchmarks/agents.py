"""The presets for several agents, on test, with three seeds. Arguments choose among the rows."""

import json
import shutil
import statistics
import subprocess
import sys
from functools import partial

from common import ROOT, SEEDS, Bench, two_at_a_time
from races import peers_python

bench = Bench("agents")
for name in ("muted.py", "perfect.py"):
    shutil.copy(ROOT / "benchmarks" / name, bench.folder)
bench.run("build-env", "task=simple_spread", "out=spread")


def trained(task: str, seed: int, *settings: str) -> tuple[str, dict[str, float]]:
    out = f"{task}{seed}-{len(settings)}"
    summary = bench.train(out, f"task={task}", f"seed={seed}", "train.threads=1", *settings)
    return out, {"seconds on one core": summary["wall"]}


def game(task: str, seed: int, *others: str) -> dict[str, float]:
    out, figures = trained(task, seed)
    for opponent in ("random", *others):
        metrics = bench.test(out, f"eval.opponent={opponent}")
        for outcome in ("win", "draw", "loss"):
            figures[f"% {outcome} against {opponent}"] = 100 * metrics[f"{outcome}_rate"]
    return figures


def team(task: str, seed: int, *settings: str) -> dict[str, float]:
    out, figures = trained(task, seed, *settings)
    metrics = bench.test(out, "eval.baselines=true")
    return figures | {"return": metrics["return_mean"], "random": metrics["random"]["return_mean"]}


def peer(seed: int) -> dict[str, float]:
    """With the preset's own steps and settings, on the same test episodes."""
    shape = {"n_steps": 25, "batch_size": 200, "n_epochs": 10}
    rates = {"learning_rate": 2e-3, "gamma": 0.9, "gae_lambda": 0.92, "ent_coef": 0.01}
    work = {"seed": seed, "envs": 32, "steps": 160_000, "settings": shape | rates}
    work["test_seeds"] = bench.read("spread/env/splits.json")["test"]
    command = [python, ROOT / "benchmarks/peers/sb3_spread.py", json.dumps(work)]
    return {"return": float(subprocess.check_output(command, text=True).split()[-1])}


ROWS = {
    "tictactoe": lambda seed: game("tictactoe", seed, "perfect:play"),
    "connect_four": partial(game, "connect_four"),
    "simple_spread": partial(team, "simple_spread"),
    "sb3": peer,
    "speaker_listener": partial(team, "speaker_listener"),
    "muted": lambda seed: team("speaker_listener", seed, "env.wrappers=[muted:Muted]"),
}
names = sys.argv[1:] or list(ROWS)
python = "sb3" in names and peers_python("sb3_spread")
jobs = [(name, seed) for name in names for seed in SEEDS]
results = dict(zip(jobs, two_at_a_time(lambda job: ROWS[job[0]](job[1]), jobs), strict=True))
print("| run | figure | seeds 0, 1, 2 | median |\n|---|---|---|---|")
for name in names:
    for figure in results[name, 0]:
        values = [results[name, seed][figure] for seed in SEEDS]
        each = ", ".join(f"{value:.1f}" for value in values)
        print(f"| {name} | {figure} | {each} | {statistics.median(values):.1f} |")
