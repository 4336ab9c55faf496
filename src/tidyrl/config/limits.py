"""Refusing settings that cannot work, before any work is done."""

import psutil

from tidyrl import builtin
from tidyrl.algorithms.config import AlgorithmConfig, has_memory
from tidyrl.config.run import phase_envs
from tidyrl.core.errors import UserError, suggest
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.config import EnvConfig
from tidyrl.envs.filters.chain import stacked_frames
from tidyrl.support.console import warn
from tidyrl.support.plugins import load_named
from tidyrl.training.config import RunConfig


def check_trainable(config: RunConfig) -> None:
    config.env.check()
    if hooks_of(config).needs_simulator and not config.env.has_simulator:
        raise UserError(
            f"algo={config.algo} learns by acting, and this task has only logs.\n"
            f"These would do: {', '.join(builtin.OFFLINE)}."
        )
    hooks_of(config).check_task(config.env)
    hooks_of(config).check(config.env.num_envs, config.model)
    check_result("train.best_by", (config.train.best_by or "return").removeprefix("-"), config.env)
    for requirement in config.train.requirements:
        check_result("train.require", requirement.name, config.env)
    if config.train.require and not hooks_of(config).has_multipliers:
        warn(f"algo={config.algo} does not train towards train.require. It only ranks checkpoints.")
    if config.train.clone and not hooks_of(config).takes_a_clone:
        raise UserError(f"train.clone: algo={config.algo} cannot start from a clone on this task.")
    if config.train.clone and (reason := has_memory("Cloning", config.model)):
        raise UserError(f"train.clone: {reason}")
    phase_envs(config)
    if config.train.phases and (last := config.train.phases[-1].step) >= config.train.total_steps:
        warn(f"train.phases: the run ends before the phase at step {last:,} begins.")
    check_memory(config)


def check_result(key: str, name: str, env: EnvConfig) -> None:
    if name not in env.results():
        raise UserError(
            f"{key}: episodes report no {name!r}; env.metrics adds keys of info. "
            + suggest(name, env.results())
        )


def check_fit(config: RunConfig, spec: EnvSpec) -> None:
    if reason := hooks_of(config).misfit(spec.action, config.model):
        others = [
            each.preset or section
            for section, each in builtin.ALGORITHMS.items()
            if not load_named(each.config, "algo")().misfit(spec.action, config.model)
        ]
        raise UserError(f"algo={config.algo}: {reason}\nThese would do: {', '.join(others)}.")


def check_memory(config: RunConfig, spec: EnvSpec | None = None) -> None:
    """Without the env's spec, this assumes the smallest observation of its kind."""
    env = config.env
    step = observation = env.bytes_per_observation
    if spec:
        observation = sum(array.nbytes for array in spec.observations.values())
        step = observation // stacked_frames(env.filters) + spec.action.choices
    needs = {"env.num_envs": env.num_envs * env.bytes_per_env}
    needs |= hooks_of(config).memory_needs(env.num_envs, config.model, observation)
    needs |= hooks_of(config).buffer_needs(step)
    if spec:  # Each category and each choice is a column of floats, for every sample of a batch.
        columns = spec.action.choices + sum(
            sum(each.classes) for each in spec.observations.values()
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


def hooks_of(config: RunConfig) -> AlgorithmConfig:
    return config.algorithm if isinstance(config.algorithm, AlgorithmConfig) else AlgorithmConfig()
