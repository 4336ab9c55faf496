"""A study's figures. Each is a pair of panels, side by side or, for a phone, stacked."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from tidyrl.core.step import Array
from tidyrl.evaluation.pictures import plain
from tidyrl.evaluation.statistics import FEWEST_FOR_INTERVAL, band, interval
from tidyrl.studies.aggregate import interquartile_mean, iqm_interval, performance_profile
from tidyrl.studies.groups import Group, Split
from tidyrl.studies.study import Ranking, Study

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
CURVES_IN_A_ROW = 3


def colours_of(study: Study) -> dict[str, str]:
    """A colour for each label, so that a method looks the same on every problem."""
    groups = (group for ranking in study.rankings for group in ranking.groups[: len(COLOURS)])
    labels = [method.label for method in study.methods[: len(COLOURS)]]
    labels += [group.label for group in groups]
    return dict(zip(dict.fromkeys(labels), cycle(COLOURS)))


def paper_figure(study: Study) -> Figure:
    """The methods across problems, above each problem's curves."""
    rankings, colours = study.rankings, colours_of(study)
    if len(rankings) == 1:
        return problem_figure(rankings[0], colours)
    rows, top = -(-len(rankings) // CURVES_IN_A_ROW), 3.2 if study.methods else 0.01
    figure = Figure(figsize=(9, top + 2.6 * rows), layout="constrained")
    above, below = map(figure.add_subfigure, _cells(figure, 2, 1, (top, 2.6 * rows)))
    if study.methods:
        _draw_across(above.subplots(1, 2), study, colours)
    lines: dict[str | None, Line2D] = {}
    for place, ranking in enumerate(rankings, start=1):
        axes = below.add_subplot(rows, min(len(rankings), CURVES_IN_A_ROW), place)
        _draw_curves(axes, ranking, colours)
        axes.set_title(_wrapped(ranking.problem.name, 36) + f"\n{axes.get_title()}", fontsize=9)
        lines |= {line.get_gid(): line for line in axes.lines}
    labels = [_wrapped(str(label), 40) for label in lines]
    below.legend(lines.values(), labels, loc="outside lower center", ncols=3, frameon=False)
    return figure


def problem_figure(ranking: Ranking, colours: Mapping[str, str], narrow: bool = False) -> Figure:
    figure, (curves, scores) = _pair(narrow)
    _draw_curves(curves, ranking, colours)
    groups = ranking.groups[: len(COLOURS)]
    for place, group in enumerate(groups):
        if len(seeds := group.scores("validation")):
            _draw_estimate(
                scores, place, seeds, seeds.mean(), interval(seeds), colours[group.label]
            )
    _label_rows(scores, [[group] for group in groups], colours, len(ranking.groups))
    scores.set_xlabel(f"{_axis_name(ranking)}\nof the best checkpoint")
    return figure


def across_figure(study: Study, colours: Mapping[str, str], narrow: bool = False) -> Figure:
    figure, panels = _pair(narrow)
    _draw_across(panels, study, colours)
    return figure


def _pair(narrow: bool) -> tuple[Figure, Sequence[Axes]]:
    figure = Figure(figsize=(4.2, 6.2) if narrow else (9, 3.4), layout="constrained")
    cells = _cells(figure, 2, 1) if narrow else _cells(figure, 1, 2)
    return figure, [figure.add_subfigure(cell).add_subplot() for cell in cells]


def _cells(
    figure: Figure, rows: int, columns: int, heights: Sequence[float] | None = None
) -> list[SubplotSpec]:
    grid = figure.add_gridspec(rows, columns, height_ratios=heights)
    return [grid[index] for index in range(rows * columns)]


def _draw_across(panels: Sequence[Axes], study: Study, colours: Mapping[str, str]) -> None:
    (profiles, estimates), methods = panels, study.methods[: len(COLOURS)]
    split: Split = "test" if "test" in methods[0].scores else "validation"
    everything = np.concatenate([values for method in methods for values in method.scores[split]])
    margin = 0.03 * (np.ptp(everything) or 1)
    thresholds = np.unique([everything.min() - margin, *everything, everything.max() + margin])
    for place, method in enumerate(methods):
        scores, colour = method.scores[split], colours[method.label]
        profiles.step(thresholds, performance_profile(scores, thresholds), where="post", c=colour)
        iqm = float(interquartile_mean(scores))
        _draw_estimate(estimates, place, np.concatenate(scores), iqm, iqm_interval(scores), colour)
    profiles.set(xlabel=f"normalised {split} score", ylabel="share of runs above it")
    profiles.set_title(f"Performance profiles over {len(study.rankings)} problems", fontsize=9)
    _tidy(profiles)
    _label_rows(estimates, [m.groups for m in methods], colours, len(study.methods), "IQM")
    estimates.set_xlabel(f"normalised {split} score")


def _draw_estimate(
    axes: Axes, place: int, runs: Array, value: float, ends: tuple[float, float] | None, colour: str
) -> None:
    axes.plot(runs, np.full(len(runs), place + 0.2), "|", color=colour, alpha=0.6)
    axes.plot(value, place, "o", color=colour)
    if ends:
        axes.hlines(place, *ends, color=colour, linewidth=2)


def _label_rows(
    axes: Axes,
    rows: Sequence[Sequence[Group]],
    colours: Mapping[str, str],
    total: int,
    estimate: str = "Mean",
) -> None:
    labels = []
    for groups in rows:
        failed = sum(len(group.that_are("failed")) for group in groups)
        labels.append(_wrapped(groups[0].label, 24) + (f"\n({failed} failed)" if failed else ""))
    axes.set_yticks(range(len(rows)), labels, fontsize=8)
    for label, groups in zip(axes.get_yticklabels(), rows, strict=True):
        label.set_color(colours[groups[0].label])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    title = f"{estimate}, 95% interval and runs" if axes.collections else f"{estimate} and runs"
    best = f"\n(best {len(rows)} of {total} groups)" if len(rows) < total else ""
    axes.set_title(title + best, fontsize=9)
    _tidy(axes)


def _draw_curves(axes: Axes, ranking: Ranking, colours: Mapping[str, str]) -> None:
    groups = ranking.groups[: len(COLOURS)]
    curves = {group.label: curve for group in groups if (curve := _curves_by_seed(group))}
    has_intervals = all(len(values) >= FEWEST_FOR_INTERVAL for _, values in curves.values())
    for label, (steps, values) in curves.items():
        axes.plot(steps, values.mean(axis=0), ".-", color=colours[label], gid=label)
        ends = band(values) if has_intervals else (values.min(axis=0), values.max(axis=0))
        axes.fill_between(steps, *ends, color=colours[label], alpha=0.15, linewidth=0)
    axes.set(xlabel="env steps", ylabel=_axis_name(ranking))
    axes.set_title(f"Mean and {'95% interval' if has_intervals else 'range'} of seeds", fontsize=9)
    axes.xaxis.set_major_formatter(EngFormatter())
    _tidy(axes)


def _curves_by_seed(group: Group) -> tuple[Array, Array] | None:
    """The steps that all of its finished runs cover, and the scores there as [seeds, steps]."""
    curves = [(run.seed, run.curve(group.problem.metric)) for run in group.runs]
    runs = [(seed, np.array(curve).T) for seed, curve in curves if curve]
    steps = np.unique([step for _, (own, _) in runs for step in own])
    for _, (own, _) in runs:
        steps = steps[(own[0] <= steps) & (steps <= own[-1])]
    if not len(steps):
        return None
    by_seed: dict[int, list[Array]] = defaultdict(list)
    for seed, curve in runs:
        by_seed[seed].append(np.interp(steps, *curve))
    return steps, np.array([np.mean(curves, axis=0) for curves in by_seed.values()])


def _axis_name(ranking: Ranking) -> str:
    lower = ", lower is better" if ranking.problem.sign < 0 else ""
    return plain(f"validation {ranking.problem.metric}{lower}")


def _wrapped(text: str, width: int) -> str:
    return plain(textwrap.fill(text, width, max_lines=3))


def _tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
