"""A user's task, and phases for any env."""

from pathlib import Path

import pytest
from helpers import QUICK_EVAL, TINY, curves, toy

import tidyrl

GUESSING = ("task=parts:Guessing", *TINY)


def test_a_task_has_its_own_settings_score_and_baselines(project):
    settings = (*GUESSING, "env.centre=3", "train.phases=[{step:128,env:{centre:4}}]")
    whole = project.train(*settings, out="whole")
    Path("crash").touch()
    with pytest.raises(RuntimeError, match="the motor fell off"):
        project.train(*settings)
    Path("crash").unlink()
    summary = project.train(*settings)
    assert summary["resumed_from"] > 0
    assert (summary["weights_sha256"], summary["best_by"]) == (
        whole["weights_sha256"],
        "is_success",
    )

    assert project.mlflow.get_run(summary["run_id"]).data.params["env.centre"] == "3.0"
    perfect = tidyrl.evaluate("run", [*QUICK_EVAL, "policy=perfect"]).metrics
    assert (perfect["return_mean"], perfect["is_success_rate"]) == (7, 1)
    assert "mean is_success 1.00 " in project.capfd.readouterr().out
    assert tidyrl.export("run").files[0].name == "policy.onnx"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("task=parts:Guessing env.center=1", "Did you mean env.centre?"),
        ("task=parts:Guessing env.centre=high", "env.centre=high: it must be a valid number"),
        ("task=parts:ScoredByNothing", "counts on 'profit', which episodes do not report"),
        ("task=parts:NoSplit", "parts:NoSplit.make_env must take (self, split)"),
        ("task=mine:Guess", "must be a class derived from Task"),
    ],
)
def test_a_mistake_is_named_before_training(project, settings, cause):
    assert cause in project.refused("train", *settings.split(), *TINY)
    assert not project.runs()


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_phases_change_training_episodes_and_not_validation(project, workers):
    phases = "[{step:128,env:{kwargs:{length:8}}},{step:384,env:{max_episode_steps:2}}]"
    project.train(
        *toy("Counter"), "env.kwargs.length=4", f"train.phases={phases}", f"env.workers={workers}"
    )
    lengths = curves("run")["episode/length"]
    assert [lengths[step] for step in (64, 128, 256, 384, 512)] == [4, 4, 8, 8, 2]
    assert set(curves("run")["validation/length"].values()) == {4}
    assert tidyrl.evaluate("run", QUICK_EVAL).metrics["length_mean"] == 4


def test_phases_reach_a_batch_env(project):
    phases = "train.phases=[{step:256,env:{max_episode_steps:8}}]"
    project.train(*toy("Tally"), "env.max_episode_steps=4", phases)
    assert list(curves("run")["episode/return"].values()) == [8] * 4 + [16] * 4


def test_a_resume_is_exact_in_the_middle_of_a_change_of_phase(project):
    project.resumes_exactly(
        "train.phases=[{step:250,env:{max_episode_steps:5}}]", "train.callbacks=[parts:Crashes]"
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("{kwargs:{size:2}}", "phase 1: it changes the observations or the actions"),
        ("{kwargs:{level:2}}", "level"),
        ("{num_envs:2}", "phase 1: env.num_envs cannot change"),
    ],
)
def test_a_phase_that_cannot_work_is_refused_before_training(project, change, cause):
    assert cause in project.refused(
        "train", *toy("Guess"), f"train.phases=[{{step:256,env:{change}}}]"
    )
    assert not project.runs()
