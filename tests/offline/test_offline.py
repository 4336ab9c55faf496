import json
import re
import shlex
import shutil
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, TINY, read_json, shell
from outings import BEST, COLUMNS, STEPS, outings

import tidyrl
import tidyrl.runtime

LOGS = ("task=logs", "env.logs=logs.csv", COLUMNS)
QUICK = ("model.hidden=[16]", "iql.hidden=[16]", "iql.minibatch_size=64", "iql.lr=0.01")
IQL = (*QUICK, "train.total_steps=4e4")


def test_from_a_table_to_a_promoted_policy_whose_value_is_known(project):
    outings(800).to_csv("logs.csv", index=False)
    assert "gear: a choice among 'boots', 'coat', 'hat'" in project.run("check", *LOGS)
    project.train(*LOGS, *IQL)
    assert "logs.csv" in read_json("run/record.json")["data"]
    assert "identical" in project.run("reproduce", "run")

    assert "better than the logs" in project.run("evaluate", "checkpoint=run", "out=test")
    metrics = read_json("test/metrics.json")
    assert metrics["estimated_return_ci95_low"] < STEPS < metrics["estimated_return_ci95_high"]
    assert metrics["estimated_return_mean"] == pytest.approx(STEPS, abs=0.5)
    assert metrics["logged_return_mean"] == pytest.approx(STEPS / 3, abs=0.25)
    logged = project.mlflow.get_run(tidyrl.load("run").run_id).data.metrics
    assert "test/estimated_return_mean" in logged
    assert not [name for name in (*metrics, *logged) if name.split("/")[-1].startswith("return")]

    project.run("export", "checkpoint=run", "out=export")
    policy, rows = tidyrl.load("run"), [[1000.0, sky] for sky in BEST]
    assert policy.act(rows[0]) == policy.act({"sky": "rain", "size": 1000}) == "coat"
    assert tidyrl.runtime.load("export/policy.onnx").act(rows).tolist() == [*BEST.values()]
    with pytest.raises(ValueError, match="'hail', which the logs never had"):
        policy.act([1000, "hail"])

    decision = tidyrl.runtime.load("export/policy.onnx").decide([rows[0], [5000.0, "sun"]])
    assert decision.unusual == [[], ["obs"]]

    assert "cannot say which run is better" in project.refused("compare", "run")
    assert "--on-estimate" in project.refused("promote", "run", "--name=gear")
    assert "Promoted" in project.run("promote", "run", "--name=gear", "--on-estimate")
    served = mlflow.pyfunc.load_model("models:/gear@champion")
    assert served.predict(pd.DataFrame(rows, columns=["size", "sky"]))["action"] == [*BEST.values()]
    assert "never been played" in project.mlflow.get_model_version("gear", "1").description
    assert "nothing can be played" in project.refused("record", "checkpoint=run", "out=demos")

    # These logs have only boots, so they can say nothing of that policy.
    outings(100, noise=0).to_csv("boots.csv", index=False)
    other = ("checkpoint=run", "eval.env=current", "env.logs=boots.csv", "out=boots")
    assert "cannot tell" in project.run("evaluate", *other)
    assert not [key for key in read_json("boots/metrics.json") if key.startswith("estimated")]

    outings(900).to_csv("logs.csv", index=False)
    grown = ("evaluate", "checkpoint=run", "eval.env=current", "out=grown")
    assert "better than the logs" in project.run(*grown)
    for key, value in (("env.test_share", 0.5), ("env.split", "time")):
        assert f"{key} has changed, so it may have trained" in project.run(*grown, f"{key}={value}")


def test_iql_takes_a_loss_now_for_a_gain_later_with_choices_and_amounts_at_once(project):
    """Investing costs 1, and pays 3 in the next step. The dose is best at 70."""
    rng, count = np.random.default_rng(0), 4000
    invest, dose = rng.choice([0, 10], count), rng.uniform(0, 100, count)
    invested = np.append(0, invest[:-1])
    pay = 0.3 * invested - 0.1 * invest - abs(dose - 70) / 20
    pd.DataFrame({"was": invested, "invest": invest, "dose": dose, "pay": pay}).to_csv("logs.csv")
    columns = "env.columns={observation:[was],action:[dose,invest],reward:pay}"
    project.train("task=logs", "env.logs=logs.csv", columns, *IQL, "iql.gamma=0.8")
    assert tidyrl.load("run").act([[0], [10]]) == pytest.approx(np.array([[70, 10]] * 2), abs=8)


def test_a_clone_is_chosen_before_it_has_learnt_the_noise(project):
    table = outings(30)
    table.to_csv("logs.csv", index=False)
    summary = project.train(*LOGS, "algo=bc", "train.total_steps=3e5", "train.validate_every=8192")
    losses = pd.read_csv("run/validation.csv")["held_out_loss"]
    assert summary["best"]["validation"]["held_out_loss"] == pytest.approx(losses.min())
    assert losses.min() < 0.8 * losses.iloc[-1]


def test_an_algorithm_that_acts_is_refused_and_fixed_actions_are_pointed_out(project):
    table = outings(100)
    table.assign(gear=table.sky.map(BEST)).to_csv("logs.csv", index=False)
    assert "These would do: iql, bc" in project.refused("train", *LOGS, "algo=ppo")
    assert "can be cloned, but not improved on" in project.run("check", *LOGS, "algo=ppo")


def test_minari_logs_train_with_no_env_or_beside_one_and_ppo_goes_on(project):
    project.run("record", "task=pendulum", "policy=random", "record.episodes=4", "out=demos")
    short = (*QUICK, "train.total_steps=4096", "train.validation_episodes=1")
    alone = project.train("task=logs", "env.logs=demos", *short, out="alone")
    beside = project.train("task=pendulum", "algo=iql", "iql.demonstrations=demos", *short)
    assert list(alone["best"]["validation"]) == ["held_out_loss", "updates"]
    assert "return" in beside["best"]["validation"]
    shutil.rmtree("demos")
    project.run("record", "task=pendulum", "policy=random", "record.episodes=5", "out=demos")
    printed = project.run("evaluate", "checkpoint=alone", "eval.env=current", "out=changed")
    assert "do not name their episodes, have changed" in printed
    for parent in ("alone", "run"):
        ppo = ("task=pendulum", "algo=ppo", *TINY, "train.total_steps=64")
        project.train(*ppo, f"train.init_from={parent}", out="ppo")
        assert json.loads(Path("ppo/record.json").read_text())["parent"]["relation"] == "init_from"


def test_the_page_goes_from_a_csv_file_to_an_export(project):
    page = (ROOT / "docs/logs.md").read_text()
    shutil.copytree(ROOT / "examples", "examples")
    making, *lines = re.search(r"(?s)```sh\n(.*?)```", page)[1].replace("\\\n", "").splitlines()
    shell(making)
    shorter = ["train.total_steps=3e5"]
    printed = "".join(
        project.run(*shlex.split(line)[1:], *shorter * (" train " in line)) for line in lines
    )
    assert "better than the logs" in printed
    call = re.search(r"(?m)^tidyrl\.load.*", page)[0]
    assert eval(call) in (10, 15)
