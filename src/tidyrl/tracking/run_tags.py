"""A training run's name and tags."""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from tidyrl import builtin
from tidyrl.provenance.identity import identity_of
from tidyrl.provenance.problem import problem_hashes, task_name
from tidyrl.runs.run_folder import RunFolder
from tidyrl.runs.run_spec import RunSpec
from tidyrl.support.nested import as_typed, flatten
from tidyrl.support.startup import environment_variable

LONGEST_NAME = 100
_NOT_SHOWN = ("task", "env.id", "seed", "out", "env_dir", "trust", "eval.", "export.")


class Naming(NamedTuple):
    """What sets a run apart from others, where it has been given no name."""

    overrides: Mapping[str, Any]
    # Whether those that the latest run did not have come first.
    changes_first: bool
    label: str | None


def name_of(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> str:
    """A name for a run.

    As in `lr=0.01 seed=3 (Battery)`. The table shows little, so what differs comes first.
    """
    apart = {k: v for k, v in overrides.items() if (k, v) != ("algo", builtin.DEFAULT_ALGO)}
    apart.pop("experiment", None)
    short = re.sub(r"(?<!\S)[\w.]+\.(?=\w+=)", "", brief(apart))
    short = short if len(short) <= LONGEST_NAME else f"{short[:LONGEST_NAME]}…"
    env = task_name(flatten(settings)).rpartition(":")[2]
    parts = [settings.get("experiment"), short, f"seed={settings['seed']} ({env})"]
    return " ".join(filter(None, parts))


def brief(overrides: Mapping[str, Any]) -> str:
    return as_typed({k: v for k, v in overrides.items() if not k.startswith(_NOT_SHOWN)})


def record_tags(run: RunFolder, run_spec: RunSpec) -> dict[str, str]:
    identity = identity_of(run_spec)
    hashes = identity.hashes() | problem_hashes(run, run_spec)
    tags = {
        **{f"tidyrl.{name}": hash_ for name, hash_ in hashes.items()},
        "tidyrl.identity": identity.key,
        "tidyrl.arithmetic": run_spec.fingerprint.get("arithmetic"),
        "tidyrl.portable": str(run_spec.portable).lower(),
        "mlflow.source.name": "tidyrl train",
        "mlflow.source.git.commit": (run_spec.git or {}).get("commit"),
        "tidyrl.parent_run": (run_spec.parent or {}).get("run_id"),
        "tidyrl.parent_weights": (run_spec.parent or {}).get("weights_sha256"),
    }
    return {key: str(value) for key, value in tags.items() if value}


@contextmanager
def under_active_run() -> Iterator[dict[str, str]]:
    """Use the caller's active run's experiment in this block. Yields the tags of a child run."""
    mlflow = sys.modules.get("mlflow")  # Without it, nobody has started a run.
    if mlflow is None or (active := mlflow.active_run()) is None:
        yield {}
        return
    # `mlflow.set_tracking_uri` sets MLFLOW_TRACKING_URI, so the store is the same already.
    with environment_variable("MLFLOW_EXPERIMENT_ID", active.info.experiment_id):
        yield {"mlflow.parentRunId": active.info.run_id}
