"""A user's own method, in turns with torch and with ours.

Arguments choose among the rows.
"""

import shutil
import sys
import tempfile
from statistics import median

from clock import ROUNDS, TIDYRL, spread, timed
from common import ROOT, Bench
from races import RACES
from turns import Side, race

OWN = ("model.encoder=residual:Residual", "ppo.extra_losses=[value_head:ValueHead]")

bench = Bench("compiler")
for example in ("residual", "value_head", "td3"):
    shutil.copy(ROOT / f"examples/{example}.py", bench.folder)


def report(title: str, first: Side, second: Side) -> None:
    pairs = race(first, second, bench.folder)
    speeds = ", ".join(f"{median(side):,.0f}" for side in zip(*pairs, strict=True))
    print(f"| {title} | {spread(a / b for a, b in pairs)} | {speeds} |", flush=True)


def arguments_of(name: str, iterations: int) -> list[str]:
    work = RACES[name].work
    return work.arguments(iterations * work.iteration)


def first_run() -> None:
    tiny, extra = [*TIDYRL, "train", "task=cartpole", "train.total_steps=256", "out=tiny"], []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (timed(tiny, bench.folder, {"NUMBA_CACHE_DIR": cache}) for _ in range(2))
        extra.append(cold.seconds - warm.seconds)
    print(f"With empty caches, a run takes {spread(extra, '.1f')} s longer.")


names = sys.argv[1:] or ["own", "td3", "first"]
print("| Workload | Ratio | Steps/s |\n|---|---|---|")
if "own" in names:
    settings = [*arguments_of("small", 155), *OWN]
    report("Residual, against torch", Side(settings), Side([*settings, "ppo.fast_path=false"]))
if "td3" in names:
    sac = arguments_of("sac", 12)
    td3 = [setting.replace("algo=sac", "algo=td3:TD3").replace("sac.", "td3.") for setting in sac]
    report("TD3, against SAC", Side(td3), Side(sac))
if "first" in names:
    first_run()
