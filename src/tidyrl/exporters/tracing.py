"""From a function over named tensors to a checked ONNX file, with a free batch size."""

import io
import warnings
from collections.abc import Callable, Collection, Mapping

import onnx
import torch
from torch import Tensor, nn

from tidyrl.core.errors import UserError

# Low enough for Unity, and the TorchScript exporter writes only basic operators at it.
OPSET = 15

Forward = Callable[[dict[str, Tensor]], dict[str, Tensor]]


class _Positional(nn.Module):
    def __init__(self, model: nn.Module, named: Forward, names: list[str]) -> None:
        super().__init__()
        self.model, self.named, self.names = model, named, names

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named(dict(zip(self.names, tensors, strict=True))).values())


def trace(
    model: nn.Module,
    forward: Forward,
    example: dict[str, Tensor],
    metadata: Mapping[str, str],
    constants: Collection[str] = (),
) -> bytes:
    """Trace a model to ONNX.

    Every input and output has the batch as its first axis, but for the `constants`.
    """
    with torch.no_grad():
        outputs = forward(example)
    file = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                _Positional(model, forward, list(example)).eval(),
                tuple(example.values()),
                file,  # type: ignore[arg-type]
                input_names=list(example),
                output_names=list(outputs),
                dynamic_axes={
                    name: {0: "batch"} for name in example | outputs if name not in constants
                },
                opset_version=OPSET,
                dynamo=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(f"model.encoder cannot be exported: {str(error).splitlines()[0]}") from None
    graph = onnx.load_from_string(file.getvalue())
    for output in graph.graph.output:  # The exporter leaves some of these sizes unnamed.
        sizes = outputs[output.name].shape
        for axis, dimension in enumerate(output.type.tensor_type.shape.dim):
            if axis or output.name in constants:
                dimension.dim_value = sizes[axis]
    onnx.helper.set_model_props(graph, dict(metadata))
    onnx.checker.check_model(graph, full_check=True)
    return graph.SerializeToString()
