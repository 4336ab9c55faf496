"""Twenty one-minute runs of the default task, each killed at a random moment and then rerun."""

import random
import subprocess
import sys

from common import Bench, two_at_a_time

KILLS = 20
RUN = ("train.total_steps=7e5", "train.checkpoint_every=3e4", "train.validation_episodes=8")

bench = Bench("kills")
bench.train("compile", *RUN, "train.total_steps=1")
unbroken = bench.train("unbroken", *RUN)
print(f"The unbroken run took {unbroken['wall']:.0f} s.", flush=True)


def kill_and_rerun(index: int) -> bool:
    moment, out = random.Random(index).uniform(0, unbroken["wall"]), f"killed{index}"
    while True:
        process = bench.start("train", *RUN, f"out={out}")
        try:
            process.wait(moment)
        except subprocess.TimeoutExpired:
            break
        moment *= 0.9  # It finished first, so this was no test.
    process.kill()
    process.wait()
    summary = bench.train(out, *RUN)
    same = summary["weights_sha256"] == unbroken["weights_sha256"]
    verdict = "identical" if same else "DIFFERENT"
    print(
        f"killed at {moment:4.1f} s, resumed from {summary['resumed_from']:>7,}: {verdict}",
        flush=True,
    )
    return same


identical = sum(two_at_a_time(kill_and_rerun, range(KILLS)))
print(f"{identical} of {KILLS} ended identical to the unbroken run.")
sys.exit(identical < KILLS)
