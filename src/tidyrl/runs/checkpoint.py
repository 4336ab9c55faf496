"""Checkpoints: folders of safetensors and JSON, hashed and written atomically.

docs/format.md describes the format.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tidyrl.core.errors import UserError
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.traits import EnvTraits
from tidyrl.runs import history_log, migrations
from tidyrl.runs.history import TIMINGS, History
from tidyrl.support.files import (
    copy_files,
    digest,
    hash_file,
    hash_folder,
    is_plain_file,
    read_json,
    write_atomically,
    write_json,
)
from tidyrl.support.nested import from_json
from tidyrl.support.state import STATE_FILES, WEIGHTS_FILE, chunk_file, chunks_named

FORMAT = 2
MANIFEST = "checkpoint.json"
HISTORY = "history.json"
# In a run's folder: its latest states, earlier ones, its history's log, and what states share.
CHECKPOINTS, CHAIN = "checkpoints", "chain"
LOG, CHUNKS = f"{CHAIN}/history.jsonl", f"{CHAIN}/pieces"
# What a checkpoint lists in `needs` if its state has chunks, its weights several policies, or its
# env an observation that is precise.
NEEDS_CHUNKS, NEEDS_POLICIES, NEEDS_PRECISE = KNOWN_NEEDS = ("pieces", "policies", "precise")
# With the algorithm's section, the config keys that decide what a run learns.
GENERAL_KEYS = ("task", "algo", "experiment", "seed", "device", "env", "model", "train")
_SEAL = "manifest_sha256"


class DamagedError(UserError):
    """A checkpoint's files are not those that were written."""


def check_format(document: Mapping[str, Any], path: Path) -> None:
    version = document.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise UserError(
            f"{path} has format {version}, and this tidyrl reads formats up to {FORMAT}. "
            "Upgrade tidyrl to open it."
        )
    if needs := [need for need in document.get("needs") or () if need not in KNOWN_NEEDS]:
        raise UserError(f"{path} needs {needs}, which this tidyrl lacks. Upgrade it.")


def state_hash(files: Mapping[str, str], pending: Mapping[str, Any]) -> str:
    """Hash a state, from the hashes of a checkpoint's files and the metrics that have yet to be
    logged.
    """
    state = {k: v for k, v in files.items() if k != HISTORY and not k.startswith("source/")}
    return digest([state, {k: v for k, v in pending.items() if not k.startswith(TIMINGS)}])


def recorded_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A record's config. Whatever else it may hold, such as `trust` or `out`, is never read."""
    sections = {key for key in stored if isinstance(stored[key], dict)} - {"eval", "export"}
    return from_json({key: stored[key] for key in stored if key in (*GENERAL_KEYS, *sections)})


def acting_settings(settings: Mapping[str, Any], own_model: bool) -> dict[str, Any]:
    """The settings that it takes to play the weights.

    With `own_model`, the algorithm builds the model.
    """
    keys = settings.keys() - {"train"} if own_model else {"task", "env", "model"}
    return {key: value for key, value in settings.items() if key in keys}


def traits_in(facts: Mapping[str, Any]) -> EnvTraits:
    """The env's traits, from what env/spec.json holds."""
    arrays = facts["bare_spec"]["observations"].items()
    precise = {name: array["dtype"] for name, array in arrays if array.get("precise")}
    return TypeAdapter(EnvTraits).validate_python(
        migrations.env_traits(facts) | {"precise": precise}
    )


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose hashes have been checked."""

    folder: Path
    manifest: dict[str, Any]
    # Whether it is only to be played, which needs none of the code that only training ran.
    acting: bool = False
    # If it is to play in today's env: the files of its source that still count.
    only_source: frozenset[str] | None = None

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        try:
            manifest = read_json(folder / MANIFEST)
        except UserError:
            raise _damaged(folder, MANIFEST) from None
        check_format(manifest, folder)
        if manifest.pop(_SEAL, None) != digest(manifest):
            raise _damaged(folder, MANIFEST)
        found = hash_folder(folder)
        for name in (*manifest["files"], *STATE_FILES, HISTORY):
            if name not in found or found[name] != manifest["files"].get(name):
                raise _damaged(folder, name)
        return cls(folder, manifest)

    @property
    def step(self) -> int:
        return int(self.manifest["step"])

    @property
    def run_id(self) -> str:
        return str(self.manifest["run_id"])

    @property
    def weights_sha256(self) -> str:
        return str(self.manifest["files"][WEIGHTS_FILE])

    @property
    def state_sha256(self) -> str:
        return state_hash(self.manifest["files"], read_json(self.folder / HISTORY)["pending"])

    @property
    def config(self) -> dict[str, Any]:
        return recorded_config(self.manifest["config"])

    @property
    def spec(self) -> EnvSpec:
        """The env's spec as the policy sees it, through its filters."""
        return TypeAdapter(EnvSpec).validate_python(self.manifest["env"]["spec"])

    @property
    def bare_spec(self) -> EnvSpec:
        return TypeAdapter(EnvSpec).validate_python(self.manifest["env"]["bare_spec"])

    @property
    def data(self) -> dict[str, str]:
        """The hash of each file or folder that its env read."""
        return dict(self.manifest.get("data", {}))

    @property
    def traits(self) -> EnvTraits:
        return traits_in(self.manifest["env"])

    def for_acting(self) -> "Checkpoint":
        return replace(self, acting=True)

    @property
    def own_model(self) -> bool:
        return bool(self.manifest.get("own_model"))

    @property
    def needed(self) -> dict[str, Any]:
        """The settings whose code will run."""
        return acting_settings(self.config, self.own_model) if self.acting else self.config

    @property
    def whole_source(self) -> dict[str, bytes]:
        """The code that the weights belong with."""
        names = [name for name in self.manifest["files"] if name.startswith("source/")]
        return {name.removeprefix("source/"): (self.folder / name).read_bytes() for name in names}

    @property
    def source(self) -> dict[str, bytes]:
        """The part of that code which will run."""
        idle = self.manifest.get("training_only", ()) if self.acting else ()
        files = {path: text for path, text in self.whole_source.items() if path not in idle}
        only = files if self.only_source is None else self.only_source
        return {path: text for path, text in files.items() if path in only}

    @property
    def places(self) -> dict[str, str]:
        """Where the user's modules lay, from the working folder."""
        return dict(self.manifest.get("places", {}))

    @property
    def files(self) -> list[str]:
        """The names of its own files. The folder may hold others."""
        return [*self.manifest["files"], MANIFEST]

    def copy_to(self, folder: Path) -> None:
        copy_files(self.folder, folder, self.files)

    def copy_whole_to(self, folder: Path, later: History | None = None) -> None:
        """Copy it with its history written out, from the log or else from a `later` one
        of its run.
        """
        self.copy_to(folder)
        if self.log_mark and (later or self.has_history):
            history = self._own_history() if later else self.history()
            if later:
                history.checkpoints = [e for e in later.checkpoints if e["step"] <= self.step]
                history.curves = [row for row in later.curves if row["step"] <= self.step]
            write_json(folder / HISTORY, asdict(history))
            files = self.manifest["files"] | {HISTORY: hash_file(folder / HISTORY)}
            write_json(folder / MANIFEST, sealed(self.manifest | {"files": files}))

    @property
    def chunks_folder(self) -> Path:
        """The folder of its buffer chunks, which stay with its run. Only training needs them."""
        above = self.folder.parent
        return (above.parent if above.name in (CHECKPOINTS, CHAIN) else above) / CHUNKS

    @property
    def chunks(self) -> list[Path]:
        return [chunk_file(self.chunks_folder, name) for name in chunks_named(self.folder)]

    @property
    def has_chunks(self) -> bool:
        return all(map(is_plain_file, self.chunks))

    def check_chunks(self) -> None:
        for path in self.chunks:
            if not is_plain_file(path) or hash_file(path) != path.stem:
                raise _damaged(self.folder, f"its run's {CHUNKS}/{path.name}")

    def copy_chunks_to(self, run: Path) -> None:
        for path in self.chunks:
            if not (copy := run / CHUNKS / path.name).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(copy, path.read_bytes())

    @property
    def log_mark(self) -> history_log.Mark | None:
        """Where its history ends in its run's log, unless it holds all of that itself."""
        return read_json(self.folder / HISTORY).get("log")

    @property
    def log(self) -> Path:
        return self.folder.parent.parent / LOG

    @property
    def has_history(self) -> bool:
        """Whether its history is here.

        Taken out of its run's folder, it still acts and trains on.
        """
        return not self.log_mark or self.log.exists()

    def log_lines(self) -> list[dict[str, Any]]:
        lines = history_log.read_lines(self.log, mark) if (mark := self.log_mark) else []
        if lines is None:
            raise _damaged(self.folder, f"its run's {LOG}")
        return lines

    def history(self) -> History:
        history = self._own_history()
        if lines := self.log_lines():
            history_log.fill_in(history, lines)
        return history

    def _own_history(self) -> History:
        document = read_json(self.folder / HISTORY)
        return History(**{key: value for key, value in document.items() if key != "log"})


def sealed(manifest: Mapping[str, Any]) -> dict[str, Any]:
    return {**manifest, _SEAL: digest(manifest)}


def _damaged(folder: Path, name: str) -> DamagedError:
    return DamagedError(
        f"{folder} is damaged: {name} is missing or does not match its hash. "
        "Restore it, or use another checkpoint."
    )
