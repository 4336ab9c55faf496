import csv
import shutil
from pathlib import Path

import pytest
from helpers import QUICK_EVAL, read_json, toy

import tidyrl
from tidyrl.release.model_card import _code
from tidyrl.tracking.succession import Succession

# Its test split cannot be played: its file holds no number by the time of any promotion.
MARKET = (
    *toy("Market"),
    "ppo.lr=0.03",
    "env.kwargs.prize=prize.txt",
    "env.test.kwargs.prize=t.txt",
)
FEW = "eval.episodes=20"


def champion(project):
    return project.mlflow.get_model_version_by_alias("trader", "champion")


def test_the_alias_goes_to_whoever_is_better_in_todays_data(project):
    for name, prize in (("old", "1"), ("new", "-1")):
        Path("prize.txt").write_text(prize)
        Path("t.txt").write_text(prize)
        project.train(*MARKET, out=name)
    Path("t.txt").write_text("never to be read")

    def promote(ref, *more, code):
        return project.run("promote", ref, "--name=trader", FEW, "out=p", *more, code=code)

    assert "No version holds the alias" in promote("old", code=0)
    assert "equally well" in promote("old", code=3)
    assert "does not clear the margin of 7.5" in promote("new", "--margin=7.5", code=3)
    assert len(project.mlflow.search_model_versions("name='trader'")) == 1
    assert "clears the margin of 2" in promote("new", "--margin=2", code=0)

    decision, version = read_json("p/decision.json"), champion(project)
    with Path("p/decision.csv").open() as file:
        rows = list(csv.DictReader(file))
    lead = sum(float(row["candidate"]) - float(row["holder"]) for row in rows) / 20
    assert decision["scores"]["holder"]["difference_mean"] == pytest.approx(lead)
    assert min(int(row["episode"]) for row in rows) > 10**6
    logged = project.mlflow.get_run(version.tags["tidyrl.promotion_run"])
    assert logged.data.metrics["promotion/holder.difference_mean"] == pytest.approx(lead)
    verdicts = [run.data.tags["tidyrl.promoted"] for run in project.runs("promote")]
    assert verdicts == ["true", "false", "false", "true"]
    for fact in ("`prize.txt`", "`version 1`", "`random`", "In: `obs`, float32 `[batch, 1]`"):
        assert fact in version.description
    assert f"`tidyrl reproduce {version.run_id}`" in version.description

    assert tidyrl.load("models:/trader@champion").run_id == tidyrl.load("new").run_id
    Path("prize.txt").write_text("1")
    assert not tidyrl.promote("new", "trader", [FEW])
    assert tidyrl.promote("models:/trader/1", "trader", [FEW]).model_uri == "models:/trader/3"


def test_lower_is_better_where_the_run_says_so(project):
    for name, lr in (("right", 0.03), ("idle", 1e-9)):
        project.train(
            *toy("Guess"),
            f"ppo.lr={lr}",
            "seed=1",
            "train.validate_every=512",
            "train.best_by=-return",
            out=name,
        )
    assert tidyrl.promote("right", "trader", [FEW])
    assert tidyrl.promote("idle", "trader", [FEW])
    assert not tidyrl.promote("right", "trader", [FEW])


def test_the_name_keeps_its_terms_and_a_rule_is_its_first_holder(received):
    def promote(ref, *more, code):
        return received.run("promote", ref, "--name=trader", "out=p", *more, code=code)

    assert "perfect_guess" in promote("run", FEW, "eval.baselines=[mine:perfect_guess]", code=3)
    again = promote("run", "eval.episodes=10", "eval.baselines=false", code=3)
    assert ("Over 20 fresh" in again, "perfect_guess" in again) == (True, True)
    assert "misses is_success>=2" in promote(
        "other", FEW, "train.require=['is_success>=2']", code=3
    )
    promote("other", FEW, "train.best_by=-length", "--margin=-1", code=0)
    assert "length 7 on 20 fresh" in champion(received).tags["score"]
    assert [run.info.run_name for run in received.runs("promote")[:2]] == [
        "promoted to trader@champion",
        "refused trader@champion",
    ]

    for change in ("train.best_by=return", "--margin=-2", "train.require=['length<=9']"):
        assert "--change-terms" in received.refused("promote", "run", "--name=trader", change)
    assert "asks for the best -length, by a margin of -1" in promote("run", FEW, code=0)
    promote("other", FEW, "--margin=1", "--change-terms", code=3)
    assert read_json("p/decision.json")["settings"]["terms_before"]["margin"] == -1
    assert "by a margin of 1" in promote("other", FEW, code=3)


def test_a_promotion_that_is_overtaken_meets_the_new_holder(received, monkeypatch):
    take = Succession.take

    def overtaken(self, version):
        monkeypatch.setattr(Succession, "take", take)
        assert not Path("p/decision.json").exists()
        received.mlflow.delete_model_version("trader", str(version))
        assert tidyrl.promote("other", "trader", [FEW], margin=99)
        return False

    monkeypatch.setattr(Succession, "take", overtaken)
    assert "has moved meanwhile" in received.run(
        "promote", "run", "--name=trader", FEW, "out=p", code=3
    )
    assert read_json("p/decision.json")["settings"]["version_after"] == "2"


def test_a_version_from_mlflows_own_button_is_a_ref(received):
    received.run("export", "checkpoint=run")
    (model,) = received.mlflow.search_logged_models(["1"])
    received.mlflow.create_registered_model("clicked")
    received.mlflow.create_model_version("clicked", model.artifact_location)
    assert tidyrl.load("models:/clicked/1").weights_sha256 == tidyrl.load("run").weights_sha256


def test_a_registered_model_is_a_ref_everywhere(received):
    received.run("evaluate", "checkpoint=run", *QUICK_EVAL, "eval.baselines=[mine:perfect_guess]")
    received.run("export", "checkpoint=run", "export.register=trader")
    shutil.copytree("other/checkpoints/step-000000000384", "alone")
    received.run("export", "checkpoint=alone", "export.register=trader")
    cards = [received.mlflow.get_model_version("trader", n).description for n in "12"]
    assert "on 3 test episodes" in cards[0]
    assert "- `perfect_guess`: **7**" in cards[0]
    assert "- `random`: " in cards[1]
    weights = [tidyrl.load(name).weights_sha256 for name in ("run", "alone")]
    for name in ("run", "other", "alone"):
        shutil.rmtree(name)

    assert [tidyrl.load(f"models:/trader/{n}").weights_sha256 for n in (1, "latest")] == weights
    ref = "models:/trader/1"
    received.run("evaluate", f"checkpoint={ref}", *QUICK_EVAL)
    received.run("export", f"checkpoint={ref}")
    received.run("compare", ref)
    received.train(f"train.init_from={ref}", *toy("Guess"))
    assert read_json("run/record.json")["parent"]["weights_sha256"] == weights[0]
    assert "identical" in received.run("reproduce", ref)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run --name=a/b", "is no name for a model"),
        ("run --name=a --alias=latest", "MLflow reserves"),
        ("run --name=a --margin=nan", "it must be a number"),
        ("run --name=a eval.episodes=3", "fewer than 10"),
        ("run --name=a eval.maps=[a]", "eval.maps has no effect on promote"),
        ("models:/a@champion --name=a", "the registry has no models:/a@champion"),
        ("models:/a --name=a", "as models:/NAME@ALIAS or"),
    ],
)
def test_a_mistake_is_named(received, arguments, cause):
    assert cause in received.refused("promote", *arguments.split())


def test_a_users_text_stays_text_in_a_card():
    assert _code("a`|\n![x](y)") == "`` a`| ![x](y) ``"
