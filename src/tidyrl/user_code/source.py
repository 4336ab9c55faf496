"""Finding the source code that some modules rest on, without running any of it."""

import ast
import importlib.util
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder

from tidyrl.user_code.imports import LIBRARY, is_installed, read_source

ENTRY_POINT = re.compile(r"^([A-Za-z_][\w.]*):[A-Za-z_][\w.]*$")
IMPORT_FUNCTIONS = ("import_module", "__import__")
# An import's indent, the module that it is from, and its names.
_IMPORT = re.compile(r"^( *)(?:from +([\w.]+) +)?import +(\([^)]*\)|(?:\\\n|[^#\n])*)", re.M)
# A docstring, another string, or a comment. Only the second kind is captured.
_COMMENT_OR_STRING = re.compile(
    rb"""^\ *\"\"\".*?\"\"\"$
    | (\"\"\".*?\"\"\" | '''.*?''' | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*')
    | \#[^\n]*""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
_GAP = re.compile(r"(\{[^{}]*\}|%\d*[ds])+")


@dataclass
class Source:
    # By import path, such as tidyrl/core/spec.py, with Unix line ends.
    files: dict[str, bytes] = field(default_factory=dict)
    # The top-level names of the installed packages that those files import.
    packages: set[str] = field(default_factory=set)
    # Where each file lies.
    places: dict[str, str] = field(default_factory=dict)
    # The user's modules that have no source, such as C extensions.
    binaries: set[str] = field(default_factory=set)


def collect(modules: Iterable[str], with_library: bool = True, lazy: bool = True) -> Source:
    """The named modules and all that they import, as far as tidyrl's and the user's own go.

    Without `lazy`, what tidyrl's functions import only when they are called is left out.
    """
    source, seen, waiting = Source(), set(), list(modules)
    find = _finder()
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if name in seen or top in sys.stdlib_module_names or not (spec := find(name)):
            continue
        seen.add(name)
        if top == LIBRARY and not with_library:
            continue
        if top != LIBRARY and _is_installed(spec):
            source.packages.add(top)
            continue
        waiting.append(name.rpartition(".")[0] or name)
        if spec.origin and spec.origin.endswith(".py"):
            text = source.files[_path_of(spec)] = read_source(spec.origin)
            source.places[_path_of(spec)] = spec.origin
            if name != LIBRARY:  # Its imports are lazy, and lead everywhere.
                package = spec.parent or ""
                is_ours = top == LIBRARY
                waiting += _our_imports(text, package, lazy) if is_ours else _imports(text, package)
        elif spec.has_location:
            source.binaries.add(name)
    source.files = dict(sorted(source.files.items()))
    return source


def reachable(files: Mapping[str, bytes], modules: Iterable[str]) -> set[str]:
    """Which of these files the named modules rest on."""
    paths, found, waiting = {module_of(path): path for path in files}, set(), list(modules)
    while waiting:
        name = waiting.pop()
        waiting += [name.rpartition(".")[0]] if "." in name else []
        if (path := paths.get(name)) and path not in found:
            found.add(path)
            waiting += _imports(files[path], path.rpartition("/")[0].replace("/", "."))
    return found


def read_module(name: str) -> dict[str, bytes]:
    spec = _finder()(name)
    return {_path_of(spec): read_source(str(spec.origin))} if spec and spec.has_location else {}


@lru_cache(maxsize=1024)
def without_comments(text: bytes) -> bytes:
    """One of tidyrl's files without its comments, docstrings and blank lines.

    Python's own tokenizer would be slow, and gives other tokens from one version to the next.
    """
    lines = _COMMENT_OR_STRING.sub(lambda match: match[1] or b"", text).splitlines()
    return b"\n".join(filter(None, map(bytes.rstrip, lines)))


def is_library(path: str) -> bool:
    """Whether an import path, such as tidyrl/core/spec.py, is of one of tidyrl's files."""
    return path.startswith(f"{LIBRARY}/")


def module_of(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _path_of(spec: ModuleSpec) -> str:
    is_package = spec.submodule_search_locations is not None
    return spec.name.replace(".", "/") + ("/__init__.py" if is_package else ".py")


def _finder() -> Callable[[str], ModuleSpec | None]:
    """Make a finder of modules. It looks for each name only once, so it is for a moment's use."""

    @cache
    def find(name: str) -> ModuleSpec | None:
        return _find(name, find)

    return find


def _find(name: str, find: Callable[[str], ModuleSpec | None]) -> ModuleSpec | None:
    parent, _, last = name.rpartition(".")
    if not last.isidentifier() or name == "__main__":
        return None
    if not parent:
        try:
            return importlib.util.find_spec(name)
        except ValueError:  # It was made in memory.
            return None
    package = find(parent)
    if package is None or (parent.partition(".")[0] != LIBRARY and _is_installed(package)):
        return package
    places = getattr(sys.modules.get(parent), "__path__", package.submodule_search_locations)
    # Found under its last name, because a namespace package would look for its imported parent.
    spec = PathFinder.find_spec(last, list(places or ()))
    if spec:
        spec.name = name
    return spec


def _is_installed(spec: ModuleSpec) -> bool:
    return is_installed(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))


@lru_cache(maxsize=1024)
def _our_imports(text: bytes, package: str, lazy: bool) -> tuple[str, ...]:
    """Find the imports in one of tidyrl's files, by a pattern.

    Parsing all of tidyrl would take a tenth of a short run. This may find a name too many.
    """
    found: list[str] = []
    for indent, module, listed in _IMPORT.findall(text.decode()):
        if lazy or not indent:
            names = re.findall(r"[\w.]+", re.sub(r"\bas +\w+|#.*", "", listed))
            base = module and importlib.util.resolve_name(module, package)
            found += [base, *(f"{base}.{name}" for name in names)] if base else names
    return tuple(found)


@lru_cache(maxsize=1024)
def _imports(text: bytes, package: str) -> tuple[str, ...]:
    try:
        tree = ast.parse(text)
    except SyntaxError:  # Importing it will say so, with a traceback.
        return ()
    return tuple(_names_in(ast.walk(tree), package))


def _names_in(nodes: Iterable[ast.AST], package: str) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            # Users register envs by text, such as "my_package.envs:Maze".
            yield from ENTRY_POINT.findall(node.value)
        elif isinstance(node, ast.Call) and called_name(node) in IMPORT_FUNCTIONS:
            yield from (
                str(argument.value)
                for argument in node.args[:1]
                if isinstance(argument, ast.Constant)
            )


def called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


@lru_cache(maxsize=1024)
def texts_of(text: bytes) -> frozenset[str]:
    """The texts in a module. One with gaps to fill, as in f"day{n}.csv", is given as day*.csv."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except SyntaxError:
        return frozenset()
    texts = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            parts = (part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
            texts.add("".join(map(str, parts)))
    # A text that begins with a gap could name anything.
    return frozenset(_GAP.sub("*", found) for found in texts if not _GAP.match(found))
