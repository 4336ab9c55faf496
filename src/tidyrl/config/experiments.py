"""Experiments: a method's settings in conf/experiment/NAME.yaml, laid over the presets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from tidyrl.config.layers import composing, search_path
from tidyrl.config.presets import EXPERIMENT, GROUPS, check_choice
from tidyrl.config.yaml_files import yaml_text
from tidyrl.support.console import warn
from tidyrl.support.files import digest, write_atomically
from tidyrl.support.nested import flatten, merge, typed_value

# A config with no values, so that whatever Hydra composes from it is the experiment's.
_EMPTY = "only_an_experiment"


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
    """params.yaml wins, but for its task and algorithm, which it always names."""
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


def write_experiment(stem: str, values: Mapping[str, Any], comment: str) -> Path:
    """The name ends with a hash of the values, so no other experiment is replaced."""
    path = Path("conf", EXPERIMENT, f"{stem}_{digest(yaml_text(values))[:4]}.yaml")
    if not path.exists():
        lines = "".join(f"# {line}\n" for line in ["@package _global_", *comment.splitlines()])
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, (lines + yaml_text(values)).encode())
    return path
