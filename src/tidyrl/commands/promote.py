"""promote: give a model's alias to a candidate, if it beats the holder on fresh episodes."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tidyrl import builtin
from tidyrl.config.schema import Config
from tidyrl.core.errors import UserError
from tidyrl.evaluation.playing import Baselines
from tidyrl.loading.configs import for_checkpoint
from tidyrl.loading.serving import graphs_of
from tidyrl.loading.trained import open_trained
from tidyrl.provenance.data import current_hashes
from tidyrl.release.contest import Contest, contest_of
from tidyrl.release.register import register, scores_on_test
from tidyrl.release.terms import asked_terms, standing_terms
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.runs.output import Output
from tidyrl.runs.run_folder import data_of
from tidyrl.support.console import say
from tidyrl.support.files import write_csv, write_json
from tidyrl.support.nested import flatten
from tidyrl.support.project import out_folder
from tidyrl.tracking import registry
from tidyrl.tracking.attachments import log_promotion
from tidyrl.tracking.refs import find_checkpoint
from tidyrl.tracking.store import Store
from tidyrl.tracking.succession import Succession
from tidyrl.user_code.plugins import load_named

_SETTINGS = (
    *("env.", "eval.episodes", "eval.baselines", "eval.opening_moves", "eval.by"),
    *("train.best_by", "train.require", "out", "trust", "device"),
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
    margin: float | None,
    cli_overrides: Mapping[str, Any],
    factory: Callable[..., Any] | None = None,
    change_terms: bool = False,
    on_estimate: bool = False,
) -> Promotion:
    _check_arguments(name, alias, cli_overrides)
    candidate = find_checkpoint(ref, "REF").checkpoint
    make_contest = _contest_maker(candidate, on_estimate)
    succession = Succession(Store(), name, alias)
    with Output(out_folder(cli_overrides.get("out"), "promote")).claimed() as output:
        output.check_free("promote", ("decision.json", "decision.csv"))
        while True:
            succession.find_holder()
            holder = f"models:/{name}/{succession.holder}" if succession.holder else None
            standing = standing_terms(name, holder)
            terms = asked_terms(standing, ref, cli_overrides.get("train", {}), margin, change_terms)
            contest = make_contest(ref, candidate, name, holder, terms, cli_overrides)
            say(f"{name} asks for {contest.terms}.")
            if version := _hold(contest, succession, holder, factory):
                break
            if not contest.decision.promoted:
                version = succession.holder
                break
            say(f"{name}@{alias} has moved meanwhile, so the candidate meets its new holder.")
        promoted, reason = contest.decision
        if change_terms or (promoted and registry.terms_of(name) is None):
            lasting = (
                contest.terms
                if change_terms or not standing
                else replace(contest.terms, margin=standing.margin)
            )
            registry.set_terms(name, asdict(lasting))
        # The evidence is written last, so that it never tells of a promotion that did not happen.
        evidence = _evidence(contest, candidate, succession, version)
        if change_terms and standing:
            evidence["settings"]["terms_before"] = asdict(standing)
        _write(output.staging("promote"), evidence, contest)
        files = output.publish()
        log_promotion(candidate, evidence, contest.pair, contest.asked, output.path, files)
    outcome = (
        f"Promoted: {name}@{alias} is now" if promoted else f"Not promoted: {name}@{alias} stays"
    )
    say(contest.text())
    say(f"{outcome} {f'version {version}' if version else 'free'}. Files: {output.path}")
    return Promotion(
        promoted, reason, f"models:/{name}/{version}" if version else None, output.path
    )


def _check_arguments(name: str, alias: str, cli_overrides: Mapping[str, Any]) -> None:
    registry.check_name(name, "--name")
    registry.check_alias(alias)
    for key in flatten(cli_overrides):
        if not key.startswith(_SETTINGS):
            raise UserError(f"{key} has no effect on promote. It takes {', '.join(_SETTINGS)}.")


def _contest_maker(candidate: Checkpoint, on_estimate: bool) -> Callable[..., Contest]:
    estimated = builtin.command_of(candidate.config["env"].get("kind", ""), "contest")
    if estimated and not on_estimate:
        raise UserError(
            "This run has no simulator, so its return can only be estimated. "
            "To move an alias on an estimate, add --on-estimate."
        )
    if on_estimate and not estimated:
        raise UserError("--on-estimate is for a run that has no simulator. Leave it out.")
    return load_named(estimated, "task") if estimated else contest_of


def _hold(
    contest: Contest, succession: Succession, holder: str | None, factory: Callable[..., Any] | None
) -> int | None:
    """Play it, and return the candidate's version if that has taken the alias."""
    config, theirs = contest.config, None
    baselines = Baselines(config.eval)
    if holder:
        with open_trained(_in_same_env(holder, config), factory) as old:
            theirs = contest.play_holder(old)
    with open_trained(config, factory) as new:
        contest.play(new, theirs, baselines)
        if not contest.decision.promoted:
            return None
        scores = [contest.card_scores(new, succession.holder), *scores_on_test(new)]
        version = int(register(graphs_of(new), new, succession.name, scores, succession.claim()))
    return version if succession.take(version) else None


def _in_same_env(ref: str, candidate: Config) -> Config:
    """The holder's config in the candidate's env.

    The holder keeps what belongs with its weights.
    """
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
    cli_overrides = {
        "checkpoint": ref,
        "eval": {"env": "current"},
        **candidate.plain("trust", "device"),
    }
    return for_checkpoint(cli_overrides, "eval", env).config


def _evidence(
    contest: Contest, candidate: Checkpoint, succession: Succession, version: int
) -> dict[str, Any]:
    score, scores = contest.terms.metric, {}
    for name, figures in contest.figures().items():
        own = {
            key: figures[f"{score}_{key}"]
            for key in ("mean", "missing")
            if f"{score}_{key}" in figures
        }
        scores[name] = own | figures
    return {
        "promoted": contest.decision.promoted,
        "reason": contest.decision.reason,
        "scores": scores,
        "settings": {
            "name": succession.name,
            "alias": succession.alias,
            **asdict(contest.terms),
            "version_before": str(succession.holder) if succession.holder else None,
            "version_after": str(version) if version else None,
            "attempt": contest.attempt,
            "episodes": contest.episodes.count,
            "first_episode": contest.episodes.first,
            "candidate_weights_sha256": candidate.weights_sha256,
            "data": current_hashes(data_of(candidate), contest.config.env),
            **contest.config.plain("env"),
        },
    }


def _write(folder: Path, evidence: Mapping[str, Any], contest: Contest) -> None:
    write_json(folder / "decision.json", evidence)
    write_csv(folder / "decision.csv", contest.rows())
