"""One run over several ranks. tests/cluster has the same under torchrun, on two networks."""

import signal
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import CARTPOLE, TINY, VACUUM, curves, learner_of, read_json, toy, toy_env, wait_for
from hypothesis import given
from hypothesis import strategies as st
from ranks import finish, folder_of, start

from tidyrl.algorithms.algorithm import Setup
from tidyrl.algorithms.common.collector import Collector
from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.algorithms.ppo.ppo import PPO
from tidyrl.compiler.function import Compiler
from tidyrl.core.group import Group, share_of
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.config import ModelConfig

GUESS = (*toy("Guess"), "out=run")
PHASES = "train.phases=[{step:200,env:{max_episode_steps:9}}]"
PORTABLE = {
    "cartpole": (*CARTPOLE, "env.num_envs=5", "env.filters=[sticky]", PHASES, "model.memory=gru"),
    "vacuum": (*VACUUM, "train.callbacks=[parts:Diary]"),
    "search": ("task=cartpole", "algo=pgpe", "env.num_envs=8", "train.total_steps=600"),
    "vector": ("task=gym", "env.id=habits:synced", "env.kwargs.mode=NEXT_STEP", *TINY),
}
ON_TORCH = (*toy("Guess"), "model.encoder=parts:NormedEncoder", "ppo.extra_losses=[parts:Decoder]")
ON_TORCH += ("ppo.fast_path=false",)


def story(run):
    return read_json(f"{run}/record.json")["checkpoints"], curves(run)


@given(st.integers(1, 99), st.integers(1, 20))
def test_shares_cover_everything_once_and_evenly(count, size):
    shares = [range(count)[share_of(count, rank, size)] for rank in range(size)]
    assert [row for share in shares for row in share] == list(range(count))
    assert len(shares[0]) == max(map(len, shares)) <= min(map(len, shares)) + 1


@pytest.mark.parametrize("memory", ["none", "lstm"])
def test_the_average_over_ranks_is_the_whole_minibatchs_gradient(memory):
    """The last minibatch is too small to give every rank a share."""
    config = PPOConfig(
        rollout_steps=16, minibatch_size=30, sequence_length=2, epochs=2, fast_path=False
    )
    envs = [toy_env("Guess") for _ in range(2)]
    models = [ActorCritic(each.spec, ModelConfig(memory=memory)) for each in envs]
    alone = learner_of(PPO, config, models[0], envs[0])
    shared = PPO(
        config,
        Setup(
            models[1],
            Collector(envs[1]),
            0,
            1000,
            group=Group(logical_world_size=4),
            compiler=Compiler("torch"),
        ),
    )
    assert dict(shared.iterate()) == pytest.approx(dict(alone.iterate()), abs=1e-5)
    pairs = [(weights, shared.weights()[name]) for name, weights in alone.weights().items()]
    assert all(np.allclose(*pair, atol=1e-5) for pair in pairs)
    assert not all(np.array_equal(*pair) for pair in pairs)


@pytest.mark.parametrize("size", [2, 3])
def test_ranks_give_one_run_with_the_bytes_that_are_promised(project, size):
    commands = [(*arguments, f"out={name}") for name, arguments in PORTABLE.items()]
    longer = ("train.resume=cartpole", "train.total_steps=800")
    commands += [(*longer, "out=longer"), (*ON_TORCH, "out=torch")]
    first, *others = finish(start(size, *commands))
    assert (first.count(f"among {size} ranks"), others) == (len(commands), [""] * (size - 1))
    assert [run.info.status for run in project.runs()] == ["FINISHED"] * len(commands)
    assert [each for each in folder_of(1).iterdir() if "py" not in each.name] == []

    for name, arguments in (*PORTABLE.items(), ("longer", longer)):
        project.train(*arguments, out="alone")
        assert story(name) == story("alone"), name
    assert "ranks" not in read_json("vacuum/record.json")["fingerprint"]

    assert read_json("torch/record.json")["fingerprint"]["ranks"] == size
    assert "identical" in project.run("reproduce", "torch")


def assert_carries_on(project, size, step):
    if size == 1:
        project.train(*toy("Guess"))
    else:
        finish(start(size, GUESS))
    assert read_json("run/summary.json")["resumed_from"] == step
    assert [run.info.status for run in project.runs()] == ["FINISHED"]
    whole = project.train(*toy("Guess"), out="whole")
    assert read_json("run/summary.json")["weights_sha256"] == whole["weights_sha256"]
    assert curves("run") == curves("whole")


@pytest.mark.parametrize(
    ("fault", "codes", "cause", "then"),
    [
        ("crash", [1, 1], "the motor fell off", 1),
        ("die", [1, 7], "has died", 1),
        ("die", [1, 1, 7], "has died", 2),
        ("hold", [1, 1, 1], "kept the others waiting", 2),
    ],
)
def test_a_fault_on_one_rank_ends_all_by_name_and_the_run_carries_on(
    project, fault, codes, cause, then
):
    (trigger := folder_of(last := len(codes) - 1) / fault).touch()
    impatient = ["train.rank_timeout=20"] * (fault == "hold")
    for printed in finish(start(len(codes), (*GUESS, *impatient)), codes)[:last]:
        assert f"Rank {last} on " in printed.splitlines()[-1]
        assert cause in printed.splitlines()[-1]
        assert "Traceback" not in printed
    assert [run.info.status for run in project.runs()] == ["FAILED"]
    trigger.unlink()
    assert_carries_on(project, then, 256)


def held(rank, size, *settings):
    (hold := folder_of(rank) / "hold").touch()
    processes = start(size, (*GUESS, *settings))
    wait_for(hold.with_name("held").exists, processes[0])
    return processes, hold


@pytest.mark.parametrize(("rank", "then"), [(0, 3), (1, 1)])
def test_a_signal_to_any_rank_checkpoints_first(project, rank, then):
    processes, hold = held(rank, 2)
    processes[rank].terminate()
    time.sleep(0.2)
    hold.unlink()
    for printed in finish(processes, [143, 143]):
        assert "SIGTERM stopped the run at step 320, after a checkpoint" in printed
    assert_carries_on(project, then, 320)


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (signal.SIGKILL, "has died"),
        pytest.param(signal.SIGSTOP, "has not answered for 20 s", marks=pytest.mark.fresh_python),
    ],
)
def test_the_others_end_in_time_when_rank_0_is_killed_or_frozen(project, sent, cause):
    (first, *others), hold = held(0, 3, "train.rank_timeout=20")
    first.send_signal(sent)
    try:
        for printed in finish(others, [1, 1], seconds=30 + 20 * (sent == signal.SIGSTOP)):
            assert printed.startswith("Rank 0 on ")
            assert cause in printed
    finally:
        first.kill()
        first.communicate()
    hold.unlink()
    assert_carries_on(project, 1, 256)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        pytest.param(
            toy("Market"),
            "differs in seed (0 -> 1), source/mine.py, prize.txt",
            marks=pytest.mark.slow,
        ),
        (("task=cartpole", "algo=parts:Bandit"), "cannot be shared"),
        ((*toy("Guess"), "env.num_envs=1"), "too few for 2 ranks"),
    ],
)
def test_what_cannot_be_shared_is_refused_before_the_run_starts(project, settings, said):
    for rank in range(2):
        (folder_of(rank) / "prize.txt").write_text(str(1 + rank))
    with (folder_of(1) / "mine.py").open("a") as module:
        module.write("PRIZE = 2\n")
    processes = start(2, (*settings, "env.data=[prize.txt]"), more={1: ["seed=1"]})
    assert all(said in printed for printed in finish(processes, [2, 2]))
    assert project.runs() == []


def test_ranks_that_drift_apart_save_no_checkpoint(project):
    printed, _ = finish(start(2, (*GUESS, "ppo.lr_schedule=parts:by_rank")), [1, 1])
    assert "By step 128, rank 1 has other weights or actions than rank 0" in printed
    assert not project.unfinished_checkpoints()


def test_no_two_ranks_give_an_env_the_same_index(project):
    Path("indexed.py").write_text(
        "import os\nfrom filelock import FileLock\nfrom mine import Guess\n"
        "class Indexed(Guess):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.lock = FileLock(f\"../{os.environ['TIDYRL_ENV_INDEX']}.lock\", timeout=0)\n"
        "        self.lock.acquire()\n"
        "    def close(self):\n"
        "        self.lock.release()\n"
    )
    finish(start(2, (*GUESS, "env.id=indexed:Indexed")))
    assert read_json("run/summary.json")["unprovable"] is None
