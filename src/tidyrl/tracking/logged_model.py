"""policy.onnx as an MLflow model."""

import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path

import mlflow.onnx
import onnx
from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus
from mlflow.models import Model, infer_signature

from tidyrl.checkpoints.checkpoint import Checkpoint
from tidyrl.core.step import Array
from tidyrl.provenance import machine
from tidyrl.support.files import sha256
from tidyrl.tracking.errors import tracking_errors
from tidyrl.tracking.homes import home_of
from tidyrl.tracking.run_tags import log_model_scores
from tidyrl.tracking.store import Store

NAME = "policy"


def log_model(
    checkpoint: Checkpoint,
    graph: bytes,
    served: bytes,
    inputs: Mapping[str, Array],
    outputs: Mapping[str, Array],
) -> LoggedModel:
    """Log `graph` in the form in which it is `served`, unless it has been."""
    store = Store()
    client = store.client
    with tracking_errors():
        run_id = home_of(store, checkpoint)
        experiment = client.get_run(run_id).info.experiment_id
        tags = {
            "tidyrl.onnx_sha256": sha256(graph),
            "tidyrl.served_sha256": sha256(served),
            "tidyrl.weights_sha256": checkpoint.weights_sha256,
        }
        query = f"tags.`tidyrl.served_sha256` = '{sha256(served)}' AND status = 'READY'"
        model = next(iter(client.search_logged_models([experiment], query)), None)
        if model is None:
            model = client.create_logged_model(experiment, NAME, run_id, tags)
            with tempfile.TemporaryDirectory() as folder:
                _save(Path(folder, NAME), served, inputs, outputs, run_id, model.model_id)
                client.log_model_artifacts(model.model_id, str(Path(folder, NAME)))
            client.log_outputs(run_id, [LoggedModelOutput(model.model_id, checkpoint.step)])
            client.finalize_logged_model(model.model_id, LoggedModelStatus.READY)
            log_model_scores(store, run_id)
    return model


def _save(
    folder: Path,
    graph: bytes,
    inputs: Mapping[str, Array],
    outputs: Mapping[str, Array],
    run_id: str,
    model_id: str,
) -> None:
    requirements = machine.versions(["numpy", "onnx", "onnxruntime"])
    with warnings.catch_warnings(action="ignore"):
        mlflow.onnx.save_model(
            onnx.load_from_string(graph),
            str(folder),
            mlflow_model=Model(run_id=run_id, model_id=model_id),
            signature=infer_signature(dict(inputs), dict(outputs)),
            input_example=dict(inputs),
            pip_requirements=[f"{name}=={version}" for name, version in requirements.items()],
            onnx_execution_providers=["CPUExecutionProvider"],
            save_as_external_data=False,
        )
