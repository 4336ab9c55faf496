"""Checking a run's settings against the `Config` of its task and of its algorithm."""

import re
from collections.abc import Collection, Mapping
from dataclasses import field, fields, is_dataclass, make_dataclass
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from tidyrl import builtin
from tidyrl.config.run_config import RunConfig
from tidyrl.core.errors import UserError
from tidyrl.core.keys import Role, key_types, keys_with
from tidyrl.envs.config import EnvConfig
from tidyrl.support.nested import flatten, merge
from tidyrl.user_code.plugins import load_named

# Whatever else has a name at the top of the config, or may come to.
_TAKEN = {*(field.name for field in fields(RunConfig)), *dir(RunConfig)}
_TAKEN |= {"eval", "export", "record", "out", "env_dir", "checkpoint", "policy", "trust"}
_TAKEN |= {"stamp", "hydra"}
_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


def check_run(
    values: Mapping[str, Any], plugins: Collection[str] = ("task", "algo"), base: type = RunConfig
) -> RunConfig:
    """Convert and check every value. A task or algorithm that is not in `plugins` is not loaded."""
    sections, constants = {}, {}
    if "algo" in plugins:
        name, section, kind = algorithm_of(values)
        sections[section] = kind
        constants = {"section": section, "algorithm_name": name}
    # A user's algorithm may have the section of one of ours, which is then no part of the run.
    for name, ours in (builtin.ALGORITHMS | builtin.algorithms_for(values)).items():
        if name in values and name not in sections:
            sections[name] = load_named(ours.config, "algo")
    if "task" not in plugins:
        values = {key: item for key, item in values.items() if key != "env"}
    elif isinstance(env := values.get("env", {}), Mapping):
        sections["env"] = task_config(str(env.get("kind", "")))
    return checked(with_sections(base, *sections.items(), **constants), values)


def task_config(kind: str) -> type[EnvConfig]:
    if kind in builtin.TASKS:
        return load_named(builtin.TASKS[kind].config, "env.kind")
    if ":" not in kind:
        known = ", ".join(builtin.TASKS)
        raise UserError(f"env.kind: a task's preset must set it to {known} or my_module:MyTask.")
    from tidyrl.envs.task import task_base, task_class

    task = task_class(kind)
    if not (isinstance(task.Config, type) and issubclass(task.Config, task_base(task).Config)):
        raise UserError(f"task: {kind}.Config must derive from Task.Config.")
    return _as_dataclass(task.Config, f"task: {kind}")


def algorithm_of(values: Mapping[str, Any]) -> tuple[str, str, type]:
    """The algorithm's name as `module:Class`, and the name and the dataclass of its section."""
    name, ours = str(values.get("algo", "")), builtin.algorithms_for(values)
    if ":" not in name and (section := builtin.section_chosen_by(values)) in ours:
        return ours[section].name, section, load_named(ours[section].config, "algo")
    if ours is not builtin.ALGORITHMS:
        task = values.get("task")
        raise UserError(f"algo={name} cannot train task={task}. These would do: {', '.join(ours)}.")
    from tidyrl.algorithms.algorithm import algorithm_class

    algorithm = algorithm_class(name)
    section, own = algorithm.section, algorithm.__name__.lower()
    # A subclass of ours may also be given a section of its own name.
    if not section or (section in builtin.ALGORITHMS and own in values and own not in _TAKEN):
        section = own
    config = _as_dataclass(algorithm.Config, f"algo: {name}")
    # Each task's preset fills the default algorithm's section, so its keys must all be there.
    namesake = builtin.ALGORITHMS[section] if section == builtin.DEFAULT_ALGO else None
    if section in _TAKEN or (
        namesake and not issubclass(config, load_named(namesake.config, "algo"))
    ):
        raise UserError(
            f"algo: {name} would have the config section {section}, which is taken. "
            f'Give the class another, as in section = "my_{section}".'
        )
    return name, section, config


def _as_dataclass(config: Any, owner: str) -> Any:
    decorated = "__dataclass_fields__" in vars(config) or not vars(config).get("__annotations__")
    if not (is_dataclass(config) and decorated):
        raise UserError(f"{owner}.Config must be a dataclass. Add @dataclass(frozen=True).")
    return config


def phase_envs(config: RunConfig) -> list[EnvConfig]:
    """The env's settings in each of train.phases. Each one's changes add to those before it."""
    phases, values = config.train.phases, config.plain("task", "env")
    fixed = keys_with(config.env, Role.FIXED_IN_PHASES)
    keys = [field.name for field in fields(config.env) if field.name not in fixed]
    envs: list[EnvConfig] = []
    for number, phase in enumerate(phases, start=1):
        try:
            if number > 1 and phase.step <= phases[number - 2].step:
                raise UserError("its step must be later than that of the phase before.")
            for name in phase.env.keys() - set(keys):
                raise UserError(f"env.{name} cannot change. These can: {', '.join(keys)}.")
            values = merge(values, {"env": phase.env})
            envs.append(check_run(values, plugins=["task"]).env)
        except UserError as error:
            raise UserError(f"train.phases, phase {number}: {error}") from None
    return envs


@cache
def with_sections(base: type, *sections: tuple[str, type], **constants: str) -> type:
    """Derive a dataclass from `base`, with these fields of these types."""
    added = [(name, kind, field(default=None)) for name, kind in sections]
    schema = make_dataclass(base.__name__, added, bases=(base,), frozen=True, namespace=constants)
    return with_config(_STRICT)(schema)


def checked(schema: type, values: Mapping[str, Any]) -> Any:
    known = key_types(schema)
    for key, value in flatten(values).items():
        if isinstance(value, bool) and not re.search("bool|Any|object", known.get(key, "Any")):
            raise UserError(f"{key}={str(value).lower()}: this key is no switch. Give it a value.")
    sections: dict[str, Any] = {
        declared.name: {} for declared in fields(schema) if is_dataclass(declared.type)
    }
    try:
        return _adapter(schema).validate_python(_with_numbers(sections | dict(values), known))
    except ValidationError as error:
        from tidyrl.config.mistakes import explain  # which keeps it out of a run's identity

        raise UserError(explain(error.errors()[0], values.get("task"), schema)) from None


@cache
def _adapter(schema: type) -> TypeAdapter[Any]:
    return TypeAdapter(schema)


def _with_numbers(values: Mapping[str, Any], known: Mapping[str, str], prefix: str = "") -> Any:
    """Read a quoted "1e7" as the number, which a whole-number key would otherwise refuse."""
    result = dict(values)
    for name, value in values.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            result[name] = _with_numbers(value, known, f"{key}.")
        elif "int" in known.get(key, "") and re.fullmatch(r"\d+(\.\d*)?[eE]\+?\d\d?", str(value)):
            result[name] = float(value)
    return result
