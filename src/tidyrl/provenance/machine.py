"""What a run was made with: libraries, hardware and the git commit."""

import platform
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from tidyrl.core.seeding import stream
from tidyrl.support.files import digest

# The packages that do the arithmetic. Their versions change no byte of a portable run.
NUMERIC = frozenset({"torch", "numpy", "numba", "llvmlite"})


def versions(packages: Iterable[str]) -> dict[str, str]:
    """The version of each distribution that provides one of these top-level modules."""
    names = {name for package in packages for name in _distributions().get(package, ())}
    return {name: _version(name) for name in sorted(names - {"tidyrl"}, key=str.lower)}


def imported_versions() -> dict[str, str]:
    return versions({name.partition(".")[0] for name in list(sys.modules)})


def installed(names: Iterable[str]) -> dict[str, str]:
    """The versions here of the distributions that a record names."""
    return {name: _version(name) for name in names}


def fingerprint(device: str, threads: int, portable: bool) -> dict[str, Any]:
    """The scope of "the same bytes", beside the code and the libraries."""
    return {"draws": _draws()} if portable else {"threads": threads, **_hardware(device)}


def description(device: str) -> dict[str, Any]:
    """What an env's or a plug-in's rounding may follow."""
    system = " ".join([platform.system(), *platform.libc_ver()]).strip()
    return {**_hardware(device), "system": system, "libraries": versions(NUMERIC)}


def _hardware(device: str) -> dict[str, Any]:
    import torch

    hardware = {
        "python": ".".join(platform.python_version_tuple()[:2]),
        "cpu_vendor": _cpu_vendor(),
        "instruction_set": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
    }
    return hardware | {"gpu": torch.cuda.get_device_name()} if device == "cuda" else hardware


def _draws() -> str:
    """Hash each kind of draw that we take from a Generator, since numpy may change how it draws."""
    rng, listed = stream(0, "fingerprint"), list(range(99))
    rng.shuffle(listed)
    drawn = [rng.random(9), rng.permutation(99), rng.choice(listed, 9)]
    drawn += [rng.integers(high, size=9) for high in (99, 2**29, 2**63)]
    drawn += [rng.integers(99, size=9, dtype=kind) for kind in ("uint8", "uint32")]
    return digest([draws.tolist() for draws in drawn])[:12]


def git_state() -> dict[str, Any] | None:
    commit, status = git("rev-parse", "HEAD").decode().strip(), git("status", "--porcelain", "-uno")
    return {"commit": commit, "dirty": bool(status)} if commit else None


def git(*arguments: str) -> bytes:
    """What it prints, or nothing if it fails."""
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, check=True)
    except (OSError, ValueError, subprocess.CalledProcessError):
        return b""
    return done.stdout


@cache
def _distributions() -> Mapping[str, list[str]]:
    """The distributions that provide each package. metadata.packages_distributions
    takes a second.
    """
    providers = defaultdict(list)
    for distribution in metadata.distributions():
        files = (
            distribution.read_text("RECORD") or distribution.read_text("top_level.txt") or ""
        ).splitlines()
        name = distribution.name
        for top in {line.partition("/")[0].partition(".")[0] for line in files} - {
            "",
            "__pycache__",
        }:
            providers[top].append(name)
    return providers


@cache
def _version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "absent"


def _cpu_vendor() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    match = re.search(r"^(?:vendor_id|CPU implementer)\s*: (.+)$", text, re.MULTILINE)
    return match[1] if match else platform.processor()
