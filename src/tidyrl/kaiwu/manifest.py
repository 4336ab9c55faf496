"""What a team's package says of itself: its code, its settings and its weights."""

import json
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tidyrl.core.errors import UserError
from tidyrl.kaiwu.configuration import ALGOS, APP, TRAINING
from tidyrl.support.nested import flatten

TRAINED = "ckpt/kaiwu.json"
_WEIGHTS = re.compile(r"model\.ckpt-(.+)\.pkl")


class Weights(NamedTuple):
    """A package's weights, which are in FOLDER/model.ckpt-ID.pkl, counted from the package."""

    folder: str
    id: str
    origin: str

    @property
    def file(self) -> str:
        return Path(self.folder, f"model.ckpt-{self.id}.pkl").as_posix()


class Manifest(NamedTuple):
    # As dotted paths.
    agent: str
    workflow: str
    # What the platform's CONFIG holds.
    settings: dict[str, Any]
    preload: Weights | None
    # Those to play.
    weights: Weights | None


def read_manifest(folder: Path) -> Manifest:
    """Read what a package holds. A package without conf/ is taken to follow the starter's names."""
    training, trained = _read(folder / TRAINING), _read(folder / TRAINED, json.loads)
    settings = training | training.get("app", {})
    named = [v for key, v in flatten(_read(folder / APP)).items() if key.split(".")[-1] == "algo"]
    present = [
        algorithm
        for algorithm in ("ppo", "diy")
        if (folder / f"agent_{algorithm}/agent.py").is_file()
    ]
    algo = next(filter(None, [*named, trained.get("algorithm"), *present, "ppo"]))
    table, home = _read(folder / ALGOS).get(algo, {}), f"agent_{algo}"
    agent = table.get("aisrv_agent") or table.get("actor_agent") or f"{home}.agent.Agent"
    module = agent.rpartition(".")[0].replace(".", "/")
    if not any((folder / f"{module}{end}").is_file() for end in (".py", "/__init__.py")):
        why = f", which algo = {algo!r} leads to" if named else f". Name the folder above {home}/"
        raise UserError(f"{folder} has no {module}.py{why}.")
    preload = _preload(folder, settings, home)
    return Manifest(
        agent,
        table.get("train_workflow", f"{home}.workflow.train_workflow.workflow"),
        settings | {"app": "robot_vacuum", "algo": algo},
        preload,
        _trained(folder, trained) or preload or _highest(folder, home),
    )


def _read(path: Path, parse: Callable[[str], Any] = tomllib.loads) -> dict[str, Any]:
    try:
        return dict(parse(path.read_text(encoding="utf-8-sig"))) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} cannot be read: {error}.") from None


def _trained(folder: Path, trained: dict[str, Any]) -> Weights | None:
    listed = trained.get("model_file_path") or []
    for path in map(Path, [listed] if isinstance(listed, str) else listed):
        if match := _WEIGHTS.fullmatch(path.name):
            place = path.parent.as_posix() if (folder / path).is_file() else "ckpt"
            return Weights(place, match[1], f"the trained weights that {TRAINED} lists")
    return None


def _preload(folder: Path, settings: dict[str, Any], home: str) -> Weights | None:
    if not settings.get("preload_model"):
        return None
    if missing := {"preload_model_dir", "preload_model_id"} - settings.keys():
        raise UserError(f"{folder / TRAINING} sets preload_model, but no {min(missing)}.")
    place = settings["preload_model_dir"].replace("{agent_name}", home)
    return Weights(place, str(settings["preload_model_id"]), f"the preload of {TRAINING}")


def _highest(folder: Path, home: str) -> Weights | None:
    for place in (f"{home}/ckpt", "ckpt"):
        found = (_WEIGHTS.fullmatch(file.name) for file in (folder / place).glob("*"))
        if ids := [match[1] for match in found if match and match[1].isdecimal()]:
            return Weights(place, max(ids, key=int), "the highest id there")
    return None
