import os
from pathlib import Path

import pytest
from helpers import toy

from tidyrl.envs.gym.sharing import workers_for


@pytest.mark.parametrize(
    ("step", "rows", "total_steps", "cores", "workers"),
    [
        (10e-6, 8, 10**9, 8, 0),  # A message costs more than the steps that it spares.
        (10e-6, 256, 10**9, 2, 1),
        (1e-3, 8, 1000, 8, 0),  # The run is over before a worker has paid for its start.
        (1e-1, 8, 10**6, 4, 3),
        (1e-1, 2, 10**6, 8, 1),
        (1e-1, 8, 10**6, 1, 0),
    ],
)
def test_workers_are_taken_only_where_they_pay(step, rows, total_steps, cores, workers):
    assert workers_for(step, rows, total_steps, cores) == workers


SLOW = """
import os, time
from pathlib import Path
from mine import Guess
from tidyrl.extend import Callback

class Slow(Guess):
    def step(self, action):
        time.sleep(0.001)
        if self.training and self.steps_taken == 30:
            Path(f"stepped-by-{os.getpid()}").touch()
        return super().step(action)

class Quiet(Callback):
    pass
"""


@pytest.mark.skipif(os.cpu_count() < 2, reason="it needs a second core")
def test_a_slow_env_gets_a_worker_unless_that_is_ruled_out(project, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    Path("slow.py").write_text(SLOW)
    long = (*toy("Guess"), "env.id=slow:Slow", "train.total_steps=1e7", "train.stop_at=-1")

    def train(*settings):
        weights = project.train(*long, *settings)["weights_sha256"]
        return weights, len([each.unlink() for each in Path().glob("stepped-by-*")])

    weights, processes = train()
    assert processes == 2
    assert train("env.workers=0") == train("train.callbacks=[slow:Quiet]") == (weights, 1)
