"""Where the presets and the project template are."""

from pathlib import Path

from tidyrl.core.errors import UserError, suggest
from tidyrl.support.project import project_root

GROUPS = ("task", "algo")
# Further folders of conf/, which need no config.yaml: methods, and search spaces.
EXPERIMENT, SPACE = "experiment", "space"


def template() -> Path:
    """The folder of the project template: a wheel's copy, or else the checkout itself."""
    package = Path(__file__).resolve().parents[1]
    return package / "template" if (package / "template").exists() else package.parents[1]


def conf_folders() -> list[Path]:
    """The working folder's conf/ if it is tidyrl's, and then the packaged one.

    A DVC experiment's copy lacks the files that git does not track, so the project's come between.
    """
    own = Path("conf").resolve()
    mine = any((own / group).is_dir() for group in GROUPS)
    if mine and not (own / "config.yaml").exists():
        raise UserError(f"conf/ has no config.yaml. Copy {template() / 'conf' / 'config.yaml'}.")
    folders = [own] if mine else []
    if mine and own.is_relative_to(project_root() / ".dvc"):
        folders.append(project_root() / "conf")
    folders.append(template() / "conf")
    if any((own / group).is_dir() for group in (EXPERIMENT, SPACE)):
        folders.append(own)
    return list(dict.fromkeys(folders))


def choices(group: str) -> set[str]:
    return {path.stem for folder in conf_folders() for path in (folder / group).glob("*.yaml")}


def check_choice(group: str, name: str) -> None:
    if ":" not in name and name not in choices(group):
        raise UserError(
            f"{group}={name}: there is no such {group}. {suggest(name, choices(group))}"
        )
