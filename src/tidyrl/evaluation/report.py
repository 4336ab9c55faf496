"""The files and the text that report on test episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tidyrl.config.schema import EvalConfig
from tidyrl.core.requirements import Requirement
from tidyrl.core.results import WRAPPED_RETURN, mean_reported, reported
from tidyrl.core.step import Array
from tidyrl.evaluation.difference import Difference
from tidyrl.evaluation.pictures import NAIVE, plot_losses, plot_scores
from tidyrl.evaluation.statistics import Clusters, compliance, decimals, summarise, table_means
from tidyrl.support.console import readable, warn
from tidyrl.support.files import write_csv, write_json
from tidyrl.support.nested import typed_value

# A folder of their own, because DVC cannot track a file that only some envs have.
PICTURES = "pictures"
MOST_GROUPS = 100


class Report:
    def __init__(
        self,
        tables: Mapping[str, Mapping[str, Array]],
        score: str,
        rates: Sequence[str],
        losses: Sequence[str],
        settings: EvalConfig,
        requirements: Sequence[Requirement] = (),
        clusters: Clusters | None = None,
    ) -> None:
        """`tables` has the episodes of `policy`, and of any baselines."""
        self.requirements, self.clusters, self.by = requirements, clusters, settings.by
        self.tables, self.score, self.rates, self.maps = tables, score, rates, settings.maps
        self.figures = {
            name: summarise(table, score, rates, clusters) | compliance(table, requirements)
            for name, table in tables.items()
        }
        for name, values in tables["policy"].items():
            if count := np.isinf(values).sum():
                warn(
                    f"{name} is infinite in {count} episodes, so it has no mean. See episodes.csv."
                )
        self.lost = {
            policy: {
                name.removeprefix("lost_").replace("_", " "): figures[f"{name}_mean"]
                for name in losses
            }
            for policy, figures in self.figures.items()
            if losses and policy not in NAIVE  # whose losses would dwarf the others
        }
        self.episodes = len(tables["policy"][score])
        self.metrics: dict[str, Any] = {**self.figures["policy"], "episodes": self.episodes}
        self.leads = {
            name: Difference.between(tables["policy"][score], table[score], clusters)
            for name, table in tables.items()
            if name != "policy"
        }
        for name, lead in self.leads.items():
            self.metrics[name] = dict(sorted(self.figures[name].items())) | lead.figures()
        if clusters is not None:
            self.metrics["groups" if clusters.by else "distinct_episodes"] = len(clusters)
        if self.by:
            self.metrics[f"by_{self.by}"] = self._split(self.by)
        if settings.env == "current":
            self.metrics["env"] = settings.env
        self.metrics = dict(sorted(self.metrics.items()))

    def _split(self, by: str) -> dict[str, dict[str, Any]]:
        """The means of all policies, for the episodes with each of the policy's values."""
        labels, groups = self.tables["policy"][by], {}
        if len(values := np.unique(reported(labels))) > MOST_GROUPS:
            warn(f"eval.by: {by} has over {MOST_GROUPS} values, so they are only in episodes.csv.")
            return {}
        for value in values:
            means = {
                policy: {
                    f"{name}_mean": mean
                    for name, column in table.items()
                    if name != by and np.isfinite(mean := mean_reported(column[labels == value]))
                }
                for policy, table in self.tables.items()
            }
            own = means.pop("policy") | {"episodes": int((labels == value).sum())}
            groups[typed_value(float(value))] = own | means
        return groups

    def write(self, out: Path) -> None:
        (out / PICTURES).mkdir(parents=True, exist_ok=True)
        write_json(out / "metrics.json", self.metrics)
        write_csv(out / "episodes.csv", [self._row(episode) for episode in range(self.episodes)])
        scores = {name: table[self.score] for name, table in self.tables.items()}
        plot_scores(out / PICTURES / "scores.png", scores, self.score)
        if self.lost:
            plot_losses(out / PICTURES / "lost_points.png", self.lost)

    def _row(self, episode: int) -> dict[str, Any]:
        """One row of episodes.csv. A metric whose name another column has goes by `metric/NAME`."""
        about: dict[str, Any] = {"episode": episode}
        if self.maps:
            about["map"] = self.maps[episode % len(self.maps)]
        baselines = {
            f"{policy}_{name}": float(table[name][episode])
            for policy, table in self.tables.items()
            if policy != "policy"
            for name in dict.fromkeys([self.score, *table])
        }
        own = {
            f"metric/{name}" if name in about | baselines else name: float(values[episode])
            for name, values in self.tables["policy"].items()
        }
        return about | own | baselines

    def text(self) -> str:
        score, lines = self.score, [f"Over {self.episodes:,} test episodes:"]
        width = max(map(len, self.figures))
        lines += [f"  {name:<{width}} {self._in_words(name)}" for name in self.figures]
        lines += [lead.in_words("the policy", name, score) for name, lead in self.leads.items()]
        if self.clusters is not None:
            lines.append(self.clusters.in_words())
        lines += self._requirements_in_words() + self._groups_in_words()
        if inputs := list(self.metrics.get("influence", ()))[:3]:
            lines.append(f"Its actions depend most on {', '.join(inputs)}.")
        if self.lost:
            causes = (f"{cause} {points:.1f}" for cause, points in self.lost["policy"].items())
            lines.append(f"Points lost per episode: {', '.join(causes)}")
        return "\n".join(lines)

    def _requirements_in_words(self) -> list[str]:
        lines = []
        for requirement in self.requirements:
            for policy, table in self.tables.items():
                means = table_means(table)
                verb = "MISSES" if requirement.shortfall(means) else "meets"
                share = self.figures[policy][f"{requirement.name}_violation_rate"]
                words = f"{verb} {requirement.in_words(means)}"
                lines.append(f"  {policy} {words}; {share:.0%} of its episodes are beyond it")
        return ["Requirements:", *lines] if lines else []

    def _groups_in_words(self) -> list[str]:
        lines, names = [], [self.score, *(requirement.name for requirement in self.requirements)]
        for value, own in self.metrics.get(f"by_{self.by}", {}).items():
            facts = [
                f"{policy} "
                + ", ".join(
                    f"{name} {readable(own.get(policy, own).get(f'{name}_mean', np.nan))}"
                    for name in dict.fromkeys(names)
                )
                for policy in self.tables
                if policy not in NAIVE
            ]
            lines.append(f"  {self.by}={value}, {own['episodes']:,} episodes: {'; '.join(facts)}")
        return [f"By {self.by}:", *lines] if lines else []

    def _in_words(self, policy: str) -> str:
        score, figures = self.score, self.figures[policy]
        if not len(values := reported(self.tables[policy][score])):
            return f"gave no {score} in any episode"
        means = [mean_reported(self.tables[name][score]) for name in ("policy", policy)]
        digits = decimals(means[0] if np.isfinite(means[0]) else means[1])
        line = f"mean {score} {values.mean():,.{digits}f}"
        if f"{score}_ci95_low" in figures:
            low, high = (figures[f"{score}_ci95_{end}"] for end in ("low", "high"))
            line += f" (95%: {low:,.{digits}f} to {high:,.{digits}f})"
        line += f", median {np.median(values):,.{digits}f}"
        if missing := figures.get(f"{score}_missing"):
            line += f", missing in {missing:,} episodes"
        if score == "return" and (wrapped := figures.get(f"{WRAPPED_RETURN}_mean")) is not None:
            line += f", wrapped {readable(wrapped)}"
        return line + "".join(f", {r} {figures[f'{r}_rate']:.1%}" for r in self.rates)


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]  # as in metrics.json
    episodes: Mapping[str, Array]  # each result, by episode
    out: Path
    # Whether it is the checkpoint's greedy play on the unchanged test split.
    is_test_score: bool
