"""A run's identity: all that can change a byte of it, and nothing else.

It decides what resumes and what a sweep skips. Without the machine, it decides what DVC reruns.
Without the seed too, it decides what `compare` pools.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tidyrl.config.roles import builtin_keys
from tidyrl.core.keys import Role
from tidyrl.runs.run_folder import SPEC
from tidyrl.runs.run_spec import RunSpec
from tidyrl.support.files import digest, sha256
from tidyrl.support.nested import differences, flatten
from tidyrl.support.state import STATE_FILES
from tidyrl.user_code.imports import LIBRARY
from tidyrl.user_code.source import is_library, without_comments

# It changes no result in a portable run.
THREADS = "train.threads"
# tidyrl's files that only show things to the user.
_DISPLAY = (f"{LIBRARY}/support/console.py", f"{LIBRARY}/support/progress.py")


def free_keys(portable: bool) -> frozenset[str]:
    """The keys that change no result, and so may change between a stop and its resume."""
    return builtin_keys(Role.NO_EFFECT) | ({THREADS} if portable else set())


def code_hash(path: str, text: bytes) -> str | None:
    """Hash what a source file can do to a run, or give None if it can do nothing.

    tidyrl's own files count without their comments. A user's count whole, since each checkpoint
    holds them, and they may read their own text.
    """
    if path in _DISPLAY:
        return None
    return sha256(without_comments(text) if is_library(path) else text)


def code_hashes(files: Mapping[str, bytes]) -> dict[str, str]:
    return {path: hash_ for path, text in files.items() if (hash_ := code_hash(path, text))}


def library_hashes(files: Mapping[str, bytes]) -> dict[str, str]:
    """The record's `code`: the hashes of those of these files that are tidyrl's."""
    return code_hashes({path: text for path, text in files.items() if is_library(path)})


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
        """The identity in brief, without its machine and its settings, but with any threads that
        count.
        """
        # A build's local label, as in 2.13.0+cpu, says more about the machine than the library.
        libraries = {name: version.partition("+")[0] for name, version in self.libraries.items()}
        return {
            "code": digest(self.source)[:16],
            "libraries": libraries,
            "inputs": digest(self.inputs)[:16],
            "data": {name: hash_[:16] for name, hash_ in self.data.items()},
        } | ({"threads": self.settings[THREADS]} if THREADS in self.settings else {})

    def hashes(self) -> dict[str, str]:
        """One short hash for each part of the stamp."""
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
        return [change for change in changes if change != SPEC] or changes


def promise_of(run_spec: RunSpec) -> str:
    if run_spec.unprovable:
        return f"no: {run_spec.unprovable}"
    if run_spec.portable:
        return "yes, on any CPU where the env gives the same output"
    if ranks := run_spec.fingerprint.get("ranks"):
        return (
            f"yes, on this kind of hardware, with these libraries, train.threads and {ranks} ranks"
        )
    return "yes, on this kind of hardware, with these libraries and train.threads"


def arithmetic_of(run_spec: RunSpec) -> str:
    if run_spec.fingerprint.get("arithmetic") == "torch":
        return "on torch"
    return "partly compiled" if run_spec.in_torch else "compiled"


def in_torch(run_spec: RunSpec) -> str:
    what = "this run" if run_spec.fingerprint.get("arithmetic") == "torch" else "that part"
    return f"Cannot compile {run_spec.in_torch}, so {what} takes the torch path."


def identity_of(run_spec: RunSpec) -> Identity:
    machine, parent = dict(run_spec.fingerprint), run_spec.inputs.get("parent", {})
    free, source = free_keys(run_spec.portable), run_spec.inputs.get("source", {})
    if run_spec.code:
        source = {path: source[path] for path in source if not is_library(path)} | run_spec.code
    return Identity(
        settings={k: v for k, v in flatten(run_spec.config).items() if k not in free},
        source=source,
        # The rest of a parent's files hold its timings and its id.
        inputs={f"parent/{name}": parent[name] for name in STATE_FILES if name in parent}
        | {f"env/{name}": hash_ for name, hash_ in run_spec.inputs.get("env", {}).items()},
        data=run_spec.data_hashes,
        libraries=machine.pop("libraries", {}),
        machine=machine,
    )
