"""A user's schedules and extra losses."""

import numpy as np
import pytest
from helpers import QUICK_EVAL, curves, read_json, toy

import tidyrl
from tidyrl.support.state import load_state


def test_own_schedules_set_the_rate_and_the_clip(project):
    project.resumes_exactly(
        "ppo.lr=0.01",
        "ppo.lr_schedule=parts:halves",
        "ppo.clip_schedule={name:parts:halves,every:0.25}",
    )
    logged = curves("run")
    assert list(logged["ppo/lr"].values()) == pytest.approx([0.01] * 4 + [0.005] * 4)
    assert list(logged["ppo/clip"].values())[::2] == pytest.approx([0.2, 0.1, 0.05, 0.025])
    assert read_json("run/record.json")["fingerprint"]["arithmetic"] == "compiled"


def test_an_extra_loss_moves_the_policy_and_is_logged_by_name(project):
    terms = (
        "ppo.extra_losses=[{name:parts:prefers_one,weight:50},{name:parts:prefers_one,weight:0}]"
    )
    project.train(*toy("Guess"), "ppo.lr=0.02", terms)
    assert "Proof: yes, on any CPU" in project.printed
    assert tidyrl.load("run").act(np.linspace(-2, 2, 9)[:, None]).tolist() == [1] * 9
    logged = curves("run")
    assert logged["loss/prefers_one"][512] < logged["loss/prefers_one"][64] / 10
    assert set(logged["loss/prefers_one_2"].values()) == {0}


def test_an_extra_loss_trains_its_own_parameters_and_keeps_them_over_a_resume(project):
    project.resumes_exactly("ppo.lr=0.01", "ppo.extra_losses=[parts:Decoder]")
    kept = [
        load_state(folder)["extra_losses"]["Decoder"]["module"]
        for folder in sorted((project.folder / "run/checkpoints").glob("step-*"))[-2:]
    ]
    assert [float(each["calls"]) for each in kept] == [12, 16]
    assert not np.array_equal(kept[0]["linear.bias"], kept[1]["linear.bias"])
    # It is no part of the policy, so neither its code nor trust in that is needed to play.
    (project.folder / "parts.py").unlink()
    project.run("evaluate", "checkpoint=run", *QUICK_EVAL)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("lr_schedule=linaer", "Did you mean linear?"),
        ("lr_schedule=parts:needs_step", "must take (progress), but: missing a required argument"),
        ("clip_schedule=parts:negative_at_the_end", "at progress 0.91"),
        ("lr_schedule={name:parts:halves,evry:1}", "unexpected keyword argument 'evry'"),
        ("lr_schedule={name:parts:halves,every:often}", "it must be a number"),
        ("extra_losses=[parts:halves]", "must take (batch, distribution, features)"),
        ("extra_losses=[parts:Diary]", "a function, or a torch.nn.Module"),
        ("extra_losses=[parts:Absent]", "parts defines no Absent"),
        ("extra_losses=parts:Decoder", "this key takes a list"),
    ],
)
def test_a_mistake_is_named_before_training(project, setting, cause):
    message = project.refused("train", *toy("Guess"), f"ppo.{setting}")
    assert cause in message
    assert f"ppo.{setting.partition('=')[0]}" in message
    assert not project.runs()


def test_a_term_must_give_one_number(project):
    message = project.refused("train", *toy("Guess"), "ppo.extra_losses=[parts:per_sample]")
    assert "per_sample gave (32,). It must give a tensor of one number" in message
