"""One file for each stage after build-env, so that DVC reruns only what a change affects.

Each holds the stage's settings, and a `stamp` of the code, libraries and input files that it uses.
"""

from typing import Any

from tidyrl import builtin
from tidyrl.config.references import modules_named_in
from tidyrl.config.schema import Config
from tidyrl.envs.task import open_task
from tidyrl.provenance import machine
from tidyrl.provenance.identity import FREE, THREADS
from tidyrl.support import source
from tidyrl.support.files import digest, sha256
from tidyrl.tracking.refs import find_checkpoint

# The section of each later stage.
SECTIONS = {"evaluate": "eval", "export": "export"}


def training_settings(config: Config) -> dict[str, Any]:
    """Less those that change no result, which the stage takes from params.yaml as it then is.

    Where the threads change it, they are in the stamp.
    """
    settings = config.recorded() | config.plain("trust")
    for section, _, name in (key.partition(".") for key in (*FREE, THREADS)):
        settings[section].pop(name, None)
    return settings


def stage_source(stage: str, config: Config) -> source.Source:
    """For evaluate or export. Call it before the user's env has run, and changed sys.path."""
    ours = builtin.TASKS.get(config.env.kind)
    names = [f"tidyrl.stages.{stage}", *([ours.name] if ours else [])]
    names += filter(None, [builtin.command_of(config.env.kind, stage)])
    names += [builtin.EXPORTERS[name] for name in config.export.formats if stage == "export"]
    own = modules_named_in(config.plain("task", "env", "model", *["eval"] * (stage == "evaluate")))
    return source.collect([*(name.partition(":")[0] for name in names), *own])


def resolved(stage: str, config: Config, code: source.Source) -> dict[str, Any]:
    """For evaluate or export, which also run again whenever training does."""
    libraries = machine.versions(code.packages)
    stamp = {
        "code": digest({path: sha256(text) for path, text in code.files.items()})[:16],
        "libraries": {name: version.partition("+")[0] for name, version in libraries.items()},
    }
    if stage == "evaluate" and config.eval.maps:
        stamp["inputs"] = open_task(config.env, maps=config.eval.maps).hash_maps()
    if stage == "evaluate" and (ref := config.eval.opponent_ref):
        stamp["opponent"] = find_checkpoint(ref, "eval.opponent").checkpoint.weights_sha256
    return config.plain(SECTIONS[stage], "trust") | {"stamp": stamp}
