"""A run's identity: all that can change a byte of it, and nothing else.

It decides what resumes and what a sweep skips. Without the machine, it decides what DVC reruns.
Without the seed too, it decides what `compare` pools.
"""

from typing import Any, NamedTuple

from tidyrl.checkpoints.run_folder import SPEC, Provenance
from tidyrl.support.files import digest
from tidyrl.support.nested import differences, flatten
from tidyrl.support.state import STATE_FILES

# Settings that change no result, and so may change between a stop and its resume.
FREE = (
    *("env.workers", "env.trainer_share", "env.timeout"),
    *("train.keep_last", "train.keep_mb", "train.upload_buffer", "train.rank_timeout"),
    "train.diagnose",
)
# So does this one, in a portable run.
THREADS = "train.threads"


def free_keys(portable: bool) -> tuple[str, ...]:
    return (*FREE, THREADS) if portable else FREE


class Identity(NamedTuple):
    settings: dict[str, Any]  # by dotted key
    source: dict[str, str]  # the hash of each file
    inputs: dict[str, str]  # the same, for the env's splits and the parent
    data: dict[str, str]  # and for what the env reads
    libraries: dict[str, str]
    machine: dict[str, Any]

    @property
    def key(self) -> str:
        return digest(self)

    def stamp(self) -> dict[str, Any]:
        """In brief, what it has beside its machine and its settings, and any threads that count."""
        # A build's local label, as in 2.13.0+cpu, says more about the machine than the library.
        libraries = {name: version.partition("+")[0] for name, version in self.libraries.items()}
        return {
            "code": digest(self.source)[:16],
            "libraries": libraries,
            "inputs": digest(self.inputs)[:16],
            "data": {name: hash_[:16] for name, hash_ in self.data.items()},
        } | ({"threads": self.settings[THREADS]} if THREADS in self.settings else {})

    def hashes(self) -> dict[str, str]:
        """The same, with one short hash for each part."""
        parts = {"source": self.source, "inputs": self.inputs, "data": self.data}
        parts["libraries"] = self.stamp()["libraries"]
        return {name: digest(part)[:12] for name, part in parts.items()}

    def changes_since(self, earlier: "Identity") -> list[str]:
        changes = []
        for part, old, new in zip(self._fields, earlier, self, strict=True):
            for key, (before, after) in differences(old, new).items():
                files = {"source": f"source/{key}", "inputs": key, "data": key}
                changes.append(files.get(part, f"{key} ({before} -> {after})"))
        # The spec has a hash of the env's episodes, so it follows from many another change.
        return [each for each in changes if each != SPEC] or changes


def promise_of(record: Provenance) -> str:
    if record.unprovable:
        return f"no: {record.unprovable}"
    if record.portable:
        return "yes, on any CPU where the env gives the same output"
    if ranks := record.fingerprint.get("ranks"):
        return (
            f"yes, on this kind of hardware, with these libraries, train.threads and {ranks} ranks"
        )
    return "yes, on this kind of hardware, with these libraries and train.threads"


def arithmetic_of(record: Provenance) -> str:
    if record.fingerprint.get("arithmetic") == "torch":
        return "on torch"
    return "partly compiled" if record.in_torch else "compiled"


def in_torch(record: Provenance) -> str:
    what = "this run" if record.fingerprint.get("arithmetic") == "torch" else "that part"
    return f"Cannot compile {record.in_torch}, so {what} takes the torch path."


def identity_of(record: Provenance) -> Identity:
    machine, parent = dict(record.fingerprint), record.inputs.get("parent", {})
    free = free_keys(record.portable)
    return Identity(
        settings={k: v for k, v in flatten(record.config).items() if k not in free},
        source=record.inputs.get("source", {}),
        # The rest of a parent's files hold its timings and its id.
        inputs={f"parent/{name}": parent[name] for name in STATE_FILES if name in parent}
        | {f"env/{name}": hash_ for name, hash_ in record.inputs.get("env", {}).items()},
        data=record.data_hashes,
        libraries=machine.pop("libraries", {}),
        machine=machine,
    )
