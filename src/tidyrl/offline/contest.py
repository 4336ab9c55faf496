"""A promotion that rests on estimates, which the user must ask for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tidyrl.core.errors import UserError
from tidyrl.evaluation.offline.estimate import Estimate
from tidyrl.evaluation.playing import Baselines, Episodes
from tidyrl.loading.configs import for_checkpoint
from tidyrl.loading.trained import Trained
from tidyrl.offline.evaluate import (
    ESTIMATED,
    estimate_of,
    figures_of,
    in_words,
    logs_of_run,
    scores_of,
)
from tidyrl.release.contest import Contest
from tidyrl.release.gate import Decision, Terms
from tidyrl.release.model_card import Scores
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.support.files import digest
from tidyrl.support.nested import merge


class EstimatedContest(Contest):
    """A contest on estimates.

    The candidate's interval must lie wholly above the holder's, or with none, the logs' own.
    """

    def play_holder(self, old: Trained) -> Estimate:
        return estimate_of(old, self.config)

    def play(self, new: Trained, holders: Any, baselines: Baselines) -> None:
        self.episodes = Episodes("test", len(logs_of_run(new).splits["test"]))
        self.estimates = {"candidate": (ours := estimate_of(new, self.config))}
        self.estimates |= {"holder": holders} if holders else {}
        rival, name = (holders.interval, "the holder") if holders else (ours.logged, "the logs")
        if not ours.interval:
            self.decision = Decision(False, "The candidate has no estimate.")
        elif not rival:
            self.decision = Decision(False, f"The holder has no estimate: {holders.doubt}.")
        else:
            is_ahead = ours.interval.low - rival.high > self.terms.margin
            self.decision = Decision(
                is_ahead,
                f"On an estimate, the candidate's {ours.interval} "
                f"{'clears' if is_ahead else 'does not clear'} {rival} of {name}, "
                f"by the margin of {self.terms.margin:g}.",
            )

    def figures(self) -> dict[str, dict[str, float]]:
        return {name: figures_of(estimate) for name, estimate in self.estimates.items()}

    def rows(self) -> list[dict[str, Any]]:
        return [{"policy": name, **figures} for name, figures in self.figures().items()]

    def card_scores(self, new: Trained, holder: int) -> Scores:
        return scores_of(self.figures()["candidate"], "from the test logs, at its promotion")

    def text(self) -> str:
        lines = in_words(self.estimates["candidate"], self.episodes.count)
        return "\n".join([*lines, self.decision.reason])


def contest_of(
    ref: str,
    candidate: Checkpoint,
    name: str,
    holder: str | None,
    terms: Terms,
    cli_overrides: Mapping[str, Any],
) -> Contest:
    if terms.require or "train" in cli_overrides:
        raise UserError("Logs give an estimate of the return alone, and of no other terms.")
    own = merge(cli_overrides, {"checkpoint": ref, "eval": {"env": "current"}})
    pair = digest([name, candidate.weights_sha256, holder])[:16]
    terms, config = replace(terms, score=ESTIMATED), for_checkpoint(own, "eval").config
    return EstimatedContest(config, terms, Episodes("test", 0), pair, {}, attempt=1)
