"""The terms of a promotion. They belong to the registered name, and not to the candidate."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tidyrl.config.checking import check_run
from tidyrl.core.errors import UserError
from tidyrl.release.gate import Terms
from tidyrl.tracking import registry
from tidyrl.tracking.refs import find_checkpoint


def standing_terms(name: str, holder: str | None) -> Terms | None:
    """The terms that a name has. A holder that was given its alias without any stands for them."""
    if (stored := registry.terms_of(name)) is not None:
        try:
            return TypeAdapter(Terms).validate_python(stored)
        except ValidationError:
            raise UserError(f"The tag tidyrl.terms of {name} is damaged. Delete it.") from None
    return _trained_for(holder) if holder else None


def _trained_for(ref: str) -> Terms:
    train = find_checkpoint(ref, "REF").checkpoint.config["train"]
    return Terms(train.get("best_by") or "", tuple(train.get("require", ())))


def asked_terms(
    standing: Terms | None,
    candidate: str,
    cli_overrides: Mapping[str, Any],
    margin: float | None,
    may_change: bool,
) -> Terms:
    """Change the terms by the command's `train` section. A larger margin is always allowed."""
    if margin is not None and not math.isfinite(margin):
        raise UserError(f"--margin={margin}: it must be a number.")
    terms, given = (
        standing or _trained_for(candidate),
        check_run({"train": cli_overrides}, plugins=()).train,
    )
    if "best_by" in cli_overrides:
        terms = replace(terms, score=given.best_by or "")
    if "require" in cli_overrides:
        terms = replace(terms, require=given.require)
    if margin is not None:
        terms = replace(terms, margin=margin)
    if standing and not may_change:
        is_same = replace(terms, margin=standing.margin) == standing
        if not is_same or terms.margin < standing.margin:
            raise UserError(
                f"This name asks for {standing}. To change that for good, add --change-terms."
            )
    return terms
