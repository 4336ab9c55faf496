"""The first 500,000 steps of Pong, with the atari preset's schedule, beside random play."""

import time

from common import Bench

from tidyrl.runs.run_folder import RunFolder

STEPS = 500_000


def last_step() -> int:
    folders = bench.folder.glob(".tidyrl/*/checkpoints/step-" + "[0-9]" * 12)
    return max((int(folder.name.removeprefix("step-")) for folder in folders), default=0)


bench = Bench("pong")
process = bench.start(
    "train", "task=atari", "train.validate_every=1e5", "train.validation_episodes=2"
)
while process.poll() is None and last_step() < STEPS:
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
