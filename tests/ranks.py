"""Ranks that meet in a file and talk over loopback. As a script, it is one of them."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def folder_of(rank):
    """Each rank but the first has the user's modules, and nothing else of the project."""
    if not rank:
        return Path.cwd()
    if not (folder := Path.cwd().with_name(f"rank {rank}")).exists():
        folder.mkdir()
        for module in Path().glob("*.py"):
            shutil.copy(module, folder)
    return folder


def start(size, *commands, more=None):
    """They train one command after another. `more` has further arguments, by rank."""
    meeting, processes = tempfile.mkdtemp(dir=Path.cwd().parent), []
    for rank in range(size):
        variables = {"RANK": str(rank), "WORLD_SIZE": str(size), "GLOO_SOCKET_IFNAME": "lo"}
        own = [[*each, *(more or {}).get(rank, ())] for each in commands]
        command = [sys.executable, "-P", __file__, meeting, json.dumps(own)]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        processes.append(
            subprocess.Popen(command, cwd=folder_of(rank), env=os.environ | variables, **output)
        )
    return processes


def finish(processes, codes=None, seconds=240):
    """What each printed."""
    try:
        printed = [each.communicate(timeout=seconds)[0] for each in processes]
    finally:
        for each in processes:
            each.kill()
    assert [each.returncode for each in processes] == (codes or [0] * len(processes)), printed
    return printed


if __name__ == "__main__":
    from tidyrl import cli
    from tidyrl.support.startup import collect_garbage_rarely
    from tidyrl.training.session import Session

    collect_garbage_rarely()
    Session._log_model = lambda *_: None  # It takes a second, and these tests are not about it.
    for number, arguments in enumerate(json.loads(sys.argv[2])):
        os.environ["TIDYRL_INIT_METHOD"] = f"file://{sys.argv[1]}/{number}"
        if code := cli.run(["train", *arguments]):
            sys.exit(code)
