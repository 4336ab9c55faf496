"""Telling tidyrl's files by their contents, in a folder that has no list of them."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from tidyrl import builtin
from tidyrl.core.errors import UserError
from tidyrl.runs.checkpoint import CHUNKS, LOG, MANIFEST
from tidyrl.runs.run_folder import INPUTS, LOGGED, PLOTS, PREVIEW, RECORD, SUMMARY, RunFolder
from tidyrl.support.files import files_in, hash_file, is_plain_file, read_json
from tidyrl.user_code.plugins import load_named

_PICTURES = (
    *("scores.png", "learning.png", "lost_points.png", "steps.png", "inputs.png"),
    *("replay.gif", "worst_*_episode_*.gif"),
)


def recognised(kind: str, folder: Path) -> list[str]:
    """The names that files of this kind would have, if the folder has that kind at all."""
    named = builtin.RECOGNISERS.get(kind)
    recognise = (
        load_named(named, kind) if named else _RECOGNISERS.get(kind, lambda folder: iter(()))
    )
    with suppress(UserError):
        return list(recognise(folder))
    return []


def holds(path: Path, mark: str) -> bool:
    return is_plain_file(path) and mark.encode() in path.read_bytes()


def _train(folder: Path) -> Iterator[str]:
    run = RunFolder(folder)
    run_spec = run.run_spec()
    yield from (RECORD, PREVIEW)
    hashed = {f"{name}/{k}": v for name in INPUTS for k, v in run_spec.inputs.get(name, {}).items()}
    for checkpoint in (folder / "best", folder / "final", *run.stored()):
        with suppress(UserError):
            place = checkpoint.relative_to(folder).as_posix()
            files = read_json(checkpoint / MANIFEST).get("files", {})
            hashed |= {f"{place}/{name}": hash_ for name, hash_ in files.items()}
            yield f"{place}/{MANIFEST}"
    hashed |= {f"{CHUNKS}/{name}": Path(name).stem for name in files_in(folder / CHUNKS)}
    for name, hash_ in hashed.items():
        if is_plain_file(folder / name) and hash_file(folder / name) == hash_:
            yield name
    logged = (name for name in files_in(folder / LOGGED) if re.search(r"/step-\d{12}\b", name))
    yield from (f"{LOGGED}/{name}" for name in logged)
    marks = {SUMMARY: run_spec.run_id, "curves.csv": "speed/", "validation.csv": "step,objective,"}
    marks |= {f"{PLOTS}/validation.csv": "", f"{PLOTS}/training.csv": ""}
    marks[LOG] = '"state_sha256"'
    yield from (name for name, mark in marks.items() if holds(folder / name, mark))


def _build_env(folder: Path) -> Iterator[str]:
    if holds(folder / "env/spec.json", '"bare_spec"'):
        splits = ("splits.json", "train.npz", "validation.npz", "test.npz")
        yield from (f"env/{name}" for name in ("spec.json", "preview.png", *splits))
    resolved = (f"config/{stage}.yaml" for stage in ("train", "evaluate", "export"))
    yield from (name for name in resolved if holds(folder / name, "stamp:"))


def _evaluate(folder: Path) -> Iterator[str]:
    metrics = read_json(folder / "metrics.json")
    if {"episodes", "return_mean", "length_mean"} <= metrics.keys():
        yield "metrics.json"
        if holds(folder / "episodes.csv", ",return,length"):
            yield "episodes.csv"
        if holds(folder / "steps.csv", "policy,episode,step,"):
            yield "steps.csv"
        for pattern in _PICTURES:
            yield from (f"pictures/{path.name}" for path in (folder / "pictures").glob(pattern))


def _compare(folder: Path) -> Iterator[str]:
    if holds(folder / "report.html", "<title>Comparison by validation"):
        yield from ("report.html", "figure.pdf", "figure.svg")
        tables = ("results.csv", "runs.csv", "curves.csv", "aggregate.csv")
        headers = ("group,seed", "task,group", "group,problems")
        yield from (name for name in tables if any(holds(folder / name, h) for h in headers))
        if holds(folder / "table.tex", "% The mean over seeds"):
            yield "table.tex"
        if holds(folder / "evidence.json", '"version"'):
            yield "evidence.json"


def _record(folder: Path) -> Iterator[str]:
    if holds(folder / "data/metadata.json", "Recorded by tidyrl"):
        yield from ("data/metadata.json", "data/main_data.hdf5")


def _holding(name: str, mark: str = "tidyrl.weights_sha256") -> Callable[[Path], Iterator[str]]:
    """Make a recogniser of one file: in the folder, or for one of several policies in one of its
    own.
    """

    def recognise(folder: Path) -> Iterator[str]:
        own = (path for path in folder.glob(f"*/{name}") if holds(path, "tidyrl.policy"))
        paths = (path for path in (folder / name, *own) if holds(path, mark))
        return (path.relative_to(folder).as_posix() for path in paths)

    return recognise


_RECOGNISERS: dict[str, Callable[[Path], Iterator[str]]] = {
    "build-env": _build_env,
    "train": _train,
    "evaluate": _evaluate,
    "compare": _compare,
    "record": _record,
    "pick": _holding("seeds.json", '"best_seed"'),
    "onnx": _holding("policy.onnx"),
    "unity": _holding("unity.onnx"),
}
