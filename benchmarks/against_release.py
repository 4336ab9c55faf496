"""The first run, and starting up, beside an earlier release."""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from clock import ROUNDS, TIDYRL, Timed, spread, timed
from common import RELEASE, ROOT, SEEDS, Bench, released

# The time that each may take, as a share of the release's.
TARGET = 0.6


def _sides(bench: Bench) -> list[dict[str, str]]:
    """The variables that choose today's code, and the release's."""
    return [{"PYTHONPATH": str(source)} for source in (ROOT / "src", released(bench))]


def _project(bench: Bench, side: dict[str, str]) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="project-", dir=bench.folder))
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    timed([*TIDYRL, "init", folder], bench.folder, side)
    return folder


def _make_run(bench: Bench, commit: str, seed: int) -> Timed:
    """In a fresh clone, with nothing compiled. pip keeps its downloads."""
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        clone = Path(folder, "clone")
        subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
        subprocess.run(["git", "checkout", "--quiet", commit], cwd=clone, check=True)
        params = clone / "params.yaml"
        params.write_text(params.read_text().replace("\nseed: 0", f"\nseed: {seed}"))
        cache = {"XDG_CACHE_HOME": f"{folder}/cache", "PIP_CACHE_DIR": _pips_cache()}
        spent = timed(["make", "run", f"PYTHON={sys._base_executable}"], clone, cache)
        score = json.loads((clone / "artifacts/eval/metrics.json").read_text())["score_mean"]
    print(f"{commit}, seed {seed}: {spent.seconds:.0f} s, test {score:.1f}", flush=True)
    return spent


def _pips_cache() -> str:
    return subprocess.getoutput(f"{shlex.quote(sys.executable)} -m pip cache dir")


def first_run(bench: Bench) -> str:
    """`make run`, once for each seed. Returns a row of the table."""
    pairs = [[_make_run(bench, commit, seed) for commit in ("HEAD", RELEASE)] for seed in SEEDS]
    return _row("`make run` from a fresh clone", pairs)


def _row(title: str, pairs: list[list[Timed]]) -> str:
    ratio, sides = (
        spread(new.seconds / old.seconds for new, old in pairs),
        list(zip(*pairs, strict=True)),
    )
    seconds = ", ".join(f"{median(run.seconds for run in side):.1f} s" for side in sides)
    peaks = ", ".join(f"{max(run.megabytes for run in side):,.0f}" for side in sides)
    return f"| {title}: its time | {RELEASE} | at most {TARGET} | {ratio} | {seconds} | {peaks} |"


def start_up(bench: Bench) -> str:
    tiny = [*TIDYRL, "train", "task=cartpole", "train.total_steps=256", "out=tiny"]
    places = [(_project(bench, side), side) for side in _sides(bench)]
    _, *pairs = [[timed(tiny, *place) for place in places] for _ in range(1 + 2 * ROUNDS)]
    refused = ["sh", "-c", '"$@"; test $? = 2', "-", *TIDYRL, "train", "ppo.lr=fast"]
    for name, command in (("--help", [*TIDYRL, "--help"]), ("A config error", refused)):
        print(f"{name}: {spread(timed(command, bench.folder).seconds for _ in range(ROUNDS))} s")
    alone = "import gc, os; gc.disable(); import torch, numba; os._exit(0)"
    best = min(timed([sys.executable, "-c", alone], bench.folder) for _ in range(ROUNDS))
    print(f"Importing torch and numba alone: {best.seconds:.2f} s, {best.megabytes:.0f} MB")
    return _row("A tiny warm run", pairs)
