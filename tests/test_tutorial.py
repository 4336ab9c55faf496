"""docs/tutorial.md's own commands, at a tiny size."""

import json
import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from helpers import ROOT, free_port, read_json

from tidyrl.config.yaml_files import read_yaml
from tidyrl.support.nested import flatten

PAGE = (ROOT / "docs/tutorial.md").read_text()
SHRINK = (
    "sed -i 's/600_000/60_000/; s/validation_episodes: 64/validation_episodes: 2/' params.yaml\n"
)


def test_the_page_quotes_the_examples_settings(tmp_path):
    (tmp_path / "quoted.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGE, re.S)[1])
    whole = flatten(read_yaml(ROOT / "examples/battery/params.yaml"))
    assert flatten(read_yaml(tmp_path / "quoted.yaml")).items() <= whole.items()


def test_the_tutorial(project, monkeypatch):
    Path("tidyrl").mkdir()
    Path("tidyrl/examples").symlink_to(ROOT / "examples")
    first, *rest = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
    script = "".join([first.replace("--seeds 3", "--seeds 2"), SHRINK, *rest])
    with Path("log").open("w") as log:
        command = ["bash", "-ec", script.replace("5001", str(free_port()))]
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            process.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    printed = Path("log").read_text()
    monkeypatch.chdir("trader")
    decisions = [read_json(path) for path in sorted(Path("outputs").glob("*/decision.json"))]
    assert len(decisions) == 2, printed
    assert process.returncode == (0 if decisions[1]["promoted"] else 3)
    assert decisions[0]["settings"]["data"] != decisions[1]["settings"]["data"]
    answer = json.loads(re.search(r'{"predictions.*?}}', printed)[0])
    assert answer["predictions"]["discrete_actions"] in ([[1]], [[2]])
    assert printed.count("Running stage 'train@") == 4
    assert re.search(r"seeds.json +validation.return_mean", printed)
    assert "Warning: The env" not in printed
    (dataset,) = project.runs()[0].inputs.dataset_inputs
    assert {tag.key: tag.value for tag in dataset.tags}["dvc.file"] == "prices.csv.dvc"
