"""What `evaluate` shows of a policy, beside its score."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, read_json

from tidyrl.core.spec import ActionPart, ActionSpec, ArraySpec, EnvSpec
from tidyrl.envs.filters.chain import Chain
from tidyrl.evaluation.influence import influence_of
from tidyrl.evaluation.logbook import Decisions
from tidyrl.evaluation.pictures import _limits_without_naive
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.config import ModelConfig

SHELF = ("task=gym", "env.id=pitfalls:Shelf", "env.metrics=[level,colour]", "model.encoder=mlp")


def test_a_policy_is_shown_beside_its_rule(project):
    np.savetxt("stocks.txt", np.linspace(0, 5, 12))
    required = ("env.kwargs.stocks=stocks.txt", "train.require=['level>=4.9']")
    project.train(*SHELF, *TINY, *required)
    command = ("evaluate", "checkpoint=run", "eval.baselines=[pitfalls:fill_up]", "out=e")
    printed = project.run(*command)
    metrics, episodes = (
        read_json("e/metrics.json"),
        list(csv.DictReader(Path("e/episodes.csv").read_text().splitlines())),
    )
    levels = np.array([float(row["fill_up_level"]) for row in episodes])
    assert metrics["fill_up"]["level_violation_rate"] == np.mean(levels < 4.9) > 0
    assert metrics["fill_up"]["level_p05"] == np.percentile(levels, 5)
    assert (metrics["distinct_episodes"], "one period of data" in printed) == (12, True)
    for row in (steps := list(csv.DictReader(Path("e/steps.csv").read_text().splitlines()))):
        level = float(row["obs.stock"]) + int(row["action"])
        assert float(row["reward"]) == pytest.approx(-abs(level - 5), abs=1e-5)
    assert [row["policy"] for row in steps] == ["policy"] * 3 + ["fill_up"] * 3
    assert {"steps.png", "inputs.png"} <= {path.name for path in Path("e/pictures").iterdir()}

    project.run(*command, "eval.by=colour", "eval.explain=false")
    split = read_json("e/metrics.json")["by_colour"]
    for colour, figures in split.items():
        own = [float(row["return"]) for row in episodes if float(row["colour"]) == int(colour)]
        assert (figures["episodes"], figures["return_mean"]) == (
            len(own),
            pytest.approx(np.mean(own)),
        )
    assert len(split) == 3
    project.run("export", "checkpoint=run", "export.register=shelf")
    card = project.mlflow.get_model_version("shelf", "1").description
    for fact in ("`level>=4.9`", "beyond the requirement", "by `colour`", "one period of data"):
        assert fact in card
    assert "1 whole numbers, from 0 to 5" in project.run("check", *SHELF)


def test_influence_finds_a_known_rule_in_the_envs_units():
    action = ActionSpec(low=(0.0,), high=(200.0,), parts=(ActionPart("", (1,), "float32", True),))
    bare = EnvSpec({"obs": ArraySpec((3,))}, action)
    model = ActorCritic(
        Chain(["rescale"], bare, 1).spec, ModelConfig(hidden=(), normalise=False, critic="none")
    )
    (weight,) = [each for each in model.parameters() if each.shape == (1, 3)]
    with torch.no_grad():
        weight[:] = torch.tensor([0.0, -0.5, 0.1])
    seen = np.random.default_rng(0).uniform(-1, 1, (300, 3)).astype(np.float32)
    given = Decisions({"obs": seen}, np.ones((300, 0), bool), np.zeros((300, 0), np.float32))
    sizes, responses = influence_of(model, given, bare, ["rescale"])
    assert (list(sizes), sizes["obs[0]"]) == (["obs[1]", "obs[2]", "obs[0]"], 0)
    slopes = [np.polyfit(each.values, each.curves["action"], 1)[0] for each in responses]
    assert slopes == pytest.approx([-50, 10], rel=1e-3)


def test_random_does_not_flatten_the_other_curves():
    policy = np.array([-110.0, -100.0])
    assert _limits_without_naive({"policy": policy, "random": policy * 9}) == (-111, -99)
    assert _limits_without_naive({"policy": policy, "random": policy - 5}) is None
