import csv
from dataclasses import replace

import numpy as np
import pytest

from tidyrl.core.errors import UserError
from tidyrl.runs.result import Result
from tidyrl.studies import aggregate
from tidyrl.studies.report import Report
from tidyrl.studies.study import study_of


def runs(values, task="a", hashes=(), score="return", tests=None, **settings):
    """None stands for a run that failed."""
    common = {"task": task, "algo": "ppo", "env.kind": "gym", "env.id": task.upper(), "lr": 1}
    results = []
    for seed, value in enumerate(values):
        run = Result(
            f"id{seed}",
            "name",
            common | {key.replace("__", "."): v for key, v in settings.items()} | {"seed": seed},
            {"source": "a"} | dict(hashes),
            status="failed",
            cause="NaN",
        )
        if value is not None:
            run = replace(run, status="finished", cause="", score=score)
            run = replace(run, validation={score.lstrip("-"): value})
            run = replace(run, curve=lambda name, value=value: [(1, 0), (2, value)])
        results.append(replace(run, test={"return": tests[seed]}) if tests else run)
    return results


def rows(results, **options):
    return Report(study_of(results, **options)).results


def said(results, split="validation"):
    return study_of(results).verdicts[split].text


def test_groups_pool_seeds_and_count_a_repeated_one_once():
    first, second = rows(runs([1, 2, 3, 100]) + runs([2, 2], hashes={"source": "b"}) + runs([0]))
    assert [first[key] for key in ("group", "seeds", "mean", "iqm")] == ["source=a", 4, 26.25, 2.5]
    assert (first["p_beats_best_other"], second["p_beats_best_other"]) == (0.625, 0.375)
    assert "mean_low" not in second


def test_a_group_that_meets_the_requirements_beats_a_better_one_that_does_not():
    def serving(service, values, **settings):
        return [
            replace(run, validation={**run.validation, "service": service})
            for run in runs(values, train__require=["service>=0.95"], **settings)
        ]

    cheap, sound = serving(0.9, [7, 8, 9], lr=2), serving(0.96, [1, 2, 3])
    assert [(row["group"], row["misses"]) for row in rows(cheap + sound)] == [
        ("lr=1", ""),
        ("lr=2", "service>=0.95 (0.9)"),
    ]
    assert "lr=2 misses service>=0.95 (0.9), so it ranks last" in said(cheap + sound)
    assert "No group can be ranked" in said(cheap + serving(0.8, [1, 2, 3]))


def test_by_pools_other_settings_and_a_minus_ranks_lowest_first():
    results = runs([1, 1]) + runs([3, 3], hashes={"source": "b"}) + runs([9], lr=2)
    found = rows(results, by=["lr"], metric="-return")
    assert [(r["group"], r["seeds"], r["mean"]) for r in found] == [("lr=1", 2, 2), ("lr=2", 1, 9)]


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ([0, 1], "Too few seeds to tell: 2"),
        ([0, 5, 12], "Too few seeds to tell lr=1 from lr=2"),
        ([0, 1, 2], "lr=1 is ahead"),
        ([10, 10, 10], "It is a tie"),
        ([99, 99, None], "Only lr=1 can be ranked on its scores. lr=2 failed in 1 of 3 runs"),
    ],
)
def test_the_verdict_says_how_sure_it_is(other, expected):
    assert said(runs([9, 10, 11]) + runs(other, lr=2)).startswith(expected)


def test_a_leader_must_be_ahead_of_every_group_and_not_just_the_next():
    results = runs([9, 10, 11]) + runs([3, 4, 5], lr=2) + runs([-20, 3, 20], lr=3)
    assert said(results).startswith("Too few seeds to tell lr=1 from lr=3")


def test_the_test_has_a_verdict_of_its_own_on_what_validation_chose():
    results = runs([9, 10, 11], tests=[1, 2, 3]) + runs([0, 1, 2], lr=2, tests=[7, 8, 9])
    assert [row["group"] for row in rows(results)] == ["lr=1", "lr=2"]
    assert said(results, "test") == "lr=1 does no better than lr=2 here."


def test_runs_that_failed_are_unfinished_or_are_missing_are_counted_and_named():
    waiting = runs([5, 5, 6, None], lr=3)
    waiting[3] = replace(waiting[3], status="unfinished", cause="")
    results = runs([1, 2, 3]) + runs([9, None, 9, 9], lr=2) + waiting
    counts = [
        [r[k] for k in ("lr", "seeds", "failed", "unfinished", "missing")] for r in rows(results)
    ]
    assert counts == [[3, 3, 0, 1, 0], [1, 3, 0, 0, 1], [2, 3, 1, 0, 0]]
    study = study_of(results)
    assert study.verdicts["validation"].winner is None
    assert study.absences == [
        "Seed 3 of lr=3 is unfinished",
        "Seed 3 of lr=1 is missing",
        "Seed 1 of lr=2 failed: NaN",
    ]


def test_a_failure_counts_until_the_same_job_has_finished():
    (failure,), (success,) = runs([None], hashes={"source": "old"}), runs([1])
    assert study_of([failure, replace(success, began=1)]).absences == []
    assert len(study_of([replace(failure, began=1), success]).absences) == 1


FIXED = {"env__validation__kwargs__w": 1, "env__test__kwargs__w": 1}
VACUUM = {"task": "vacuum", "env__kind": "vacuum"}


@pytest.mark.parametrize(
    ("common", "change", "problems"),
    [
        ({}, {"task": "b"}, ["a", "b"]),
        ({"env__kwargs__w": 1}, {"env__kwargs__w": 2}, ["a env.kwargs.w=1", "a env.kwargs.w=2"]),
        ({"env__kwargs__w": 1, **FIXED}, {"env__kwargs__w": 2}, ["a"]),
        ({}, {"env__max_episode_steps": 5}, ["a", "a env.max_episode_steps=5"]),
        ({}, {"score": "-cost"}, ["a score=-cost", "a score=return"]),
        ({}, {"env__num_envs": 2, "env__filters": ["sticky"]}, ["a"]),
        ({}, {"env__wrappers": ["NormalizeReward"]}, ["a"]),
        ({}, {"env__wrappers": ["my:Easier"]}, ["a", "a env.wrappers=[my:Easier]"]),
        (
            {"hashes": {"env_data": "x"}},
            {"hashes": {"env_data": "y"}},
            ["a env_data=x", "a env_data=y"],
        ),
        (VACUUM | {"score": "score"}, {"env__reward_weights__flat": -1}, ["vacuum"]),
        (
            VACUUM,
            {"env__reward_weights__flat": -1},
            ["vacuum", "vacuum env.reward_weights.flat=-1"],
        ),
    ],
)
def test_runs_are_of_one_problem_only_if_their_scores_mean_the_same(common, change, problems):
    results = runs([1], **common) + runs([2], **common | change)
    results = [
        replace(run, settings=run.settings | {"env.id": ""}) if "env__kind" in common else run
        for run in results
    ]
    assert [ranking.problem.name for ranking in study_of(results).rankings] == problems


def test_the_user_may_vouch_for_a_key():
    results = runs([1]) + runs([2], env__wrappers=["my:Shaped"])
    found = rows(results, same=["env.wrappers"])
    assert [(r["task"], r["group"]) for r in found] == [
        ("a", "env.wrappers=[my:Shaped]"),
        ("a", "default"),
    ]


def test_labels_hold_only_what_the_user_varied():
    results = []
    for task, lr in (("a", 0.1), ("b", 0.2)):
        results += runs([1], task, ppo__lr=lr, model__encoder="auto")
        results += runs(
            [2], task, {"source": task}, ppo__lr=lr, model__encoder="my:Net", train__threads=None
        )
        results += runs([3], task, algo="dqn", dqn__lr=lr, model__encoder="auto")
    assert [method.label for method in study_of(results).methods] == [
        "algo=dqn model.encoder=auto",
        "algo=ppo model.encoder=my:Net",
        "algo=ppo model.encoder=auto",
    ]


def test_two_presets_for_one_env_go_by_their_names_alone():
    results = runs([1], "plain", env__id="A", lr=1) + runs([2], "tuned", env__id="A", lr=2)
    assert [row["group"] for row in rows(results)] == ["task=tuned", "task=plain"]


def two_methods():
    """lr=2 is better on two problems, and a little worse on one whose returns are huge."""
    steps = np.arange(5.0)
    huge = runs(1e6 + 100 * steps, "a") + runs(1e6 - 50 + 100 * steps, "a", lr=2)
    small = [runs(steps + 9 * (lr - 1), task, lr=lr) for task in "bc" for lr in (1, 2)]
    return huge + [run for group in small for run in group]


def test_problems_weigh_the_same_whatever_their_scale_or_their_number_of_seeds():
    study = study_of(two_methods())
    assert study.verdicts["validation"].winner == "lr=2"
    assert [ranking.verdicts["validation"].winner for ranking in study.rankings] == [
        None,
        "lr=2",
        "lr=2",
    ]
    few, many = np.array([0.0, 1]), np.array([5.0, 6])
    assert aggregate.interquartile_mean([few, np.tile(many, 3)]) == pytest.approx(3)


def test_reference_scores_replace_the_default_normalisation():
    references = {"a": (1e6, 1e6 + 400), "b": (0, 4), "c": (0, 4)}
    report = Report(study_of(two_methods(), references=references))
    assert report.aggregate[1]["iqm"] == pytest.approx(0.5)
    with pytest.raises(UserError, match="for each of 'a', 'b', 'c'"):
        study_of(two_methods(), references={"a": (0, 1)})
    with pytest.raises(UserError, match="the worse score first"):
        study_of(two_methods(), references=references | {"b": (4, 0)})


def test_the_estimates_are_those_of_rliable():
    """The figures are from rliable 1.2.0, on these [runs, tasks]."""
    ours, theirs = np.random.default_rng(0).integers(0, 9, (2, 5, 3)) / 8
    assert aggregate.interquartile_mean(list(ours.T)) == pytest.approx(0.48611111)
    assert aggregate.probability_of_improvement(ours.T, theirs.T) == pytest.approx(0.38000000)
    profile = aggregate.performance_profile(ours.T, np.array([0.25, 0.5]))
    assert profile == pytest.approx([0.6, 0.46666667])


def test_a_users_text_stays_text(tmp_path):
    results = runs([1], "=a", **{"[cmd": "$\\x{$<b>%"}) + runs([2], "=a") + runs([3], "b")
    Report(study_of(results)).write(tmp_path)
    assert next(csv.DictReader((tmp_path / "results.csv").open()))["task"] == "'=a"
    assert "<b>" not in (tmp_path / "report.html").read_text()
    escaped = r"{[cmd=\$\textbackslash{}x\{\$\textless{}b\textgreater{}\%} & 1 & --"
    assert escaped in (tmp_path / "table.tex").read_text()
