"""MLflow's model registry: versions, aliases, and the checkpoints behind them."""

import getpass
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from mlflow import MlflowClient
from mlflow.entities import LoggedModel
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from tidyrl.core.errors import UserError
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.support.startup import environment_variable
from tidyrl.tracking.errors import tracking_errors
from tidyrl.tracking.mlflow_runs import mlflow_run_for
from tidyrl.tracking.store import Store

WEIGHTS_TAG = "tidyrl.weights_sha256"
_TERMS = "tidyrl.terms"
_LONGEST_DESCRIPTION = 5000
_REF = re.compile(r"models:/(?P<name>[^/]+?)(?:@(?P<alias>[\w-]+)|/(?P<version>\d{1,9}|latest))")


def check_name(name: str, key: str) -> None:
    """Refuse a name with @, ? or #. MLflow registers it, but a models:/ URI cannot then hold it."""
    if not name.strip() or name == "." or name.startswith("..") or set(name) & set("/:@?#"):
        raise UserError(f"{key}: {name!r} is no name for a model. Leave out /, :, @, ? and #.")


def check_alias(alias: str) -> None:
    if not re.fullmatch(r"[\w-]{1,255}", alias) or re.fullmatch(r"(?i:latest|v\d+)", alias):
        raise UserError(
            f"--alias={alias}: use letters, digits, - and _. MLflow reserves `latest` and `v1`."
        )


def registered_model(store: Store, name: str) -> RegisteredModel | None:
    try:
        return store.client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def holder_of(store: Store, name: str, alias: str) -> ModelVersion | None:
    version = model.aliases.get(alias) if (model := registered_model(store, name)) else None
    return store.client.get_model_version(name, str(version)) if version else None


def terms_of(name: str) -> dict[str, Any] | None:
    """What the name asks of a candidate, once a promotion has said."""
    with tracking_errors():
        model = registered_model(Store(), name)
    return json.loads(model.tags[_TERMS]) if model and _TERMS in model.tags else None


def set_terms(name: str, terms: Mapping[str, Any]) -> None:
    """Store a name's terms.

    Each change also stays as a tag of its own, with its time and its user.
    """
    client, text = Store().client, json.dumps(terms)
    with tracking_errors():
        _create(client, name)
        when = f"{datetime.now(UTC):%Y-%m-%d_%H-%M-%S.%f}"
        client.set_registered_model_tag(name, f"{_TERMS}.{when}", f"{text} by {_user()}")
        client.set_registered_model_tag(name, _TERMS, text)


def _user() -> str:
    """The user's name, which a container's user may lack."""
    with suppress(ImportError, KeyError, OSError):
        return getpass.getuser()
    return "unknown"


def _create(client: MlflowClient, name: str) -> None:
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


class Version(NamedTuple):
    run_id: str
    weights_sha256: str


def find_version(store: Store, ref: str, key: str) -> Version:
    if not (parts := _REF.fullmatch(ref)):
        raise UserError(f"{key}: write {ref} as models:/NAME@ALIAS or models:/NAME/VERSION.")
    name, alias, number = parts.groups()
    try:
        if alias or number == "latest":
            version = store.client.get_model_version_by_alias(name, alias or number)
        else:
            version = store.client.get_model_version(name, number)
    except MlflowException as error:
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise UserError(
                f"{key}: the registry has no {ref}. Check MLFLOW_TRACKING_URI."
            ) from None
        raise
    if version.run_id and WEIGHTS_TAG in version.tags:
        return Version(version.run_id, version.tags[WEIGHTS_TAG])
    # MLflow's own button copies no tags, and names the logged model by its id or by its place.
    if model_id := re.search(r"\bm-[0-9a-f]{32}\b", f"{version.model_id} {version.source}"):
        model = store.client.get_logged_model(model_id[0])
        if model.source_run_id and WEIGHTS_TAG in model.tags:
            return Version(model.source_run_id, model.tags[WEIGHTS_TAG])
    raise UserError(f"{key}: {ref} is no model that tidyrl logged, so it has no checkpoint.")


def artifact_of(weights_sha256: str) -> str:
    """Where a run keeps a registered checkpoint, which need not be in its own folder."""
    return f"registered/{weights_sha256[:16]}"


def register(
    checkpoint: Checkpoint, model: LoggedModel, name: str, card: str, tags: Mapping[str, str]
) -> str:
    """Make the logged model a new version of `name`, and return the version."""
    store = Store()
    client = store.client
    with tracking_errors():
        run_id = mlflow_run_for(store, checkpoint)
        place = artifact_of(checkpoint.weights_sha256)
        with TemporaryDirectory(prefix="tidyrl-checkpoint-") as folder:
            checkpoint.copy_whole_to(Path(folder))
            client.log_artifacts(run_id, folder, place)
        _create(client, name)
        # A registry of its own does not know the model's id, and is told where its files are.
        same = not store.has_own_registry
        source = f"models:/{model.model_id}" if same else model.artifact_location
        if len(short := card) > _LONGEST_DESCRIPTION:
            rest = "\n\nThe run's artifacts have the rest, in model_cards/."
            short = card[: _LONGEST_DESCRIPTION - len(rest)].rpartition("\n")[0] + rest
        with environment_variable("MLFLOW_TRACKING_URI", store.uri):  # where MLflow looks it up
            version = client.create_model_version(
                name,
                source,
                run_id,
                {k: v for k, v in model.tags.items() if k.startswith("tidyrl.")} | dict(tags),
                description=short,
                model_id=model.model_id if same else None,
            ).version
        file_name = re.sub(r"[^\w-]", "_", name)
        client.log_text(run_id, card, f"model_cards/{file_name}-{version}.md")
    return str(version)
