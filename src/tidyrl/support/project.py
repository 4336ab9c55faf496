"""Where a project keeps its outputs, and tidyrl its own files."""

import os
import re
import uuid
from datetime import datetime
from pathlib import Path

HIDDEN = ".tidyrl"


def project_root() -> Path:
    """The real project, even while `dvc exp run --temp` works in a copy of it."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def make_hidden_folder(parent: Path) -> Path:
    """tidyrl's own folder in `parent`, which git leaves alone."""
    folder = parent / HIDDEN
    folder.mkdir(parents=True, exist_ok=True)
    if not os.path.lexists(folder / ".gitignore"):
        (folder / ".gitignore").write_bytes(b"*\n")
    return folder


def out_folder(out: str | Path | None, label: str) -> Path:
    """The folder that the user named, or else a fresh one."""
    if out:
        return Path(os.path.expanduser(out))
    label = re.sub(r"\W", "_", label)[:40]
    return Path("outputs", f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{label}_{uuid.uuid4().hex[:4]}")
