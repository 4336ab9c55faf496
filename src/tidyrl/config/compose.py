"""Layering the configuration: preset < a stored run < experiment < params.yaml < command line."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from tidyrl import builtin
from tidyrl.checkpoints.checkpoint import GENERAL_KEYS, Checkpoint
from tidyrl.config.current_env import apart_from_env, current_settings
from tidyrl.config.experiments import experiment_values, under_params
from tidyrl.config.layers import as_text, layered
from tidyrl.config.parent import parent_of
from tidyrl.config.presets import EXPERIMENT, GROUPS
from tidyrl.config.references import references
from tidyrl.config.run import algorithm_of, check_run
from tidyrl.config.schema import Config, check
from tidyrl.config.yaml_files import read_params
from tidyrl.core.errors import UserError
from tidyrl.provenance.received import check_received
from tidyrl.provenance.trust import recorded_source
from tidyrl.support.console import say, warn
from tidyrl.support.nested import WHOLE_NUMBER, differences, flatten, merge, with_keys
from tidyrl.support.plugins import Reference, name_and_options
from tidyrl.tracking.refs import find_checkpoint

# What an extension must share with the run that it extends, for the saved state to fit.
_FIXED_ON_RESUME = ("task", "algo", "seed", "model.", "env.", "train.require")
# The sections of the commands that can play a function in place of a checkpoint.
_TAKE_A_POLICY = ("eval", "record")


class Composed(NamedTuple):
    config: Config
    # What params.yaml and the command line set, by dotted key.
    overrides: dict[str, Any]
    # What the command line alone set.
    typed: dict[str, Any]


def for_training(typed: Mapping[str, Any]) -> Composed:
    """`typed` is what the command line set. A parent run's settings replace the preset's."""
    typed = _without_options(typed)
    chosen = merge(_params_and_experiment(typed), typed)
    values = layered(chosen)
    train = check_run({"train": values["train"]}, plugins=()).train
    if (parent := parent_of(train)) is None:
        config = check(values)
    elif train.resume:
        chosen = _adopt(parent.config, ("task", "algo", "seed"), chosen, typed)
        inherited = merge(parent.config, {"train": {"init_from": None}})
        config = check_with(parent, layered(chosen, inherited), typed)
        _check_fits_on_resume(config, parent.config)
    else:
        chosen = _adopt(parent.config, ("task",), chosen, typed)
        config = check_with(parent, layered(chosen, _warm_start(parent.config, chosen)), typed)
    for unused in builtin.ALGORITHMS.keys() - {config.section}:
        for key in flatten({unused: chosen.get(unused, {})}):
            warn(f"{key} has no effect with algo={config.algo}.")
    return Composed(config, flatten(chosen), flatten(typed))


def _params_and_experiment(typed: Mapping[str, Any]) -> dict[str, Any]:
    params = _without_options(read_params())
    given = flatten(merge(params, typed))
    if given.get("train.resume") and EXPERIMENT not in typed:  # That run has had its own.
        return {key: value for key, value in params.items() if key != EXPERIMENT}
    if (name := given.get(EXPERIMENT)) is None:
        return params
    return under_params(_without_options(experiment_values(str(name))), params)


def _without_options(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """`task` and `algo` as names. Options that came with a name go to its section."""
    result = dict(chosen)
    for group in GROUPS:
        if isinstance(entry := result.get(group), dict):
            result[group], options = name_and_options(entry)
            section = "env" if group == "task" else algorithm_of(layered({group: result[group]}))[1]
            result = merge({section: options}, result)
    return result


def _check_fits_on_resume(config: Config, parent: Mapping[str, Any]) -> None:
    own = getattr(config.algorithm, "fixed_on_resume", ())
    fixed = (*_FIXED_ON_RESUME, *(f"{config.section}.{name}" for name in own))
    free = [f"env.{name}" for name in config.env.free_on_resume]
    recorded = flatten(parent)
    for key, (old, new) in differences(parent, config.recorded()).items():
        comparable = key in recorded or config.section not in parent or key == "train.require"
        if key.startswith(fixed) and key not in free and comparable:
            raise UserError(
                f"{key}={new}: the run that train.resume extends has {old}. "
                "Leave it, or use train.init_from to start from its weights."
            )


def _warm_start(parent: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """What train.init_from takes over."""
    own, inherited = layered(chosen), {"model": parent["model"]}
    if chosen["task"] == parent["task"]:
        inherited["env"] = parent["env"]
    if own["algo"] != parent["algo"]:  # These two belong to the way of learning.
        for section, key in (("model", "critic"), ("env", "num_envs")):
            if section in inherited and key in own[section]:
                inherited[section] = inherited[section] | {key: own[section][key]}
    return inherited


def for_checkpoint(
    typed: Mapping[str, Any], section: str, env: Mapping[str, Any] | None = None
) -> Composed:
    """For a later command: the checkpoint's settings, and the user's for this `section`.

    With eval.env=current, `env` replaces params.yaml as today's settings.
    """
    params = {key: value for key, value in read_params().items() if key in (section, "trust")}
    allowed = {section, "checkpoint", "env", "out", "trust", "device", "seed", "policy", "task"}
    if not typed.get("checkpoint"):
        if section in _TAKE_A_POLICY and typed.get("policy"):
            return for_training(typed)
        for_training(typed)  # A misspelt key is the likelier mistake.
        other = " Or give policy=my_module:fn." * (section in _TAKE_A_POLICY)
        raise UserError(
            f"checkpoint is not set. Give checkpoint=REF, such as artifacts/train.{other}"
        )
    checkpoint = find_checkpoint(str(typed["checkpoint"]), "checkpoint").checkpoint.for_acting()
    recorded = checkpoint.config
    chosen = merge(params, typed) | as_text({key: str(recorded[key]) for key in GROUPS})
    inherited = settings_to_play(checkpoint)
    if _in_current_env(chosen):
        inherited["env"] = current_settings(recorded, env)
    values = layered(chosen, inherited)
    config = check_with(checkpoint, values, typed, plugins=["task"])
    for key in flatten(typed):
        differs = key == "task" and typed[key] != recorded[key]
        if (
            differs
            or key.partition(".")[0] not in allowed
            or (key == "policy" and section not in _TAKE_A_POLICY)
        ):
            raise UserError(f"{key} has no effect here: the checkpoint decides it. Remove it.")
    _warn_of_hidden_kwargs(flatten(typed), values["env"])
    if flatten(chosen).get("eval.worst_replays") and not config.eval.replay:
        warn("eval.worst_replays has no effect with eval.replay=false.")
    return Composed(config, flatten(typed), flatten(typed))


def _in_current_env(values: Mapping[str, Any]) -> bool:
    return flatten(values).get("eval.env") == "current"


def _warn_of_hidden_kwargs(typed: Collection[str], env: Mapping[str, Any]) -> None:
    for split in ("validation", "test"):
        for name in env.get(split, {}).get("kwargs", ()):
            if any(f"{key}.".startswith(f"env.kwargs.{name}.") for key in typed):
                warn(f"In {split}, env.{split}.kwargs.{name} replaces the env.kwargs.{name} given.")


def settings_to_play(checkpoint: Checkpoint) -> dict[str, Any]:
    """Its settings without the algorithm's, on the CPU."""
    recorded = checkpoint.config
    return {key: recorded[key] for key in GENERAL_KEYS if key in recorded} | {"device": "cpu"}


def for_task(name: str, typed: Mapping[str, Any]) -> Config:
    """A task's env and tests, with the settings of params.yaml if that is about the same one."""
    params = _params_and_experiment({})
    kept = ("env", "eval") if params.get("task", name) == name else ()
    own = {"task": name} | {key: params[key] for key in kept if key in params}
    return check(layered(merge(own, typed)))


def check_with(
    checkpoint: Checkpoint,
    values: Mapping[str, Any],
    typed: Mapping[str, Any],
    plugins: Collection[str] = ("task", "algo"),
) -> Config:
    """Check values that came in part from a checkpoint, which may be anyone's.

    Checking loads the task and the algorithm, so trust comes first.
    """

    def users_own() -> list[Reference]:
        named: list[Reference] = []
        preset = {} if ":" in str(values["task"]) else {"task": values["task"]}
        for chosen in (_params_and_experiment({}), preset | dict(typed)):
            with suppress(UserError):
                named += references(layered(chosen))
        return named

    if checkpoint.acting and "algo" not in plugins and _in_current_env(values):
        checkpoint = apart_from_env(checkpoint)
    trusted = False
    with suppress(ValidationError):
        trusted = TypeAdapter(bool).validate_python(values.get("trust"))
    if not trusted:
        in_force = {each.name for each in references(values)}
        inherited = [
            each
            for each in references(checkpoint.needed)
            if each.name in in_force or ("algo" not in plugins and not each.key.startswith("env."))
        ]
        check_received(checkpoint, inherited, users_own)
    _warn_of_number_keys(checkpoint)
    with recorded_source(checkpoint, trusted):
        return check(values, plugins)


def _warn_of_number_keys(checkpoint: Checkpoint) -> None:
    stored_keys: list[str] = []
    with_keys(checkpoint.manifest["config"]["env"], stored_keys.append)
    if key := next(filter(WHOLE_NUMBER.fullmatch, stored_keys), None):
        warn(
            f"An earlier release recorded this run, and turned number keys such as {key} into text."
            " If the env takes numbers, give them again, as in env.kwargs.NAME={0:1,1:5}."
        )


def _adopt(
    parent: Mapping[str, Any], keys: Sequence[str], chosen: dict[str, Any], typed: Mapping[str, Any]
) -> dict[str, Any]:
    """params.yaml always names a task and a seed, so the parent's win unless others are typed."""
    adopted = {key: parent[key] for key in keys if key not in typed}
    for key, value in adopted.items():
        if chosen.get(key, value) != value:
            say(f"Taking {key}={value} from the parent run, not params.yaml's {chosen[key]}.")
    return chosen | as_text(adopted)
