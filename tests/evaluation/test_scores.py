"""A score is the env's own, whole and exact, and what an episode lacks never counts for it."""

import csv
import json
import math

import numpy as np
import pytest
from helpers import QUICK_EVAL, TINY, curves, read_json, set_params, shell, toy
from hypothesis import given
from hypothesis import strategies as st

import tidyrl

LEARNS = (*TINY, "ppo.lr=0.03", "ppo.epochs=4", "ppo.gamma=0")


def pitfall(name, *more):
    return ("task=gym", f"env.id=pitfalls:{name}", *LEARNS, *more)


def metrics_of(run, *more):
    return tidyrl.evaluate(run, [*QUICK_EVAL, *more]).metrics


def test_return_is_the_envs_own_beneath_a_normaliser(project):
    settings = ("task=pendulum", "policy=random", *QUICK_EVAL)
    plain = tidyrl.evaluate(None, settings).metrics
    wrapped = tidyrl.evaluate(None, [*settings, "env.wrappers=[NormalizeReward]"]).metrics
    assert wrapped["return_mean"] == pytest.approx(plain["return_mean"])
    assert plain["return_mean"] < 10 * wrapped["wrapped_return_mean"] < 0


@pytest.mark.parametrize("name", ["tenfold", "tenfold_each", "tenfold_apart", "tenfold_all"])
def test_so_it_is_beneath_the_wrappers_that_an_env_comes_in(project, name):
    summary = project.train(*pitfall(name, "seed=1"))
    assert summary["best_by"] == "return"
    assert summary["best"]["validation"] == {"return": 4, "length": 4, "wrapped_return": 40}


def test_the_wrapped_return_can_be_the_score(project):
    assert (
        project.train(*pitfall("tenfold", "train.best_by=wrapped_return"))["best"]["objective"]
        == 40
    )
    assert "no wrapper" in project.refused(
        "train", *pitfall("Quiz", "train.best_by=wrapped_return")
    )


@pytest.mark.parametrize("wage", [0, 1])
def test_it_is_so_by_default_where_the_envs_own_reward_never_varies(project, wage):
    paid = ("env.wrappers=[pitfalls:PayForRight]", f"env.kwargs.wage={wage}")
    summary = project.train(*pitfall("Unpaid", *paid))
    assert (summary["best_by"], summary["best"]["objective"]) == ("wrapped_return", 4)
    assert metrics_of("run")["random"]["difference_mean"] > 0


def test_an_own_reward_that_only_good_play_finds_takes_over(project):
    paid = ("env.wrappers=[pitfalls:PayForRight]", "env.kwargs.jackpot=100")
    assert project.train(*pitfall("Unpaid", *paid))["best"]["own_return"] == 100
    assert metrics_of("run")["random"]["return_mean"] == 0


FERRY = ("env.metrics=[minutes,sank]", "train.best_by=-minutes", "train.validation_episodes=16")


def test_a_policy_that_gives_no_number_ranks_last_everywhere(project):
    project.train(*pitfall("Ferry", *FERRY), out="crosses")
    sinks = project.train(*pitfall("Ferry", *FERRY, "env.kwargs.fare=-1", "seed=1"), out="sinks")
    assert curves("sinks")["validation/minutes_missing_rate"][512] == 1
    metrics = metrics_of("sinks/final")
    assert (metrics["minutes_missing"], metrics["sank_mean"]) == (3, 1)
    assert "minutes_mean" not in metrics

    assert not tidyrl.promote("sinks/final", "ferry", ["eval.episodes=10"])
    assert tidyrl.promote("crosses", "ferry", ["eval.episodes=10"])
    assert not tidyrl.promote("sinks/final", "ferry", ["eval.episodes=10"])
    assert sinks["best"]["objective"] is None
    ranked = tidyrl.compare(["sinks", "crosses"], same="env.kwargs.fare").groups
    assert [row["group"] for row in ranked] == ["default", "env.kwargs.fare=-1"]


def test_to_lack_a_number_now_and_then_loses_to_any_number(project):
    quick = ("env.kwargs.minutes=5", "env.kwargs.leak=0.3")
    leaky = project.train(*pitfall("Ferry", *FERRY, *quick), out="leaky")
    assert 0 < leaky["best"]["missing"] < 1
    assert -6 < leaky["best"]["objective"] < -5
    sound = project.train(*pitfall("Ferry", *FERRY), out="sound")
    same = ["env.kwargs.minutes", "env.kwargs.leak"]
    assert tidyrl.compare(["leaky", "sound"], same=same).best_run == sound["run_id"]
    fares = [f"env.{split}.kwargs.fare=1" for split in ("validation", "test")]
    swept = project.run("train", "-m", *pitfall("Ferry", *FERRY), *fares, "env.kwargs.fare=-1,1")
    assert "Best on validation: env.kwargs.fare=1 " in swept


def test_a_flag_that_is_absent_is_false_even_in_every_episode(project):
    summary = project.train(*pitfall("Ferry", *FERRY, "train.best_by=-sank"))
    assert (summary["best"]["objective"], summary["best"]["validation"]["sank"]) == (0, 0)
    assert "missing" not in summary["best"]


def test_a_standing_prefers_fewer_missing_numbers_and_then_a_better_one():
    from tidyrl.runs.history import History

    entries = st.tuples(st.sampled_from([0, 0.5, 1]), st.integers(-3, 3))

    @given(st.lists(entries, min_size=1))
    def check(pairs):
        history = History(
            checkpoints=[{"missing": m, "objective": None if m == 1 else v} for m, v in pairs]
        )
        fewest = min(missing for missing, _ in pairs)
        best = None if fewest == 1 else max(v for m, v in pairs if m == fewest)
        assert history.best == {"missing": fewest, "objective": best}

    check()


def test_a_flag_that_the_probe_never_saw_is_false_where_it_is_absent():
    from tidyrl.core.results import episode_record, means_of

    won = {"won": np.array([1, np.nan]), "won:is_flag": np.array([True, False])}
    lost = {"won": np.full(2, np.nan), "won:is_flag": np.zeros(2, bool)}
    assert means_of(episode_record([won]) | episode_record([lost])) == {"episode/won": 0.25}


def test_files_keep_a_tiny_score_whole_and_the_card_prints_a_large_one_plainly(project):
    tiny = 1.23456789012345e-7
    project.train(*toy("PriceList", f"env.kwargs.prices={{0:{tiny},1:{tiny}}}"))
    evaluation = tidyrl.evaluate("run", QUICK_EVAL)
    assert evaluation.metrics["return_mean"] == pytest.approx(3 * tiny, rel=1e-14)
    assert curves("run")["validation/return"][512] == pytest.approx(3 * tiny, rel=1e-14)
    project.run("pick", "run", "--out=picked")
    assert read_json("picked/seeds.json")["validation"]["seed_0"] == pytest.approx(3 * tiny)

    project.train(*toy("PriceList", "env.kwargs.prices={0:-9941,1:-9941}"), out="dear")
    project.run("export", "checkpoint=dear", "export.register=dear")
    assert "**-29,823**" in project.mlflow.get_model_version("dear", "1").description


def test_a_smaller_evaluation_does_not_displace_a_fuller_one(project):
    run_id = project.train(*toy("Guess"), "ppo.lr=1e-6")["run_id"]
    full, small = metrics_of("run", "eval.episodes=30"), metrics_of("run", "eval.episodes=1")
    assert full["return_mean"] != small["return_mean"]
    shown = project.mlflow.get_run(run_id).data.metrics
    assert (shown["test/return_mean"], shown["test/episodes"]) == (full["return_mean"], 30)
    assert tidyrl.compare(["run"]).groups[0]["test_mean"] == full["return_mean"]
    project.run("export", "checkpoint=run", "export.register=guess")
    assert "on 30 test episodes" in project.mlflow.get_model_version("guess", "1").description


def test_dvc_plots_only_the_returns_that_there_were(project):
    project.run("init", ".")
    set_params(*toy("Counter", "env.kwargs.length=40"))
    project.train(out="artifacts/train")
    assert len(curves("artifacts/train")["episode/return"]) < 8  # of 8 rows
    plots = json.loads(shell("dvc plots show --json 2>/dev/null"))["data"]
    for title, field in (("Training return", "episode/return"), ("Validation", "objective")):
        points = plots[title][0]["content"]["data"]["values"]
        assert {float(point[field] or 0) for point in points} == {40}


def test_a_metric_keeps_its_values_beside_a_column_of_its_name(project):
    reports = "env.kwargs.reports=[{episode:70,random_return:80}]"
    settings = (*toy("Reporting", reports, "env.metrics=[episode,random_return]"), "policy=random")
    with (tidyrl.evaluate(None, [*settings, *QUICK_EVAL]).out / "episodes.csv").open() as file:
        row = list(csv.DictReader(file))[2]
    columns = ("episode", "metric/episode", "random_return", "metric/random_return")
    assert [row[name] for name in columns] == ["2", "70", "3", "80"]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (-29823.4, "-29,823"),
        (999.96, "1,000"),
        (0.012345, "0.01235"),
        (1e-7, "1e-07"),
        (math.nan, "-"),
    ],
)
def test_a_figure_is_printed_as_people_read_it(value, text):
    from tidyrl.support.console import readable

    assert readable(value) == text
