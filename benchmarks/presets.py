"""Each Gymnasium preset's mean test return, as the median of three seeds. Arguments name tasks."""

import shutil
import statistics
import sys

from common import ROOT, SEEDS, Bench

BARS = {
    "cartpole": 495,
    "cartpole_novel": 475,
    "pendulum": -200,
    "acrobot": -85,
    "lunarlander": 230,
    "hopper": 2000,
    "cartpole algo=a2c:A2C": 475,
}

print("| task | steps | seeds 0, 1, 2 | median | bar |\n|---|---|---|---|---|")
for task in sys.argv[1:] or BARS:
    bench, settings = Bench("presets"), f"task={task}".split()
    shutil.copy(ROOT / "examples/a2c.py", bench.folder)
    steps = max(bench.train(f"seed{n}", *settings, f"seed={n}")["steps"] for n in SEEDS)
    returns = [bench.test(f"seed{n}")["return_mean"] for n in SEEDS]
    median, each = statistics.median(returns), ", ".join(f"{value:.1f}" for value in returns)
    missed = "" if median >= BARS[task] else " (missed)"
    print(f"| {task} | {steps:,} | {each} | {median:.1f} | {BARS[task]}{missed} |", flush=True)
