import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, VACUUM, learner_for, read_json, without_numba

import tidyrl
from tidyrl.core.errors import UserError
from tidyrl.envs.task import open_task
from tidyrl.envs.vacuum.config import VacuumConfig
from tidyrl.envs.vacuum.env import VacuumEnv
from tidyrl.envs.vacuum.generator import generate_split
from tidyrl.envs.vacuum.kaiwu_env import KaiwuEnv
from tidyrl.envs.vacuum.protocol import to_sights
from tidyrl.exporters.parity import ParityError
from tidyrl.kaiwu.exporter import check_folder
from tidyrl.kaiwu.folder import build_folder

SMALL = ("env.max_step=40", "env.held_out_map_count=2", "--episodes=2")

# A training workflow as teams write them, on observations recorded from the simulator.
WORKFLOW = """
import json, runpy, sys, types, warnings
import numpy as np, torch
stand_ins = runpy.run_path(sys.argv[1])
stand_ins["install"]({"algo": "ppo"}, "train")
warnings.simplefilter("error", stand_ins["PlatformWarning"])
sys.modules.update(tidyrl=None, numba=None)

agent, samples = stand_ins["build_agent"]("agent_ppo.agent.Agent", None), []
assert agent.last_action == -1
for env_obs in json.load(sys.stdin):
    seen, _ = agent.observation_process(env_obs)
    chosen = agent.predict([seen])[0]
    action = agent.action_process(chosen)
    assert seen.legal_action[action] and agent.last_action == action
    samples.append(types.SimpleNamespace(
        obs=seen.feature, legal_action=seen.legal_action, act=[action], prob=chosen.prob,
        advantage=[action % 2], reward_sum=np.ones(1)))
agent.save_model("saved", 1)
first, *_, last = (agent.learn(samples) for _ in range(5))
assert last["policy_loss"] < first["policy_loss"] and last["value_loss"] < first["value_loss"]
agent.load_model("saved", id="latest")
assert agent.learn(samples)["total"] == first["total"]

torch.save({"other": torch.zeros(1)}, "saved/model.ckpt-2.pkl")
with warnings.catch_warnings(record=True) as caught:
    agent.load_model("saved", 2)
assert "do not fit" in str(caught[0].message)
"""


def protocol_episode():
    env = KaiwuEnv({7: generate_split("test", 1)[0]})
    seen = [env.reset({"env_conf": {"map": [7], "max_step": 12, "charger_count": 2}})]
    for step in range(12):
        reward, env_obs = env.step(step // 3)
        seen.append(env_obs)
    return env, seen, reward


def test_the_simulator_speaks_the_protocol():
    env, seen, reward = protocol_episode()
    last, frame = seen[-1], seen[-1]["observation"]["frame_state"]
    assert (
        last["truncated"],
        last["terminated"],
        last["frame_no"],
        last["extra_info"]["map_id"],
    ) == (True, False, 12, 7)
    assert reward["reward"] == frame["heroes"]["score"] > 0
    assert ([npc["idx"] for npc in frame["npcs"]], len(frame["organs"])) == ([1, 2, 3, 4], 2)
    assert to_sights(last)[0] == env.games.sight[0]


def test_the_folder_plays_as_its_checkpoint_and_has_every_method(project):
    summary = project.train(*VACUUM, "model.memory=gru", "model.memory_size=8", "ppo.gamma=null")
    project.run("export", "checkpoint=run", "export.formats=[kaiwu]", "out=.")
    settings = read_json("kaiwu/agent_ppo/settings.json")
    assert (settings["run_id"], settings["ppo"]["gamma"]) == (summary["run_id"], 0.993)
    features = Path("kaiwu/agent_ppo/tidy/envs/vacuum/features.py")
    assert features.read_bytes() == (ROOT / "src/tidyrl/envs/vacuum/features.py").read_bytes()
    stand_ins = ROOT / "src/tidyrl/kaiwu/stand_ins.py"
    subprocess.run(
        [sys.executable, "-c", WORKFLOW, stand_ins],
        cwd="kaiwu",
        input=json.dumps(protocol_episode()[1]).encode(),
        check=True,
    )

    without_numba("kaiwu")
    assert "Running the code in kaiwu" in project.run("arena", "kaiwu", *SMALL, "out=arena")
    project.run("evaluate", "checkpoint=run", "eval.episodes=2", "eval.explain=false", "out=eval")
    for name in ("metrics.json", "episodes.csv", "pictures/replay.gif"):
        assert Path("arena", name).read_bytes() == Path("eval", name).read_bytes()

    features.write_text(features.read_text().replace("POCKET_LIMIT = 24", "POCKET_LIMIT = 2400"))
    env = VacuumEnv(VacuumConfig(max_step=40), generate_split("test", 1), 1, "test")
    with pytest.raises(ParityError, match="features differ"):
        check_folder(Path("kaiwu"), tidyrl.load("run").model, env)

    (weights,) = Path("kaiwu/agent_ppo/ckpt").iterdir()
    torch.save({"heads.linear.weight": torch.zeros(3)}, weights)
    assert "do not fit" in project.run("arena", "kaiwu", *SMALL, code=2)


def test_a_critic_of_standardised_values_is_refused():
    model = learner_for(*VACUUM, "model.normalise_values=true")[0].model
    task, settings = open_task(VacuumConfig()), {"env": {"filters": []}}
    with pytest.raises(UserError, match=r"model\.normalise_values"):
        build_folder(SimpleNamespace(model=model, task=task, settings=settings))


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("1 / 0", "crashed at step 5 of episode 0"),
        ("time.sleep(60)", "hung at step 5 of episode 0"),
        ("return 8", "returned 8 at step 5"),
        ("pass", "Over 2 test episodes"),
    ],
)
def test_a_teams_own_agent_is_played_and_its_faults_are_reported_with_their_step(
    project, fault, report
):
    Path("team/agent_ppo").mkdir(parents=True)
    Path("team/agent_ppo/agent.py").write_text(
        f"""
import time
from kaiwudrl.interface.agent import BaseAgent
class Agent(BaseAgent):
    def reset(self, env_obs): print("a new episode")
    def exploit(self, env_obs):
        if env_obs["observation"]["step_no"] == 5:
            {fault}
        return 0
"""
    )
    assert report in project.run("arena", "team", *SMALL, "--timeout=2", code=int(fault != "pass"))


def test_an_agent_that_would_fail_on_the_platform_is_told_so(project):
    Path("team/agent_ppo").mkdir(parents=True)
    Path("team/agent_ppo/agent.py").write_text(
        """
from kaiwudrl.interface.agent import BaseAgent
class Agent(BaseAgent):
    def __init__(self, *args, **kwargs): self.reset(None)
    def reset(self, env_obs): pass
    def exploit(self, env_obs): return 0
"""
    )
    assert "__init__ calls self.reset, which fails" in project.run("arena", "team", *SMALL)
