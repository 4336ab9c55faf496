"""Running weights with the source that they were trained on."""

import importlib
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from tidyrl.core.errors import UserError
from tidyrl.provenance.identity import code_hash
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.support.files import sha256, write_files
from tidyrl.support.startup import environment_variable
from tidyrl.user_code.imports import RECORDED_SOURCE, read_source
from tidyrl.user_code.source import is_library, module_of, read_module
from tidyrl.user_code.watch import watch_own_code


@cache
def released() -> frozenset[str]:
    """The hash of every source file in tidyrl's releases. A run's copy of one needs no trust."""
    lines = Path(__file__).with_name("released.sha256").read_text(encoding="utf-8").splitlines()
    return frozenset(line.split()[0] for line in lines)


def source_to_run(
    recorded: Mapping[str, bytes], places: Mapping[str, str], trusted: bool, option: str
) -> dict[str, bytes]:
    """The recorded files that must run in place of the code at hand, if they may.

    `places` finds the modules that the user's code puts on sys.path by itself.
    """
    changed, off_path, library_acts_alike = [], set(), True
    for path, text in recorded.items():
        at_hand, place = read_module(module_of(path)), places.get(path, "")
        if not at_hand and os.path.isfile(place) and read_source(place) == text:
            off_path.add(path)
        elif at_hand.get(path) != text:
            changed.append(path)
            if is_library(path) and code_hash(path, text) != code_hash(
                path, at_hand.get(path, b"?")
            ):
                library_acts_alike = False
    if library_acts_alike:  # The library at hand runs, and none of the recorded one.
        changed = [path for path in changed if not is_library(path)]
    unknown = [path for path in changed if sha256(recorded[path]) not in released()]
    if unknown and not trusted:
        more = f" and {len(unknown) - 3} more" if len(unknown) > 3 else ""
        raise UserError(
            f"The run's recorded source differs from the code here: {', '.join(unknown[:3])}{more}."
            f"\nIf you trust whoever made it, add {option} to run the recorded code."
        )
    # The library's files go together, and so do the user's. A record chooses its own `places`,
    # so a file that matches only there is never put on the path without trust.
    sides = {is_library(path) for path in changed}
    return {
        path: text
        for path, text in recorded.items()
        if is_library(path) in sides and (trusted or path not in off_path)
    }


@contextmanager
def recorded_source(checkpoint: Checkpoint | None, trusted: bool) -> Iterator[None]:
    """Make each import of the checkpoint's modules in this block give its recorded code."""
    recorded, places = (checkpoint.source, checkpoint.places) if checkpoint else ({}, {})
    with imported_first(source_to_run(recorded, places, trusted, "trust=true")):
        yield


@contextmanager
def imported_first(files: Mapping[str, bytes]) -> Iterator[None]:
    if not files:
        yield
        return
    watch_own_code()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tidyrl-source-")))
        write_files(folder, files)
        stack.enter_context(_searched_first(sys.path, folder))
        stack.enter_context(environment_variable(RECORDED_SOURCE, str(folder)))
        for path in files:
            name = module_of(path)
            if is_library(path):
                package = importlib.import_module(name.rpartition(".")[0])
                stack.enter_context(_searched_first(package.__path__, (folder / path).parent))  # type: ignore[arg-type]
            stack.enter_context(_forgotten(name))
        yield


@contextmanager
def _searched_first(places: list[str], folder: Path) -> Iterator[None]:
    places.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        places.remove(str(folder))


@contextmanager
def _forgotten(name: str) -> Iterator[None]:
    module = sys.modules.pop(name, None)
    try:
        yield
    finally:
        sys.modules.pop(name, None)
        if module:
            sys.modules[name] = module
