"""A registered model's card, in Markdown."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment

from tidyrl.support.console import readable

SHOWN_METRICS = 5


class Row(NamedTuple):
    name: str
    mean: str
    lead: str
    # For each requirement's metric, or each other one: its name, and its figures in words.
    metrics: list[tuple[str, str]]


class Scores(NamedTuple):
    title: str
    score: str
    rows: list[Row]
    # Sentences of tidyrl's own on what the intervals cover.
    caveats: Sequence[str] = ()


def scores_table(
    title: str, score: str, figures: Mapping[str, Mapping[str, float]], caveats: Sequence[str] = ()
) -> Scores:
    """Make a table of scores for the card.

    `figures` has this model first, and for each policy what metrics.json has of a baseline.
    """
    rows = []
    for name, own in figures.items():
        missing = own.get(f"{score}_missing")
        remarks = [f"It is missing in {missing:,.0f} episodes."] if missing else []
        if "meets_requirements" in own:
            verb = "meets" if own["meets_requirements"] else "**misses**"
            remarks.append(f"It {verb} the requirements.")
        if "difference_ci95_low" in own:
            mean, low, high = (own[f"difference_{k}"] for k in ("mean", "ci95_low", "ci95_high"))
            lead = f"+{readable(mean)}" if mean > 0 else readable(mean)
            remarks.append(
                f"This model's lead is {lead} (95%: {readable(low)} to {readable(high)})."
            )
        text = f". {' '.join(remarks)}" if remarks else ""
        mean_score = readable(own.get(f"{score}_mean", math.nan))
        rows.append(Row(name, mean_score, text, [] if name == "random" else _metrics(own, score)))
    return Scores(title, score, rows, caveats)


def _metrics(own: Mapping[str, float], score: str) -> list[tuple[str, str]]:
    metrics: list[tuple[str, str]] = []
    for name in (key.removesuffix("_p05") for key in own if key.endswith("_p05")):
        low, high = readable(own[f"{name}_p05"]), readable(own[f"{name}_p95"])
        words = f"mean {readable(own[f'{name}_mean'])}, 90% of episodes from {low} to {high}"
        if (share := own.get(f"{name}_violation_rate")) is not None:
            metrics.insert(0, (name, f"{words}, {share:.0%} beyond the requirement"))
        elif name != "length" or name == score:
            metrics.append((name, words))
    return metrics[:SHOWN_METRICS]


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
