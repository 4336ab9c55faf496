"""What import-linter cannot see: the words in generic files."""

import re

from helpers import ROOT

from tidyrl.cli import COMMANDS

SOURCE = ROOT / "src/tidyrl"
ALGORITHMS = (
    f"algorithms/{name}/" for name in ("ppo", "search", "dqn", "sac", "bc", "iql", "multi_agent")
)
PLUGINS = ("kaiwu/", "envs/vacuum/", "envs/pettingzoo/", *ALGORITHMS, "builtin.py")
PLUGINS += ("extend.py", "runs/migrations.py", "models/soft_actor_critic.py")
NAMES = re.compile(
    r"vacuum|kaiwu|pettingzoo|(?<![a-z])(e?ppo|sac|bc|iql|(?<!Nature )dqn)(?![a-z])|pgpe|"
    r"[\"'`]search\.(?!json)|algorithms\.search",
    re.I,
)


def test_no_generic_file_names_a_plugin():
    files = {path.relative_to(SOURCE).as_posix(): path for path in SOURCE.rglob("*.py")}
    naming = [name for name, path in files.items() if NAMES.search(path.read_text())]
    assert [name for name in naming if not name.startswith(PLUGINS)] == []
    assert "builtin.py" in naming


def test_the_folder_of_commands_has_nothing_else():
    files = {path.stem for path in (SOURCE / "commands").glob("*.py")} - {"__init__"}
    assert files == {name.replace("-", "_") for name in COMMANDS} - {"arena"}  # a plug-in's
