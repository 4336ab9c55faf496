"""A study as rows of figures, for its CSV files, and as text, for people."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tidyrl.core.step import Array
from tidyrl.evaluation.statistics import interval
from tidyrl.studies.aggregate import (
    Scores,
    interquartile_mean,
    iqm_interval,
    probability_of_improvement,
)
from tidyrl.studies.groups import Group
from tidyrl.studies.study import Method, Ranking, Study
from tidyrl.support.console import readable
from tidyrl.support.nested import typed_value

Row: TypeAlias = dict[str, Any]

CHANCE = "p_beats_best_other"


def result_rows(ranking: Ranking) -> list[Row]:
    rows, sign = [], ranking.problem.sign
    for rank, group in enumerate(ranking.groups):
        row = _about(group) | {"score": ranking.problem.score} | _counts([group])
        if len(scores := group.scores("validation")):
            row |= _mean("mean", scores) | _iqm("iqm", [scores])
        if group.missing_rate:
            row["missing_rate"] = group.missing_rate
        for split in ranking.verdicts:
            row |= {f"{split}/{name}": mean for name, mean in group.required_means(split).items()}
        if ranking.problem.requirements:
            row["misses"] = group.unmet("validation")
        rival = ranking.groups[0 if rank else 1] if len(ranking.groups) > 1 else None
        if rival and group.is_whole and rival.is_whole:
            theirs = rival.scores("validation")
            row[CHANCE] = probability_of_improvement([sign * scores], [sign * theirs])
        if len(tests := group.scores("test")):
            row |= {"test_seeds": len(tests)} | _mean("test_mean", tests)
        for split, (zero, one) in ranking.references.items():
            row |= {f"{split}_as_0": zero, f"{split}_as_1": one}
        rows.append(row)
    return rows


def aggregate_rows(methods: Sequence[Method]) -> list[Row]:
    rows = []
    for rank, method in enumerate(methods):
        row = {"group": method.label, "problems": len(method.groups)} | _counts(method.groups)
        rival = methods[0 if rank else 1] if len(methods) > 1 else None
        for split, scores in method.scores.items():
            prefix = "" if split == "validation" else f"{split}_"
            row |= _iqm(f"{prefix}iqm", scores)
            if rival and all(group.is_whole for group in (*method.groups, *rival.groups)):
                row[prefix + CHANCE] = probability_of_improvement(scores, rival.scores[split])
        rows.append(row | _varied(method.groups[0].settings))
    return rows


def run_rows(study: Study) -> list[Row]:
    return [
        _about(group)
        | {"seed": run.seed, "run_id": run.run_id, "name": run.name, "status": run.status}
        | {"validation": run.validation.get(group.problem.metric)}
        | {"test": run.test.get(group.problem.metric)}
        for ranking in study.rankings
        for group in ranking.groups
        for run in group.runs
    ]


def curve_rows(study: Study) -> list[Row]:
    rows = []
    for group in (group for ranking in study.rankings for group in ranking.groups):
        for run in group.runs:
            about = _about(group) | {"seed": run.seed, "run_id": run.run_id, "step": 0}
            metric = group.problem.metric
            column = f"validation/{metric}" if metric in about else metric
            rows += [about | {"step": step, column: value} for step, value in run.curve(metric)]
    return rows


def _about(group: Group) -> Row:
    names = {"task": group.problem.name, "group": group.label}
    return names | _varied(group.problem.varied | group.settings)


def _varied(settings: Mapping[str, Any]) -> Row:
    """A column for each key, but for those that other columns stand for."""
    return {
        key: value if type(value) in (int, float) else typed_value(value)
        for key, value in settings.items()
        if key not in ("task", "score")
    }


def _counts(groups: Sequence[Group]) -> Row:
    """The columns that count runs. `seeds` counts those that finished."""
    return {
        "seeds": sum(len({run.seed for run in group.that_are("finished")}) for group in groups),
        "failed": sum(len(group.that_are("failed")) for group in groups),
        "unfinished": sum(len(group.that_are("unfinished")) for group in groups),
        "missing": sum(group.missing for group in groups),
    }


def _mean(name: str, scores: Array) -> Row:
    extremes = {
        name.replace("mean", "min"): scores.min(),
        name.replace("mean", "max"): scores.max(),
    }
    figures = {name: np.mean(scores)} | _ends(name, interval(scores)) | extremes
    return {key: float(value) for key, value in figures.items()}


def _iqm(name: str, scores: Scores) -> Row:
    return {name: float(interquartile_mean(scores))} | _ends(name, iqm_interval(scores))


def _ends(name: str, bounds: tuple[float, float] | None) -> Row:
    return {f"{name}_low": float(bounds[0]), f"{name}_high": float(bounds[1])} if bounds else {}


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]


LEGEND = "[a, b] is a 95% interval. Where the seeds are too few for one, (a to b) is their range."


def result_table(rows: Sequence[Row]) -> Table:
    columns = {
        "group": [row["group"] for row in rows],
        "seeds": [_seeds(row) for row in rows],
        "mean": [
            estimate(row, "mean")
            + (f", {row['missing_rate']:.0%} missing" if "missing_rate" in row else "")
            for row in rows
        ],
        "IQM": [estimate(row, "iqm") for row in rows],
        "P(beats best other)": [_chance(row) for row in rows],
        "misses": [row.get("misses") or "-" for row in rows],
        "test mean": [estimate(row, "test_mean") + _share_tested(row) for row in rows],
    }
    return _table(columns)


def aggregate_table(rows: Sequence[Row]) -> Table:
    columns = {
        "group": [row["group"] for row in rows],
        "runs": [_seeds(row) for row in rows],
        "IQM": [estimate(row, "iqm", 3) for row in rows],
        "P(beats best other)": [_chance(row) for row in rows],
        "test IQM": [estimate(row, "test_iqm", 3) for row in rows],
    }
    return _table(columns)


def _table(columns: Mapping[str, list[str]]) -> Table:
    filled = {heading: cells for heading, cells in columns.items() if set(cells) != {"-"}}
    return Table(list(filled), [list(row) for row in zip(*filled.values(), strict=True)])


def estimate(row: Row, name: str, digits: int = 4) -> str:
    """A figure with its interval, or else with the range of its seeds."""
    if name not in row:
        return "-"
    text = readable(row[name], digits)
    if f"{name}_low" in row:
        low, high = (readable(row[f"{name}_{end}"], digits) for end in ("low", "high"))
        return f"{text} [{low}, {high}]"
    if "mean" in name:
        low, high = (readable(row[name.replace("mean", end)], digits) for end in ("min", "max"))
        return text if low == high else f"{text} ({low} to {high})"
    return text


def _seeds(row: Row) -> str:
    absent = (f"{row[key]} {key}" for key in ("failed", "unfinished", "missing") if row[key])
    return ", ".join([str(row["seeds"]), *absent])


def _chance(row: Row) -> str:
    return f"{row[CHANCE]:.2f}" if CHANCE in row else "-"


def _share_tested(row: Row) -> str:
    tested = row.get("test_seeds", row["seeds"])
    return "" if tested == row["seeds"] else f", {tested} tested"
