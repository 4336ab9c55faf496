import json
from pathlib import Path

import optuna
import pytest
from helpers import ROOT, toy, wait_for
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from tidyrl.loading.configs import for_training
from tidyrl.studies.trials import Trial, Trials, best_third
from tidyrl.support.files import read_json

GUESS = toy("Guess")
SEARCH = ("train", "-m", "hydra/sweeper=optuna", "out=search", "hydra.sweeper.rungs=[0.5]")
FEW = ("hydra.sweeper.finalists=1", "hydra.sweeper.final_seeds=1")


def stored_trials():
    storage = "sqlite:///search/optuna.db"
    (name,) = optuna.get_all_study_names(storage)
    return optuna.load_study(study_name=name, storage=storage).trials


def test_a_search_stops_poor_trials_reports_fresh_seeds_and_writes_a_preset(project):
    space = ("ppo.lr=1e-9,1e-8,0.02,0.03", "seed=0,1", "hydra.sweeper.finalists=1")
    fixed = (*GUESS, "hydra.sweeper.final_seeds=2", "experiment=idle")
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/idle.yaml").write_text("ppo: {lr: 1e-10}")
    Path("params.yaml").write_text("task: vacuum\n")
    project.run(*SEARCH, *fixed, *space)
    trials = {trial.params["ppo.lr"]: trial for trial in stored_trials()}
    assert {lr: (each.state.name, each.user_attrs["steps"]) for lr, each in trials.items()} == {
        "1e-09": ("PRUNED", 2 * 256),
        "1e-08": ("PRUNED", 2 * 256),
        "0.02": ("COMPLETE", 2 * 512),
        "0.03": ("COMPLETE", 2 * 512),
    }
    assert not project.unfinished_checkpoints()
    assert "RUNNING" not in {run.info.status for run in project.runs()}
    (path,) = Path("search/trials").glob("*seed=1_ppo.lr=0.02*/summary.json")
    alone, paused = project.train(*GUESS, "ppo.lr=0.02", "seed=1"), read_json(path)
    assert (paused["weights_sha256"], paused["resumed_from"]) == (alone["weights_sha256"], 256)

    found = read_json(Path("search/search.json"))
    best = max(("0.02", "0.03"), key=lambda lr: (trials[lr].value, -trials[lr].number))
    assert (found["best"], found["steps"]) == ({"ppo.lr": float(best)}, 3072 + 4 * 512)
    finals = [read_json(path) for path in Path("search").glob("trial=*seed=100?_*/summary.json")]
    assert found["score"] == pytest.approx(sum(run["best"]["objective"] for run in finals) / 2)
    assert (found["winner"], found["verdict"][:24]) == (None, "Too few seeds to tell: 2")
    Path("params.yaml").write_text(f"task: vacuum\nexperiment: {found['experiment']}\n")
    final = next(Path("search").glob("trial=*seed=1000_*/record.json"))
    preset = for_training({"seed": 1000}).config.recorded()
    assert preset == read_json(final)["config"] | {"experiment": found["experiment"]}


def test_train_best_by_sets_the_direction_and_a_failed_trial_ranks_last(project):
    space = ("ppo.lr=-1,1e-9,0.03", "train.best_by=-return", "hydra.sweeper.direction=maximize")
    text = project.run(*SEARCH, *FEW, *GUESS, *space, code=1)
    assert ("Ignoring direction=maximize" in text, "ppo.lr=-1: UserError" in text) == (True, True)
    finals = read_json(Path("search/search.json"))["finals"]
    assert sorted(str(row["overrides"]) for row in finals) == ["{'ppo.lr': 1e-09}", "{}"]


def test_a_killed_search_carries_on_and_takes_more_trials(project):
    command = (*SEARCH, *FEW, *GUESS, "ppo.lr=tag(log,interval(1e-4,1e-1))")
    command += ("hydra.sweeper.rungs=[0.75]",)
    Path("hold").touch()
    process = project.start(*command, "hydra.sweeper.n_trials=3")
    wait_for(Path("held").exists, process)
    process.kill()
    process.communicate()
    Path("hold").unlink()
    (killed,) = project.runs()
    text = project.run(*command, "hydra.sweeper.n_trials=4")
    assert ("Trials 0 to 2, of 4" in text, "Trials 3 to 3, of 4" in text) == (True, True)
    trials = stored_trials()
    assert str(trials[0].params["ppo.lr"]) == killed.data.params["ppo.lr"]
    assert f"Resuming run {killed.info.run_id} from step 256" in text
    assert (len(trials), len(project.runs())) == (4, 4 + 2)
    assert "Trials" not in project.run(*command, "hydra.sweeper.n_trials=4")
    assert len(project.runs()) == 4 + 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["env.kwargs.centre=0,1"], "fix env.validation.kwargs.centre and env.test.kwargs.centre"),
        (["env.kwargs.centre=0,1", "env.test.kwargs.centre=0"], "changes the problem"),
        (["env.id=mine:Guess,mine:Counter"], "changes the problem"),
        (["train.best_by=return,length"], "changes the problem"),
        (["seed=0,1"], "nothing to search"),
        (["ppo.lrr=1,2"], "Did you mean ppo.lr?"),
        (["ppo.lr=tag(log,interval(0,1))"], "low > 0"),
        (["ppo.lr=1,2", "hydra.sweeper.rungs=[0.5,0.2]"], "rising shares"),
        (["ppo.lr=1,2", "hydra.sweeper.n_trials=1e9"], "less than or equal to 1000"),
        (["+space=dqn", "algo=ppo"], "No key of this space has an effect with algo=ppo"),
        (["+space=dqm"], "Did you mean dqn?"),
    ],
)
def test_a_search_that_could_only_mislead_is_refused(project, arguments, message):
    assert message in project.refused(*SEARCH, *GUESS, *arguments)


def plan_of(*arguments):
    from tidyrl.config.overrides import parse
    from tidyrl.studies.launcher import Launcher
    from tidyrl.studies.multirun import for_hydra, for_jobs
    from tidyrl.studies.search_config import search_config
    from tidyrl.studies.search_plan import plan_search

    typed = [parse(argument, sweeping=True) for argument in arguments]
    launcher = Launcher(for_hydra(typed), Path("search"))
    return plan_search(for_jobs(typed, launcher), search_config(launcher.sweeper))


@pytest.mark.parametrize(("algo", "env"), [("ppo", "Guess"), ("dqn", "Guess"), ("sac", "Aim")])
def test_each_algorithm_has_a_space(project, algo, env):
    plan = plan_of(f"+space={algo}", "task=gym", f"env.id=mine:{env}")
    assert (plan.config.algo, {key.split(".")[0] for key in plan.space}) == (algo, {algo})


def test_a_users_space_file_may_have_the_old_sweepers_keys_and_a_kwarg_for_training(project):
    Path("conf/space").mkdir(parents=True)
    own = "    n_jobs: 2\n    direction: maximize\n    sampler: {seed: 3}\n    params:\n"
    own += "      ++env.kwargs.centre: interval(0, 1)\n      seed: 4,5\n"
    text = (ROOT / "conf/space/ppo.yaml").read_text()
    Path("conf/space/mine.yaml").write_text(text.replace("    params:\n", own))
    splits = ("env.validation.kwargs.centre=0", "env.test.kwargs.centre=0")
    plan = plan_of("+space=mine", *GUESS, *splits)
    assert (plan.seeds, plan.settings.sampler["seed"]) == ((4, 5), 3)
    assert ("env.kwargs.centre" in plan.space, "ppo.epochs" in plan.space) == (True, False)
    Path("mine.py").write_text(Path("mine.py").read_text() + "# edited\n")
    assert plan_of("+space=mine", *GUESS, *splits).stamp != plan.stamp


def test_a_finite_space_is_tried_without_a_repeat():
    space = {"a": CategoricalDistribution(["x", "y"]), "b": IntDistribution(1, 7, step=3)}
    trials = Trials(optuna.create_study(), space)
    proposed = trials.propose(6, lambda number: optuna.samplers.RandomSampler(0))
    assert len({json.dumps(trial.params) for trial in proposed}) == 6


@given(st.floats(1e-9, 1e6), st.floats(1e-6, 1e3), st.booleans())
def test_proposals_are_short_distinct_and_inside_their_interval(low, width, log):
    high = low * (1 + width)
    trials = Trials(optuna.create_study(), {"x": FloatDistribution(low, high, log=log)})
    values = [trial.params["x"] for trial in trials.propose(5, optuna.samplers.RandomSampler)]
    assert all(low <= value <= high for value in values)
    assert all(float(f"{value:.11g}") == value or value in (low, high) for value in values)


def test_a_rung_that_tells_no_trial_from_another_stops_none():
    def survivors(*scores):
        trials = [Trial(n, {}, [(0, 0, 0, score)]) for n, score in enumerate(scores)]
        return [trial.number for trial in best_third(trials)]

    assert survivors(1, 5, 3, 4, 2, 0, 0, 0, 0, 0) == [1, 3, 2]
    assert survivors(1, 5, 3) == [1, 2]
    assert survivors(7, 7, 7, 7) == [0, 1, 2, 3]
