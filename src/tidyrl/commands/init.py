"""init: a new project of config, pipelines and editable modules, with git and DVC ready."""

import io
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from tidyrl.builtin import DEFAULT_ALGO, DEFAULT_ALGO_OF, DEFAULT_TASK, EDITABLE, ENV_PARAMS_OF
from tidyrl.config.presets import check_choice, template
from tidyrl.core.errors import TidyError, UserError
from tidyrl.support.console import say
from tidyrl.support.files import files_in, write_files
from tidyrl.user_code.source import read_module

COPIED = (
    "conf",
    "pipelines",
    "params.yaml",
    "dvc.yaml",
    ".dvc/config",
    ".dvc/.gitignore",
    ".dvcignore",
)
# What a study has in place of those files, or beside them.
STUDY = Path(__file__).with_name("study_template")
MOST_SEEDS = 1000
# Added to any that the folder has.
FOR_GIT = {
    ".gitignore": "__pycache__/\n/.venv/\n/mlflow.db*\n/mlruns/\n/outputs/\n/dvc_plots/\n",
    ".gitattributes": (
        "# DVC and tidyrl hash these files, so every system must check out the same bytes.\n"
        "* -text\n*.py text eol=lf\n*.yaml text eol=lf\ndvc.lock text eol=lf\n"
    ),
}


def init(
    folder: Path,
    task: str | None = None,
    env: str | None = None,
    seeds: int | None = None,
    study: bool = False,
) -> None:
    if task and env:
        raise UserError("--env is not allowed with --task. Give one of them.")
    is_named = bool(task or env)
    task = task or ("gym" if env else DEFAULT_TASK)
    check_choice("task", task)
    if seeds and seeds > MOST_SEEDS:
        raise UserError(f"--seeds={seeds}: the limit is {MOST_SEEDS}.")
    files = _study_files(task, env, seeds, is_named) if study else _files(task, env, seeds)
    names = [*COPIED, *(name for name in files if name.endswith(".py") and "/" not in name)]
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a new folder.")
    if taken := [name for name in names if (folder / name).exists()]:
        raise UserError(f"{folder} already has {taken[0]}. Name a new folder.")
    if not shutil.which("git"):
        raise UserError("DVC needs git, which is not on PATH. Install it.")
    try:
        write_files(folder, files)
    except OSError:  # None of them was there, and half a project would be in the next one's way.
        for name in names:
            shutil.rmtree(folder / name, ignore_errors=True)
            (folder / name).unlink(missing_ok=True)
        raise
    for name, lines in FOR_GIT.items():
        with (folder / name).open("a", encoding="utf-8", newline="\n") as file:
            file.write(f"\n{lines}" if file.tell() else lines)
    for git in (["init", "--quiet", "--initial-branch=main"], ["add", "-f", *FOR_GIT, *names]):
        if subprocess.run(["git", *git], cwd=folder).returncode:
            raise TidyError(f"git {git[0]} failed in {folder}, as shown above.")
    commit = ["git", "commit", "--quiet", "-m", "Start a tidyrl project", *FOR_GIT, *names]
    if subprocess.run(commit, cwd=folder, capture_output=True).returncode:
        say("git could not commit; it may lack your name. `dvc exp run` needs a first commit.")
    scripts = Path(sys.executable).parent
    say(f"Made a project in {folder.resolve()}. Run `dvc repro` there, with {scripts} on PATH.")
    module = (env or task).rpartition(":")[0]
    if module and not PathFinder.find_spec(module.partition(".")[0], [str(folder)]):
        say(f"Put the module {module} in {folder} first, unless it is installed.")


def _files(task: str, env: str | None, seeds: int | None) -> dict[str, bytes]:
    names = [name for name in COPIED if (template() / name).is_file()]
    names += [f"{name}/{path}" for name in COPIED for path in files_in(template() / name)]
    files = {name: (template() / name).read_bytes() for name in names}
    preset = f"conf/task/{DEFAULT_TASK}.yaml"
    if task == DEFAULT_TASK:
        for name, original in EDITABLE.items():
            (files[f"{name}.py"],) = read_module(original).values()
            files[preset] = files[preset].replace(original.encode(), name.encode())
    else:
        files = {name: data for name, data in files.items() if Path(name).stem != DEFAULT_TASK}
        default = ("gym" if ":" in task else task).encode()
        files["conf/config.yaml"] = files["conf/config.yaml"].replace(
            DEFAULT_TASK.encode(), default
        )
        files["params.yaml"] = _params(files["params.yaml"], task, env)
    if seeds:
        files["dvc.yaml"] = _for_seeds(files["dvc.yaml"], seeds)
    return files


def _study_files(task: str, env: str | None, seeds: int | None, is_named: bool) -> dict[str, bytes]:
    """The files of a study's project.

    A task that was named replaces the examples. An env of the user's gets a preset.
    """
    files = _files(task if is_named else "gym", env, None)
    files |= {name: (STUDY / name).read_bytes() for name in files_in(STUDY)}
    files[".dvcignore"] += b"/artifacts/report/.tidyrl\n"
    if env or ":" in task:
        name = "my_" + re.sub(r"\W", "_", (env or task).rpartition(":")[2]).lower()
        own = {"env": {"id": env}} if env else {"task": task}
        preset = {"defaults": ["gym" if env else "base/any_env", "_self_"], **own}
        files[f"conf/task/{name}.yaml"] = b"# @package _global_\n" + _as_text(preset)
        task = name
    pipeline = YAML().load(files["dvc.yaml"])
    matrix = pipeline["stages"]["train"]["matrix"]
    if is_named:
        matrix["task"][:] = [task]
    if seeds:
        matrix["seed"][:] = range(seeds)
    if is_named or seeds:
        files["dvc.yaml"] = _as_text(pipeline)
    return files


def _params(original: bytes, task: str, env: str | None) -> bytes:
    """The template's params.yaml, without the keys that only the default task has."""
    params = YAML().load(original)
    params["task"] = task
    own = [key for key in params["env"] if key not in ("id", "num_envs")]
    splits: dict[str, Any] = {"kwargs": {}, "validation": {"kwargs": {}}, "test": {"kwargs": {}}}
    _replace_keys(params["env"], own, {"id": env, "data": None, **splits})
    if task in DEFAULT_ALGO_OF:
        params["algo"] = DEFAULT_ALGO_OF[task]
        _replace_keys(params["env"], list(params["env"]), ENV_PARAMS_OF[task])
        del params[DEFAULT_ALGO]
    _replace_keys(params["eval"], ["maps"], {"baselines": None})
    for section in ("model", "export"):  # The blank lines went with the keys before them.
        params.yaml_set_comment_before_after_key(section, before="\n")
    return _as_text(params)


def _replace_keys(section: Any, old: Sequence[str], new: Mapping[str, Any]) -> None:
    for key in old:
        section.ca.items.pop(key, None)
        del section[key]
    section.update(new)


def _for_seeds(original: bytes, seeds: int) -> bytes:
    """A dvc.yaml with a train stage for each seed, and `pick` to put the best where later stages
    look.
    """
    pipeline = YAML().load(original)
    stages, folder = pipeline["stages"], "artifacts/seeds"
    train = {
        "cmd": stages["train"]["cmd"].replace(
            "out=artifacts/train", f"seed=${{item}} out={folder}/${{item}}"
        ),
        "deps": list(stages["train"]["deps"]),
        "outs": [f"{folder}/${{item}}"],
    }
    stages["train"] = {"foreach": list(range(seeds)), "do": train}
    pick = {
        "cmd": f"python -m tidyrl pick {folder} --out artifacts/train --report artifacts/pick",
        "deps": [folder],
        "outs": ["artifacts/train", {"artifacts/pick/seeds.json": {"cache": False}}],
    }
    stages.insert(list(stages).index("train") + 1, "pick", pick)
    for name in ("pick", "evaluate"):
        stages.yaml_set_comment_before_after_key(name, before="\n")
    pipeline["metrics"].insert(0, "artifacts/pick/seeds.json")
    return _as_text(pipeline)


def _as_text(document: Any) -> bytes:
    yaml, text = YAML(), io.BytesIO()
    yaml.indent(sequence=4, offset=2)
    yaml.width = 200
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    yaml.dump(document, text)
    return text.getvalue()
