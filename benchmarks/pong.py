"""An hour of Pong, with the atari preset's schedule, beside random play."""

import contextlib
import subprocess

from common import Bench

from tidyrl.runs.run_folder import RunFolder

bench = Bench("pong")
process = bench.start(
    "train", "task=atari", "train.validate_every=1e5", "train.validation_episodes=2"
)
with contextlib.suppress(subprocess.TimeoutExpired):
    process.wait(3570)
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
