"""Where unfinished runs live: outside DVC's outputs, keyed by all that decides their result."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tidyrl.core.console import say
from tidyrl.core.errors import UserError
from tidyrl.core.files import atomic_folder, digest
from tidyrl.core.nested import differences, flatten
from tidyrl.runs.run_folder import RunFolder, RunRecord

# Settings that change no result, and so may change between a stop and its resume.
_FREE = ("config.env.workers", "config.env.trainer_share", "config.train.keep_last")


def project_root() -> Path:
    """The real project, even while `dvc exp run --temp` works in a copy of it."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def fresh_folder(label: str) -> Path:
    return Path("outputs", f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{label}_{uuid.uuid4().hex[:4]}")


def identity(record: RunRecord) -> dict[str, Any]:
    parts = {"config": record.config, "fingerprint": record.fingerprint, **record.inputs}
    return {key: value for key, value in flatten(parts).items() if key not in _FREE}


@contextmanager
def claim(draft: RunFolder, out: str | None) -> Iterator[RunFolder]:
    """The unfinished run that `draft` describes, or else a new one, locked against others."""
    home = project_root() / ".tidyrl"
    home.mkdir(exist_ok=True)
    (home / ".gitignore").write_text("*\n")
    record = draft.record()
    # Two commands that differ only in `out` are two runs.
    place = digest(os.path.relpath(out) if out else None)[:8]
    run = RunFolder(home / f"{place}-{digest(identity(record))[:12]}")
    try:
        lock = FileLock(run.path.with_suffix(".lock"), timeout=0).acquire()
    except Timeout:
        raise UserError(
            f"Another trainer is already running with these settings, in {run.path}. "
            "Wait for it, or stop it; this command will then carry on from its checkpoint."
        ) from None
    with lock:
        if not run.path.exists():
            _explain_fresh_start(home.glob(f"{place}-{'?' * 12}"), record)
            with atomic_folder(run.path) as folder:
                shutil.copytree(draft.path, folder, dirs_exist_ok=True)
        yield run


def _explain_fresh_start(unfinished: Iterator[Path], record: RunRecord) -> None:
    """Say why the latest unfinished run with this `out`, if any, is not being continued."""
    stopped = []
    for run in map(RunFolder, unfinished):
        try:
            stopped.append((run.path.stat().st_mtime, run.path, run.record()))
        except (OSError, UserError):
            continue
    if not stopped:
        return
    _, path, earlier = max(stopped, key=lambda each: each[0])
    reasons = [
        f"{key.removeprefix('config.')} ({old} -> {new})"
        if key.startswith(("config.", "fingerprint."))
        else key.replace(".", "/", 1)
        for key, (old, new) in differences(identity(earlier), identity(record)).items()
    ]
    say(
        f"Starting afresh: the unfinished run in {path} is kept, but differs in "
        f"{', '.join(reasons[:4])}{', and more' if len(reasons) > 4 else ''}."
    )
