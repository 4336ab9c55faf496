"""Runs that are killed at a random moment, and then rerun. Arguments name algorithms."""

import random
import subprocess
import sys
from functools import partial

from common import Bench, two_at_a_time

# How many are killed, and their settings.
RUNS = {
    "ppo": (20, "train.total_steps=7e5 train.checkpoint_every=3e4"),
    "dqn": (
        6,
        "task=cartpole dqn.buffer_size=1e4 train.total_steps=4e4 train.checkpoint_every=256",
    ),
    "sac": (6, "task=pendulum sac.buffer_size=1e3 train.total_steps=3e3 train.checkpoint_every=64"),
    "bc": (
        6,
        "task=cartpole bc.demonstrations=demos train.total_steps=5e6 train.checkpoint_every=4e4",
    ),
}

bench = Bench("kills")


def kill_and_rerun(run: list[str], unbroken: dict, index: int) -> bool:
    """The moment is in the later part of the run, which is not spent on imports."""
    start = unbroken["wall"] - unbroken["seconds"]["this_process"] - 2
    moment, out = random.Random(index).uniform(start, unbroken["wall"]), f"{run[0][5:]}{index}"
    while True:
        process = bench.start("train", *run, f"out={out}")
        try:
            process.wait(moment)
        except subprocess.TimeoutExpired:
            break
        moment *= 0.9  # It finished first, so this was no test.
    process.kill()
    process.wait()
    summary = bench.train(out, *run)
    same = summary["weights_sha256"] == unbroken["weights_sha256"]
    verdict = "identical" if same else "DIFFERENT"
    print(
        f"killed at {moment:4.1f} s, resumed from {summary['resumed_from']:>9,}: {verdict}",
        flush=True,
    )
    return same


different = 0
for algo in sys.argv[1:] or RUNS:
    kills, settings = RUNS[algo]
    run = [f"algo={algo}", *settings.split(), "train.validation_episodes=8"]
    if "demos" in settings:
        bench.run("record", "task=cartpole", "policy=random", "out=demos")
    bench.train("compile", *run, "train.total_steps=1")
    unbroken = bench.train(algo, *run)
    print(f"The unbroken run of {algo} took {unbroken['wall']:.0f} s.", flush=True)
    identical = sum(two_at_a_time(partial(kill_and_rerun, run, unbroken), range(kills)))
    print(f"{identical} of {kills} ended identical to the unbroken run.")
    different += kills - identical
sys.exit(different > 0)
