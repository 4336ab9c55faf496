"""The compiler, in turns with the hand-written kernels of release f92b5ec, and with torch.

Arguments choose among the rows. A speed is the run's own `steps_per_s`, which includes its tracing.
"""

import shutil
import sys
import tempfile
from collections.abc import Sequence
from statistics import median

from clock import ROUNDS, TIDYRL, spread, timed
from common import ROOT, Bench, extract
from races import RACES

RELEASE = "f92b5ec"
# The iterations of each race, for about 15 seconds.
LENGTHS = {
    "small": 1700,
    "wide": 70,
    "small_batch": 2400,
    "wide_batch": 400,
    "lstm": 900,
    "dqn": 45,
    "sac": 16,
}
OWN = ("model.encoder=residual:Residual", "ppo.extra_losses=[value_head:ValueHead]")

bench = Bench("compiler")
for example in ("batch_cartpole", "residual", "value_head", "td3"):
    shutil.copy(ROOT / f"examples/{example}.py", bench.folder)
Side = tuple[Sequence[str], dict[str, str]]


def speed(arguments: Sequence[str], variables: dict[str, str]) -> float:
    timed([*TIDYRL, "train", *arguments, "out=run"], bench.folder, variables)
    steps_per_s = bench.read("run/summary.json")["steps_per_s"]
    shutil.rmtree(bench.folder / "run")
    return steps_per_s


def race(title: str, first: Side, second: Side, short: int) -> None:
    for arguments, variables in (first, second):  # These compile.
        speed([*arguments, f"train.total_steps={short}"], variables)
    pairs = [(speed(*first), speed(*second)) for _ in range(ROUNDS)]
    speeds = ", ".join(f"{median(side):,.0f}" for side in zip(*pairs, strict=True))
    print(f"| {title} | {spread(a / b for a, b in pairs)} | {speeds} |", flush=True)


def arguments_of(name: str, iterations: int) -> list[str]:
    return RACES[name].work.arguments(iterations * RACES[name].work.iteration)


def first_run() -> None:
    tiny, extra = [*TIDYRL, "train", "task=cartpole", "train.total_steps=256", "out=tiny"], []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (timed(tiny, bench.folder, {"NUMBA_CACHE_DIR": cache}) for _ in range(2))
        extra.append(cold.seconds - warm.seconds)
    print(f"With empty caches, a run takes {spread(extra, '.1f')} s longer.")


names = sys.argv[1:] or [*LENGTHS, "own", "td3", "first"]
released = {"PYTHONPATH": str(extract(RELEASE, bench.folder / "release"))}
print("| Workload | Ratio | Steps/s |\n|---|---|---|")
for name in (name for name in names if name in LENGTHS):
    settings = arguments_of(name, LENGTHS[name])
    race(RACES[name].title, (settings, {}), (settings, released), RACES[name].work.iteration)
if "own" in names:
    compiled, plain = ([*arguments_of("small", iterations), *OWN] for iterations in (600, 60))
    race("Residual, against torch", (compiled, {}), ([*plain, "ppo.fast_path=false"], {}), 256)
if "td3" in names:
    sac = arguments_of("sac", LENGTHS["sac"])
    td3 = [each.replace("algo=sac", "algo=td3:TD3").replace("sac.", "td3.") for each in sac]
    race("TD3, against SAC", (td3, {}), (sac, {}), 256)
if "first" in names:
    first_run()
