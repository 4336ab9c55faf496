from pathlib import Path

import numpy as np
import pytest
from helpers import curves, toy
from PIL import Image


def test_a_callback_logs_and_keeps_its_state_over_a_resume(project):
    summary = project.resumes_exactly("train.callbacks=[{name:parts:Diary,every:2}]")
    assert list(curves("run")["diary/iterations"].values()) == [2, 4, 6, 8, 10, 12, 14, 16]
    notes = sorted(Path("run/logged/notes").iterdir())
    assert [each.read_text() for each in notes] == ["128 7.0", "256 7.0", "384 7.0", "512 7.0"]
    picture = Image.open("run/logged/weights/step-000000000512.png")
    assert np.array_equal(picture, 255 * np.eye(3))
    history = project.mlflow.get_metric_history(summary["run_id"], "diary/iterations")
    assert sorted((each.step, each.value) for each in history)[-1] == (512, 16)
    assert len(project.mlflow.list_artifacts(summary["run_id"], "train/logged/notes")) == 4


def test_a_callback_is_closed_after_an_error_too(project):
    project.crash("train.callbacks=[parts:Diary]")
    assert Path("closed").exists()


def test_a_callback_changes_no_weight(project):
    watched = project.train(*toy("Guess"), "train.callbacks=[parts:Diary,parts:Forgetful]")
    assert "Forgetful.seen changes, and a resume would lose it" in project.printed
    assert watched["weights_sha256"] == project.train(*toy("Guess"))["weights_sha256"]
    assert not Path("run/logged").exists()


def test_a_stop_is_validated_and_checkpointed(project, monkeypatch):
    monkeypatch.setenv("DEADLINE", "192")
    summary = project.train(*toy("Guess"), "train.callbacks=[parts:StopsByTheClock]")
    assert "Stopped by the clock." in project.printed
    assert (summary["steps"], list(curves("run")["validation/return"])) == (192, [128, 192])


def test_a_run_with_every_kind_of_part_reproduces_though_it_stopped_by_the_clock(
    project, monkeypatch
):
    monkeypatch.setenv("DEADLINE", "448")
    project.resumes_exactly(
        "train.callbacks=[parts:Diary,parts:StopsByTheClock,parts:Crashes]",
        "ppo.extra_losses=[parts:Decoder]",
        "ppo.lr_schedule=parts:halves",
        "train.phases=[{step:200,env:{kwargs:{centre:1}}}]",
    )
    monkeypatch.setenv("DEADLINE", "64")
    printed = project.run("reproduce", "run")
    assert "identical" in printed
    assert "logged" in printed.partition("Not checked:")[2]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("parts:Misspelt", "nothing calls parts:Misspelt.on_step. Did you mean on_"),
        ("parts:Blind", "parts:Blind.on_iteration must take (self, run)"),
        ("parts:halves", "must be a class derived from Callback"),
        ("{name:parts:Diary,every:0.5}", "every=0.5 for parts:Diary: it must be a whole number"),
        ("{name:parts:Diary,evry:1}", "unexpected keyword argument 'evry'"),
        ("Diary", "write 'Diary' as my_module:Name"),
    ],
)
def test_a_mistake_is_named_before_training(project, entry, cause):
    assert cause in project.refused("train", *toy("Guess"), f"train.callbacks=[{entry}]")
    assert not project.runs()
