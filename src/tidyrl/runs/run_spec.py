"""What a run is trained from, as record.json holds it, and the events that add to it later."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tidyrl.runs.checkpoint import FORMAT, recorded_config
from tidyrl.runs.history import Entry
from tidyrl.support.files import digest


@dataclass
class DataSet:
    """A file, a folder or a glob that a run reads."""

    sha256: str
    size: int = 0
    # In a folder or a glob: the hash of each file.
    files: dict[str, str] = field(default_factory=dict)
    # If DVC tracks it: the `file` that points to it, and the `md5` in that.
    dvc: dict[str, str] | None = None
    # Whether it was found in the user's code or seen to be read, and no setting names it.
    found: bool = False
    # The kinds of file that the env writes there, such as *.log. Only those in `files` are data.
    logs: list[str] = field(default_factory=list)
    # Whether only the learning reads it, as with demonstrations, and no episode depends on it.
    training_only: bool = False

    @property
    def found_in_env(self) -> bool:
        """Whether episodes depend on it, though no setting names it."""
        return self.found and not self.training_only


@dataclass(frozen=True)
class RunSpec:
    """A run's record.

    It is written once, before the first step. What happens later is an event: see EventLog.
    """

    config: dict[str, Any]
    fingerprint: dict[str, Any]
    # The hash of each file below source/, env/ and parent/.
    inputs: dict[str, dict[str, str]]
    # The files below source/ that the weights belong with.
    bound_source: list[str]
    # For tidyrl's own files that can change a byte: the hash of each, without its comments.
    code: dict[str, str] = field(default_factory=dict)
    # Where each of the user's modules lay, from the working folder.
    places: dict[str, str] = field(default_factory=dict)
    # Those of them that only training runs, and whether the algorithm builds a model of its own.
    training_only: list[str] = field(default_factory=list)
    own_model: bool = False
    data: dict[str, DataSet] = field(default_factory=dict)  # by path
    # Whether the learner gives the same bytes on any CPU.
    portable: bool = False
    # What the compiler left to torch, if that is why it does not.
    in_torch: str | None = None
    git: dict[str, Any] | None = None
    parent: dict[str, Any] | None = None
    # Why the run cannot be proved, if it cannot.
    unprovable: str | None = None
    # Names the run from before MLflow has given it an id.
    token: str = ""
    format: int = FORMAT

    # Only events give the rest.
    run_id: str = ""
    # Each machine that has trained it, and the version of every package that was imported.
    machines: list[dict[str, Any]] = field(default_factory=list)
    packages: dict[str, str] = field(default_factory=dict)
    # What training has shown beyond `data`: further data, and None for what was only written to.
    late_data: dict[str, DataSet | None] = field(default_factory=dict)
    # In the pipeline: what build-env's stamp said of the late data of the run before.
    late_stamp: str = ""
    checkpoints: list[Entry] = field(default_factory=list)

    @property
    def settings(self) -> dict[str, Any]:
        """`config`, with the keys of its mappings as the types that they had."""
        return recorded_config(self.config)

    @property
    def data_hashes(self) -> dict[str, str]:
        return {name: data_set.sha256 for name, data_set in self.data.items()}

    @property
    def all_data(self) -> dict[str, DataSet]:
        return {
            name: data_set for name, data_set in (self.data | self.late_data).items() if data_set
        }


def after_event(document: Mapping[str, Any], event: Mapping[str, Any]) -> dict[str, Any]:
    """A record's JSON with an event added. A reason that has been given once stays."""
    result = dict(document)
    for key, value in event.items():
        known = document.get(key)
        if key in ("unprovable", "in_torch"):
            result[key] = known or value
        elif key == "machines":
            result[key] = list({digest(item): item for item in [*(known or ()), *value]}.values())
        elif isinstance(known, dict):
            result[key] = known | value
        else:
            result[key] = value
    return result
