"""Speed beside Stable-Baselines3 and Rejax. Arguments choose among PARTS; `cuda` needs a GPU."""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
from common import Bench

PARTS = ("small", "wide", "pong", "start", "long")
ROUNDS = 3
HERE = Path(__file__).resolve().parent
BATCH_ENV = "env.id=batch_cartpole:CartPole"
SHARED = ("env.workers=1", "env.trainer_share=true")

# A run lasts some tens of seconds, so the slowest library takes fewer steps: `sb3_steps`.
# `threads` is Stable-Baselines3's quicker setting of 1 and 2.
SMALL = {"envs": 8, "rollout": 32, "minibatch": 256, "epochs": 20, "threads": 1}
WIDE = {"envs": 256, "rollout": 64, "minibatch": 2048, "epochs": 2, "threads": 2}
PONG = {"envs": 8, "rollout": 128, "minibatch": 256, "epochs": 4, "threads": 2}
WORKLOADS = {
    "small": SMALL | {"task": "cartpole", "steps": 399_360, "sb3_steps": 49_920},
    "wide": WIDE | {"task": "cartpole", "steps": 1_310_720, "sb3_steps": 655_360},
    "pong": PONG | {"task": "atari", "steps": 6_144, "sb3_steps": 6_144},
    "cuda": PONG | {"task": "atari", "steps": 20_480, "sb3_steps": 20_480, "device": "cuda"},
}


class Timed(NamedTuple):
    steps_per_s: float
    wall: float
    megabytes: float
    seconds: dict[str, float]


def finish(process: subprocess.Popen) -> tuple[float, float]:
    """Its wall time from now, and its peak memory with that of its workers."""
    start, peaks, ended = time.perf_counter(), {}, 0
    while not ended:
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children():
                peaks[child.pid] = max(peaks.get(child.pid, 0), child.memory_info().rss)
        for _ in range(20):
            time.sleep(0.05)
            ended, status, usage = os.wait4(process.pid, os.WNOHANG)
            if ended:
                break
    if status:
        sys.exit(f"{process.args} failed: see {bench.folder / 'log.txt'}")
    return time.perf_counter() - start, usage.ru_maxrss / 2**10 + sum(peaks.values()) / 2**20


def peer(name: str, work: dict) -> Timed:
    venv, wanted = Path("outputs/peers", name).resolve(), HERE / "peers" / f"{name}.txt"
    if not (venv / wanted.name).exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "--quiet", "-r", wanted], check=True)
        shutil.copy(wanted, venv)
    command = [venv / "bin/python", wanted.with_suffix(".py"), json.dumps({"device": "cpu"} | work)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    wall, megabytes = finish(process)
    seconds = json.loads(process.stdout.readlines()[-1])
    return Timed(work["steps"] / seconds["training"], wall, megabytes, seconds)


def ours(*arguments: str) -> Timed:
    """Tracking and checkpoints count as training. Validation, which the peers lack, does not."""
    wall, megabytes = finish(bench.start("train", *arguments, "out=run"))
    summary = bench.read("run/summary.json")
    seconds = summary["seconds"]
    training = seconds["learning"] + seconds["tracking"] + seconds["checkpoints"]
    return Timed(summary["steps"] / training, wall, megabytes, seconds)


def settings(work: dict) -> list[str]:
    keys = {
        "task": work["task"],
        "device": work.get("device", "cpu"),
        "env.num_envs": work["envs"],
        "ppo.rollout_steps": work["rollout"],
        "ppo.minibatch_size": work["minibatch"],
        "ppo.epochs": work["epochs"],
        "train.total_steps": work["steps"],
        "train.threads": 2,
        "train.validation_episodes": 1,
        "train.validate_every": work["steps"],
        "train.checkpoint_every": 50_000,
    }
    return [f"{key}={value}" for key, value in keys.items()]


def report(title: str, pairs: list[tuple[Timed, Timed]]) -> None:
    ratios = [mine.steps_per_s / theirs.steps_per_s for mine, theirs in pairs]
    print(f"{title}: {median(ratios):.2f}x, of {[round(each, 2) for each in ratios]}")
    for name, runs in zip(("tidyrl", "peer"), zip(*pairs, strict=True), strict=True):
        speed, peak = median(run.steps_per_s for run in runs), max(run.megabytes for run in runs)
        split = {key: round(median(run.seconds[key] for run in runs), 2) for key in runs[0].seconds}
        print(f"  {name}: {speed:,.0f} steps/s, {peak:,.0f} MB, seconds {split}", flush=True)


def race(name: str) -> None:
    work, with_sb3, with_rejax = WORKLOADS[name], [], []
    for _ in range(ROUNDS):
        mine = ours(*settings(work), *(SHARED if name == "wide" else ()))
        with_sb3.append((mine, peer("sb3", work | {"steps": work["sb3_steps"]})))
        if work["task"] == "cartpole":
            with_rejax.append((ours(*settings(work), BATCH_ENV), peer("rejax_ppo", work)))
    report(f"{name}, against Stable-Baselines3", with_sb3)
    if with_rejax:
        report(f"{name} with a compiled env, against Rejax", with_rejax)


def start_up() -> None:
    work = WORKLOADS["small"] | {"steps": 99_840}
    pairs = [(ours("task=cartpole").wall, peer("sb3", work).wall) for _ in range(ROUNDS)]
    share = median(mine / theirs for mine, theirs in pairs)
    print(f"task=cartpole takes {share:.2f} of Stable-Baselines3's wall time: {pairs}", flush=True)


def long_run() -> None:
    """Time per step and memory in each tenth of a run ten times the preset's length."""
    process, memory = (
        bench.start("train", "task=cartpole", "train.total_steps=998400", "out=run"),
        {},
    )
    while process.poll() is None:
        if saved := sorted(bench.folder.glob(".tidyrl/*/checkpoints/step-*[0-9]")):
            memory.setdefault(saved[-1].name, psutil.Process(process.pid).memory_info().rss >> 20)
        time.sleep(0.5)
    with (bench.folder / "run/curves.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["seconds/env"]]
    counted = ("env", "acting", "update", "tracking", "checkpoints")
    totals = [0, *(sum(float(row[f"seconds/{name}"]) for name in counted) for row in rows)]
    print("Seconds in each tenth:", [round(totals[n + 1] - totals[n], 2) for n in range(len(rows))])
    print("MB after each tenth:", list(memory.values()), flush=True)


bench = Bench("speed")
shutil.copy(HERE.parent / "examples/batch_cartpole.py", bench.folder)
bench.run("train", "task=cartpole", "train.total_steps=1")  # This creates the MLflow store.
os.environ["NUMBA_CACHE_DIR"] = str(bench.folder / "numba")
cold, warm = (ours(*settings(WORKLOADS["small"] | {"steps": 256}), BATCH_ENV) for _ in range(2))
print(f"Compiling took {cold.wall - warm.wall:.0f} s, once.", flush=True)
for part in sys.argv[1:] or PARTS:
    {"start": start_up, "long": long_run}.get(part, lambda part=part: race(part))()
