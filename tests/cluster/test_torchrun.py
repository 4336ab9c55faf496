"""torchrun on two machines with separate folders. It listens everywhere: use make test-cluster."""

import os
import subprocess

import pytest
from cluster.machines import two_machines
from helpers import curves, read_json, toy, wait_for
from ranks import finish, folder_of

GUESS = (*toy("Guess"), "train.rank_timeout=20")


@pytest.fixture
def machines(project):
    assert os.getpid() < 10, "use make test-cluster"
    with two_machines() as both:
        yield both


def launch(machines, *options):
    """One rank on the first machine, and two on the second."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    commands = [[*each.torchrun(1 + each.number, *options), *GUESS, "out=run"] for each in machines]
    return [subprocess.Popen(each, cwd=folder_of(n), **output) for n, each in enumerate(commands)]


def held(machines, *options):
    (hold := folder_of(1) / "hold").touch()
    launchers = launch(machines, *options)
    wait_for(hold.with_name("held").exists, launchers[0])
    return launchers, hold


def assert_one_run_as_if_alone(project, resumed_from):
    assert [run.info.status for run in project.runs()] == ["FINISHED"]
    summary, whole = read_json("run/summary.json"), project.train(*GUESS, out="whole")
    assert summary["weights_sha256"] == whole["weights_sha256"]
    assert (summary["resumed_from"], curves("run")) == (resumed_from, curves("whole"))


def test_max_restarts_carries_on_after_a_rank_has_died(project, machines):
    launchers, hold = held(machines, "--max-restarts=3")
    subprocess.run(["pkill", "-KILL", "--newest", f"--parent={launchers[1].pid}"], check=True)
    hold.unlink()
    assert "Rank 2 on node1 has died" in finish(launchers)[0]
    assert_one_run_as_if_alone(project, 256)
    assert "identical" in project.run("reproduce", "run")


def test_a_signal_to_one_torchrun_checkpoints_first(project, machines):
    launchers, hold = held(machines)
    launchers[1].terminate()
    while "closing signal" not in launchers[1].stdout.readline():
        pass
    hold.unlink()
    assert "SIGTERM stopped the run at step 320" in finish(launchers, [1, 1])[0]
    finish(launch(machines))
    assert_one_run_as_if_alone(project, 320)


def test_a_cut_cable_ends_both_sides_in_time(project, machines):
    launchers, hold = held(machines)
    machines[1].ip("link set link1 down")
    hold.unlink()
    first, second = finish(launchers, [1, 1], seconds=20 + 30)
    assert "Rank 1 on node1 has not answered for 20 s" in first
    assert "The machine of rank 0 on node0 has not answered" in second
