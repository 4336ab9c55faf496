from pathlib import Path

import pytest

from tidyrl.config.overrides import as_tree, parse
from tidyrl.loading.configs import for_training
from tidyrl.studies.grid import grid_jobs


def composed(*arguments):
    return for_training(as_tree(arguments)).config


@pytest.fixture(autouse=True)
def experiments(project):
    files = {
        "wide": "# @package _global_\nmodel: {hidden: [99]}\nppo: {lr: 0.5, epochs: 3}",
        "wider": "defaults: [wide, _self_]\nppo:\n  minibatch_size: ${env.num_envs}",
        "replay": "# @package _global_\ndefaults:\n  - override /algo: dqn\ndqn: {n_steps: 7}",
        "plain": "algo: dqn\ntask: acrobot",
        "typo": "ppo: {lrr: 1}",
    }
    Path("conf/experiment").mkdir(parents=True)
    for name, text in files.items():
        Path(f"conf/experiment/{name}.yaml").write_text(text)


def test_it_lies_over_the_task_and_under_params_and_the_command_line(capfd):
    Path("params.yaml").write_text("task: cartpole\nexperiment: wider\nppo: {epochs: 5}")
    config = composed("ppo.lr=0.25")
    assert (config.model.hidden, config.ppo.gamma, config.ppo.minibatch_size) == ((99,), 0.98, 8)
    assert (config.ppo.epochs, config.ppo.lr, config.experiment) == (5, 0.25, "wider")
    assert "ppo.epochs=5, which replaces the 3 of experiment=wider" in capfd.readouterr().err
    assert "experiment" not in composed("experiment=null").recorded()


def test_its_algorithm_brings_its_presets_and_beats_params_but_not_the_command_line():
    Path("params.yaml").write_text("task: cartpole\nalgo: ppo")
    config = composed("+experiment=replay")
    assert (config.algo, config.dqn.n_steps, config.dqn.target_every) == ("dqn", 7, 256)
    assert composed("experiment=plain").dqn.duelling  # which is Acrobot's setting for DQN
    config = composed("experiment=plain", "task=cartpole", "algo=ppo")
    assert (config.algo, config.env.id, config.ppo.epochs) == ("ppo", "CartPole-v1", 20)


def test_a_mistake_is_named(project):
    assert "Did you mean wide?" in project.refused("train", "experiment=wde")
    assert "Did you mean ppo.lr?" in project.refused("train", "experiment=typo")


def test_a_sweep_takes_a_glob():
    jobs = grid_jobs([parse("experiment=glob(wid*)", sweeping=True), parse("seed=1")])
    assert [job.name for job in jobs] == ["experiment=wide", "experiment=wider"]
