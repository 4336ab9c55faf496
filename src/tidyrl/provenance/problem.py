"""Hashes of the data and the code that a run's validation and test rest on."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from typing import Any

from tidyrl import builtin
from tidyrl.core.results import metric_of
from tidyrl.envs.config import EnvConfig
from tidyrl.provenance.data_names import names_in
from tidyrl.runs.run_folder import RunFolder
from tidyrl.runs.run_spec import RunSpec
from tidyrl.support.files import digest
from tidyrl.support.nested import flatten, texts_in, to_json
from tidyrl.user_code.imports import LIBRARY
from tidyrl.user_code.plugins import load_named
from tidyrl.user_code.source import reachable

REQUIRE = "train.require"


def problem_hashes(run: RunFolder, run_spec: RunSpec) -> dict[str, str]:
    return {"env_data": _data_hash(run_spec), "env_source": _source_hash(run, run_spec)}


def _data_hash(run_spec: RunSpec) -> str:
    """Hash the data, without the files that only training reads."""
    settings = flatten(run_spec.settings)
    named, tested = (
        names_in(text for _, text in texts_in(values))
        for values in (settings, [problem_settings(settings, "return"), settings.get("env.data")])
    )
    data = {
        name: data_set.sha256
        for name, data_set in run_spec.data.items()
        if not data_set.training_only and name not in named - tested
    }
    return digest(data)[:12]


def _source_hash(run: RunFolder, run_spec: RunSpec) -> str:
    """Hash the user's modules that make the env."""
    env, hashes = run_spec.settings["env"], run_spec.inputs.get("source", {})
    modules = [text.partition(":")[0] for text in (env["kind"], env.get("id", "")) if ":" in text]
    own = [path for path in hashes if not path.startswith(f"{LIBRARY}/")]
    paths = {path: run.path / "source" / path for path in own}
    files = {path: place.read_bytes() for path, place in paths.items() if place.is_file()}
    return digest({path: hashes[path] for path in sorted(reachable(files, modules))})[:12]


def problem_settings(settings: Mapping[str, Any], score: str) -> dict[str, Any]:
    """The settings of a run that decide this score in validation and test.

    Defaults are left out, so that a key which a later release adds makes no new problem.
    """
    env = {k.removeprefix("env."): v for k, v in settings.items() if k.startswith("env.")}
    config, defaults = _config_of(str(env.get("kind")), "id" in env)
    deciding = config.problem_settings(env, metric_of(score))
    own = {f"env.{k}": v for k, v in deciding.items() if k not in defaults or v != defaults[k]}
    return own | ({REQUIRE: sorted(required)} if (required := settings.get(REQUIRE)) else {})


@cache
def _config_of(kind: str, has_id: bool) -> tuple[type[EnvConfig], dict[str, Any]]:
    """A task's `Config`, and its defaults.

    A user's task is never imported, so it counts as the kind of ours that it looks like.
    """
    ours = builtin.TASKS.get(kind) or (builtin.TASKS["gym"] if has_id else None)
    config = load_named(ours.config, "env.kind") if ours else EnvConfig
    defaults = flatten(to_json(asdict(config())))
    return config, {key: value for key, value in defaults.items() if key != "kind"}


def task_name(settings: Mapping[str, Any]) -> str:
    """A name for a run's task.

    A task that takes any env, as `gym` does, goes by its env. The settings are by dotted key.
    """
    is_general = settings.get("task") == settings.get("env.kind")
    return str((is_general and settings.get("env.id")) or settings.get("task"))
