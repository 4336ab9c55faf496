from collections import Counter

import numpy as np
import pytest
import torch
from helpers import CARTPOLE, QUICK_EVAL, hand_over, learner_of, toy_env
from torch.utils._python_dispatch import TorchDispatchMode

from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.algorithms.ppo.ppo import PPO
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.config import ModelConfig

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def learner(device, name="Guess", **ppo):
    env = toy_env(name)
    model = ActorCritic(env.spec, ModelConfig(memory="gru", memory_size=4)).to(device)
    config = PPOConfig(rollout_steps=16, minibatch_size=16, fast_path=False, **ppo)
    return learner_of(PPO, config, model, env)


class Crossings(TorchDispatchMode):
    """Counts the operations that move data between numpy or Python and a tensor."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.__name__.startswith(("_local_scalar_dense", "lift_fresh", "nonzero")):
            self.counts[operation.__name__] += 1
        return operation(*args, **kwargs or {})


def test_no_transfer_depends_on_the_number_of_minibatches():
    def crossings(**ppo):
        agent = learner("cpu", **ppo)
        with Crossings() as seen:
            agent.iterate()
        return seen.counts

    assert crossings(epochs=1) == crossings(epochs=5) != crossings(epochs=5, target_kl=9)


@needs_gpu
@pytest.mark.parametrize("name", ["Guess", "Pendulum-v1"])
def test_a_resume_on_the_gpu_is_exact(tmp_path, name):
    whole, rest = learner("cuda", name), learner("cuda", name)
    whole.iterate()
    hand_over(whole, rest, tmp_path)
    for agent in (whole, whole, rest, rest):
        agent.iterate()
    assert all(np.array_equal(whole.weights()[k], value) for k, value in rest.weights().items())


@needs_gpu
@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_checkpoint_from_either_device_loads_on_the_other(project, first, second):
    project.train(*CARTPOLE, f"device={first}")
    assert "identical" in project.run("reproduce", "run")
    project.run("evaluate", "checkpoint=run", f"device={second}", *QUICK_EVAL)
    more = project.train("train.resume=run", "train.total_steps=640", f"device={second}", out="b")
    assert more["resumed_from"] == 512
