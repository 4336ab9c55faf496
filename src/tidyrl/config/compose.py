"""Layering the config: preset < a stored run < experiment < params.yaml < command line.

These functions read the project's files and return values. loading/configs.py fetches any stored
run that they build on, and checks trust in it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tidyrl import builtin
from tidyrl.config.checking import algorithm_of, check_run
from tidyrl.config.layers import as_text, experiment_values, layered, under_params
from tidyrl.config.presets import EXPERIMENT, GROUPS
from tidyrl.config.run_config import TrainConfig
from tidyrl.config.schema import Config, check
from tidyrl.config.yaml_files import read_params
from tidyrl.core.errors import UserError
from tidyrl.core.keys import Role, is_within, keys_with
from tidyrl.support.console import say, warn
from tidyrl.support.nested import differences, flatten, merge
from tidyrl.user_code.plugins import name_and_options


class Composed(NamedTuple):
    config: Config
    # What params.yaml and the command line set, by dotted key.
    overrides: dict[str, Any]
    # What the command line alone set.
    cli_overrides: dict[str, Any]


class Draft(NamedTuple):
    """A run's settings before they are checked, which loads the code that they name."""

    values: dict[str, Any]
    user_overrides: dict[str, Any]
    cli_overrides: dict[str, Any]

    @property
    def train(self) -> TrainConfig:
        """The checked `train` section, which says whether the run starts from another."""
        return check_run({"train": self.values["train"]}, plugins=()).train

    def resuming(self, parent: Mapping[str, Any]) -> "Draft":
        """The draft for train.resume, with all the parent's settings in place of the presets'."""
        overrides = self._adopting(parent, ("task", "algo", "seed"))
        inherited = merge(parent, {"train": {"init_from": None}})
        return Draft(layered(overrides, inherited), overrides, self.cli_overrides)

    def warm_started(self, parent: Mapping[str, Any]) -> "Draft":
        """The draft for train.init_from, with the parent's model, and on the same task with its
        env.
        """
        overrides = self._adopting(parent, ("task",))
        own, inherited = layered(overrides), {"model": parent["model"]}
        if overrides["task"] == parent["task"]:
            inherited["env"] = parent["env"]
        if own["algo"] != parent["algo"]:  # These two belong to the way of learning.
            for section, key in (("model", "critic"), ("env", "num_envs")):
                if section in inherited and key in own[section]:
                    inherited[section] = inherited[section] | {key: own[section][key]}
        return Draft(layered(overrides, inherited), overrides, self.cli_overrides)

    def _adopting(self, parent: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
        """The overrides, with these keys from the parent. params.yaml always names them."""
        adopted = {key: parent[key] for key in keys if key not in self.cli_overrides}
        for key, value in adopted.items():
            if (own := self.user_overrides.get(key, value)) != value:
                say(f"Taking {key}={value} from the parent run, not params.yaml's {own}.")
        return self.user_overrides | as_text(adopted)

    def composed(self, config: Config) -> Composed:
        """Pair the checked `config` with the overrides, and warn of another algorithm's keys."""
        for unused in builtin.ALGORITHMS.keys() - {config.section}:
            for key in flatten({unused: self.user_overrides.get(unused, {})}):
                warn(f"{key} has no effect with algo={config.algo}.")
        return Composed(config, flatten(self.user_overrides), flatten(self.cli_overrides))


def draft_of(cli_overrides: Mapping[str, Any]) -> Draft:
    """Lay the experiment, params.yaml and the command line's overrides over the presets."""
    cli_overrides = _without_options(cli_overrides)
    user_overrides = merge(params_and_experiment(cli_overrides), cli_overrides)
    return Draft(layered(user_overrides), user_overrides, cli_overrides)


def for_task(name: str, cli_overrides: Mapping[str, Any]) -> Config:
    """A task's env and tests, with the settings of params.yaml if that is about the same one."""
    params = params_and_experiment({})
    kept = ("env", "eval") if params.get("task", name) == name else ()
    own = {"task": name} | {key: params[key] for key in kept if key in params}
    return check(layered(merge(own, cli_overrides)))


def params_and_experiment(cli_overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The values of params.yaml, over those of the experiment that it or the command names."""
    params = _without_options(read_params())
    given = flatten(merge(params, cli_overrides))
    if given.get("train.resume") and EXPERIMENT not in cli_overrides:  # That run has had its own.
        return {key: value for key, value in params.items() if key != EXPERIMENT}
    if (name := given.get(EXPERIMENT)) is None:
        return params
    return under_params(_without_options(experiment_values(str(name))), params)


def _without_options(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The overrides with `task` and `algo` as names. Options beside a name go to its section."""
    result = dict(overrides)
    for group in GROUPS:
        if isinstance(entry := result.get(group), dict):
            result[group], options = name_and_options(entry)
            section = "env" if group == "task" else algorithm_of(layered({group: result[group]}))[1]
            result = merge({section: options}, result)
    return result


def check_fits_on_resume(config: Config, parent: Mapping[str, Any]) -> None:
    """Refuse a change to a key that the parent's saved state depends on."""
    fixed, free = keys_with(config, Role.FIXED_ON_RESUME), keys_with(config, Role.FREE_ON_RESUME)
    recorded = flatten(parent)
    for key, (old, new) in differences(parent, config.recorded()).items():
        comparable = key in recorded or config.section not in parent or key == "train.require"
        if is_within(key, fixed) and key not in free and comparable:
            raise UserError(
                f"{key}={new}: the run that train.resume extends has {old}. "
                "Leave it, or use train.init_from to start from its weights."
            )
