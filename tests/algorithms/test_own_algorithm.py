import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK_EVAL, TINY, curves, read_json, shell

import tidyrl
import tidyrl.runtime

LOOP = [each for each in TINY if not each.startswith("ppo.")]
GUESS = ("task=gym", "env.id=mine:Guess", *LOOP)
BANDIT = (*GUESS, "algo=parts:Bandit")


def test_its_own_model_resumes_and_is_evaluated_exported_and_loaded(project):
    whole = project.train(*BANDIT, "bandit.lr=2", out="whole")
    Path("crash").touch()
    with pytest.raises(RuntimeError, match="the motor fell off"):
        project.train(*BANDIT, "bandit.lr=2")
    Path("crash").unlink()
    summary = project.train(*BANDIT, "bandit.lr=2")
    assert (summary["resumed_from"], summary["weights_sha256"]) == (256, whole["weights_sha256"])
    assert len(curves("run")["bandit/loss"]) == 8

    params = project.mlflow.get_run(summary["run_id"]).data.params
    assert params["bandit.lr"] == "2.0"
    assert not [key for key in params if key.startswith(("ppo.", "search."))]
    assert tidyrl.evaluate("run", QUICK_EVAL).metrics["return_mean"] > 6
    seen = np.array([[-2.0], [2.0]], np.float32)
    exported = tidyrl.runtime.load(tidyrl.export("run").files[0])
    assert exported.act(seen).tolist() == tidyrl.load("run").act(seen).tolist() == [0, 1]


def test_it_is_swept_and_reproduced_and_needs_trust_elsewhere(project, monkeypatch):
    project.run("train", "-m", *BANDIT, "bandit.lr=1e-9,2", "seed=0,1", "out=sweep")
    comparison = tidyrl.compare(project.runs("sweep")[0].info.run_id)
    assert [row["group"] for row in comparison.groups] == ["bandit.lr=2", "bandit.lr=1e-09"]
    run = next(Path("sweep").glob("bandit.lr=2_seed=0*")).resolve()
    assert tidyrl.reproduce(run)

    shutil.copytree(run, "../reviewer/run")
    monkeypatch.chdir("../reviewer")
    assert "trust=true" in shell("tidyrl evaluate checkpoint=run", check=False)
    shell("tidyrl evaluate checkpoint=run trust=true eval.episodes=3 out=eval")
    assert read_json("eval/metrics.json")["return_mean"] > 6


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            "algo=parts:Bandit bandit.rl=1",
            "bandit.rl: there is no such key. Did you mean bandit.lr?",
        ),
        ("algo=parts:Bandit bandit.lr=0", "bandit: lr must be above 0."),
        ("algo=parts:Bandit bandit.lr=fast", "bandit.lr=fast: it must be a valid number"),
        ("algo=parts:Unfinished", "parts:Unfinished must define learn"),
        ("algo=parts:Diary", "must be a class derived from Algorithm"),
        ("algo=parts:LosesItsOptimiser", "optimiser has state. Add its name to `checkpointed`"),
        ("algo=parts:Idle", "Idle.learn must collect some steps"),
    ],
)
def test_a_mistake_is_named_before_the_first_step(project, settings, cause):
    assert cause in project.refused("train", *GUESS, *settings.split())
