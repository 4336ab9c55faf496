"""The MLflow store: opening it safely, and finding runs in it."""

import logging
import os
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import mlflow
from filelock import FileLock
from mlflow.entities import Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.db.utils import _initialize_tables
from sqlalchemy import URL, create_engine, make_url

from tidyrl.core.errors import UserError
from tidyrl.support.files import digest, move
from tidyrl.support.nested import flatten
from tidyrl.support.project import project_root
from tidyrl.tracking.errors import (
    URI_VARIABLES,
    answer_to,
    in_background,
    is_on_server,
    password_in,
    tracking_errors,
)
from tidyrl.tracking.relocate import relocate_store

_PARAM_LENGTH = 6000
_NAME_LENGTH = 250


class Store:
    """The MLflow store: MLFLOW_TRACKING_URI, or else the mlflow.db that a bare `mlflow
    ui` finds.
    """

    def __init__(self) -> None:
        logging.getLogger("mlflow").setLevel(logging.WARNING)
        root, given = project_root(), os.environ.get("MLFLOW_TRACKING_URI")
        self.uri = given or f"sqlite:///{quote((root / 'mlflow.db').as_posix())}"
        self.is_default = not given
        for name in URI_VARIABLES:
            _check_password(name)
        with tracking_errors():
            if is_on_server():
                answer_to(in_background(lambda: self._connect(None)))
                return
            if not self.uri.startswith("sqlite:"):
                self._connect(None)
                return
            database = Path(make_url(self.uri).database or "").resolve()
            database.parent.mkdir(parents=True, exist_ok=True)
            # Processes that create a database together corrupt it.
            with FileLock(f"{database}.lock"):
                if not database.exists() or not database.stat().st_size:
                    _create(database)
                self._connect(database.parent / "mlruns")
                relocate_store(database)

    def _connect(self, artifacts: Path | None) -> None:
        self.client = mlflow.MlflowClient(self.uri)  # which chooses the registry as MLflow does
        name = self._experiment_name()
        if self.client.get_experiment_by_name(name) is None:
            location = None
            if artifacts:
                location = str(artifacts / digest(name)[:8])
                Path(location).mkdir(parents=True, exist_ok=True)
            tags = {"mlflow.experimentKind": "custom_model_development"}
            try:
                self.client.create_experiment(name, location, tags)
            except MlflowException:
                if self.client.get_experiment_by_name(name) is None:
                    raise  # Otherwise another job was quicker.
        experiment = self.client.get_experiment_by_name(name)
        assert experiment is not None
        if experiment.lifecycle_stage != "active":
            raise UserError(
                f"The MLflow experiment {name!r} was deleted. Restore it with `mlflow experiments "
                f"restore -x {experiment.experiment_id}`, or set MLFLOW_EXPERIMENT_NAME."
            )
        self.experiment: str = experiment.experiment_id

    def _experiment_name(self) -> str:
        """The experiment's name.

        `mlflow.set_experiment` sets the variable with the id, which therefore wins.
        """
        if not (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return os.environ.get("MLFLOW_EXPERIMENT_NAME", "tidyrl")
        try:
            return str(self.client.get_experiment(chosen).name)
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise
        raise UserError(
            f"MLFLOW_EXPERIMENT_ID={chosen}: the store has no such experiment. Unset it, or check "
            "MLFLOW_TRACKING_URI."
        )

    @property
    def has_own_registry(self) -> bool:
        """Whether the registry is apart from the tracking store, and so knows none of its ids."""
        return os.environ.get("MLFLOW_REGISTRY_URI", "") not in ("", self.uri)

    def get(self, run_id: str) -> Run | None:
        try:
            run: Run = self.client.get_run(run_id)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        return run if run.info.lifecycle_stage == "active" else None

    def tagged(self, tag: str, token: str, experiment: str | None = None) -> list[Run]:
        """The runs whose tag has this value, which is a hash or an id. Newest first."""
        if not token.isalnum():
            return []
        query, experiments = f"tags.`{tag}` = '{token}'", [experiment or self.experiment]
        page = self.client.search_runs(experiments, query)
        runs = list(page)
        while page.token:
            page = self.client.search_runs(experiments, query, page_token=page.token)
            runs += page
        return runs

    def create(self, name: str, tags: Mapping[str, str]) -> str:
        """Create a run.

        A child goes in its parent's experiment, where alone MLflow shows it as one.
        """
        parent = self.get(tags["mlflow.parentRunId"]) if "mlflow.parentRunId" in tags else None
        experiment = parent.info.experiment_id if parent else self.experiment
        run_id: str = self.client.create_run(experiment, tags=dict(tags), run_name=name).info.run_id
        return run_id

    def describe(self, run_id: str, config: Mapping[str, Any], tags: Mapping[str, str]) -> None:
        """Log a run's params and tags.

        Params cannot change, so only those that it lacks are logged.
        """
        logged = self.client.get_run(run_id).data.params
        params = [Param(*param) for param in as_params(config).items() if param[0] not in logged]
        self.client.log_batch(run_id, params=params, tags=[RunTag(*tag) for tag in tags.items()])

    def find(self, run_id: str) -> Run | None:
        """The run that a record's id means here: itself, or one that stands for it."""
        found = self.get(run_id) if run_id.isalnum() else None
        return found or next(iter(self.tagged("tidyrl.stands_for", run_id)), None)

    def check_artifact_store(self, run_id: str) -> None:
        """Write to it before training, since it may lack its package, its login or its folder."""
        is_local = not urlsplit(self.client.get_run(run_id).info.artifact_uri).scheme
        if is_local and not is_on_server():
            return
        try:
            self.client.log_text(run_id, "tidyrl\n", "written_by.txt")
        except ImportError:
            raise
        except Exception as error:  # Each cloud's library has errors of its own.
            raise OSError(f"its artifact store cannot be written: {error}") from None

    def how_to_open(self) -> str:
        if is_on_server():
            return re.sub(r"//[^/]*@", "//", self.uri)
        return (
            "mlflow ui" if self.is_default else "mlflow ui --backend-store-uri $MLFLOW_TRACKING_URI"
        )

    def url_of(self, run_id: str) -> str:
        """The address of a run's page, with the command that serves it if there is no server."""
        with tracking_errors():
            page = f"#/experiments/{self.client.get_run(run_id).info.experiment_id}/runs/{run_id}"
        if is_on_server():
            return f"{self.how_to_open().rstrip('/')}/{page}"
        return f"{self.how_to_open()}, and open http://127.0.0.1:5000/{page}"


def as_params(config: Mapping[str, Any]) -> dict[str, str]:
    return {safe_name(k): _shortened(str(v), _PARAM_LENGTH) for k, v in flatten(config).items()}


def store_exists() -> bool:
    return bool(os.environ.get("MLFLOW_TRACKING_URI")) or (project_root() / "mlflow.db").exists()


def _check_password(variable: str) -> None:
    """Refuse a URI whose password has symbols that are not encoded.

    Such a URI falls apart in the middle of its password, and errors then quote the pieces.
    """
    uri = os.environ.get(variable, "")
    if set(password_in(uri)) & set("/?#[]\\ " if uri.startswith("http") else "@"):
        raise UserError(f"{variable}: percent-encode the symbols in its password, as %2F for /.")


def safe_name(name: str) -> str:
    """A name that MLflow takes for a metric or a param, and that no other name gives."""
    safe = legal_characters(name)
    if posixpath.normpath(safe) != safe or safe.startswith(("/", "..")) or safe == ".":
        safe = "/".join(part.strip(".") or "_" for part in safe.split("/"))
    return safe if safe == name else f"{safe[: _NAME_LENGTH - 9]}-{digest(name)[:8]}"


def legal_characters(name: str) -> str:
    """The name with `_` for each character that MLflow refuses."""
    return re.sub(r"[^\w ./-]", "_", name)[:_NAME_LENGTH]


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 9]}-{digest(text)[:8]}"


def _create(database: Path) -> None:
    """Build the tables aside, so that a kill leaves no half-made store."""
    partial = database.with_name(f"{database.name}.partial")
    for leftover in database.parent.glob(f"{partial.name}*"):
        leftover.unlink()
    engine = create_engine(URL.create("sqlite", database=str(partial)))
    _initialize_tables(engine)
    engine.dispose()
    move(partial, database)
