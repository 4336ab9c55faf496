"""Telling an exported agent folder by its contents."""

from collections.abc import Iterator
from pathlib import Path

from tidyrl.runs.unlisted import holds
from tidyrl.support.files import files_in


def exported_files(folder: Path) -> Iterator[str]:
    agent = "kaiwu/agent_ppo"
    if holds(folder / agent / "settings.json", '"weights_sha256"'):
        yield from (f"{agent}/settings.json", f"{agent}/agent.py")
        yield from (f"{agent}/tidy/{name}" for name in files_in(folder / agent / "tidy"))
