"""Reading the interface of an ML-Agents model from the model itself, as Unity's loader does."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tidyrl.runtime.interface import Interface

CONSTANTS = (
    "version_number",
    "memory_size",
    "continuous_action_output_shape",
    "discrete_action_output_shape",
    "is_continuous_control",
    "action_output_shape",
)
NUMPY_TYPES = {"float": np.float32, "double": np.float64}


def dtype_of(tensor: Any) -> np.dtype[Any]:
    name = tensor.type.removeprefix("tensor(").removesuffix(")")
    return np.dtype(NUMPY_TYPES.get(name, name))


def row_shape(tensor: Any) -> tuple[int, ...]:
    return tuple(size if isinstance(size, int) else 1 for size in tensor.shape[1:])


def read_interface(session: Any, branches: Sequence[int] | None) -> Interface:
    """Read a Unity model's interface.

    An older model does not say how its logits divide, so `branches` may have to.
    """
    inputs = session.get_inputs()
    names = [output.name for output in session.get_outputs() if output.name in CONSTANTS]
    if "version_number" not in names:
        raise ValueError("This is neither a tidyrl policy.onnx nor an ML-Agents model.")
    zeros = {tensor.name: np.zeros((1, *row_shape(tensor)), dtype_of(tensor)) for tensor in inputs}
    constants = {
        name: value.astype(int).ravel().tolist()
        for name, value in zip(names, session.run(names, zeros), strict=True)
    }
    if constants["version_number"][0] not in (2, 3):
        raise ValueError(f"ML-Agents model version {constants['version_number'][0]} is not 2 or 3.")

    sizes = [size for size in constants.get("discrete_action_output_shape", []) if size]
    continuous = sum(constants.get("continuous_action_output_shape", []))
    if not sizes and not continuous:
        total = sum(constants.get("action_output_shape", []))
        is_continuous = any(constants.get("is_continuous_control", []))
        sizes, continuous = ([], total) if is_continuous else ([total], 0)
    if branches is not None:
        if sum(branches) != sum(sizes):
            raise ValueError(f"branches={list(branches)} must add up to {sum(sizes)}.")
        sizes = list(branches)

    parts = [
        {"name": "discrete", "shape": [len(sizes)], "dtype": "int64", "continuous": False},
        {"name": "continuous", "shape": [continuous], "dtype": "float32", "continuous": True},
    ]
    parts = [part for part in parts if part["shape"] != [0]]
    if len(parts) == 1:
        parts[0]["name"] = ""
    observations = {
        tensor.name: {
            "input": tensor.name,
            "shape": row_shape(tensor),
            "dtype": dtype_of(tensor).name,
        }
        for tensor in inputs
        if tensor.name != "action_masks" and not tensor.name.startswith("recurrent_in")
    }
    return Interface(observations, sizes, [0] * len(sizes), parts)
