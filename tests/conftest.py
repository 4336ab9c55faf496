import logging
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import preloaded
import pytest
from helpers import ROOT, Project, shell, toy, wait_for
from hypothesis import settings

from tidyrl import cli
from tidyrl.support.startup import collect_garbage_rarely
from tidyrl.user_code.watch import watch_own_code

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
collect_garbage_rarely()
os.environ["OMP_NUM_THREADS"] = "1"  # There may be a test on every core.

watch_own_code()  # Tests write modules, and import them before any command has run.

for name in ("TRACKING_URI", "REGISTRY_URI", "EXPERIMENT_NAME", "EXPERIMENT_ID"):
    os.environ.pop(f"MLFLOW_{name}", None)
os.environ.pop("DVC_ROOT", None)
os.environ |= {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "DVC_NO_ANALYTICS": "1",
    # MLflow's server otherwise starts a dozen processes, of which each imports MLflow.
    "MLFLOW_WORKERS": "1",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    **{f"GIT_{who}_NAME": "tidyrl tests" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "tests@example.invalid" for who in ("AUTHOR", "COMMITTER")},
}


# The tests in these folders are about neither a run's model in MLflow nor evaluate's plots.
ABOUT_TRAINING = (
    "algorithms",
    "compiler",
    "config",
    "envs",
    "kaiwu",
    "provenance",
    "runs",
    "studies",
    "training",
)


def folder_of(item):
    return item.path.relative_to(ROOT / "tests").parts[0]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test with a project is slow. The longest go first, so that no core waits at the end."""
    for item in items:
        if "project" in item.fixturenames and folder_of(item) != "config":
            item.add_marker("slow")
    longest = (
        "test_tutorial.py",
        "test_release_f92b5ec.py",
        "test_release_f8f5b2a.py",
        "test_dvc.py",
        "test_ranks.py",
        "test_habits.py",
    )
    items.sort(key=lambda item: item.path.name not in longest)


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Making MLflow's tables takes seconds, so most tests start from a copy."""
    from tidyrl.tracking.store import _create

    database = tmp_path_factory.mktemp("store") / "mlflow.db"
    _create(database)
    return database


@pytest.fixture(scope="session", autouse=True)
def user_cache(tmp_path_factory):
    """Compiled code is kept there. pytest's workers share it."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["XDG_CACHE_HOME"] = str(shared / "cache")


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    shell(f"python -m hatchling build -t wheel -d {folder}", ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def launchers(user_cache):
    """A folder whose `python` and `tidyrl` start with the large libraries imported."""
    with ExitStack() as stack:
        # pytest's own folders may be too long for a socket's path.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        preloaded.write_launchers(folder)
        for server in preloaded.LIBRARIES:
            command = [sys.executable, "-P", preloaded.__file__, "serve", folder, server]
            stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
            wait_for((folder / f"{server}.socket").exists)
        yield folder


@contextmanager
def working_folder(folder, empty_store):
    """An empty one, with the toy envs and plug-ins as the user's own modules."""
    folder.mkdir()
    shutil.copy(empty_store, folder)
    shutil.copy(Path(__file__).with_name("toys.py"), folder / "mine.py")
    for name in ("parts.py", "habits.py", "games.py", "pitfalls.py"):
        shutil.copy(Path(__file__).with_name(name), folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        yield folder
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder.parent)):
            del sys.modules[name]


@pytest.fixture
def project(tmp_path, monkeypatch, capfd, empty_store, request):
    if folder_of(request.node) in ABOUT_TRAINING and not request.node.get_closest_marker("whole"):
        monkeypatch.setattr("tidyrl.training.session.Session._log_model", lambda *_: None)
        monkeypatch.setattr("tidyrl.evaluation.testing.plot_learning", lambda *_: None)
        monkeypatch.setattr("tidyrl.evaluation.report.plot_scores", lambda *_: None)
    if sys.platform == "linux" and not request.node.get_closest_marker("fresh_python"):
        launchers = request.getfixturevalue("launchers")
        monkeypatch.setattr(sys, "executable", str(launchers / "python"))
        monkeypatch.setenv("PATH", str(launchers), prepend=os.pathsep)
    monkeypatch.setattr(logging.root, "handlers", logging.root.handlers.copy())
    monkeypatch.setattr("tidyrl.envs.watch._indices_in_use", set())  # Tests leave envs open.
    level = logging.root.level  # A sweep in this process lets Hydra set up logging.
    with working_folder(tmp_path / "my project", empty_store) as folder:
        yield Project(folder, capfd)
        monkeypatch.undo()
    logging.root.setLevel(level)


@pytest.fixture(scope="session")
def elsewhere(tmp_path_factory, empty_store):
    with working_folder(tmp_path_factory.mktemp("elsewhere") / "project", empty_store) as folder:
        for seed, out in enumerate(("run", "other")):
            assert cli.run(["train", *toy("Guess"), f"seed={seed}", f"out={out}"]) == 0
    return folder


@pytest.fixture
def received(elsewhere, project):
    """The project, with two runs of Guess that were trained in another: run/ and other/."""
    for name in ("run", "other"):
        shutil.copytree(elsewhere / name, name, ignore=shutil.ignore_patterns(".tidyrl"))
    return project


@pytest.fixture
def stored_by(project, monkeypatch):
    """Unpacks a release's fixture, and gives a function that enters one of its folders."""

    def enter(name):
        monkeypatch.chdir(project.folder / name)
        monkeypatch.syspath_prepend(project.folder / name)
        return project

    def unpack(release):
        shutil.unpack_archive(ROOT / f"tests/fixtures/{release}.tar.xz")
        return enter

    return unpack
