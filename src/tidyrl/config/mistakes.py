"""Explaining a mistake in the config, with its key and the remedy."""

import re
from collections.abc import Iterable
from dataclasses import fields
from difflib import get_close_matches
from typing import Any

from pydantic_core import ErrorDetails

from tidyrl import builtin
from tidyrl.core.keys import key_types
from tidyrl.user_code.plugins import load_named

TUPLE = re.compile(r"\([^()]*,[^()]*\)")

# For each name in Stable-Baselines3 or its RL Zoo, the last part of our keys for its job.
_OURS = {
    "activation_fn": ("activation",),
    "batch_size": ("minibatch_size",),
    "clip_range": ("clip",),
    "ent_coef": ("entropy_coef", "temperature"),
    "env_kwargs": ("kwargs",),
    "env_wrapper": ("wrappers",),
    "eval_freq": ("validate_every",),
    "exploration_final_eps": ("epsilon_end",),
    "exploration_fraction": ("exploration_share",),
    "exploration_initial_eps": ("epsilon_start",),
    "frame_stack": ("filters",),
    "gradient_steps": ("updates_per_step",),
    "learning_rate": ("lr",),
    "log_std_init": ("log_std",),
    "lstm_hidden_size": ("memory_size",),
    "n_critics": ("critics",),
    "n_envs": ("num_envs",),
    "n_epochs": ("epochs",),
    "n_eval_episodes": ("validation_episodes",),
    "n_steps": ("rollout_steps",),
    "n_timesteps": ("total_steps",),
    "net_arch": ("hidden",),
    "normalize": ("normalise",),
    "normalize_advantage": ("normalise_advantages",),
    "target_update_interval": ("target_every",),
    "total_timesteps": ("total_steps",),
    "train_freq": ("rollout_steps",),
    "vf_coef": ("value_coef",),
}


def our_key_for(key: str, known: Iterable[str]) -> str | None:
    """Of the `known` keys, the one that does the job of this name, under whatever section."""
    ours = [name for part in key.split(".") for name in _OURS.get(part, ())]
    return next((candidate for candidate in known if candidate.rpartition(".")[2] in ours), None)


def explain(error: ErrorDetails, task: object, schema: Any) -> str:
    path = [str(part) for part in error["loc"] if not isinstance(part, int)]
    key, value = ".".join(path[:2]), error["input"]
    if (cause := error.get("ctx", {}).get("error")) is not None:  # A section's own check.
        return str(cause) if str(cause).startswith(f"{path[0]}.") else f"{key}: {cause}"
    if key == "train.phases":
        return f"{key}: write a list of phases, each as in {{step: 1e6, env: {{KEY: VALUE}}}}."
    if error["type"] == "unexpected_keyword_argument":
        if len(path) > 2 and key in ("env.validation", "env.test"):
            shared = f"env.{path[2]}" in key_types(schema)
            remedy = (
                f"env.{path[2]} holds for all splits" if shared else f"Write {key}.kwargs.{path[2]}"
            )
            return f"{key}.{path[2]}: a split has only kwargs. {remedy}."
        if "." in path[-1]:
            return f"{key}: in a YAML file, write each key indented below its section."
        return _unknown(key, value, task, schema)
    if error["type"] == "missing":
        return f"{key} is not set, and has no default. Give it a value."
    if isinstance(value, str) and re.fullmatch(r"-?\d+,\d+([eE]-?\d+)?", value):
        return decimal_comma(key, value)
    if isinstance(value, str) and TUPLE.fullmatch(value):
        return round_brackets(key, value)
    section = next((declared.type for declared in fields(schema) if declared.name == path[0]), None)
    field = getattr(section, "__dataclass_fields__", {}).get(key.partition(".")[2])
    if field and (hint := field.metadata.get("hint")):
        return f"{key}={value}: it must be {hint}."
    if error["type"] in ("tuple_type", "list_type"):
        return f"{key}={value}: this key takes a list. Write {key}=[{str(value).strip('()')}]."
    if error["type"] == "dataclass_type":
        return f"{key}={value}: {key} is a section. Set one of its keys, as in {key}.NAME=VALUE."
    return f"{key}={value}: {error['msg'].replace('Input should', 'it must')}."


def _unknown(key: str, value: Any, task: object, schema: Any) -> str:
    tasks = (load_named(plugin.config, "env.kind") for plugin in builtin.TASKS.values())
    of_other_tasks = [name for config in tasks for name in key_types(config, "env.")]
    if key in of_other_tasks:
        return f"{key} does not apply to task={task}. Remove it, here or in params.yaml."
    key = f"{key}.{min(value)}" if isinstance(value, dict) and value else key
    own = list(key_types(schema))
    same_name = [
        candidate for candidate in own if candidate.rpartition(".")[2] == key.rpartition(".")[2]
    ]
    if not same_name and (ours := our_key_for(key, own)):
        return (
            f"{key}: that is Stable-Baselines3's name. Here it is {ours}. "
            "docs/stable-baselines3.md says where they differ."
        )
    near = same_name or get_close_matches(key, own) or get_close_matches(key, of_other_tasks)
    remedy = f"Did you mean {near[0]}?" if near else "docs/configuration.md lists them."
    return f"{key}: there is no such key. {remedy}"


def decimal_comma(key: str, value: str) -> str:
    return (
        f"{key}={value}: a number takes no comma. Write {value.replace(',', '.', 1)} for a "
        "fraction or 10_000 for thousands, or add -m to sweep over several values."
    )


def round_brackets(key: str, value: str) -> str:
    items = ",".join(filter(None, map(str.strip, value[1:-1].split(","))))
    return f"{key}={value}: a list takes square brackets. Write {key}=[{items}]."
