"""One promotion's candidate against one holder: what is played, and what comes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from tidyrl.config.limits import check_result
from tidyrl.config.schema import Config
from tidyrl.core.errors import UserError
from tidyrl.core.requirements import requirements_of
from tidyrl.core.results import mean_reported
from tidyrl.envs.capabilities import WithAgents, game_against
from tidyrl.evaluation.difference import Difference
from tidyrl.evaluation.logbook import Logbook
from tidyrl.evaluation.playing import ONE_PERIOD, Baselines, Episodes, clusters_of, replays_data
from tidyrl.evaluation.statistics import Clusters, score_of
from tidyrl.loading.configs import for_checkpoint
from tidyrl.loading.trained import Trained
from tidyrl.provenance.data import current_hashes
from tidyrl.release import gate
from tidyrl.release.gate import Decision, Table, Terms
from tidyrl.release.model_card import Scores, scores_table
from tidyrl.release.register import THIS_MODEL, caveats_of, paired_figures
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.runs.run_folder import data_of
from tidyrl.support.console import readable, warn
from tidyrl.support.files import digest
from tidyrl.support.nested import flatten, merge, to_json
from tidyrl.tracking.attachments import earlier_attempts
from tidyrl.tracking.refs import find_checkpoint

# Training validates on the episodes from 0 up, and never on this many.
FIRST_FRESH_EPISODE = 2**30
FEWEST_EPISODES = 10


@dataclass
class Contest:
    """A candidate against one holder."""

    config: Config
    terms: Terms
    episodes: Episodes
    # A hash of the name and both weights, what this attempt asks, and which attempt it is.
    pair: str
    asked: dict[str, Any]
    attempt: int

    def play_holder(self, old: Trained) -> Any:
        if isinstance(old.task, WithAgents) and old.task.has_two_sides:
            return old.model
        return self.episodes.results(old.task, "the holder", old.model)

    def play(self, new: Trained, holders: Any, baselines: Baselines) -> None:
        """Play the candidate, and decide.

        `holders` is the holder's table, its model in a game, or None.
        """
        episodes, settings = self.episodes, self.config.eval
        self.reads_data = replays_data(self.config.env, new.checkpoint)
        logbook = Logbook(finds_repeats=self.reads_data)
        self.tables: dict[str, Table]
        if hasattr(holders, "act"):
            match = game_against(new.task, holders, "The holder", settings.opening(True))
            ours = episodes.results(match, "the candidate against the holder", new.model, warn)
            self.tables = {"candidate": ours, "holder": match.other_side(ours)}
        else:
            ours = episodes.results(new.task, "the candidate", new.model, warn, logbook)
            self.tables = {"candidate": ours} | ({"holder": holders} if holders else {})
            self.tables |= baselines.results(new.task, episodes, ours["length"].max())
        self.distinct = len(logbook.repeats() or range(episodes.count))
        self.clusters: Clusters | None = clusters_of(ours, logbook, settings.by)
        score = self.terms.score or score_of(self.tables.values(), new.task.score)
        self.terms = replace(self.terms, score=score)
        rules = {name: self.tables.get(name) for name, _ in baselines.functions.values()}
        rivals: Any = {"the holder": self.tables["holder"]} if holders else rules
        self.decision: Decision = gate.decide(ours, rivals, self.terms, self.clusters, self.attempt)

    def figures(self) -> dict[str, dict[str, float]]:
        required = requirements_of(self.terms.require)
        return paired_figures(self.tables, self.terms.score, required, self.clusters)

    def rows(self) -> list[dict[str, Any]]:
        """The rows of decision.csv."""
        scores = {name: table[self.terms.metric] for name, table in self.tables.items()}
        return [
            {"episode": self.episodes.first + n} | {k: float(v[n]) for k, v in scores.items()}
            for n in range(self.episodes.count)
        ]

    def card_scores(self, new: Trained, holder: int) -> Scores:
        names = {"candidate": THIS_MODEL, "holder": f"version {holder}"}
        figures = {names.get(name, name): own for name, own in self.figures().items()}
        count, by = (
            (None, None) if self.clusters is None else (len(self.clusters), self.clusters.by)
        )
        caveats = caveats_of(new, None if by else count, count if by else None)
        title = f"on {self.episodes.count:,} fresh validation episodes, at its promotion"
        return scores_table(
            title, self.terms.metric, figures, [*caveats, gate.unseen_failures(self.distinct)]
        )

    def text(self) -> str:
        score, sign, width = self.terms.metric, self.terms.sign, max(map(len, self.tables))
        lines = [
            f"Over {self.episodes.count:,} fresh validation episodes, in today's env and data:"
        ]
        for name, table in self.tables.items():
            line = f"  {name:<{width}} mean {score} {readable(mean_reported(table[score]))}"
            if missing := np.isnan(table[score]).sum():
                line += f", missing in {missing:,} episodes"
            if self.terms.require:
                missed = self.terms.unmet(table)
                line += f", misses {missed}" if missed else ", meets the requirements"
            lines.append(line)
        for name in [player for player in self.tables if player not in ("candidate", "holder")]:
            ours, theirs = (sign * self.tables[player][score] for player in ("candidate", name))
            words = Difference.between(ours, theirs, self.clusters).in_words(
                "the candidate", name, score
            )
            lines += [] if words in self.decision.reason else [words]
        lines += [] if self.clusters is None else [self.clusters.in_words()]
        lines += [ONE_PERIOD] if self.reads_data else []
        if self.attempt > 1:
            lines.append(f"This is attempt {self.attempt} for this pair, so the gate is stricter.")
        return "\n".join([*lines, gate.unseen_failures(self.distinct), self.decision.reason])


def contest_of(
    ref: str,
    candidate: Checkpoint,
    name: str,
    holder: str | None,
    terms: Terms,
    cli_overrides: Mapping[str, Any],
) -> Contest:
    """Set a contest up.

    Each pair has its own episodes, so that trying many candidates does not wear any out.

    A further attempt of one pair plays all the episodes and rules of the earlier ones.
    """
    config = _config(ref, terms, cli_overrides)
    weights = [candidate.weights_sha256]
    weights += [find_checkpoint(holder, "The holder").checkpoint.weights_sha256] if holder else []
    earlier = earlier_attempts(candidate, pair := digest([name, weights])[:16])
    count = config.eval.episodes
    if "eval.episodes" not in flatten(cli_overrides):
        count = max(count, gate.EPISODES)
    count = max([count, *(asked["episodes"] for asked in earlier)])
    listed = config.eval.baselines
    if rules := [rule for asked in earlier for rule in asked["rules"]]:
        own = ["random"] if listed is True else listed or []
        listed = tuple(dict.fromkeys([*own, *rules]))
    config = replace(config, eval=replace(config.eval, episodes=count, baselines=listed))
    how: list[Any] = [
        config.plain("env"),
        current_hashes(data_of(candidate), config.env),
        asdict(terms),
    ]
    how += [count, config.eval.by, config.eval.opening_moves]
    asked = {
        "key": digest(to_json({"": how}))[:16],
        "episodes": count,
        "rules": _rules(listed, holder),
    }
    keys = list(dict.fromkeys(attempt["key"] for attempt in [*earlier, asked]))
    episodes = Episodes("validation", count, FIRST_FRESH_EPISODE + int(digest(weights)[:7], 16))
    return Contest(config, terms, episodes, pair, asked, keys.index(asked["key"]) + 1)


def _rules(baselines: bool | Sequence[str], holder: str | None) -> list[str]:
    """The user's own baselines, which stand for the holder until there is one."""
    listed = () if holder or isinstance(baselines, bool) else baselines
    return [entry for entry in listed if ":" in entry]


def _config(ref: str, terms: Terms, cli_overrides: Mapping[str, Any]) -> Config:
    """The contest's config.

    Its env reports all that the terms name, even if the candidate's run did not.
    """
    own = {key: value for key, value in cli_overrides.items() if key != "train"}
    config = for_checkpoint(
        merge(own, {"checkpoint": ref, "eval": {"env": "current"}}), "eval"
    ).config
    if config.eval.episodes < FEWEST_EPISODES and "eval.episodes" in flatten(cli_overrides):
        raise UserError(
            f"eval.episodes={config.eval.episodes}: an interval from fewer than {FEWEST_EPISODES} "
            "cannot be relied on. Ask for more."
        )
    names = [
        *filter(None, [terms.metric]),
        *(requirement.name for requirement in requirements_of(terms.require)),
    ]
    config = replace(config, env=config.env.reporting(names))
    for name in names:
        check_result("The name's terms", name, config.env)
    if config.eval.by:
        check_result("eval.by", config.eval.by, config.env)
    return config
