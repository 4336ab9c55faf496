"""The first 500,000 steps of Pong, with the atari preset's schedule, beside random play."""

import time

from common import Bench

from tidyrl.runs.run_folder import RunFolder
from tidyrl.runs.store import folder_of, folders_in

STEPS = 500_000


def is_far_enough() -> bool:
    runs = bench.folder.glob(".tidyrl/*/checkpoints")
    return any(folder >= folder_of(run, STEPS) for run in runs for folder in folders_in(run))


bench = Bench("pong")
process = bench.start(
    "train", "task=atari", "train.validate_every=1e5", "train.validation_episodes=2"
)
while process.poll() is None and not is_far_enough():
    time.sleep(5)
process.terminate()
process.wait()

(record,) = bench.folder.glob(".tidyrl/*/record.json")
last = RunFolder(record.parent).checkpoint("final")
for row in last.history().curves[4::5]:
    print(f"step {row['step']:>9,}: training return {row['episode/return']:.1f}")
bench.run("evaluate", f"checkpoint={record.parent}", "out=test")
metrics = bench.read("test/metrics.json")
print(
    f"Test return {metrics['return_mean']:.1f}; random play {metrics['random']['return_mean']:.1f}."
)
