"""The format `kaiwu`: a package for the platform."""

import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from tidyrl.envs.runner import play_steps
from tidyrl.envs.vacuum.env import VacuumEnv
from tidyrl.exporters.exporter import Exportable, Exporter
from tidyrl.exporters.parity import TOLERANCE, ParityError
from tidyrl.kaiwu.folder import build_folder
from tidyrl.kaiwu.remote import RemoteAgent
from tidyrl.models.actor import Actor
from tidyrl.support.console import say
from tidyrl.support.files import write_files

if TYPE_CHECKING:  # They run elsewhere. This makes them part of the export stage's stamp.
    from tidyrl.kaiwu import host, stand_ins  # noqa: F401
    from tidyrl.kaiwu.package import agent  # noqa: F401
    from tidyrl.kaiwu.package.workflow import train_workflow  # noqa: F401


class KaiwuExporter(Exporter):
    # The agent loads the highest id in its folder, which has to be this export's.
    displaces = "kaiwu/agent_ppo/ckpt/model.ckpt-*.pkl"

    def build(self, policy: Exportable) -> dict[str, bytes]:
        files, env = build_folder(policy), policy.task.make_unfiltered("validation", 1)
        assert isinstance(env, VacuumEnv)
        with tempfile.TemporaryDirectory(prefix="tidyrl-kaiwu-") as folder:
            write_files(Path(folder), files)
            milliseconds = check_folder(Path(folder), policy.model, env)
        say(f"The Kaiwu agent takes {milliseconds:.1f} ms a step without numba.")
        return {f"kaiwu/{name}": data for name, data in files.items()}


EPISODES = 2
_SMALLEST = 1e-30  # Below this, float32 no longer holds a probability's logarithm.


def check_folder(folder: Path, model: Actor, env: VacuumEnv, python: str = sys.executable) -> float:
    """Check that the folder plays without tidyrl or numba. Returns its milliseconds a step."""
    with closing(RemoteAgent(folder, env, timeout=60, bare=True, python=python)) as agent:
        for time, transition in enumerate(play_steps(env, agent, EPISODES)):
            ours = np.concatenate(
                [transition.observation[name].ravel() for name in ("moves", "state")]
            )
            theirs, memory = np.split(np.array(agent.reply["feature"], np.float32), [len(ours)])
            if not np.array_equal(ours, theirs):
                raise ParityError("features", time)
            if agent.reply["mask"] != transition.action_mask[0].tolist():
                raise ParityError("masks", time)
            with torch.no_grad():
                tensors = model.tensors(
                    transition.observation,
                    transition.action_mask,
                    memory[None, : model.memory_size],
                )
                log_probs = model(*tensors)[0].log_probs[0].numpy()
            exported = np.log(np.maximum(agent.reply["prob"], _SMALLEST))
            if not np.allclose(exported, np.maximum(log_probs, np.log(_SMALLEST)), 0, TOLERANCE):
                raise ParityError("logits", time)
        return agent.milliseconds_per_step
