"""Opening a checkpoint as a policy, beside the task that it was trained on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from tidyrl.algorithms.algorithm import seeded_model
from tidyrl.config.checking import check_run
from tidyrl.config.schema import Config
from tidyrl.core.errors import UserError
from tidyrl.core.keys import Role, keys_with
from tidyrl.envs.capabilities import view_for_policy
from tidyrl.envs.checks import saying_when
from tidyrl.envs.config import EnvConfig
from tidyrl.envs.probe import OTHER_EPISODES
from tidyrl.envs.task import Task, hash_episodes, open_task
from tidyrl.exporters.exporter import Exportable
from tidyrl.loading.current_env import apart_from_env
from tidyrl.models.actor import Actor
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.determinism import torch_settings
from tidyrl.provenance.data import changed_data, explain_changes, missing, still_read
from tidyrl.provenance.identity import free_keys
from tidyrl.provenance.trust import recorded_source
from tidyrl.runs import migrations
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.runs.run_folder import RunFolder, data_of
from tidyrl.support.cores import thread_setting
from tidyrl.support.nested import differences
from tidyrl.support.state import load_weights
from tidyrl.tracking.refs import find_checkpoint
from tidyrl.user_code.source import module_of, read_module

IN_MEMORY_ID = "<Python object>"


class Trained(NamedTuple):
    checkpoint: Checkpoint
    model: Actor
    task: Task
    # How that task differs from the one that it was trained on.
    changes: list[str]

    def exportables(self) -> dict[str, Exportable]:
        """Each of its policies, by name."""
        checkpoint = self.checkpoint
        several = len(policies := self.model.by_policy()) > 1
        ids = (checkpoint.run_id, checkpoint.weights_sha256, checkpoint.step, checkpoint.folder)
        return {
            name: Exportable(
                policy.cpu(),
                view_for_policy(self.task, name),
                checkpoint.config,
                *ids,
                name if several else "",
            )
            for name, policy in policies.items()
        }

    def exportable(self) -> Exportable:
        """The policy that MLflow serves: of several, the first."""
        return next(iter(self.exportables().values()))


def load_model(checkpoint: Checkpoint) -> Actor:
    if checkpoint.own_model:
        run = check_run(checkpoint.config, plugins=["algo"])
        model = seeded_model(
            run.algorithm_name, run.algorithm, checkpoint.spec, run.model, run.seed
        )
    else:
        settings = check_run({"model": checkpoint.config["model"]}, plugins=()).model
        model = ActorCritic(checkpoint.spec, settings)
    model.load_weights(load_weights(checkpoint.folder))
    return model


@contextmanager
def open_trained(
    config: Config, factory: Callable[..., Any] | None = None, same_data: bool = False
) -> Iterator[Trained]:
    """Open a checkpoint's model and its task.

    With `same_data`, data that has changed is refused, unless eval.env is current.
    """
    found, run = find_checkpoint(str(config.checkpoint), "checkpoint")
    checkpoint, env = found.for_acting(), config.env
    if getattr(env, "id", None) == IN_MEMORY_ID and not factory:
        raise UserError("env.id: the run's env was a Python object. Name it: env.id=my_module:Env.")
    current, changes = config.eval.env == "current", []
    if current:
        changes += [f"{path} has changed" for path in _edited(checkpoint)]
        checkpoint = apart_from_env(checkpoint)
    changes += _check_data(checkpoint, env, same_data and not current)
    with (
        recorded_source(checkpoint, config.trust),
        thread_setting(config.train.threads),
        threadpool_limits(config.train.torch_threads),
        torch_settings(config.device, config.train.torch_threads),
    ):
        # Today's task need not accept the recorded settings.
        recorded = checkpoint.config["env"]
        if not current:
            recorded = check_run({"env": recorded}, plugins=["task"]).plain("env")["env"]
        settings = {
            key: pair
            for key, pair in differences(recorded, config.plain("env")["env"]).items()
            if f"env.{key}" not in free_keys(portable=True) and not migrations.is_added_key(*pair)
        }
        changes += [f"env.{key} was {old}, and is {new}" for key, (old, new) in settings.items()]
        changed = {key.partition(".")[0] for key in settings}
        for name in changed.intersection(env.modules_of_weights()):
            raise UserError(f"env.{name}: weights stay with the {name} that they were trained on.")
        same_splits = changed.isdisjoint(keys_with(env, Role.SPLITS))
        splits = _recorded_splits(run, checkpoint) if run and same_splits and not current else None
        model = load_model(checkpoint).to(config.device)
        task = open_task(env, splits, factory, traits=checkpoint.traits)
        if (same_data or current) and not changes and _plays_otherwise(task, checkpoint):
            if not current:
                raise UserError(
                    f"Since the run was trained, {OTHER_EPISODES}.\n"
                    "Restore that. Or add eval.env=current to test in today's env."
                )
            changes.append("the env's episodes")
        known = "habits" in checkpoint.manifest["env"] and not (changes or current)
        yield Trained(checkpoint, model, task if known else ready(task), changes)


def ready(task: Task) -> Task:
    """Probe a task whose traits no run has recorded."""
    return task.probed() if task.needs_probing else task


def _plays_otherwise(task: Task, checkpoint: Checkpoint) -> bool:
    """Whether the first test episodes are no longer those that the run recorded."""
    recorded = checkpoint.manifest["env"].get("episodes", {}).get("test")
    with saying_when(lambda: "In trying the env out"):
        return bool(recorded) and hash_episodes(task, "test") != recorded


def _edited(checkpoint: Checkpoint) -> list[str]:
    recorded = checkpoint.source.items()
    return [path for path, text in recorded if read_module(module_of(path)).get(path) != text]


def _check_data(checkpoint: Checkpoint, env: EnvConfig, must_be_same: bool) -> list[str]:
    """Refuse data that is missing, or that has changed and must not. Returns what has changed."""
    data = still_read(data_of(checkpoint), env)
    if problem := explain_changes(data if must_be_same else missing(data)):
        other = "" if missing(data) else " Or add eval.env=current to test on today's data."
        raise UserError(f"Since the run was trained, {problem[0]}.\n{problem[1]}{other}")
    return [] if must_be_same else list(changed_data(data).values())


def _recorded_splits(run: RunFolder, checkpoint: Checkpoint) -> Path | None:
    run_spec = run.run_spec()
    if run_spec.config != checkpoint.manifest["config"]:  # It was copied in from another run.
        return None
    if altered := run.altered_input(run_spec, "env"):
        raise UserError(f"{run.path / altered} does not match its hash in the record. Restore it.")
    return run.path / "env"
