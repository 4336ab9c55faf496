"""Speed beside other libraries and an earlier release, on the same networks and batches."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from clock import ROUNDS, TIDYRL, Timed, pace, spread, timed
from common import RELEASE, ROOT, Bench, other_peoples_envs, released

ACTIVITIES = ("env", "acting", "update", "tracking", "checkpoints")


@dataclass(frozen=True)
class Workload:
    envs: int
    rollout: int
    minibatch: int
    epochs: int
    task: str = "cartpole"
    lstm: bool = False
    device: str = "cpu"
    # Further keys of tidyrl's.
    more: Mapping[str, Any] = field(default_factory=dict)

    @property
    def iteration(self) -> int:
        return self.envs * self.rollout

    def arguments(self, steps: int) -> list[str]:
        """Threads and workers are left to tidyrl."""
        keys = {
            "task": self.task,
            "device": self.device,
            "env.num_envs": self.envs,
            "ppo.rollout_steps": self.rollout,
            "ppo.minibatch_size": self.minibatch,
            "ppo.epochs": self.epochs,
        } | _lengths(steps)
        if self.lstm:
            keys |= {"model.memory": "lstm", "model.hidden": [64], "ppo.sequence_length": 32}
        return [f"{key}={value}" for key, value in (keys | self.more).items()]


@dataclass(frozen=True)
class Replay:
    """An off-policy workload: one env, and the RL Zoo's networks, batches and updates."""

    algo: str
    task: str
    env: str
    lr: float
    learning_starts: int
    rollout: int
    updates_per_step: float
    minibatch: int
    # The steps of a short run, which is just past `learning_starts`.
    iteration: int
    more: Mapping[str, Any] = field(default_factory=dict)

    def arguments(self, steps: int) -> list[str]:
        own = {
            "lr": self.lr,
            "learning_starts": self.learning_starts,
            "rollout_steps": self.rollout,
            "updates_per_step": self.updates_per_step,
            "minibatch_size": self.minibatch,
            "buffer_size": 100_000,
        }
        keys = {
            "task": self.task,
            "algo": self.algo,
            "env.num_envs": 1,
            "model.hidden": "[256,256]",
        }
        keys |= {f"{self.algo}.{key}": value for key, value in own.items()} | _lengths(steps)
        return [f"{key}={value}" for key, value in (keys | self.more).items()]


def _lengths(steps: int) -> dict[str, int]:
    return {
        "train.total_steps": steps,
        "train.validation_episodes": 1,
        "train.validate_every": steps,
        "train.checkpoint_every": 50_000,
    }


@dataclass(frozen=True)
class Race:
    title: str
    work: Workload | Replay
    peer: str
    target: float | None
    # The iterations of our long run and of the peer's. Each lasts ten seconds or more.
    ours: int
    theirs: int
    threads: int = 2  # Stable-Baselines3's quicker setting of 1 and 2


SMALL, WIDE = Workload(8, 32, 256, 20), Workload(256, 64, 2048, 2)
LSTM, PONG = Workload(8, 32, 256, 10, lstm=True), Workload(8, 128, 256, 4, "atari")
DQN = Replay("dqn", "cartpole", "CartPole-v1", 2.3e-3, 1000, 256, 0.5, 64, iteration=1280)
SAC = Replay("sac", "pendulum", "Pendulum-v1", 1e-3, 100, 1, 1, 256, iteration=256)
CARTPOLE = {"env.id": "batch_cartpole:CartPole"}
# The shapes of RLtools' own benchmark.
PENDULUM = {
    "env.id": "batch_pendulum:Pendulum",
    "model.hidden": "[64,64]",
    "model.activation": "relu",
}
TINY_PPO = Workload(4, 1024, 256, 2, "pendulum", more=PENDULUM)
TINY_SAC = replace(SAC, minibatch=100, more=PENDULUM)
MINIGRID = {"env.id": "minigrid:MiniGrid-Empty-5x5-v0", "env.observe": "[image]"}
RACES = {
    "small": Race("CartPole 8x32", SMALL, "sb3", 10, 1600, 120, threads=1),
    "wide": Race("CartPole 256x64", WIDE, "sb3", 2.8, 100, 30),
    "small_compiled": Race(
        "8x32, compiled", replace(SMALL, more=CARTPOLE), "rejax_ppo", 2.5, 4000, 2000
    ),
    "wide_compiled": Race(
        "256x64, compiled", replace(WIDE, more=CARTPOLE), "rejax_ppo", 2, 600, 300
    ),
    "tiny_ppo": Race("RLtools' PPO shape", TINY_PPO, RELEASE, 12, 2500, 200),
    "tiny_sac": Race("RLtools' SAC shape", TINY_SAC, RELEASE, 3, 400, 120),
    "minigrid": Race(
        "MiniGrid's images", Workload(8, 128, 256, 4, more=MINIGRID), RELEASE, 2, 60, 30
    ),
    "pong_before": Race("Pong", PONG, RELEASE, 1, 6, 6),
    "lstm_before": Race("CartPole with an LSTM", LSTM, RELEASE, 1, 700, 600),
    "dqn_before": Race("DQN on CartPole", DQN, RELEASE, 1, 50, 40),
    "sac_before": Race("Wide SAC on Pendulum", SAC, RELEASE, 1, 16, 12),
    "lstm": Race("CartPole with an LSTM", LSTM, "sb3", None, 700, 30, threads=1),
    "pong": Race("Pong", PONG, "sb3", None, 6, 6),
    "dqn": Race("DQN on CartPole", DQN, "sb3", None, 50, 12, threads=1),
    "sac": Race("Wide SAC on Pendulum", SAC, "sb3", None, 16, 6),
    "sac_sbx": Race("Wide SAC on Pendulum", SAC, "sbx_sac", None, 16, 14),
    "cuda": Race("Pong on a GPU", replace(PONG, device="cuda"), "sb3", None, 40, 30),
    "cuda_wide": Race("256x64 on a GPU", replace(WIDE, device="cuda"), "sb3", None, 100, 60),
}


def run_ours(bench: Bench, work: Workload | Replay, steps: int, *settings: str) -> Timed:
    command = [*TIDYRL, "train", *work.arguments(steps), *settings, "out=run"]
    return timed(command, bench.folder, {"PYTHONPATH": str(other_peoples_envs())})


def run_release(bench: Bench, race: Race, steps: int) -> Timed:
    paths = os.pathsep.join(map(str, (released(bench), other_peoples_envs())))
    command = [*TIDYRL, "train", *race.work.arguments(steps), "out=released_run"]
    return timed(command, bench.folder, {"PYTHONPATH": paths})


def peers_python(name: str) -> Path:
    """In an environment of its own, with what peers/NAME.txt lists."""
    venv, wanted = ROOT / "outputs/peers" / name, ROOT / f"benchmarks/peers/{name}.txt"
    installed = venv / wanted.name
    if not installed.exists() or installed.read_bytes() != wanted.read_bytes():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "--quiet", "-r", wanted], check=True)
        shutil.copy(wanted, venv)
    return venv / "bin/python"


def run_peer(bench: Bench, race: Race, steps: int) -> Timed:
    work = json.dumps(asdict(race.work) | {"steps": steps, "threads": race.threads})
    script = "off_policy" if isinstance(race.work, Replay) else race.peer
    return timed(
        [peers_python(race.peer), ROOT / f"benchmarks/peers/{script}.py", work], bench.folder
    )


def hold(bench: Bench, race: Race) -> str:
    """Prints where our time went, and returns a row of the table."""
    ours = partial(run_ours, bench, race.work)
    theirs = partial(run_release if race.peer == RELEASE else run_peer, bench, race)
    few, pairs = race.work.iteration, []
    ours(few), theirs(few)  # These compile, and bring the files into memory.
    for _ in range(ROUNDS):
        pairs.append((pace(ours, few, few * race.ours), pace(theirs, few, few * race.theirs)))
    summary = bench.read("run/summary.json")
    micros = {
        name: round(summary["seconds"][name] / summary["steps"] * 1e6, 2) for name in ACTIVITIES
    }
    print(f"{race.title}, our microseconds a step: {micros}")
    ratio = spread(mine.steps_per_s / peers.steps_per_s for mine, peers in pairs)
    sides = list(zip(*pairs, strict=True))
    speeds = ", ".join(f"{median(run.steps_per_s for run in side):,.0f}" for side in sides)
    peaks = ", ".join(f"{max(run.megabytes for run in side):,.0f}" for side in sides)
    return f"| {race.title} | {race.peer} | {race.target or ''} | {ratio} | {speeds} | {peaks} |"
