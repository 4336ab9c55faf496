"""Teams' packages, as they are downloaded."""

import json
from pathlib import Path

import pytest
import torch
from helpers import ARENA

from tidyrl.core.errors import UserError
from tidyrl.kaiwu.manifest import read_manifest
from tidyrl.support.files import write_files

AGENT = """
import torch
from common_python.config.config_control import CONFIG
from kaiwudrl.common.utils.kaiwudrl_define import KaiwuDRLDefine
from kaiwudrl.interface.agent import BaseAgent

class Player(BaseAgent):
    def __init__(self, agent_type, device, logger, monitor):
        assert (CONFIG.algo, CONFIG.run_mode) == ("diy", KaiwuDRLDefine.RUN_MODE_EVAL)
        self.model = torch.nn.Linear(1, 1, bias=False)
    def load_model(self, path=None, id="1"):
        self.model.load_state_dict(torch.load(f"{path}/model.ckpt-{id}.pkl"))
    def exploit(self, env_obs):
        return int(self.model.weight)
"""
DOWNLOAD = {
    "agent_ppo/agent.py": "raise RuntimeError('not this one')",
    "agent_diy/player.py": AGENT,
    "conf/app_conf_robot_vacuum.toml": '[robot_vacuum.policies.train_one]\nalgo = "diy"',
    "conf/algo_conf_robot_vacuum.toml": '[diy]\naisrv_agent = "agent_diy.player.Player"',
    "conf/configure_app.toml": (
        '[app]\npreload_model = true\npreload_model_dir = "{agent_name}/ckpt"\npreload_model_id = 7'
    ),
    "ckpt/kaiwu.json": json.dumps({"model_file_path": ["ckpt/model.ckpt-30.pkl"]}),
    "agent_diy/ckpt/model.ckpt-7.pkl": "",
    "agent_diy/ckpt/model.ckpt-10.pkl": "",
    "ckpt/model.ckpt-30.pkl": "",
}


def download(folder, without=(), **changed):
    """As saved on Windows."""
    texts = {name: text for name, text in (DOWNLOAD | changed).items() if name not in without}
    write_files(folder, {k: v.replace("\n", "\r\n").encode("utf-8-sig") for k, v in texts.items()})
    return folder


@pytest.mark.parametrize(
    ("without", "file"),
    [
        ((), "ckpt/model.ckpt-30.pkl"),
        (("ckpt/kaiwu.json",), "agent_diy/ckpt/model.ckpt-7.pkl"),
        (("ckpt/kaiwu.json", "conf/configure_app.toml"), "agent_diy/ckpt/model.ckpt-10.pkl"),
    ],
)
def test_trained_weights_come_before_the_preload_and_that_before_the_rest(tmp_path, without, file):
    manifest = read_manifest(download(tmp_path, without))
    assert (manifest.agent, manifest.weights.file) == ("agent_diy.player.Player", file)


@pytest.mark.parametrize(
    ("changed", "error"),
    [
        ({"conf/algo_conf_robot_vacuum.toml": ""}, "no agent_diy/agent.py, which algo = 'diy'"),
        ({"conf/configure_app.toml": "preload_model = true"}, "but no preload_model_dir"),
        ({"conf/configure_app.toml": "[app"}, "configure_app.toml cannot be read"),
        ({"ckpt/kaiwu.json": "{"}, "kaiwu.json cannot be read"),
    ],
)
def test_a_package_that_cannot_be_followed_is_refused_with_the_cause(tmp_path, changed, error):
    with pytest.raises(UserError, match=error):
        read_manifest(download(tmp_path, **changed))


def test_the_arena_plays_a_download_with_its_trained_weights_and_says_so(project):
    download(Path("team"))
    for file, action in (("ckpt/model.ckpt-30.pkl", 0.0), ("agent_diy/ckpt/model.ckpt-7.pkl", 9.0)):
        torch.save({"weight": torch.tensor([[action]])}, Path("team", file))
    printed = project.run("arena", "team", *ARENA)
    assert "agent_diy.player.Player with ckpt/model.ckpt-30.pkl, the trained weights" in printed
    Path("team/ckpt/model.ckpt-30.pkl").unlink()
    assert "model.ckpt-30.pkl, which are not there" in project.run("arena", "team", *ARENA, code=2)
