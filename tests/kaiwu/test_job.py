"""The exported package, through a stand-in for the platform's training job."""

import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import torch
from helpers import ARENA, read_json, shell, without_numba

import tidyrl
from tidyrl.algorithms.common.advantages import estimate_advantages
from tidyrl.envs.vacuum.config import VacuumConfig
from tidyrl.envs.vacuum.env import VacuumEnv
from tidyrl.envs.vacuum.features import MOVE_FEATURES, SHAPING
from tidyrl.envs.vacuum.generator import generate_split
from tidyrl.evaluation.episodes import play

STEPS, EPISODES, UPDATES = 100, 4, 50
TRAINED = (
    f"task=vacuum env.max_step={STEPS} env.num_envs=16 env.train_map_count=4 "
    "env.held_out_map_count=2 model.memory=gru model.memory_size=8 ppo.rollout_steps=32 "
    "ppo.lr=0.01 train.total_steps=12000 train.validation_episodes=2 train.threads=1"
)
# It is added to the package, to seed it and to note what each process is given.
WATCH = """
import json, os

def _watched(name, method):
    def watched(self, data):
        rows = [{key: np.asarray(v).tolist() for key, v in vars(each).items()} for each in data]
        with open(f"../{name}.jsonl", "a") as file:
            print(json.dumps({"process": os.getpid(), "rows": rows[:200]}), file=file)
        return method(self, data)
    return watched

def _seeded(self, build=Agent.__init__, **arguments):
    build(self, **arguments)
    self.rng = np.random.default_rng(0)

Agent.__init__ = _seeded
Agent._decide = _watched("predict", Agent._decide)
Agent.send_sample_data = _watched("sent", Agent.send_sample_data)
Algorithm.learn = _watched("learn", Algorithm.learn)
"""


def edit(path, **values):
    text = Path(path).read_text()
    for key, value in values.items():
        text, count = re.subn(rf'(?m)^( *"?{key}"? ?[=:]) [^,\n]*', rf"\1 {value}", text)
        assert count == 1
    Path(path).write_text(text)


def lines(name):
    return [json.loads(line) for line in Path(f"{name}.jsonl").read_text().splitlines()]


def scores(model):
    maps = generate_split("validation", 8)
    return play(VacuumEnv(VacuumConfig(max_step=STEPS), maps, 32, "validation"), model, 64)["score"]


def test_the_package_gets_through_a_training_job_and_plays_as_well_after_it(project):
    project.train(*TRAINED.split())
    project.run("export", "checkpoint=run", "export.formats=[kaiwu]", "out=.")
    edit("kaiwu/conf/configure_app.toml", replay_buffer_capacity=2 * STEPS, train_batch_size=64)
    edit("kaiwu/agent_ppo/settings.json", save_every_seconds=0)
    # Only the preload can then bring the weights in.
    Path("kaiwu/agent_ppo/ckpt").rename("kaiwu/agent_ppo/preload")
    edit("kaiwu/conf/configure_app.toml", preload_model_dir='"{agent_name}/preload"')
    with Path("kaiwu/agent_ppo/agent.py").open("a") as file:
        file.write(WATCH)
    job = [sys.executable, "-m", "tidyrl.kaiwu.job", "kaiwu", str(EPISODES), str(UPDATES)]
    log = shell(shlex.join(job))

    sent, predicted, learnt = lines("sent"), lines("predict"), lines("learn")
    assert len({each[0]["process"] for each in (sent, predicted, learnt)}) == 3
    assert (len(sent), len(learnt)) == (EPISODES, (EPISODES - 1) * UPDATES)
    first = {name: np.array([row[name] for row in sent[0]["rows"]]) for name in sent[0]["rows"][0]}
    assert {name: np.shape(value) for name, value in learnt[0]["rows"][0].items()} == {
        name: column.shape[1:] for name, column in first.items()
    }
    # The memory that `predict` made in its process came back in the next observation.
    model, memory = tidyrl.load("run").model, first["obs"][:, -16:]
    assert model.joint_memory_size == 16
    assert (memory[0] == 0).all()
    moves, state, _ = (
        torch.tensor(first["obs"]).float().split([8 * len(MOVE_FEATURES), 9, 16], dim=1)
    )
    legal, remembered = torch.tensor(first["legal_action"]) > 0, torch.tensor(memory).float()
    with torch.no_grad():
        ours = model.evaluate({"moves": moves, "state": state}, legal, remembered)
    assert np.allclose(ours.memory[:-1], memory[1:], atol=1e-5)
    assert np.allclose(ours.distribution.log_probs.exp(), first["prob"], atol=1e-5)
    settings = read_json("kaiwu/agent_ppo/settings.json")
    taken = moves.reshape(STEPS, 8, -1)[np.arange(STEPS), first["act"]].T.numpy()
    taken = dict(zip(MOVE_FEATURES, taken, strict=True))
    earned = taken["dirty"] - 1 + SHAPING["off_plan"] * taken["off_plan"]
    assert np.allclose(first["reward"] * settings["reward_unit"], earned, atol=1e-5)
    assert earned.any()
    columns = (first[name][:, None] for name in ("reward", "value", "next_value"))
    gamma, trust = settings["ppo"]["gamma"], settings["ppo"]["gae_lambda"]
    expected = estimate_advantages(*columns, first["done"][:, None] > 0, gamma, trust)
    assert np.allclose(first["advantage"], expected[:, 0], atol=1e-5)
    assert np.array_equal(first["next_value"][:-1], first["value"][1:])

    saved = sorted(Path("kaiwu/ckpt").glob("*.pkl"), key=lambda file: file.stat().st_mtime_ns)
    assert [file.name for file in saved] == [f"model.ckpt-{n * UPDATES}.pkl" for n in (1, 2, 3)]
    before, old = scores(model), model.weights()["heads.linear.weight"].copy()
    model.load_weights({name: each.numpy() for name, each in torch.load(saved[-1]).items()})
    assert not np.array_equal(model.weights()["heads.linear.weight"], old)
    assert before.mean() > 0.95 * STEPS
    assert int(re.findall(r"Scored (\d+)", log)[-1]) > 0.9 * STEPS
    assert scores(model).mean() > before.mean() - 0.01 * STEPS

    without_numba("kaiwu")
    assert f"with ckpt/{saved[-1].name}, the trained" in project.run("arena", "kaiwu", *ARENA)
