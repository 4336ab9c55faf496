"""Two ranks beside one, and the cost model of docs/ranks.md beside measurements. It needs root.

Arguments choose among the parts: slow, wide and delays.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from clock import ROUNDS, TIDYRL, Timed, pace, spread, timed
from common import FORMER, ROOT, Bench

if os.getpid() != 1:  # torchrun listens on every interface, so it gets a network of its own.
    private = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    sys.exit(subprocess.run([*private, sys.executable, *sys.argv]).returncode)
sys.path.append(str(ROOT / "tests/cluster"))
from machines import Machine, two_machines

ENV = """
import time
import gymnasium
import numpy as np

class Slow(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (64,))
    action_space = gymnasium.spaces.Discrete(4)

    def __init__(self, seconds):
        self.seconds = seconds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(64, np.float32), {}

    def step(self, action):
        end = time.thread_time() + self.seconds
        while time.thread_time() < end:
            pass
        return self.np_random.random(64, np.float32), float(action == 0), False, False, {}
"""
ROWS, ROLLOUT, EPOCHS = 32, 32, 4
ITERATION = ROWS * ROLLOUT
COMMON = (
    f"task=gym {' '.join(FORMER)} "
    f"env.id=slow:Slow env.max_episode_steps=200 env.num_envs={ROWS} env.workers=0 "
    f"ppo.rollout_steps={ROLLOUT} ppo.epochs={EPOCHS} ppo.minibatch_size={ITERATION} "
    "train.threads=1 train.validate_every=1e9 train.validation_episodes=1 out=run"
)
SLOW_ENV = "env.kwargs.seconds=0.001"
WIDE_NET = "env.kwargs.seconds=0 model.hidden=[512,512] ppo.fast_path=false"
# In bytes: an observation, and a row's action, mask, reward and flags. The two towers' weights.
ROW, WEIGHTS = 64 * 4 + 8 + 4 + 8 + 2, 2 * (65 * 512 + 513 * 512) + 513 * 5


def train(machines: list[Machine], settings: str, steps: int) -> Timed:
    arguments = f"{COMMON} {settings} train.total_steps={steps}".split()
    commands = [machine.torchrun(1) for machine in machines] or [[*TIDYRL, "train"]]
    with ThreadPoolExecutor() as pool:
        jobs = [
            pool.submit(timed, [*command, *arguments], folders[n])
            for n, command in enumerate(commands)
        ]
    sent.append(machines[1].bytes_sent() if machines else 0)
    return max(job.result() for job in jobs)


def measure(machines: list[Machine], settings: str, iterations: int) -> tuple[float, float]:
    """For a step of all rows: the milliseconds, and the bytes that rank 1 sends."""
    sent[:] = [machines[1].bytes_sent() if machines else 0]
    speed = pace(partial(train, machines, settings), ITERATION, ITERATION * (1 + iterations))
    extra = sent[2] - 2 * sent[1] + sent[0]
    return 1000 * ROWS / speed.steps_per_s, extra / iterations / ROLLOUT


bench, sent = Bench("ranks"), []
folders = [bench.folder / name for name in ("first", "second")]
for folder in folders:
    folder.mkdir()
    (folder / "slow.py").write_text(ENV)
train([], SLOW_ENV, 1)
cases = {
    "slow": (SLOW_ENV, 24, ROWS / 2 * ROW),
    "wide": (WIDE_NET, 60, ROWS / 2 * ROW + 4 * WEIGHTS * EPOCHS / ROLLOUT),
}
parts = sys.argv[1:] or [*cases, "delays"]
for name in filter(cases.get, parts):
    settings, iterations, payload = cases[name]
    with two_machines() as machines:
        runs = [
            [measure(hosts, settings, iterations) for hosts in ([], machines)]
            for _ in range(ROUNDS)
        ]
    one, two = (median(pair[n][0] for pair in runs) for n in range(2))
    print(f"{name}: two ranks are {spread(a[0] / b[0] for a, b in runs)} times as fast as one")
    print(f"  {one:.1f} and {two:.1f} ms a step of all rows")
    print(f"  {runs[0][1][1]:,.0f} bytes sent, where the model has {payload:,.0f}", flush=True)
for delay in (0.001, 0.005, 0.02) if "delays" in parts else ():
    with two_machines(delay) as machines:
        milliseconds, _ = measure(machines, SLOW_ENV, 16)
    print(
        f"With {1000 * delay:g} ms each way: {milliseconds:.1f} ms a step of all rows", flush=True
    )
