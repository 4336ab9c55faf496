"""Benchmarks drive the real command line, each in a new folder below outputs/bench."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
SEEDS = (0, 1, 2)
RELEASE = "f92b5ec"
# Plain PPO as task=gym set it in release f92b5ec. Figures that compare other things keep to it.
FORMER = (
    *("algo=plain_ppo", "model.log_std=-0.5", "ppo.lr=1e-3", "ppo.gamma=0.98"),
    *("ppo.gae_lambda=0.92", "ppo.rollout_steps=128", "ppo.minibatch_size=128"),
    "ppo.entropy_coef=0.002",
)


def two_at_a_time(job: Callable, items: Iterable) -> list:
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(job, items))


def extract(commit: str, folder: Path) -> Path:
    """That commit's code, as a folder for PYTHONPATH."""
    folder.mkdir()
    subprocess.run(
        ["tar", "-x"],
        input=subprocess.check_output(["git", "archive", commit], cwd=ROOT),
        cwd=folder,
        check=True,
    )
    return folder / "src"


@cache
def released(bench: "Bench") -> Path:
    """RELEASE's code. With today's base class, it steps a compiled env as a batch env."""
    source = extract(RELEASE, bench.folder / "release")
    shutil.copy(ROOT / "src/tidyrl/envs/batch.py", source / "tidyrl/envs")
    return source


def other_peoples_envs() -> Path:
    """The packages of peers/packages.txt, as a folder for PYTHONPATH."""
    target = ROOT / "outputs/peers/packages/site-packages"
    if not target.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target]
        subprocess.run([*pip, "-r", ROOT / "benchmarks/peers/packages.txt"], check=True)
    return target


class Bench:
    def __init__(self, name: str) -> None:
        Path("outputs/bench").mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir="outputs/bench")).resolve()

    def start(self, *arguments: str) -> subprocess.Popen:
        with (self.folder / "log.txt").open("a") as log:
            command = [sys.executable, "-m", "tidyrl", *arguments]
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def run(self, *arguments: str) -> float:
        """Returns the wall time in seconds."""
        start = time.perf_counter()
        if self.start(*arguments).wait():
            sys.exit(f"tidyrl {' '.join(arguments)} failed: see {self.folder / 'log.txt'}")
        return time.perf_counter() - start

    def read(self, path: str) -> dict[str, Any]:
        return json.loads((self.folder / path).read_text())

    def train(self, out: str, *arguments: str) -> dict[str, Any]:
        seconds = self.run("train", *arguments, f"out={out}")
        return self.read(f"{out}/summary.json") | {"wall": seconds}

    def test(self, run: str, *arguments: str) -> dict[str, Any]:
        quick = ("eval.replay=false", "eval.baselines=false", "eval.explain=false")
        out = tempfile.mkdtemp(prefix=f"{run}-test-", dir=self.folder)
        self.run("evaluate", f"checkpoint={run}", *quick, *arguments, f"out={out}")
        return self.read(f"{out}/metrics.json") | {"out": out}
