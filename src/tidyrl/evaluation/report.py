"""The files and the text that report on test episodes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tidyrl.core.results import WRAPPED_RETURN, mean_reported, reported
from tidyrl.core.step import Array
from tidyrl.evaluation.config import EvalConfig
from tidyrl.evaluation.difference import Difference
from tidyrl.evaluation.pictures import plot_losses, plot_scores
from tidyrl.evaluation.statistics import decimals, summarise
from tidyrl.support.console import readable, warn
from tidyrl.support.files import write_csv, write_json

# A folder of their own, because DVC cannot track a file that only some envs have.
PICTURES = "pictures"


class Report:
    def __init__(
        self,
        tables: Mapping[str, Mapping[str, Array]],
        score: str,
        rates: Sequence[str],
        losses: Sequence[str],
        settings: EvalConfig,
    ) -> None:
        """`tables` has the episodes of `policy`, and of any baselines."""
        self.tables, self.score, self.rates, self.maps = tables, score, rates, settings.maps
        self.figures = {name: summarise(table, score, rates) for name, table in tables.items()}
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
            if losses and policy != "random"  # whose losses would dwarf the others
        }
        self.episodes = len(tables["policy"][score])
        self.metrics: dict[str, Any] = {**self.figures["policy"], "episodes": self.episodes}
        self.leads = {
            name: Difference.between(tables["policy"][score], table[score])
            for name, table in tables.items()
            if name != "policy"
        }
        for name, lead in self.leads.items():
            brief = (
                f"{score}_mean",
                f"{score}_median",
                f"{score}_missing",
                *(f"{r}_rate" for r in rates[:1]),
            )
            self.metrics[name] = {k: v for k, v in self.figures[name].items() if k in brief}
            self.metrics[name] |= lead.figures()
        if settings.env == "current":
            self.metrics["env"] = settings.env
        self.metrics = dict(sorted(self.metrics.items()))

    def write(self, out: Path) -> None:
        (out / PICTURES).mkdir(parents=True, exist_ok=True)
        write_json(out / "metrics.json", self.metrics)
        write_csv(out / "episodes.csv", [self._row(episode) for episode in range(self.episodes)])
        scores = {name: table[self.score] for name, table in self.tables.items()}
        plot_scores(out / PICTURES / "scores.png", scores, self.score)
        if self.lost:
            plot_losses(out / PICTURES / "lost_points.png", self.lost)

    def _row(self, episode: int) -> dict[str, Any]:
        """A metric whose name another column has goes by `metric/NAME`."""
        about: dict[str, Any] = {"episode": episode}
        if self.maps:
            about["map"] = self.maps[episode % len(self.maps)]
        baselines = {
            f"{name}_{self.score}": float(table[self.score][episode])
            for name, table in self.tables.items()
            if name != "policy"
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
        if self.lost:
            causes = (f"{cause} {points:.1f}" for cause, points in self.lost["policy"].items())
            lines.append(f"Points lost per episode: {', '.join(causes)}")
        return "\n".join(lines)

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
