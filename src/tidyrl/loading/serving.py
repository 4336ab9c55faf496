"""What MLflow needs to serve a trained policy."""

from collections.abc import Sequence

from tidyrl.core.step import Array
from tidyrl.exporters.graphs import ONNX_FILE, OnnxExporter, example_of
from tidyrl.loading.trained import Trained
from tidyrl.runs.checkpoint import Checkpoint


def graphs_of(trained: Trained) -> list[bytes]:
    """The policy.onnx of each of its policies."""
    return [OnnxExporter().build(policy)[ONNX_FILE] for policy in trained.exportables().values()]


def servable(
    graphs: Sequence[bytes], trained: Trained
) -> tuple[Checkpoint, Sequence[bytes], dict[str, Array], dict[str, Array]]:
    """The arguments of `log_model`."""
    return trained.checkpoint, graphs, *example_of(graphs[0], trained.exportable().task)
