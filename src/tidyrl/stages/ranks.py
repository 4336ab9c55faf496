"""Starting and ending a run of several ranks: what rank 0 tells the others, and asks of them."""

import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tidyrl.algorithms.algorithm import algorithm_class
from tidyrl.checkpoints.checkpoint import Checkpoint
from tidyrl.checkpoints.run_folder import Provenance
from tidyrl.config.schema import Config
from tidyrl.core.errors import UserError
from tidyrl.core.group import Group
from tidyrl.provenance import machine
from tidyrl.provenance.data import changed_data
from tidyrl.provenance.identity import identity_of
from tidyrl.provenance.own_code import unrecorded
from tidyrl.support.files import write_files


def check_shareable(config: Config, ranks: int) -> None:
    if ranks > 1 and not algorithm_class(config.algorithm_name).shareable:
        raise UserError(
            f"algo: {config.algorithm_name} cannot be shared among ranks. Run it in one process, "
            "or set `shareable = True` in the class if all that it does follows from the seed."
        )
    if ranks > config.env.num_envs:
        raise UserError(f"env.num_envs={config.env.num_envs} is too few for {ranks} ranks.")


def send_parent(group: Group, config: Config, parent: Checkpoint | None) -> None:
    """Only rank 0 need have it."""
    key = "resume" if config.train.resume else "init_from"
    if group.size > 1:
        files = parent and {name: (parent.folder / name).read_bytes() for name in parent.files}
        group.broadcast((key, getattr(config.train, key), files), "parent")


def receive_parent(group: Group, folder: Path) -> dict[str, Any]:
    """Puts any in `folder`, and returns how rank 0's `train` section names it."""
    key, name, files = group.broadcast(topic="parent")
    write_files(folder, files or {})
    return {key: name} if files else {}


def check_alike(group: Group, record: Provenance, device: str) -> list[dict[str, Any]]:
    """Refuses a rank that would train another run. Returns each one's machine."""
    own = (socket.gethostname(), identity_of(record), machine.description(device))
    hosts, identities, machines = zip(*group.gather(own, "identity"), strict=True)
    for rank, identity in enumerate(identities if group.rank == 0 else ()):
        if changes := identity.changes_since(identities[0]):
            shown = ", ".join(changes[:4]) + ", and more" * (len(changes) > 4)
            raise UserError(f"Refusing rank {rank} on {hosts[rank]}, which differs in {shown}.")
    return list(machines)


def late_doubt(group: Group, record: Provenance, source: Mapping[str, bytes]) -> str | None:
    """Code or data that has changed, on any rank, since the run began."""
    edits = (f"{change} since it began" for change in changed_data(record.all_data).values())
    doubts = group.gather(unrecorded(source) or next(edits, None), "doubt")
    named = (f"on rank {rank}, " * bool(rank) + each for rank, each in enumerate(doubts) if each)
    return next(named, None)
