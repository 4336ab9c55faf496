"""Loading what the config names, and naming what is wrong with it before it runs."""

import importlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeAlias

from tidyrl.core.errors import UserError

# A name, or a mapping of `name` and options.
Named: TypeAlias = str | dict[str, Any]

_KINDS = {"int": "a whole number", "float": "a number", "bool": "true or false"}


class Reference(NamedTuple):
    """A place where the config names code."""

    key: str
    name: str  # `module:attribute`, or a module

    @property
    def module(self) -> str:
        return self.name.partition(":")[0]


def name_and_options(entry: Named) -> tuple[str, dict[str, Any]]:
    options = {"name": entry} if isinstance(entry, str) else dict(entry)
    return str(options.pop("name", "")), options


def load_named(name: str, key: str) -> Any:
    """Import `module` or `module:attribute`, as given in the config under `key`."""
    module_name, colon, attribute = name.partition(":")
    if not all(
        part.isidentifier() for part in [*module_name.split("."), *[attribute][: len(colon)]]
    ):
        raise UserError(f"{key}: {name!r} names no module. Write it as my_module:Name.")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # The module is there, and fails on an import of its own.
        raise UserError(
            f"{key}: there is no module {module_name}. Put it in the working folder, or install it."
        ) from None
    if attribute and not hasattr(module, attribute):
        raise UserError(f"{key}: {module_name} defines no {attribute}.")
    return getattr(module, attribute) if attribute else module


def load_part(name: str, key: str) -> Any:
    if ":" not in name:
        raise UserError(f"{key}: write {name!r} as my_module:Name, or as {{name: my_module:Name}}.")
    return load_named(name, key)


def load_class(name: str, key: str, base: Any) -> Any:
    """Load a subclass of `base`, and check that it overrides its `hooks` as they are called."""
    found = load_part(name, key)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{key}: {name} must be a class derived from {base.__name__}.")
    kept = [hook for hook in base.hooks if _defined(found, hook) is _defined(base, hook)]
    for own in sorted(set(dir(found)) - set(dir(base))):
        near = get_close_matches(own, kept, n=1, cutoff=0 if own.startswith("on_") else 0.85)
        if near and near[0][:3] == own[:3] and callable(getattr(found, own)):
            raise UserError(f"{key}: nothing calls {name}.{own}. Did you mean {near[0]}?")
    for missing in sorted(getattr(found, "__abstractmethods__", ())):
        raise UserError(f"{key}: {name} must define {missing}.")
    for hook in sorted(set(base.hooks) - set(kept)):
        parameters = inspect.signature(getattr(base, hook)).parameters.values()
        required = [p.name for p in parameters if p.default is p.empty]
        check_call(getattr(found, hook), key, f"{name}.{hook}", required, {})
    return found


def _defined(kind: type, name: str) -> Any:
    return inspect.getattr_static(kind, name)


def check_call(
    target: Any, key: str, name: str, arguments: list[str], options: Mapping[str, Any]
) -> None:
    if not callable(target):
        raise UserError(f"{key}: {name} is no function or class. Write it as my_module:Name.")
    try:
        inspect.signature(target).bind(*arguments, **options)
    except TypeError as error:
        call = ", ".join([*arguments, *(f"{option}=..." for option in options)])
        raise UserError(f"{key}: {name} must take ({call}), but: {error}.") from None
    except ValueError:  # A compiled function may not tell its signature.
        pass


def with_options(target: Any, key: str, entry: Named, *arguments: str) -> Callable[..., Any]:
    """`target`, which is to be called with these arguments, bound to the entry's options."""
    name, options = name_and_options(entry)
    check_call(target, key, name, list(arguments), options)
    parameters = inspect.signature(target).parameters if options else {}
    for option, value in options.items():
        if value is None or option not in parameters:
            continue
        annotation, default = parameters[option].annotation, parameters[option].default
        declared = getattr(annotation, "__name__", str(annotation))
        if declared == "int" and isinstance(value, float) and value.is_integer():
            options[option] = value = int(value)  # as 1e4 is
        if annotation is inspect.Parameter.empty and isinstance(value, str):
            declared = type(default).__name__
        if declared in _KINDS and declared not in _fits(value):
            raise UserError(f"{key}: {option}={value} for {name}: it must be {_KINDS[declared]}.")
    return partial(target, **options)


def _fits(value: Any) -> tuple[str, ...]:
    return ("int", "float") if type(value) is int else (type(value).__name__,)


def by_short_name(entries: Iterable[Named]) -> dict[str, Named]:
    """Give each entry a short name: `module:Name` goes by `Name`, and a second one by `Name_2`."""
    named: dict[str, Named] = {}
    for entry in entries:
        short = name_and_options(entry)[0].rpartition(":")[2]
        numbered = (f"{short}_{number}" if number > 1 else short for number in count(1))
        named[next(name for name in numbered if name not in named)] = entry
    return named
