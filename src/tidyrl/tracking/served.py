"""What MLflow's server runs. It travels in each logged model, with a copy of tidyrl.runtime."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas
from mlflow.exceptions import MlflowException

from tidyrl.runtime.player import Player


def _load_pyfunc(path: str) -> "Served":
    """Load a served model.

    `path` is the first policy's graph. Those of a team's others lie beside it.
    """
    return Served([Path(path), *sorted(Path(path).parent.glob("policy_*.onnx"))])


class Served:
    """A served policy. It keeps no state, so a request brings its own memory and stacked frames."""

    def __init__(self, graphs: list[Path]) -> None:
        players = [Player(path.read_bytes()) for path in graphs]
        self.players = {player.metadata.get("tidyrl.policy", ""): player for player in players}

    def predict(self, request: Any, params: Any = None) -> dict[str, Any]:
        try:
            return self._answer(_by_name(request))
        except (ValueError, TypeError) as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        name = str(np.ravel(request.get("policy", next(iter(self.players))))[0])
        if (player := self.players.get(name if len(self.players) > 1 else "")) is None:
            raise ValueError(f"There is no policy {name!r}. These are: {list(self.players)}.")
        player.check_wrappers(np.ravel(request.get("wrappers_applied", False)).tolist()[0] is True)
        interface, given = player.interface, _observation(request)
        stacked = {k: v for k, v in interface.named(given).items() if k in interface.observations}
        frames = [stacked]
        for stack in reversed(
            [filter_ for filter_ in interface.filters if filter_["name"] == "frame_stack"]
        ):
            frames = [frame for filter_ in frames for frame in _unstacked(filter_, stack)]
        mask = given.get("action_mask") if interface.branches else None
        checked = [interface.read(frame, mask) for frame in frames]
        (newest, legal), feeds = checked[-1], {}
        for key, about in interface.observations.items():
            feeds[about["input"]] = np.asarray(stacked[key]).astype(about["dtype"])
        if interface.branches:
            feeds["action_mask"] = legal
        for key in player.memories:
            feeds[key] = _memory(key, request.get(key), (len(legal), player.inputs[key].shape[1]))
        outputs = player.session.run(None, {key: feeds[key] for key in player.inputs})
        answer: dict[str, Any] = dict(zip(player.outputs, outputs, strict=True))
        if interface.columns:
            chosen = (answer.get(f"{kind}_actions") for kind in ("discrete", "continuous"))
            answer["action"] = interface.actions(*chosen).tolist()
        return answer | {"unusual": interface.unusual(newest)}


def _by_name(request: Any) -> dict[str, Any]:
    if isinstance(request, pandas.DataFrame):
        return request.to_dict("list")
    if not isinstance(request, Mapping):
        return {"obs": request}
    # MLflow makes an array of every value, even of a mapping.
    return {
        key: value.item() if getattr(value, "shape", 1) == () else value
        for key, value in request.items()
    }


def _observation(request: Mapping[str, Any]) -> dict[str, Any]:
    """Read a request's observation.

    Its parts may be nested in `obs`, or beside it by their own names or as obs.NAME.
    """
    given = {key.removeprefix("obs."): value for key, value in request.items()}
    return given | request["obs"] if isinstance(request.get("obs"), dict) else given


def _unstacked(observation: Mapping[str, Any], stack: Mapping[str, Any]) -> list[dict[str, Any]]:
    frames: list[dict[str, Any]] = [{} for _ in range(stack["frames"])]
    for name, value in observation.items():
        array, axis = np.asarray(value), stack["axes"][name]
        size = array.shape[axis or 1] if array.ndim > 1 else 1
        if size % len(frames) or (axis is None and size != len(frames)):
            raise ValueError(f"Observation {name!r} must be a stack of {len(frames)} frames.")
        parts = array.swapaxes(0, 1) if axis is None else np.split(array, len(frames), axis)
        for frame, part in zip(frames, parts, strict=True):
            frame[name] = part
    return frames


def _memory(name: str, given: Any, shape: tuple[int, int]) -> np.ndarray:
    memory = np.asarray(given, np.float32)
    if memory.shape != shape or not np.isfinite(memory).all():
        raise ValueError(f"{name} must be finite numbers of shape {shape}: zeros at the start.")
    return memory
