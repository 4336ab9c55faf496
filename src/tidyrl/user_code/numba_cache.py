"""Keeping a user's `@njit(cache=True)` functions from running code that has since been edited.

numba checks only a function's own file, though it compiles in the helpers and the arrays that the
function takes from elsewhere. Here its cache is also held to all that the module imports and reads.
"""

import os
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from numba.core import caching
from numba.core.dispatcher import Dispatcher

from tidyrl.support.files import digest, sha256
from tidyrl.user_code import source
from tidyrl.user_code.imports import is_own_module
from tidyrl.user_code.opened import Opened, modified_at


class OwnCodeLocator:
    """A cache locator for a user's functions. It keeps numba's place, and gives another stamp."""

    def __init__(self, place: Any, module: str) -> None:
        self.place, self.module = place, module

    @classmethod
    def from_function(cls, function: Any, file: str) -> "OwnCodeLocator | None":
        if not is_own_module(sys.modules.get(function.__module__)):
            return None
        others = (locator for locator in caching.CacheImpl._locator_classes if locator is not cls)
        place = next(
            filter(None, (locator.from_function(function, file) for locator in others)), None
        )
        return place and cls(place, function.__module__)

    def get_source_stamp(self) -> tuple[Any, str]:
        return self.place.get_source_stamp(), _stamp_of(self.module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.place, name)


def _stamp_of(module: str) -> str:
    """A hash of the source that it rests on, and of when each file that this reads was modified."""
    code, opened = source.collect([module]), Opened()
    opened.add_imports_of(map(source.module_of, code.files))
    files = {*opened.read}
    for path, text in code.files.items():
        if is_own_module(sys.modules.get(source.module_of(path))):
            folders = ("", os.path.dirname(code.places[path]))
            named = (os.path.join(a, b) for a in folders for b in source.texts_of(text))
            files.update(map(os.path.abspath, filter(os.path.isfile, named)))
    times = {path: modified_at(path) for path in files}
    return digest([{path: sha256(text) for path, text in code.files.items()}, times])


@cache
def install_locator() -> None:
    """Guard the cache of the functions that are defined from now on.

    Earlier ones are compiled again.
    """
    caching.CacheImpl._locator_classes.insert(0, OwnCodeLocator)
    cached = [function for function in _own_functions() if function.stats.cache_path]
    signatures = [list(function.signatures) for function in cached]
    for function in cached:  # All forget their code first, because one may call another.
        function.enable_caching()
        function._reset_overloads()
    for function, own in zip(cached, signatures, strict=True):
        if not function._can_compile:  # It was declared with its signatures.
            function.disable_compile(False)
            for signature in own:
                function.compile(signature)
            function.disable_compile()


def _own_functions() -> Iterator[Any]:
    """The numba functions at the top of the user's modules, and in their classes."""
    seen = set()
    for module in filter(is_own_module, list(sys.modules.values())):
        values = list(vars(module).values())
        values += [v for value in values if isinstance(value, type) for v in vars(value).values()]
        for value in values:
            function = value.__func__ if isinstance(value, staticmethod) else value
            is_new = isinstance(function, Dispatcher) and function not in seen
            if is_new and function.__module__ == module.__name__:
                seen.add(function)
                yield function
