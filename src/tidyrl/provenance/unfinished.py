"""Where unfinished runs live: outside DVC's outputs, keyed by all that decides their result."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from tidyrl.core.errors import UserError
from tidyrl.provenance.data import changed_data
from tidyrl.provenance.identity import identity_of
from tidyrl.provenance.late_data import late_changes
from tidyrl.runs.run_folder import RunFolder
from tidyrl.runs.run_spec import RunSpec
from tidyrl.runs.store import folders_in
from tidyrl.support.console import say
from tidyrl.support.files import (
    atomic_folder,
    copy_files,
    digest,
    files_in,
    move,
    relative_path,
    remove_folder,
)
from tidyrl.support.project import HIDDEN, make_hidden_folder, project_root


@contextmanager
def claim(snapshot: RunFolder, out: str | None) -> Iterator[RunFolder]:
    """Lock and yield the unfinished run that `snapshot` describes, or else a new one."""
    run_spec, home = snapshot.run_spec(), make_hidden_folder(project_root())
    run = RunFolder(home / f"{_place(out)}-{identity_of(run_spec).key[:12]}")
    try:
        lock = FileLock(run.path.with_suffix(".lock"), timeout=0).acquire()
    except Timeout:
        raise UserError(
            f"Another trainer is already running with these settings, in {run.path}. "
            "Wait for it, or stop it; this command will then carry on from its checkpoint."
        ) from None
    with lock:
        if not run.path.exists():
            _explain_fresh_start(out, run_spec)
        elif changes := late_changes(earlier := run.run_spec()):
            aside = move(run.path, home / f"{_place(out)}-{digest(earlier.token)[:12]}")
            say(
                f"Starting afresh: the unfinished run in {aside} is kept, but "
                f"{next(iter(changes.values()))}."
            )
        if not run.path.exists():
            with atomic_folder(run.path) as folder:
                copy_files(snapshot.path, folder, files_in(snapshot.path))
        yield run


def _place(out: str | None) -> str:
    """A hash of `out`. Two commands that differ only in that are two runs."""
    return digest(relative_path(os.path.expanduser(out)) if out else None)[:8]


def unfinished_runs(out: str | None) -> list[tuple[RunFolder, RunSpec]]:
    """The unfinished runs with this `out`, the latest last."""
    found = []
    for run in map(RunFolder, (project_root() / HIDDEN).glob(f"{_place(out)}-{'?' * 12}")):
        with suppress(OSError, UserError):
            found.append((run.path.stat().st_mtime, run, run.run_spec()))
    return [(run, run_spec) for _, run, run_spec in sorted(found, key=lambda each: each[0])]


def discard_unfinished(out: str) -> None:
    for run, _ in unfinished_runs(out):
        remove_folder(run.path)
        run.path.with_suffix(".lock").unlink(missing_ok=True)


def _explain_fresh_start(out: str | None, run_spec: RunSpec) -> None:
    """Say why an unfinished run that the user may have meant to continue is not being continued.

    That is the latest with this `out`, or without one, the latest with the same settings.
    """
    settings = identity_of(run_spec).settings
    stopped = [
        (run, earlier)
        for run, earlier in unfinished_runs(out)
        if out or identity_of(earlier).settings == settings
    ]
    if not stopped:
        return
    run, earlier = stopped[-1]
    reasons = [*identity_of(run_spec).changes_since(identity_of(earlier)), *late_changes(earlier)]
    say(
        f"Starting afresh: the unfinished run in {run.path} is kept, but differs in "
        f"{', '.join(reasons[:4])}{', and more' if len(reasons) > 4 else ''}."
    )
    if folders_in(run.checkpoints) and not changed_data(earlier.all_data):
        command = ["tidyrl", "train", f"train.resume={run.path}", *([f"out={out}"] if out else [])]
        say(f"To carry that one on instead, stop this and run: {shlex.join(command)}")
