"""Running weights with the source that they were trained on."""

import importlib
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tidyrl.core.errors import UserError
from tidyrl.core.files import sha256, write_files
from tidyrl.core.source import LIBRARY, changed_files, module_of

# The library's own feature module, in its earlier releases. A checkpoint's copy needs no trust.
RELEASED = {"2de78f521be5ff934a20bae0de625179e8254be06afde9939e8d0a15c6039701"}


def require_trust(recorded: Mapping[str, bytes], trusted: bool, option: str) -> list[str]:
    """The recorded files that differ from the code at hand. If any do, they must be trusted."""
    changed = changed_files(recorded)
    unknown = [path for path in changed if sha256(recorded[path]) not in RELEASED]
    if unknown and not trusted:
        more = f" and {len(unknown) - 3} more" if len(unknown) > 3 else ""
        raise UserError(
            f"The run's recorded source differs from the code here: {', '.join(unknown[:3])}{more}."
            f"\nIf you trust whoever made it, add {option} to run the recorded code."
        )
    return changed


@contextmanager
def recorded_source(recorded: Mapping[str, bytes], trusted: bool) -> Iterator[None]:
    """Within this block, importing one of the recorded modules gives its recorded code."""
    if not require_trust(recorded, trusted, "trust=true"):
        yield
        return
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tidyrl-source-")))
        write_files(folder, recorded)
        stack.enter_context(_searched_first(sys.path, folder))
        for path in recorded:
            name = module_of(path)
            if name.startswith(f"{LIBRARY}."):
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
