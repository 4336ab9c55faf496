"""Command-line overrides, in Hydra's grammar."""

import re
from collections.abc import Iterable
from itertools import accumulate, islice
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString
from hydra.errors import HydraException

from tidyrl.config.mistakes import TUPLE, decimal_comma, round_brackets
from tidyrl.config.presets import GROUPS, check_choice, choices
from tidyrl.config.roles import builtin_keys
from tidyrl.config.yaml_files import DEEPEST
from tidyrl.core.errors import UserError
from tidyrl.core.keys import Role
from tidyrl.support.nested import unflatten


def parse(argument: str, sweeping: bool = False) -> Override:
    key, equals, value = argument.partition("=")
    if not equals and not key.startswith("~"):
        raise UserError(f"{argument!r} is no setting. Write KEY=VALUE, with no spaces around =.")
    is_quoted = value[:1] in ("'", '"')
    is_path = key in builtin_keys(Role.PATH | Role.MAYBE_PATH)  # It is taken as it was typed.
    if is_path and value != "null" and not is_quoted and not (sweeping and "," in value):
        argument = f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    if (
        key.count(".") + max(accumulate((c in "[{") - (c in "]}") for c in value), default=0)
        > DEEPEST
    ):
        raise UserError(f"{key[:80]} is nested more than {DEEPEST} deep, which is the limit.")
    try:
        override = OverridesParser.create().parse_overrides([argument])[0]
    except HydraException:
        if TUPLE.fullmatch(value):
            raise UserError(round_brackets(key, value)) from None
        raise UserError(
            f"Cannot read {argument!r}. Quote a value that has spaces or symbols: \"{key}='...'\"."
        ) from None
    if override.is_hydra_override() and not sweeping:
        raise UserError(f"{argument} is a setting for sweeps. Add -m.")
    if override.is_sweep_override():
        if re.fullmatch(r"-?\d+,0\d+" if sweeping else r"-?\d+(,\d+)+([eE]-?\d+)?", value):
            raise UserError(decimal_comma(key, value))
        if not sweeping:
            raise UserError(
                f"{argument} gives several values. Add -m to sweep, or write [{value}]."
            )
    elif override.key_or_group in GROUPS and not isinstance(override.value(), dict):
        check_choice(override.key_or_group, str(override.value()))
    return override


def listed_values(override: Override, limit: int) -> list[str]:
    """A KEY=VALUE for each of the values that a sweep's argument lists."""
    key = override.key_or_group
    if not override.is_sweep_override():
        return [str(override.input_line)]
    if override.is_interval_sweep():
        raise UserError(
            f"{override.input_line} lists no values. List some, or to search a setting, add "
            "hydra/sweeper=optuna."
        )
    if isinstance(pattern := override.value(), Glob):
        values = pattern.filter(sorted(choices(key)))
    else:
        values = list(islice(override.sweep_string_iterator(), limit + 1))
    if not 0 < len(values) <= limit:
        raise UserError(f"{override.input_line} must list from 1 to {limit:,} values.")
    return [f"{key}={value}" for value in values]


def as_tree(arguments: Iterable[str]) -> dict[str, Any]:
    """The values that the arguments set. No key needs a `+`, and `~key` sets null."""
    overrides = map(parse, arguments)
    return unflatten(
        {
            override.key_or_group: None if override.is_delete() else override.value()
            for override in overrides
        }
    )
