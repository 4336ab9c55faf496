"""Refusing settings that cannot work, and warning of those that have no effect."""

from collections.abc import Collection, Mapping
from typing import Any

import psutil

from tidyrl import builtin
from tidyrl.algorithms.config import AlgorithmConfig, refuse_recurrent
from tidyrl.config.checking import phase_envs
from tidyrl.config.compose import Composed
from tidyrl.config.run_config import RunConfig
from tidyrl.core.errors import UserError, suggest
from tidyrl.core.keys import Role, keys_with
from tidyrl.core.results import metric_of
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.config import EnvConfig
from tidyrl.envs.filters.chain import stacked_frames
from tidyrl.support.console import say, warn
from tidyrl.support.nested import as_typed
from tidyrl.user_code.plugins import load_named


def check_trainable(config: RunConfig) -> None:
    config.env.check()
    if algorithm_config(config).needs_simulator and not config.env.has_simulator:
        raise UserError(
            f"algo={config.algo} learns by acting, and this task has only logs.\n"
            f"These would do: {', '.join(builtin.OFFLINE)}."
        )
    algorithm_config(config).check_task(config.env)
    algorithm_config(config).check(config.env.num_envs, config.model)
    check_result("train.best_by", metric_of(config.train.best_by or "return"), config.env)
    for requirement in config.train.requirements:
        check_result("train.require", requirement.name, config.env)
    if config.train.require and not algorithm_config(config).has_multipliers:
        warn(f"algo={config.algo} does not train towards train.require. It only ranks checkpoints.")
    if config.train.clone and not algorithm_config(config).takes_a_clone:
        raise UserError(f"train.clone: algo={config.algo} cannot start from a clone on this task.")
    if config.train.clone and (reason := refuse_recurrent("Cloning", config.model)):
        raise UserError(f"train.clone: {reason}")
    phase_envs(config)
    if config.train.phases and (last := config.train.phases[-1].step) >= config.train.total_steps:
        warn(f"train.phases: the run ends before the phase at step {last:,} begins.")
    check_memory(config)


def check_standalone(composed: Composed) -> None:
    """Check a run outside the pipeline, where no later stage takes the other keys."""
    check_trainable(composed.config)
    for key in ("checkpoint", "policy"):
        if getattr(composed.config, key):
            raise UserError(
                f"{key} has no effect on training. See train.resume and train.init_from."
            )
    for key in composed.cli_overrides:
        if key.startswith(("eval.", "export.", "record.")):
            warn(f"{key} has no effect on training. Give it to the command that it is for.")
    say_overrides(composed.overrides)


def say_overrides(overrides: Mapping[str, Any]) -> None:
    """Print the overrides in force, since they outlive a change of task."""
    say(f"Overrides in force: {as_typed(overrides) or 'none'}")


def check_result(key: str, name: str, env: EnvConfig) -> None:
    if name not in env.results():
        raise UserError(
            f"{key}: episodes report no {name!r}; env.metrics adds keys of info. "
            + suggest(name, env.results())
        )


def check_fit(config: RunConfig, spec: EnvSpec) -> None:
    if reason := algorithm_config(config).incompatibility(spec.action, config.model):
        others = [
            plugin.preset or section
            for section, plugin in builtin.ALGORITHMS.items()
            if not load_named(plugin.config, "algo")().incompatibility(spec.action, config.model)
        ]
        raise UserError(f"algo={config.algo}: {reason}\nThese would do: {', '.join(others)}.")


def check_memory(config: RunConfig, spec: EnvSpec | None = None) -> None:
    """Refuse sizes that cannot fit in memory.

    Without the env's spec, this assumes the smallest observation of its kind.
    """
    env = config.env
    step = observation = env.bytes_per_observation
    if spec:
        observation = sum(array.nbytes for array in spec.observations.values())
        step = observation // stacked_frames(env.filters) + spec.action.choices
    needs = {"env.num_envs": env.num_envs * env.bytes_per_env}
    needs |= algorithm_config(config).memory_needs(env.num_envs, config.model, observation)
    needs |= algorithm_config(config).buffer_needs(step)
    if spec:  # Each category and each choice is a column of floats, for every sample of a batch.
        columns = spec.action.choices + sum(
            sum(array.classes) for array in spec.observations.values()
        )
        rows = getattr(config.algorithm, "minibatch_size", env.num_envs)
        needs["the env's discrete values"] = columns * (
            4 * rows + 16 * (*config.model.hidden, 1)[0]
        )
    needed, there = sum(needs.values()), psutil.virtual_memory().total
    if needed > there:
        raise UserError(
            f"These sizes need at least {needed / 2**30:,.0f} GiB of memory, and this machine has "
            f"{there / 2**30:.0f}. Lower {max(needs, key=needs.__getitem__)}."
        )


def algorithm_config(config: RunConfig) -> AlgorithmConfig:
    return config.algorithm if isinstance(config.algorithm, AlgorithmConfig) else AlgorithmConfig()


def warn_of_unused(
    config: RunConfig, user_keys: Collection[str], specs: Collection[EnvSpec]
) -> None:
    """Warn of the user's keys that have no effect on any policy. `specs` has each policy's."""
    first, *others = (_unused_keys(config, spec) for spec in specs)
    for key, reason in first.items():
        if key in user_keys and all(key in other for other in others):
            warn(f"{key} has no effect {reason}.")


def _unused_keys(config: RunConfig, spec: EnvSpec) -> dict[str, str]:
    """The keys that have no effect, each with the reason."""
    unused = {f"env.{key}": why for key, why in config.env.unused_keys(spec).items()}
    if not config.train.is_warm_start:
        for key in keys_with(config.algorithm, Role.WARM_START):
            unused[f"{config.section}.{key}"] = "without train.init_from or train.clone"
    if not algorithm_config(config).buffer_needs(1):
        unused["train.upload_buffer"] = "without a replay buffer"
    if ":" in config.algo:  # It may read any of the other keys.
        return unused
    return unused | algorithm_config(config).unused_keys(config.env, config.model, spec)
