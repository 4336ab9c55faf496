"""A search: rounds of trials, of which the poor ones are stopped early, and then the finals."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import optuna
from filelock import FileLock, Timeout
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from sqlalchemy import URL

from tidyrl.core.errors import UserError
from tidyrl.provenance.unfinished import discard_unfinished
from tidyrl.runs.history import Entry, standing
from tidyrl.runs.sweep_folder import JobReport
from tidyrl.studies.finals import hold_finals
from tidyrl.studies.search_plan import SearchPlan
from tidyrl.studies.sweep import Outcome, Sweep, SweepJob, raise_failures
from tidyrl.studies.trials import WORST, Trial, Trials, best_third, size_of
from tidyrl.support.console import say
from tidyrl.tracking.sweeps import sweep_run

ROUND = 10


def run_search(sweep: Sweep, plan: SearchPlan) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sweep.folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(sweep.folder / ".search.lock", timeout=0).acquire()
    except Timeout:
        raise UserError(f"A search is already running in {sweep.folder}. Wait for it.") from None
    with lock:
        trials, folder = Trials(_open_study(sweep, plan), plan.space), sweep.folder / "trials"
        with sweep_run(f"{sweep.run_id}-trials", "trials", (), folder, sweep.run_id) as run_id:
            reports = _run_rounds(replace(sweep, run_id=run_id, folder=folder), plan, trials)
        reports += hold_finals(sweep, plan, trials.ended())
    raise_failures("These jobs failed, so their settings rank last:", reports)


def _open_study(sweep: Sweep, plan: SearchPlan) -> optuna.Study:
    """Open Optuna's study.

    Trials count only for as long as the settings, the code and the data stay the same.
    """
    own = URL.create("sqlite", database=str(sweep.folder / "optuna.db")).render_as_string()
    storage = optuna.storages.RDBStorage(plan.settings.storage or own)
    name, earlier = plan.settings.study_name or plan.stamp, optuna.get_all_study_names(storage)
    if earlier and name not in earlier and not plan.settings.storage:
        say("Starting afresh: the settings, the space, the code or the data have changed.")
    study = optuna.create_study(
        storage=storage, study_name=name, direction="maximize", load_if_exists=True
    )
    if study.trials and study.user_attrs.get("stamp") != plan.stamp:
        raise UserError(
            f"The study {name} has trials of other settings, code or data. "
            "Give another hydra.sweeper.study_name."
        )
    if study.user_attrs.get("stamp") != plan.stamp:
        study.set_user_attr("round", [])
        study.set_user_attr("stamp", plan.stamp)
    return study


def _run_rounds(sweep: Sweep, plan: SearchPlan, trials: Trials) -> list[JobReport]:
    wanted = int(min(plan.settings.n_trials, size_of(plan.space)))
    reports: list[JobReport] = []
    while True:
        current, ended = trials.last_round(), len(trials.ended())
        if not current or current[-1].number < ended:
            for trial in current:
                for job in _jobs(plan, trial, 1.0):
                    discard_unfinished(str(sweep.folder / job.slug))
            if ended >= wanted:
                return reports
            count = min(max(ROUND, plan.settings.n_jobs), wanted - ended)
            current = trials.propose(count, partial(_sampler, plan))
        say(f"Trials {current[0].number} to {current[-1].number}, of {wanted}.")
        reports += _halve(sweep, plan, current)
        if all(trial.has_failed for trial in [*trials.ended(), *current]):
            raise_failures("Every trial failed. The same command retries them:", reports)
        trials.end_round(current)


def _sampler(plan: SearchPlan, number: int) -> optuna.samplers.BaseSampler:
    """A sampler seeded for one trial, so that a search proposes the same whether it was stopped or
    not.
    """
    settings = plan.settings.sampler
    seed = np.random.SeedSequence([settings.get("seed") or 0, number]).generate_state(1)[0]
    try:
        sampler = instantiate(settings, seed=int(seed))
    except InstantiationException as error:
        raise UserError(f"hydra.sweeper.sampler: {error.__cause__ or error}") from None
    if isinstance(sampler, optuna.samplers.BruteForceSampler) and size_of(plan.space) == math.inf:
        raise UserError("hydra/sweeper/sampler=grid takes no interval(). List the values.")
    return sampler


def _halve(sweep: Sweep, plan: SearchPlan, trials: Sequence[Trial]) -> list[JobReport]:
    """Successive halving: train all to a rung, and carry only the best third on."""
    alive, reports = list(trials), []
    for rung in (*plan.settings.rungs, 1.0):
        jobs = [job for trial in alive for job in _jobs(plan, trial, rung)]
        outcomes = iter(sweep.run(jobs))
        for trial in alive:
            repeats = [next(outcomes) for _ in plan.seeds]
            _score(trial, repeats, rung)
            reports += [outcome.report for outcome in repeats]
        if not (alive := best_third(alive)):
            break
    return reports


def _jobs(plan: SearchPlan, trial: Trial, rung: float) -> list[SweepJob]:
    return [plan.job(f"trial={trial.number}", trial.params, seed, rung) for seed in plan.seeds]


def _score(trial: Trial, repeats: Sequence[Outcome], rung: float) -> None:
    """Score a trial by its seeds' mean: of the latest validation at a rung, and of the best at the
    end.
    """
    if any(outcome.report.status == "failed" for outcome in repeats):
        trial.has_failed = True
        trial.standings.append(WORST)
        return
    curves = [_up_to(outcome, rung) for outcome in repeats]
    counted = [max(curve, key=standing) if rung == 1 else curve[-1] for curve in curves]
    trial.standings.append(tuple(np.mean(list(map(standing, counted)), axis=0).tolist()))
    trial.steps = sum(curve[-1]["step"] for curve in curves)
    trial.is_complete = rung == 1


def _up_to(outcome: Outcome, rung: float) -> list[Entry]:
    """A job's validations up to the rung.

    In a round that is run again, it may be past that already.
    """
    due = rung * outcome.report.settings["train"]["total_steps"]
    before = sum(entry["step"] < due for entry in outcome.validated)
    return outcome.validated[: before + 1]
