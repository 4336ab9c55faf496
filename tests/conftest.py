import logging
import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import ROOT, Project, shell, toy
from hypothesis import settings

from tidyrl import cli
from tidyrl.support.startup import collect_garbage_rarely

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
collect_garbage_rarely()
os.environ["OMP_NUM_THREADS"] = "1"  # There may be a test on every core.

for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_EXPERIMENT_NAME", "DVC_ROOT"):
    os.environ.pop(name, None)
os.environ |= {
    "DVC_NO_ANALYTICS": "1",
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    **{f"GIT_{who}_NAME": "tidyrl tests" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "tests@example.invalid" for who in ("AUTHOR", "COMMITTER")},
}


def pytest_collection_modifyitems(items):
    """The longest goes first, so that no core waits for it at the end."""
    items.sort(key=lambda item: item.path.name != "test_tutorial.py")


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Making MLflow's tables takes seconds, so most tests start from a copy."""
    from tidyrl.tracking.store import _create

    database = tmp_path_factory.mktemp("store") / "mlflow.db"
    _create(database)
    return database


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    shell(f"python -m hatchling build -t wheel -d {folder}", ROOT)
    return next(folder.glob("*.whl"))


@contextmanager
def working_folder(folder, empty_store):
    """An empty one, with the toy envs and plug-ins as the user's own modules."""
    folder.mkdir()
    shutil.copy(empty_store, folder)
    shutil.copy(Path(__file__).with_name("toys.py"), folder / "mine.py")
    for name in ("parts.py", "habits.py", "games.py"):
        shutil.copy(Path(__file__).with_name(name), folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        yield folder
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder.parent)):
            del sys.modules[name]


@pytest.fixture
def project(tmp_path, monkeypatch, capfd, empty_store):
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
