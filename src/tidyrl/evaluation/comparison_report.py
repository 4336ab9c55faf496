"""A comparison as CSV files, a figure and one self-contained page."""

import base64
import io
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tidyrl.core.step import Array
from tidyrl.evaluation.comparison import FEWEST_SEEDS, Group
from tidyrl.evaluation.pictures import plain
from tidyrl.evaluation.statistics import band
from tidyrl.support.console import readable
from tidyrl.support.files import write_csv

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
HEADINGS = ("group", "seeds", "mean [95%]", "IQM [95%]", "P(beats best other)", "test mean [95%]")


def cells(row: Mapping[str, Any]) -> list[str]:
    """A row of results, as text under HEADINGS."""

    def estimate(name: str) -> str:
        text = readable(row[name]) if name in row else "-"
        return text + (
            f" [{readable(row[f'{name}_low'])}, {readable(row[f'{name}_high'])}]"
            if f"{name}_low" in row
            else ""
        )

    chance = f"{row['p_beats_best_other']:.2f}" if "p_beats_best_other" in row else "-"
    partly = (
        f" ({row['test_seeds']} tested)"
        if row.get("test_seeds", row["seeds"]) != row["seeds"]
        else ""
    )
    return [
        row["group"],
        str(row["seeds"]),
        estimate("mean")
        + (f" ({row['missing_rate']:.0%} missing)" if "missing_rate" in row else ""),
        estimate("iqm"),
        chance,
        estimate("test_mean") + partly,
    ]


def write_comparison(
    out: Path, groups: Sequence[Group], rows: Sequence[Mapping[str, Any]], metric: str, verdict: str
) -> None:
    write_csv(out / "results.csv", rows)
    runs = [
        {
            "group": group.label,
            "seed": run.settings["seed"],
            "run_id": run.run_id,
            "validation": run.validation,
            "test": run.test,
        }
        for group in groups
        for run in group.runs
    ]
    write_csv(out / "runs.csv", runs)
    points = [
        {
            "group": group.label,
            "seed": run.settings["seed"],
            "run_id": run.run_id,
            "step": step,
            metric: value,
        }
        for group in groups
        for run in group.runs
        for step, value in run.curve
    ]
    write_csv(out / "curves.csv", points)

    figure, pdf, svg = _figure(groups, rows, metric), io.BytesIO(), io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # Publishers refuse Type 3 fonts.
        figure.savefig(pdf, format="pdf")
        figure.savefig(svg, format="svg")
    (out / "figure.pdf").write_bytes(pdf.getvalue())
    (out / "figure.svg").write_bytes(svg.getvalue())
    template = Path(__file__).with_name("comparison.html.jinja").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        metric=metric,
        verdict=verdict,
        headings=HEADINGS,
        rows=map(cells, rows),
        groups=groups,
        readable=readable,
        figure=base64.b64encode(svg.getvalue()).decode(),
    )
    (out / "report.html").write_text(page, encoding="utf-8")


def _figure(groups: Sequence[Group], rows: Sequence[Mapping[str, Any]], metric: str) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    curves, scores = figure.subplots(1, 2, width_ratios=(3, 2))
    shown = list(zip(groups, rows, COLOURS, strict=False))
    for place, (group, row, colour) in enumerate(shown):
        _draw_curve(curves, group, colour)
        seeds = group.per_seed("validation")
        scores.plot(seeds, np.full(len(seeds), place + 0.2), "|", color=colour, alpha=0.6)
        scores.plot(row.get("mean", np.nan), place, "o", color=colour)
        if "mean_low" in row:
            scores.hlines(place, row["mean_low"], row["mean_high"], color=colour, linewidth=2)
    labels = [plain(textwrap.fill(group.label, 28, max_lines=3)) for group, _, _ in shown]
    scores.set_yticks(range(len(shown)), labels, fontsize=8)
    for label, colour in zip(scores.get_yticklabels(), COLOURS, strict=False):
        label.set_color(colour)
    scores.set(ylim=(len(shown) - 0.4, -0.6), xlabel=plain(f"validation {metric}, best checkpoint"))
    top = f"Best {len(shown)} of {len(groups)} groups" if len(shown) < len(groups) else "Groups"
    scores.set_title(f"{top}: mean, 95% CI, seeds", fontsize=9)
    curves.set(xlabel="env steps", ylabel=plain(f"validation {metric}"))
    curves.set_title("Mean over seeds, with 95% bootstrap band", fontsize=9)
    curves.xaxis.set_major_formatter(EngFormatter())
    for axes in (curves, scores):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    return figure


def _draw_curve(axes: Axes, group: Group, colour: str) -> None:
    """Over the steps that all of the group's runs cover."""
    runs = [(run.settings["seed"], np.array(run.curve).T) for run in group.runs if run.curve]
    steps = np.unique([step for _, (own, _) in runs for step in own])
    for _, (own, _) in runs:
        steps = steps[(own[0] <= steps) & (steps <= own[-1])]
    if not len(steps):
        return
    by_seed: dict[str, list[Array]] = defaultdict(list)
    for seed, curve in runs:
        by_seed[seed].append(np.interp(steps, *curve))
    values = np.array([np.mean(each, axis=0) for each in by_seed.values()])
    axes.plot(steps, values.mean(axis=0), ".-", color=colour)
    if len(values) >= FEWEST_SEEDS:
        axes.fill_between(steps, *band(values), color=colour, alpha=0.15, linewidth=0)
