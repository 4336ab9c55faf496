"""A run of several ranks: what rank 0 tells and asks the others, and what each of those does."""

import socket
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from tidyrl.algorithms.algorithm import algorithm_class
from tidyrl.config.checking import phase_envs
from tidyrl.config.schema import Config
from tidyrl.core.errors import UserError
from tidyrl.core.group import Group
from tidyrl.loading.configs import for_training
from tidyrl.loading.parent import parent_of
from tidyrl.models.determinism import torch_settings
from tidyrl.provenance import machine
from tidyrl.provenance.data import changed_data
from tidyrl.provenance.identity import identity_of
from tidyrl.provenance.own_code import unrecorded
from tidyrl.provenance.trust import recorded_source
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.runs.run_folder import RunFolder
from tidyrl.runs.run_spec import RunSpec
from tidyrl.support.console import silenced
from tidyrl.support.files import write_files
from tidyrl.support.nested import merge
from tidyrl.support.signals import deferred_signals
from tidyrl.training import lockstep
from tidyrl.training.assembly import assemble
from tidyrl.training.callbacks import Callback
from tidyrl.training.loop import Training
from tidyrl.training.snapshot import write_snapshot


def lead_ranks(group: Group, config: Config, parent: Checkpoint | None) -> None:
    """On rank 0: check that the run can be shared, and send the parent, which only it need have."""
    if group.size == 1:
        return
    _check_shareable(config, group.size)
    key = "resume" if config.train.resume else "init_from"
    files = parent and {name: (parent.folder / name).read_bytes() for name in parent.files}
    group.broadcast((key, getattr(config.train, key), files), "parent")


def _check_shareable(config: Config, ranks: int) -> None:
    if not algorithm_class(config.algorithm_name).shareable:
        raise UserError(
            f"algo: {config.algorithm_name} cannot be shared among ranks. Run it in one process, "
            "or set `shareable = True` in the class if all that it does follows from the seed."
        )
    if ranks > config.env.num_envs:
        raise UserError(f"env.num_envs={config.env.num_envs} is too few for {ranks} ranks.")


def receive_parent(group: Group, folder: Path) -> dict[str, Any]:
    """Put rank 0's parent in `folder`, if it has one, and return how its `train` section names
    that.
    """
    key, name, files = group.broadcast(topic="parent")
    write_files(folder, files or {})
    return {key: name} if files else {}


def check_alike(group: Group, run_spec: RunSpec, device: str) -> list[dict[str, Any]]:
    """Refuses a rank that would train another run. Returns each one's machine."""
    own = (socket.gethostname(), identity_of(run_spec), machine.description(device))
    hosts, identities, machines = zip(*group.gather(own, "identity"), strict=True)
    for rank, identity in enumerate(identities if group.rank == 0 else ()):
        if changes := identity.changes_since(identities[0]):
            shown = ", ".join(changes[:4]) + (", and more" if len(changes) > 4 else "")
            raise UserError(f"Refusing rank {rank} on {hosts[rank]}, which differs in {shown}.")
    return list(machines)


def changes_since_start(group: Group, run_spec: RunSpec, source: Mapping[str, bytes]) -> str | None:
    """Code or data that has changed, on any rank, since the run began."""
    edits = (f"{change} since it began" for change in changed_data(run_spec.all_data).values())
    changes = group.gather(unrecorded(source) or next(edits, None), "doubt")
    for rank, change in enumerate(changes):
        if change:
            return f"on rank {rank}, {change}" if rank else str(change)
    return None


def train_as_follower(cli_overrides: Mapping[str, Any], group: Group) -> None:
    """Train on any rank but the first. It records nothing, and needs none of rank 0's files."""
    with ExitStack() as stack:
        stack.enter_context(silenced())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tidyrl-rank-")))
        if named := receive_parent(group, folder / "parent"):  # which rank 0 has found trustworthy
            own = {"trust": True, "train": dict.fromkeys(named, str(folder / "parent"))}
            cli_overrides = merge(cli_overrides, own)
        config = replace(for_training(cli_overrides).config, env_dir=None)
        parent, run = parent_of(config.train), RunFolder(folder / "run")
        config = replace(config, train=replace(config.train, **named))
        group.prepare(config)
        stack.enter_context(torch_settings(config.device, config.train.torch_threads))
        stack.enter_context(recorded_source(parent, config.trust))
        write_snapshot(config, run, parent, None, group.size)
        check_alike(group, run_spec := run.run_spec(), config.device)

        signals = group.pooled(stack.enter_context(deferred_signals()))
        source, phases = run.source(run_spec), phase_envs(config)
        with assemble(
            config, phases, run, run_spec, Callback(), signals=signals, group=group
        ) as training:
            run_follower(training)
        changes_since_start(group, run_spec, source)


def run_follower(training: Training) -> None:
    """In place of the training loop, do what rank 0 says until it says to end."""
    group, learner = training.group, training.learner
    while (order := group.broadcast()) != lockstep.END:
        match order:
            case lockstep.ITERATE:
                with training.seeded("iterations"):
                    learner.iterate()
            case lockstep.VALIDATE:
                with training.seeded("validations"):
                    training.validator.means(learner.policy)
            case lockstep.RESTORE:
                learner.restore(*group.broadcast(topic=lockstep.RESTORE))
            case lockstep.COMPARE:
                lockstep.compare_ranks(group, learner, training.traces)
                for trace in training.traces.values():
                    trace.clear()
