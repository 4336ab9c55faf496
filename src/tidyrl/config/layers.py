"""Hydra's part: the presets, with a parent's settings, an experiment and overrides laid over."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from tidyrl import builtin
from tidyrl.config.presets import EXPERIMENT, GROUPS, check_choice, choices, conf_folders
from tidyrl.config.schema import defaults
from tidyrl.core.errors import UserError
from tidyrl.support.console import warn
from tidyrl.support.nested import flatten, merge, typed_value

# How Hydra is told of a task or an algorithm that has no preset.
_FOR_A_PLUGIN = {"task": "task=base/any_env", "algo": "~algo"}
# A config with no values, so that whatever Hydra composes from it is the experiment's.
_EMPTY = "only_an_experiment"


def layered(chosen: Mapping[str, Any], inherited: Mapping[str, Any] | None = None) -> Any:
    groups = {group: str(chosen[group]) for group in GROUPS if group in chosen}
    if "algo" not in groups and groups.get("task") in builtin.DEFAULT_ALGO_OF:
        groups["algo"] = builtin.DEFAULT_ALGO_OF[groups["task"]]
    plugins = {group: name for group, name in groups.items() if ":" in name}
    presets = {group: name for group, name in groups.items() if group not in plugins}
    if inherited:  # A run outlives its presets.
        presets = {group: name for group, name in presets.items() if name in choices(group)}
    # An inherited algorithm is not loaded, since it may be anyone's. It brings all its settings.
    borrower = None if "algo" in (inherited or {}) else _with_preset(plugins.get("algo"))
    if borrower:
        presets["algo"] = borrower.preset
    for group, name in presets.items():
        check_choice(group, name)
    overrides = [
        search_path(),
        *map("=".join, presets.items()),
        *(_FOR_A_PLUGIN[group] for group in plugins if group not in presets),
    ]
    values, choices_made = deepcopy(_compose_presets(tuple(overrides), _preset_files()))
    with _explained_errors():
        # A preset may itself name a plug-in, or build on one of ours, and then goes by that name.
        named = {group: values[group] for group in GROUPS if ":" in str(values.get(group))}
        if (section := builtin.section_chosen_by(values)) == values.get("algo"):
            named["algo"] = section
        named |= plugins
        if borrower and (own := borrower.section or borrower.__name__.lower()) != section:
            lent = values.pop(section, {})
            keys = getattr(borrower.Config, "__dataclass_fields__", ())
            values[own] = {key: value for key, value in lent.items() if key in keys}
        values |= {group: choices_made.get(group) for group in GROUPS} | named
        if "task" in named:
            values = merge(values, {"env": {"kind": named["task"]}})
        # An inherited section replaces the preset's whole, so that no kwarg leaks in from it.
        layers = merge(values | as_text(inherited or {}), chosen) | named
        return OmegaConf.to_container(OmegaConf.create(layers), resolve=True)


@lru_cache(maxsize=64)
def _compose_presets(
    overrides: tuple[str, ...], files: tuple[tuple[Path, bytes], ...]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The presets' values, and the choice in each group.

    Hydra is slow, and a sweep asks for the same many times. `files` only keys the cache.
    """
    with composing():
        composed = hydra.compose("config", list(overrides), return_hydra_config=True)
        if tuned := _tuned_for_task(composed.hydra.runtime.choices):
            composed = hydra.compose("config", [*overrides, *tuned], return_hydra_config=True)
        values = cast(dict[str, Any], OmegaConf.to_container(composed))
    return values, values.pop("hydra")["runtime"]["choices"]


def _preset_files() -> tuple[tuple[Path, bytes], ...]:
    paths = (path for folder in conf_folders() for path in folder.rglob("*.yaml"))
    return tuple((path, path.read_bytes()) for path in paths if path.is_file())


def _with_preset(name: str | None) -> Any:
    """The user's algorithm, if it starts from a preset."""
    if not name:
        return None
    from tidyrl.algorithms.algorithm import algorithm_class

    return algorithm if (algorithm := algorithm_class(name)).preset else None


def _tuned_for_task(chosen: Mapping[str, Any]) -> list[str]:
    """Overrides that give each open group of an algorithm's preset the task's name, if
    it has that.
    """
    return [
        f"{key}={chosen['task']}"
        for key, choice in chosen.items()
        if key.startswith("algo/") and not choice and chosen["task"] in choices(key.split("@")[0])
    ]


def as_text(value: Any) -> Any:
    """Escape a record's values, so that `${oc.env:SECRET}` in one is not looked up."""
    if isinstance(value, Mapping):
        return {key: as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(as_text, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def search_path() -> str:
    """The override by which Hydra finds the presets that the primary conf/ lacks."""
    return f"hydra.searchpath={[f'file://{folder}' for folder in conf_folders()[1:]]}"


@contextmanager
def composing() -> Iterator[None]:
    """Start a Hydra of our own for this block, also inside a sweep or a user's Hydra
    application.
    """
    ConfigStore.instance().store("defaults", defaults(), package="_global_")
    holder, folder = GlobalHydra.instance(), str(conf_folders()[0])
    outer, holder.hydra = holder.hydra, None
    try:
        with _explained_errors(), hydra.initialize_config_dir(folder, "tidyrl", version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = outer


@contextmanager
def _explained_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError, UnicodeDecodeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"Cannot compose the config: {cause}") from None


def experiment_values(name: str) -> dict[str, Any]:
    """What it sets. A preset that its defaults list chooses is there by its name."""
    check_choice(EXPERIMENT, name)
    ConfigStore.instance().store(_EMPTY, {"defaults": [{group: None} for group in GROUPS]})
    overrides = [search_path(), f"+{EXPERIMENT}@_global_='{name}'"]
    with composing():
        presets = hydra.compose(_EMPTY, overrides, return_hydra_config=True).hydra.runtime.choices
        chosen = {group: presets[group] for group in GROUPS if presets[group]}
        alone = hydra.compose(_EMPTY, [*overrides, *(f"{group}=[]" for group in chosen)])
    values = cast(dict[str, Any], OmegaConf.to_container(alone))
    given = {key: value for key, value in values.items() if value is not None}
    return chosen | given | {EXPERIMENT: name}


def under_params(experiment: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """Lay params.yaml over an experiment, but for the task and algorithm, which it always names."""
    chosen = {key: experiment[key] for key in (*GROUPS, EXPERIMENT) if key in experiment}
    layers = merge(experiment, params) | chosen
    in_force = flatten(layers)
    for key, value in flatten(experiment).items():
        if in_force.get(key) != value:
            warn(
                f"params.yaml has {key}={typed_value(in_force.get(key))}, which replaces the "
                f"{typed_value(value)} of experiment={experiment[EXPERIMENT]}."
            )
    return layers
