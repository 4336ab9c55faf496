"""A registered model's card, in Markdown."""

import json
import re
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment

from tidyrl.support.console import readable


class Row(NamedTuple):
    name: str
    mean: str
    lead: str


class Scores(NamedTuple):
    title: str
    score: str
    rows: list[Row]


def scores_table(title: str, score: str, figures: Mapping[str, Mapping[str, float]]) -> Scores:
    """`figures` has this model first. Each may hold a `mean`, `missing` and its `difference_*`."""
    rows = []
    for name, own in figures.items():
        remarks = (
            [f"It is missing in {own['missing']:,.0f} episodes."] if own.get("missing") else []
        )
        if "difference_ci95_low" in own:
            mean, low, high = (own[f"difference_{k}"] for k in ("mean", "ci95_low", "ci95_high"))
            lead = f"+{readable(mean)}" if mean > 0 else readable(mean)
            remarks.append(
                f"This model's lead is {lead} (95%: {readable(low)} to {readable(high)})."
            )
        text = f". {' '.join(remarks)}" if remarks else ""
        rows.append(Row(name, readable(own["mean"]) if "mean" in own else "-", text))
    return Scores(title, score, rows)


def render_card(**facts: Any) -> str:
    environment = Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters["code"] = _code
    text = files(__package__).joinpath("model_card.md.jinja").read_text(encoding="utf-8")
    return environment.from_string(text).render(**facts)


def _code(value: Any) -> str:
    """A user's text as a code span that nothing in it can end."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    text = " ".join(text.split())
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"
