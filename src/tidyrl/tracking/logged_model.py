"""policy.onnx as an MLflow model."""

import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import mlflow.onnx
import onnx
from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus
from mlflow.models import Model, ModelSignature, infer_signature

from tidyrl.core.step import Array
from tidyrl.provenance import machine
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.support.files import sha256, write_files
from tidyrl.tracking.errors import tracking_errors
from tidyrl.tracking.mlflow_runs import mlflow_run_for
from tidyrl.tracking.run_results import log_model_scores
from tidyrl.tracking.store import Store

NAME = "policy"


def log_model(
    checkpoint: Checkpoint,
    graphs: Sequence[bytes],
    inputs: Mapping[str, Array],
    outputs: Mapping[str, Array],
) -> LoggedModel:
    """Log a policy's graph or a team's, unless they have been. The example is of the first."""
    code = _serving_code()
    served = sha256(b"".join([*graphs, *code.values()]))
    store = Store()
    client = store.client
    with tracking_errors():
        run_id = mlflow_run_for(store, checkpoint)
        experiment = client.get_run(run_id).info.experiment_id
        tags = {
            "tidyrl.onnx_sha256": sha256(graphs[0]),
            "tidyrl.served_sha256": served,
            "tidyrl.weights_sha256": checkpoint.weights_sha256,
        }
        query = f"tags.`tidyrl.served_sha256` = '{served}' AND status = 'READY'"
        model = next(iter(client.search_logged_models([experiment], query)), None)
        if model is None:
            model = client.create_logged_model(experiment, NAME, run_id, tags)
            with tempfile.TemporaryDirectory() as folder:
                about = Model(run_id=run_id, model_id=model.model_id)
                _save(Path(folder, NAME), graphs, code, inputs, outputs, about)
                client.log_model_artifacts(model.model_id, str(Path(folder, NAME)))
            client.log_outputs(run_id, [LoggedModelOutput(model.model_id, checkpoint.step)])
            client.finalize_logged_model(model.model_id, LoggedModelStatus.READY)
            log_model_scores(store, run_id)
    return model


def _serving_code() -> dict[str, bytes]:
    """served.py and the runtime as one package, named by its hash so that two never clash."""
    here = Path(__file__).parent
    paths = [*sorted(here.with_name("runtime").glob("*.py")), here / "served.py"]
    texts = {path.name: path.read_text(encoding="utf-8") for path in paths}
    package = f"tidyrl_served_{sha256(''.join(texts.values()).encode())[:8]}"
    return {
        f"{package}/{name}": text.replace("from tidyrl.runtime", f"from {package}").encode()
        for name, text in texts.items()
    }


def _save(
    folder: Path,
    graphs: Sequence[bytes],
    code: Mapping[str, bytes],
    inputs: Mapping[str, Array],
    outputs: Mapping[str, Array],
    about: Model,
) -> None:
    """Save an MLflow model.

    It has no schema of inputs, to which MLflow would round them before they could be checked.
    """
    requirements = machine.versions(["numpy", "onnx", "onnxruntime"])
    with warnings.catch_warnings(action="ignore"):
        mlflow.onnx.save_model(
            onnx.load_from_string(graphs[0]),
            str(folder),
            mlflow_model=about,
            signature=ModelSignature(None, infer_signature(dict(outputs)).inputs),
            input_example=dict(inputs),
            pip_requirements=[f"{name}=={version}" for name, version in requirements.items()],
            onnx_execution_providers=["CPUExecutionProvider"],
            save_as_external_data=False,
        )
    write_files(folder, {f"policy_{n}.onnx": graph for n, graph in enumerate(graphs) if n})
    write_files(folder / "code", code)
    loader = next(reversed(list(code))).removesuffix(".py").replace("/", ".")
    about.flavors["python_function"] |= {"loader_module": loader, "code": "code"}
    about.save(str(folder / "MLmodel"))
