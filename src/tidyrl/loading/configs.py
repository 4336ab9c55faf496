"""A command's config, where that rests on a stored run. Trust is checked before its code loads."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tidyrl.config.compose import Composed, check_fits_on_resume, draft_of, params_and_experiment
from tidyrl.config.layers import as_text, layered
from tidyrl.config.presets import GROUPS
from tidyrl.config.references import references
from tidyrl.config.schema import Config, check
from tidyrl.config.yaml_files import read_params
from tidyrl.core.errors import UserError
from tidyrl.loading.current_env import apart_from_env, current_settings
from tidyrl.loading.parent import parent_of
from tidyrl.provenance.allowlist import check_allowlist
from tidyrl.provenance.trust import recorded_source
from tidyrl.runs import migrations
from tidyrl.runs.checkpoint import GENERAL_KEYS, Checkpoint
from tidyrl.support.console import warn
from tidyrl.support.nested import flatten, merge
from tidyrl.tracking.refs import find_checkpoint
from tidyrl.user_code.plugins import Reference

# The sections of the commands that can play a function in place of a checkpoint.
_TAKE_A_POLICY = ("eval", "record")


def for_training(cli_overrides: Mapping[str, Any]) -> Composed:
    """The config of a new run. A parent run's settings replace the presets'."""
    draft = draft_of(cli_overrides)
    train = draft.train
    if (parent := parent_of(train)) is None:
        return draft.composed(check(draft.values))
    draft = draft.resuming(parent.config) if train.resume else draft.warm_started(parent.config)
    config = check_with(parent, draft.values, draft.cli_overrides)
    if train.resume:
        check_fits_on_resume(config, parent.config)
    return draft.composed(config)


def for_checkpoint(
    cli_overrides: Mapping[str, Any], section: str, env: Mapping[str, Any] | None = None
) -> Composed:
    """The config of a later command: the checkpoint's settings, and the user's for this `section`.

    With eval.env=current, `env` replaces params.yaml as today's settings.
    """
    params = {key: value for key, value in read_params().items() if key in (section, "trust")}
    allowed = {section, "checkpoint", "env", "out", "trust", "device", "seed", "policy", "task"}
    if not cli_overrides.get("checkpoint"):
        if section in _TAKE_A_POLICY and cli_overrides.get("policy"):
            return for_training(cli_overrides)
        for_training(cli_overrides)  # A misspelt key is the likelier mistake.
        other = " Or give policy=my_module:fn." if section in _TAKE_A_POLICY else ""
        raise UserError(
            f"checkpoint is not set. Give checkpoint=REF, such as artifacts/train.{other}"
        )
    checkpoint = find_checkpoint(
        str(cli_overrides["checkpoint"]), "checkpoint"
    ).checkpoint.for_acting()
    recorded = checkpoint.config
    user_overrides = merge(params, cli_overrides) | as_text(
        {key: str(recorded[key]) for key in GROUPS}
    )
    inherited = settings_to_play(checkpoint)
    if _in_current_env(user_overrides):
        inherited["env"] = current_settings(recorded, env)
    values = layered(user_overrides, inherited)
    config = check_with(checkpoint, values, cli_overrides, plugins=["task"])
    for key in flatten(cli_overrides):
        differs = key == "task" and cli_overrides[key] != recorded[key]
        if (
            differs
            or key.partition(".")[0] not in allowed
            or (key == "policy" and section not in _TAKE_A_POLICY)
        ):
            raise UserError(f"{key} has no effect here: the checkpoint decides it. Remove it.")
    _warn_of_hidden_kwargs(flatten(cli_overrides), values["env"])
    if flatten(user_overrides).get("eval.worst_replays") and not config.eval.replay:
        warn("eval.worst_replays has no effect with eval.replay=false.")
    return Composed(config, flatten(cli_overrides), flatten(cli_overrides))


def _in_current_env(values: Mapping[str, Any]) -> bool:
    return flatten(values).get("eval.env") == "current"


def _warn_of_hidden_kwargs(cli_overrides: Collection[str], env: Mapping[str, Any]) -> None:
    for split in ("validation", "test"):
        for name in env.get(split, {}).get("kwargs", ()):
            if any(f"{key}.".startswith(f"env.kwargs.{name}.") for key in cli_overrides):
                warn(f"In {split}, env.{split}.kwargs.{name} replaces the env.kwargs.{name} given.")


def settings_to_play(checkpoint: Checkpoint) -> dict[str, Any]:
    """A checkpoint's settings without the algorithm's, on the CPU."""
    recorded = checkpoint.config
    return {key: recorded[key] for key in GENERAL_KEYS if key in recorded} | {"device": "cpu"}


def check_with(
    checkpoint: Checkpoint,
    values: Mapping[str, Any],
    cli_overrides: Mapping[str, Any],
    plugins: Collection[str] = ("task", "algo"),
) -> Config:
    """Check values that came in part from a checkpoint, which may be anyone's.

    Checking loads the task and the algorithm, so trust comes first.
    """

    def users_own() -> list[Reference]:
        named: list[Reference] = []
        preset = {} if ":" in str(values["task"]) else {"task": values["task"]}
        for user_overrides in (params_and_experiment({}), preset | dict(cli_overrides)):
            with suppress(UserError):
                named += references(layered(user_overrides))
        return named

    if checkpoint.acting and "algo" not in plugins and _in_current_env(values):
        checkpoint = apart_from_env(checkpoint)
    trusted = False
    with suppress(ValidationError):
        trusted = TypeAdapter(bool).validate_python(values.get("trust"))
    if not trusted:
        in_force = {reference.name for reference in references(values)}
        inherited = [
            reference
            for reference in references(checkpoint.needed)
            if reference.name in in_force
            or ("algo" not in plugins and not reference.key.startswith("env."))
        ]
        check_allowlist(checkpoint, inherited, users_own)
    migrations.warn_of_number_keys(checkpoint.manifest["config"])
    with recorded_source(checkpoint, trusted):
        return check(values, plugins)
