"""What a search will try, checked before anything is trained."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from tidyrl import builtin
from tidyrl.config.limits import check_trainable
from tidyrl.config.overrides import as_tree, listed_values
from tidyrl.config.schema import Config
from tidyrl.core.errors import UserError
from tidyrl.core.results import check_ranks_runs, sign_of
from tidyrl.envs.task import open_task
from tidyrl.loading.configs import for_training
from tidyrl.loading.parent import parent_of
from tidyrl.provenance.identity import identity_of
from tidyrl.provenance.problem import problem_settings
from tidyrl.provenance.trust import recorded_source
from tidyrl.studies.search_config import SearchConfig
from tidyrl.studies.sweep import SweepJob
from tidyrl.studies.trials import Space
from tidyrl.support.console import say, silenced
from tidyrl.support.files import digest
from tidyrl.support.nested import flatten, to_json
from tidyrl.training.snapshot import describe_run

MOST_CHOICES = 1000


@dataclass(frozen=True)
class SearchPlan:
    settings: SearchConfig
    space: Space
    # The overrides that all jobs share, and the untuned settings that they give.
    fixed: tuple[str, ...]
    config: Config
    # Each trial is repeated on these.
    seeds: tuple[int, ...]
    # A hash of all that decides a trial's score, beside its params.
    stamp: str

    def job(self, label: str, params: Mapping[str, Any], seed: int, rung: float = 1.0) -> SweepJob:
        own = [f"seed={seed}", *as_overrides(params)]
        return SweepJob(" ".join([label, *own]), (*self.fixed, *own), rung)


def as_overrides(params: Mapping[str, Any]) -> list[str]:
    """A trial's params as overrides.

    A choice stays as it was written, so a list or a text can be one.
    """
    return [f"{key}={value}" for key, value in params.items()]


def plan_search(overrides: Sequence[Override], settings: SearchConfig) -> SearchPlan:
    by_key = {override.key_or_group: override for override in overrides}
    listed = listed_values(by_key.pop("seed"), MOST_CHOICES) if "seed" in by_key else []
    fixed = tuple(
        str(override.input_line) for override in by_key.values() if not override.is_sweep_override()
    )
    space = {
        key: _distribution(override)
        for key, override in by_key.items()
        if override.is_sweep_override()
    }
    if not space:
        raise UserError(
            "There is nothing to search. Add +space=NAME, or a key with several values."
        )
    for key in space.keys() & {"task", "env.id"}:
        raise UserError(_changes_problem(key))
    fixed += _algorithm_for(space, fixed)
    config = for_training(as_tree([*fixed, *listed[:1]])).config
    check_trainable(config)
    with silenced():
        seeds = {for_training(as_tree([*fixed, line])).config.seed for line in listed}
    parent = parent_of(config.train)
    with tempfile.TemporaryDirectory() as folder, recorded_source(parent, config.trust):
        identity = identity_of(describe_run(config, Path(folder), parent)[0])
        score = config.train.best_by or open_task(config.env, Path(folder, "env")).score
    check_ranks_runs(score)
    _check_space(space, fixed, config, score)
    direction = "minimize" if sign_of(score) < 0 else "maximize"
    if settings.direction not in (None, direction):
        say(f"Ignoring direction={settings.direction}: the search is for the best {score}.")
    stamp = [identity.settings, identity.stamp(), sorted(seeds), repr(space), settings.rungs]
    repeats = tuple(sorted(seeds)) or (config.seed,)
    return SearchPlan(settings, space, fixed, config, repeats, digest(to_json({"": stamp}))[:12])


def _distribution(override: Override) -> BaseDistribution:
    values = override.value()
    try:
        if isinstance(values, IntervalSweep):
            kind: Any = IntDistribution if isinstance(values.start, int) else FloatDistribution
            return kind(values.start, values.end, log="log" in values.tags)
    except ValueError as error:
        raise UserError(f"{override.input_line}: {error}") from None
    if isinstance(values, RangeSweep) and isinstance(steps := values.range(), range) and steps:
        return IntDistribution(
            min(steps[0], steps[-1]), max(steps[0], steps[-1]), step=abs(steps.step)
        )
    lines = listed_values(override, MOST_CHOICES)
    return CategoricalDistribution([line.partition("=")[2] for line in dict.fromkeys(lines)])


def _algorithm_for(space: Space, fixed: Sequence[str]) -> tuple[str, ...]:
    """Choose the algorithm whose keys a space has, unless the command or an experiment
    chose one.
    """
    with silenced():
        config, _, cli_overrides = for_training(as_tree(fixed))
    sections = {key.partition(".")[0] for key in space}
    if not sections <= builtin.ALGORITHMS.keys() - {config.section}:
        return ()
    if "algo" in cli_overrides or config.experiment or len(sections) > 1:
        raise UserError(f"No key of this space has an effect with algo={config.algo}.")
    return (f"algo={sections.pop()}",)


def _check_space(space: Space, fixed: Sequence[str], untuned: Config, score: str) -> None:
    """Try some values of each key, for a mistake and for a change to the problem."""

    def problem(config: Config) -> Any:
        return config.train.best_by, problem_settings(flatten(config.recorded()), score)

    for key, values in space.items():
        for config in _configs_with(key, values, fixed):
            if problem(config) != problem(untuned):
                raise UserError(_changes_problem(key))


def _configs_with(key: str, values: Any, fixed: Sequence[str]) -> list[Config]:
    """The configs for the key's first few choices or its two ends, unless all of those are
    mistakes.
    """
    is_choice = isinstance(values, CategoricalDistribution)
    configs, errors = [], []
    for value in values.choices[:10] if is_choice else (values.low, values.high):
        try:
            with silenced():
                configs.append(for_training(as_tree([*fixed, f"{key}={value}"])).config)
        except UserError as error:
            errors.append(error)
    if not configs:
        raise errors[0]
    return configs


def _changes_problem(key: str) -> str:
    remedy = "Sweep over it without a search, and `compare` ranks each problem apart."
    if key.startswith("env.kwargs."):
        name = key.split(".")[2]
        remedy = (
            f"To tune it for training alone, fix env.validation.kwargs.{name} and "
            f"env.test.kwargs.{name}."
        )
    return f"{key} changes the problem, so a search would only find the easiest one. {remedy}"
