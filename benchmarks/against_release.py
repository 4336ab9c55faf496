"""The default pipeline, and starting up, beside an earlier release in the same libraries."""

import json
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from statistics import median

from clock import ROUNDS, TIDYRL, Timed, spread, timed
from common import ROOT, SEEDS, Bench, extract

RELEASE = "f8f5b2a"
TARGET = 1.8


@cache
def _sides(bench: Bench) -> list[dict[str, str]]:
    """The variables that choose today's code, and the release's."""
    sources = ROOT / "src", extract(RELEASE, bench.folder / "release")
    return [{"PYTHONPATH": str(each)} for each in sources]


def _project(bench: Bench, side: dict[str, str]) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="project-", dir=bench.folder))
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    timed([*TIDYRL, "init", folder], bench.folder, side)
    return folder


def pipeline(bench: Bench) -> str:
    """`dvc repro` in a new project, once for each seed. Returns a row of the table."""
    dvc, sides = (sys.executable, "-m", "dvc"), _sides(bench)
    short = ("train.total_steps=1", "train.validation_episodes=1", "out=compile")
    for side in sides:
        folder = _project(bench, side)
        timed([*TIDYRL, "train", *short], folder, side)
        timed([*TIDYRL, "evaluate", "checkpoint=compile", "eval.episodes=2"], folder, side)
    runs: list[list[Timed]] = [[], []]
    for seed in SEEDS:
        for side, name, times in zip(sides, ("today", RELEASE), runs, strict=True):
            params = (folder := _project(bench, side)) / "params.yaml"
            params.write_text(params.read_text().replace("\nseed: 0", f"\nseed: {seed}"))
            times.append(timed([*dvc, "repro"], folder, side))
            score = json.loads((folder / "artifacts/eval/metrics.json").read_text())["score_mean"]
            print(f"{name}, seed {seed}: {times[-1].seconds:.0f} s, test {score:.1f}", flush=True)
    ratio = spread(old.seconds / new.seconds for new, old in zip(*runs, strict=True))
    seconds = ", ".join(f"{median(each.seconds for each in side):.0f} s" for side in runs)
    peaks = ", ".join(f"{max(each.megabytes for each in side):,.0f}" for side in runs)
    return f"| The default pipeline | {RELEASE} | {TARGET} | {ratio} | {seconds} | {peaks} |"


def start_up(bench: Bench) -> None:
    tiny = [*TIDYRL, "train", "task=cartpole", "train.total_steps=256", "out=tiny"]
    places = [(_project(bench, side), side) for side in _sides(bench)]
    _, *pairs = [[timed(tiny, *place) for place in places] for _ in range(1 + 2 * ROUNDS)]
    new, old = zip(*pairs, strict=True)
    print(f"A tiny run takes {spread(a.seconds / b.seconds for a, b in pairs)} of {RELEASE}'s time")
    for name, side in (("today", new), (RELEASE, old)):
        print(f"  {name}: {spread(each.seconds for each in side)} s, {side[-1].megabytes:.0f} MB")
    refused = ["sh", "-c", '"$@"; test $? = 2', "-", *TIDYRL, "train", "ppo.lr=fast"]
    for name, command in (("--help", [*TIDYRL, "--help"]), ("A config error", refused)):
        print(f"{name}: {spread(timed(command, bench.folder).seconds for _ in range(ROUNDS))} s")
    imports = "pass"
    for module in (
        "torch",
        "numba",
        "mlflow.store.tracking.sqlalchemy_store",
        "mlflow.onnx, onnx, onnxruntime",
    ):
        imports += f"; import {module}"
        alone = f"import gc, os; gc.disable(); {imports}; os._exit(0)"
        best = min(timed([sys.executable, "-c", alone], bench.folder) for _ in range(ROUNDS))
        print(f"Imports alone, up to {module}: {best.seconds:.2f} s, {best.megabytes:.0f} MB")
