"""One file for each stage after build-env, so that DVC reruns only what a change affects.

Each holds the stage's settings, and a `stamp` of the code, libraries and input files that it uses.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tidyrl.config.parent import parent_of
from tidyrl.config.schema import TRAINING_KEYS, Config
from tidyrl.config.yaml_files import write_yaml
from tidyrl.core import source
from tidyrl.core.files import digest, sha256
from tidyrl.envs.task import TASKS
from tidyrl.envs.vacuum.maps import read_maps
from tidyrl.runs import provenance

STAGE_KEYS = {
    "train": (*TRAINING_KEYS, "trust"),
    "evaluate": ("eval", "trust"),
    "export": ("export", "trust"),
}
_STAGE_MODULES = {
    "train": ("tidyrl.stages.train", "tidyrl.stages.retrain"),
    "evaluate": ("tidyrl.stages.evaluate",),
    "export": (
        "tidyrl.stages.export",
        *(f"tidyrl.export.kaiwu.{name}" for name in ("agent", "host", "stand_ins")),
    ),
}


def named_modules(config: Config) -> list[str]:
    return [*config.env.modules(), *config.model.modules()]


def stage_source(stage: str, config: Config) -> source.Source:
    task_module = TASKS[config.env.kind].partition(":")[0]
    return source.collect([*_STAGE_MODULES[stage], task_module, *named_modules(config)])


def resolved(stage: str, config: Config, env_packages: Iterable[str]) -> dict[str, Any]:
    code = stage_source(stage, config)
    libraries = provenance.versions(code.packages | set(env_packages))
    stamp = {
        "code": digest({path: sha256(text) for path, text in code.files.items()})[:16],
        # A build's local label, as in 2.13.0+cpu, says more about the machine than the library.
        "libraries": {name: version.partition("+")[0] for name, version in libraries.items()},
    }
    if inputs := _inputs(stage, config):
        stamp["inputs"] = inputs
    return config.plain(*STAGE_KEYS[stage]) | {"stamp": stamp}


def write_resolved(folder: Path, config: Config, env_packages: Iterable[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for stage in STAGE_KEYS:
        write_yaml(folder / f"{stage}.yaml", resolved(stage, config, env_packages))


def _inputs(stage: str, config: Config) -> str | None:
    if stage == "train":
        parent, maps = parent_of(config.train), getattr(config.env, "train_maps", ())
        hashes = [parent and parent.weights_sha256, maps and sha256(read_maps(maps).tobytes())]
        return " ".join(each for each in hashes if each)
    if stage == "evaluate" and config.eval.maps:
        return sha256(read_maps(config.eval.maps).tobytes())
    return None
