"""Which files an env reads and which it writes, from watching it play."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tidyrl.support.project import HIDDEN, make_hidden_folder, project_root
from tidyrl.user_code.opened import Opened, append_to_log, logging_opens, modified_at, read_log

# In an unfinished run's folder: what it has opened. In the project's: what runs have written late.
OPENED_LOG = "opened.log"


@dataclass
class FileUse:
    opened: Opened = field(default_factory=Opened)
    # When the last block began, by the clock that dates files.
    since: int | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note what is opened in this block.

        A later block overrules: a cache that was written once and is then read is data.
        """
        with tempfile.TemporaryDirectory(prefix="tidyrl-opened-") as folder:
            with logging_opens(log := Path(folder, OPENED_LOG)):
                self.since = modified_at(log)
                yield
            now = read_log(log)
        written = now.written | {path for path in now.read if self.is_fresh(path)}
        self.opened.written = (self.opened.written - now.read.keys()) | written
        self.opened.read |= now.read

    def is_fresh(self, path: str | Path) -> bool:
        """Whether it was modified in the last block. That shows what compiled code writes."""
        return self.since is not None and self.since <= modified_at(path) <= time.time_ns()

    @property
    def only_read(self) -> set[str]:
        return self.opened.read.keys() - self.opened.written


def written_by_earlier_runs() -> set[str]:
    """The files that earlier runs wrote.

    An env may write one so seldom that only training shows it.
    """
    home = project_root() / HIDDEN
    logs = (home / OPENED_LOG, *home.glob(f"*/{OPENED_LOG}"))
    return {path for log in logs for path in read_log(log).written}


def remember_written(path: str) -> None:
    append_to_log(make_hidden_folder(project_root()) / OPENED_LOG, path, writes=True)
