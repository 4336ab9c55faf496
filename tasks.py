"""Set up and run tidyrl on any system, with no make: python tasks.py run, or python tasks.py test.

`python tasks.py install EXTRAS` only installs into .venv, and is what the Makefile calls.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
SCRIPTS = VENV / ("Scripts" if os.name == "nt" else "bin")
FOR_TESTS = "dev,atari,optuna,pettingzoo,slurm"
# The other tests use Linux's signals, permissions and shell. `make test` runs them too.
ON_ANY_SYSTEM = ("tests/test_system.py", "tests/exporters/test_onnx.py")


def call(*command: str) -> None:
    if code := subprocess.call(command, cwd=ROOT):
        sys.exit(code)


def python(*arguments: str) -> None:
    call(str(SCRIPTS / "python"), *arguments)


def install(extras: str = "") -> None:
    """Does nothing if these extras were installed after the requirements last changed."""
    stamp = VENV / f"installed-{extras or 'core'}"
    changed = max((ROOT / name).stat().st_mtime for name in ("pyproject.toml", "constraints.txt"))
    if stamp.exists() and stamp.stat().st_mtime >= changed:
        return
    if not SCRIPTS.exists():
        venv.create(VENV, symlinks=os.name != "nt", with_pip=True)
    wanted = f".[{extras}]" if extras else "."
    python("-m", "pip", "install", "--quiet", "--no-compile", "-c", "constraints.txt", "-e", wanted)
    stamp.touch()
    (VENV / "installed-core").touch()


def run() -> None:
    install()
    if not (ROOT / ".git").exists():  # DVC needs a repository, which a zip download lacks.
        call("git", "init", "--quiet")
    python("-m", "dvc", "repro")


def test() -> None:
    install(FOR_TESTS)
    python("tests/known_answers.py", "1", "2")
    python("-m", "pytest", *ON_ANY_SYSTEM)


if __name__ == "__main__":
    os.environ["PATH"] = f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"
    os.environ["DVC_NO_ANALYTICS"] = "1"
    # Modules are compiled when first imported, not all at once, so the bytecode must be kept.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    match sys.argv[1:]:
        case ["run"]:
            run()
        case ["test"]:
            test()
        case ["install", "tests"]:
            install(FOR_TESTS)
        case ["install", *extras]:
            install(",".join(extras))
        case _:
            sys.exit(__doc__)
