"""One file for each stage after build-env, so that DVC reruns only what a change affects.

Each holds the stage's settings, and a `stamp` of the code, libraries and input files that it uses.
"""

from pathlib import Path
from typing import Any

from tidyrl import builtin
from tidyrl.config.references import modules_named_in
from tidyrl.config.schema import Config
from tidyrl.config.yaml_files import out_of_date, read_yaml
from tidyrl.core.errors import UserError
from tidyrl.envs.capabilities import hash_maps
from tidyrl.envs.task import open_task
from tidyrl.loading.configs import check_with, for_checkpoint, for_training, settings_to_play
from tidyrl.provenance import machine
from tidyrl.provenance.identity import code_hashes, free_keys
from tidyrl.support.console import warn
from tidyrl.support.files import digest
from tidyrl.support.nested import differences, merge
from tidyrl.tracking.refs import find_checkpoint
from tidyrl.user_code import source

# The section of each later stage.
SECTIONS = {"evaluate": "eval", "export": "export"}


def training_settings(config: Config) -> dict[str, Any]:
    """The train stage's settings, less those that change no result, which it takes from
    params.yaml.

    Where the threads change it, they are in the stamp.
    """
    settings = config.recorded() | config.plain("trust")
    for key in free_keys(portable=True):
        section, _, name = key.partition(".")
        settings[section].pop(name, None)
    return settings


def stage_source(stage: str, config: Config) -> source.Source:
    """The source that evaluate or export runs.

    Call it before the user's env has changed sys.path.
    """
    ours = builtin.TASKS.get(config.env.kind)
    names = [f"tidyrl.commands.{stage}", *([ours.name] if ours else [])]
    names += filter(None, [builtin.command_of(config.env.kind, stage)])
    names += [builtin.EXPORTERS[name] for name in config.export.formats if stage == "export"]
    sections = ["task", "env", "model", "eval"] if stage == "evaluate" else ["task", "env", "model"]
    own = modules_named_in(config.plain(*sections))
    return source.collect([*(name.partition(":")[0] for name in names), *own])


def resolved(stage: str, config: Config, code: source.Source) -> dict[str, Any]:
    """The contents of the file for evaluate or export, which also run again whenever
    training does.
    """
    libraries = machine.versions(code.packages)
    stamp = {
        "code": digest(code_hashes(code.files))[:16],
        "libraries": {name: version.partition("+")[0] for name, version in libraries.items()},
    }
    if stage == "evaluate" and config.eval.maps:
        stamp["inputs"] = hash_maps(open_task(config.env, maps=config.eval.maps))
    if stage == "evaluate" and (ref := config.eval.opponent_ref):
        stamp["opponent"] = find_checkpoint(ref, "eval.opponent").checkpoint.weights_sha256
    return config.plain(SECTIONS[stage], "trust") | {"stamp": stamp}


def _read_resolved(stage: str, path: Path) -> dict[str, Any]:
    """The settings in a stage's file. An edit made during training is no reason to stop."""

    written = read_yaml(path)
    overrides = written.pop("overrides", {})
    try:
        config = for_training(overrides).config
        stale = ", ".join(
            differences(written, resolved(stage, config, stage_source(stage, config)))
        )
    except UserError as error:
        stale = str(error)
    if stale:
        warn(out_of_date(path, stale))
    return {key: value for key, value in written.items() if key != "stamp"}


def checkpoint_config(stage: str, cli_overrides: dict[str, Any], resolved: Path | None) -> Config:
    if resolved is None:
        return for_checkpoint(cli_overrides, "eval" if stage == "evaluate" else stage).config
    found = find_checkpoint(str(cli_overrides.get("checkpoint")), "checkpoint")
    checkpoint = found.checkpoint.for_acting()
    settings = settings_to_play(checkpoint) | _read_resolved(stage, resolved)
    return check_with(checkpoint, merge(settings, cli_overrides), cli_overrides, plugins=["task"])
