"""The manual's commands, at a tiny size."""

import re
import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import ROOT, free_port, serving, set_params, shell, without_numba

from tidyrl.envs.vacuum.generator import generate_split
from tidyrl.envs.vacuum.maps import format_map

PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
# Pages that a test of their own follows.
FOLLOWED_BY = {
    "tutorial.md": "test_tutorial.py",
    "workbench.md": "envs/vacuum/test_workbench.py",
    "extending.md": "test_examples.py",
    "studies.md": "studies/test_study_pipeline.py",
    "logs.md": "offline/test_offline.py",
    "ranks.md": "cluster/test_cluster.py",
}
# These install, start the tests themselves, or need a cluster. agents.md's game has its own test.
NOT_RUN = re.compile(
    r"pip |make |source |tidyrl --version|.* env\.id=nim:|.* checkpoint=run |dvc repro build-env"
    r"|python -c "
)
LOOP = ("train.total_steps=64", "train.validate_every=1e6", "train.validation_episodes=1")
PPO = ("env.num_envs=2", "ppo.rollout_steps=16", "ppo.epochs=1")
TASKS = {
    "task=vacuum": ("env.max_step=20", "env.train_map_count=2", "env.held_out_map_count=2"),
    "task=atari": ("env.max_episode_steps=20", "train.threads=1"),
}


def commands(page):
    blocks = re.findall(r"(?ms)^```sh\n(.*?)```", PAGES[page])
    return [line for block in blocks for line in block.replace("\\\n", "").splitlines()]


def shrunk(words):
    """A later value of a key replaces an earlier one."""
    small = [each for word in words for each in TASKS.get(word, ())]
    if words[0] == "train":
        is_ppo = not any(re.match(r"algo=(?!ppo)", word) for word in words)
        small += [*LOOP, *PPO * is_ppo]
        small += ["train.total_steps=128"] * any("train.resume" in word for word in words)
        small += ["seed=0"] * ("-m" in words)
        if any(word.startswith("+space") for word in words):
            small += ["hydra.sweeper.n_trials=1", "hydra.sweeper.final_seeds=1"]
    small += {
        "evaluate": ["eval.episodes=2", "eval.replay=false", "eval.explain=false"],
        "promote": ["eval.episodes=10"],
        "record": ["record.episodes=4"],
        "arena": [*TASKS["task=vacuum"], "env.max_step=2", "eval.replay=false"],
    }.get(words[0], [])
    small = {each.partition("=")[0]: each for each in small}
    return [word for word in words if word.partition("=")[0] not in small] + list(small.values())


def follow(page, project, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    Path("my_map.txt").write_text(format_map(generate_split("test", 1)[0]))
    Path("walk.py").write_text(re.search(r"```python\n(.*?)```", PAGES["README.md"], re.S)[1])
    port, printed = free_port(), ""
    with ExitStack() as servers:
        for line in (line for line in commands(page) if not NOT_RUN.match(line)):
            program, *words = shlex.split(line, comments=True)
            if program == "cd":
                shutil.copy("mlflow.db", *words)
                monkeypatch.chdir(*words)
                monkeypatch.syspath_prepend(Path.cwd())
                if Path("dvc.yaml").exists():
                    set_params("task=cartpole", *LOOP, *PPO, "eval.episodes=2")
            elif program == "tidyrl":
                if words[0] == "arena":
                    without_numba(words[1])
                sweeps = re.findall(r"(?i)sweep ([0-9a-f]{32})", printed) or [""]
                printed += project.run(*shrunk([w.replace("SWEEP_ID", sweeps[0]) for w in words]))
            elif program == "mlflow":
                command = [program, *(word for word in words if word != "&"), "--port", str(port)]
                servers.enter_context(serving(command, port))
            else:
                printed += shell(line.replace("5001", str(port)))
    return printed


def pages_to_follow():
    others = sorted(PAGES.keys() - FOLLOWED_BY.keys())
    return [page for page in others if not all(map(NOT_RUN.match, commands(page)))]


@pytest.mark.parametrize("page", pages_to_follow())
def test_a_pages_commands_run(project, monkeypatch, page):
    if any(line.startswith("dvc") for line in commands(page)):
        project.run("init", ".", "--task=cartpole")
        set_params(*LOOP, *PPO, "eval.episodes=2")
        shell("git add . && git commit -qm start")
    printed = follow(page, project, monkeypatch)
    assert ("identical" in printed) == any(" reproduce " in line for line in commands(page))
    assert ("prices.csv" in printed) == (page == "data.md")
    assert ('{"predictions"' in printed) == (page == "export.md")


@pytest.mark.parametrize("page", PAGES)
def test_a_page_opens_with_its_purpose_and_a_command_and_its_links_lead_somewhere(page):
    text, folder = PAGES[page], ROOT if page == "README.md" else ROOT / "docs"
    assert re.match(r"# .*\n\n[A-Za-z`]((?!\n#)[^|])*?[.:]\n\n(## .*\n\n)?```sh\n", text)
    assert page == "README.md" or f"(docs/{page})" in PAGES["README.md"]
    if page in FOLLOWED_BY:
        assert f"docs/{page}" in (ROOT / "tests" / FOLLOWED_BY[page]).read_text()
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```", "", text)
    ):
        linked = folder / (target or page)
        assert linked.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", linked.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.slow
def test_the_site_builds_with_its_search_and_api_and_every_link_leads_somewhere(tmp_path):
    shell(f"mkdocs build --site-dir {tmp_path}", ROOT)
    assert "Train as" in (tmp_path / "api/index.html").read_text()
    assert "champion" in (tmp_path / "search/search_index.json").read_text()
    assert not re.search(
        r'<(script|link)[^>]*(src|href)="http', (tmp_path / "index.html").read_text()
    )
