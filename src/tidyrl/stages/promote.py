"""promote: give a model's alias to a candidate, if it beats the holder on fresh episodes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tidyrl.checkpoints.output import Output
from tidyrl.checkpoints.run_folder import data_of
from tidyrl.config.compose import for_checkpoint
from tidyrl.config.schema import Config
from tidyrl.core.errors import TidyError, UserError
from tidyrl.core.results import mean_reported
from tidyrl.core.step import Array
from tidyrl.evaluation.difference import Difference
from tidyrl.evaluation.statistics import score_of
from tidyrl.exporters.graphs import ONNX_FILE, OnnxExporter
from tidyrl.exporters.model_card import scores_table
from tidyrl.provenance.data import current_hashes
from tidyrl.stages.playing import Baselines, Episodes
from tidyrl.stages.register import THIS_MODEL, paired_figures, register, scores_on_test
from tidyrl.stages.trained import open_trained
from tidyrl.support.console import readable, say, warn
from tidyrl.support.files import digest, write_csv, write_json
from tidyrl.support.nested import flatten, merge
from tidyrl.support.project import out_folder
from tidyrl.tracking import registry
from tidyrl.tracking.attachments import log_promotion
from tidyrl.tracking.errors import tracking_errors
from tidyrl.tracking.refs import find_checkpoint
from tidyrl.tracking.store import Store

# Training validates on the episodes from 0 up, and never on this many.
FIRST_FRESH_EPISODE = 2**30
FEWEST_EPISODES = 10
_SETTINGS = (
    "env.",
    "eval.episodes",
    "eval.baselines",
    "eval.opening_moves",
    "out",
    "trust",
    "device",
)


@dataclass(frozen=True)
class Promotion:
    promoted: bool
    reason: str
    model_uri: str | None  # of the version that has the alias now, if any has
    out: Path

    def __bool__(self) -> bool:
        return self.promoted


def promote(
    ref: str,
    name: str,
    alias: str,
    margin: float,
    typed: Mapping[str, Any],
    factory: Callable[..., Any] | None = None,
) -> Promotion:
    config = _config(ref, name, alias, margin, typed)
    baselines, held_by = Baselines(config.eval), _holder(name, alias)
    holder = _in_same_env(f"models:/{name}/{held_by}", config) if held_by else None
    episodes = _fresh_episodes(config, holder)
    with Output(out_folder(config.out, "promote")).claimed() as output:
        output.check_free("promote", ("decision.json", "decision.csv"))
        tables, rival = {}, None
        if holder:
            with open_trained(holder, factory) as old:
                if old.task.has_two_sides:
                    rival = old.model
                else:
                    tables["holder"] = episodes.results(old.task, "the holder", old.model)
        with open_trained(config, factory) as new:
            if rival is None:
                ours = episodes.results(new.task, "the candidate", new.model, warn)
                tables = {"candidate": ours, **tables, **baselines.results(new.task, episodes)}
            else:
                match = new.task.against(rival, "The holder", config.eval.opening(True))
                ours = episodes.results(match, "the candidate against the holder", new.model, warn)
                tables = {"candidate": ours, "holder": match.other_side(ours)}
            best_by = config.train.best_by or score_of(tables.values(), new.task.score)
            score, sign = best_by.removeprefix("-"), -1 if best_by.startswith("-") else 1
            values = {policy: table[score] for policy, table in tables.items()}
            promoted, reason = _decide(values, score, sign, margin)
            figures, version = paired_figures(values, sign), held_by
            if promoted:
                graph = OnnxExporter().build(new.exportable())[ONNX_FILE]
                names = {"candidate": THIS_MODEL, "holder": f"version {held_by}"}
                title = f"on {episodes.count:,} fresh validation episodes, at its promotion"
                table = scores_table(title, score, {names.get(k, k): v for k, v in figures.items()})
                _check_unmoved(name, alias, held_by)
                version = register(graph, new, name, [table, *scores_on_test(new)])
        evidence = {
            "promoted": promoted,
            "reason": reason,
            "scores": figures,
            "settings": {
                **{"name": name, "alias": alias, "margin": margin, "score": best_by},
                **{"version_before": held_by, "version_after": version},
                **{"episodes": episodes.count, "first_episode": episodes.first},
                "candidate_weights_sha256": new.checkpoint.weights_sha256,
                "data": current_hashes(data_of(new.checkpoint), config.env),
                **config.plain("env"),
            },
        }
        _write(output.staging("promote"), evidence, values, episodes)
        run_id = log_promotion(new.checkpoint, evidence, output.path, output.publish())
    if promoted:  # It moves last, so that no model ships without its evidence.
        assert version
        with tracking_errors():
            client = Store().client
            client.set_model_version_tag(name, version, "tidyrl.promotion_run", run_id)
            client.set_registered_model_alias(name, alias, version)
    outcome = (
        f"Promoted: {name}@{alias} is now" if promoted else f"Not promoted: {name}@{alias} stays"
    )
    say(f"{_report(values, score, sign)}\n{reason}")
    say(f"{outcome} {f'version {version}' if version else 'free'}. Files: {output.path}")
    return Promotion(
        promoted, reason, f"models:/{name}/{version}" if version else None, output.path
    )


def _config(ref: str, name: str, alias: str, margin: float, typed: Mapping[str, Any]) -> Config:
    registry.check_name(name, "--name")
    registry.check_alias(alias)
    if not math.isfinite(margin):
        raise UserError(f"--margin={margin}: it must be a number.")
    for key in flatten(typed):
        if not key.startswith(_SETTINGS):
            raise UserError(f"{key} has no effect on promote. It takes {', '.join(_SETTINGS)}.")
    own = {"checkpoint": ref, "eval": {"env": "current"}}
    config = for_checkpoint(merge(typed, own), "eval").config
    if config.eval.episodes < FEWEST_EPISODES:
        raise UserError(
            f"eval.episodes={config.eval.episodes}: an interval from fewer than {FEWEST_EPISODES} "
            "cannot be relied on. Ask for more."
        )
    return config


def _holder(name: str, alias: str) -> str | None:
    with tracking_errors():
        version = registry.holder_of(Store(), name, alias)
    return str(version.version) if version else None


def _check_unmoved(name: str, alias: str, held_by: str | None) -> None:
    if _holder(name, alias) != held_by:
        raise TidyError(f"Someone has moved {name}@{alias} meanwhile. Run this again.")


def _in_same_env(ref: str, candidate: Config) -> Config:
    """The holder keeps what belongs with its weights, and meets the candidate's env."""
    recorded, env = (
        find_checkpoint(ref, "The holder").checkpoint.config["env"],
        candidate.plain()["env"],
    )
    for key in ("kind", "wrappers"):
        if recorded.get(key) != env.get(key):
            raise UserError(
                f"The holder, {ref}, was trained with env.{key}={recorded.get(key)}, so it cannot "
                "play the candidate's env. Use another --name or --alias."
            )
    typed = {"checkpoint": ref, "eval": {"env": "current"}, **candidate.plain("trust", "device")}
    return for_checkpoint(typed, "eval", env).config


def _fresh_episodes(candidate: Config, holder: Config | None) -> Episodes:
    """Each pair has its own, so that trying many candidates does not wear any out."""
    refs = [str(each.checkpoint) for each in (candidate, holder) if each]
    pair = digest([find_checkpoint(ref, "REF").checkpoint.weights_sha256 for ref in refs])
    return Episodes("validation", candidate.eval.episodes, FIRST_FRESH_EPISODE + int(pair[:7], 16))


def _decide(values: Mapping[str, Array], score: str, sign: int, margin: float) -> tuple[bool, str]:
    if np.isnan(values["candidate"]).all():
        return False, f"The candidate gave no {score} in any episode."
    if "holder" not in values:
        return True, "No version holds the alias, so the candidate takes it."
    lead = Difference.between(sign * values["candidate"], sign * values["holder"])
    words = lead.in_words("the candidate", "the holder", score)
    if lead.we_lack > lead.they_lack:
        return False, f"{words} To lack it more often loses."
    has_number = (1.0 - np.isnan(values[name]) for name in ("candidate", "holder"))
    if lead.they_lack and Difference.between(*has_number).low > 0:
        return True, f"{words} To have it surely more often wins."
    clears = "clears" if lead.low > margin else "does not clear"
    return lead.low > margin, f"{words} So it {clears} the margin of {margin:g}."


def _report(values: Mapping[str, Array], score: str, sign: int) -> str:
    ours, width = values["candidate"], max(map(len, values))
    lines = [f"Over {len(ours):,} fresh validation episodes, in today's env and data:"]
    for name, each in values.items():
        line = f"  {name:<{width}} mean {score} {readable(mean_reported(each))}"
        missing = np.isnan(each).sum()
        lines.append(f"{line}, missing in {missing:,} episodes" if missing else line)
    for name in [each for each in values if each not in ("candidate", "holder")]:
        lead = Difference.between(sign * ours, sign * values[name])
        lines.append(lead.in_words("the candidate", name, score))
    return "\n".join(lines)


def _write(
    folder: Path, evidence: Mapping[str, Any], values: Mapping[str, Array], episodes: Episodes
) -> None:
    write_json(folder / "decision.json", evidence)
    rows = [
        {"episode": episodes.first + n, **{name: float(each[n]) for name, each in values.items()}}
        for n in range(episodes.count)
    ]
    write_csv(folder / "decision.csv", rows)
