"""Every algorithm and command with device=cuda, on a stand-in where there is no GPU."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK_EVAL, ROOT, SMALL, TINY, toy
from outings import COLUMNS, outings
from stand_in_gpu import stand_in_gpu

LOOP = [each for each in TINY if not each.startswith("ppo.")]
GUESS, AIM = ("task=gym", "env.id=mine:Guess"), ("task=gym", "env.id=mine:Aim")
pytestmark = pytest.mark.whole

SHORT = ("train.total_steps=128", "train.validate_every=64", "train.diagnose=false")
RUNS = {
    "ppo": toy("Aim"),
    "ppo with memory": toy("Guess", "model.memory=lstm"),
    "ppo on images": toy("Anything", "env.kwargs.observation=image_last"),
    "ppo from a rule": toy("Guess", "train.clone=mine:perfect_guess"),
    "dqn": (*GUESS, *SMALL["dqn"]),
    "sac": (*AIM, *SMALL["sac"]),
    "bc": (*AIM, *SMALL["bc"]),
    "iql": (*AIM, *SMALL["iql"]),
    **{name: (*GUESS, *LOOP, f"algo={name}") for name in ("pgpe", "rwr", "reps", "eppo")},
    "self-play": ("task=pettingzoo", "env.id=games:Nim", "env.self_play=true", *TINY),
    "rnd": toy("Guess", "algo=rnd:RND"),
    "td3": (*AIM, *(e.replace("=sac", "=td3:TD3").replace("sac.", "td3.") for e in SMALL["sac"])),
    "a2c": (*GUESS, *LOOP, "algo=a2c:A2C"),
    "own parts": toy(
        "Guess", "model.encoder=residual:Residual", "ppo.extra_losses=[value_head:ValueHead]"
    ),
}

OWN_TENSORS = """
import torch
from tidyrl.extend import PPO

class Keeps(PPO):
    checkpointed = (*PPO.checkpointed, "total", "past", "shift", "on_cpu", "shifter")

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.total, self.past = torch.zeros(2, device=self.model.device), []
        self.on_cpu = torch.zeros(2)
        self.shift = torch.ones(2, device=self.model.device, requires_grad=True)
        self.shifter = torch.optim.SGD([self.shift], lr=0.1)

    def learn(self):
        ones = torch.ones(2, device=self.model.device)
        self.past.append(ones)
        self.total = self.total + sum(self.past)
        self.on_cpu = self.on_cpu + torch.ones(2)
        self.shifter.zero_grad()
        self.shift.square().sum().backward()
        self.shifter.step()
        return super().learn() | {"shift": self.shift.sum().item()}
"""


@pytest.fixture
def gpu():
    if torch.cuda.is_available():
        yield None
        return
    with stand_in_gpu() as device:
        yield device
    assert device.operations


def test_the_stand_in_refuses_what_a_gpu_refuses(gpu):
    here, there = torch.ones(2), torch.ones(2, device="cuda") * torch.tensor(2)
    layer = torch.nn.Linear(2, 1).to("cuda")
    layer(there).backward()
    for tensor in (there, there[torch.tensor([0])], layer.weight.grad):
        assert tensor.device.type == "cuda"
        with pytest.raises(TypeError, match="convert cuda"):
            np.asarray(tensor)
    for mixed in (lambda: here + there, lambda: layer(here), lambda: here[there > 0]):
        with pytest.raises(RuntimeError, match="device"):
            mixed()
    assert there.cpu().numpy().tolist() == [2, 2]


@pytest.mark.parametrize("name", RUNS)
def test_an_algorithm_trains_resumes_and_is_evaluated_there(project, gpu, name):
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    if name in ("bc", "iql"):
        project.run("record", *AIM, "policy=random", "record.episodes=9", "out=demos")
    first = project.train(*RUNS[name], *SHORT, "device=cuda")
    more = project.train("train.resume=run", f"train.total_steps={first['steps'] + 64}", out="more")
    assert more["weights_sha256"] != first["weights_sha256"]
    project.run("evaluate", "checkpoint=more", "device=cuda", *QUICK_EVAL, "eval.baselines=false")


@pytest.mark.fresh_python
def test_every_other_command_works_there(project, gpu, monkeypatch):
    if gpu:  # `reproduce` trains in another process.
        Path("sitecustomize.py").write_text(
            "import stand_in_gpu\n(lent := stand_in_gpu.stand_in_gpu()).__enter__()"
        )
    on_gpu = (*toy("Guess"), *SHORT, "device=cuda")
    project.run("check", *on_gpu)
    project.run("train", "-m", *on_gpu, "seed=0,1", "out=sweep")
    project.run("compare", "sweep")
    project.run("pick", "sweep", "--out=run")
    assert "identical" in project.run("reproduce", "run")
    there = ("checkpoint=run", "device=cuda")
    project.run("evaluate", *there, "eval.episodes=3")
    project.run("export", *there, "export.formats=[onnx,unity]")
    project.run("record", *there, "record.episodes=2", "out=demos")
    project.run(
        "promote", "run", "--name=m", "device=cuda", "eval.episodes=10", "eval.baselines=false"
    )
    project.train(*on_gpu, "train.init_from=run", out="on")
    outings(60).to_csv("logs.csv", index=False)
    project.train("task=logs", "env.logs=logs.csv", COLUMNS, *SHORT, "device=cuda", out="logs")
    project.run("evaluate", "checkpoint=logs", "device=cuda")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_users_tensors_come_back_where_they_were(project, request, device):
    if device == "cuda":
        request.getfixturevalue("gpu")
    Path("keeps.py").write_text(OWN_TENSORS)
    project.resumes_exactly("algo=keeps:Keeps", f"device={device}", "ppo.fast_path=false")
