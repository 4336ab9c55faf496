"""The user's modules that a run rests on, and the reasons to doubt that those are all."""

import ast
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from tidyrl.provenance.identity import code_hash
from tidyrl.support.nested import texts_in
from tidyrl.user_code import imports, source

# These run a file without importing it, so nothing says which.
_FILE_RUNNERS = {"spec_from_file_location", "SourceFileLoader", "run_path", "run_module", "exec"}


def find_own_code(named: Iterable[str], settings: Mapping[str, Any]) -> source.Source:
    """Find the user's modules that a run rests on.

    Call it once the env has been played: its code may add to sys.path, or call importlib.
    """
    modules, texts = set(named), {text for key, text in texts_in(settings) if "." in key}
    while True:
        code = source.collect(modules, with_library=False)
        in_settings = _named_in(texts, any(map(_computes_imports, code.files.values())))
        for name in in_settings:  # Another run in this process need not use it.
            imports.importers.pop(name, None)
        more = in_settings | imports.imported_by(set(map(source.module_of, code.files)))
        if more <= modules:
            return code
        modules |= more


def _named_in(texts: Iterable[str], may_be_imported_later: bool) -> set[str]:
    """The user's modules that settings name, as `module:name`, `module.name` or `module`."""
    found = set()
    for text in texts:
        found.update(source.ENTRY_POINT.findall(text))
        for name in (text, text.rpartition(".")[0]):
            if may_be_imported_later or imports.is_own_module(sys.modules.get(name)):
                found.add(name)
    return {name for name in found if source.collect([name], with_library=False).files}


def unprovable_reason(code: source.Source, named: Iterable[str]) -> str | None:
    """Why more code than this may run, if it may."""
    for name in sorted(code.binaries):
        return f"{name} is compiled code that is not installed, and has no source to record"
    for path, text in code.files.items():
        for name in sorted({source.called_name(call) for call in _calls(text)} & _FILE_RUNNERS):
            return f"{path} runs other code through {name}, which cannot be recorded; import it"
    nothing_found = code.files.keys() == source.collect(named, with_library=False).files.keys()
    for path, text in code.files.items():
        if nothing_found and _computes_imports(text):
            return f"{path} computes the name of a module to import; name that in env.kwargs"
    return None


def unrecorded(files: Mapping[str, bytes]) -> str | None:
    """What this process is running that these recorded files do not hold."""
    modules = {source.module_of(path): path for path in files}
    for name, path in modules.items():
        if imports.runs_other_text(name, files[path], partial(code_hash, path)):
            return f"{path} was saved after this process imported it; reload it, or restart Python"
    own = {name for name in modules if name.partition(".")[0] != imports.LIBRARY}
    for name in sorted(imports.imported_by(own) - own):
        return f"{name} was imported too late to be recorded; import it at the top of a module"
    return None


def _computes_imports(text: bytes) -> bool:
    return any(
        source.called_name(call) in source.IMPORT_FUNCTIONS
        and not (call.args and isinstance(call.args[0], ast.Constant))
        for call in _calls(text)
    )


@lru_cache(maxsize=256)
def _calls(text: bytes) -> list[ast.Call]:
    with suppress(SyntaxError):  # Importing it will say so.
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)]
    return []
