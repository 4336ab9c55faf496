"""The processes that some code starts, and may leave behind."""

from contextlib import suppress

import psutil


class NewChildren:
    """Those that this process starts from now on, with their own."""

    def __init__(self) -> None:
        self.before = set(psutil.Process().children())

    def running(self) -> list[psutil.Process]:
        found = []
        for child in set(psutil.Process().children()) - self.before:
            with suppress(psutil.Error):  # Python's own helpers stay for the whole process.
                command = " ".join(child.cmdline())
                if command and "resource_tracker" not in command:
                    found += child.children(recursive=True)
                    found += [] if "forkserver" in command else [child]
        return found

    def close(self) -> None:
        kill(self.running())


def is_alive(process: psutil.Process) -> bool:
    """A child cannot ask for its parent's id instead, since on Windows that never changes."""
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
