import numpy as np
import pytest

from tidyrl.support import cores
from tidyrl.support.cores import SHARES, ThreadChooser, cores_at_hand, thread_setting


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(cores, "_usable", lambda: 8)
    for name in SHARES:
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({}, 8),
        ({"OMP_NUM_THREADS": "3,2"}, 3),
        ({"SLURM_CPUS_PER_TASK": "2", "SLURM_CPUS_ON_NODE": "6"}, 2),
        ({"SLURM_CPUS_ON_NODE": "64"}, 8),
        ({"OMP_NUM_THREADS": "0", "SLURM_CPUS_PER_TASK": ""}, 8),
    ],
)
def test_a_run_takes_no_more_than_its_share_of_the_machine(monkeypatch, variables, count):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert cores_at_hand() == count


def seconds_spent(chooser, costs, turns):
    total = 0.0
    for noise in np.random.default_rng(0).uniform(1, 1.1, turns):
        chooser.record(seconds := costs[chooser.choose()] * noise, units=1)
        total += seconds / noise
    return total


def test_the_quickest_count_is_found_and_followed_when_a_neighbour_comes():
    chooser = ThreadChooser(most=4)
    assert seconds_spent(chooser, {1: 3, 2: 1.8, 4: 1}, 1000) < 1.05 * 1000
    assert seconds_spent(chooser, {1: 3, 2: 2, 4: 9}, 1000) < 1.05 * 2000
    assert seconds_spent(chooser, {1: 3, 2: 1.8, 4: 1}, 50_000) < 1.1 * 50_000


def test_a_setting_wins_however_slow_it_is():
    with thread_setting(4):
        chooser = ThreadChooser(most=16)
    assert seconds_spent(chooser, {4: 9}, 100) == pytest.approx(900)
    assert ThreadChooser(most=16).counts == [8, 4, 2, 1]
